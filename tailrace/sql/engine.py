"""A DuckDB of its own for each query, which knows only the tables that the query names."""

import contextlib
import json
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import duckdb
import pyarrow as pa

from tailrace.errors import SqlError
from tailrace.sql.scans import Scan
from tailrace.sql.tokens import quoted

MEMORY_VARIABLE = "TAILRACE_SQL_MEMORY"
_DEFAULT_MEMORY = "1GiB"
_BATCH_ROWS = 32_768
_BUILT_IN_CATALOGS = ("memory", "system", "temp")


class Engine:
    def __init__(self) -> None:
        self._scans: list[Scan] = []
        self._views: dict[tuple[str, str], list[Scan]] = {}
        folder = tempfile.TemporaryDirectory(prefix="tailrace-query-")
        settings: dict[str, Any] = {
            "memory_limit": os.environ.get(MEMORY_VARIABLE) or _DEFAULT_MEMORY,
            "temp_directory": folder.name,
            "temp_file_encryption": True,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        self._database = duckdb.connect(config=settings)
        # Also at exit, when DuckDB's threads must stop calling into Python before Python goes.
        self.close = weakref.finalize(self, _shut_down, self._database, folder)
        self._database.execute("SET TimeZone = 'UTC'; SET python_enable_replacements = false")
        self._database.execute("SET enable_progress_bar = false; SET lock_configuration = true")

    def parse(self, text: str) -> dict[str, Any]:
        """DuckDB's syntax tree, or its account of why there is none."""
        with self._explaining():
            ((tree,),) = self._database.execute("SELECT json_serialize_sql(?)", [text]).fetchall()
        return dict(json.loads(tree))

    def expose(self, scan: Scan, database: str, table: str) -> str:
        """Make a view of that name, so that columns can be qualified by it, and return how a query reaches it.

        DuckDB ignores letter case, so `Users` beside `users`, like a second version, goes into another catalog.
        """
        namesakes = self._views.setdefault((database.lower(), table.lower()), [])
        number = next((number for number, other in enumerate(namesakes) if other is scan), len(namesakes))
        catalog, name = f"tailrace_{number}" if number else "memory", f"{quoted(database)}.{quoted(table)}"
        if number == len(namesakes):
            namesakes.append(scan)
            self._scans.append(scan)
            source = f"tailrace_scan_{len(self._scans)}"
            with self._explaining():
                self._database.register(source, scan)
                self._database.execute(
                    f"ATTACH IF NOT EXISTS ':memory:' AS {catalog};"
                    f"CREATE SCHEMA IF NOT EXISTS {catalog}.{quoted(database)};"
                    f"CREATE VIEW {catalog}.{name} AS FROM temp.main.{source}"
                )
        return f"{catalog}.{name}" if number or database.lower() in _BUILT_IN_CATALOGS else name

    def run(self, text: str) -> pa.RecordBatchReader:
        """The engine closes when the result ends."""
        with self._explaining():
            result = self._database.sql(text).to_arrow_reader(_BATCH_ROWS)
        return pa.RecordBatchReader.from_batches(result.schema, self._batches(result))

    def _batches(self, result: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        try:
            with self._explaining():
                yield from result
        finally:
            self.close()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            for scan in self._scans:
                if scan.failure:
                    raise scan.failure from scan.failure.__cause__
            raise SqlError(str(error)) from None


def _shut_down(database: duckdb.DuckDBPyConnection, folder: tempfile.TemporaryDirectory[str]) -> None:
    database.close()
    folder.cleanup()
