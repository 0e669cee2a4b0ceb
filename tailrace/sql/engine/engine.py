"""A DuckDB of its own for each query, which knows only the tables that the query names."""

import contextlib
import json
import os
import threading
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent import futures
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from tailrace.errors import ConfigError, SqlError, TailraceError
from tailrace.sql.engine.sandbox import require_harmless
from tailrace.sql.engine.scans import Scan
from tailrace.sql.syntax.names import INFORMATION_SCHEMA, string_literal
from tailrace.sql.syntax.tokens import quoted

Result = TypeVar("Result")

MEMORY_VARIABLE = "TAILRACE_SQL_MEMORY"
_BATCH_ROWS = 8192
_LARGE_TABLE_ROWS = 100_000
_BUILT_IN_CATALOGS = ("memory", "system", "temp")
_SETTINGS: dict[str, Any] = {
    # Nothing spills to disk: DuckDB encrypts its temporary files soundly only with an extension, which it downloads.
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_OUT_OF_MEMORY = (
    f"Filter earlier, add a LIMIT, or allow more memory, as with {MEMORY_VARIABLE}=16GB."
    " Queries never spill to disk, where rows would lie unencrypted."
)


class OutOfMemory(SqlError):
    kind = "out_of_memory"


class Engine:
    def __init__(
        self,
        *,
        sandboxed: bool = False,
        constants: Mapping[str, str | None] | None = None,
        stopping: threading.Event | None = None,
    ) -> None:
        """A `sandboxed` engine can reach nothing but the tables that it is given.

        `constants` are the values of functions such as `current_user`. `stopping` is that of an outer engine.
        """
        self.sandboxed = sandboxed
        self._constants = constants or {}
        self._defined: set[str] = set()
        self._stopping = stopping or threading.Event()
        """Ends the work of the inner engines, which DuckDB's threads may be waiting for."""
        self._failure: TailraceError | None = None
        self._is_in_view = False
        self._scans: list[Scan] = []
        self._views: dict[tuple[str, str], list[Hashable]] = {}
        self._resources = contextlib.ExitStack()
        self._database = self._resources.enter_context(duckdb.connect(config=_SETTINGS))
        self._inner_engines = self._resources.enter_context(contextlib.ExitStack())
        self._worker = futures.ThreadPoolExecutor(1, "query")
        self._resources.callback(self._worker.shutdown, wait=False)
        # Also at exit, when DuckDB's threads must stop calling into Python before Python goes.
        self.close = weakref.finalize(self, _close, self._resources, None if stopping else self._stopping)
        self._limit_memory()
        self._database.execute("SET TimeZone = 'UTC'; SET python_enable_replacements = false")
        if sandboxed:
            self._database.execute("SET enable_external_access = false")
        self._database.execute("SET enable_progress_bar = false; SET lock_configuration = true")

    @property
    def most_rows(self) -> int:
        """The estimated size of the largest table that it reads."""
        return max((scan.expected_rows for scan in self._scans), default=0)

    def inner(self) -> "Engine":
        """Start a sandboxed engine whose rows this one will scan. It stops and closes with this one."""
        engine = Engine(sandboxed=True, constants=self._constants, stopping=self._stopping)
        self._inner_engines.callback(engine.close)
        return engine

    def define_constants(self, words: Iterable[str]) -> None:
        """Define those of the constants that are among these words. DuckDB has its own under the same names."""
        for name in self._constants.keys() & {word.lower() for word in words} - self._defined:
            value = "NULL" if (text := self._constants[name]) is None else string_literal(text)
            self._database.execute(f"CREATE TEMP MACRO {quoted(name)}() AS CAST({value} AS VARCHAR)")
            self._defined.add(name)

    def register(self, rows: pa.Table | ds.Dataset) -> str:
        """Return how a query reaches these rows. No user can guess the name."""
        name = f"tailrace_{uuid.uuid4().hex}"
        self._database.register(name, rows)
        return f"temp.main.{name}"

    def register_function(self, function: Callable[[pa.ChunkedArray], pa.Array], returns: str) -> str:
        """Return the name under which a query can call this function of a BIGINT."""
        name = f"tailrace_{uuid.uuid4().hex}"
        self.define_function(name, function, returns, [duckdb.dtype("BIGINT")])
        return name

    def define_function(
        self, name: str, function: Callable[[pa.ChunkedArray], pa.Array], returns: str, takes: list[Any] | None = None
    ) -> None:
        """Let queries call this function of one value, which by default may have any type."""

        def call(values: pa.ChunkedArray) -> pa.Array:
            try:
                return function(values)
            except TailraceError as error:
                self._failure = error  # DuckDB passes on only its text.
                raise

        if name not in self._defined:
            self._database.create_function(name, call, takes, duckdb.dtype(returns), type="arrow")  # type: ignore[call-overload]
            self._defined.add(name)

    def schema_of(self, text: str) -> pa.Schema:
        """Return the columns of a query without running it."""
        with self._explaining():
            relation = self._bound(text)
            return relation.limit(0).to_arrow_table().rename_columns(relation.columns).schema

    def types_of(self, text: str) -> list[str]:
        """Return DuckDB's own types for the columns of a query."""
        with self._explaining():
            return list(map(str, self._bound(text).types))

    def parse(self, text: str) -> dict[str, Any] | None:
        """Return DuckDB's syntax tree, which only a query has."""
        with self._explaining():
            try:
                tree: dict[str, Any] = json.loads(self._value("json_serialize_sql(?)", text))
            except RecursionError:
                raise SqlError("The query is nested too deeply.", "Use IN lists or VALUES for long chains.") from None
            if tree.get("error_type") == "parser":
                self._database.extract_statements(text)  # Raises the same error, with a pointer to its place.
        if self.sandboxed:
            require_harmless(tree, text)
        return None if tree["error"] else tree

    def expose(self, scan: Scan, database: str, table: str, columns: str | None = None) -> str:
        """Make a view of that name, so that columns can be qualified by it, and return how a query reaches it."""

        def query() -> str:
            return f"SELECT {columns} FROM ({self._rows_of(scan)})" if columns else self._rows_of(scan)

        return self.expose_query(scan, database, table, query)

    def expose_query(self, key: Hashable, database: str, table: str, query: Callable[[], str]) -> str:
        """The same for a query, which is asked for once for each `key`.

        DuckDB ignores letter case, so `Users` beside `users`, like a second version, goes into another catalog.
        """
        if database.lower() == INFORMATION_SCHEMA:  # DuckDB keeps that name for itself.
            database = f"{INFORMATION_SCHEMA}."
        namesakes = self._views.setdefault((database.lower(), table.lower()), [])
        is_new = key not in namesakes
        namesakes += [key] if is_new else []
        number = namesakes.index(key)
        catalog = f"tailrace_{number}" if number else "memory"
        name = f"{quoted(database)}.{quoted(table)}"
        is_in_view = self._is_in_view
        if is_new:
            try:
                self._is_in_view = True
                text = query()
            finally:
                self._is_in_view = is_in_view
            with self._explaining():
                self._database.execute(
                    f"ATTACH IF NOT EXISTS ':memory:' AS {catalog};"
                    f"CREATE SCHEMA IF NOT EXISTS {catalog}.{quoted(database)};"
                    f"CREATE VIEW {catalog}.{name} AS {text}"
                )
        # A view's query would look for a shorter name in the view's own catalog.
        return f"{catalog}.{name}" if number or is_in_view or database.lower() in _BUILT_IN_CATALOGS else name

    def store(self, text: str) -> tuple[str, list[str], int]:
        """Keep a query's result in a temporary table. Return that table's name, columns and number of rows."""
        table = f"temp.main.tailrace_{uuid.uuid4().hex}"
        counted = self._interruptibly(lambda: self._database.execute(f"CREATE TEMP TABLE {table} AS {text}").fetchall())
        return table, self._database.sql(f"FROM {table}").columns, counted[0][0]

    def run(self, text: str, *, closes: bool = True) -> pa.RecordBatchReader:
        """Run a query. By default, the engine closes when the result ends."""
        result = self._interruptibly(lambda: self._bound(text).to_arrow_reader(_BATCH_ROWS))
        self._resources.enter_context(result)
        return pa.RecordBatchReader.from_batches(result.schema, self._batches(result, closes=closes))

    def _bound(self, text: str) -> duckdb.DuckDBPyRelation:
        try:
            return self._database.sql(text)
        except (duckdb.BinderException, duckdb.CatalogException):
            with contextlib.suppress(duckdb.ParserException):
                self._database.execute(f"DESCRIBE\n{text}")  # Raises the same error, with a pointer to its place.
            raise

    def _rows_of(self, scan: Scan) -> str:
        """DuckDB takes any dataset for one row, so a join might hold its largest table in memory.

        A second branch corrects that estimate. It yields nothing and costs nothing, as one of its sides is empty.
        """
        if not scan.schema.names:  # DuckDB has no table without columns.
            return 'SELECT NULL AS "(no columns)" WHERE false'
        self._scans.append(scan)
        scan.stopping = self._stopping
        source = self.register(scan)
        if scan.expected_rows < _LARGE_TABLE_ROWS:
            return f"FROM {source}"
        none = self.register(ds.InMemoryDataset([], schema=scan.schema))
        return f"FROM {source} UNION ALL SELECT empty.* FROM range({scan.expected_rows}), {none} AS empty"

    def _batches(self, result: pa.RecordBatchReader, *, closes: bool) -> Iterator[pa.RecordBatch]:
        try:
            while self.close.alive:
                batch = self._interruptibly(lambda: next(result, None))
                if batch is None:
                    return
                yield batch
            raise SqlError("The connection was closed before the result was read.", "Read it in the `with` block.")
        finally:
            if closes:
                self.close()

    def _interruptibly(self, work: Callable[[], Result]) -> Result:
        """Do the work in another thread, as one that waits inside DuckDB does not notice Ctrl-C."""
        running = self._worker.submit(work)
        try:
            while not futures.wait([running], timeout=0.05).done:
                if self._stopping.is_set():
                    raise SqlError("The query was stopped.", "Run it again.")
            with self._explaining():
                return running.result()
        finally:
            while not running.done():
                self._stopping.set()
                self._database.interrupt()
                futures.wait([running], timeout=0.05)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            for failure in (self._failure, *(scan.failure for scan in self._scans)):
                if failure:
                    raise failure from failure.__cause__
            if "Out of Memory Error" in str(error):
                limit = self._value("current_setting('memory_limit')")
                raise OutOfMemory(f"The query needs more than its {limit} of memory.", _OUT_OF_MEMORY) from None
            raise SqlError(str(error).strip()) from None

    def _limit_memory(self) -> None:
        # DuckDB's own default is 80% of what the machine or container has.
        default = self._value("parse_formatted_bytes(current_setting('memory_limit')) // 2")
        limit = os.environ.get(MEMORY_VARIABLE) or f"{default}B"
        try:
            self._database.execute("SET memory_limit = ?", [limit])
        except duckdb.Error:
            raise ConfigError(f"{MEMORY_VARIABLE} is {limit}.", "Set it to a size such as 4GB.") from None

    def _value(self, expression: str, *parameters: str) -> Any:
        return self._database.execute(f"SELECT {expression}", parameters).fetchall()[0][0]


def _close(resources: contextlib.ExitStack, stopping: threading.Event | None) -> None:
    if stopping:
        stopping.set()
    resources.close()
