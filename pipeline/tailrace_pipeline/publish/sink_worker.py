"""Publishing events to one sink, for the holder of its lease."""

import logging
import time
from collections.abc import Mapping

from tailrace.base import liveness, metrics
from tailrace.base.cancellation import CancelScope
from tailrace.base.failpoints import failpoint
from tailrace.config.file import Config
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.publish.delivery import Delivery
from tailrace_pipeline.publish.sink_loop import SinkLoop, tables_behind
from tailrace_pipeline.publish.sink_tables import SinkTables
from tailrace_pipeline.runtime.health import ComponentState, report
from tailrace_sinks.feed.sink import EventsRefused, Sink, SinkConfig, SinkContext

logger = logging.getLogger(__name__)


def sink_config(config: Config, name: str) -> SinkConfig:
    section = config.sinks[name]
    assert isinstance(section, SinkConfig), "the registry must name a subclass of SinkConfig"
    return section


def open_sink(warehouse: Warehouse, name: str, previous: Sink | None = None) -> Sink:
    return sink_config(warehouse.config, name).open(SinkContext(name, warehouse.id, warehouse.config.kafka, previous))


class SinkWorker(SinkLoop):
    """The delivery loop. Each pass has four steps:

    1. Open the sink, if this is the first pass or the last one failed, and adopt the progress that it reports. That
       settles whether a delivery which ended in an error or a crash has arrived.
    2. Gather a delivery from the tables, unless one is left over from a failure.
    3. Tell the sink of dropped tables and schema changes, and deliver the rows.
    4. Save the new positions in the catalog.
    """

    def __init__(self, warehouse: Warehouse, name: str, stop: CancelScope, goals: Mapping[str, int] | None) -> None:
        super().__init__(warehouse, name, stop, goals)
        self._tables = SinkTables(warehouse, name, goals)
        self._sink: Sink | None = None
        self._closed_sink: Sink | None = None
        self._is_starting_over = False
        self._pending: list[Delivery] = []
        """The deliveries that were gathered and not yet sent, in the order in which they must go."""

    def _advance(self) -> bool:
        sink = self._sink or self._open_sink()
        self._is_starting_over = False
        if not self._pending:
            self._gather(sink)
        for entry in self._tables.due_drops():
            sink.on_drop(entry)
            self._tables.confirm_drop(entry)
        had_work = bool(self._pending)
        while self._pending and self._sink is sink and not self._stop.is_set():
            if self._notices_erasure() or self._notices_new_lists():
                self._start_over()
                break
            try:
                self._deliver(sink, self._pending[0])
                del self._pending[0]
            except EventsRefused as refusal:
                if refusal.needs_reopening:
                    self._close_sink()
                self._narrow_down(refusal)
            liveness.tick()
            report(ComponentState.WORKING)
        if not self._pending:
            self._note_recovery()
        report(ComponentState.WORKING)
        return had_work

    def _start_over(self) -> None:
        """Forget all that was read and not delivered. Opening the sink again settles where it stands."""
        self._close_sink()
        self._is_starting_over = True
        self._pending = []
        self._tables = SinkTables(self._warehouse, self._name, self._goals)

    def _open_sink(self) -> Sink:
        self._sink = open_sink(self._warehouse, self._name, self._closed_sink)
        if self._tables.adopt(self._sink.progress()):
            self._pending = []
            self._moved_at = time.monotonic()
        return self._sink

    def _close_sink(self) -> None:
        if self._sink:
            self._closed_sink = self._sink
            self._sink = None
            self._closed_sink.close()

    def _gather(self, sink: Sink) -> None:
        usual = Delivery(sink.size_of, sink.max_events, sink.max_bytes)
        retry = Delivery(sink.size_of, 1, sink.max_bytes)
        try:
            self._tables.gather(usual)
            self._tables.gather_retry(retry)
        finally:
            self._pending = [delivery for delivery in (usual, retry) if delivery.positions or delivery.changes]

    def _deliver(self, sink: Sink, delivery: Delivery) -> None:
        """Send the delivery. Each part that succeeds is removed from it, so that a retry does not repeat that part."""
        while delivery.changes:
            try:
                sink.on_schema_change(delivery.changes[0])
            except EventsRefused as refusal:
                refusal.table_ids = [delivery.changes[0].table.id]
                raise
            del delivery.changes[0]
        if delivery.batches:
            sink.deliver(delivery.batches)
            failpoint("sink-delivery")
            logger.debug("sink %s: delivered %s events", self._name, delivery.event_count)
            metrics.SINK_EVENTS.labels(self._name).inc(delivery.event_count)
            delivery.batches = []
        if delivery.positions:
            self._tables.confirm(delivery.positions)
            failpoint("sink-progress")
            self._moved_at = time.monotonic()

    def _narrow_down(self, refusal: EventsRefused) -> None:
        """Halve the refused delivery until it is known which table to block. The others' events still go out."""
        delivery = self._pending[0]
        if not refusal.table_ids and delivery.event_count > 1:
            self._pending[:1] = delivery.halves()
            return
        table_ids = refusal.table_ids or [delivery.batches[0].table.id]
        self._pending = [pending.without(table_ids) for pending in self._pending]
        metrics.count_error(refusal)
        self._tables.refuse(table_ids, refusal)

    def _has_caught_up(self, goals: Mapping[str, int]) -> bool:
        if self._tables.due_drops() or self._is_starting_over:
            return False
        faults = self._tables.faults
        behind = [id_ for id_ in (*tables_behind(goals, self._tables.saved), *faults) if id_ in self._tables]
        self._require_unstuck(behind, faults)
        return not behind
