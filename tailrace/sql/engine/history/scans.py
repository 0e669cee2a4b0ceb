"""A history as DuckDB reads it: as its changes, or as the versions of its rows."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tailrace.delta.files.reader import Reader, RowNumbers
from tailrace.delta.log.actions import DataFile
from tailrace.errors import SqlError
from tailrace.sql.engine.engine import Engine
from tailrace.sql.engine.history.coverage import require_fitting
from tailrace.sql.engine.history.replay import VALID_FROM, VALID_TO, Replay
from tailrace.sql.engine.pruning import Pruner, columns_of
from tailrace.sql.engine.scans import ROW_BITS, ROW_ID, Scan, pruned_rows
from tailrace.storage.read_ahead import read_ahead
from tailrace.warehouse.history.earlier_values import earlier_values
from tailrace.warehouse.history.layout import BEFORE, CLOCK, IS_SNAPSHOT, OP, SEQUENCE, SOURCE_TIME, TIME, TRANSACTION
from tailrace.warehouse.history.reading import History, bounds_of

_SHOWN = (OP, SOURCE_TIME, TRANSACTION, SEQUENCE, IS_SNAPSHOT)
_ALWAYS = pc.scalar(True)


class ChangeScan(Scan):
    """The rows of `table_history`."""

    def __init__(self, history: History) -> None:
        self._reader = Reader(history.table, history.snapshot)
        schema = pa.schema(map(self._reader.schema.field, (*history.columns, *_SHOWN, *_earlier_columns(history))))
        super().__init__(schema, history.snapshot.row_count)

    def _parts(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        is_change = pc.field(OP) != BEFORE
        wanted = is_change if condition is None else is_change & condition
        return (rows.filter(is_change) for rows in pruned_rows(self._reader, names, wanted))


class VersionScan(Scan):
    """The rows that the source held `at` one time, or without a time all versions of all rows.

    It first replays the narrow columns of the images, and then reads the other columns of only the versions it found.
    A filter on the key holds for all images of a row or for none, so it applies before the replay. Any other filter
    must wait until after it, or it would bring back a version whose end it had removed.
    """

    def __init__(self, history: History, at: datetime | None) -> None:
        self._reader = reader = Reader(history.table, history.snapshot)
        self._files = list(history.snapshot.files.values())
        self._has_key = bool(history.key)
        self._identity = list(history.key or history.columns)
        self._replay = Replay(
            list(map(reader.schema.field, self._identity)), has_key=self._has_key, keeps_ended=at is None
        )
        self._history = history
        self._at = at
        self._stored_names = {name: name for name in history.columns}
        fields = list(map(reader.schema.field, history.columns))
        if at is None:
            _require_free_names(history)
            self._stored_names[VALID_FROM] = CLOCK
            earlier = _earlier_columns(history)
            self._stored_names |= {name: name for name in earlier}
            fields += [pa.field(VALID_FROM, TIME), pa.field(VALID_TO, TIME), *map(reader.schema.field, earlier)]
        super().__init__(pa.schema(fields), history.snapshot.row_count)

    def _parts(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        condition = _ALWAYS if condition is None else condition
        tested = pa.schema(map(self.schema.field, columns_of(condition, self.schema)))
        if self._at:
            require_fitting(self._history, {*names, *tested.names}, self._at)
        pruner = self._pruner(condition, tested, self._stored_names)
        candidates = {number for number, file in enumerate(self._files) if pruner.wants_file(file)}
        if not candidates:
            return
        with contextlib.closing(Engine(stopping=self.stopping)) as engine:
            versions = self._replay.versions(engine, lambda: self._images(condition, tested, candidates))
        versions = versions.filter(np.isin(versions[ROW_ID].to_numpy() >> ROW_BITS, list(candidates)))
        yield from self._rows_of(versions, list({*names, *tested.names}))

    def _images(self, condition: pc.Expression, tested: pa.Schema, candidates: set[int]) -> Iterator[pa.Table]:
        """Yield the images that can make or end a version which meets the condition. It lies in one of `candidates`."""
        pruner = self._pruner(condition, tested, {name: name for name in self._identity}, self._since(candidates))
        key_filter, key_columns = self._key_filter(condition, tested)
        columns = [*self._replay.columns, *([CLOCK] if self._at else [])]

        def read(number: int, file: DataFile) -> Iterator[pa.Table]:
            is_wanted = functools.partial(pruner.wants_row_group, file)
            parts = self._reader.numbered_rows(file, key_columns or columns, is_wanted)
            if key_columns:  # Most row groups lack the key, and then their other columns need not be read.
                found = [_numbered(*part).filter(key_filter)[ROW_ID].to_numpy() for part in parts]
                parts = self._read_at(file, np.concatenate([np.empty(0, np.int64), *found]), columns)
            for numbers, rows in parts:
                images = _numbered(numbers + (number << ROW_BITS), rows)
                yield images.filter(self._is_in_time) if self._at else images

        if self._at and self._has_key and len(self._equalities(condition, tested)) == len(self._identity):
            return self._back_to_last_image(read, pruner)
        reads = (read(number, file) for number, file in enumerate(self._files) if pruner.wants_file(file))
        return read_ahead(self._reader.table.storage, reads)

    def _back_to_last_image(
        self, read: Callable[[int, DataFile], Iterator[pa.Table]], pruner: Pruner
    ) -> Iterator[pa.Table]:
        """Only one key's last image matters, so go from the newest file back, and skip those before that image."""
        ends = [bounds_of(self._reader, file, SEQUENCE).highest or math.inf for file in self._files]
        last = 0
        order = sorted(range(len(ends)), key=ends.__getitem__, reverse=True)
        wanted = (number for number in order if ends[number] > last and pruner.wants_file(self._files[number]))
        for images in read_ahead(self._reader.table.storage, (read(it, self._files[it]) for it in wanted)):
            last = max(last, pc.max(images[SEQUENCE]).as_py() or 0)
            yield images

    def _rows_of(self, versions: pa.Table, names: Sequence[str]) -> Iterator[pa.Table]:
        places = versions[ROW_ID].to_numpy()
        stored = {name: self._stored_names[name] for name in names if name in self._stored_names}

        def read(number: int) -> Iterator[pa.Table]:
            start, stop = np.searchsorted(places, [number << ROW_BITS, number + 1 << ROW_BITS])
            wanted = places[start:stop] - (number << ROW_BITS)
            for rows in self._reader.rows_at(self._files[number], wanted, list(stored.values())):
                replayed = versions.slice(start, len(rows))
                yield pa.table({name: rows[stored[name]] if name in stored else replayed[name] for name in names})
                start += len(rows)

        if not stored:
            return iter([versions])
        return read_ahead(self._reader.table.storage, map(read, np.unique(places >> ROW_BITS).tolist()))

    def _read_at(
        self, file: DataFile, numbers: RowNumbers, columns: Sequence[str]
    ) -> Iterator[tuple[RowNumbers, pa.Table]]:
        for rows in self._reader.rows_at(file, numbers, columns) if len(numbers) else ():
            yield numbers[: len(rows)], rows
            numbers = numbers[len(rows) :]

    @property
    def _is_in_time(self) -> pc.Expression:
        return pc.field(CLOCK) <= pa.scalar(self._at, TIME) if self._at else _ALWAYS

    def _pruner(
        self, condition: pc.Expression, tested: pa.Schema, stored_names: Mapping[str, str], since: int = 0
    ) -> Pruner:
        """It knows the bounds of only those `tested` columns that have `stored_names`."""
        own = {CLOCK: self._is_in_time} if self._at else {}
        own |= {SEQUENCE: pc.field(SEQUENCE) >= since} if since else {}
        condition = functools.reduce(operator.and_, own.values(), condition)
        schema = pa.schema([*tested, *map(self._reader.schema.field, own)])
        return Pruner(self._reader, condition, schema, {**stored_names, **{name: name for name in own}})

    def _since(self, candidates: set[int]) -> int:
        """Return the `_sequence` at which the replay can start. Without a key it must count from the beginning."""
        if not self._has_key or len(candidates) == len(self._files):
            return 0
        return min(bounds_of(self._reader, self._files[number], SEQUENCE).lowest or 0 for number in candidates)

    def _key_filter(self, condition: pc.Expression, tested: pa.Schema) -> tuple[pc.Expression, list[str]]:
        """Return a part of the condition that tests only the identity, and its columns."""
        if set(tested.names) <= set(self._identity):
            return condition, tested.names
        equalities = self._equalities(condition, tested)
        return functools.reduce(operator.and_, equalities.values(), _ALWAYS), list(equalities)

    def _equalities(self, condition: pc.Expression, tested: pa.Schema) -> dict[str, pc.Expression]:
        """Arrow can take a condition apart only where it requires a column to equal a constant."""
        return {
            name: pc.field(name) == pa.scalar(value, tested.field(name).type)
            for name, value in ds.get_partition_keys(condition).items()
            if name in self._identity and value is not None
        }


def _earlier_columns(history: History) -> list[str]:
    return [it.name for it in earlier_values(history.snapshot.metadata)]


def _numbered(numbers: RowNumbers, rows: pa.Table) -> pa.Table:
    return rows.append_column(ROW_ID, pa.array(numbers))


def _require_free_names(history: History) -> None:
    if clashing := [name for name in history.columns if name.lower() in (VALID_FROM, VALID_TO)]:
        raise SqlError(
            f"FOR SYSTEM_TIME ALL adds a column {clashing[0].lower()}, and {history.snapshot.metadata.name} has one.",
            "Read table_history instead, or rename the column at the source.",
        )
