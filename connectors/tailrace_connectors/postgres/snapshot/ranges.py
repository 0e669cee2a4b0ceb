"""Copying a chunk's rows, as adjoining ranges of the key that several connections read at once.

The chunk's own connection holds the table's lock, and exports its database snapshot to the others. It walks the index
to find where each range starts, and then reads the last range itself. As all see the same rows, each range ends exactly
where the next one starts, and together they are one chunk with one pair of watermarks.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from tailrace.stream.messages import SourceTable
from tailrace_connectors.postgres.client.copystream import CopyStream
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.rows.copytext import Copied, take_rows
from tailrace_connectors.postgres.snapshot.keyset import ONLY_BY_INDEX, Keyset
from tailrace_connectors.readers import side_by_side
from tailrace_connectors.source import BATCH_BYTES

BEGIN: Final = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '200ms'"
Key = Sequence[str] | None


class Range(NamedTuple):
    parts: list[Copied]
    rows: int
    size: int
    """The bytes of its rows on the wire."""
    has_more: bool


class RangeReader:
    def __init__(self, table: SourceTable, keyset: Keyset, rows: int, size: int) -> None:
        """A range ends after `rows` rows, or is cut off after about `size` bytes."""
        self._table = table
        self._keyset = keyset
        self._rows = rows
        self._size = size

    def read(self, own: Session, others: Sequence[Session], after: Key) -> Range:
        """Read a range over each connection, and return them joined. `own` is in the chunk's transaction."""
        if not others:
            return self._copy(own, after)
        exported = own.rows("SELECT pg_export_snapshot()")[0][0]

        def read(session: Session, start: Key) -> tuple[Key, Range]:
            if session is own:
                return start, self._copy(own, start)
            with transaction(session, f"SET TRANSACTION SNAPSHOT '{exported}'; {ONLY_BY_INDEX}"):
                return start, self._copy(session, start)

        (_, joined), *later = side_by_side([*others, own], read, self._starts(after, len(others)))
        for start, found in later:
            if not joined.parts or joined.parts[-1].last_key != start:  # It was cut off, so a gap would follow.
                break
            joined = Range(
                joined.parts + found.parts, joined.rows + found.rows, joined.size + found.size, found.has_more
            )
        return joined

    def _starts(self, after: Key, later: int) -> Iterator[Key]:
        yield after
        for _ in range(later):
            if (after := self._keyset.key_after(after, self._rows)) is None:
                return
            yield after

    def _copy(self, session: Session, after: Key) -> Range:
        parts: list[Copied] = []
        count = 0
        size = 0
        for query in self._keyset.queries(after):
            stream = CopyStream(session, f"COPY ({query} LIMIT {self._rows - count}) TO STDOUT")
            while not stream.ended and size < self._size:
                stream.fill(min(BATCH_BYTES, self._size))
                if stream.messages.sizes:
                    count = count + len(stream.messages.sizes)
                    size = size + len(stream.messages.data)
                    parts.append(take_rows(stream.messages, self._table, self._keyset.columns))
            if count == self._rows or size >= self._size:
                return Range(parts, count, size, has_more=True)
        return Range(parts, count, size, has_more=False)


@contextlib.contextmanager
def transaction(session: Session, first: str) -> Iterator[Session]:
    """Open a transaction that only reads and does not wait long for locks, and run `first` in the same round trip."""
    try:
        session.rows(f"{BEGIN}; {first}")
        yield session
    finally:
        if session.is_copying:
            session.close()  # The one sure way to stop a COPY.
        if not session.closed:
            session.rows("ROLLBACK")
