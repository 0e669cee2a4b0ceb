"""What the catalog remembers of each sink: how far it has published each table, and what stands in its way."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import sqlalchemy as sa

from tailrace.base import formats
from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.base.timers import Every
from tailrace.catalog.catalog import Catalog, TableEntry
from tailrace.catalog.schema.sinks import SINK_TABLES, SINKS
from tailrace.catalog.table_manifest import OWN_FOLDER
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.errors import Retry, StorageError, TailraceError
from tailrace.storage.base import Storage

_COPIES_FOLDER = f"{OWN_FOLDER}/sinks"
_COPY_SECONDS = 60.0
_ONLY_A_FAULT = {"version": None, "passed": 0}
"""Marks the row of a table that was not enrolled and has no position yet. `start` does not apply to it."""


@stored_as("reason", "remedy", "blocks")
@dataclass(frozen=True)
class Fault:
    reason: str
    remedy: str
    blocks: bool
    """Whether the fault lasts until a person acts."""

    @classmethod
    def of(cls, error: TailraceError) -> Self:
        return cls(error.cause, error.remedy, error.retry is Retry.MANUAL)

    def error(self) -> TailraceError:
        return TailraceError(self.reason, self.remedy)


@dataclass(frozen=True)
class SinkRecord:
    enrolled: bool
    """Whether `start` has been applied to the tables that matched at that time."""
    fault: Fault | None
    positions: dict[str, FeedPosition | None]
    """The positions by table id.

    It is None for an enrolled table whose log could not be read then, so that `start` still applies.
    """
    table_faults: dict[str, Fault]
    told_drops: dict[str, float]
    """By table id, the time of the last drop that the sink was told of. UNDROP allows several."""


class SinkProgress:
    """Only the holder of the sink's lease writes to it.

    The positions are copied into the warehouse now and then, to outlive a lost catalog. That copy is never ahead.
    """

    def __init__(self, catalog: Catalog, sink: str) -> None:
        self._catalog = catalog
        self._sink = sink
        self._copies = Every(_COPY_SECONDS)

    def read(self) -> SinkRecord:
        with self._catalog.transaction() as connection:
            own = connection.execute(SINKS.select().filter_by(sink=self._sink)).first()
            tables = list(connection.execute(SINK_TABLES.select().filter_by(sink=self._sink)))
        return SinkRecord(
            enrolled=bool(own and own.enrolled),
            fault=from_stored(Fault, own.fault) if own and own.fault else None,
            positions={
                r.table_id: None
                if r.version is None
                else FeedPosition(r.version, r.passed, r.stamp, bool(r.in_snapshot), bool(r.in_history))
                for r in tables
                if {"version": r.version, "passed": r.passed} != _ONLY_A_FAULT
            },
            table_faults={row.table_id: from_stored(Fault, row.fault) for row in tables if row.fault},
            told_drops={row.table_id: row.told_drop_at for row in tables if row.told_drop_at},
        )

    def enrol(self, positions: Mapping[str, FeedPosition | None]) -> None:
        with self._catalog.transaction() as connection:
            self._save_positions(connection, positions)
            self._upsert(connection, SINKS, {"enrolled": True})
            # Without it, `start = "latest"` would be applied again after a recovery, and skip what lies between.
            self._copy(positions)

    def save_positions(self, positions: Mapping[str, FeedPosition | None]) -> None:
        with self._catalog.transaction() as connection:
            self._save_positions(connection, positions)
        if self._copies.is_due:
            self.back_up()

    def back_up(self) -> None:
        """Copy the positions to storage. A failure is ignored, as an older copy only makes a sink repeat more."""
        with contextlib.suppress(StorageError):
            self._copy(self.read().positions)

    def save_fault(self, fault: Fault | None) -> None:
        with self._catalog.transaction() as connection:
            self._upsert(connection, SINKS, {"fault": fault and to_stored(fault)})

    def save_table_fault(self, table_id: str, fault: Fault | None) -> None:
        with self._catalog.transaction() as connection:
            key = {"sink": self._sink, "table_id": table_id}
            values = {"fault": fault and to_stored(fault)}
            if not connection.execute(SINK_TABLES.update().filter_by(**key).values(values)).rowcount:
                connection.execute(SINK_TABLES.insert().values(**key, **values, **_ONLY_A_FAULT))

    def save_told_drop(self, entry: TableEntry) -> None:
        with self._catalog.transaction() as connection:
            row = SINK_TABLES.update().filter_by(sink=self._sink, table_id=entry.id)
            connection.execute(row.values(told_drop_at=entry.dropped_at))

    def clear_faults(self) -> None:
        with self._catalog.transaction() as connection:
            for table in (SINKS, SINK_TABLES):
                connection.execute(table.update().filter_by(sink=self._sink).values(fault=None))

    def _copy(self, positions: Mapping[str, FeedPosition | None]) -> None:
        self._copies.done()
        known = {table_id: position for table_id, position in positions.items() if position}
        self._catalog.storage.put(f"{_COPIES_FOLDER}/{self._sink}.json", formats.SINK_PROGRESS.dump(positions=known))

    def _save_positions(self, connection: sa.Connection, positions: Mapping[str, FeedPosition | None]) -> None:
        for table_id, position in positions.items():
            values = to_stored(FeedPosition(*position)) if position else dict.fromkeys(to_stored(FeedPosition(0)))
            self._upsert(connection, SINK_TABLES, values, table_id=table_id)

    def _upsert(self, connection: sa.Connection, table: sa.Table, values: dict[str, Any], **key: str) -> None:
        if not connection.execute(table.update().filter_by(sink=self._sink, **key).values(values)).rowcount:
            connection.execute(table.insert().values(sink=self._sink, **key, **values))


def restore_sinks(storage: Storage, connection: sa.Connection) -> list[str]:
    """Restore the sinks that the catalog lacks from their copies. A table that a copy lacks is published anew."""
    copied = {name.removesuffix(".json") for name in storage.list(_COPIES_FOLDER) if name.endswith(".json")}
    missing = sorted(copied - set(connection.scalars(sa.select(SINKS.c.sink))))
    for sink in missing:
        path = f"{_COPIES_FOLDER}/{sink}.json"
        positions = formats.SINK_PROGRESS.load(storage.get(path), f"{storage.location}/{path}")["positions"]
        connection.execute(SINKS.insert().values(sink=sink, enrolled=True))
        for table_id, position in positions.items():
            connection.execute(
                SINK_TABLES.insert().values(sink=sink, table_id=table_id, **to_stored(FeedPosition(*position)))
            )
    return missing
