"""Turning the histories of a source's tables on and off, as the config says."""

import contextlib
import logging
import time

from tailrace.base.log_fields import TableName
from tailrace.base.thread_pools import in_order
from tailrace.catalog.source_progress import SourceCheckpoint
from tailrace.config.sources import SourceConfig
from tailrace.stream.source_stamps import SourceStamp
from tailrace_sinks.mirror.table_set import TableSet
from tailrace_sinks.mirror.table_writer import TableWriter

logger = logging.getLogger(__name__)

_THREADS = 8


class HistorySwitch:
    """A history is turned on or off by a commit that changes no row of its table, at a moment when none is pending.

    Turning it on records the rows that the table has, so the source is not read. A table that does not follow the log
    is left to its next snapshot.
    """

    def __init__(self, tables: TableSet) -> None:
        self._set = tables
        self._config: SourceConfig | None = None

    def due(self) -> list[TableWriter]:
        tables = self._set
        config = tables.config
        writers = tables.unsettled_writers() if config is self._config else tables.tables.values()
        due = [table for table in writers if tables.states.applies_log(table.name) and _is_due(config, table)]
        self._config = None if due else config
        return due

    def run_due(self, reached: SourceCheckpoint, timestamp: int) -> None:
        """Call this when the tables have committed all that the stream has carried."""
        tables = self._set
        if not (due := self.due()):
            return
        tables.progress.require_token()
        tables.unsettled.update(table.name for table in due)

        def switch(table: TableWriter) -> None:
            table.recorder.follow_config(tables.config, table.name)
            # The stream's time is no bound for a table that is ahead of the stream.
            is_known = reached.complete_at and (table.stands_at(reached.position) or not table.recorder.is_on)
            table.settle_history(SourceStamp.found_at(reached.complete_at if is_known else time.time()), timestamp)

        with contextlib.closing(in_order(switch, due, _THREADS)) as outcomes:
            for table, outcome in outcomes:
                with tables.isolating_errors(table.name):
                    outcome.result()
                    state = "on" if table.recorder.is_on else "off"
                    logger.info("%s: its history is %s", TableName(tables.source, table.name), state)


def _is_due(config: SourceConfig, table: TableWriter) -> bool:
    recorder = table.recorder
    if recorder.is_on != config.keeps_history(table.name, recorder.section):
        return True
    return recorder.is_on and not table.incremental and not recorder.is_level(table.snapshot)
