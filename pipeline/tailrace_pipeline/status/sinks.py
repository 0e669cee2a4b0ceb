"""A sink's rows in `status`. They need neither the destination nor a running publisher."""

import time
from collections.abc import Iterator
from typing import Any

from tailrace.base.phrases import Phrase
from tailrace.catalog.pauses import PauseKind, Pauses
from tailrace.catalog.sink_progress import Fault, SinkProgress
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.delta.log.log import Log
from tailrace.errors import TailraceError
from tailrace.stream.lifecycle import State
from tailrace.warehouse.commit_notices import Notice
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.publish.subscription import Assignment, Subscription


def sink_rows(warehouse: Warehouse, sink: str) -> Iterator[dict[str, Any]]:
    """Yield a row for the sink, with the age of the oldest commit that it lacks, and one for each stuck table."""
    config = warehouse.config.sinks[sink]
    record = SinkProgress(warehouse.catalog, sink).read()
    pause = Pauses(warehouse.catalog).on(PauseKind.SINK, sink)
    paused = {"state": State.PAUSED, "reason": pause.reason, "remedy": pause.remedy} if pause else {}
    assignments = Subscription(warehouse, sink).assignments(record.positions)
    if not record.enrolled:
        assignments = [
            assignment for assignment in assignments if config.start != "latest" and not assignment.entry.dropped_at
        ]
    lag_versions = 0
    lag_seconds = 0.0
    troubled = []
    notices = warehouse.notices.current((assignment.entry for assignment in assignments), may_lag=True)
    for assignment in assignments:
        entry = assignment.entry
        fault = record.table_faults.get(entry.id)
        position = record.positions.get(entry.id)
        try:
            if not record.enrolled and isinstance(config.start, int):
                position = FeedPosition(config.start)
            count, since = _lag_of(warehouse, assignment, position, notices.get(entry.id))
            lag_versions += count
            lag_seconds = max(lag_seconds, time.time() - since if count else 0)
        except TailraceError as error:
            fault = fault or Fault.of(error)
        if fault:
            troubled.append(
                {"sink": sink, "source": entry.source_name, "table": entry.stream_name, **_columns_of(fault)}
            )
    lag = {"lag_versions": lag_versions, "lag_seconds": round(lag_seconds, 1)}
    if not record.enrolled:
        pending = {"sink": sink, "state": State.PENDING, "reason": "it has not been started yet"}
        yield pending | (lag if lag_versions else {}) | paused
        return
    row = {"sink": sink, "state": State.STREAMING, **lag}
    if record.fault:
        row |= _columns_of(record.fault)
    elif not assignments:
        row["reason"] = Phrase("no table matches %(patterns)s", patterns=", ".join(config.tables))
    elif sum(table["state"] == State.BLOCKED for table in troubled) == len(assignments):
        row |= {column: troubled[0][column] for column in ("state", "reason", "remedy")}
    yield row | paused
    yield from troubled


def _lag_of(
    warehouse: Warehouse, assignment: Assignment, position: FeedPosition | None, notice: Notice | None
) -> tuple[int, float]:
    """Return how many versions the sink lacks, and the time of the first. For one or none, the notice says it all."""
    if notice and position and not position.in_snapshot:
        missing = range(position.version, int(min(assignment.end, notice.version + 1)))
        if position.version >= notice.version:
            return len(missing), notice.committed_at / 1000
        log = warehouse.open_table(assignment.entry).log
    else:
        log = warehouse.open_table(assignment.entry).log
        missing = _missing_versions(log, assignment, position)
    return len(missing), log.commit(missing[0]).timestamp / 1000 if missing else 0


def _missing_versions(log: Log, assignment: Assignment, position: FeedPosition | None) -> range:
    """Return the versions that the sink lacks. An unfinished snapshot counts as one version."""
    versions = log.versions()
    first = position.version if position else versions.start
    if position and position.in_snapshot:
        first = min(max(first, versions.start), versions[-1])
    return range(first, int(min(assignment.end, versions.stop)))


def _columns_of(fault: Fault) -> dict[str, Any]:
    return {"state": State.BLOCKED if fault.blocks else State.RETRYING, "reason": fault.reason, "remedy": fault.remedy}
