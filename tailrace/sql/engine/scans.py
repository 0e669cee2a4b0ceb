"""Tables and feeds as DuckDB reads them: only the columns and rows that it asks for, one row group at a time."""

import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tailrace.delta.cdf.feed import Feed
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import DataFile
from tailrace.errors import DamagedData, TailraceError
from tailrace.sql.engine.pruning import Pruner, columns_of
from tailrace.storage.read_ahead import read_ahead

ROW_ID = "tailrace row id"
ROW_BITS = 32
"""A row's id is its file's index in the snapshot, followed by this many bits for its number in the file."""
_TYPICAL_ROW_BYTES = 100


@dataclass(frozen=True)
class _Scanner:
    """Replaces Arrow's own scanner, whose threads read ahead however slowly the rows are taken."""

    reader: pa.RecordBatchReader

    def to_reader(self) -> pa.RecordBatchReader:
        return self.reader


class Scan(ds.InMemoryDataset):  # type: ignore[misc]
    """DuckDB hands its columns and filter to the `scanner` of a dataset, and trusts it to apply them."""

    def __init__(self, schema: pa.Schema, expected_rows: int) -> None:
        super().__init__([], schema=schema)
        self.expected_rows = expected_rows
        self.failure: TailraceError | None = None
        """Kept here because DuckDB passes on only the text of an exception."""
        self.stopping: threading.Event | None = None
        """That of the engine which reads it, for any inner engine of its own."""

    def scanner(self, columns: Sequence[str] | None = None, filter: pc.Expression | None = None) -> _Scanner:
        names = self.schema.names if columns is None else columns
        schema = pa.schema([self.schema.field(name) for name in names])
        return _Scanner(pa.RecordBatchReader.from_batches(schema, self._batches(names, filter)))

    def _batches(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.RecordBatch]:
        try:
            for rows in self._parts(names, condition):
                yield from (rows if condition is None else rows.filter(condition)).select(names).to_batches()
        except TailraceError as error:
            self.failure = error
            raise

    @abstractmethod
    def _parts(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        """Yield at least the rows that meet the condition, with at least those columns and the condition's own."""


class TableScan(Scan):
    def __init__(self, reader: Reader) -> None:
        super().__init__(reader.schema, sum(map(_expected_rows, reader.snapshot.files.values())))
        self._reader = reader

    def _parts(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        return self._reader.scan(names) if condition is None else pruned_rows(self._reader, names, condition)


class NumberedScan(Scan):
    """A table with one more column, ROW_ID, by which UPDATE, DELETE and MERGE find the stored rows again."""

    def __init__(self, reader: Reader) -> None:
        schema = reader.schema.append(pa.field(ROW_ID, pa.int64()))
        super().__init__(schema, sum(map(_expected_rows, reader.snapshot.files.values())))
        self._reader = reader

    def _parts(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        tested = [] if condition is None else columns_of(condition, self.schema)
        prunes = condition is not None and ROW_ID not in tested
        pruner = Pruner(self._reader, condition, pa.schema(map(self.schema.field, tested))) if prunes else None
        columns = list({*names, *tested} - {ROW_ID})

        def read(place: int, file: DataFile) -> Iterator[pa.Table]:
            if pruner is None or pruner.wants_file(file):
                wanted = partial(pruner.wants_row_group, file) if pruner else lambda _: True
                for numbers, rows in self._reader.numbered_rows(file, columns, wanted):
                    yield pa.table({**{name: rows[name] for name in columns}, ROW_ID: numbers + (place << ROW_BITS)})

        return read_ahead(self._reader.table.storage, starmap(read, enumerate(self._reader.snapshot.files.values())))


class FeedScan(Scan):
    def __init__(self, feed: Feed) -> None:
        super().__init__(feed.schema, expected_rows=0)  # Unknown until its commits are read.
        self._feed = feed

    def _parts(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        return (pa.Table.from_batches([batch]) for batch in self._feed)


def pruned_rows(reader: Reader, names: Sequence[str], condition: pc.Expression) -> Iterator[pa.Table]:
    """Yield the row groups that may meet the condition, with those columns and the condition's own."""
    tested = columns_of(condition, reader.schema)
    pruner = Pruner(reader, condition, pa.schema(map(reader.schema.field, tested)))
    files = filter(pruner.wants_file, reader.snapshot.files.values())
    columns = list({*names, *tested})
    reads = (reader.live_rows(file, columns, partial(pruner.wants_row_group, file)) for file in files)
    return read_ahead(reader.table.storage, reads)


def _expected_rows(file: DataFile) -> int:
    try:
        return file.live_rows
    except DamagedData:  # Another engine added it without statistics.
        return file.size // _TYPICAL_ROW_BYTES
