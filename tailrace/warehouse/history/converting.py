"""Reading a history with the columns that it is about to get."""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailrace.base import casts
from tailrace.delta.files.legacy_calendar import LegacyCalendar
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import DataFile, Metadata
from tailrace.stream.withheld_columns import Heir
from tailrace.warehouse.history.layout import SEQUENCE, hashed_columns
from tailrace.warehouse.history.reading import History
from tailrace.warehouse.history.withheld import recoveries_of


class ConvertingReader(Reader):
    """A retyped column's old values are converted. An heir's are hashed, or taken from an earlier version."""

    def __init__(
        self, history: History, metadata: Metadata, retyped: Collection[str], heirs: Mapping[str, Heir]
    ) -> None:
        super().__init__(history.table, replace(history.snapshot, metadata=metadata))
        earlier = history.snapshot.metadata.physical_names
        self._retyped = {name: earlier[name] for name in retyped if name in earlier}
        self._hashed = {
            name: heir.physical_name
            for name, heir in heirs.items()
            if heir.needs_hashing and heir.physical_name in earlier.values()
        }
        was_hashed = hashed_columns(history.snapshot.metadata)
        hashed = hashed_columns(metadata)
        # A RESTORE can take the table back to a hashed column, which is then no heir.
        self._hashed |= {name: earlier[name] for name in self._retyped.keys() & (hashed - was_hashed)}
        self._unhashed = self._retyped.keys() & (was_hashed - hashed)
        self._physical |= self._retyped | self._hashed
        self.recoveries = recoveries_of(history, heirs)

    def _stored_names(self, source: pq.ParquetFile, file: DataFile, columns: Sequence[str] | None) -> Container[str]:
        return super()._stored_names(source, file, [*columns, SEQUENCE] if columns and self.recoveries else columns)

    def _columns(
        self, source: pq.ParquetFile, stored: pa.Table, size: int, file: DataFile, columns: Sequence[str] | None
    ) -> dict[str, pa.Array | pa.ChunkedArray]:
        found = super()._columns(source, stored, size, file, columns)
        for name in found.keys() & self.recoveries.keys() if size else ():
            values = self.recoveries[name].values_of(stored, self._physical[name])
            found[name] = pc.coalesce(casts.converted(values, found[name].type), found[name])
        return found

    def _column(
        self, name: str, stored: pa.ChunkedArray | None, size: int, file: DataFile, calendar: LegacyCalendar | None
    ) -> pa.Array | pa.ChunkedArray:
        if name in self._unhashed:
            return pa.nulls(size, self.schema.field(name).type)
        if stored is not None and name in self._hashed:
            return casts.converted(self.table.hasher.hashes(stored), self.schema.field(name).type)
        if stored is None or name not in self._retyped:
            return super()._column(name, stored, size, file, calendar)
        return casts.converted(stored, self.schema.field(name).type)
