"""A `sync` that finds another process mirroring its source, and waits for that one to catch up."""

import contextlib
import logging
import time

from pipeline.patience import Patience
from pipeline.sources import open_source, stored_table
from pipeline.survey import SURVEY_SECONDS
from tailrace.catalog import TableKind
from tailrace.changes import Alteration, Blocked
from tailrace.progress import SourceProgress, State
from tailrace.warehouse import Warehouse

logger = logging.getLogger(__name__)

_RECOVERY_SECONDS = 20.0
"""Longer than the other process pauses between attempts, so that a fault from a passing error has been cleared."""


class Bystander:
    def __init__(self, warehouse: Warehouse, source: str) -> None:
        logger.info("%s: another process mirrors this source; waiting for it to catch up", source)
        self._warehouse, self._source = warehouse, source
        self._progress = SourceProgress(warehouse.catalog, source)
        mirrored = (entry for entry in warehouse.catalog.tables(source) if entry.kind == TableKind.BINLOG)
        stored = {entry.name: stored_table(warehouse, entry) for entry in mirrored}
        known = {name: found.table for name, found in stored.items() if found}
        with contextlib.closing(open_source(warehouse.config, source, warehouse.id)) as connector:
            self._goal, found = connector.head(), connector.discover(known)
        # No position tells of a new table or of Postgres DDL: the other process must come across them first.
        self._unfit = {table.table for table in found if isinstance(table, Blocked)}
        fit = [t.table if isinstance(t, Alteration) else t for t in found if not isinstance(t, Blocked)]
        self._changed = {table.name: known.get(table.name) for table in fit if table != known.get(table.name)}
        self._gone = known.keys() - {table.name for table in fit} - self._unfit
        self._passed_at: float | None = None
        """The source's time when the checkpoint was first seen past the goal."""
        self._faultless_at = self._started_at = time.monotonic()
        self._patience = Patience(source, "daemon", warehouse.config.monitoring.stall_timeout)

    def is_working(self) -> bool:
        """Raises the other process's fault if that lasts, and gives up on one that shows no sign of life."""
        if fault := self._progress.fault():
            if time.monotonic() - self._faultless_at > _RECOVERY_SECONDS:
                raise fault
            return False
        self._faultless_at = time.monotonic()
        self._patience.note((self._progress.checkpoint(), self._progress.readings()))
        return True

    def has_caught_up(self) -> bool:
        # In this order, as a table stops before the checkpoint passes it, and is read before it streams again.
        checkpoint, has_seen_changes, statuses = (
            self._progress.checkpoint(),
            self._has_seen_changes(),
            self._progress.unheld_statuses(),
        )
        if not (checkpoint and checkpoint.position.includes(self._goal) and has_seen_changes):
            return False
        self._passed_at = self._passed_at or checkpoint.complete_at
        for status in statuses.values():
            # One that is re-read over and over may never be seen streaming.
            was_complete = self._passed_at and status.complete_at and status.complete_at > self._passed_at
            if status.state in (State.PENDING, State.SNAPSHOTTING) and not was_complete:
                return False
        for table, status in statuses.items():
            if status.state is State.BLOCKED:
                logger.error("%s.%s is blocked: %s\nFix: %s", self._source, table, status.reason, status.remedy)
        return True

    def _has_seen_changes(self) -> bool:
        # It may know more than we do, and judge a change harmless.
        if time.monotonic() - self._started_at > 3 * SURVEY_SECONDS:
            return True
        statuses = self._progress.statuses()
        blocked = {name for name, status in statuses.items() if status.state in (State.BLOCKED, State.PAUSED)}
        blocked |= self._progress.holds.on_tables(self._source).keys()
        unread = self._changed.keys() - blocked
        for entry in self._warehouse.catalog.tables(self._source):
            if (
                entry.name in unread
                and (now := stored_table(self._warehouse, entry))
                and now.table != self._changed[entry.name]
            ):
                unread.remove(entry.name)
        return not unread and self._unfit <= blocked and self._gone & statuses.keys() <= blocked
