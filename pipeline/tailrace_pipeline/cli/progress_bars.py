"""Progress bars for snapshots and for catching up. They show only on a terminal."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from tailrace.stream.messages import (
    UPDATE_BEFORE,
    ChangeBatch,
    IncrementalEnd,
    IncrementalStart,
    Message,
    RowChanges,
    SmallTables,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    VerifyPart,
)
from tailrace_pipeline.runtime.printable import printable

_Subject = tuple[str, str | None]
"""What one bar is about: a source with one of its tables, or with None for the source's log."""
_SMALL_TABLES = ""
"""In place of a table: the bar that counts the small tables of a source."""


class ProgressBars:
    def __init__(self) -> None:
        console = Console(stderr=True)
        count = TextColumn("{task.completed:,.0f} {task.fields[unit]}")
        columns = TextColumn("{task.description}", markup=False), BarColumn(), count
        self._progress = Progress(
            *columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
        )
        self._bars: dict[_Subject, TaskID] = {}

    def __enter__(self) -> Self:
        if not self._progress.disable:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def watch(self, source: str, message: Message) -> None:
        if self._progress.disable:
            return
        verb, part = ("Comparing", message.part) if isinstance(message, VerifyPart) else ("Reading", message)
        match part:
            case SnapshotStart(table) | IncrementalStart(table):
                self._remove((source, _SMALL_TABLES))
                self._remove((source, table.name))
                self._bar((source, table.name), f"{verb} {source}.{table.name}", part.estimated_rows or None)
            case SnapshotRows(name):
                self._progress.advance(self._bar((source, name), f"{verb} {source}.{name}"), len(part.rows))
            case SnapshotEnd(name) | IncrementalEnd(name):
                self._remove((source, name))
            case SmallTables(tables, waiting):
                bar = self._bar(
                    (source, _SMALL_TABLES), f"Reading the tables of {source}", len(tables) + waiting, "tables"
                )
                self._progress.advance(bar, len(tables))
                if not waiting:
                    self._remove((source, _SMALL_TABLES))
            case ChangeBatch(events):
                changes = (int((e.operations != UPDATE_BEFORE).sum()) for e in events if isinstance(e, RowChanges))
                self._progress.advance(self._bar((source, None), f"Following the log of {source}"), sum(changes))

    def _bar(self, subject: _Subject, label: str, total: int | None = None, unit: str = "rows") -> TaskID:
        if subject not in self._bars:
            self._bars[subject] = self._progress.add_task(printable(label), total=total, unit=unit)
        return self._bars[subject]

    def _remove(self, subject: _Subject) -> None:
        if subject in self._bars:
            self._progress.remove_task(self._bars.pop(subject))
