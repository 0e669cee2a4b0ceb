"""Blocking snapshots of many small InnoDB tables, over several connections.

A group of tables shares one read view and its watermarks, so each table costs one round trip, its SELECT. The server's
statistics say which tables look small. One that is not, or that gives any trouble, is passed over. Its own snapshot
then waits for it, or says what is wrong.
"""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

from tailrace.stream.messages import SnapshotEnd, SnapshotRows, SnapshotStart, SourceTable, WholeTable
from tailrace.stream.positions import Position
from tailrace_connectors.mysql.client.session import Session, StatementFailed
from tailrace_connectors.mysql.client.wire import DECODING_ERRORS
from tailrace_connectors.mysql.rows import resultset
from tailrace_connectors.mysql.schema.table import Table
from tailrace_connectors.mysql.snapshot.locking import LOCK_WAIT_SECONDS, readable_table
from tailrace_connectors.mysql.snapshot.read_views import ReadViews, select_from
from tailrace_connectors.mysql.snapshot.selection import Selection
from tailrace_connectors.readers import Readers, in_groups, side_by_side
from tailrace_connectors.source import CHUNK_BYTES, PassedOver


class _Group(NamedTuple):
    tables: Sequence[Table]
    watermarks: tuple[Position, Position] | None
    """None if no read view could be opened."""
    read_at: int


def read_small_tables(
    connect: Callable[[], Session],
    tables: Sequence[SourceTable],
    rows: int,
    connections: int,
    on_start: Callable[[SourceTable], object],
) -> Generator[WholeTable | PassedOver]:
    def connect_reader() -> Session:
        session = connect()
        session.rows(f"SET lock_wait_timeout = {LOCK_WAIT_SECONDS}")
        return session

    known = {table.name: table for table in tables}
    with (
        connect_reader() as control,
        connect_reader() as first,
        contextlib.closing(Readers(connect_reader, lambda session: session.is_open)) as readers,
    ):
        views = ReadViews(control, list(known))
        groups = list(_groups(control, views, rows, connections))
        yield from map(PassedOver, known.keys() - {table.name for group in groups for table in group})
        sessions = [first, *readers.take(min(connections, len(groups)) - 1)]

        def opened() -> Iterator[_Group]:
            for group, session in zip(groups, itertools.cycle(sessions), strict=False):
                if not session.is_open:
                    return
                for table in group:
                    on_start(known[table.name])
                watermarks = None
                with contextlib.suppress(StatementFailed):
                    watermarks = views.open(session, group)
                yield _Group(group, watermarks, control.now_in_microseconds())

        def read(session: Session, group: _Group) -> list[WholeTable | PassedOver]:
            found: list[WholeTable | PassedOver] = []
            size = 0
            for table in group.tables:
                if size > CHUNK_BYTES or not session.is_open:  # The statistics were far off.
                    break
                described = table.for_snapshot(known[table.name])
                if group.watermarks and (parts := _select(session, table, described, rows)) is not None:
                    estimate = views.sizes[table.name].rows
                    start = SnapshotStart(
                        described, estimate, position=group.watermarks[0], logs_old_rows=True, read_at=group.read_at
                    )
                    whole = WholeTable(start, parts, SnapshotEnd(table.name, *group.watermarks))
                    found.append(whole)
                    size += whole.size
                else:
                    found.append(PassedOver(table.name))
            if session.is_open:
                session.rows("ROLLBACK")
            return found

        with contextlib.closing(side_by_side(sessions, read, opened())) as results:
            for found in results:
                yield from found


def _groups(control: Session, views: ReadViews, rows: int, connections: int) -> Iterator[list[Table]]:
    """The tables of a group get their watermarks in the same way."""
    kinds = defaultdict(list)
    for name, table in views.listed.items():
        size = views.sizes.get(name)
        looks_small = size and (size.rows or 0) <= rows and size.stored_bytes <= CHUNK_BYTES
        if size and looks_small and table.has_read_views and readable_table(views.catalog, name, table) is table:
            kinds[table.needs_lock(control), bool(table.keys)].append((table, size.stored_bytes))
    for (needs_lock, _), sized in kinds.items():
        # Locking two tables can deadlock with a transaction that writes to both, which the server then rolls back.
        yield from ([table] for table, _ in sized) if needs_lock else in_groups(sized, connections)


def _select(session: Session, table: Table, described: SourceTable, most_rows: int) -> list[SnapshotRows] | None:
    """Return None if the table is not small after all, or cannot be read."""
    selection = Selection(table, described)
    query = f"{select_from(session, table, selection.expressions)} LIMIT {most_rows + 1}"
    parts = []
    size = 0
    try:
        for cells in resultset.stream_cells(session, query, len(selection.expressions), resultset.SILENCE_SECONDS):
            parts.append(selection.rows(cells))
            size += parts[-1].rows.nbytes
            if size > CHUNK_BYTES:
                session.close()  # Hanging up is the only way to stop an answer.
                return None
    except StatementFailed:
        session.close()  # The error may have ended the transaction, and with it the group's read view.
        return None
    except DECODING_ERRORS:
        raise session.lost(f"the rows of {table.name} arrived damaged") from None
    return parts if sum(len(part.rows) for part in parts) <= most_rows else None
