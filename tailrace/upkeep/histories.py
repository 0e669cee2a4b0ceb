"""The upkeep of a table's history, which goes along with that of the table."""

import contextlib
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

from tailrace.catalog.catalog import TableEntry
from tailrace.config.file import Config
from tailrace.delta.log.log import Log
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.maintenance.vacuum import Vacuum
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import CancelCheck
from tailrace.errors import NotFound
from tailrace.warehouse.history.appending import latest_history
from tailrace.warehouse.history.expiry import expire, oldest_change
from tailrace.warehouse.history.reading import History
from tailrace.warehouse.history.records import recorded_version

_EXPIRIES_PER_RETENTION = 7
_MAX_EXPIRY_PAUSE_SECONDS = 86400
"""An expiry may rewrite all the rows that it keeps, so changes outlive their retention by up to this long."""


def history_of(table: DeltaTable, snapshot: Snapshot) -> History | None:
    """Return the table's history, with all the files that the table's commits name. This is free if it has none."""
    return latest_history(table, snapshot) if recorded_version(snapshot) >= 0 else None


def expiry_time(config: Config, entry: TableEntry, history: History) -> float:
    """Return when upkeep must next remove changes from the history, whatever is committed until then."""
    if not (retention := _retention(config, entry, history)):
        return math.inf
    pause = min(retention / _EXPIRIES_PER_RETENTION, _MAX_EXPIRY_PAUSE_SECONDS)
    return min(oldest_change(history), time.time()) + retention + pause


def without_expired(
    config: Config,
    entry: TableEntry,
    history: History,
    user: str | None,
    require_listed: Callable[[], None],
    check_cancelled: CancelCheck,
) -> History:
    retention = _retention(config, entry, history)
    if not retention or (until := time.time() - retention) < oldest_change(history):
        return history
    is_wanted = config.sources[entry.source_name].keeps_history(entry.stream_name, history.state.section)
    return expire(history, until, user, require_listed, check_cancelled, is_wanted=is_wanted)


def vacuum_of(
    history: History,
    table_log: Log,
    table_retained: int,
    seconds: float,
    orphan_seconds: float | None,
    check_cancelled: CancelCheck,
) -> Vacuum:
    """Plan a vacuum that keeps the files which the table's commits after `table_retained` name. Sinks read those."""
    log = history.table.log
    first_needed = None
    if following := table_log.find_commit(table_retained + 1):
        first_needed = 0
        with contextlib.suppress(NotFound):
            first_needed = log.version_since(datetime.fromtimestamp((following.timestamp - 1) / 1000, UTC))
    return Vacuum(history.table, history.snapshot, seconds, first_needed, orphan_seconds, check_cancelled)


def _retention(config: Config, entry: TableEntry, history: History) -> float | None:
    source = config.sources.get(entry.source_name)
    return source.history_retention_of(entry.stream_name, history.state.section) if source else None
