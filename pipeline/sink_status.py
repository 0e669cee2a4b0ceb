"""A sink's rows in `status`. They need neither the destination nor a running publisher."""

import time
from collections.abc import Iterator
from typing import Any

from pipeline.sink_scope import Scope
from tailrace.errors import TailraceError
from tailrace.holds import Holds, Kind
from tailrace.progress import State
from tailrace.sink_progress import Fault, SinkProgress
from tailrace.warehouse import Warehouse

RETRYING = "retrying"


def sink_rows(warehouse: Warehouse, sink: str) -> Iterator[dict[str, Any]]:
    """One for the sink, with the age of the oldest commit that it lacks, and one for each table that it cannot read."""
    config, record = warehouse.config.sinks[sink], SinkProgress(warehouse.catalog, sink).read()
    hold = Holds(warehouse.catalog).on(Kind.SINK, sink)
    paused = {"state": State.PAUSED, "reason": hold.reason, "remedy": hold.remedy} if hold else {}
    if not record.enrolled:
        yield {"sink": sink, "state": State.PENDING, "reason": "it has not been started yet"} | paused
        return
    shares = Scope(warehouse, sink).shares(record.positions)
    lag_versions, lag_seconds, troubled = 0, 0.0, []
    for share in shares:
        entry = share.entry
        fault, position = record.table_faults.get(entry.id), record.positions.get(entry.id)
        try:
            log = warehouse.open_table(entry).log
            versions = log.versions()
            if missing := range(position.version if position else versions.start, int(min(share.end, versions.stop))):
                lag_versions += len(missing)
                lag_seconds = max(lag_seconds, time.time() - log.commit(missing[0]).timestamp / 1000)
        except TailraceError as error:
            fault = fault or Fault.of(error)
        if fault:
            troubled.append({"sink": sink, "source": entry.database, "table": entry.name, **_columns_of(fault)})
    row = {"sink": sink, "state": State.STREAMING, "lag_versions": lag_versions, "lag_seconds": round(lag_seconds, 1)}
    if record.fault:
        row |= _columns_of(record.fault)
    elif not shares:
        row["reason"] = f"no table matches {', '.join(config.tables)}"
    yield row | paused
    yield from troubled


def _columns_of(fault: Fault) -> dict[str, Any]:
    return {"state": State.BLOCKED if fault.blocks else RETRYING, "reason": fault.reason, "remedy": fault.remedy}
