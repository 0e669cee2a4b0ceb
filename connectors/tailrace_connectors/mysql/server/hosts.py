"""Which of the url's hosts to follow: the first that answers and fits.

A former primary may come back with all that the tables hold, and never get another transaction. So every host is asked.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tailrace.errors import DifferentServer, PositionLost, SourceRefused, SourceUnreachable, TailraceError
from tailrace.stream.positions import Position
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.client.url import Address
from tailrace_connectors.mysql.server import positions
from tailrace_connectors.mysql.server.server_identity import is_replicating
from tailrace_connectors.source import TlsHistory


class _Host(NamedTuple):
    is_replica: bool
    transactions: Position | None
    """None without GTIDs, as the offsets of two servers cannot be compared."""


def first_fit(addresses: Sequence[Address], tls: TlsHistory, attempt: Callable[[Address], None]) -> None:
    """Call `attempt` with one host after another, until it does not fail for a reason that another host may lack."""
    if len(addresses) == 1:
        attempt(addresses[0])
        return
    failures: dict[str, TailraceError] = {}
    hosts: dict[str, _Host] = {}
    for address in reversed(addresses):  # In this order, writes made meanwhile do not put an earlier host behind.
        try:
            hosts[str(address)] = _ask(address, tls)
        except (SourceUnreachable, SourceRefused) as failure:
            failures[str(address)] = failure
    last_resort = None
    for address in (it for it in addresses if str(it) in hosts):
        host = hosts[str(address)]
        try:
            _require_no_successor(host, hosts)
            attempt(address)
        except (SourceUnreachable, SourceRefused, DifferentServer) as failure:
            failures[str(address)] = failure
        except PositionLost:
            if not host.is_replica:
                raise
            last_resort = last_resort or address  # Its primary may still have the log, and so spare a re-read.
        else:
            return
    if not last_resort:
        raise _none_fits({name: failures[name] for name in map(str, addresses)})
    attempt(last_resort)


def _ask(address: Address, tls: TlsHistory) -> _Host:
    with Session(address, tls) as session:
        is_replica = is_replicating(session)
        if not is_replica and session.value("SELECT @@GLOBAL.read_only") not in (0, "OFF"):
            raise SourceUnreachable("It is read-only, and is not replicating.", "During a failover, wait for its end.")
        return _Host(is_replica, positions.head(session) if session.has_gtids else None)


def _require_no_successor(host: _Host, hosts: Mapping[str, _Host]) -> None:
    if host.is_replica or (own := host.transactions) is None:
        return
    for name, (is_replica, theirs) in hosts.items():
        if not is_replica and theirs is not None and theirs.includes(own) and not own.includes(theirs):
            raise SourceUnreachable(
                f"It is a former primary, as it lacks transactions of {name} and is not replicating.",
                "Make the former primary a replica, or take it out of the url.",
            )


def _none_fits(failures: Mapping[str, TailraceError]) -> TailraceError:
    causes = " ".join(f"{address}: {failure.cause.rstrip('.')}." for address, failure in failures.items())
    # A host that is down may be the right one, so the attempt is then worth repeating.
    kinds = [type(failure) for failure in failures.values()]
    kind = next((it for it in (SourceUnreachable, DifferentServer) if it in kinds), SourceRefused)
    remedies = " ".join(dict.fromkeys(failure.remedy for failure in failures.values()))
    return kind(f"None of the hosts in the source's url can be followed. {causes}", remedies)
