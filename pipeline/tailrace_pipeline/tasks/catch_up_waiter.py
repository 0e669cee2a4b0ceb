"""A `sync` that finds another process mirroring its source, and waits for that one to catch up.

The other process may have another config. So the sync succeeds only if the tables are those that its own config asks
for, from the database that its own url leads to.
"""

import contextlib
import logging

from tailrace.base.log_fields import TableName
from tailrace.catalog.source_progress import SourceProgress
from tailrace.errors import PositionLost, TailraceError
from tailrace.stream.filter_marks import mark_of
from tailrace.stream.hidden_columns import hashed_in, revealed
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import Blocked, SchemaChange
from tailrace.warehouse.signals import DISCOVERY, Signal, Signals
from tailrace.warehouse.warehouse import Warehouse
from tailrace_connectors.source import Source
from tailrace_pipeline.capture.sources import open_source, stored_tables
from tailrace_pipeline.runtime.other_process import OtherProcess
from tailrace_pipeline.status.sources import is_ahead

logger = logging.getLogger(__name__)

_RECOVERY_SECONDS = 20.0
"""This is longer than the other process waits between attempts, so it has time to clear a transient fault."""
_MAX_DISCOVERIES = 3
"""Differences that are still new after this many discoveries come from DDL that ran after the sync began."""
_REMEDY = "Give both processes the same settings for this source, or stop the other one and sync again."


class CatchUpWaiter:
    def __init__(self, warehouse: Warehouse, source: str) -> None:
        logger.info("%s: another process mirrors this source; waiting for it to catch up", source)
        self._warehouse = warehouse
        self._source = source
        self._progress = SourceProgress(warehouse.catalog, source)
        self._signals = Signals(warehouse, source)
        with self._connector() as connector:
            self._goal = connector.head()
            self._differences = self._differences_from(connector)
        self._verified_identity: str | None = None
        self._discovery: list[Signal] = []
        self._discoveries = 0
        self._is_discovered = False
        self._passed_at: float | None = None
        """The source's time when the checkpoint was first seen past the goal."""
        self._daemon = OtherProcess(source, "daemon", warehouse.config.monitoring.stall_timeout, _RECOVERY_SECONDS)

    def close(self) -> None:
        self._signals.withdraw(self._discovery)

    def is_working(self) -> bool:
        """Return whether the other process is free of faults.

        Raise an error if a fault lasts, or it makes no progress.
        """
        fault = self._progress.fault()
        checkpoint = self._progress.checkpoint()
        if not fault and checkpoint and checkpoint.identity != self._verified_identity:
            # A lost position is no problem: the other process recovers by itself, and is always ahead of its
            # checkpoint.
            with self._connector() as connector, contextlib.suppress(PositionLost):
                connector.verify_stream(checkpoint.identity, checkpoint.position)
            self._verified_identity = checkpoint.identity
        self._daemon.observe((checkpoint, self._progress.snapshots()), fault.error() if fault else None)
        return fault is None

    def has_caught_up(self) -> bool:
        if not self._has_discovered():
            return False
        # Read the checkpoint first. A table's stop is saved before the checkpoint passes it, and the table streams
        # again only after a re-read. So a table that then shows as streaming has all that the checkpoint covers.
        checkpoint = self._progress.checkpoint()
        statuses = self._progress.unpaused_statuses()
        if not checkpoint or checkpoint.identity != self._verified_identity:
            return False
        if not checkpoint.position.includes(self._goal) or (checkpoint.point and checkpoint.point.is_held):
            return False
        self._passed_at = self._passed_at or checkpoint.complete_at
        entries = self._warehouse.tables_of_source(self._source)
        for name, status in statuses.items():
            # A table that is re-read over and over may never be seen streaming, so its freshness counts too.
            was_complete = self._passed_at and status.complete_at and status.complete_at > self._passed_at
            is_joining = status.state is State.STREAMING and is_ahead(entries.get(name), checkpoint)
            if (status.state in (State.PENDING, State.SNAPSHOTTING) or is_joining) and not was_complete:
                return False
        for table, status in statuses.items():
            if status.state is State.BLOCKED:
                logger.error("%s is blocked: %s\nFix: %s", TableName(self._source, table), status.reason, status.remedy)
        return True

    def _has_discovered(self) -> bool:
        """Ask the other process for a schema discovery, and return whether that is done.

        Its position alone would not show whether it has seen a new table, or DDL in Postgres. If its tables differ from
        ours in the same way before and after the discovery, the two configs differ, and this raises an error.
        """
        if self._is_discovered:
            return True
        self._discovery = self._discovery or self._signals.ask([DISCOVERY], None)
        if not set(self._discovery).isdisjoint(self._signals.unanswered()):
            return False
        self.close()
        self._discovery = []
        earlier = self._differences
        with self._connector() as connector:
            self._differences = self._differences_from(connector)
        if lasting := earlier & self._differences:
            more = f" It differs in {len(lasting) - 1} more tables." if len(lasting) > 1 else ""
            raise TailraceError(f"Another process mirrors {self._source}, and {min(lasting)}{more}", _REMEDY)
        # A process that has just started drops the tables that it leaves out only with its first schema discovery.
        self._discoveries += 1
        self._is_discovered = not self._differences or self._discoveries == _MAX_DISCOVERIES
        return self._is_discovered

    def _differences_from(self, connector: Source) -> set[str]:
        """How the tables that the other process keeps differ from those that this config asks for."""
        # Read the states first, or a re-read that ends meanwhile would leave its table streaming with older columns.
        statuses = self._progress.statuses()
        streaming = {name for name, it in self._progress.unpaused_statuses().items() if it.state is State.STREAMING}
        known = stored_tables(self._warehouse, self._source)
        found = connector.discover(known)
        differences = set()
        for item in found:
            table = item.table if isinstance(item, SchemaChange) else item
            name = table.table if isinstance(table, Blocked) else table.name
            if name not in statuses:
                differences.add(f"its config leaves out the table {name}.")
            elif name not in streaming:
                continue
            elif isinstance(table, Blocked):
                differences.add(f"it streams the table {name}, which this config cannot: {table.reason}")
            elif name in known and table.schema.names != known[name].schema.names:
                differences.add(f"it keeps other columns of {name} than {', '.join(table.schema.names)}.")
            elif name in known and hashed_in(table) != hashed_in(known[name]):
                differences.add(f"it hashes other columns of {name} than this config does.")
            elif name in known and mark_of(revealed(table)) != mark_of(revealed(known[name])):
                differences.add(f"it chooses the rows of {name} by another `where`.")
        return differences

    def _connector(self) -> contextlib.closing[Source]:
        return contextlib.closing(open_source(self._warehouse.config, self._source, self._warehouse.id))
