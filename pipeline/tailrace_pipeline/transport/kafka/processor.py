"""The process role: a member of the consumer group, with a thread for each source that the group gives it."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from aiokafka.errors import KafkaError

from tailrace.base import liveness, metrics
from tailrace.base.cancellation import CancelScope
from tailrace.base.timers import Deadline
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.kafka import KafkaConfig
from tailrace.errors import KafkaRefused, KafkaUnreachable, StorageError, TailraceError
from tailrace.ownership.generation import GenerationRecord
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.runtime.health import Component, ComponentState, report, run_child
from tailrace_pipeline.runtime.roles import Role
from tailrace_pipeline.runtime.supervisor import in_background, keep_trying, unless_stopped
from tailrace_pipeline.transport.kafka.applier import apply_topic
from tailrace_pipeline.transport.kafka.faust_app import ProcessApp
from tailrace_pipeline.transport.kafka.faust_internals import BareApp
from tailrace_pipeline.transport.kafka.partition_buffer import PartitionBuffer
from tailrace_pipeline.transport.kafka.state_topic import read_records
from tailrace_pipeline.transport.kafka.topics import SourceTopics

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_PROBE_SECONDS = 10.0
_LEAVE_SECONDS = 3.0


def process(warehouse: Warehouse, config: KafkaConfig, stop: CancelScope) -> None:
    """Apply the sources that the consumer group gives this process, until stopped."""
    for library in ("faust", "mode", "aiokafka", "asyncio", ProcessApp.__module__, BareApp.__module__):
        # Silence these libraries. They log a traceback for every attempt to reconnect, and may quote messages.
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    sources = [SourceTopics(config, name) for name in warehouse.config.sources]

    def prepare() -> None:
        for topics in sources:
            topics.ensure()
            topics.inspect(topics.stream)
            topics.inspect(topics.state)
            read_records(topics, warehouse.id)

    unless_stopped(prepare, stop)
    if not stop.is_set():
        asyncio.run(_Processor(warehouse, config, sources).serve(stop))


class _Processor:
    def __init__(self, warehouse: Warehouse, config: KafkaConfig, sources: list[SourceTopics]) -> None:
        self._warehouse = warehouse
        self._config = config
        self._sources = {topics.stream: topics for topics in sources}
        self._buffers: dict[str, PartitionBuffer] = {}
        self._threads: list[threading.Thread] = []
        self._revoked = CancelScope()
        self._is_leaving = False
        self._failure: BaseException | None = None
        self._has_joined = False

    async def serve(self, stop: CancelScope) -> None:
        # The group's name includes the warehouse's id, so that another warehouse with the same prefix cannot take our
        # partitions.
        group = f"{self._config.topic_prefix}.process.{self._warehouse.id[:12]}"
        app = ProcessApp(self._config, group, list(self._sources), self._buffers)
        self._app = app
        app.on_partitions_assigned.connect(self._on_assigned)
        app.on_partitions_revoked.connect(self._on_revoked)
        starting = asyncio.ensure_future(app.start())
        try:
            await self._watch(starting, stop)
        except (KafkaError, OSError) as error:
            kind = KafkaRefused if "Auth" in type(error).__name__ else KafkaUnreachable
            raise kind(f"Kafka at {self._config.bootstrap_servers}: {error}") from error
        finally:
            self._is_leaving = True
            await self._release()
            with liveness.waiting(_LEAVE_SECONDS):
                await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=_LEAVE_SECONDS)

    async def _watch(self, starting: asyncio.Future[None], stop: CancelScope) -> None:
        """Wait for a stop or a failure. aiokafka waits silently for a dead broker, so probe the broker now and then."""
        cluster = next(iter(self._sources.values())).cluster
        probe = None
        next_probe = Deadline(_PROBE_SECONDS)
        while not stop.is_set():
            if starting.done():
                starting.result()
            if failure := self._failure or self._app.crash_reason:
                raise failure
            if self._has_joined:
                report(ComponentState.WORKING)
            if probe and probe.done():
                probe.result()
                probe = None
                next_probe.restart()
            elif probe is None and next_probe.has_passed:
                probe = in_background(cluster.partition_counts)
            with liveness.waiting(_POLL_SECONDS):
                await asyncio.sleep(_POLL_SECONDS)

    async def _on_assigned(self, _: object, assigned: Iterable[Any], **__: object) -> None:
        await self._release()
        if self._is_leaving:
            return
        self._revoked = CancelScope()
        self._has_joined = True
        topics = sorted({partition.topic for partition in assigned})
        logger.info("Processing %s", ", ".join(self._sources[topic].source for topic in topics) or "nothing; standby")
        for topic in topics:
            buffer = PartitionBuffer(partial(self._app.commit_offset, topic))
            self._buffers[topic] = buffer
            apply = partial(self._apply, self._sources[topic], buffer, self._revoked)
            component = Component(Role.PROCESS, self._sources[topic].source, state=ComponentState.WORKING)
            self._threads.append(threading.Thread(target=run_child(component, apply), name=topic, daemon=True))
            self._threads[-1].start()

    async def _on_revoked(self, *_: object, **__: object) -> None:
        await self._release()

    async def _release(self) -> None:
        """Stop the appliers, and wait while each commits its whole transactions."""
        self._revoked.set()
        while any(thread.is_alive() for thread in self._threads):
            await asyncio.sleep(_POLL_SECONDS / 5)
            liveness.tick()  # Each applier is watched under its own name.
        self._threads.clear()
        self._buffers.clear()

    def _apply(self, topics: SourceTopics, buffer: PartitionBuffer, revoked: CancelScope) -> None:
        name = topics.source
        try:
            while not revoked.is_set():
                try:
                    keep_trying(
                        name, partial(apply_topic, self._warehouse, name, topics.stream, buffer, revoked), revoked
                    )
                except TailraceError as error:
                    logger.error("%s is blocked: %s", name, error)
                    metrics.count_error(error)
                    report(ComponentState.STOPPED, error)
                    buffer.pause()
                    self._stay_blocked(name, error, revoked)
            buffer.await_commit()
        except BaseException as failure:
            self._failure = failure

    def _stay_blocked(self, name: str, error: TailraceError, revoked: CancelScope) -> None:
        """Wait for a new stream generation, and keep the fault recorded meanwhile.

        A `sync` clears the fault to learn whether it still applies, so it is saved again whenever it is missing.
        """
        record = GenerationRecord(self._warehouse.catalog, name)
        progress = SourceProgress(self._warehouse.catalog, name)
        generation = record.current()
        while not revoked.wait(1) and record.poll() == generation:
            with contextlib.suppress(StorageError):
                if progress.processor_fault() is None:
                    progress.save_processor_fault(error)
