"""Leaving a source as it was found. The tables stay; a later sync joins the log afresh and re-reads them."""

import contextlib

from tailrace.base.cancellation import CancelScope
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import Config
from tailrace.errors import NotFound, TailraceError, UsageError
from tailrace.ownership.generation import GenerationRecord
from tailrace.ownership.leases import source_lease
from tailrace.stream.lifecycle import NeedsSnapshot
from tailrace.stream.reasons import Reason
from tailrace.warehouse.manifest import find_manifest
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.capture.sources import open_source
from tailrace_sinks.mirror.states import TableStates


def tear_down(config: Config, name: str) -> list[str]:
    """Return what was removed from the server and from Kafka."""
    if name not in config.sources:
        raise UsageError(f"The config has no source {name}.", f"Name one of: {', '.join(config.sources)}.")
    if find_manifest(config.warehouse) is None:
        remedy = "Correct `path`: only the warehouse knows which slot is its own."
        raise NotFound(f"There is no warehouse at {config.warehouse.path}.", remedy)
    with (
        Warehouse(config) as warehouse,
        source_lease(warehouse.catalog, name).try_hold(CancelScope()) as acquired,
        contextlib.closing(open_source(config, name, warehouse.id)) as source,
    ):
        if not acquired:
            raise TailraceError(f"Another process is mirroring {name}.", "Stop it first.")
        progress = SourceProgress(warehouse.catalog, name)
        checkpoint = progress.checkpoint()
        removed = source.teardown(checkpoint.identity if checkpoint else None)
        GenerationRecord(warehouse.catalog, name).end()
        states = TableStates(progress)
        for table in states.names():
            states.advance(table, NeedsSnapshot(Reason("the source was torn down")))
        progress.save_checkpoint(None)
        progress.save_fault(None)
        progress.save_processor_fault(None)
        if config.kafka and config.kafka.transport:
            from tailrace_pipeline.transport.kafka.topics import SourceTopics
            from tailrace_pipeline.transport.kafka.writer import erase_state

            topics = SourceTopics(config.kafka, name)
            if erase_state(warehouse, topics):
                removed.append(f"the capture's state from the topic {topics.state}")
    return removed
