"""Opening a connection to a source, and to the same server again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psycopg

from tailrace.config.passwords import two_passwords
from tailrace.postgres.login import connect
from tailrace.postgres.login_failures import LoginFailed
from tailrace.postgres.url import parse_url, target_of
from tailrace_connectors.passwords import Password
from tailrace_connectors.postgres.client.failures import login_failure
from tailrace_connectors.source import TlsHistory


class Server(NamedTuple):
    """What tells one run of a server, in one role and with one database of the url's name, from any other."""

    started_at: str
    database_oid: int
    is_standby: bool


@dataclass(frozen=True)
class Login:
    url: str = field(repr=False)
    tls: TlsHistory = field(default_factory=TlsHistory)
    password: Password | None = field(default=None, repr=False)
    place: Mapping[str, str] = field(default_factory=dict)
    """The host, hostaddr and port of one of the url's hosts, once one has been picked."""
    server: Server | None = None
    """The only server that a session may reach. A name or a proxy can lead to another at any time."""

    @property
    def address(self) -> str:
        return f"{self.place.get('host') or self.place.get('hostaddr')}:{self.place.get('port') or 5432}"

    def connect(self, *, replication: bool) -> psycopg.Connection[Any]:
        options = parse_url(self.url) | dict(self.place)
        if target := "any" if self.place else target_of(self.url):
            options["target_session_attrs"] = target
        if self.password:
            if "password" in options:
                raise two_passwords("source")
            options["password"] = self.password()
        options["replication"] = "database" if replication else "false"
        # Set this at login, or a role's timeout could cancel the statement that pins the other settings.
        options["options"] = options.get("options", "") + " -c statement_timeout=0"
        try:
            connection = connect(options, "source", used_tls_before=self.tls.was_used)
        except LoginFailed as failure:
            raise login_failure(failure) from None
        try:
            if connection.pgconn.ssl_in_use:
                self.tls.note_use()
        except BaseException:
            connection.close()
            raise
        return connection
