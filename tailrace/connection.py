"""The Python API: SQL and change feeds, as Arrow."""

import os
import threading
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

import pyarrow as pa

from tailrace.base.json_rows import distinct_names
from tailrace.config.clouds import Clouds, is_object_url
from tailrace.config.file import load_config
from tailrace.crypto.keys import MASTER_KEY_VARIABLE, Key, find_master_key
from tailrace.delta.cdf.cursor import FeedPosition, named_start, starting_position
from tailrace.delta.cdf.feed import Feed
from tailrace.delta.cdf.stream import FeedBatch, follow, position_of
from tailrace.delta.table import DeltaTable
from tailrace.errors import MasterKeyError, NotFound, SqlError, UsageError
from tailrace.sql.engine.context import Access, Context
from tailrace.sql.session import run_script
from tailrace.sql.syntax.names import parse_table_name
from tailrace.sql.syntax.parameters import Parameters
from tailrace.sql.syntax.time_travel import parse_point
from tailrace.storage.base import Storage
from tailrace.stream.masking import ColumnMasking
from tailrace.warehouse.manifest import open_storage
from tailrace.warehouse.warehouse import Warehouse

GivenPoint = int | datetime | str
"""A version or a timestamp, or the text of either."""


class Connection:
    """A connection to a warehouse, which it closes with itself. It remembers USE, so give each thread its own."""

    def __init__(self, warehouse: Warehouse, user: str | None = None) -> None:
        """Act with the rights of `user`, whose password is not asked for, or without a user as the owner."""
        self._warehouse = warehouse
        self.context = Context(warehouse, user)
        self._closed = False

    @classmethod
    def open(cls, config_path: str | Path, user: str | None = None) -> Self:
        warehouse = Warehouse(load_config(Path(config_path)))
        try:
            return cls(warehouse, user)
        except BaseException:
            warehouse.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the warehouse, and end the queries whose results were not read to the end."""
        self._closed = True
        self.context.close()
        self._warehouse.close()

    def sql(self, script: str, parameters: Parameters | None = None) -> pa.Table:
        """Run the statements in order, and return the last one's result. `?` takes a list, and `$name` a mapping."""
        result = self.stream(script, parameters=parameters).read_all()
        # Of columns that share a name, `to_pylist` and `to_pydict` would silently keep only one.
        names = distinct_names(result.column_names)
        return result if names == result.column_names else result.rename_columns(names)

    def stream(
        self, script: str, report: Callable[[str], None] | None = None, *, parameters: Parameters | None = None
    ) -> pa.RecordBatchReader:
        """The same as `sql`, but rows are computed as they are read. `report` gets the earlier statements' messages."""
        self._require_open()
        return run_script(script, self.context, report, parameters)

    def write(self, name: str, data: object, mode: Literal["append", "overwrite"] = "append") -> int:
        """Commit anything with `__arrow_c_stream__` to a managed table, made if missing. Return the number of rows."""
        # Here, so that only writing pays for loading DuckDB.
        from tailrace.sql.managed.arrow_writes import write_rows

        self._require_open()
        if mode not in ("append", "overwrite"):
            raise UsageError(f"There is no mode {mode!r}.", 'Use "append" or "overwrite".')
        if not hasattr(data, "__arrow_c_stream__"):
            raise UsageError(
                f"A {type(data).__name__} is not Arrow data.",
                "Pass a table or frame of pyarrow, pandas, polars or DuckDB. pyarrow.table() makes one from a dict.",
            )
        rows = pa.RecordBatchReader.from_stream(data)
        count = write_rows(self.context, parse_table_name(name), rows, overwrites=mode == "overwrite")
        self.context.tidy_up()
        return count

    def changes(self, table: str | Path, start: GivenPoint, end: GivenPoint | None = None) -> pa.RecordBatchReader:
        """The change feed of a table, given by its name as SQL spells it or by its folder. Both ends are included."""
        return _read_feed(self.open_table(table), start, end)

    def follow(
        self,
        table: str | Path,
        start: GivenPoint = "earliest",
        *,
        token: str | None = None,
        wait: bool = True,
        stop: threading.Event | None = None,
    ) -> Iterator[FeedBatch]:
        """The change feed as it grows, each batch in its own version's schema and with a token to resume after it.

        "snapshot" first gives the latest version's rows as inserts. So does "earliest" if the feed's start is gone.
        A `token` overrides `start`. The batches end when `stop` is set, or without `wait` at the latest version.
        """
        found = self.open_table(table)
        if token is not None:
            position = position_of(token, found)
        elif name := named_start(start):
            position = starting_position(found.log, name)
        else:
            position = FeedPosition(Feed(found, parse_point(start)).versions.start)
        batches = follow(found, position, stop or threading.Event(), wait=wait)
        return batches if self.context.is_owner else self._while_readable(str(table), batches)

    def _while_readable(self, table: str, batches: Iterator[FeedBatch]) -> Iterator[FeedBatch]:
        """Pass batches on while the user may read the table, so that a revoked right ends a running `follow`."""
        entry = self.context.find_table(parse_table_name(table))

        def checked(batch: FeedBatch) -> FeedBatch:
            # It may have moved to another database.
            listed = (other for other in self._warehouse.catalog.tables() if other.id == entry.id)
            self.context.require(next(listed, entry), Access.READ)
            return batch

        return (checked(batch) for batch in batches)

    def open_table(self, table: str | Path) -> DeltaTable:
        """A name wins over a folder of the same spelling, which `./` can still reach."""
        self._require_open()
        if isinstance(table, str):
            try:
                return self._warehouse.open_table(self.context.find_table(parse_table_name(table)))
            except (NotFound, SqlError):
                # Only the owner gets the disk checked, as the answer would tell another user what is there.
                if not (_looks_like_folder(table) if self.context.is_owner else "/" in table):
                    raise
        self.context.require_local_access("read a table by its path")
        return _table_at(table, self._warehouse.config.warehouse, self._warehouse.master_key)

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError("The connection is closed.", "Call tailrace.connect again.")


def read_changes(path: str | Path, start: GivenPoint, end: GivenPoint | None = None) -> pa.RecordBatchReader:
    """The change feed of the Delta table in a folder, with no config. An encrypted one needs TAILRACE_MASTER_KEY."""
    return _read_feed(open_folder(path), start, end)


def open_folder(path: str | Path) -> DeltaTable:
    def master_key() -> Key:
        key = find_master_key(Path(os.devnull)) if os.environ.get(MASTER_KEY_VARIABLE) else None
        if key is None:
            raise MasterKeyError(
                f"The table at {path} is encrypted, and there is no master key.",
                f"Use the config of its warehouse, or set {MASTER_KEY_VARIABLE}.",
            )
        return key

    return _table_at(path, Clouds(), master_key)


def _table_at(path: str | Path, clouds: Clouds, master_key: Callable[[], Key]) -> DeltaTable:
    table = DeltaTable(_storage_at(path, clouds), master_key)
    table.masking = ColumnMasking()
    return table


def _read_feed(table: DeltaTable, start: GivenPoint, end: GivenPoint | None) -> pa.RecordBatchReader:
    feed = Feed(table, parse_point(start), None if end is None else parse_point(end))
    return pa.RecordBatchReader.from_batches(feed.schema, feed)


def _looks_like_folder(text: str) -> bool:
    return ("/" in text and not text.endswith(('"', "`"))) or Path(text, "_delta_log").is_dir()


def _storage_at(path: str | Path, clouds: Clouds) -> Storage:
    text = str(path)
    return open_storage(text if is_object_url(text) else Path(text.removeprefix("file://")).expanduser(), clouds)
