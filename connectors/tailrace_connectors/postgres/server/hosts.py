"""Which of the url's hosts to follow.

libpq would take the first that fits. After a failover that may be the former primary, which has come back. So every
host is asked, and the others' timelines expose it.
"""

import contextlib
from dataclasses import replace
from typing import NamedTuple

from tailrace.errors import SourceRefused, SourceUnreachable, TailraceError
from tailrace.postgres.url import hosts_of, target_of
from tailrace_connectors.postgres.client.failures import SourceBusy
from tailrace_connectors.postgres.client.login import Login
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server import named_slot
from tailrace_connectors.postgres.server.identity import System, identify_system
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.server.slot import Slot


class _Host(NamedTuple):
    session: Session
    has_slot: bool
    system: System | None


class FollowedServer:
    """The one server that all of a source's connections reach, until `forget_if_changed` lets it be picked anew."""

    def __init__(self, login: Login, names: Names) -> None:
        self._login = login
        self._names = names
        self._session: Session | None = None
        self._claims_slot = False
        self.others: list[Login] = []
        """The url's other hosts that answered when this one was picked."""

    @property
    def session(self) -> Session:
        if self._session is None:
            self._session, self.others = _choose(self._login, self._names.slot)
        elif self._session.closed:
            self._session = Session(self._session.login)
            if self._claims_slot:
                self.claim_slot()
        return self._session

    def claim_slot(self) -> None:
        named_slot.claim(self.session, self._names)
        self._claims_slot = True

    def forget_if_changed(self) -> bool:
        """Forget a server that no longer answers, or has restarted or been promoted. Return whether there was one."""
        if self._session is None or self._session.is_unchanged():
            return False
        self.close()
        self._session = None
        self._claims_slot = False
        return True

    def close(self) -> None:
        if self._session:
            self._session.close()


def _choose(login: Login, slot: str) -> tuple[Session, list[Login]]:
    """Return a session on the server to follow, and the logins of the other hosts that answered."""
    places = hosts_of(login.url)
    if len(places) == 1:
        return Session(login), []
    target = target_of(login.url) or "primary"
    failures: list[TailraceError] = []
    with contextlib.ExitStack() as stack:
        hosts = []
        for place in places:
            try:
                session = stack.enter_context(Session(replace(login, place=place)))
                state = Slot(session, slot).state()
            except (SourceUnreachable, SourceBusy, SourceRefused) as failure:
                failures.append(failure)
            else:
                hosts.append(_Host(session, bool(state and state.is_usable), _system_of(session)))
        misfits = [_misfit(host, hosts, target) for host in hosts]
        if not (fit := [host for host, misfit in zip(hosts, misfits, strict=True) if not misfit]):
            raise _none_fits(failures, list(filter(None, misfits)))
        # Any other host than the one with the slot would cost a re-read.
        best = max(fit, key=lambda host: (host.has_slot, target == "prefer-standby" and host.session.is_standby))
    others = [host.session.login for host in hosts if host.session.login.server != best.session.login.server]
    return Session(best.session.login), others


def _system_of(session: Session) -> System | None:
    try:
        with Session(session.login, replication=True) as sender:
            return identify_system(sender)
    except TailraceError:
        return None  # If this host is chosen, `check` reports the failure.


def _misfit(host: _Host, hosts: list[_Host], target: str) -> str | None:
    server = f"Postgres at {host.session.login.address}"
    if host.session.is_standby:
        return f"{server} is a standby." if target == "primary" else None
    own = host.system
    if own and any(it.system and it.system.id == own.id and it.system.timeline > own.timeline for it in hosts):
        return f"{server} is a former primary, as another host is on a later timeline."
    return f"{server} is a primary." if target == "standby" else None


def _none_fits(failures: list[TailraceError], misfits: list[str]) -> TailraceError:
    if refusal := next((failure for failure in failures if isinstance(failure, SourceRefused)), None):
        return refusal
    causes = [*(failure.cause.rstrip(".") + "." for failure in failures), *misfits]
    return SourceUnreachable(
        f"None of the hosts in the source's url can be followed. {' '.join(causes)}",
        "During a failover, wait for the promotion. Otherwise check the url's hosts and its target_session_attrs.",
    )
