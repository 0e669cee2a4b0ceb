"""What workers do with the SQL of a Flight client."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tailrace.errors import NotFound, SqlError, TailraceError
from tailrace.sql.engine.context import Context, message_of
from tailrace.sql.session import run_statements
from tailrace.sql.statements.databases import Use
from tailrace.sql.statements.parsing import parse_statement
from tailrace.sql.statements.signatures import only_reads, signature_of
from tailrace.sql.statements.writes import Write
from tailrace.sql.syntax.parameters import Parameters, bind, parameters_in
from tailrace.sql.syntax.tokens import Token, split_statements, tokenize
from tailrace_pipeline.console.flight.columns import for_clients, readable
from tailrace_pipeline.console.flight.handles import Statement
from tailrace_pipeline.console.jobs.channel import to_ipc

VALUES_PER_COMMIT = 10_000
Texts = list[list[Token]]


@dataclass(frozen=True)
class Started:
    database: str | None
    rows: bytes | None
    """The result as Arrow IPC, or None if the last statement only reads, and is left to `read`."""


@dataclass(frozen=True)
class Updated:
    database: str | None
    count: int


def enter(context: Context, database: str | None) -> None:
    """A database that is gone is an error only once a statement needs it, so that USE can lead out of it."""
    context.database = database
    with contextlib.suppress(NotFound, SqlError):
        context.database = context.find_visible_database(None)


def use(database: str, context: Context) -> str | None:
    Use(database).run(context)
    return context.database


def describe(statement: Statement, context: Context) -> tuple[pa.Schema, pa.Schema | None]:
    """Return the schemas of the parameters and of the result, as `Signature` has them."""
    enter(context, statement.database)
    signature = signature_of(statement.text, context)
    return signature.parameters, None if signature.result is None else for_clients(signature.result)


def start(statement: Statement, context: Context) -> Started:
    """Run all that may change something. A client need not fetch a result, and may fetch it twice."""
    enter(context, statement.database)
    texts = _bound(statement)
    if not (texts and only_reads(texts[-1])):
        rows = readable(run_statements(texts, context)).read_all()
        return Started(context.database, to_ipc(rows))
    if len(texts) > 1:
        run_statements(texts, context, part=slice(-1))
    return Started(context.database, None)


def read(statement: Statement, context: Context) -> pa.RecordBatchReader:
    enter(context, statement.database)
    return readable(run_statements(_bound(statement), context, part=slice(-1, None)))


def update(statement: Statement, context: Context, parameters: pa.RecordBatchReader | None = None) -> Updated:
    """Run the script once, or with `parameters` once for each of their rows."""
    enter(context, statement.database)
    if parameters is None:
        count = _affected(run_statements(_bound(statement), context))
        return Updated(context.database, count)
    count = 0
    done = 0
    try:
        for texts, rows in _runs(statement.text, parameters):
            count += _affected(run_statements(texts, context))
            done += rows
    except TailraceError as error:
        if done:
            error.cause = f"The first {done:,} rows of parameters have taken effect, and no others.\n{error.cause}"
        raise
    return Updated(context.database, count)


def _runs(script: str, parameters: pa.RecordBatchReader) -> Iterator[tuple[Texts, int]]:
    """Yield scripts, each with the number of rows of parameters that it takes in.

    A commit for each row would be slow, so the rows of a plain `INSERT … VALUES` are gathered into longer lists.
    """
    unbound = split_statements(script)
    keys = parameters_in(script)
    scripts = (bind(unbound, values) for batch in parameters for values in _rows_of(batch, keys))
    comma = tokenize(",")
    for texts in scripts:
        rows = 1
        if length := _length_of_values(texts):
            for _ in range(VALUES_PER_COMMIT // max(len(keys), 1) - 1):
                if (more := next(scripts, None)) is None:
                    break
                texts[0] += [*comma, *more[0][-length:]]
                rows += 1
        yield texts, rows


def _length_of_values(texts: Texts) -> int:
    """Return the number of tokens after VALUES, if the script only adds rows that depend on no table. Else 0."""
    if len(texts) != 1 or texts[0][0].keyword != "INSERT" or any(it.keyword in ("FROM", "TABLE") for it in texts[0]):
        return 0
    with contextlib.suppress(TailraceError):  # Running it explains the error.
        if isinstance(statement := parse_statement(texts[0]), Write):
            insertion = statement.change.keywords["insertion"]
            if insertion.rows and not insertion.overwrites and texts[0][-1].keyword == ")":
                return len(insertion.query) - 1
    return 0


def _bound(statement: Statement) -> Texts:
    values = None
    if statement.parameters:
        row = pa.ipc.open_stream(statement.parameters).read_next_batch()
        (values,) = _rows_of(row, parameters_in(statement.text))
    return bind(split_statements(statement.text), values)


def _rows_of(batch: pa.RecordBatch, keys: Sequence[int | str]) -> Iterator[Parameters]:
    """A `$name` takes the column of its name. If the columns have other names, they are taken in order."""
    names: list[Any] = batch.schema.names
    is_named = any(isinstance(key, str) for key in keys)
    if is_named and set(keys).isdisjoint(names) and len(keys) == len(names):
        names = list(keys)
    for values in zip(*batch.columns, strict=True):
        yield dict(zip(names, values, strict=True)) if is_named else values


def _affected(result: pa.RecordBatchReader) -> int:
    """Never -1 for "unknown", on which the JDBC driver runs the statement again to fetch its rows."""
    is_count = result.schema.names[:1] == ["num_affected_rows"] and message_of(result.schema)
    return sum(batch[0][0].as_py() for batch in result if is_count)
