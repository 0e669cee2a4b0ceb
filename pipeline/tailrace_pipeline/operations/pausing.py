"""`pause` and `resume`. They write to the catalog and return; a daemon notices within a second or two."""

import logging

from tailrace.catalog.catalog import resolve_name
from tailrace.catalog.pauses import PauseKind, Pauses
from tailrace.catalog.source_progress import SourceProgress
from tailrace.errors import NotFound, UsageError
from tailrace.stream.lifecycle import State
from tailrace.stream.reasons import RESYNC_ASKED
from tailrace.warehouse.restore_pause import is_paused
from tailrace.warehouse.signals import Signals
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.operations.table_names import find_in_stream

logger = logging.getLogger(__name__)

COSTS = {
    PauseKind.TABLE: "Resuming it will re-read it.",
    PauseKind.SOURCE: ("Meanwhile a Postgres slot holds the server's log, and a binlog may expire."),
    PauseKind.SINK: "Meanwhile its tables keep the files that it still needs.",
}


def pause(warehouse: Warehouse, kind: str, name: str, user: str | None = None) -> bool:
    """Return False if it was paused already. `user` is recorded; checking their rights is up to the caller."""
    return Pauses(warehouse.catalog).place(*identify(warehouse, kind, name), user)


def resume(warehouse: Warehouse, kind: str, name: str, user: str | None = None) -> bool:
    """Return False if it was not paused. Also ends the pause that RESTORE makes."""
    kind, name = identify(warehouse, kind, name)
    was_paused = Pauses(warehouse.catalog).lift(kind, name)
    source, _, table = name.partition(".")
    if kind is PauseKind.TABLE and _is_restored(warehouse, source, table):
        signals = Signals(warehouse, source)
        if table not in signals.tables_to_resync():
            signals.ask([table], RESYNC_ASKED)
            was_paused = True
    if was_paused and user:
        logger.info("%s has resumed the %s %s", user, kind, name)
    return was_paused


def identify(warehouse: Warehouse, kind: str | None, name: str) -> tuple[PauseKind, str]:
    """Return the kind and the exact name of what the user means. Without `kind`, the name must be unambiguous."""
    config = warehouse.config
    named = {PauseKind.SOURCE: list(config.sources), PauseKind.SINK: list(config.sinks)}
    if kind is None:
        fitting = [each for each, names in named.items() if name.casefold() in map(str.casefold, names)]
        if len(fitting) > 1:
            raise UsageError(f"{name} is both a source and a sink.", "Add --kind source or --kind sink.")
        if not fitting and "." not in name:
            raise NotFound(f"There is no source or sink {name}.", "See `tailrace status`. A table is SOURCE.TABLE.")
        kind = fitting[0] if fitting else PauseKind.TABLE
    if kind not in list(PauseKind):
        raise UsageError(f"A {kind} cannot be paused.", "Name a table, a source or a sink.")
    if kind != PauseKind.TABLE:
        return PauseKind(kind), resolve_name(name, named[PauseKind(kind)], kind, "`tailrace status`")
    if "." not in name:
        raise UsageError(f"The table {name} is named without its source.", "Write SOURCE.TABLE.")
    return PauseKind.TABLE, ".".join(find_in_stream(warehouse, name))


def _is_restored(warehouse: Warehouse, source: str, table: str) -> bool:
    status = SourceProgress(warehouse.catalog, source).statuses().get(table)
    if status and status.state in (State.STREAMING, State.PENDING):
        # The mirror notices a RESTORE only at its next commit, so look at the table itself.
        entry = warehouse.tables_of_source(source).get(table)
        return entry is not None and is_paused(warehouse.open_table(entry).log.snapshot().metadata)
    return bool(status and status.state is State.PAUSED)
