"""The capture loop: it joins a source's stream, and then carries out the steps that the scheduler picks."""

import itertools
import logging

from tailrace.base import metrics
from tailrace.base.timers import Deadline
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.sources import SourceConfig
from tailrace.errors import PositionLost
from tailrace.stream.lifecycle import InIncrementalSnapshot
from tailrace.stream.messages import RereadRequired, StreamStart
from tailrace.warehouse.signals import Signals
from tailrace_connectors.source import Forking
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.capture.part_reader import PartReader
from tailrace_pipeline.capture.scheduler import MAX_TAIL_SECONDS, Scheduler
from tailrace_pipeline.capture.schema_discovery import DISCOVERY_SECONDS, SchemaDiscovery
from tailrace_pipeline.capture.snapshotter import Snapshotter
from tailrace_pipeline.capture.steps import Chunk, Discover, Finish, Flush, ReadPart, Snapshot, Tail, Verify
from tailrace_pipeline.capture.verify_reader import read_for_verify
from tailrace_pipeline.runtime.health import ComponentState, is_failing, report
from tailrace_pipeline.runtime.run_mode import RunMode

logger = logging.getLogger(__name__)

_MAX_LOSSES_TO_CATCH_UP = 3


class Capture:
    def __init__(
        self, stream: StreamEmitter, config: SourceConfig, progress: SourceProgress, signals: Signals, mode: RunMode
    ) -> None:
        self._stream = stream
        self._source = stream.source
        self._state = stream.state
        self._progress = progress
        self._mode = mode
        self._discovery = SchemaDiscovery(stream, config)
        self._scheduler = Scheduler(stream, self._discovery, config, progress, signals, mode)
        self._snapshotter = Snapshotter(stream, self._scheduler, config)
        self._parts = PartReader(stream, config)

    def run(self) -> None:
        """Run until stopped, or when catching up until all that the source has committed by now is durable.

        If the server no longer has its log from our position, a new stream starts and every table is re-read.
        """
        if problems := self._source.check():
            raise problems[0]
        is_catching_up = self._mode is RunMode.CATCH_UP
        lost = None
        try:
            for losses in itertools.count(1):
                self._join_stream(lost)
                next_join = Deadline(0 if is_catching_up or losses == 1 else DISCOVERY_SECONDS)
                try:
                    return self._follow()
                except PositionLost as error:
                    lost = error
                    if is_catching_up and losses > _MAX_LOSSES_TO_CATCH_UP:
                        raise
                self._stream.close_log()
                if self._stream.stop.wait(next_join.remaining):
                    return None
        finally:
            self._parts.close()
            self._stream.close_log()

    def _follow(self) -> None:
        stream = self._stream
        scheduler = self._scheduler
        scheduler.begin()
        if is_failing() or self._progress.own_fault():
            self._get_past_fault()
        report(ComponentState.WORKING)
        while not stream.stop.is_set():
            next_step = scheduler.next_step()
            self._parts.drop_if_cancelled()
            match next_step:
                case Tail(timeout):
                    stream.release_connections()
                    stream.read_log(timeout)
                case Discover():
                    self._discover()
                    scheduler.note_discovery()
                case Snapshot() as step:
                    self._discovery.follow()
                    self._snapshotter.start(step)
                case Chunk() as step:
                    if not (self._snapshotter.go_on(step) or stream.stop.is_set()):
                        self._discover()  # The table may have been altered or dropped.
                case ReadPart():
                    if not (self._parts.go_on() or stream.stop.is_set()):
                        self._discover()
                case Verify() as step:
                    scheduler.note_verify(step.signal, read_for_verify(stream, self._snapshotter, step))
                case Flush():
                    stream.flush()
                case Finish():
                    logger.info("%s: caught up", self._progress.source)
                    return
        stream.flush()

    def _discover(self) -> None:
        self._discovery.run(self._scheduler.paused_tables())

    def _join_stream(self, lost: PositionLost | None) -> None:
        if self._state.identity is not None:
            try:
                # Verify the stream even after a lost position, because the cause may be that a different server now
                # answers.
                self._source.verify_stream(self._state.identity, self._state.position)
                if lost is None and isinstance(self._source, Forking):
                    for message in self._source.rejoin(self._state):
                        self._stream.send(message)
            except PositionLost as error:
                lost = error
            if lost is None:
                self._require_high_watermarks()
                return
            logger.warning("%s Every table will be re-read.", lost.cause, extra={"kind": lost.kind})
            metrics.count_error(lost)
        start = self._source.start_stream()
        self._stream.send(StreamStart(start.identity, start.position, lost.cause.rstrip(".")) if lost else start)
        self._discovery.note_new_stream()
        self._scheduler.note_new_stream()
        # Flush, so that no position of the old stream is acknowledged to the new one.
        self._stream.flush()

    def _require_high_watermarks(self) -> None:
        """Re-read any table whose chunks hold transactions that the server no longer has.

        A crash or a failover at the source can lose transactions that a chunk saw before the log had delivered them.
        """
        for name, known in list(self._state.tables.items()):
            phase = known.phase
            high_watermark = phase.progress.high_watermark if isinstance(phase, InIncrementalSnapshot) else None
            if high_watermark and not self._source.head().includes(high_watermark):
                self._stream.send(RereadRequired(name, "the server has lost changes that its chunks may hold"))

    def _get_past_fault(self) -> None:
        """Read and flush some of the log, and only then clear the recorded fault.

        A successful connection does not show that the fault is over. The disk may still be full, for example.
        """
        stream = self._stream
        start = self._state.position
        head = self._source.head()
        self._scheduler.poll()
        self._discover()
        while self._state.position == start and not (stream.has_passed(head) or stream.stop.is_set()):
            stream.read_log(MAX_TAIL_SECONDS)
        stream.flush()
        self._progress.save_fault(None)
