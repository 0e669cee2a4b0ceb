"""libpq's and the server's errors, turned into ours."""

import re
from collections.abc import Mapping
from typing import Final

import psycopg

from tailrace.errors import Retry, SourceRefused, SourceUnreachable, TailraceError

UNDEFINED_TABLE: Final = ("42P01", "3F000")
"""The SQLSTATEs for a table, or its schema, that does not exist."""
UNCONVERTIBLE: Final = ("22021", "22P05")
"""The SQLSTATEs for bytes that are no character, and for a character that UTF-8 lacks."""
UNPRINTABLE: Final = ("22", "54000", "XX000")
"""SQLSTATE prefixes that a stored value can cause: data exceptions, and the two for text of over 1 GB."""
FIX_THE_VALUE: Final = (
    "Correct or delete the row that holds the value, and sync again; the daemon tries every minute."
    " Or add the table to the source's `exclude`."
)


class SourceBusy(TailraceError):
    """Another session is in the way."""

    kind = "source_busy"
    retry = Retry.BACKOFF
    remedy = "Try again; if it keeps happening, look in pg_stat_activity for the session that is in the way."


class StatementFailed(SourceRefused):
    kind = "statement_failed"
    remedy = "Read the server's log, and run `tailrace check`, which names each setting and grant that is missing."
    sqlstate = ""


def quoted(*names: str) -> str:
    """Quote an identifier, or a dotted path of them, for SQL."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


class MissingReplication(SourceRefused):
    kind = "source_refused"

    def __init__(self, user: str) -> None:
        super().__init__(
            f"The Postgres role {quoted(user)} has NOREPLICATION, and needs REPLICATION.",
            "Run `tailrace check`, which says how this server grants that.",
        )


def server_changed(address: str, how: str) -> SourceUnreachable:
    return SourceUnreachable(
        f"Postgres at {address} {how}.",
        "Nothing, after a restart or a failover: the next attempt goes on from there. Otherwise use an address that"
        " always leads to one server.",
    )


def statement_failure(error: psycopg.Error) -> TailraceError:
    state = error.sqlstate or ""
    # Details and data exceptions quote values, so only the other primary messages are passed on.
    message = error.diag.message_primary or str(error).strip().partition("\n")[0]
    if state.startswith(("22", "23", "P0")):
        message = f"a value could not be read ({type(error).__name__}, SQLSTATE {state})"
    if state == "53400":
        return SourceRefused(f"Postgres says: {message}.", "Run `tailrace check` for the setting to raise.")
    if not state or state.startswith(("08", "53", "57")):
        return SourceUnreachable(f"The connection to Postgres failed: {message}")
    if state == "40001":  # Our transactions only read, so this is a standby's conflict with its recovery.
        return SourceBusy(
            f"Postgres says: {message}.",
            "Try again. If it keeps happening, turn on the standby's hot_standby_feedback, and raise its"
            " max_standby_streaming_delay.",
        )
    if state.startswith(("40", "55P03", "55006")):
        return SourceBusy(f"Postgres says: {message}.")
    failure = StatementFailed(f"Postgres says: {message}.")
    if denied := re.fullmatch(r"permission denied for (function|view|table) (pg_\w+)", message):
        right = "EXECUTE ON FUNCTION" if denied[1] == "function" else "SELECT ON"
        failure = StatementFailed(failure.cause, f"Have an administrator grant the role {right} {denied[2]}.")
    failure.sqlstate = state
    return failure


def login_failure(error: psycopg.Error, options: Mapping[str, str], *, keeps_tls: bool) -> TailraceError:
    """Translate a failed login by the words of its message, as libpq gives no SQLSTATE for one.

    `keeps_tls` says that TLS was required only because the source has been reached over it before.
    """
    said = " ".join(str(error).split())
    user = options.get("user", "USER")
    database = options.get("dbname", "DATABASE")
    server = f"Postgres at {options.get('host', 'localhost')}:{options.get('port', 5432)}"
    last_line = str(error).strip().partition("\nMultiple connection attempts")[0].rpartition(" failed: ")[2]
    reason = " ".join(last_line.replace("FATAL:", "").split())

    if "the database system is" in said:
        return SourceUnreachable(f"{server} takes no connections now: {reason}", "Wait until the server is up.")
    if "password authentication failed" in said or "no password supplied" in said:
        return SourceRefused(
            f"{server} refused the password of {quoted(user)}, or has no such role.",
            "Correct the user and the password (percent-encoded, if it is in the url),"
            f" or run: ALTER ROLE {quoted(user)} PASSWORD '...';",
        )
    if re.search(r"server is (not )?in hot standby mode", said):
        return SourceUnreachable(
            f"{server} does not fit the url's target_session_attrs: {reason}",
            "During a failover, wait for the promotion. Otherwise correct the url.",
        )
    if keeps_tls and re.search(r"SSL was required|SSL error: (?!unexpected eof)|pg_hba\.conf", said):
        return SourceRefused(
            f"{server} was reached over TLS before, and now refuses a login over TLS: {reason}",
            "Check that the url leads to the right server, that it has ssl = on, and that its pg_hba.conf lets the"
            " role in over TLS. To connect without TLS, add sslmode=disable to the source's url.",
        )
    if re.search(r"certificate|SSL was required", said):
        return SourceRefused(
            f"No trusted TLS connection to {server} could be made: {reason}",
            "The server needs ssl = on. In the source's url, set sslrootcert to the authority that signed its"
            " certificate, and use a host name that the certificate lists.",
        )
    if client := re.search(r'pg_hba\.conf.*? host "([^"]+)"', said):
        address = client[1] + ("/128" if ":" in client[1] else "/32")
        return SourceRefused(
            f"{server} does not let {quoted(user)} in: {reason}",
            f"Add `host {database} {user} {address} scram-sha-256` to pg_hba.conf, above any line that rejects it,"
            " and run: SELECT pg_reload_conf(); A hosted service has no such file: allow the address and use TLS.",
        )
    if re.search(r'database ".*" does not exist', said):
        return SourceRefused(
            f"{server} has no database {quoted(database)}.",
            "Correct the name in the source's url. To list them, run: SELECT datname FROM pg_database;",
        )
    if "permission denied for database" in said:
        return SourceRefused(
            f"The Postgres role {quoted(user)} lacks CONNECT on the database {quoted(database)}.",
            f"Run: GRANT CONNECT ON DATABASE {quoted(database)} TO {quoted(user)};",
        )
    if "not permitted to log in" in said:
        return SourceRefused(
            f"The Postgres role {quoted(user)} has NOLOGIN, and needs LOGIN.", f"Run: ALTER ROLE {quoted(user)} LOGIN;"
        )
    if re.search(r"to start (walsender|WAL sender)", said):
        return MissingReplication(user)
    if re.search(r"too many|connection slots|max_wal_senders", said):
        return SourceBusy(f"{server} has no free connection: {reason}", "Close other connections, or raise the limit.")
    if re.search(r"FATAL:|invalid .* value|bad value", said):
        return SourceRefused(f"The login to {server} failed: {reason}", "Check the source's url and the server's log.")
    return SourceUnreachable(f"{server} cannot be reached: {reason}")
