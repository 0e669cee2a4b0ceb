"""The work on one source that is the same with either transport."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from tailrace.base import waits
from tailrace.base.cancellation import CancelScope
from tailrace.base.retries import is_transient
from tailrace.catalog.pauses import PauseKind
from tailrace.catalog.source_progress import SourceProgress
from tailrace.errors import KafkaFenced, StorageError, TailraceError
from tailrace.ownership.generation import GenerationEnded
from tailrace.ownership.leases import Lease, source_lease
from tailrace.stream.messages import Message
from tailrace.warehouse.signals import Signal, Signals
from tailrace.warehouse.warehouse import Warehouse
from tailrace_connectors.exclusion.exemptions import Exemptions
from tailrace_connectors.filtering.replacements import Replacements
from tailrace_pipeline.capture.capture import Capture
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.capture.snapshot_progress import SnapshotMeter
from tailrace_pipeline.capture.sources import open_source, tls_history
from tailrace_pipeline.capture.wait_recorder import WaitRecorder
from tailrace_pipeline.runtime.pause_watcher import PauseWatcher
from tailrace_pipeline.runtime.run_mode import RunMode
from tailrace_pipeline.runtime.standby import POLL_SECONDS
from tailrace_pipeline.tasks.catch_up_waiter import CatchUpWaiter
from tailrace_pipeline.tasks.refusals import Refusals
from tailrace_pipeline.transport.base import Transport
from tailrace_pipeline.transport.producer_progress import ProducerProgress


class SourceTask:
    """The work on one source. It lasts as long as the process, so each call is given the scope that cancels it."""

    def __init__(self, warehouse: Warehouse, name: str, watch: Callable[[Message], None]) -> None:
        self.warehouse = warehouse
        self.name = name
        self.lease = source_lease(warehouse.catalog, name)
        self.progress = SourceProgress(warehouse.catalog, name)
        self.producer = ProducerProgress()
        self.tls = tls_history(warehouse.storage, name, records=True)
        self.awaited: Sequence[Signal] = ()
        """A catch-up goes on until these signals are answered."""
        self._watch = watch
        self._signals = Signals(warehouse, name)
        self._pauses = PauseWatcher(warehouse.catalog, PauseKind.SOURCE, name)
        self._refusals = Refusals(warehouse.config.sources[name])
        self._capture_scope = CancelScope()

    def capture(self, open_transport: Callable[[], Transport], mode: RunMode, stop: CancelScope) -> None:
        """Run the capture. In a daemon, a pause or a change of options ends it cleanly, and a new one follows."""
        if mode is RunMode.CATCH_UP:
            self._capture(open_transport, mode, stop)
            return
        while not stop.is_set():
            if self._pauses.must_wait():
                stop.wait(POLL_SECONDS)
                continue
            with self._pauses.until_paused(stop) as scope:
                # Set this before the config is read, so that no change to the config is missed.
                self._capture_scope = scope
                self._capture(open_transport, mode, scope)

    def restart_capture(self) -> None:
        """Restart the capture, because the source's options have changed. Any thread may call this."""
        self._capture_scope.set()

    def _capture(self, open_transport: Callable[[], Transport], mode: RunMode, stop: CancelScope) -> None:
        config = self.warehouse.config
        meter = SnapshotMeter(self.progress)
        recorder = WaitRecorder(self.progress)
        exemptions = Exemptions(self.warehouse.storage, self.name, records=True)
        replacements = Replacements(self.warehouse.storage, self.name, records=True)

        def watch(message: Message) -> None:
            meter.watch(message)
            recorder.expire()
            self._watch(message)

        with (
            contextlib.closing(recorder),
            waits.reported_to(recorder.record),
            # Open the transport first, so that it can connect to Kafka while the connector is being imported.
            contextlib.closing(open_transport()) as transport,
            contextlib.closing(
                open_source(config, self.name, self.warehouse.id, self.tls, exemptions, replacements)
            ) as source,
        ):
            stream = StreamEmitter(source, transport, stop, watch)
            self._refusals.watch(stream.state)
            Capture(stream, config.sources[self.name], self.progress, self._signals, mode).run()

    @contextlib.contextmanager
    def saving_fault(self, mode: RunMode, stop: CancelScope) -> Iterator[None]:
        """Save an error in the catalog on its way out, for `status` and for a `sync` that waits for this process."""
        try:
            yield
        except TailraceError as error:
            is_daemon = mode is RunMode.CONTINUOUS
            is_lasting = is_daemon and self._refusals.note(error)
            is_retried = is_transient(error)
            if not ((is_retried and stop.is_set()) or isinstance(error, KafkaFenced | GenerationEnded)):
                with contextlib.suppress(StorageError):
                    self.progress.save_fault(error, is_retried=is_retried and is_daemon, is_lasting=is_lasting)
            raise

    def catch_up(
        self, lease: Lease, run: Callable[[CancelScope], None], stop: CancelScope, *, shared: bool = False
    ) -> None:
        """Call `run` under the lease, or wait until the lease's holder has brought the tables up to now."""
        waiter = None
        with contextlib.ExitStack() as stack:
            while not stop.is_set():
                if self._pauses.must_wait():
                    if self.awaited and (pause := self._pauses.pause):
                        raise pause.error()
                    return
                with lease.try_hold(stop, shared=shared) as scope:
                    if scope:
                        stack.close()
                        run(scope)
                        return
                waiter = waiter or stack.enter_context(contextlib.closing(CatchUpWaiter(self.warehouse, self.name)))
                is_answered = set(self.awaited).isdisjoint(self._signals.unanswered())
                if waiter.is_working() and (is_answered if self.awaited else waiter.has_caught_up()):
                    return
                stop.wait(POLL_SECONDS)
