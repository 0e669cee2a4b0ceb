"""Applying the messages of blocking and incremental snapshots."""

import contextlib
import logging
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tailrace.base.failpoints import failpoint
from tailrace.base.log_fields import TableName
from tailrace.base.thread_pools import STORAGE_THREADS, in_order
from tailrace.catalog.source_progress import SourceCheckpoint
from tailrace.delta.log.layout import Layout
from tailrace.delta.write.merge import Merge
from tailrace.delta.write.transaction import Transaction
from tailrace.index.cache.table_cache import TableCache
from tailrace.index.key_store import KEYS_IN_MEMORY
from tailrace.stream.lifecycle import IncrementalProgress, Preparing, follows_log
from tailrace.stream.messages import (
    ChunkEnd,
    IncrementalEnd,
    IncrementalStart,
    SmallTables,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    WholeTable,
)
from tailrace.stream.positions import Position
from tailrace.stream.reasons import Cause, Reason
from tailrace.stream.source_metadata import as_applications
from tailrace.stream.source_stamps import SourceStamp
from tailrace.warehouse.history.layout import check_column_names
from tailrace.warehouse.restore_pause import require_unpaused
from tailrace_sinks.mirror.handlers.cascades import CascadeHandler
from tailrace_sinks.mirror.merge.history.recorder import occasion, recorder_of
from tailrace_sinks.mirror.merge.net_changes import ReplicaDiverged
from tailrace_sinks.mirror.merge.stamps import Stamps
from tailrace_sinks.mirror.schema.evolution import Evolution
from tailrace_sinks.mirror.snapshot.blocking import BlockingSnapshot
from tailrace_sinks.mirror.snapshot.incremental import IncrementalSnapshot, delete_seen_keys, delete_unkeyed
from tailrace_sinks.mirror.table_set import TableSet
from tailrace_sinks.mirror.table_writer import TableWriter

logger = logging.getLogger(__name__)


