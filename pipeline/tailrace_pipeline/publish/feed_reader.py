"""Reading one table's feed into a sink's deliveries."""

import contextlib
from collections.abc import Callable, Iterator
from enum import Enum, auto

import pyarrow as pa

from tailrace.base.timers import Deadline
from tailrace.catalog.catalog import TableEntry
from tailrace.delta.cdf.cursor import FeedCursor, FeedPosition, Step, feed_files
from tailrace.delta.log.retention import Vacuumed, first_in_feed
from tailrace.delta.table import DeltaTable
from tailrace.erasure.owed_deletes import OwedDeletes
from tailrace.errors import DamagedData, NotFound
from tailrace_pipeline.publish.delivery import Delivery
from tailrace_sinks.feed.batches import RowBatch, batches_of
from tailrace_sinks.feed.erased_events import without_erased
from tailrace_sinks.feed.history_batches import files_to_publish, history_batches_of, logged_record
from tailrace_sinks.feed.table_changes import TableChange, change_in


class ReadEnd(Enum):
    """Why a reader has stopped adding to a delivery."""

    CAUGHT_UP = auto()
    DELIVERY_FULL = auto()
    SCHEMA_CHANGE = auto()
    """The sink must get what was read so far before it is told of the change."""
    RENAMED = auto()
    """The table's catalog entry is out of date, and the new name may be one that the sink does not take."""


class FeedReader:
    def __init__(
        self,
        entry: TableEntry,
        table: DeltaTable,
        position: FeedPosition,
        is_outdated: Callable[[TableEntry], bool],
        require_history: Callable[[], None] | None,
        owed_deletes: OwedDeletes,
    ) -> None:
        """`is_outdated` asks the catalog whether an entry has changed.

        `require_history` is given for a sink that publishes every change, and raises an error if the table keeps none.
        """
        if require_history:
            require_history()
        if position.is_foreign_to(table.log):
            raise DamagedData(
                f"This sink has published versions of {entry.full_name} that the table no longer has:"
                " it was restored from a backup.",
                "Rename the sink, which publishes the tables again from `start`, and give it an empty topic or path.",
            )
        self.position = position
        """The position after all that was put into deliveries, whether or not the sink has received those yet."""
        self._entry = entry
        self._is_outdated = is_outdated
        self._require_history = require_history
        self.owed_deletes = owed_deletes
        self._log = table.log
        self._cursor = FeedCursor(table, position.version, in_snapshot=position.in_snapshot)
        self._commit_timestamp = position.stamp
        self._rest_of_commit: Iterator[RowBatch] = iter(())
        self._next: RowBatch | TableChange | None = None

    @property
    def holds_rows(self) -> bool:
        """Whether the reader has stopped in the middle of a commit, and so keeps that commit's rows in memory."""
        return self._cursor.version > self.position.version and not isinstance(self._next, TableChange)

    def fetch_ahead(self, stop_version: int) -> None:
        with self._explaining_errors():
            self._cursor.fetch_ahead(stop_version, files_to_publish if self._require_history else feed_files)

    def read_into(self, delivery: Delivery, stop_version: float, deadline: Deadline) -> ReadEnd:
        """Add the events of the versions before `stop_version` to the delivery.

        After an error the delivery is still valid, but this reader must not be used again.
        """
        start = self.position
        with self._explaining_errors():
            while (item := self._upcoming(stop_version)) is not None:
                if item.table.full_name != self._entry.full_name and self._is_outdated(self._entry):
                    return ReadEnd.RENAMED
                if isinstance(item, TableChange):
                    if self.position != start:
                        return ReadEnd.SCHEMA_CHANGE
                    delivery.changes.append(item)
                    self._next = None
                    continue
                if count := delivery.room_for(item):
                    taken, self._next = (item, None) if count == len(item) else item.split(count)
                    delivery.add(taken)
                    self.position = taken.end
                    if taken.ends_commit:
                        self._rest_of_commit = iter(())  # Frees the commit's rows.
                if count < len(item) or not delivery.free_events or deadline.has_passed:
                    return ReadEnd.DELIVERY_FULL
        return ReadEnd.CAUGHT_UP

    def _upcoming(self, stop_version: float) -> RowBatch | TableChange | None:
        """Return the next batch or change, or None if there is none yet. Skip commits that hold nothing for a sink."""
        while self.position.version < stop_version:
            if self._cursor.version == self.position.version:
                step = self._cursor.advance()
                if step is None:
                    return None
                self._commit_timestamp = step.commit.timestamp
                self._rest_of_commit = without_erased(self._batches_of(step.marking()), step, self.owed_deletes)
                # A sink that already has some of the commit's rows was told of the commit's schema change before them.
                self._next = None if self.position.passed else change_in(self._entry, step)
            if self._next is None:
                self._next = next(self._rest_of_commit, None)
            if self._next is not None:
                return self._next
            self.position = FeedPosition(self._cursor.version, 0, self._commit_timestamp)
        return None

    def _batches_of(self, step: Step) -> Iterator[RowBatch]:
        """A commit that is partly published is finished in the same form, even if the sink's `changes` is another."""
        passed = self.position.passed
        wants_history = self.position.in_history if passed else self._require_history is not None
        if wants_history and not step.is_snapshot and logged_record(step.commit):
            return history_batches_of(self._entry, step, passed)
        if self._require_history and not step.commit.is_upkeep:
            self._require_history()  # It may have been turned off since this reader was opened.
        return batches_of(self._entry, step, passed)

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        name = self._entry.full_name
        try:
            yield
        except (Vacuumed, NotFound) as error:
            if self.position.version >= first_in_feed(self._log):
                raise
            raise NotFound(
                f"Version {self.position.version} of {name} comes next, but is past its retention.",
                'Rename the sink, and give it start = "snapshot" and an empty topic or path.',
            ) from error
        except (pa.ArrowException, LookupError, ValueError, TypeError) as error:
            # One table's content must not end the service. The error's own message is left out, as it may quote a row.
            raise DamagedData(
                f"Version {self.position.version} of {name} cannot be read ({type(error).__name__}).",
                "`tailrace changes` of that version with --debug shows more. Restore its files from a backup.",
            ) from error
