"""Bringing one table's copy up to date, a turn at a time.

A copy begins with a load of the table's latest version. After that, each version is one transaction. Whenever the next
version cannot be applied, the remedy is the same: the latest one is loaded. That also takes the copy past a value that
Postgres could not hold, once the value has left the table.
"""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator

import pyarrow as pa

from tailrace.base import liveness, metrics
from tailrace.base.cancellation import CancelScope
from tailrace.base.timers import Deadline
from tailrace.catalog.catalog import TableEntry
from tailrace.delta.cdf.backfills import is_backfill
from tailrace.delta.cdf.cursor import FeedCursor, FeedPosition, Step
from tailrace.delta.table import DeltaTable
from tailrace.errors import DamagedData, NotFound, UnsupportedTable
from tailrace_sinks.feed.batches import RowBatch, batches_of
from tailrace_sinks.feed.erased_events import RowsErased, refusing_erased, without_erased
from tailrace_sinks.feed.postgres.failures import UNIQUE_VIOLATION, ValueRefused
from tailrace_sinks.feed.postgres.rows import RowsMissing
from tailrace_sinks.feed.postgres.shapes import Shape
from tailrace_sinks.feed.postgres.target import Target
from tailrace_sinks.feed.postgres.versions import defaults_of, reason_to_load

logger = logging.getLogger(__name__)

DIVERGED = "sink %s: the changes of %s do not fit its copy. Someone may have written to it, or added a unique index."


class Stopped(Exception):
    """The transaction of a large version was rolled back, because the sink is stopping."""


class Copier:
    """After an error it must not be used again."""

    def __init__(self, target: Target, sink: str, entry: TableEntry, table: DeltaTable, stop: CancelScope) -> None:
        self._target = target
        self._sink = sink
        self._entry = entry
        self._table = table
        self._stop = stop
        self._cursor: FeedCursor | None = None
        self._load: tuple[Shape, FeedPosition, Iterator[RowBatch]] | None = None
        """The open load: its shape, its position and the rest of its rows."""
        self.load_seconds = 0.0
        """The time that this copier has spent on a load that is not finished."""
        position = target.position_of(entry)
        self._is_foreign = bool(position and position.is_foreign_to(table.log))

    def fetch_ahead(self, stop_version: int) -> None:
        position = self._target.position_of(self._entry)
        if position and not position.in_snapshot:
            self._cursor_at(position).fetch_ahead(stop_version)

    def close_load(self) -> None:
        """Free the rows that were read ahead. The next turn reads them again."""
        self._load = None

    def take_turn(self, stop_version: float, deadline: Deadline) -> bool:
        """Work until the deadline. Return whether the copy has all the versions before `stop_version` that exist."""
        with self._explaining_errors():
            while (has_worked := self._step(stop_version, deadline)) and not deadline.has_passed:
                pass
        return not has_worked

    def _step(self, stop_version: float, deadline: Deadline) -> bool:
        position = self._target.position_of(self._entry)
        if position is None:
            reason = None
        elif self._is_foreign:
            reason = "the table was restored from a backup"
        elif position.in_snapshot:
            reason = self._resume_load(position, deadline)
        elif position.version >= stop_version:
            return False
        else:
            try:
                if not (step := self._cursor_at(position).advance()):
                    return False
                reason = reason_to_load(step) or self._apply(step)
            except (DamagedData, NotFound, UnsupportedTable):
                reason = f"the changes of version {position.version} can no longer be read"
        if reason:
            logger.info("sink %s: loading %s again, because %s", self._sink, self._entry.full_name, reason)
        if reason or position is None:
            self._is_foreign = False
            self._cursor = None
            self._open_load(self._table.log.versions()[-1], 0)
            self._load_piece(deadline)
        return True

    def _apply(self, step: Step) -> str | None:
        """Return the reason for a load, if the version proves to need one."""
        entry = self._entry
        commit = step.commit
        end = FeedPosition(commit.version + 1, 0, commit.timestamp)
        try:
            shape = Shape.of(entry, step.after.snapshot.metadata)
            if is_backfill(commit):
                self._target.apply(entry, shape, defaults_of(entry, step), (), end)
            else:
                batches = refusing_erased(batches_of(entry, step.marking(), 0))
                self._count(self._target.apply(entry, shape, {}, self._until_stopped(batches), end))
        except RowsErased:
            return "rows were erased"
        except RowsMissing:
            return self._diverged("its copy lacks a row")
        except ValueRefused as refusal:
            if refusal.sqlstate == UNIQUE_VIOLATION:
                return self._diverged("a new row clashes with one in its copy")
            if self._is_latest(commit.version):
                raise
            return f"Postgres cannot hold version {commit.version}"
        return None

    def _diverged(self, reason: str) -> str:
        logger.warning(DIVERGED, self._sink, self._entry.full_name)
        return reason

    def _resume_load(self, position: FeedPosition, deadline: Deadline) -> str | None:
        """Return the reason to start again, if the load cannot go on."""
        try:
            if not self._load:
                self._open_load(position.version, position.passed)
            self._load_piece(deadline)
        except (ValueRefused, DamagedData, NotFound):
            # Starting again at once would never end for a large table that keeps both its value and its writers.
            if self.load_seconds or self._is_latest(position.version):
                raise
            return f"the load of version {position.version} cannot be finished"
        return None

    def _open_load(self, version: int, passed: int) -> None:
        step = FeedCursor(self._table, version, in_snapshot=True).advance()
        if step is None:
            raise NotFound(f"{self._entry.full_name} has no version {version}.", "Restore its log from a backup.")
        start = FeedPosition(version, passed, step.commit.timestamp, in_snapshot=True)
        batches = without_erased(batches_of(self._entry, step.marking(), passed), step)
        self._load = Shape.of(self._entry, step.after.snapshot.metadata), start, batches

    def _load_piece(self, deadline: Deadline) -> None:
        assert self._load
        shape, start, batches = self._load

        def piece() -> Iterator[RowBatch]:
            for batch in batches:
                yield batch
                if deadline.has_passed or self._stop.is_set():
                    return

        began = time.monotonic()
        self._count(self._target.load(self._entry, shape, start, piece()))
        position = self._target.position_of(self._entry)
        assert position
        self._load = (shape, position, batches) if position.in_snapshot else None
        self.load_seconds = self.load_seconds + time.monotonic() - began if position.in_snapshot else 0.0

    def _cursor_at(self, position: FeedPosition) -> FeedCursor:
        self._cursor = self._cursor or FeedCursor(self._table, position.version)
        return self._cursor

    def _is_latest(self, version: int) -> bool:
        return version >= self._table.log.versions()[-1]

    def _until_stopped(self, batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
        for batch in batches:
            if self._stop.is_set():
                raise Stopped
            yield batch

    def _count(self, rows: int) -> None:
        metrics.SINK_EVENTS.labels(self._sink).inc(rows)
        liveness.tick()

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, LookupError, ValueError, TypeError) as error:
            # One table's content must not end the service. The error's own message is left out, as it may quote a row.
            raise DamagedData(
                f"{self._entry.full_name} cannot be read for its copy ({type(error).__name__}).",
                "`tailrace sync` with --debug shows more. Restore the table's files from a backup.",
            ) from error
