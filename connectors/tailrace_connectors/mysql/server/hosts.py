"""Which of the url's hosts to follow: the first that answers and fits."""

from collections.abc import Callable, Sequence

from tailrace.errors import DifferentServer, SourceRefused, SourceUnreachable, TailraceError
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.client.url import Address
from tailrace_connectors.mysql.server.server_identity import is_replicating
from tailrace_connectors.source import TlsHistory


def first_fit(addresses: Sequence[Address], tls: TlsHistory, attempt: Callable[[Address], None]) -> None:
    """Call `attempt` with one host after another, until it does not fail for a reason that another host may lack."""
    if len(addresses) == 1:
        attempt(addresses[0])
        return
    failures: dict[str, TailraceError] = {}
    for address in addresses:
        try:
            _require_current(address, tls)
            attempt(address)
        except (SourceUnreachable, SourceRefused, DifferentServer) as failure:
            failures[str(address)] = failure
        else:
            return
    causes = " ".join(f"{address}: {failure.cause.rstrip('.')}." for address, failure in failures.items())
    # A host that is down may be the right one, so the attempt is then worth repeating.
    kinds = [type(failure) for failure in failures.values()]
    kind = next((it for it in (SourceUnreachable, DifferentServer) if it in kinds), SourceRefused)
    remedies = " ".join(dict.fromkeys(failure.remedy for failure in failures.values()))
    raise kind(f"None of the hosts in the source's url can be followed. {causes}", remedies)


def _require_current(address: Address, tls: TlsHistory) -> None:
    """A former primary may come back with all that the tables hold, and never get another transaction."""
    with Session(address, tls) as session:
        if session.value("SELECT @@GLOBAL.read_only") not in (0, "OFF") and not is_replicating(session):
            raise SourceUnreachable("It is read-only, and is not replicating.", "During a failover, wait for its end.")
