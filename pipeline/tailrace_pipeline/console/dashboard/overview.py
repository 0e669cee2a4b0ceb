"""The sources and sinks that one user may see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tailrace.catalog.pauses import PauseKind, Pauses
from tailrace.catalog.sink_progress import SinkProgress
from tailrace.config.sources import DatabaseSourceConfig
from tailrace.sql.engine.context import Access, Context
from tailrace.stream.lifecycle import State
from tailrace_pipeline.console.dashboard.signals import SignalStatus, latest_signals
from tailrace_pipeline.console.dashboard.throughput import Chart, Throughput
from tailrace_pipeline.status.report import status_rows

Row = dict[str, Any]
"""One row of `tailrace status`."""


@dataclass(frozen=True)
class TableView:
    status: Row
    chart: Chart | None
    signal: SignalStatus | None
    place: tuple[str, str]
    """Its database and its name in the warehouse."""
    may_steer: bool


@dataclass(frozen=True)
class SourceView:
    name: str
    kind: str | None
    """The kind of source. None if the config no longer has it."""
    can_be_read: bool
    may_pause: bool
    status: Row | None
    """The source's own row of the status. None while it streams."""
    is_paused: bool
    tables: Sequence[TableView]

    @property
    def chart(self) -> Chart:
        return Chart.of_all([table.chart for table in self.tables if table.chart])

    @property
    def lag_seconds(self) -> float | None:
        """Return the largest lag among the tables that stream."""
        streaming = (table.status for table in self.tables if table.status["state"] == State.STREAMING)
        return max((row["lag_seconds"] for row in streaming if row["lag_seconds"] is not None), default=None)


@dataclass(frozen=True)
class SinkView:
    name: str
    kind: str
    status: Row
    troubled: Sequence[Row]
    chart: Chart
    """The rows that it has delivered, at the time of their commits."""


def overview(context: Context, throughput: Throughput) -> tuple[list[SourceView], list[SinkView]]:
    rows = status_rows(context.warehouse)
    rows = rows if context.is_admin else _readable(context, rows)
    sources = dict.fromkeys(row["source"] for row in rows if not row["sink"])
    sinks = (_sink(context, row, rows, throughput) for row in rows if row["sink"] and not row["table"])
    return [_source(context, name, rows, throughput) for name in sources], list(filter(None, sinks))


def _readable(context: Context, rows: Sequence[Row]) -> list[Row]:
    """The reason for the state of a source of many databases may name any of them, so only an admin sees that."""
    databases = set(context.databases())
    many = {name for name, section in context.warehouse.config.sources.items() if section.keeps_databases}
    rows = [row for row in rows if not row["table"] or _place_of(context, row)[0] in databases]
    sources = {None, *(databases - many), *(row["source"] for row in rows if row["table"])}
    hidden = {"reason": None, "remedy": None}
    return [it | hidden if it["source"] in many and not it["table"] else it for it in rows if it["source"] in sources]


def _place_of(context: Context, row: Row) -> tuple[str, str]:
    config = context.warehouse.config.sources.get(row["source"])
    return config.place_of(row["source"], row["table"]) if config else (row["source"], row["table"])


def _source(context: Context, name: str, rows: Sequence[Row], throughput: Throughput) -> SourceView:
    warehouse = context.warehouse
    own = [row for row in rows if row["source"] == name and not row["sink"]]
    entries = warehouse.tables_of_source(name)
    writable = set(context.databases(Access.WRITE))
    is_admin = context.is_admin
    signals = latest_signals(warehouse, name)
    notices = warehouse.notices.read()
    tables = []
    for row in sorted((row for row in own if row["table"]), key=lambda row: row["state"] != State.BLOCKED):
        entry = entries.get(row["table"]) if row["version"] is not None else None
        chart = throughput.chart(entry, row["version"], notices.get(entry.id)) if entry else None
        place = _place_of(context, row)
        tables.append(TableView(row, chart, signals.get(row["table"]), place, is_admin or place[0] in writable))
    config = warehouse.config.sources.get(name)
    is_own_database = not (config and config.keeps_databases)
    return SourceView(
        name,
        config.kind if config else None,
        isinstance(config, DatabaseSourceConfig),
        is_admin or (is_own_database and context.may(name, Access.ADMIN)),
        next((row for row in own if not row["table"]), None),
        Pauses(warehouse.catalog).on(PauseKind.SOURCE, name) is not None,
        tables,
    )


def _sink(context: Context, status: Row, rows: Sequence[Row], throughput: Throughput) -> SinkView | None:
    """Return the sink as this user may see it, or None if it publishes none of their tables.

    The reason for its state may name any table, so only a user with rights on all its tables sees that.
    """
    name = status["sink"]
    warehouse = context.warehouse
    if (config := warehouse.config.sinks.get(name)) is None:
        return None
    if not context.is_admin:
        databases = {it.database for it in warehouse.catalog.tables() if config.selects(it.full_name)}
        rights = [context.may(database, Access.READ) for database in databases]
        if not any(rights):
            return None
        status = status if all(rights) else status | {"reason": None, "remedy": None}
    positions = SinkProgress(warehouse.catalog, name).read().positions
    notices = warehouse.notices.read()
    charts = [
        throughput.chart(entry, at.version - 1, notices.get(entry.id))
        for entry in context.tables()
        if (at := positions.get(entry.id))
    ]
    troubled = [row for row in rows if row["sink"] == name and row["table"]]
    return SinkView(name, config.type, status, troubled, Chart.of_all(charts))
