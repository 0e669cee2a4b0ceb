"""Making a view ready for a query. Its names are looked up with its owner's present rights.

For a reader who may read all that the view reads, it becomes a view in the query's own DuckDB. For any other, that
would not be safe: DuckDB may run the reader's expressions on rows that the view is yet to leave out, and its plans and
errors show the tables beneath. So the view runs in a DuckDB of its own, and the reader's gets only its result.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.catalog.views import ViewEntry
from tailrace.errors import AccessDenied, MasterKeyError, NotFound, SqlError, StorageError, TailraceError
from tailrace.sql.engine.context import Access, Context
from tailrace.sql.engine.pruning import columns_of
from tailrace.sql.engine.scans import Scan
from tailrace.sql.engine.views.definition import Definition
from tailrace.sql.engine.views.filters import as_sql
from tailrace.sql.syntax.names import TableName
from tailrace.sql.syntax.tokens import quoted, tokenize

if TYPE_CHECKING:
    from tailrace.sql.engine.engine import Engine
    from tailrace.sql.engine.query import Binder

MAX_DEPTH = 16
_LOST_IN_ARROW = re.compile(r"\b(U?HUGEINT|JSON|UUID|ENUM)\b")
"""These types come back from Arrow as a decimal or as text, with which operators such as `//` give other results."""
_Guard = Callable[[], contextlib.AbstractContextManager[None]]


class BadNesting(SqlError):
    """Its message names no view but the outermost, so it reaches every reader as it is."""

    kind = "sql_error"


def sees_through(reader: Context, owner: Context, definition: Definition) -> bool:
    """Whether the reader could run the view's query themselves, so that it hides nothing from them."""

    def may_read(database: str, name: str) -> bool:
        try:
            return reader.may(owner.find_relation(TableName(database, name)), Access.READ)
        except (NotFound, AccessDenied):
            return reader.may(database, Access.READ)

    return reader.user == owner.user or reader.is_admin or all(may_read(*name) for name in definition.reads)


def visible_definition(reader: Context, view: ViewEntry) -> Definition | None:
    """A query names the tables that it reads and may quote their values, so not every reader of a view sees it."""
    definition = Definition.of(view, reader.warehouse)
    with contextlib.suppress(AccessDenied):
        if reader.is_admin or sees_through(reader, reader.as_owner_of(view), definition):
            return definition
    return None


def require_no_cycle(trail: Sequence[TableName], name: TableName) -> None:
    """`trail` has the views that lead to this name, from the outermost."""
    spelled = [f"{it.database}.{it.table}" for it in (*trail, name)]
    if spelled[-1].casefold() in map(str.casefold, spelled[:-1]):
        raise BadNesting(
            f"The view {spelled[0]} leads to a cycle of views that read each other.",
            "Define it without the cycle. A query can repeat itself with WITH RECURSIVE.",
        )


def expose_view(binder: "Binder", view: ViewEntry, name: TableName) -> str:
    """Return how the binder's query reaches the view."""
    if len(binder.trail) >= MAX_DEPTH:
        outermost = binder.trail[0]
        raise BadNesting(
            f"The view {outermost.database}.{outermost.table} nests views more than {MAX_DEPTH} levels deep.",
            "Store one of the levels as a table, or join several in one query with WITH.",
        )
    engine = binder.engine
    owner = binder.owner_of(view)
    definition = Definition.of(view, owner.warehouse)
    is_open = sees_through(binder.reader, owner, definition)

    def query_in(engine: "Engine", reader: Context) -> str:
        query = binder.within(view, engine, reader).bound(tokenize(definition.query))
        return definition.selecting(query, engine.schema_of(query).names)

    def guard() -> contextlib.AbstractContextManager[None]:
        return _explaining(view, is_open=is_open)

    with guard():
        # A user's query never runs in the DuckDB of the warehouse's owner, which can read files.
        if is_open and (engine.sandboxed or owner.is_owner):
            database = name.database or view.database
            return engine.expose_query(view, database, name.table, lambda: query_in(engine, binder.reader))
        scan = _ViewScan(engine, lambda inner: query_in(inner, owner), guard)
    return engine.expose(scan, name.database or view.database, name.table, scan.typed_columns)


class _ViewScan(Scan):
    """The rows of a view that runs apart. The reader's columns and filter go into its query, so files are skipped."""

    def __init__(self, outer: "Engine", query_in: Callable[["Engine"], str], guard: _Guard) -> None:
        self._outer = outer
        self._query_in = query_in
        self._guard = guard
        engine, query = self._start()
        self._idle = [(engine, query)]
        # A plan shows this estimate, so it keeps only the order of magnitude.
        super().__init__(engine.schema_of(query), 10 ** (len(str(engine.most_rows)) - 1))
        self.typed_columns = ", ".join(
            f"CAST({name} AS {kind}) AS {name}" if _LOST_IN_ARROW.search(kind) else name
            for name, kind in zip(map(quoted, self.schema.names), engine.types_of(query), strict=True)
        )

    def _start(self) -> tuple["Engine", str]:
        engine = self._outer.inner()
        return engine, self._query_in(engine)

    def _parts(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        needed = {*names, *(() if condition is None else columns_of(condition, self.schema))}
        columns = ", ".join(quoted(name) for name in self.schema.names if name in needed) or "TRUE"
        with self._guard():
            try:
                engine, query = self._idle.pop()
            except IndexError:  # An engine runs one query at a time, and DuckDB may scan twice at once.
                engine, query = self._start()
            text = f"SELECT {columns} FROM ({query}) WHERE {as_sql(condition, self.schema)}"
            for batch in engine.run(text, closes=False):
                yield pa.Table.from_batches([batch])
        self._idle.append((engine, query))


@contextlib.contextmanager
def _explaining(view: ViewEntry, *, is_open: bool) -> Iterator[None]:
    """An error may name the view's tables or quote a row that it leaves out. Only an open view passes that on."""
    try:
        yield
    except TailraceError as error:
        if isinstance(error, BadNesting | MasterKeyError) or error.kind == "out_of_memory":
            raise
        is_wrong = isinstance(error, SqlError | NotFound | AccessDenied)
        if is_open and not is_wrong:
            raise
        kind = type(error) if type(error) in (NotFound, AccessDenied, StorageError) else SqlError
        if is_open:
            cause = error.cause.partition("\nLINE ")[0].strip()
            remedy = "Give it back what it reads, or define it again with CREATE OR REPLACE VIEW."
            raise kind(f"The view {view.full_name} does not work. {cause}", remedy) from None
        raise kind(
            f"The view {view.full_name} does not work. What it reads has changed, is gone or cannot be read with its"
            " owner's rights, or its query fails on a value.",
            "Ask its owner or an admin to query it. They are told the cause.",
        ) from None
