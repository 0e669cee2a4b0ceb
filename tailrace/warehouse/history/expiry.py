"""Removing the changes that are older than a history's retention."""

import math
from collections.abc import Callable
from datetime import datetime

import numpy as np
import pyarrow as pa

from tailrace.base.failpoints import failpoint
from tailrace.delta.files.reader import Reader
from tailrace.delta.files.writer import FileWriter
from tailrace.delta.log.actions import DataFile, now_in_milliseconds
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.retention import require_unswept
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.write.commit_lock import CancelCheck, between_commits
from tailrace.delta.write.transaction import Transaction
from tailrace.warehouse.history.layout import CLOCK, IS_SNAPSHOT, OP, READ, SEQUENCE, microseconds
from tailrace.warehouse.history.reading import History, bounds_of
from tailrace.warehouse.history.records import CLOCK_APPLICATION, EXPIRED_APPLICATION


def oldest_change(history: History) -> float:
    """Return a time in seconds that no unexpired change is older than, or infinity if there is none."""
    reader = Reader(history.table, history.snapshot)
    expired = _expired(history.snapshot) / 1e6
    bounds = (bounds_of(reader, file, CLOCK) for file in history.snapshot.files.values())
    spans = ((_seconds(it.lowest, 0), _seconds(it.highest, math.inf)) for it in bounds)
    return min((max(first, expired) for first, last in spans if last > expired), default=math.inf)


def expire(
    history: History,
    until: float,
    user: str | None,
    require_listed: Callable[[], None],
    check_cancelled: CancelCheck,
    *,
    is_wanted: bool,
) -> History:
    """Remove the changes up to a time in seconds.

    The rows that the table held at that time stay, as `r` rows, so that the rest still replays to the table. They go
    too once all of a history has expired that is off and no longer wanted.
    """
    from tailrace.warehouse.history.replay import live_places  # Here, as it loads numba.

    horizon = round(until * 1e6)
    snapshot = history.snapshot
    started_at = now_in_milliseconds()
    reader = Reader(history.table, snapshot)
    files = [file for file in snapshot.files.values() if _seconds(bounds_of(reader, file, CLOCK).lowest, 0) <= until]
    files.sort(key=lambda file: bounds_of(reader, file, SEQUENCE).lowest or 0)
    is_over = not (is_wanted or history.state.is_on) and snapshot.applications.get(CLOCK_APPLICATION, 0) <= horizon
    live = {} if is_over else {it.path: rows for it, rows in live_places(reader, history.key, files, horizon)}
    removed = [it for it in files if not (len(live.get(it.path, ())) == it.stored_rows and _is_all_read(reader, it))]
    writer = FileWriter(history.table, snapshot.metadata)

    def commit(latest: Snapshot) -> Snapshot:
        is_overtaken = latest.metadata.schema_string != snapshot.metadata.schema_string
        if is_overtaken or any(file.path not in latest.files for file in removed):
            writer.discard()
            return latest
        require_unswept(snapshot, latest, started_at)
        transaction = Transaction(history.table, latest)
        transaction.removed = removed
        transaction.data.files = writer.files
        operation = Operation("DELETE", {}, {"numRemovedFiles": len(removed)}, "Removed the expired changes", user)
        return transaction.commit(operation, {EXPIRED_APPLICATION: max(horizon, _expired(latest))})

    try:
        for file in removed:
            for numbers, rows in reader.numbered_rows(file, reader.schema.names):
                check_cancelled()
                stays = np.isin(numbers, live.get(file.path, ()))
                writer.write(_as_read(rows.filter(stays)))
                writer.write(rows.filter(microseconds(rows[CLOCK]) > horizon))
        writer.flush()
        writer.wait()
        failpoint("compaction-files")
        require_listed()
    except BaseException:
        writer.discard()
        raise
    return History(history.table, between_commits(history.table, snapshot, commit, check_cancelled))


def _expired(snapshot: Snapshot) -> int:
    return snapshot.applications.get(EXPIRED_APPLICATION, 0)


def _is_all_read(reader: Reader, file: DataFile) -> bool:
    ops = bounds_of(reader, file, OP)
    return bool(ops.lowest == ops.highest == READ)


def _as_read(rows: pa.Table) -> pa.Table:
    for name, value in ((OP, READ), (IS_SNAPSHOT, True)):
        rows = rows.set_column(rows.column_names.index(name), name, pa.repeat(value, len(rows)))
    return rows


def _seconds(moment: datetime | None, unknown: float) -> float:
    return moment.timestamp() if moment else unknown
