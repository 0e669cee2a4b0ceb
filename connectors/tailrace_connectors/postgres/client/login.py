"""Opening a connection: the url's options, and TLS once the source has been reached over it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import psycopg
from psycopg.conninfo import make_conninfo

from tailrace_connectors.passwords import Password, two_passwords
from tailrace_connectors.postgres.client.failures import login_failure
from tailrace_connectors.postgres.client.url import parse_url, target_of
from tailrace_connectors.source import TlsHistory

_DEFAULT_OPTIONS: Final = {
    "connect_timeout": "10",
    "fallback_application_name": "tailrace",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}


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
        options = _DEFAULT_OPTIONS | parse_url(self.url) | dict(self.place)
        if target := "any" if self.place else target_of(self.url):
            options["target_session_attrs"] = target
        if self.password:
            if "password" in options:
                raise two_passwords()
            options["password"] = self.password()
        options["client_encoding"] = "UTF8"
        options["replication"] = "database" if replication else "false"
        # Set this at login, or a role's timeout could cancel the statement that pins the other settings.
        options["options"] = options.get("options", "") + " -c statement_timeout=0"
        keeps_tls = self.tls.was_used and not _names_sslmode(options)
        if keeps_tls:
            options["sslmode"] = "require"
        try:
            connection = psycopg.connect(
                make_conninfo("", **options), autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor
            )
        except psycopg.Error as error:
            raise login_failure(error, options, keeps_tls=keeps_tls) from None
        try:
            if connection.pgconn.ssl_in_use:
                self.tls.note_use()
        except BaseException:
            connection.close()
            raise
        return connection


def _names_sslmode(options: Mapping[str, str]) -> bool:
    if "sslmode" in options or os.environ.get("PGSSLMODE"):
        return True
    # A service file or sslrootcert=system may choose a stricter mode, which `require` must not replace. libpq
    # resolves all options before it rejects the invalid one, so this never connects.
    probe = psycopg.pq.PGconn.connect_start(make_conninfo("", **{**options, "channel_binding": "invalid"}).encode())
    try:
        return any(option.keyword == b"sslmode" and option.val not in (None, b"prefer") for option in probe.info)
    finally:
        probe.finish()
