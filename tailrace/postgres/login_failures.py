"""Why a login failed, and what to do. The source and the sink each turn these into errors of their own."""

import re
from collections.abc import Mapping

import psycopg
from psycopg.sql import Identifier

from tailrace.config.passwords import Owner


class LoginFailed(Exception):
    """Unless a subclass says more, the server could not be reached."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy


class LoginBusy(LoginFailed):
    """The server has no free connection."""


class LoginRefused(LoginFailed):
    """It needs a person."""


class NoReplication(LoginRefused):
    def __init__(self, user: str) -> None:
        super().__init__(f"The Postgres role {_quoted(user)} has NOREPLICATION.", "Grant it REPLICATION.")
        self.user = user


def _quoted(name: str) -> str:
    return Identifier(name).as_string()


def explained(error: psycopg.Error, options: Mapping[str, str], owner: Owner, *, keeps_tls: bool) -> LoginFailed:
    """Translate a failed login by the words of its message, as libpq gives no SQLSTATE for one.

    `keeps_tls` says that TLS was required only because the server has been reached over it before.
    """
    said = " ".join(str(error).split())
    user = options.get("user", "USER")
    database = options.get("dbname", "DATABASE")
    server = f"Postgres at {options.get('host', 'localhost')}:{options.get('port', 5432)}"
    last_line = str(error).strip().partition("\nMultiple connection attempts")[0].rpartition(" failed: ")[2]
    reason = " ".join(last_line.replace("FATAL:", "").split())

    if "the database system is" in said:
        return LoginFailed(f"{server} takes no connections now: {reason}", "Wait until the server is up.")
    if "password authentication failed" in said or "no password supplied" in said:
        return LoginRefused(
            f"{server} refused the password of {_quoted(user)}, or has no such role.",
            "Correct the user and the password (percent-encoded, if it is in the url),"
            f" or run: ALTER ROLE {_quoted(user)} PASSWORD '...';",
        )
    if re.search(r"server is (not )?in hot standby mode", said):
        return LoginFailed(
            f"{server} does not fit the url's target_session_attrs: {reason}",
            "During a failover, wait for the promotion. Otherwise correct the url.",
        )
    if keeps_tls and re.search(r"SSL was required|SSL error: (?!unexpected eof)|pg_hba\.conf", said):
        return LoginRefused(
            f"{server} was reached over TLS before, and now refuses a login over TLS: {reason}",
            "Check that the url leads to the right server, that it has ssl = on, and that its pg_hba.conf lets the"
            f" role in over TLS. To connect without TLS, add sslmode=disable to the {owner}'s url.",
        )
    if re.search(r"certificate|SSL was required", said):
        return LoginRefused(
            f"No trusted TLS connection to {server} could be made: {reason}",
            f"The server needs ssl = on. In the {owner}'s url, set sslrootcert to the authority that signed its"
            " certificate, and use a host name that the certificate lists.",
        )
    if client := re.search(r'pg_hba\.conf.*? host "([^"]+)"', said):
        address = client[1] + ("/128" if ":" in client[1] else "/32")
        return LoginRefused(
            f"{server} does not let {_quoted(user)} in: {reason}",
            f"Add `host {database} {user} {address} scram-sha-256` to pg_hba.conf, above any line that rejects it,"
            " and run: SELECT pg_reload_conf(); A hosted service has no such file: allow the address and use TLS.",
        )
    if re.search(r'database ".*" does not exist', said):
        return LoginRefused(
            f"{server} has no database {_quoted(database)}.",
            f"Correct the name in the {owner}'s url. To list them, run: SELECT datname FROM pg_database;",
        )
    if "permission denied for database" in said:
        return LoginRefused(
            f"The Postgres role {_quoted(user)} lacks CONNECT on the database {_quoted(database)}.",
            f"Run: GRANT CONNECT ON DATABASE {_quoted(database)} TO {_quoted(user)};",
        )
    if "not permitted to log in" in said:
        return LoginRefused(
            f"The Postgres role {_quoted(user)} has NOLOGIN, and needs LOGIN.",
            f"Run: ALTER ROLE {_quoted(user)} LOGIN;",
        )
    if re.search(r"to start (walsender|WAL sender)", said):
        return NoReplication(user)
    if re.search(r"too many|connection slots|max_wal_senders", said):
        return LoginBusy(f"{server} has no free connection: {reason}", "Close other connections, or raise the limit.")
    if re.search(r"FATAL:|invalid .* value|bad value", said):
        return LoginRefused(f"The login to {server} failed: {reason}", f"Check the {owner}'s url and the server's log.")
    return LoginFailed(
        f"{server} cannot be reached: {reason}",
        f"Check that the server runs, and the host and port in the {owner}'s url.",
    )