class SnapshotHandler:
    """Applies snapshots.

    The mirror commits before each start and end, and passes the stream's position as `reached`.
    """

    def __init__(self, tables: TableSet, cascades: CascadeHandler) -> None:
        self._set = tables
        self._states = tables.states
        self._cascades = cascades
        self._started_at: float | None = None

    def start_blocking(self, start: SnapshotStart, reached: SourceCheckpoint) -> None:
        self._started_at = reached.complete_at
        self._set.abandon_transient()
        with self._set.isolating_errors(start.table.name):
            self._set.interrupt(start.table.name, start)
            self._set.begin_transient(BlockingSnapshot(self._prepare(start), start))

    def add(self, rows: SnapshotRows, position: Position) -> bool:
        """Buffer the rows. Return True if they belong to a chunk, and so wait for the table's next commit."""
        table = self._set.tables.get(rows.table)
        with self._set.isolating_errors(rows.table):
            if snapshot := self._set.blocking_snapshot(rows.table):
                snapshot.add(rows.rows)
            elif table and table.incremental:
                table.incremental.require_distinct_keys(rows)
                if position.includes(table.position):
                    self._add_chunk_rows(table, rows.rows)
                    return True
                # The table is ahead of the stream, so Kafka is repeating a chunk that it already has. Skip the chunk,
                # because it would undo later changes that are not applied again.
                if not self._set.may_have_zombie:
                    raise ReplicaDiverged("a chunk came before the log that it depends on")
        return False

    def end_blocking(self, end: SnapshotEnd, reached: SourceCheckpoint) -> None:
        """Commit the snapshot, and then the changes that the log brought while it was read."""
        name = end.table
        if not (snapshot := self._set.take_blocking_snapshot(name)):
            if self._states.is_snapshotting(name):
                self._set.request_reread(name, "the processor was stopped during its snapshot")
            return
        with self._set.isolating_errors(name):
            follows = follows_log(self._states.phase_of(name))
            merge = snapshot.commit(end, reached.stream, self._states.stopped_at(name), completes=follows)
            logger.info("%s: read: %s", TableName(self._set.source, name), merge)
            table = self._set.open(name)
            delete_seen_keys(table.table)
            if table.snapshot.row_count > KEYS_IN_MEMORY.limit:
                with table.locked():
                    table.index()  # Sort its keys now, or the first change would wait for that.
            table.pending = snapshot.later
            if follows:
                self._cascades.resolve(table)
                table.commit(reached.position)
                self._states.advance(name, end)
            else:
                self._set.interrupt(name, end)
                self._states.note_complete(name, self._started_at)

    def take_small_tables(self, message: SmallTables, reached: SourceCheckpoint) -> None:
        """Make and commit the tables side by side. Each step takes one transaction of the catalog for all of them."""
        tables = self._set
        tables.abandon_transient()
        layouts: dict[str, Layout] = {}
        with self._states.saving_together():
            for whole in message.tables:
                with tables.isolating_errors(whole.end.table):
                    tables.interrupt(whole.end.table, whole.start)
                    layouts |= tables.registry.plan(tables.config, whole.start.table)
        tables.registry.make(layouts)

        def commit(whole: WholeTable) -> tuple[Merge, TableWriter]:
            snapshot = BlockingSnapshot(self._prepare(whole.start), whole.start)
            for part in whole.rows:
                snapshot.add(part.rows)
            merge = snapshot.commit(whole.end, reached.stream, self._states.stopped_at(snapshot.name), completes=True)
            failpoint("table-commit")
            table = tables.new_writer(snapshot.name)
            if snapshot.name not in layouts:
                delete_seen_keys(table.table)
            return merge, table

        ready = [whole for whole in message.tables if self._states.is_snapshotting(whole.end.table)]
        with self._states.saving_together(), contextlib.closing(in_order(commit, ready, STORAGE_THREADS)) as outcomes:
            for whole, outcome in outcomes:
                name = whole.end.table
                with tables.isolating_errors(name):
                    merge, table = outcome.result()
                    logger.info("%s: read: %s", TableName(tables.source, name), merge)
                    tables.open(name, table)
                    self._states.advance(name, whole.end)
        if message.waiting:
            logger.info("%s: tables that wait for their first snapshot: %s", tables.source, f"{message.waiting:,}")

    def start_incremental(self, start: IncrementalStart, reached: SourceCheckpoint) -> None:
        """Give the table its new definition, and remove the rows that upserts by the new key could not find."""
        name = start.table.name
        key = start.table.key
        stream = reached.stream
        with self._set.isolating_errors(name, starts_incremental=True):
            self._set.interrupt(name, Preparing(Reason(start.reason, start.cause)))
            evolution = self._prepare(start)
            metadata = evolution.metadata(stream)
            description = evolution.description(start.reason)
            applications = as_applications(stream, start.position)
            tags = SourceStamp.found_at(reached.complete_at).tags()
            with occasion(evolution.table, stopped_at=self._states.stopped_at(name)):
                if evolution.keeps_rows:
                    evolution.commit(metadata, stream, start.position, description)
                    evolution.retry_after_compaction(
                        lambda: _delete_unkeyed(evolution, key, applications, description, tags)
                    )
                else:
                    evolution.retry_after_compaction(
                        lambda: evolution.emptied(metadata)[1].commit(applications, description, tags)
                    )
            table = self._set.open(name)
            delete_seen_keys(table.table)
            table.incremental = IncrementalSnapshot(table.table, metadata, key, IncrementalProgress(), description)
            table.incremental.sweeps = bool(table.snapshot.files)
            table.must_check_files = table.incremental.sweeps
            self._states.advance(name, start, incremental=table.incremental.to_json())

    def end_chunk(self, end: ChunkEnd) -> None:
        if (table := self._set.tables.get(end.table)) and table.incremental:
            table.incremental.progress = table.incremental.progress.after(end)
            table.incremental.read_at = end.read_at or 0
            table.note_found(SourceStamp(end.read_at, is_snapshot=True))

    def save_progress(self, table: TableWriter) -> None:
        """Save how far the table's incremental snapshot has got. Call this only after the table's commit."""
        incremental = table.incremental
        if incremental and incremental.progress != incremental.saved:
            failpoint("snapshot-chunk")
            self._states.save_incremental(table.name, incremental.to_json())
            incremental.saved = incremental.progress

    def end_incremental(self, end: IncrementalEnd, reached: SourceCheckpoint) -> None:
        name = end.table
        table = self._set.tables.get(name)
        if table and table.incremental:
            with self._set.isolating_errors(name):
                table.note_found(SourceStamp.found_at(max(reached.complete_at or 0, table.incremental.read_at / 1e6)))
                table.sweep()
                self._states.advance(name, end)
                table.incremental = None
                delete_seen_keys(table.table)
                logger.info(
                    "%s: read: it has %s rows", TableName(self._set.source, name), f"{table.snapshot.row_count:,}"
                )

    def _add_chunk_rows(self, table: TableWriter, rows: pa.RecordBatch) -> None:
        first = self._set.sequencer.reserve(2 * len(rows))
        if table.recorder.is_on:
            table.pending.note_stamps(Stamps.of_chunk(first))
            table.pending.add_rows(rows, first + 2 * np.arange(len(rows)))
        else:
            table.pending.add_rows(rows, first)

    def _prepare(self, start: SnapshotStart | IncrementalStart) -> Evolution:
        described = start.table
        config = self._set.config
        if start.cause is Cause.RESYNC:
            self._set.registry.drop_if_lost(described.name)
        evolution = Evolution(self._set.registry.open_or_make(config, described), config, described)
        if start.cause is not Cause.RESYNC:
            require_unpaused(evolution.snapshot.metadata)
        recorder = recorder_of(evolution.table)
        recorder.load(evolution.table, evolution.snapshot)
        recorder.follow_config(config, described.name)
        if recorder.is_on:
            check_column_names(described.schema)
        if cache := TableCache.of(evolution.table):
            cache.key = described.key
            cache.keeps_rows = not start.logs_old_rows
        return evolution


def _delete_unkeyed(
    evolution: Evolution,
    key: tuple[str, ...],
    applications: Mapping[str, int],
    description: str,
    tags: Mapping[str, str],
) -> None:
    transaction = Transaction(evolution.table, evolution.snapshot)
    merge = Merge(transaction, ())
    with transaction.discarded_on_error():
        delete_unkeyed(transaction.reader, key, merge)
        if not merge.is_empty:
            merge.commit(applications, description, tags)
