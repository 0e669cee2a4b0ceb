"""Leaving a source as it was found. The tables stay; a later sync joins the log afresh and re-reads them."""

import contextlib
import threading

from pipeline.kafka.lineage import LineageRecord
from pipeline.lease import lease
from pipeline.sources import open_source
from sinks.binlog.states import TableStates
from tailrace.config import Config
from tailrace.errors import NotFound, TailraceError, UsageError
from tailrace.home import find_home
from tailrace.progress import SourceProgress
from tailrace.warehouse import Warehouse


def tear_down(config: Config, name: str) -> list[str]:
    """Return what was removed from the server and from Kafka."""
    if name not in config.sources:
        raise UsageError(f"The config has no source {name}.", f"Name one of: {', '.join(config.sources)}.")
    if find_home(config.warehouse) is None:
        remedy = "Correct `path`: only the warehouse knows which slot is its own."
        raise NotFound(f"There is no warehouse at {config.warehouse.path}.", remedy)
    with (
        Warehouse(config) as warehouse,
        lease(warehouse, name, threading.Event()) as acquired,
        contextlib.closing(open_source(config, name, warehouse.id)) as source,
    ):
        if not acquired:
            raise TailraceError(f"Another process is mirroring {name}.", "Stop it first.")
        removed = source.teardown()
        LineageRecord(warehouse, name).end()
        progress = SourceProgress(warehouse.catalog, name)
        states = TableStates(progress, name)
        for table in states.names():
            states.await_reading(table, "the source was torn down")
        progress.save_checkpoint(None)
        progress.save_fault(None)
        progress.processing.save_fault(None)
        if config.kafka and config.kafka.transport:
            from pipeline.kafka.topics import SourceTopics
            from pipeline.kafka.writer import erase_state

            topics = SourceTopics(config.kafka, name)
            if erase_state(warehouse, topics):
                removed.append(f"the capture's state from the topic {topics.state}")
    return removed
