"""A DuckDB of its own for each query, which knows only the tables that the query names."""

import contextlib
import json
import os
import uuid
import weakref
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from tailrace.errors import ConfigError, SqlError
from tailrace.sql.engine.sandbox import require_harmless
from tailrace.sql.engine.scans import Scan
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
    def __init__(self, *, sandboxed: bool = False) -> None:
        """A `sandboxed` engine can reach nothing but the tables that it is given."""
        self._sandboxed = sandboxed
        self._scans: list[Scan] = []
        self._views: dict[tuple[str, str], list[Scan]] = {}
        self._resources = contextlib.ExitStack()
        self._database = self._resources.enter_context(duckdb.connect(config=_SETTINGS))
        self._worker = futures.ThreadPoolExecutor(1, "query")
        self._resources.callback(self._worker.shutdown, wait=False)
        # Also at exit, when DuckDB's threads must stop calling into Python before Python goes.
        self.close = weakref.finalize(self, self._resources.close)
        self._limit_memory()
        self._database.execute("SET TimeZone = 'UTC'; SET python_enable_replacements = false")
        if sandboxed:
            self._database.execute("SET enable_external_access = false")
        self._database.execute("SET enable_progress_bar = false; SET lock_configuration = true")

    def parse(self, text: str) -> dict[str, Any] | None:
        """Return DuckDB's syntax tree, which only a query has."""
        with self._explaining():
            try:
                tree: dict[str, Any] = json.loads(self._value("json_serialize_sql(?)", text))
            except RecursionError:
                raise SqlError("The query is nested too deeply.", "Use IN lists or VALUES for long chains.") from None
            if tree.get("error_type") == "parser":
                self._database.extract_statements(text)  # Raises the same error, with a pointer to its place.
        if self._sandboxed:
            require_harmless(tree, text)
        return None if tree["error"] else tree

    def expose(self, scan: Scan, database: str, table: str) -> str:
        """Make a view of that name, so that columns can be qualified by it, and return how a query reaches it.

        DuckDB ignores letter case, so `Users` beside `users`, like a second version, goes into another catalog.
        """
        namesakes = self._views.setdefault((database.lower(), table.lower()), [])
        number = next((number for number, other in enumerate(namesakes) if other is scan), len(namesakes))
        catalog = f"tailrace_{number}" if number else "memory"
        name = f"{quoted(database)}.{quoted(table)}"
        if number == len(namesakes):
            namesakes.append(scan)
            with self._explaining():
                self._database.execute(
                    f"ATTACH IF NOT EXISTS ':memory:' AS {catalog};"
                    f"CREATE SCHEMA IF NOT EXISTS {catalog}.{quoted(database)};"
                    f"CREATE VIEW {catalog}.{name} AS {self._rows_of(scan)}"
                )
        return f"{catalog}.{name}" if number or database.lower() in _BUILT_IN_CATALOGS else name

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

    def interrupt(self) -> None:
        """Make the query that is running fail. Any thread may call it."""
        with contextlib.suppress(duckdb.ConnectionException):
            self._database.interrupt()
        for scan in self._scans:
            scan.interrupt()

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
        source = f"tailrace_scan_{len(self._scans)}"
        self._database.register(source, scan)
        if scan.expected_rows < _LARGE_TABLE_ROWS:
            return f"FROM temp.main.{source}"
        self._database.register(f"{source}_none", ds.InMemoryDataset([], schema=scan.schema))
        ballast = f"SELECT empty.* FROM range({scan.expected_rows}), temp.main.{source}_none AS empty"
        return f"FROM temp.main.{source} UNION ALL {ballast}"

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
            with self._explaining():
                return running.result()
        finally:
            while not running.done():
                self.interrupt()
                futures.wait([running], timeout=0.05)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            for scan in self._scans:
                if scan.failure:
                    raise scan.failure from scan.failure.__cause__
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
