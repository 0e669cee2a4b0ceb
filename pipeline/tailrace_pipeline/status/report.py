"""`status`: each table's state, freshness and rows, and each sink's lag, from the catalog and the logs alone."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from tailrace.catalog.source_progress import sources_with_progress
from tailrace.config.file import Config
from tailrace.errors import DamagedData, NotFound, TailraceError
from tailrace.ownership.leases import sink_lease
from tailrace.stream.lifecycle import BlockedByError, PausedByRestore, Phase, State, Status
from tailrace.stream.reasons import Reason
from tailrace.warehouse.manifest import find_manifest
from tailrace.warehouse.restore_pause import Paused, require_unpaused
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.runtime.storage_fault import UNRECORDED_FAULT, cannot_write
from tailrace_pipeline.status.sinks import sink_rows
from tailrace_pipeline.status.sources import HOW_TO_START, SourceStatus, TableReport
from tailrace_sinks.mirror.table_registry import how_to_rebuild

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
    """Return the rows of `status`. If there is no warehouse yet, this does not create one."""
    if find_manifest(config.warehouse) is None:
        waiting = _columns_of(
            Status(State.NOT_RUNNING, f"There is no warehouse at {config.warehouse.path} yet.", HOW_TO_START)
        )
        named = [{"source": name} for name in config.sources] + [{"sink": name} for name in config.sinks]
        return pa.Table.from_pylist([row | waiting for row in named], _SCHEMA)
    with Warehouse(config) as warehouse:
        return pa.Table.from_pylist(status_rows(warehouse), _SCHEMA)


def status_rows(warehouse: Warehouse) -> list[dict[str, Any]]:
    """Return the rows of `status` as dicts. Each has every column, with None where it does not apply."""
    config = warehouse.config
    rows = [row for source in config.sources for row in _rows_of(warehouse, source)]
    rows += [_left_behind(name) for name in sources_with_progress(warehouse.catalog) if name not in config.sources]
    rows += [row for sink in config.sinks for row in rows_of_sink(warehouse, sink)]
    return [dict.fromkeys(_SCHEMA.names) | row for row in rows]


def needs_attention(status: pa.Table) -> bool:
    """Whether `status --check` should fail."""
    return not {State.BLOCKED, State.NOT_RUNNING}.isdisjoint(status["state"].to_pylist())


def without_gaps(status: pa.Table) -> pa.Table:
    """Tidy the status for people: drop the empty columns, and show blanks in place of NULL."""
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
    found = SourceStatus(warehouse, source)
    if found.own.state is not State.STREAMING:
        yield {"source": source} | _columns_of(found.own)
    sizes: dict[str, dict[str, int]] = {}
    found_in_logs: dict[str, Phase] = {}
    notices = warehouse.notices.current(found.entries.values(), may_lag=True)
    for name in found.tables().keys() & found.entries.keys():
        notice = notices.get(found.entries[name].id)
        if notice and notice.row_count is not None and not notice.is_paused:
            sizes[name] = {"rows": notice.row_count, "version": notice.version}
            continue
        try:
            snapshot = warehouse.open_table(found.entries[name]).log.snapshot()
            sizes[name] = {"rows": snapshot.row_count, "version": snapshot.version}
            require_unpaused(snapshot.metadata)
        except Paused as pause:
            found_in_logs[name] = PausedByRestore(Reason(pause.cause), pause.remedy)
        except (NotFound, DamagedData) as error:
            found_in_logs[name] = BlockedByError(
                error.cause, how_to_rebuild(warehouse.config.sources[source], source, name)
            )
        except TailraceError as error:
            found_in_logs[name] = BlockedByError(error.cause, error.remedy)
    for name, table in found.tables(found_in_logs).items():
        yield {"source": source, "table": name} | _columns_of_table(table) | sizes.get(name, {})


def _columns_of(status: Status) -> dict[str, Any]:
    return {"state": status.state, "reason": status.reason or None, "remedy": status.remedy or None}


def _columns_of_table(table: TableReport) -> dict[str, Any]:
    columns = _columns_of(table.status)
    if table.complete_at:
        columns["complete_at"] = datetime.fromtimestamp(int(table.complete_at), UTC)
        columns["lag_seconds"] = round(max(time.time() - table.complete_at, 0), 1)
    return columns | (table.snapshot._asdict() if table.snapshot else {})


def rows_of_sink(warehouse: Warehouse, sink: str) -> list[dict[str, Any]]:
    """Return the sink's row, and then those of its failing tables. They also reflect whether a publisher is running."""
    own, *tables = sink_rows(warehouse, sink)
    if not sink_lease(warehouse.catalog, sink).is_held():
        if own["state"] not in (State.BLOCKED, State.PAUSED):
            own |= {"state": State.NOT_RUNNING, "reason": "No process is publishing to it.", "remedy": HOW_TO_START}
        tables = [row for row in tables if row["state"] != State.RETRYING]
    elif own["state"] in (State.PENDING, State.STREAMING) and cannot_write(warehouse, sink=sink):
        own |= {"state": State.RETRYING, "reason": UNRECORDED_FAULT.reason, "remedy": UNRECORDED_FAULT.remedy}
    return [own, *tables]
