"""The gauges that a source's capture exports: the source's state in the catalog, and its server's log retention.

The capture also exports the processor's freshness and lag, so that they are still there when no processor runs.
"""

import contextlib
import time
from collections.abc import Iterator

from tailrace.catalog.source_progress import SourceCheckpoint
from tailrace.stream.lifecycle import State
from tailrace_connectors.source import BinlogRetention, SlotRetention
from tailrace_pipeline.capture.sources import open_source
from tailrace_pipeline.monitoring.polling import Gauge, Sample
from tailrace_pipeline.status.sources import SourceStatus
from tailrace_pipeline.tasks.source_task import SourceTask

APPLIED = Gauge("tailrace_applied_timestamp_seconds", "Source time that a table is complete up to")
TABLE_STATE = Gauge("tailrace_table_state", "1 for a table's current state")
SOURCE_STATE = Gauge("tailrace_source_state", "1 for a source's current state")
CHECKPOINT = Gauge("tailrace_checkpoint_timestamp_seconds", "Source time of the saved capture position")
ROWS_READ = Gauge("tailrace_snapshot_rows_read", "Rows read so far by a snapshot or re-read under way")
ROWS_ESTIMATED = Gauge("tailrace_snapshot_rows_estimated", "The source's estimate of the rows in that table")
CONSUMER_LAG = Gauge("tailrace_consumer_lag_records", "Kafka records that are not yet in the tables")
POLLED = Gauge("tailrace_source_poll_timestamp_seconds", "Last good poll of the slot or binlog")
SLOT_RETAINED = Gauge("tailrace_slot_retained_bytes", "WAL that the slot holds")
SLOT_HEADROOM = Gauge("tailrace_slot_headroom_bytes", "WAL that can be written before the slot is lost")
SLOT_LOST = Gauge("tailrace_slot_lost", "1 if the slot is invalidated or missing")
BINLOG_RETENTION = Gauge("tailrace_binlog_retention_seconds", "How long the server keeps binlogs")
BINLOG_HEADROOM = Gauge("tailrace_binlog_headroom_seconds", "Retention less the age of the capture position")

_SOURCE_STATES = [state for state in State if state is not State.SNAPSHOTTING]


class SourceGauges:
    def __init__(self, task: SourceTask) -> None:
        self._task = task
        self._name = task.name
        self._checkpoint: SourceCheckpoint | None = None

    def from_catalog(self) -> Iterator[Sample]:
        source = self._name
        sent = self._task.producer.sent
        found = SourceStatus(self._task.warehouse, source)
        self._checkpoint = found.checkpoint
        yield from SOURCE_STATE.among(found.own.state, _SOURCE_STATES, source=source)
        yield from CHECKPOINT.at(self._captured_at(), source=source)
        if sent:
            applied = sent.generation.cursor_at(found.checkpoint).sequence
            yield from CONSUMER_LAG.at(max(sent.sequence - applied, 0), source=source)
        for table, (status, complete_at, snapshot) in found.tables().items():
            yield from TABLE_STATE.among(status.state, State, source=source, table=table)
            yield from APPLIED.at(complete_at, source=source, table=table)
            if status.state is State.SNAPSHOTTING and snapshot:
                yield from ROWS_READ.at(snapshot.rows_read, source=source, table=table)
                yield from ROWS_ESTIMATED.at(snapshot.rows_estimated, source=source, table=table)

    def from_server(self) -> Iterator[Sample]:
        """Ask the source's server about its log retention, over a connection that lasts only for this poll."""
        warehouse = self._task.warehouse
        name = self._name
        has_started = self._checkpoint is not None
        with contextlib.closing(open_source(warehouse.config, name, warehouse.id, self._task.tls)) as source:
            retention = source.retention()
        match retention:
            case SlotRetention():
                yield from SLOT_RETAINED.at(retention.retained_bytes, source=name)
                yield from SLOT_HEADROOM.at(retention.headroom_bytes, source=name)
                yield from SLOT_LOST.at(retention.is_lost and has_started, source=name)
            case BinlogRetention(seconds, now) if seconds is not None:
                yield from BINLOG_RETENTION.at(seconds, source=name)
                if captured_at := self._captured_at():
                    yield from BINLOG_HEADROOM.at(seconds - max(now - captured_at, 0), source=name)
        yield from POLLED.at(time.time(), source=name)

    def _captured_at(self) -> float | None:
        """Return the source's time up to which its log is safely stored, either in the tables or in Kafka."""
        saved = (self._checkpoint, self._task.producer.sent)
        return max((it.complete_at for it in saved if it and it.complete_at), default=None)
