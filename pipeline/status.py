"""`status`: each table's state, freshness and rows, and each sink's lag, from the catalog and the logs alone."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from pipeline.sink_status import sink_rows
from sinks.binlog.origin import Origin
from tailrace.config import Config
from tailrace.errands import Errands
from tailrace.errors import TailraceError
from tailrace.holds import Hold, Kind
from tailrace.home import find_home
from tailrace.pause import Paused, require_unpaused
from tailrace.progress import SourceProgress, State, sources_with_progress
from tailrace.warehouse import Warehouse

_SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "table": pa.string(),
        "sink": pa.string(),
        "state": pa.string(),
        "rows": pa.int64(),
        "rows_read": pa.int64(),
        "rows_estimated": pa.int64(),
        "version": pa.int64(),
        "complete_at": pa.timestamp("s", "UTC"),
        "lag_seconds": pa.float64(),
        "lag_versions": pa.int64(),
        "reason": pa.string(),
        "remedy": pa.string(),
    }
)


def status_of(config: Config) -> pa.Table:
    """Makes no warehouse where there is none."""
    if find_home(config.warehouse) is None:
        waiting = {"state": State.PENDING, "reason": f"there is no warehouse at {config.warehouse.path} yet"}
        named = [{"source": name} for name in config.sources] + [{"sink": name} for name in config.sinks]
        return pa.Table.from_pylist([row | waiting for row in named], _SCHEMA)
    with Warehouse(config) as warehouse:
        return pa.Table.from_pylist(status_rows(warehouse), _SCHEMA)


def status_rows(warehouse: Warehouse) -> list[dict[str, Any]]:
    """Each has every column, with None where it does not apply."""
    config = warehouse.config
    rows = [row for source in config.sources for row in _rows_of(warehouse, source)]
    rows += [_left_behind(name) for name in sources_with_progress(warehouse.catalog) if name not in config.sources]
    rows += [row for sink in config.sinks for row in sink_rows(warehouse, sink)]
    return [dict.fromkeys(_SCHEMA.names) | row for row in rows]


def without_gaps(status: pa.Table) -> pa.Table:
    """For people: no empty columns, and blanks in place of NULL."""
    filled = [name for name in status.column_names if status[name].null_count < len(status)] or ["source", "state"]
    return pa.table(
        {
            name: status[name].cast(pa.string()).fill_null("") if status[name].null_count else status[name]
            for name in filled
        }
    )


def _left_behind(source: str) -> dict[str, Any]:
    return {
        "source": source,
        "state": State.BLOCKED,
        "reason": "It is no longer in the config. If it is Postgres, its slot still holds the server's log.",
        "remedy": f"Put it back, and run `tailrace teardown {source}` before you take it out.",
    }


def _rows_of(warehouse: Warehouse, source: str) -> Iterator[dict[str, Any]]:
    progress = SourceProgress(warehouse.catalog, source)
    checkpoint, statuses = progress.checkpoint(), progress.statuses()
    entries = {entry.name: entry for entry in warehouse.catalog.tables(source)}
    readings, resyncing = progress.readings(), Errands(warehouse, source).tables_to_resync()
    source_hold, table_holds = progress.holds.on(Kind.SOURCE, source), progress.holds.on_tables(source)
    if source_hold:
        yield {"source": source} | _paused_by(source_hold)
    elif fault := progress.fault():
        yield {"source": source, "state": State.BLOCKED, "reason": fault.cause, "remedy": fault.remedy}
    elif checkpoint is None and not statuses:
        yield {"source": source, "state": State.PENDING, "reason": "it has not been synced yet"}
    for name, status in sorted(statuses.items()):
        row: dict[str, Any] = {"source": source, "table": name, "state": status.state}
        row |= {"reason": status.reason or None, "remedy": status.remedy or None}
        streams = status.state is State.STREAMING
        if complete_at := status.fresh_as_of(checkpoint):
            row["complete_at"] = datetime.fromtimestamp(int(complete_at), UTC)
            row["lag_seconds"] = round(max(time.time() - complete_at, 0), 1)
        if status.state is State.SNAPSHOTTING and name in readings:
            row |= readings[name]._asdict()
        try:
            if name in entries:
                snapshot = warehouse.open_table(entries[name]).log.snapshot()
                row |= {"rows": snapshot.row_count, "version": snapshot.version}
                origin = Origin.of(snapshot.metadata)
                if streams and origin and checkpoint and not origin.is_exact_at(checkpoint.position):
                    row |= {"state": State.SNAPSHOTTING, "reason": "the log has yet to pass the end of its snapshot"}
                if status.state in (State.STREAMING, State.PENDING):  # The mirror notices only with its next commit.
                    require_unpaused(snapshot.metadata)
        except Paused as pause:
            row |= {"state": State.PAUSED, "reason": pause.cause, "remedy": pause.remedy}
        except TailraceError as error:
            row |= {"state": State.BLOCKED, "reason": error.cause, "remedy": error.remedy}
        if row["state"] is State.PAUSED and name in resyncing:
            row |= {"state": State.PENDING, "reason": "it was resumed", "remedy": None}
        hold = table_holds.get(name) or source_hold
        yield row | _paused_by(hold) if hold else row


def _paused_by(hold: Hold) -> dict[str, Any]:
    return {"state": State.PAUSED, "reason": hold.reason, "remedy": hold.remedy}
