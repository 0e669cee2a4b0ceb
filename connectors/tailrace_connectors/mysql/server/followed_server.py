"""The one server that all of a source's connections reach."""

from collections.abc import Callable
from functools import cached_property

from tailrace.config.sources import DatabaseSourceConfig
from tailrace.errors import SourceUnreachable, TailraceError
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.client.url import Address, parse_hosts
from tailrace_connectors.mysql.mariadb import preflight as mariadb_preflight
from tailrace_connectors.mysql.server import positions, preflight
from tailrace_connectors.mysql.server.hosts import first_fit
from tailrace_connectors.mysql.server.server_identity import Identity
from tailrace_connectors.passwords import separate_password
from tailrace_connectors.source import SourceSettings


class FollowedServer:
    """Keeps a control session for queries, and opens further ones for the binlog and for snapshots.

    An attempt lasts until `close`, and all of its connections must lead to one server. If one leads elsewhere, the
    attempt fails, and the next one verifies the stream against the new server.
    """

    def __init__(self, settings: SourceSettings, on_hang_up: Callable[[], None]) -> None:
        """`on_hang_up` must drop whatever its owner has kept of the server."""
        self._settings = settings
        self._on_hang_up = on_hang_up
        self._session: Session | None = None
        self._address: Address | None = None
        self._reached: Identity | None = None
        self._attempt_is_over = False

    @cached_property
    def hosts(self) -> list[Address]:
        section = self._settings.section
        databases = section.databases if isinstance(section, DatabaseSourceConfig) else ()
        return parse_hosts(self._settings.url, separate_password(section), databases)

    def begin_attempt(self) -> None:
        if self._attempt_is_over:
            self._turn_to(None)
            self._attempt_is_over = False

    def pick_host(self, verify: Callable[[], None] = lambda: None) -> None:
        """Give the attempt the first host that has no problem, and that passes `verify`."""

        def attempt(address: Address) -> None:
            if address is not self._address:
                self._turn_to(address)
                if len(self.hosts) > 1 and (problems := self.problems()):
                    self._address = None
                    raise problems[0]
            verify()

        first_fit(self.hosts, self._settings.tls, attempt)

    def problems(self) -> list[TailraceError]:
        with self._reach()[0] as session:
            return mariadb_preflight.problems(session) if session.is_mariadb else preflight.problems(session)

    def reconnect(self) -> Identity:
        """Connect afresh, and return the attempt's server with the gtid_mode that it has now."""
        self.begin_attempt()
        self._hang_up()
        self._session, self._reached = self._reach()
        return self._reached

    def control(self) -> Session:
        if not (self._session and self._session.is_open):
            self._session = self.connect()
        return self._session

    def connect(self) -> Session:
        session, found = self._reach()
        if self._reached and found.gtids != self._reached.gtids:
            session.close()
            raise positions.mode_changed(gtids=found.gtids)
        return session

    def close(self) -> None:
        self._attempt_is_over = True
        self._hang_up()

    def _turn_to(self, address: Address | None) -> None:
        self._hang_up()
        self._address = address
        self._reached = None

    def _hang_up(self) -> None:
        if self._session:
            self._session.close()
        self._on_hang_up()

    def _reach(self) -> tuple[Session, Identity]:
        """Connect, and check that it is the attempt's server, as a name or a proxy can lead elsewhere at any time."""
        if self._address is None:
            self.pick_host()
        assert self._address
        session = Session(self._address, self._settings.tls)
        try:
            found = Identity.of(session)
            if self._reached and (found.server, found.machine) != (self._reached.server, self._reached.machine):
                self._attempt_is_over = True
                raise SourceUnreachable(
                    f"{self._address} led to {self._reached.server}, and now to another: {found.server}.",
                    "Nothing, after a failover. Otherwise use an address that always leads to one server.",
                )
        except TailraceError:
            session.close()
            raise
        self._reached = self._reached or found
        return session, found
