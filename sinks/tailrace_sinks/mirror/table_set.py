"""A source's open tables, and how one of them stops without stopping the others."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tailrace.base.thread_pools import STORAGE_THREADS, in_order
from tailrace.catalog.source_progress import SourceCheckpoint, SourceProgress
from tailrace.config.sources import DebeziumTableConfig, SourceConfig
from tailrace.errors import DamagedData, NotFound, UnsupportedTable
from tailrace.stream.lifecycle import Event, NeedsSnapshot, Restored, follows_log
from tailrace.stream.messages import Blocked
from tailrace.stream.positions import Position
from tailrace.stream.reasons import Reason
from tailrace.warehouse.commit_notices import Notice
from tailrace.warehouse.restore_pause import Paused, require_unpaused
from tailrace.warehouse.warehouse import Warehouse
from tailrace_sinks.mirror.merge.foreign_key_action import ForeignKeyAction, reached_through
from tailrace_sinks.mirror.merge.history.sequencer import Sequencer
from tailrace_sinks.mirror.merge.net_changes import ReplicaDiverged
from tailrace_sinks.mirror.merge.pending import PendingChanges
from tailrace_sinks.mirror.schema.layouts import layout_after
from tailrace_sinks.mirror.snapshot.blocking import BlockingSnapshot
from tailrace_sinks.mirror.snapshot.incremental import IncrementalSnapshot
from tailrace_sinks.mirror.snapshot.part import PartSnapshot
from tailrace_sinks.mirror.states import TableStates
from tailrace_sinks.mirror.table_registry import TableRegistry, how_to_rebuild
from tailrace_sinks.mirror.table_writer import TableWriter
from tailrace_sinks.mirror.verify.comparison import Comparison


class Follower(NamedTuple):
    """A table that follows the log: the buffer for its changes, and the transactions that it already has."""

    pending: PendingChanges
    position: Position


class TableSet:
    """Holds each table's writer, and the one blocking snapshot or comparison that may be under way.

    Those two are transient: nothing of them is durable before their end, so whatever disturbs one abandons it. An
    incremental snapshot belongs to its table's writer, and goes on from its last committed chunk.
    """

    def __init__(self, warehouse: Warehouse, progress: SourceProgress, *, may_have_zombie: bool) -> None:
        self.warehouse = warehouse
        self.progress = progress
        self.source = progress.source
        self.may_have_zombie = may_have_zombie
        self.states = TableStates(progress)
        self.sequencer = Sequencer(progress.position_only())
        self.registry = TableRegistry(warehouse, self.source, self.sequencer)
        self.tables: dict[str, TableWriter] = {}
        self.unsettled = self.states.unsettled
        """The tables that the next round must look at. Whatever opens, closes or hands out a writer adds its table."""
        self.parts: dict[str, PartSnapshot] = {}
        """The snapshots of stale parts that are under way, by table."""
        self._transient: BlockingSnapshot | Comparison | None = None

    @property
    def config(self) -> SourceConfig:
        return self.warehouse.config.sources[self.source]

    def new_writer(self, name: str) -> TableWriter:
        """Read the table's latest version. This changes nothing here, so any thread may call it."""
        table = TableWriter(name, self.registry.open(name), may_have_zombie=self.may_have_zombie)
        table.recorder.load(table.table, table.snapshot)
        if isinstance(options := self.config.options_of(name), DebeziumTableConfig):
            table.accepts_missing_values = options.accept_missing_values
        return table

    def open(self, name: str, writer: TableWriter | None = None) -> TableWriter:
        """Open the table at its latest version, unless `writer` has that. Whatever was pending is gone."""
        table = writer or self.new_writer(name)
        self.tables[name] = table
        self.unsettled.add(name)
        require_unpaused(table.snapshot.metadata)
        return table

    def continue_all(self, names: Iterable[str], checkpoint: SourceCheckpoint | None) -> None:
        """Call `continue_from` for each table, and read them side by side."""
        notices = self.warehouse.notices
        seen = notices.read()

        def read(name: str) -> TableWriter:
            table = self.new_writer(name)
            table_id = self.registry.id_of(name)
            # The catalog may have lost notices, as in a failover, and an idle table has no commit that would mend that.
            notices.of(table_id).correct(seen.get(table_id, Notice()), table.snapshot)
            return table

        with contextlib.closing(in_order(read, names, STORAGE_THREADS)) as writers:
            for name, writer in writers:
                with self.isolating_errors(name):
                    self.continue_from(name, checkpoint, writer.result())

    def continue_from(self, name: str, checkpoint: SourceCheckpoint | None, writer: TableWriter | None = None) -> None:
        """Open the table. If it is to follow the log, check that it fits the checkpoint and the config."""
        table = self.open(name, writer)
        metadata = table.snapshot.metadata
        described = table.source_table
        stored = table.source_metadata
        if not self.states.applies_log(name):
            return
        if not (described and stored and checkpoint and stored.stream == checkpoint.stream):
            raise ReplicaDiverged("it does not follow the log's current stream")
        if table.snapshot.version < checkpoint.versions.get(name, 0):
            raise ReplicaDiverged("its folder was put back to an earlier version")
        layout = layout_after(self.config, described, metadata, {column: column for column in metadata.schema.names})
        if layout.partition_columns != metadata.partition_columns:
            raise ReplicaDiverged("partition_by changed")
        if saved := self.states.saved_incremental(name):
            table.incremental = IncrementalSnapshot.restored(table.table, metadata, described.key, saved)
            table.must_check_files = table.incremental.sweeps
        if not table.is_changelog_only:
            table.position |= checkpoint.position

    def close(self, name: str) -> None:
        self.tables.pop(name, None)
        self.unsettled.add(name)

    def applying(self, name: str) -> TableWriter | None:
        """Return the table's writer, if its changes are committed as they come."""
        if not self.states.applies_log(name):
            return None
        self.unsettled.add(name)
        return self.tables.get(name)

    def unsettled_writers(self) -> list[TableWriter]:
        """Return the writers that may have anything pending or under way. The others are idle."""
        return [self.tables[name] for name in sorted(self.unsettled) if name in self.tables]

    def follower(self, name: str) -> Follower | None:
        """Return the table's follower, or None if it does not follow the log.

        It does so during a blocking snapshot too.
        """
        if table := self.applying(name):
            return Follower(table.pending, table.position)
        if (snapshot := self.blocking_snapshot(name)) and follows_log(self.states.phase_of(name)):
            return Follower(snapshot.later, snapshot.start.position)
        return None

    def keeps_history(self, name: str) -> bool:
        return self.sequencer.is_needed and name in self.registry and self.registry.recorder_of(name).is_on

    def begin_transient(self, work: BlockingSnapshot | Comparison) -> None:
        self.abandon_transient()
        self._transient = work

    def blocking_snapshot(self, name: str) -> BlockingSnapshot | None:
        work = self._transient
        return work if isinstance(work, BlockingSnapshot) and work.name == name else None

    def take_blocking_snapshot(self, name: str) -> BlockingSnapshot | None:
        """Hand the snapshot over for its commit."""
        if snapshot := self.blocking_snapshot(name):
            self._transient = None
        return snapshot

    @property
    def comparison(self) -> Comparison | None:
        return self._transient if isinstance(self._transient, Comparison) else None

    def transient_changes(self) -> list[PendingChanges]:
        """Return the buffers of the blocking snapshot or comparison, which an ordinary commit does not empty."""
        works = [*self.parts.values(), *([self._transient] if self._transient else [])]
        return [changes for work in works for changes in (work.rows, work.later)]

    def abandon_part(self, name: str) -> None:
        if part := self.parts.pop(name, None):
            part.abandon()

    def abandon_transient(self, name: str | None = None) -> None:
        """Abandon the blocking snapshot or comparison of that table, or of any."""
        if self._transient and name in (None, self._transient.name):
            self._transient.abandon()
            self._transient = None

    def stop(self, name: str) -> None:
        """Forget all that is under way for the table."""
        if table := self.tables.get(name):
            actions = table.pending.actions
            table.incremental = None
            table.pending.clear()
            self.give_up_onward(name, actions)
        self.abandon_part(name)
        self.abandon_transient(name)

    def interrupt(self, name: str, event: Event) -> None:
        """Stop the table, and move it to the phase that the event leads to."""
        self.stop(name)
        self.states.advance(name, event)

    def request_reread(self, name: str, reason: str) -> None:
        """Stop the table, and ask the capture for a re-read. This is for reasons that the capture cannot know."""
        self.stop(name)
        self.states.advance(name, NeedsSnapshot(Reason(reason)), request=True)

    def give_up_onward(self, name: str, actions: Sequence[ForeignKeyAction]) -> None:
        """Re-read the tables that these actions may cascade into, because this table cannot work out their effect."""
        for below, transactions in reached_through(name, actions).items():
            if (follower := self.follower(below)) and not all(map(follower.position.covers, transactions)):
                self.request_reread(below, f"a foreign-key action went through {name}, which was being read")

    @contextlib.contextmanager
    def isolating_errors(self, name: str, *, starts_incremental: bool = False) -> Iterator[None]:
        """Turn one table's error into its phase, so that it does not stop the others."""
        try:
            yield
        except ReplicaDiverged as divergence:
            self.request_reread(name, str(divergence))
        except Paused as pause:
            self.interrupt(name, Restored(Reason(pause.cause), pause.remedy))
        except (DamagedData, NotFound) as error:
            if isinstance(error, DamagedData) and (starts_incremental or self.states.saved_incremental(name)):
                # Ask for a re-read. Repeated failures lead to a blocking snapshot, which does not need the damaged
                # files.
                self.request_reread(name, "one of its files is damaged")
            else:
                self.interrupt(name, Blocked(name, error.cause, how_to_rebuild(self.config, self.source, name)))
        except UnsupportedTable as error:
            self.interrupt(name, Blocked(name, error.cause, error.remedy))
