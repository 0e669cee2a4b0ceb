"""A table and its history, as the two Delta tables that an erasure must go through."""

from collections.abc import Iterator

from tailrace.delta.log.actions import Body
from tailrace.delta.log.log import Commit
from tailrace.delta.maintenance.inventory import Inventory
from tailrace.delta.maintenance.log_scrubbing import scrub_log, without_bounds, without_conditions
from tailrace.delta.table import DeltaTable
from tailrace.warehouse.history.appending import latest_history
from tailrace.warehouse.history.records import RECORD_FIELD, Record


class Stores:
    def __init__(self, table: DeltaTable) -> None:
        self.recorded: dict[str, int] = {}
        """The history's files that the table's commits name, each with that commit's version."""
        self.history: Inventory | None = None
        self._refresh_history(table)
        self.own = Inventory(table, self._note_record)

    def __iter__(self) -> Iterator[Inventory]:
        return iter(filter(None, [self.own, self.history]))

    def refresh(self) -> None:
        """The table comes last, so that every change in the history is known to the table too."""
        self._refresh_history(self.own.table)
        self.own.refresh()

    def is_named(self, store: Inventory, path: str) -> bool:
        return path in store.named or (store is self.history and path in self.recorded)

    def scrub_logs(self, *, with_conditions: bool) -> None:
        """Drop the bounds of every file that has been replaced or vacuumed. The latter can no longer be searched."""
        self.refresh()
        history = self.history
        # A record that was read after the history was listed may name a file that is new, and not gone.
        known = dict(self.recorded)
        if history:
            history.refresh()
            scrub_log(history.table.log, history.is_gone)

        def has_left_history(path: str) -> bool:
            return path in known and not (history and path in history.originals)

        def scrub_info(info: Body) -> Body:
            if (record := info.get(RECORD_FIELD)) and "adds" in record:
                adds = [without_bounds(has_left_history, body) for body in record["adds"]]
                info = info | {RECORD_FIELD: record | {"adds": adds}}
            return without_conditions(info) if with_conditions else info

        scrub_log(self.own.table.log, self.own.is_gone, scrub_info)

    def _refresh_history(self, table: DeltaTable) -> None:
        history = latest_history(table, table.log.snapshot())
        if history and self.history:
            self.history.refresh()
        elif history:
            self.history = Inventory(history.table)

    def _note_record(self, commit: Commit) -> None:
        if record := Record.of(commit):
            self.recorded |= dict.fromkeys((file.path for file in record.files), commit.version)
