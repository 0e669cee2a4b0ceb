"""Reading only a table's stale partitions, in one transaction.

A table with a key is read like one chunk of an incremental snapshot, so only the writers of those partitions are waited
for. A table without one needs an exact snapshot, as in a blocking snapshot.
"""

import dataclasses
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Final

from tailrace.base import waits
from tailrace.stream.messages import SnapshotEnd, SnapshotMessage, SnapshotStart, SourceTable
from tailrace.stream.positions import Position
from tailrace_connectors.postgres.client.copystream import CopyStream
from tailrace_connectors.postgres.client.failures import UNDEFINED_TABLE, SourceBusy, StatementFailed, quoted
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.rows.copytext import take_rows
from tailrace_connectors.postgres.schema.catalog import SourceCatalog
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.schema.differ import SchemaDiffer
from tailrace_connectors.postgres.schema.discovery import Discovery
from tailrace_connectors.postgres.schema.publication import Publication
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.tables import TableNotCapturable
from tailrace_connectors.postgres.server import blockers, exact_snapshot, wal, writers
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.snapshot.blocking import WAIT_SECONDS, unreadable
from tailrace_connectors.postgres.snapshot.row_filter import row_filter
from tailrace_connectors.source import BATCH_BYTES

_WRITER_TIMEOUT: Final = 0.25
_CONSTRAINTS: Final = "SELECT coalesce(pg_get_partition_constraintdef(leaf), 'true') FROM unnest($1::oid[]) leaf"


class StalePartReader:
    def __init__(
        self,
        names: Names,
        session: Callable[[], Session],
        discovery: Discovery,
        differ: SchemaDiffer,
        emitted: writers.EmittedTransactions,
    ) -> None:
        self._names = names
        self._session = session
        self._discovery = discovery
        self._differ = differ
        self._emitted = emitted
        self._awaited: dict[str, tuple[SourceTable, set[int]]] = {}
        """By name, the table as of the last attempt, and the transactions that must end before it can be read."""

    def read(self, table: SourceTable) -> Generator[SnapshotMessage]:
        try:
            yield from self._read(table)
        except SourceBusy:
            return
        except TableNotCapturable as problem:
            yield problem.blocking(table.name)
        except StatementFailed as failure:
            if failure.sqlstate not in UNDEFINED_TABLE:
                yield unreadable(table.name, failure)

    def _read(self, table: SourceTable) -> Iterator[SnapshotMessage]:
        assert table.stale
        live = self._session()
        catalog = SourceCatalog(live, self._names)
        oid = Definition.of(table).oid
        root = catalog.read([oid]).get(oid)
        if root is None or not self._differ.is_as_described(root, table):
            return
        leaves = [leaf for leaf in root.leaves if str(leaf.oid) in table.stale.partitions]
        if not all(leaf.membership for leaf in leaves):
            Publication(live, self._names).add(root)  # Schema discovery must first take that in.
            return
        part = dataclasses.replace(root, partitions=leaves)
        with Session(live.login) as frozen:
            if not (watermarks := self._begin(frozen, table, [leaf.oid for leaf in leaves])):
                return
            frozen.rows("SET LOCAL lock_timeout = '200ms'")
            sources = _sources(frozen, part)
            # A snapshot does not hide a TRUNCATE or a rewrite that came before the lock.
            if not catalog.has_same_version(root):
                return
            position, high_watermark = watermarks
            yield SnapshotStart(table, part.estimated_rows, position=position, read_at=wal.clock(frozen))
            columns = ", ".join(map(quoted, table.schema.names))
            for source in sources:
                stream = CopyStream(frozen, f"COPY (SELECT {columns} FROM {source}) TO STDOUT")
                while not stream.ended:
                    stream.fill(BATCH_BYTES)
                    if stream.messages.sizes:
                        copied = take_rows(stream.messages, table)
                        if copied.irregular:  # Schema discovery then has the whole table re-read.
                            self._differ.note_irregular_arrays(root, copied.irregular)
                            self._discovery.forget_answers()
                            return
                        yield copied.message
        yield SnapshotEnd(table.name, position, high_watermark)

    def _begin(self, frozen: Session, table: SourceTable, leaves: Sequence[int]) -> tuple[Position, Position] | None:
        """Begin the transaction, and return its low and high watermark. Return None if a writer must end first."""
        live = self._session()
        work = f"The read of a partition of {table.name}"
        is_exact = bool(leaves) and not table.key
        if leaves and self._must_wait(table, leaves, work):
            return None
        if is_exact:
            try:
                position = wal.position(exact_snapshot.begin(frozen, self._names.slot, work, WAIT_SECONDS))
            except exact_snapshot.MustWait:
                # The log is not read during that wait, so it is not tried again before these have ended.
                self._awaited[table.name] = table, writers.open_writers(live)
                return None
            return position, position
        frozen.rows("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT")
        end = wal.reachable(live, live.login, self._names.slot, wal.inserted(live))
        return Position(), wal.position(max(end.offset, self._emitted.offset))

    def _must_wait(self, table: SourceTable, leaves: Sequence[int], work: str) -> bool:
        """Whether a snapshot could still miss rows that the log lacks, or that the stream has already passed over."""
        live = self._session()
        earlier, awaited = self._awaited.pop(table.name, (None, set[int]()))
        was_waiting = bool(awaited)
        if table.key:
            awaited = awaited if earlier == table else writers.writers_of(live, leaves)
            awaited = writers.still_writing(live, leaves, awaited | self._emitted.invisible(live), _WRITER_TIMEOUT)
        else:
            awaited &= writers.open_writers(live)
        if awaited or was_waiting:
            waits.report(blockers.for_writer(live, work, awaited) if awaited else None)
        if awaited:
            self._awaited[table.name] = table, awaited
        return bool(awaited)


def _sources(session: Session, part: Relation) -> list[str]:
    """Lock the partitions, and return what to select their rows from.

    A role with no grant on a partition reads it through the table. The server then leaves out the other partitions by
    their bounds, which it cannot do for a hash.
    """
    direct = [leaf for leaf in part.leaves if leaf.readable and leaf.schema_usable and not leaf.rows_hidden]
    selections = [(leaf.sql_rows, "true") for leaf in direct]
    if others := list({leaf.oid for leaf in part.leaves} - {leaf.oid for leaf in direct}):
        selections.append((part.sql_rows, " OR ".join(f"({sql})" for (sql,) in session.rows(_CONSTRAINTS, others))))
    for rows, condition in selections:
        session.rows(f"SELECT FROM {rows} WHERE {condition} LIMIT 0")
    published = row_filter(session, part)
    return [f"{rows} WHERE ({condition}) AND {published}" for rows, condition in selections]
