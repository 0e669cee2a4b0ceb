"""What workers read for a table's pages: its first rows, and the rows that one commit changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tailrace.delta.cdf.cursor import FeedCursor
from tailrace.delta.files.reader import Reader
from tailrace.sql.engine.context import Context
from tailrace.sql.syntax.names import TableName
from tailrace_pipeline.console.web.grids import PAGE_ROWS, Column, Grid, as_texts, columns_of, shortened, shown_rows
from tailrace_sinks.feed.images import Images, images_of

CHANGES_PER_PAGE = 50
Cells = dict[str, str | None]


def first_rows(name: TableName, context: Context) -> Grid:
    """Return the table's first rows, reading only as many row groups as needed."""
    table = context.warehouse.open_table(context.find_table(name))
    snapshot = table.log.snapshot()
    reader = Reader(table, table.shown(snapshot, snapshot))
    rows: list[tuple[str | None, ...]] = []
    for part in reader.scan():
        rows += shown_rows(part.slice(0, PAGE_ROWS - len(rows)))
        if len(rows) == PAGE_ROWS:
            break
    return Grid(columns_of(reader.schema), rows)


@dataclass(frozen=True)
class ChangedRow:
    before: Cells | None
    after: Cells | None
    changed: frozenset[str]
    """The columns that an update changed. Whole values are compared, even if they are shown shortened."""


@dataclass(frozen=True)
class ChangePage:
    columns: Sequence[Column]
    rows: Sequence[ChangedRow]
    has_more: bool

    @property
    def changed_columns(self) -> set[str]:
        return {name for row in self.rows for name in row.changed}


def changed_rows(name: TableName, version: int, page: int, context: Context) -> ChangePage:
    table = context.warehouse.open_table(context.find_table(name))
    table.log.commit(version)  # If there is no such version, this raises an error that names the existing ones.
    step = FeedCursor(table, version).advance()
    assert step is not None
    skipped = (page - 1) * CHANGES_PER_PAGE
    rows: list[ChangedRow] = []
    for images in images_of(step):
        if skipped < len(images):
            rows += _rows_of(images.slice(skipped, CHANGES_PER_PAGE + 1 - len(rows)))
        skipped = max(skipped - len(images), 0)
        if len(rows) > CHANGES_PER_PAGE:
            break
    columns = {column.name: column for side in (step.before, step.after) for column in columns_of(side.schema)}
    shown = [
        column for name, column in columns.items() if any(name in (r.before or {}) | (r.after or {}) for r in rows)
    ]
    return ChangePage(shown, rows[:CHANGES_PER_PAGE], len(rows) > CHANGES_PER_PAGE)


def _rows_of(images: Images) -> Iterator[ChangedRow]:
    for before, after in zip(_cells(images.before, len(images)), _cells(images.after, len(images)), strict=True):
        changed = frozenset(name for name in after if after[name] != before.get(name)) if before and after else None
        yield ChangedRow(_shortened(before), _shortened(after), changed or frozenset())


def _cells(rows: pa.Table | None, count: int) -> list[Cells | None]:
    if rows is None:
        return [None] * count
    return list(as_texts(rows).to_pylist())


def _shortened(cells: Cells | None) -> Cells | None:
    return cells and {name: shortened(cell) for name, cell in cells.items()}
