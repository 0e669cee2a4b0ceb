"""The real capture and tables around a modelled source that keeps writing, with crashes between durable steps."""

import contextlib
import json

import pyarrow as pa
from msgspec.structs import replace

from tailrace.base.cancellation import CancelScope
from tailrace.catalog.source_progress import SourceProgress
from tailrace.stream.messages import ChangeBatch, ChunkEnd, IncrementalStart, SnapshotRows, StreamStart
from tailrace.warehouse.signals import Signals
from tailrace_pipeline.capture.capture import Capture
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.runtime.run_mode import RunMode
from tests.sinks.mirror.model import MirrorRig, after


class Crash(BaseException):
    pass


class ModelSource:
    def __init__(self, model):
        self.model = model
        self.log = {}
        self.writes_left = 0
        self.chunks = 0

    def write(self):
        while self.writes_left and self.model.random.random() < 0.6:
            self.writes_left -= 1
            events = self.model.transaction()
            self.log[self.model.last] = events

    def check(self):
        return []

    def start_stream(self):
        return StreamStart("identity", self.head())

    def verify_stream(self, identity, position):
        pass

    def head(self):
        return after(self.model.last)

    def discover(self, known):
        return [self.model.table]

    def follow(self, tables):
        return []

    def snapshot(self, tables):
        self.write()
        for message in self.model.snapshot():
            yield message
            self.write()

    def begin_incremental_snapshot(self, table, rows):
        self.write()
        return IncrementalStart(table, self.head()) if table.key and len(self.model.rows) > rows else None

    def chunk(self, table, cursor, rows):
        self.write()
        self.chunks += 1
        keyed = sorted((([row[name] for name in table.key], row) for row in self.model.rows), key=lambda pair: pair[0])
        rest = [pair for pair in keyed if cursor is None or pair[0] > json.loads(cursor)]
        self.write()
        high_watermark = self.head()
        for _, row in rest[:rows]:
            yield SnapshotRows("t", pa.RecordBatch.from_pylist([row], table.schema))
        yield ChunkEnd("t", json.dumps(rest[rows - 1][0]) if len(rest) > rows else None, high_watermark)

    def tail(self, position, tables, copied):
        return ModelReader(self, position.next_offset("log"), bool(tables))


class ModelReader:
    def __init__(self, source, number, carries_table):
        self.source = source
        self.number = number
        self.carries_table = carries_table
        self.sent = 0

    def read(self, timeout):
        model = self.source.model
        if self.number > model.last:
            return ChangeBatch([], after(model.last))
        events = self.source.log.get(self.number, []) if self.carries_table else []
        if self.sent < len(events) and model.random.random() < 0.2:
            self.sent += 1
            return ChangeBatch(events[self.sent - 1 : self.sent], None)
        rest = events[self.sent :]
        self.sent = 0
        self.number = self.number + 1
        return ChangeBatch(rest, after(self.number - 1))

    def acknowledge(self, position):
        pass

    def close(self):
        pass


class Simulation(MirrorRig):
    """It is its own transport. `replays` makes it keep the messages as Kafka does, and repeat them after a crash."""

    def __init__(self, home, model, monkeypatch, options="", replays=False):
        super().__init__(home, f"snapshot_chunk_rows = 3\n{options}")
        self.model = model
        self.source = ModelSource(model)
        self.replays = replays
        self.crash_rate = 0.0
        self.messages = []
        self.signals = Signals(self.warehouse, "shop")

        def crashing(save):
            def crash_or_save(*arguments, **key):
                if model.random.random() < self.crash_rate:
                    raise Crash
                save(*arguments, **key)

            return crash_or_save

        for write in ("_replace", "save_position", "save_statuses"):
            monkeypatch.setattr(SourceProgress, write, crashing(getattr(SourceProgress, write)))
        monkeypatch.setattr(SourceProgress, "save_fault", lambda *_: None)
        monkeypatch.setattr("tailrace_pipeline.capture.snapshotter._SLICE_SECONDS", 0)
        monkeypatch.setattr("tailrace_pipeline.capture.scheduler._POLL_SECONDS", 0)

    @property
    def source_config(self):
        return self.warehouse.config.sources["shop"]

    def sync(self, writes=0, crash_rate=0.0):
        self.source.writes_left = writes
        self.crash_rate = crash_rate
        while True:
            with contextlib.suppress(Crash):
                stream = StreamEmitter(self.source, self, CancelScope(), lambda _: None)
                Capture(stream, self.source_config, self.progress, self.signals, RunMode.CATCH_UP).run()
                break
            self._recover()
        self.source.writes_left = 0
        self.crash_rate = 0.0

    def verify(self, writes=0):
        (signal,) = self.signals.ask(["t"], None)
        self.sync(writes)
        return self.signals.verify_result(signal)

    def stream_state(self):
        state = self.mirror.stream_state()
        return replace(state, tables=dict(state.tables))

    def offer(self, message):
        self.messages.append(message)
        self._surviving(lambda: self.mirror.apply(message, len(self.messages)))
        if self.mirror.is_between_transactions and self.model.random.random() < 0.3:
            self.flush()
        return True

    def flush(self):
        self._surviving(self.commit)
        return True

    def durable_position(self):
        return None

    def _surviving(self, step):
        try:
            step()
        except Crash:
            if not self.replays:
                raise
            self._recover()

    def _recover(self):
        while True:
            with contextlib.suppress(Crash):
                self.restart(may_have_zombie=self.replays)
                done = self.mirror.checkpoint.cursor or 0
                for number, message in enumerate(self.messages[done:] if self.replays else (), done + 1):
                    self.mirror.apply(message, number)
                if self.mirror.is_between_transactions:
                    self.mirror.commit()
                return
