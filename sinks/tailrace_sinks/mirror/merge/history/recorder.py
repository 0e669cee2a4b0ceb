"""Adding the history's record to each commit of a binlog table. `tailrace.warehouse.history.records` has the design."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from tailrace.config.sources import SourceConfig
from tailrace.delta.log.actions import Action, Metadata
from tailrace.delta.log.log import Commit
from tailrace.delta.log.retention import RESTORE_APPLICATION
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import announce
from tailrace.errors import CommitConflict, DamagedData, UnsupportedTable
from tailrace.stream.hidden_columns import hashed_in, hidden_in
from tailrace.stream.source_commits import UNKNOWN_TIME
from tailrace.stream.source_metadata import SourceMetadata
from tailrace.stream.withheld_columns import Former, described_by, heirs_in, withheld_in
from tailrace.warehouse.history import layout
from tailrace.warehouse.history.appending import (
    append,
    create_history,
    encrypted_like,
    latest_history,
)
from tailrace.warehouse.history.reading import History
from tailrace.warehouse.history.records import (
    RECORDED_APPLICATION,
    SEQUENCE_APPLICATION,
    Record,
    State,
    recorded_version,
)
from tailrace.warehouse.history.withheld import heirs_for_whole_rows
from tailrace_sinks.mirror.merge.history.found_rows import FoundRows, Occasion
from tailrace_sinks.mirror.merge.history.logged_rows import Logged
from tailrace_sinks.mirror.merge.history.new_rows import NewRows
from tailrace_sinks.mirror.merge.history.sequencer import Sequencer

logger = logging.getLogger(__name__)


class Recorder:
    """Every commit of one table passes through here, except those of upkeep. So no change can miss the history.

    The log's changes are recorded as they were buffered, and any other commit by `FoundRows`. A history that is off
    still follows the table's columns.
    """

    def __init__(self, sequencer: Sequencer) -> None:
        self.sequencer = sequencer
        self.is_on = False
        self.section = ""
        """See `State.section`. The next commit stores these two."""
        self.occasion = Occasion()
        self._history: History | None = None
        self._logged: NewRows | None = None

    @property
    def state(self) -> State:
        return self._history.state if self._history else State()

    def load(self, table: DeltaTable, snapshot: Snapshot) -> None:
        """Open the history that goes with the table's latest version, and finish what a crash has cut short."""
        self._history = None
        if recorded_version(snapshot) >= 0:
            with _blaming_history(table):
                if history := latest_history(table, snapshot):
                    self._history = encrypted_like(history, snapshot.metadata)
        self._set(self.state.section, is_on=self.state.is_on)

    def follow_config(self, config: SourceConfig, name: str) -> None:
        """Have the next commit turn the history on or off. Nothing may be pending."""
        options = config.options_of(name)
        has_own = options.history is not None or options.history_retention is not None
        self._set(name if has_own else self.section or name, is_on=config.keeps_history(name, self.section))

    def turn_off(self) -> None:
        self.is_on = False

    def _set(self, section: str, *, is_on: bool) -> None:
        self.is_on = is_on
        self.section = section
        if is_on:
            marks = self._history.snapshot.applications if self._history else {}
            self.sequencer.note_history(marks.get(SEQUENCE_APPLICATION, 0))

    @property
    def has_logged_rows(self) -> bool:
        return bool(self._logged and self._logged.files.row_count)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Delete the files of `add_logged` if the block makes no commit."""
        try:
            yield
        finally:
            if unused := self._logged:
                self._logged = None
                unused.files.discard()

    def add_logged(self, snapshot: Snapshot, parts: Iterable[Logged], found_at: int | None) -> None:
        """Give the rows for the commit after `snapshot`. `found_at` is the time of those without, such as a chunk's."""
        history = self._history
        assert history
        self._logged = NewRows(history, layout.with_columns_of(snapshot.metadata, history.snapshot.metadata))
        has_own_clock = bool(_source_of(snapshot).changelog_prefix)
        for rows, ops, sequence, stamped in parts:
            is_unknown = stamped.times == UNKNOWN_TIME
            times = np.where(is_unknown, found_at or self.sequencer.now(), stamped.times)
            clocks = times if has_own_clock else np.maximum(times, stamped.clocks)
            self._logged.add(rows, ops, sequence, stamped._replace(times=times, clocks=clocks))
        self._logged.files.flush()

    def commit(self, table: DeltaTable, earlier: Snapshot, timestamp: int, actions: Sequence[Action]) -> Snapshot:
        commit = Commit(earlier.version + 1, timestamp, actions)
        if not (self.is_on or self._history) or commit.is_upkeep:
            return table.log.append(earlier, timestamp, actions)
        history = self._opened(table, earlier)
        later = table.log.advance(earlier, commit)
        if self.is_on:
            layout.check_column_names(later.metadata.schema)
        logged = self._logged
        self._logged = None
        rows = logged or NewRows(history, layout.with_columns_of(later.metadata, history.snapshot.metadata))
        try:
            record = self._record(table, earlier, commit, later, rows, is_logged=logged is not None)
        except BaseException:
            rows.files.discard()
            raise
        if not (record.adds or record.state or commit.bodies("metaData")):
            return table.log.append(earlier, timestamp, actions)
        mark: Action = "txn", {"appId": RECORDED_APPLICATION, "version": commit.version}
        actions = [("commitInfo", commit.info | record.info()), *actions[1:], mark]
        try:
            committed = table.log.append(earlier, timestamp, actions)
        except CommitConflict:
            rows.files.discard()
            raise
        self.sequencer.pass_over(record.sequence)
        with _blaming_history(table):
            self._history = append(history, commit, record, committed.metadata)
        announce(self._history.table, self._history.snapshot)
        return committed

    def _opened(self, table: DeltaTable, snapshot: Snapshot) -> History:
        if self._history is None:
            with _blaming_history(table):
                # A crash may have come between making the history and its first record.
                found = latest_history(table, snapshot) or create_history(table, snapshot.metadata)
                self._history = encrypted_like(found, snapshot.metadata)
            if recorded_version(snapshot) >= 0:
                logger.warning("The history of %s was lost, and begins anew.", snapshot.metadata.name)
        return self._history

    def is_level(self, snapshot: Snapshot) -> bool:
        """Whether the history replays to this version of the table."""
        recorded = recorded_version(snapshot)
        fits = self._history is not None and recorded_version(self._history.snapshot) == recorded
        return fits and self.state.is_level and snapshot.applications.get(RESTORE_APPLICATION, -1) < recorded

    def _record(
        self, table: DeltaTable, earlier: Snapshot, commit: Commit, later: Snapshot, rows: NewRows, *, is_logged: bool
    ) -> Record:
        history = self._history
        assert history
        stored = history.state
        is_altered = later.metadata != earlier.metadata
        heirs = heirs_in(earlier.metadata, later.metadata) if is_altered else {}
        hashed_as = {heir.physical_name: later.metadata.physical_names[name] for name, heir in heirs.items()}
        key = stored.key and tuple(hashed_as.get(name, name) for name in stored.key)
        if heirs and not (key and key == tuple(map(later.metadata.physical_names.get, _source_of(later).key))):
            heirs = heirs_for_whole_rows(history, heirs)
        retyped = self._retyped(history, earlier.metadata, later.metadata) if is_altered else ()
        is_level = self.is_on and self.is_level(earlier) and not (retyped or heirs)
        state = msgspec.structs.replace(stored, is_on=self.is_on, section=self.section, key=key, is_level=is_level)
        if is_logged:
            # A changelog-only table has no snapshot, so its history begins with its first change.
            if rows.first_clock and not state.periods and _source_of(later).changelog_prefix:
                state = state.complete_from(rows.first_clock)
        else:
            with _blaming_history(table):
                state = FoundRows(history, self.sequencer, table, commit, later, rows, heirs).add(
                    state, self.occasion, retyped
                )
        rows.files.flush()
        rows.files.wait()
        return Record(
            history.snapshot.metadata.id,
            recorded_version(history.snapshot),
            rows.sequence,
            rows.clock,
            is_encrypted=history.table.key_for(history.snapshot.metadata) is not None,
            adds=tuple(file.add()[1] for file in rows.files.files),
            is_logged=is_logged,
            state=None if state == stored else state,
            retyped=retyped,
            purges=is_altered and _withholds_more(history, earlier, later),
            heirs=heirs,
        )

    def _retyped(self, history: History, earlier: Metadata, later: Metadata) -> tuple[str, ...]:
        """Only a re-read retypes a column. One that is no longer hashed counts as retyped too."""
        replaced = _replaced(history.snapshot.metadata, later)
        is_snapshot = self.occasion.stopped_at is not None
        was_hashed = hashed_in(described_by(earlier))
        newly_hashed = hashed_in(described_by(later)) - was_hashed
        return tuple(name for name in replaced if name in was_hashed or (is_snapshot and name not in newly_hashed))


