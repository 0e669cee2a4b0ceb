"""`status`: each table's state, freshness and rows, and each sink's lag, from the catalog and the logs alone."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from pipeline.sink_status import sink_rows
from sinks.binlog.origin import Origin
from tailrace.errors import TailraceError
from tailrace.progress import SourceProgress, State
from tailrace.warehouse import Warehouse

_SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "table": pa.string(),
        "sink": pa.string(),
        "state": pa.string(),
        "rows": pa.int64(),
        "version": pa.int64(),
        "complete_at": pa.timestamp("s", "UTC"),
        "lag_seconds": pa.float64(),
        "lag_versions": pa.int64(),
        "reason": pa.string(),
        "remedy": pa.string(),
    }
)


def status_of(warehouse: Warehouse) -> pa.Table:
    rows = [row for source in warehouse.config.sources for row in _rows_of(warehouse, source)]
    rows += [row for sink in warehouse.config.sinks for row in sink_rows(warehouse, sink)]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _rows_of(warehouse: Warehouse, source: str) -> Iterator[dict[str, Any]]:
    progress = SourceProgress(warehouse.catalog, source)
    checkpoint, statuses = progress.checkpoint(), progress.statuses()
    entries = {entry.name: entry for entry in warehouse.catalog.tables(source)}
    if fault := progress.fault():
        yield {"source": source, "state": State.BLOCKED, "reason": fault.cause, "remedy": fault.remedy}
    elif checkpoint is None and not statuses:
        yield {"source": source, "state": State.PENDING, "reason": "it has not been synced yet"}
    for name, status in sorted(statuses.items()):
        row: dict[str, Any] = {"source": source, "table": name, "state": status.state}
        row |= {"reason": status.reason or None, "remedy": status.remedy or None}
        streams = status.state is State.STREAMING
        if complete_at := checkpoint.complete_at if checkpoint and streams else status.complete_at:
            row["complete_at"] = datetime.fromtimestamp(int(complete_at), UTC)
            row["lag_seconds"] = round(max(time.time() - complete_at, 0), 1)
        try:
            if name in entries:
                snapshot = warehouse.open_table(entries[name]).log.snapshot()
                row |= {"rows": snapshot.row_count, "version": snapshot.version}
                origin = Origin.of(snapshot.metadata)
                if streams and origin and checkpoint and not origin.is_exact_at(checkpoint.position):
                    row |= {"state": State.SNAPSHOTTING, "reason": "the log has yet to pass the end of its snapshot"}
        except TailraceError as error:
            row |= {"state": State.BLOCKED, "reason": error.cause, "remedy": error.remedy}
        yield row
