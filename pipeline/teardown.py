"""Leaving a source as it was found. The tables stay; a later sync joins the log afresh and re-reads them."""

import contextlib

from pipeline.lease import lease
from pipeline.sources import open_source
from sinks.binlog.states import TableStates
from tailrace.errors import TailraceError, UsageError
from tailrace.progress import SourceProgress
from tailrace.warehouse import Warehouse


def tear_down(warehouse: Warehouse, name: str) -> list[str]:
    """Return what was removed from the server."""
    config = warehouse.config
    if name not in config.sources:
        raise UsageError(f"The config has no source {name}.", f"Name one of: {', '.join(config.sources)}.")
    with lease(config, name) as acquired, contextlib.closing(open_source(config, name, warehouse.id)) as source:
        if not acquired:
            raise TailraceError(f"Another process is mirroring {name}.", "Stop it first.")
        removed = source.teardown()
        progress = SourceProgress(warehouse.catalog, name)
        states = TableStates(progress, name)
        for table in states.names():
            states.await_reading(table, "the source was torn down")
        progress.save_checkpoint(None)
        progress.save_fault(None)
    return removed
