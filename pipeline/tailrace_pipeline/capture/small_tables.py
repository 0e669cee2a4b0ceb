"""The first snapshots of small tables, of which a source may have thousands.

A snapshot of its own costs a table dozens of round trips, and a round of commits. So the connector first reads as many
of the new tables together as it can, and they travel to the apply side in bundles. Any table that it passes over gets
its own snapshot afterwards.
"""

import contextlib
import logging
import time
from collections.abc import Sequence

from msgspec.structs import replace

from tailrace.base import liveness
from tailrace.base.timers import Deadline
from tailrace.stream.messages import SmallTables, SourceTable, WholeTable
from tailrace_connectors.merging.source import MergingSource
from tailrace_connectors.source import BATCH_BYTES, PassedOver, ReadsSideBySide
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.capture.scheduler import Scheduler

logger = logging.getLogger(__name__)

_BUNDLE_TABLES = 128
_BUNDLE_BYTES = 4 * BATCH_BYTES
_BUNDLE_SECONDS = 1.0
_SLICE_SECONDS = 2.0
SLICE_SECONDS_PER_TABLE = 0.005
"""Reopening the log takes time for each table, so the more tables a source has, the less often that is done."""
_RETRY_SECONDS = 60.0
"""A table that was passed over is tried again after this long, as an open transaction may have been the cause."""
_LOG_SECONDS = 1.0
_SHORT_READ_SECONDS = 0.02


class SmallTableReader:
    def __init__(
        self, stream: StreamEmitter, scheduler: Scheduler, rows: int, connections: int, rate: int | None
    ) -> None:
        """A small table has at most `rows` rows. `rate` limits the rows that are read in a second."""
        self._stream = stream
        self._scheduler = scheduler
        self._rows = rows
        self._connections = connections
        self._rate = rate
        self._passed_over: dict[str, Deadline] = {}

    def read(self, due: Sequence[SourceTable]) -> bool:
        """Read new small tables for one time slice. Return True if none is left, and otherwise read the log."""
        stream = self._stream
        new = [table for table in due if self._scheduler.is_first(table.name)]
        self._passed_over = {name: retry for name, retry in self._passed_over.items() if not retry.has_passed}
        tables = [table for table in new if table.name not in self._passed_over]
        if len(tables) < 2 or not isinstance(stream.source, ReadsSideBySide):
            return True
        logger.info("Reading the small ones among %s new tables", f"{len(tables):,}")
        stream.close_log()
        stream.release_connections()
        unread = {table.name for table in tables}
        waiting = len(new)
        source = stream.source
        count = source.shard_count if isinstance(source, MergingSource) else len(stream.state.tables) + len(new)
        slice_end = Deadline(_SLICE_SECONDS + SLICE_SECONDS_PER_TABLE * count)
        bundle = _Bundle()
        with contextlib.closing(source.small_tables(tables, self._rows, self._connections)) as found:
            for whole in found:
                if isinstance(whole, PassedOver):
                    unread.discard(whole.table)
                    self._passed_over[whole.table] = Deadline(_RETRY_SECONDS)
                    continue
                unread.discard(whole.end.table)
                waiting -= 1
                bundle.add(whole)
                if bundle.is_full:
                    self._send(bundle.tables, waiting)
                    bundle = _Bundle()
                self._pace(whole)
                if slice_end.has_passed or stream.stop.is_set():
                    break
        self._send(bundle.tables, waiting)
        if unread:
            self._read_log()
        return not (unread or stream.stop.is_set())

    def _send(self, tables: Sequence[WholeTable], waiting: int) -> None:
        if not tables:
            return
        reasons = [self._scheduler.note_start(whole.end.table, is_incremental=False) for whole in tables]
        explained = [
            replace(whole, start=replace(whole.start, reason=reason.text, cause=reason.cause))
            for whole, reason in zip(tables, reasons, strict=True)
        ]
        self._stream.send(SmallTables(explained, waiting))
        for whole, reason in zip(tables, reasons, strict=True):
            self._scheduler.note_end(whole.end.table, reason.cause, whole.end.position | whole.end.high_watermark)

    def _pace(self, whole: WholeTable) -> None:
        """Keep to the rate limit. A small table has no more rows than that allows in a second."""
        if self._rate:
            liveness.sleep(sum(len(part.rows) for part in whole.rows) / self._rate)

    def _read_log(self) -> None:
        """Let the tables that are read already catch up, or try to for a while."""
        stream = self._stream
        head = stream.source.head()
        ends_at = time.monotonic() + _LOG_SECONDS
        stream.read_log(0)
        while not (stream.has_passed(head) or stream.stop.is_set()) and time.monotonic() < ends_at:
            stream.read_log(_SHORT_READ_SECONDS)


class _Bundle:
    def __init__(self) -> None:
        self.tables: list[WholeTable] = []
        self._size = 0
        self._deadline = Deadline(_BUNDLE_SECONDS)

    @property
    def is_full(self) -> bool:
        return len(self.tables) >= _BUNDLE_TABLES or self._size >= _BUNDLE_BYTES or self._deadline.has_passed

    def add(self, whole: WholeTable) -> None:
        self.tables.append(whole)
        self._size += whole.size
