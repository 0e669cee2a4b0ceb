"""One binlog table: buffers its part of the log, and commits it."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from tailrace.base.metrics import COMMIT_SECONDS
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import announce
from tailrace.delta.write.merge import Merge
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import UnsupportedTable
from tailrace.index.cache.table_cache import TableCache
from tailrace.index.key_index import KeyIndex
from tailrace.stream.messages import UPDATE, RowChanges, StalePart, Truncate
from tailrace.stream.positions import Position, TransactionId
from tailrace.stream.source_metadata import SourceMetadata, as_applications, known_table
from tailrace.stream.source_stamps import SourceStamp
from tailrace.warehouse.consistent_reads import ROUND_APPLICATION
from tailrace.warehouse.restore_pause import require_unpaused
from tailrace_sinks.mirror.merge.applier import IfRowMissing, MergeApplier, delete_stored
from tailrace_sinks.mirror.merge.commit_retry import retry_after_compaction, table_lock
from tailrace_sinks.mirror.merge.history.logged_rows import apply_and_record
from tailrace_sinks.mirror.merge.history.recorder import occasion, recorder_of
from tailrace_sinks.mirror.merge.history.truncates import with_deletes
from tailrace_sinks.mirror.merge.net_changes import AdjustedKey, ReplicaDiverged
from tailrace_sinks.mirror.merge.parts import stored_inside
from tailrace_sinks.mirror.merge.pending import PendingChanges
from tailrace_sinks.mirror.merge.stamps import Stamps, Timeline
from tailrace_sinks.mirror.snapshot.incremental import IncrementalSnapshot

logger = logging.getLogger(__name__)


class TableWriter:
    """Buffers and commits the changes of one table.

    A table is exact when it holds precisely what its source held at `position`. It is not exact during an incremental
    snapshot, or until the log has passed a snapshot's high watermark. Some of its rows may then be newer than the log's
    changes, so those are applied as upserts. A change that cannot be applied that way causes a re-read.
    """

    def __init__(self, name: str, table: DeltaTable, *, may_have_zombie: bool) -> None:
        self.name = name
        self.table = table
        self.snapshot = table.log.snapshot()
        self.recorder = recorder_of(table)
        self.source_metadata = SourceMetadata.of(self.snapshot.metadata)
        known = known_table(name, table, self.snapshot)
        self.source_table = known.table if known else None
        """The table's definition, as of its last snapshot or schema change."""
        self.position = known.position if known else Position()
        """The transactions that the table has.

        When there is nothing to commit, this still grows with the source's checkpoint. A changelog-only table is the
        exception, and commits every new position to its Delta log.
        """
        self._key = self.source_metadata.key if self.source_metadata else ()
        self.pending = PendingChanges(self.snapshot.metadata.schema, self._key)
        self.incremental: IncrementalSnapshot | None = None
        self.accepts_missing_values = False
        self.must_check_files = False
        """Set it when a re-read or `verify` begins, so that the cache cannot hide a lost file from them."""
        self._has_met_partial_image = False
        self._has_met_action = False
        self._index: KeyIndex | None = None
        self._cache = TableCache.of(table)
        if self._cache and self.source_metadata:
            self._cache.key = self._key
            self._cache.committed(self.snapshot)
        self._description: str | None = None
        """Set during a commit that is neither of the log's changes nor of a chunk."""
        # An earlier writer may still be running. Suppose that our changes cancel each other out, so that we commit
        # nothing. That writer could then commit the first half of them, and nobody would commit the second. So our
        # first commit is made even if it is empty, which makes that writer's commit conflict.
        self._must_take_version = may_have_zombie

    @property
    def is_changelog_only(self) -> bool:
        return bool(self.source_metadata and self.source_metadata.changelog_prefix)

    @property
    def stale(self) -> StalePart | None:
        return self.source_table.stale if self.source_table else None

    @property
    def is_exact(self) -> bool:
        stored = self.source_metadata
        return self.incremental is None and stored is not None and stored.is_exact_at(self.position)

    @property
    def may_write(self) -> bool:
        """Whether `commit` may have to wait for storage."""
        return self.pending.buffer is not None or self.is_changelog_only

    @property
    def has_index(self) -> bool:
        return self._index is not None

    def stands_at(self, position: Position) -> bool:
        """Whether the table holds no transaction beyond `position`.

        A changelog-only table always counts, because its log has no order relative to those of other tables.
        """
        return self.is_changelog_only or (self.is_exact and position.includes(self.position))

    def catch_up(self) -> bool:
        """Move past the commits of upkeep, and return whether there were any.

        It stops before any other commit. That one is from a rival writer, so our next commit must fail with a conflict.
        """
        known = self.snapshot
        while commit := self.table.log.find_commit(self.snapshot.version + 1):
            snapshot = self.table.log.advance(self.snapshot, commit)
            require_unpaused(snapshot.metadata)
            if not commit.is_upkeep:
                break
            self.snapshot = snapshot
        return self.snapshot is not known

    def continue_at(self, converted: Snapshot) -> None:
        """Go on from a version that has the same rows and columns in other files. The pending changes stay."""
        self.snapshot = converted
        self.source_metadata = SourceMetadata.of(converted.metadata)
        self._index = None
        self.recorder.load(self.table, converted)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with table_lock(self.table):
            self.catch_up()
            yield

    def index(self) -> KeyIndex:
        reader = Reader(self.table, self.snapshot)
        self._index = self._index or KeyIndex(reader, self._key)
        self._index.follow(reader)
        if self.must_check_files:
            self.must_check_files = False
            self._index.check_files()
        return self._index

    def may_free_a_key(self, event: RowChanges | Truncate) -> bool:
        """Whether the change may remove one of two rows whose keys became equal by being adjusted to their type."""
        return isinstance(event, Truncate) or any(map(event.adjusted.get, self._key))

    def add(self, event: RowChanges | Truncate, ordinal: int, stamps: Stamps | None) -> None:
        if self.incremental and isinstance(event, RowChanges) and event.are_upserts:
            # A stored row may be one that the re-read has yet to remove, so the looked-up values are the better ones.
            is_update = event.operations == UPDATE
            event = replace(event, unchanged={name: mask & is_update for name, mask in event.unchanged.items()})
        self.pending.add(event, self.position, ordinal, stamps)

    def may_be_ahead_of(self, transaction: TransactionId | None) -> bool:
        """Whether some of its rows may have been read after that transaction."""
        stored = self.source_metadata
        return bool(transaction and (self.incremental or (stored and stored.high_watermark.covers(transaction))))

    def check_logged_rows(self) -> None:
        """Raise ReplicaDiverged if a pending change cannot safely be applied to rows that may be newer than it.

        This runs once for each commit, before cascades add their rows.
        """
        pending = self.pending
        if pending.is_checked:
            return
        # The row may not have been read under its old key, or another row may have that key by now.
        if self.may_be_ahead_of(pending.first_partial_key_change):
            raise ReplicaDiverged("a key changed while it was read, and the log left out some of that row's values")
        if self.may_be_ahead_of(pending.first_adjusted_key):
            raise AdjustedKey
        self._has_met_partial_image |= self.may_be_ahead_of(pending.first_partial_image)
        self._has_met_action |= any(self.may_be_ahead_of(action.transaction) for action in pending.actions)
        # A replayed action may delete a row that got this parent only later. Only a whole row image could restore that
        # row.
        if self._has_met_partial_image and self._has_met_action and not self.is_exact:
            raise ReplicaDiverged("it met both foreign-key actions and partial row images while it was read")
        if self.incremental and pending.buffer:
            self.incremental.note_seen(pending.buffer)
        pending.is_checked = True

    def commit(self, position: Position, timestamp: int | None = None) -> None:
        """Commit all that was added, which is the log up to `position`. If the changes cancel out, no commit is needed.

        `timestamp` is that of the round, if other tables commit too.
        """
        position = self.source_table.own_part(position) if self.source_table else position
        # A changelog-only table commits its position even without rows. If the catalog's checkpoint were lost, no
        # re-read could make up for it.
        must_record = self.is_changelog_only and not self.position.includes(position)
        self.check_logged_rows()
        if (self.pending.buffer or must_record) and self.source_metadata:
            is_needed = must_record or self._must_take_version
            self._merge(self._apply_pending, position, timestamp, is_needed=is_needed)
        self.pending.clear()
        self.position |= position

    def note_found(self, stamp: SourceStamp) -> None:
        """Note that the next commit has changes that are not rows of the log."""
        self.pending.latest = self.pending.latest._replace(found=stamp)

    def commit_part(self, position: Position, description: str) -> None:
        """Commit pending changes that replace the stale part. They come from its snapshot, so they are upserts."""
        self._description = description
        try:
            self.commit(position)
        finally:
            self._description = None

    def sweep(self) -> None:
        """End an incremental snapshot, by deleting the rows that it did not come across."""
        incremental = self.incremental

        def fill(merge: Merge) -> None:
            if incremental and incremental.sweeps:
                incremental.sweep(self.index(), merge)

        if incremental and (incremental.sweeps or self.recorder.is_on):
            with occasion(self.table, completes=True):
                self._merge(fill, self.position, is_needed=self.recorder.is_on)

    def settle_history(self, stamp: SourceStamp, timestamp: int | None = None) -> None:
        """Store that the history is on or off, in a commit that changes no row. Nothing may be pending."""
        self.note_found(stamp)
        self._description = f"Turned its history {'on' if self.recorder.is_on else 'off'}"
        try:
            with occasion(self.table, completes=self.incremental is None):
                self._merge(lambda _: None, self.position, timestamp, is_needed=True)
        finally:
            self._description = None
            self.pending.clear()

    def _merge(
        self,
        fill: Callable[[Merge], None],
        position: Position,
        timestamp: int | None = None,
        *,
        is_needed: bool,
    ) -> None:
        """Commit a MERGE that `fill` fills. With `is_needed`, commit it even if no row changes."""

        def attempt() -> None:
            transaction = Transaction(self.table, self.snapshot)
            merge = Merge(transaction, self._key)
            transaction.timestamp = timestamp
            with transaction.discarded_on_error(), self.recorder.attempt():
                fill(merge)
                if is_needed or not merge.is_empty or self.recorder.has_logged_rows:
                    self._commit(merge, position, timestamp)

        with COMMIT_SECONDS.labels(source=self.table.mirrored_as[0]).time():
            retry_after_compaction(self.table, self.catch_up, attempt, self.snapshot)
        announce(self.table, self.snapshot)

    def _apply_pending(self, merge: Merge) -> None:
        pending = self.pending
        if pending.buffer and pending.emptyings:
            stored = Reader(self.table, self.snapshot)
            pending.buffer = with_deletes(pending.buffer, pending.emptyings, stored, self.index())
            pending.emptyings = []
        if not (buffer := pending.buffer):
            return
        reader = Reader(self.table, self.snapshot) if buffer.replaces_part else None
        if reader and buffer.replaces_part and not buffer.count:  # This needs no key index.
            places = stored_inside(reader, buffer.replaces_part)
            are_whole = all(len(numbers) == file.live_rows for file, numbers in places)
            if not (are_whole and merge.remove_files(file for file, _ in places)):
                delete_stored(reader, places, (), merge)
            return
        if self._cache and not (self._index or buffer.whole_before):
            self._cache.keeps_rows = True  # So that a file which the index has to download gets its copy at once.
        applier = MergeApplier(buffer, self.index(), merge, self._if_missing(), exact=self.is_exact, reader=reader)
        for column, count in applier.unknown_values().items():
            if count:
                self._report_missing_values(column, count)
        with contextlib.closing(applier):
            # A history that does not replay to the table waits for the comparison at the snapshot's end.
            if (stamps := self.pending.stamps) and self.recorder.is_level(self.snapshot):
                found = self.pending.latest.found
                record = partial(self.recorder.add_logged, self.snapshot, found_at=found.time if found else None)
                apply_and_record(buffer, applier, Timeline(stamps), record)
            else:
                applier.run()

    def _if_missing(self) -> IfRowMissing | None:
        """Return None unless the pending changes are upserts."""
        if self.pending.has_upserts and not self.is_changelog_only:
            return IfRowMissing.ENTER
        if self.incremental or (self._description and self._key):
            return IfRowMissing.SKIP
        return IfRowMissing.NULL if self.is_changelog_only else None

    def _report_missing_values(self, column: str, count: int) -> None:
        if not self.accepts_missing_values:
            raise UnsupportedTable(
                f"Its messages leave out {column} as unchanged in {count:,} rows whose value the table never had.",
                "Set `accept_missing_values = true` in the table's section of the config to store NULL for those,"
                " and then have Debezium take an incremental snapshot. REPLICA IDENTITY FULL prevents this.",
            )
        message = "%s: %s is NULL in %s rows: the log left it out as unchanged, and the table never had it"
        logger.warning(message, self.snapshot.metadata.name, column, count)

    def _commit(self, merge: Merge, position: Position, timestamp: int | None) -> None:
        assert self.source_metadata
        description = self.incremental.description if self.incremental else "Changes from the source's log"
        description = self._description or description
        applications = as_applications(self.source_metadata.stream, self.position | position)
        if timestamp and timestamp <= self.snapshot.timestamp:
            applications[ROUND_APPLICATION] = timestamp
        self.snapshot = merge.commit(applications, description, self.pending.latest.stamp().tags())
        self._must_take_version = False
        logger.debug("%s: version %s: %s", self.snapshot.metadata.name, self.snapshot.version, merge)