def recorder_of(table: DeltaTable) -> Recorder:
    assert isinstance(table.recorder, Recorder)
    return table.recorder


@contextlib.contextmanager
def occasion(table: DeltaTable, *, stopped_at: int | None = None, completes: bool = False) -> Iterator[None]:
    """Say on what `Occasion` the block commits to the table. An inner block adds to an outer one."""
    recorder = recorder_of(table)
    outer = recorder.occasion
    recorder.occasion = Occasion(outer.stopped_at if stopped_at is None else stopped_at, completes)
    try:
        yield
    finally:
        recorder.occasion = outer


@contextlib.contextmanager
def _blaming_history(table: DeltaTable) -> Iterator[None]:
    """A re-read cannot mend a history, so its damage must not be taken for the table's."""
    location = table.storage.child(layout.FOLDER).location
    try:
        yield
    except DamagedData as error:
        if location not in error.cause:
            raise
        remedy = f"Restore {location} from a backup, or delete that folder to begin the history anew. Then restart."
        raise UnsupportedTable(error.cause, remedy) from error


def _replaced(history: Metadata, table: Metadata) -> tuple[str, ...]:
    """Return the columns that keep their name, but get another type and lose their values."""
    earlier = {name: history.physical_names[name] for name in layout.table_columns(history)}
    later = layout.with_columns_of(table, history).physical_names
    return tuple(name for name, physical in later.items() if earlier.get(name, physical) != physical)


def _source_of(snapshot: Snapshot) -> SourceMetadata:
    source = SourceMetadata.of(snapshot.metadata)
    assert source
    return source


def _withholds_more(history: History, earlier: Snapshot, later: Snapshot) -> bool:
    """A RESTORE may have taken an excluded column out of the table already, and left it in the history."""
    excluded = hidden_in(described_by(later.metadata)).keys() - later.metadata.schema.names
    return not (_formers_in(later) <= _formers_in(earlier) and excluded.isdisjoint(history.columns))


def _formers_in(snapshot: Snapshot) -> set[Former]:
    return {former for column in withheld_in(snapshot.metadata) for former in column.formers}
