"""A source's binlog tables, fed by its stream. Both transports end here."""

import contextlib
import logging
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from sinks.binlog.evolution import evolve
from sinks.binlog.layouts import layout_for
from sinks.binlog.load import Load
from sinks.binlog.net_changes import Drift
from sinks.binlog.origin import Origin
from sinks.binlog.states import TableStates
from sinks.binlog.table import BinlogTable
from tailrace.catalog import TableKind
from tailrace.changes import (
    Blocked,
    ChangeBatch,
    Inventory,
    Message,
    Redefinition,
    Resume,
    RowChanges,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    StreamStart,
    Unexplained,
)
from tailrace.delta.table import DeltaTable
from tailrace.errors import DamagedData, NotFound, UnsupportedTable
from tailrace.positions import Position
from tailrace.progress import Checkpoint, SourceProgress, State
from tailrace.stream_state import KnownTable, StreamState
from tailrace.warehouse import Warehouse

logger = logging.getLogger(__name__)

COMMIT_BYTES = 64 * 2**20
"""With this much waiting, a commit comes early; or if a transaction is still open, its rows go to disk."""
_IDLE_CHECKPOINT_SECONDS = 1.0


class Mirror:
    """After any error, make a new one: it starts again from what is durable."""

    def __init__(self, warehouse: Warehouse, source: str, shared: bool = False) -> None:
        """`shared` says that an earlier writer of this source may only be paused, rather than gone."""
        self._shared = shared
        self._warehouse, self._source, self._config = warehouse, source, warehouse.config.sources[source]
        self._progress = SourceProgress(warehouse.catalog, source)
        self._progress.claim()
        self.checkpoint = self._progress.checkpoint()
        """The last one saved."""
        self.adjusted_values = Counter[tuple[str, str]]()
        """By table and column."""
        self._reached = self.checkpoint
        self._states = TableStates(self._progress, source)
        self._entries = {entry.name: entry for entry in warehouse.catalog.tables(source)}
        self._tables: dict[str, BinlogTable] = {}
        self._touched: set[str] = set()
        self._load: Load | None = None
        self._inside_transaction, self._committed_at = False, time.monotonic()
        self._states.retry_blocked()
        for name in self._entries:
            if self._config.selects(name):
                with self._guarding(name):
                    self._open(name)

    def stream_state(self) -> StreamState:
        """Where a capture must go on from to continue these tables."""
        if self.checkpoint is None:
            return StreamState()
        known = {
            name: KnownTable(described, table.position, self._states.why_not_streaming(name))
            for name, table in self._tables.items()
            if (described := table.source_table)
        }
        return StreamState(self.checkpoint.identity, self.checkpoint.position, known)

    def apply(self, message: Message, cursor: Any = None) -> None:
        """Take in a message, and commit if it is time. `cursor` is where the transport would go on after it."""
        match message:
            case StreamStart():
                self._start_stream(message)
            case Inventory():
                self._take_inventory(message)
            case SnapshotStart() | SnapshotRows() | SnapshotEnd():
                self._take_snapshot(message)
            case Resume():
                self._resume(message)
            case Redefinition():
                self._redefine(message.table)
            case Blocked():
                if message.table in self._tables and self._tables[message.table].has_own_log:
                    self.commit()  # The next try would stop at the same place, so what came before it must be kept.
                self._stop(message.table)
                self._states.block(message.table, message.reason, message.remedy)
            case ChangeBatch():
                self._take_batch(message)
        is_full = sum(holder.bytes_in_memory for holder in self._holders()) >= COMMIT_BYTES
        if not self.is_between_transactions:
            for holder in self._holders() if is_full else ():
                holder.spill()
        elif self._reached:
            self._reached = replace(self._reached, cursor=cursor)
            if is_full or self._is_due() or isinstance(message, StreamStart | SnapshotEnd | Resume | Redefinition):
                self.commit()

    @property
    def is_between_transactions(self) -> bool:
        return not self._inside_transaction and self._load is None

    def commit(self) -> None:
        """Make every whole transaction durable: the tables first, and then the checkpoint that speaks for them all."""
        self.drop_unfinished()
        self._committed_at = time.monotonic()
        if self._reached is None:
            return
        if self._touched:
            self._progress.require_claim()
        for name, table in list(self._tables.items()):
            if self._states.is_streaming(name):
                with self._guarding(name):
                    table.commit(self._reached.position, self._config.deletion_vectors)
        self._touched.clear()
        versions = {name: table.snapshot.version for name, table in self._tables.items()}
        self._reached = replace(self._reached, versions=versions)
        if self._reached != self.checkpoint:
            self._progress.save_checkpoint(self._reached)
            self.checkpoint = self._reached

    def drop_unfinished(self) -> None:
        """Forget a transaction or snapshot whose end will not come."""
        if self._load:
            self._load.abandon()
        for name in self._touched:
            self._tables[name].drop_unfinished()
        self._load, self._inside_transaction = None, False

    def _is_due(self) -> bool:
        interval = self._config.commit_interval
        waited = time.monotonic() - self._committed_at
        return waited >= (interval if self._touched else max(interval, _IDLE_CHECKPOINT_SECONDS))

    def _holders(self) -> list[BinlogTable | Load]:
        return [*(self._tables[name] for name in self._touched), *([self._load] if self._load else [])]

    def _open(self, name: str) -> None:
        table = self._tables[name] = BinlogTable(name, self._warehouse.open_table(self._entries[name]), self._shared)
        metadata = table.snapshot.metadata
        if not self._states.is_streaming(name):
            return
        if not (table.origin and self.checkpoint and table.origin.stream == self.checkpoint.stream):
            raise Drift("it does not follow the log's current stream")
        if table.snapshot.version < self.checkpoint.versions.get(name, 0):
            raise Drift("its folder was put back to an earlier version")
        if not layout_for(self._config, name, metadata.schema).keeps_files_of(metadata):
            raise Drift("partition_by changed")
        if not table.has_own_log:
            table.position |= self.checkpoint.position

    def _start_stream(self, start: StreamStart) -> None:
        self.commit()
        for name in self._tables:
            self._states.await_reading(name, "the log was joined afresh")
        self._reached = Checkpoint(uuid.uuid4().hex, start.identity, start.position)

    def _take_inventory(self, inventory: Inventory) -> None:
        self._warehouse.catalog.ensure_database(self._source)
        for name in set(inventory.tables) - self._states.names():
            self._states.await_reading(name, "it is new")
        for name in self._states.names() - set(inventory.tables):
            self._stop(name)
            if name in self._entries and self._config.selects(name):
                self._states.block(
                    name,
                    f"The source no longer has a table {name}, or no longer lets this user see it. Its copy is kept.",
                    f"Bring the table back, or add it to `exclude` under [sources.{self._source}].",
                )
            else:
                self._states.forget(name)

    def _take_snapshot(self, message: SnapshotStart | SnapshotRows | SnapshotEnd) -> None:
        name = message.table.name if isinstance(message, SnapshotStart) else message.table
        with self._guarding(name):
            if isinstance(message, SnapshotStart):
                self.commit()
                self._load = self._start_load(name, message)
            elif self._load and isinstance(message, SnapshotRows):
                self._count_adjusted(name, message.adjusted)
                self._load.add(message.rows)
            elif self._load and self._reached and isinstance(message, SnapshotEnd):
                load, self._load = self._load, None
                logger.info("%s.%s: read: %s", self._source, name, load.commit(message, self._reached.stream))
                self._states.enter(name, State.STREAMING)
                self._open(name)

    def _start_load(self, name: str, start: SnapshotStart) -> Load:
        self._states.enter(name, State.SNAPSHOTTING, start.reason)
        return Load(self._opened_or_made(start.table), start, layout_for(self._config, name, start.table.schema))

    def _resume(self, resume: Resume) -> None:
        name = resume.table.name
        self.commit()
        with self._guarding(name):
            self._states.enter(name, State.SNAPSHOTTING, "it goes on from where it stopped")
            table = BinlogTable(name, self._opened_or_made(resume.table), self._shared)
            if table.origin and (table.source_table, table.position) != (resume.table, resume.position):
                raise Drift("it has changed since the capture looked at it")
            self._evolve(table, resume.table, resume.position)
            # The checkpoint speaks for every streaming table, so it must go back first.
            assert self._reached
            self._reached = replace(self._reached, position=resume.rewind(self._reached.position))
            self.commit()
            self._states.enter(name, State.STREAMING)
            self._open(name)

    def _redefine(self, described: SourceTable) -> None:
        name = described.name
        self.commit()
        if self._states.is_streaming(name) and name in self._tables:
            with self._guarding(name):
                self._evolve(self._tables[name], described, self._tables[name].position)
                self._open(name)

    def _evolve(self, table: BinlogTable, described: SourceTable, position: Position) -> None:
        assert self._reached
        self._progress.require_claim()
        origin = Origin(self._reached.stream, described.key, described.definition, Position(), described.own_log)
        evolve(table.table, table.snapshot, layout_for(self._config, table.name, described.schema), origin, position)

    def _opened_or_made(self, described: SourceTable) -> DeltaTable:
        name = described.name
        if name not in self._entries:
            layout = layout_for(self._config, name, described.schema)
            self._warehouse.create_table(self._source, name, TableKind.BINLOG, layout, {})
            self._entries[name] = self._warehouse.catalog.find_table(self._source, name)
        return self._warehouse.open_table(self._entries[name])

    def _take_batch(self, batch: ChangeBatch) -> None:
        for event in batch.events:
            if not self._states.is_streaming(event.table) or event.table not in self._tables:
                continue
            table = self._tables[event.table]
            if not isinstance(event, Unexplained):
                self._touched.add(event.table)
                self._count_adjusted(event.table, event.adjusted if isinstance(event, RowChanges) else {})
                with self._guarding(event.table):
                    table.add(event)
            elif not table.position.covers(event.transaction):
                self._stop(event.table)
                self._states.await_reading(event.table, event.reason)
        self._inside_transaction = batch.position is None
        if self._reached and batch.position is not None:
            reached = self._reached
            complete_at = batch.timestamp or reached.complete_at
            self._reached = replace(reached, position=reached.position | batch.position, complete_at=complete_at)
            for name in self._touched:
                self._tables[name].mark_whole()

    def _count_adjusted(self, table: str, counts: Mapping[str, int]) -> None:
        for column, count in counts.items():
            if count and not self.adjusted_values[table, column]:
                message = "%s.%s: %s has values that do not fit its type, and are clamped or NULL (see docs/types.md)"
                logger.warning(message, self._source, table, column)
            self.adjusted_values[table, column] += count

    def _stop(self, name: str) -> None:
        if name in self._tables:
            self._tables[name].drop_pending()
        if self._load and self._load.name == name:
            self._load.abandon()
            self._load = None

    @contextlib.contextmanager
    def _guarding(self, name: str) -> Iterator[None]:
        """Keep one table's trouble from stopping the others."""
        try:
            yield
        except Drift as drift:
            self._stop(name)
            self._states.await_reading(name, str(drift), request=True)
        except (UnsupportedTable, DamagedData) as error:
            self._stop(name)
            self._states.block(name, error.cause, error.remedy)
        except NotFound as error:
            self._stop(name)
            self._states.block(name, error.cause, "Restore its folder from a backup, or exclude the table.")
