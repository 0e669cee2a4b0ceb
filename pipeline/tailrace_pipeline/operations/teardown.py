"""Removing what Tailrace keeps on a server. After a source's teardown, a sync joins the log afresh and re-reads."""

import contextlib

from tailrace.base.cancellation import CancelScope
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import Config
from tailrace.errors import NotFound, TailraceError, UsageError
from tailrace.ownership.generation import GenerationRecord
from tailrace.ownership.leases import sink_lease, source_lease
from tailrace.stream.lifecycle import NeedsSnapshot
from tailrace.stream.reasons import Reason
from tailrace.warehouse.manifest import find_manifest
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.capture.sources import open_source
from tailrace_pipeline.publish.copies.preflight import open_session
from tailrace_sinks.feed.postgres.records import Records, records_table
from tailrace_sinks.mirror.states import TableStates


def tear_down(config: Config, name: str) -> list[str]:
    """Return what was removed from the server and from Kafka."""
    known = [*config.sources, *(sink for sink, section in config.sinks.items() if section.keeps_copies)]
    if name not in known:
        raise UsageError(f"The config has no source {name}.", f"Name one of: {', '.join(known)}.")
    if find_manifest(config.warehouse) is None:
        remedy = "Correct `path`: only the warehouse knows which slot is its own."
        raise NotFound(f"There is no warehouse at {config.warehouse.path}.", remedy)
    return _tear_down_source(config, name) if name in config.sources else _tear_down_sink(config, name)


def _tear_down_sink(config: Config, name: str) -> list[str]:
    """A Postgres sink's copies stay, as tables that it no longer knows."""
    with Warehouse(config) as warehouse, sink_lease(warehouse.catalog, name).try_hold(CancelScope()) as acquired:
        if not acquired:
            raise TailraceError(f"Another process is publishing to {name}.", "Stop it first.")
        table = records_table(warehouse.id, name)
        with contextlib.closing(open_session(warehouse, name)) as session:
            return [f"the sink's records, {table}"] if Records(session, table).remove() else []


def _tear_down_source(config: Config, name: str) -> list[str]:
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
