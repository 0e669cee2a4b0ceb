"""Following which tables a source has and what their columns are, without reading them."""

from tailrace.base.failpoints import failpoint
from tailrace.catalog.source_progress import SourceCheckpoint
from tailrace.stream.conditions import Condition
from tailrace.stream.hidden_columns import revealed
from tailrace.stream.lifecycle import NeedsSnapshot, Preparing
from tailrace.stream.messages import Blocked, CapturedTables, Resume, SchemaChange, SourceTable
from tailrace.stream.positions import Position
from tailrace.stream.reasons import IS_NEW, RENAMED_ONTO_ANOTHER, Reason
from tailrace.stream.shards import is_merged
from tailrace.stream.source_stamps import SourceStamp
from tailrace.warehouse.restore_pause import require_unpaused
from tailrace_sinks.mirror.merge.history.recorder import occasion
from tailrace_sinks.mirror.merge.net_changes import ReplicaDiverged
from tailrace_sinks.mirror.schema.evolution import Evolution
from tailrace_sinks.mirror.table_set import TableSet


class SchemaChangeHandler:
    """Applies changes of schema. The mirror commits before every call, so `checkpoint` is the stream's position."""

    def __init__(self, tables: TableSet) -> None:
        self._set = tables
        self._states = tables.states
        self._registry = tables.registry

    def take_captured_tables(self, captured: CapturedTables) -> None:
        config = self._set.config
        if not config.keeps_databases:
            self._set.warehouse.catalog.ensure_database(self._set.source)
        with self._states.saving_together():
            for name in set(captured.tables) - self._states.names():
                self._states.advance(name, NeedsSnapshot(IS_NEW))
        for name in {*self._states.names(), *captured.dropped} - set(captured.tables):
            self._set.stop(name)
            table = self._set.tables.get(name)
            is_selected = name in captured.dropped or (config.selects(name) and name not in captured.unselected)
            if name in self._registry and is_selected:
                if name not in captured.dropped and not (table and table.source_metadata is None):
                    self._block_absent(name)
                    continue
                self._end_history(name)
                self._registry.drop(name, keep=config.on_drop == "keep" and name in captured.dropped)
            else:
                self._end_history(name)
            self._set.close(name)
            self._states.forget(name)

    def alter(self, change: SchemaChange, checkpoint: SourceCheckpoint) -> None:
        old = change.earlier.name
        name = change.table.name
        self._set.interrupt(old, change)
        if old != name and old in self._registry:
            if name in self._registry:
                self._set.interrupt(old, NeedsSnapshot(RENAMED_ONTO_ANOTHER))
                self._set.request_reread(name, RENAMED_ONTO_ANOTHER.text)
                return
            with self._set.isolating_errors(name):
                self._registry.rename(old, name)
                self._set.close(old)
        if old != name:
            self._states.rename(old, name)
        if name in self._registry:
            with self._set.isolating_errors(name):
                self._alter(change, checkpoint)

    def widen(self, described: SourceTable, checkpoint: SourceCheckpoint) -> None:
        if table := self._set.applying(described.name):
            with self._set.isolating_errors(described.name):
                self._evolve(described, None, checkpoint.stream, table.position)
                self._set.continue_from(described.name, checkpoint)

    def prepare_resume(self, resume: Resume, stream: str) -> None:
        name = resume.table.name
        self._states.advance(name, Preparing(Reason("it goes on from where it stopped")))
        self._registry.open_or_make(self._set.config, resume.table)
        table = self._set.open(name)
        stored = table.source_table
        if stored and (revealed(stored), table.position) != (revealed(resume.table), resume.position):
            raise ReplicaDiverged("it has changed since the capture looked at it")
        self._evolve(resume.table, None, stream, resume.position)

    def _alter(self, change: SchemaChange, checkpoint: SourceCheckpoint) -> None:
        """Alter the table, unless that is already done. The message may be a repeat after a crash."""
        earlier = change.earlier
        described = change.table
        table = self._set.open(described.name)
        stored = table.source_table
        follows = self._states.applies_log(described.name)
        fits = stored is not None and _shape(stored) == _shape(earlier)
        is_done = stored is not None and _shape(stored) == _shape(described)
        # If two columns swap both names and places, the definition looks unchanged. Only the position then shows
        # whether the change was made.
        if fits and not (is_done and change.position.spans and table.position.includes(change.position)):
            recorded = table.source_metadata
            assert recorded
            commit = change.commit
            stamp = (
                SourceStamp(commit.time, commit.transaction) if commit else SourceStamp.found_at(checkpoint.complete_at)
            )
            if table.recorder.is_on and not table.is_changelog_only:
                self._set.sequencer.pass_time(stamp.time)
            if change.removed and follows:
                table.note_found(stamp)
                self._remove(described.name, change.removed, checkpoint)
            reached = described.own_part(checkpoint.position | change.position)
            position = table.position | reached if follows else Position()
            with occasion(table.table, completes=self._states.is_streaming(described.name)):
                self._evolve(described, change, recorded.stream, position, recorded.high_watermark, stamp)
        elif follows and not is_done:
            raise ReplicaDiverged("the log alters a table whose columns were not as stored")
        self._set.continue_from(described.name, checkpoint)

    def _remove(self, name: str, rows: Condition, checkpoint: SourceCheckpoint) -> None:
        """Delete the rows of partitions that are gone. If a crash comes before the new definition, it is done again."""
        table = self._set.tables[name]
        table.pending.empty_part(rows)
        is_of_shards = table.source_table and is_merged(table.source_table)
        description = f"{'Shards or partitions' if is_of_shards else 'Partitions'} were removed at the source"
        table.commit_part(checkpoint.position, description)
        failpoint("table-commit")

    def _evolve(
        self,
        described: SourceTable,
        change: SchemaChange | None,
        stream: str,
        position: Position,
        high_watermark: Position | None = None,
        stamp: SourceStamp | None = None,
    ) -> None:
        self._set.progress.require_token()
        evolution = Evolution(self._registry.open(described.name), self._set.config, described, change)
        require_unpaused(evolution.snapshot.metadata)
        metadata = evolution.metadata(stream, high_watermark)
        summary = evolution.alter.summary()
        if metadata != evolution.snapshot.metadata:
            description = "Altered at the source" + (f": {summary}" if summary else "")
            evolution.commit(metadata, stream, position, description, stamp.tags() if stamp else {})

    def _end_history(self, name: str) -> None:
        """The history of a table that leaves the stream must not seem to go on."""
        if (table := self._set.tables.get(name)) and table.recorder.state.is_on:
            stopped_at = self._states.stopped_at(name)
            table.recorder.turn_off()
            with self._set.isolating_errors(name), occasion(table.table, stopped_at=stopped_at):
                table.settle_history(SourceStamp(stopped_at or None, is_snapshot=True))

    def _block_absent(self, name: str) -> None:
        error = f"The source no longer has a table {name}, or no longer lets this user see it. Its copy is kept."
        remedy = f"Bring the table back, or add it to `exclude` under [sources.{self._set.source}]."
        self._states.advance(name, Blocked(name, error, remedy))


def _shape(table: SourceTable) -> object:
    return table.schema, table.key, table.definition, table.partitioning, table.stale
