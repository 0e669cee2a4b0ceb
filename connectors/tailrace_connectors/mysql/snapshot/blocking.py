"""Blocking snapshots: each table is read in one transaction, which `read_views` ties to the binlog."""

from collections.abc import Callable, Generator, Iterator, Sequence

from tailrace.stream.messages import Blocked, SnapshotEnd, SnapshotMessage, SnapshotStart, SourceTable
from tailrace.stream.positions import Position
from tailrace_connectors.mysql.client.session import Session, StatementFailed
from tailrace_connectors.mysql.client.wire import DECODING_ERRORS
from tailrace_connectors.mysql.rows import resultset
from tailrace_connectors.mysql.schema.table import Table
from tailrace_connectors.mysql.snapshot.locking import (
    LOCK_WAIT_SECONDS,
    await_commits,
    readable_table,
    refusal,
    retry_on_lock_timeout,
)
from tailrace_connectors.mysql.snapshot.read_views import ReadViews, select_from
from tailrace_connectors.mysql.snapshot.selection import Selection


def read_tables(
    connect: Callable[[], Session], tables: Sequence[SourceTable], on_start: Callable[[SourceTable], object]
) -> Generator[SnapshotMessage]:
    with connect() as control, connect() as reading:
        snapshots = _Snapshots(control, reading, [table.name for table in tables])
        for table in tables:
            on_start(table)
            yield from snapshots.read(table)


def read_stale_part(connect: Callable[[], Session], table: SourceTable) -> Generator[SnapshotMessage]:
    with connect() as control, connect() as reading:
        yield from _Snapshots(control, reading, [table.name], part_of=table).read(table)


class _Snapshots:
    def __init__(
        self, control: Session, reading: Session, names: list[str], part_of: SourceTable | None = None
    ) -> None:
        """With `part_of`, only that table's stale partitions are read, and only if it is still just as described."""
        self._part_of = part_of
        self._control = control
        self._reading = reading
        self._views = ReadViews(control, names)
        self._catalog = self._views.catalog
        for session in (control, reading):
            session.rows(f"SET lock_wait_timeout = {LOCK_WAIT_SECONDS}")

    def read(self, known: SourceTable) -> Iterator[SnapshotMessage]:
        try:
            yield from self._read(known)
        except StatementFailed as error:
            yield refusal(self._catalog, known.name, error)
        except DECODING_ERRORS:
            raise self._reading.lost(f"the rows of {known.name} arrived damaged") from None
        self._views.release(self._reading)

    def _read(self, known: SourceTable) -> Iterator[SnapshotMessage]:
        await_commits(self._control)
        opened = retry_on_lock_timeout(known.name, lambda: self._open(known.name))
        if not isinstance(opened, tuple):
            yield from [opened] if opened else []
            return
        table, position, high_watermark = opened
        described = self._part_of or table.for_snapshot(known)
        size = self._views.sizes.get(table.name)
        estimate = size.rows if size else None
        read_at = self._control.now_in_microseconds()
        yield SnapshotStart(described, estimate, position=position, logs_old_rows=True, read_at=read_at)
        selection = Selection(table, described)
        stale = self._part_of.stale if self._part_of else None
        query = select_from(self._reading, table, selection.expressions, stale.partitions if stale else ())
        parts = resultset.stream_cells(self._reading, query, len(selection.expressions), resultset.SILENCE_SECONDS)
        yield from map(selection.rows, parts)
        self._views.release(self._reading)
        yield SnapshotEnd(table.name, position, high_watermark)

    def _open(self, name: str) -> tuple[Table, Position, Position] | Blocked | None:
        """Start the transaction, and return the table with its low and high watermark."""
        table = readable_table(self._catalog, name, self._views.listed.pop(name, None) or self._catalog.table(name))
        if isinstance(table, Blocked):
            return table
        if self._part_of and table.compared_with(self._part_of) != self._part_of:
            return None
        return table, *self._views.open(self._reading, [table])
