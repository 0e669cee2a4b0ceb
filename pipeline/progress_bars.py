"""Progress bars for snapshots and for catching up. They show only on a terminal."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from pipeline.output import printable
from tailrace.changes import (
    UPDATE_BEFORE,
    ChangeBatch,
    Message,
    RowChanges,
    SnapshotRows,
    SnapshotStart,
)


class ProgressBars:
    """One bar for each source, which shows what that source is busy with."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.completed:,.0f} rows")
        self._progress = Progress(
            *columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
        )
        self._bars: dict[str, tuple[str, TaskID]] = {}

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
        match message:
            case SnapshotStart(table):
                self._bar(source, f"Reading {source}.{table.name}", message.estimated_rows or None)
            case SnapshotRows(table):
                self._progress.advance(self._bar(source, f"Reading {source}.{table}"), len(message.rows))
            case ChangeBatch(events):
                changes = (int((e.operations != UPDATE_BEFORE).sum()) for e in events if isinstance(e, RowChanges))
                self._progress.advance(self._bar(source, f"Following the log of {source}"), sum(changes))

    def _bar(self, source: str, label: str, total: int | None = None) -> TaskID:
        shown = self._bars.get(source)
        if shown is None or shown[0] != label:
            if shown:
                self._progress.remove_task(shown[1])
            self._bars[source] = label, self._progress.add_task(printable(label), total=total)
        return self._bars[source][1]
