"""The server's errors, turned into ours. A SinkUnreachable concerns the whole sink, and the others one table."""

import psycopg

from tailrace.errors import Retry, TailraceError
from tailrace_sinks.feed.sink import SinkRefused, SinkUnreachable

UNDEFINED_TABLE = ("42P01", "3F000")
"""The SQLSTATEs for a table, or its schema, that does not exist."""
HAS_DEPENDENTS = "2BP01"
UNIQUE_VIOLATION = "23505"
OR_LEAVE_IT_OUT = "Or take the table out of the sink's `tables`."
GRANT_REMEDY = (
    "Grant the sink's role CREATE on the database. Or make the schemas beforehand, and grant it USAGE and CREATE on"
    " them. It must also own the tables that it has made."
)


class TableRefused(SinkRefused):
    kind = "sink_table_refused"
    sqlstate = ""


class ValueRefused(TableRefused):
    """The rows or the columns of one version do not fit. Those of a later one may."""

    kind = "sink_value_refused"
    remedy = f"Correct or delete the row where it comes from, and the copy is loaded again. {OR_LEAVE_IT_OUT}"


class TableBusy(TailraceError):
    kind = "sink_table_busy"
    retry = Retry.BACKOFF
    remedy = "None is needed if this passes. Otherwise look in pg_stat_activity for a long transaction on the copy."


def statement_failure(error: psycopg.Error, subject: str) -> TailraceError:
    """`subject` is the name of the table that was being written, or else of the sink's own schema."""
    state = error.sqlstate or ""
    diag = error.diag
    # The messages of these, and the details of most others, may quote a value.
    is_quoting = state.startswith(("22", "23", "P0")) or diag.source_function == "exec_stmt_raise"
    said = (diag.message_primary or str(error).strip().partition("\n")[0]).rstrip(".")
    # Of the limits in class 53, only a full disk concerns every table.
    if not is_quoting and (not state or state.startswith(("08", "25", "53100", "57", "58"))):
        return SinkUnreachable(f"Postgres cannot be written to: {said}.")
    # The last two mean that another session has just made the same schema.
    if state.startswith(("40", "55P03", "42P06")) or (state == UNIQUE_VIOLATION and diag.schema_name == "pg_catalog"):
        return TableBusy(f"Another session in Postgres holds a lock that the sink needs for {subject}.")
    failure = _of_values(error, subject) if is_quoting else _of_table(error, subject, said)
    failure.sqlstate = state
    return failure


def _of_values(error: psycopg.Error, subject: str) -> TableRefused:
    diag = error.diag
    if error.sqlstate == "22P05":
        return ValueRefused(
            f"A name or a value of {subject} has a character that the encoding of the sink's database lacks.",
            f"Use a database whose encoding is UTF8. {OR_LEAVE_IT_OUT}",
        )
    if error.sqlstate == "23502":
        return ValueRefused(f"A row of {subject} has NULL in {diag.column_name}, which the copy does not allow.")
    if diag.constraint_name:
        return ValueRefused(f"The rows of {subject} break the constraint {diag.constraint_name} in Postgres.")
    return ValueRefused(f"Postgres refuses a row of {subject} ({type(error).__name__}, SQLSTATE {error.sqlstate}).")


def _of_table(error: psycopg.Error, subject: str, said: str) -> TableRefused:
    match error.sqlstate:
        case "54000":
            return ValueRefused(f"A key or a row of {subject} is too large for Postgres: {said}.")
        case "42P07" | "42710":
            return TableRefused(
                f"Postgres already has something named {subject}, which this sink did not make.",
                f"Drop or rename it, and the sink makes the copy. {OR_LEAVE_IT_OUT}",
            )
        case "2BP01" | "0A000" if error.diag.message_detail:
            dependents = "; ".join(error.diag.message_detail.splitlines())
            return TableRefused(
                f"The copy of {subject} cannot follow a change of its columns: {dependents}.",
                "Drop what depends on the column, and make it again once the sink has gone on.",
            )
        case "42501":
            return TableRefused(f"Postgres refuses to write {subject}: {said}.", GRANT_REMEDY)
    return TableRefused(
        f"Postgres refuses to write {subject}: {said}.",
        f"Correct that. If someone has altered the copy, drop it, and the sink makes it again. {OR_LEAVE_IT_OUT}",
    )
