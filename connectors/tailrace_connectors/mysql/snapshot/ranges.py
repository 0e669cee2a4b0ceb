"""Selecting a chunk's rows, as adjoining ranges of the key that several connections read at once.

The chunk's own connection holds the table's metadata lock. It walks the index to find where each range ends, and then
reads the last range itself. Each range has a read view of its own, but all of them open after the chunk's low watermark
and before its high one.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailrace.stream.messages import SnapshotRows
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.rows.resultset import stream_cells
from tailrace_connectors.mysql.snapshot.keyset import Keyset
from tailrace_connectors.mysql.snapshot.selection import Selection
from tailrace_connectors.readers import side_by_side

_FILL = 0.95
"""A range is laid out for this share of its rows, which leaves room for rows that are inserted before it is read."""


class _Bounds(NamedTuple):
    after: str | None
    until: str | None


class Range(NamedTuple):
    parts: list[SnapshotRows]
    cursor: str | None
    """Where the rows go on, or None at the table's end."""


class RangeReader:
    def __init__(self, selection: Selection, keyset: Keyset, rows: int, size: int, silence_seconds: float) -> None:
        """A range is cut off after `rows` rows, or after about `size` bytes."""
        self._selection = selection
        self._keyset = keyset
        self._rows = rows
        self._size = size
        self._silence_seconds = silence_seconds

    def read(self, own: Session, others: Sequence[Session], after: str | None) -> Range:
        """Read a range over each connection, and return them joined. `own` is in the chunk's transaction."""
        if not others:
            return self._select(own, _Bounds(after, None))

        def read(session: Session, bounds: _Bounds) -> tuple[_Bounds, Range]:
            return bounds, self._select(session, bounds)

        joined = Range([], after)
        for bounds, found in list(side_by_side([*others, own], read, self._bounds(own, after, len(others)))):
            if joined.cursor != bounds.after:  # The last range was cut off, so a gap would follow.
                break
            joined = Range(joined.parts + found.parts, found.cursor)
        return joined

    def _bounds(self, session: Session, after: str | None, bounded: int) -> Iterator[_Bounds]:
        keyset = self._keyset
        for _ in range(bounded):
            query = f"{keyset.query(keyset.selected, after, 1)} OFFSET {max(int(_FILL * self._rows) - 1, 0)}"
            until = None
            for cells in stream_cells(session, query, len(keyset.selected), self._silence_seconds):
                until = keyset.cursor([cells.binary(column)[0].as_py() for column in range(len(keyset.selected))])
            if until is None:
                break
            yield _Bounds(after, until)
            after = until
        yield _Bounds(after, None)

    def _select(self, session: Session, bounds: _Bounds) -> Range:
        keyset = self._keyset
        expressions = self._selection.expressions
        selected = [*expressions, *(each for each in keyset.selected if each not in expressions)]
        key_at = [selected.index(expression) for expression in keyset.selected]
        query = keyset.query(selected, bounds.after, self._rows, bounds.until)
        parts = []
        count = 0
        size = 0
        cursor = None
        for cells in stream_cells(session, query, len(selected), self._silence_seconds):
            parts.append(self._selection.rows(cells))
            count = count + cells.rows
            size = size + parts[-1].rows.nbytes
            cursor = keyset.cursor([cells.binary(column)[-1].as_py() for column in key_at])
            if size >= self._size and count < self._rows:
                session.close()  # Hanging up is the only way to stop an answer.
                return Range(parts, cursor)
        return Range(parts, cursor if count == self._rows else bounds.until)
