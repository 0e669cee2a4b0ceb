"""Blocking snapshots of many small tables, under one database snapshot and over several connections.

Each table costs one round trip, its COPY. Only afterwards is a whole group compared with the live catalog, and the rows
of a table that has changed since the snapshot are thrown away. Such a table is passed over, as is any other that gives
trouble. Its own snapshot then waits for it, or says what is wrong.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from tailrace.stream.messages import SnapshotEnd, SnapshotRows, SnapshotStart, SourceTable, WholeTable
from tailrace.stream.positions import Position
from tailrace_connectors.postgres.client.copystream import CopyStream
from tailrace_connectors.postgres.client.failures import SourceBusy, StatementFailed, quoted
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.rows.copytext import take_rows
from tailrace_connectors.postgres.schema.catalog import SourceCatalog
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.tables import TableNotCapturable, define, only_one, source_table
from tailrace_connectors.postgres.server import exact_snapshot, wal
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.snapshot.blocking import WAIT_SECONDS
from tailrace_connectors.postgres.snapshot.ranges import BEGIN, transaction
from tailrace_connectors.postgres.snapshot.row_filter import row_filter
from tailrace_connectors.readers import GROUP_TABLES, Readers, in_groups, side_by_side
from tailrace_connectors.source import BATCH_BYTES, CHUNK_BYTES, PassedOver

# Measuring a table locks it, so those that another session has locked, or waits to lock, are left out.
_SIZES: Final = """
SELECT leaf::int8, pg_table_size(leaf) FROM unnest($1::oid[]) leaf WHERE leaf <> ALL(ARRAY(
    SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL))
"""
_MIN_ROW_BYTES: Final = 28
"""A stored row's header and its pointer."""
_UNLOCKED: Final = "SET LOCAL lock_timeout = '200ms'; SAVEPOINT unlocked"


class _Small(NamedTuple):
    root: Relation
    table: SourceTable
    size: int


def read_small_tables(
    names: Names,
    live: Session,
    readers: Readers[Session],
    tables: Sequence[SourceTable],
    rows: int,
    connections: int,
    would_wait: Callable[[int], bool],
) -> Generator[WholeTable | PassedOver]:
    """`would_wait` tells whether an open transaction holds up a snapshot of so many tables for too long."""
    sizes = _sizes(live, tables)
    if not sizes or would_wait(len(sizes)):
        yield from (PassedOver(table.name) for table in tables)
        return
    with Session(live.login) as frozen, contextlib.closing(readers):
        try:
            offset = exact_snapshot.begin(frozen, names.slot, "The snapshot of the new tables", WAIT_SECONDS)
        except exact_snapshot.MustWait:
            yield from (PassedOver(table.name) for table in tables)
            return
        position = wal.position(offset)
        small = list(_described(SourceCatalog(frozen, names).look_up(sizes), tables, sizes))
        yield from map(PassedOver, {table.name for table in tables} - {it.table.name for it in small})
        groups = list(in_groups([(it, it.size) for it in small], connections, lambda it: len(it.root.leaves)))
        sessions = [frozen, *readers.take(min(connections, len(groups)) - 1)]
        exported, read_at = frozen.rows(f"SELECT pg_export_snapshot(), {wal.CLOCK_IN_SQL}")[0]
        frozen.rows(_UNLOCKED)
        for session in sessions[1:]:
            session.rows(f"{BEGIN}; SET TRANSACTION SNAPSHOT '{exported}'; {_UNLOCKED}")

        def read(session: Session, group: list[_Small]) -> list[tuple[_Small, WholeTable | None]]:
            return list(_read_group(session, group, position, read_at, rows))

        with contextlib.closing(side_by_side(sessions, read, groups)) as results:
            for found in results:
                changed = SourceCatalog(live, names).changed([it.root for it, _ in found])
                for it, whole in found:
                    yield whole if whole and it.root.oid not in changed else PassedOver(it.table.name)


def _sizes(session: Session, tables: Sequence[SourceTable]) -> dict[str, int]:
    """Return the bytes of those tables that take no more than a chunk, and have no more partitions than a group."""
    leaves = {table.name: [leaf.oid for leaf in Definition.of(table).leaves] for table in tables}
    leaves = {name: oids for name, oids in leaves.items() if len(oids) <= GROUP_TABLES}
    found = {}
    with contextlib.suppress(SourceBusy), transaction(session, "SELECT"):
        found = dict(session.rows(_SIZES, [oid for oids in leaves.values() for oid in oids], may_take_long=True))
    measured = {name: [found.get(oid) for oid in oids] for name, oids in leaves.items()}
    totals = {name: sum(filter(None, sizes)) for name, sizes in measured.items() if None not in sizes}
    return {name: size for name, size in totals.items() if size <= CHUNK_BYTES}


def _described(
    found: Mapping[str, list[Relation]], tables: Sequence[SourceTable], sizes: Mapping[str, int]
) -> Iterator[_Small]:
    for wanted in (table for table in tables if table.name in sizes):
        with contextlib.suppress(TableNotCapturable):
            root = only_one(wanted.name, found[wanted.name])
            definition = define(root, Definition.of(wanted).printed_arrays)
            if all(leaf.membership for leaf in root.leaves):
                yield _Small(root, source_table(wanted.name, root, definition), sizes[wanted.name])


def _read_group(
    session: Session, group: Sequence[_Small], position: Position, read_at: int, rows: int
) -> Iterator[tuple[_Small, WholeTable | None]]:
    """It ends early once it has read a chunk's bytes, as compressed values can be far larger than they look."""
    size = 0
    for small in group:
        if session.closed or size > CHUNK_BYTES:
            break
        whole = None
        with contextlib.suppress(SourceBusy, StatementFailed, TableNotCapturable):
            if (parts := _copy(session, small, rows)) is not None:
                is_full = Definition.of(small.table).full_identity
                start = SnapshotStart(
                    small.table, small.root.estimated_rows, position=position, logs_old_rows=is_full, read_at=read_at
                )
                whole = WholeTable(start, parts, SnapshotEnd(small.table.name, position, position))
                size += whole.size
        if session.is_copying:
            session.close()  # The one sure way to stop a COPY.
        elif whole is None:
            session.rows("ROLLBACK TO unlocked")
        yield small, whole
    if not session.closed:
        session.rows("ROLLBACK TO unlocked")


def _copy(session: Session, small: _Small, most_rows: int) -> list[SnapshotRows] | None:
    """Return None if the table is not small after all, or holds an array that needs another type."""
    root, table, stored_bytes = small
    if stored_bytes > most_rows * _MIN_ROW_BYTES and session.rows(
        f"SELECT 1 FROM {root.sql_rows} OFFSET {most_rows} LIMIT 1"
    ):
        return None
    columns = ", ".join(map(quoted, table.schema.names))
    rows = f"{root.sql_rows} WHERE {row_filter(session, root)}"
    stream = CopyStream(session, f"COPY (SELECT {columns} FROM {rows}) TO STDOUT")
    parts = []
    size = 0
    while not stream.ended:
        if size > CHUNK_BYTES:
            return None
        stream.fill(BATCH_BYTES)
        size += len(stream.messages.data)
        if stream.messages.sizes:
            parts.append(take_rows(stream.messages, table))
    return None if any(part.irregular for part in parts) else [part.message for part in parts]
