"""libpq's and the server's errors, turned into ours."""

import re
from typing import Final

import psycopg

from tailrace.errors import Retry, SourceRefused, SourceUnreachable, TailraceError
from tailrace.postgres.login_failures import LoginBusy, LoginFailed, LoginRefused, NoReplication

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


def login_failure(failure: LoginFailed) -> TailraceError:
    match failure:
        case NoReplication():
            return MissingReplication(failure.user)
        case LoginRefused():
            return SourceRefused(failure.cause, failure.remedy)
        case LoginBusy():
            return SourceBusy(failure.cause, failure.remedy)
    return SourceUnreachable(failure.cause, failure.remedy)
