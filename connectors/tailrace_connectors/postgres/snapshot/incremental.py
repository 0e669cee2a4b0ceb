"""Incremental snapshots: a keyed table is read in chunks, each in a short transaction of its own, as in DBLog.

A chunk must not be older than the stream, or it would undo changes that were already applied. A commit is in the log
before others see it, so a chunk first waits for two kinds of writers of its table: those that the reader has already
passed on, and those that were open when the snapshot began. It then locks the table, checks its definition, and copies
the rows after its cursor. The log's end as of its database snapshot is its high watermark. Nothing is written to the
source. A chunk that cannot be read just now is empty, and is asked for again.
"""

import contextlib
import json
from collections.abc import Callable
from typing import Final

import pyarrow as pa

from tailrace.base import waits
from tailrace.stream.messages import Blocked, ChunkEnd, ChunkMessage, IncrementalStart, SourceTable
from tailrace_connectors.polling import still_open
from tailrace_connectors.postgres.client.failures import UNDEFINED_TABLE, SourceBusy, StatementFailed
from tailrace_connectors.postgres.client.login import Login
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema.catalog import SourceCatalog
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.schema.differ import SchemaDiffer
from tailrace_connectors.postgres.schema.discovery import Discovery
from tailrace_connectors.postgres.schema.publication import Publication
from tailrace_connectors.postgres.schema.relation import Relation, sql_lock
from tailrace_connectors.postgres.schema.tables import TableNotCapturable, array_columns, define, key_index, only_one
from tailrace_connectors.postgres.server import blockers, wal, writers
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.snapshot.blocking import WAIT_SECONDS, irregular_array_columns, unreadable
from tailrace_connectors.postgres.snapshot.keyset import Keyset
from tailrace_connectors.postgres.snapshot.lookup import read_by_key
from tailrace_connectors.postgres.snapshot.ranges import BEGIN, RangeReader, transaction
from tailrace_connectors.postgres.snapshot.row_filter import row_filter
from tailrace_connectors.readers import Readers, range_limits
from tailrace_connectors.source import CHUNK_BYTES

_SIZE: Final = "SELECT coalesce(sum(pg_table_size(leaf)), 0) FROM unnest($1::oid[]) leaf"
_WRITER_TIMEOUT: Final = 0.25
_ARRAY_SEARCH_PAGES: Final = 10_000
_MOST_LOCKED_PARTITIONS: Final = 1000
"""Each of a chunk's connections locks every partition and its indexes, in a table that all sessions share."""


class ChunkReader:
    def __init__(
        self,
        login: Login,
        names: Names,
        session: Callable[[], Session],
        discovery: Discovery,
        differ: SchemaDiffer,
        emitted: writers.EmittedTransactions,
        readers: Readers[Session],
    ) -> None:
        """`session` returns a connection, and reconnects if it has to."""
        self._login = login
        self._names = names
        self._session = session
        self._discovery = discovery
        self._differ = differ
        self._emitted = emitted
        self._early_writers: dict[int, set[int]] = {}
        """By table, the writers that were open when its snapshot began. The log may lack their rows, so chunks wait."""
        self._lasting_writers: set[int] = set()
        self._is_waiting = False
        self._readers = readers
        self._row_bytes: dict[int, float] = {}
        """By table, the mean size of a row in its last chunk."""
        self._last_high_watermark = ("", 0)

    def begin(self, table: SourceTable, rows: int) -> IncrementalStart | Blocked | None:
        try:
            # What discovery last read is recent enough for this, as a blocking snapshot describes the table again.
            seen = self._discovery.tables.get(table.name)
            if self._suits_blocking_snapshot(seen[0] if seen else self._published(table.name), rows):
                return None
            root = self._published(table.name)
            define(root)
            if not (index := key_index(root)):
                return None
            with contextlib.suppress(SourceBusy), transaction(self._session(), root.sql_lock) as session:
                if not Keyset(session, root, index.oid).goes_by_index():
                    return None
                self._search_arrays(root)
            described = self._differ.describe(table.name, root, table)
        except TableNotCapturable as problem:
            return problem.blocking(table.name)
        except StatementFailed:
            return None  # A blocking snapshot then reads it, or says why it cannot.
        # In this order: the position is past the DDL that the description shows, and each transaction before the
        # position is either visible or among the writers.
        offset = max(wal.head(self._session(), self._login, self._names.slot).offset, self._emitted.offset)
        self._early_writers[root.oid] = writers.writers_of(self._session(), [leaf.oid for leaf in root.leaves])
        is_full = Definition.of(described).full_identity
        return IncrementalStart(described, wal.position(offset), root.estimated_rows, logs_old_rows=is_full)

    def chunk(self, table: SourceTable, after: str | None, rows: int, connections: int = 1) -> list[ChunkMessage]:
        """Read a chunk whole before returning any of it, so that a slow consumer does not keep the transaction open."""
        definition = Definition.of(table)
        if self._misses_a_writer(table.name, definition):
            return []
        connections = max(1, min(connections, _MOST_LOCKED_PARTITIONS // max(len(definition.leaves), 1)))
        try:
            return self._read(table, definition.oid, after, rows, connections)
        except SourceBusy:
            return []
        except TableNotCapturable as problem:
            return [problem.blocking(table.name)]
        except StatementFailed as failure:
            return [] if failure.sqlstate in UNDEFINED_TABLE else [unreadable(table.name, failure)]

    def rows_by_key(self, table: SourceTable, keys: pa.RecordBatch, size: int) -> list[pa.RecordBatch] | None:
        """As `FindsRows` says. Like a chunk, it first waits for the writers that the reader has already passed on."""
        definition = Definition.of(table)
        session = self._session()
        leaves = [leaf.oid for leaf in definition.leaves]
        if writers.still_writing(session, leaves, self._emitted.invisible(session), WAIT_SECONDS):
            return None
        with contextlib.suppress(SourceBusy, StatementFailed, TableNotCapturable):
            if located := SourceCatalog(session, self._names).locate(definition.oid):
                lock = sql_lock(located[0], is_readable=located[1])
                with transaction(session, f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'; {lock}"):
                    root = SourceCatalog(session, self._names).read([definition.oid]).get(definition.oid)
                    if root and root.sql_rows == located[0]:
                        described = self._differ.describe(table.name, root, table)
                        return read_by_key(session, root, described, table.schema, keys, size)
        return None

    def _published(self, name: str) -> Relation:
        catalog = SourceCatalog(self._session(), self._names)
        root = only_one(name, catalog.look_up([name])[name])
        if all(leaf.membership for leaf in root.leaves):
            return root
        Publication(self._session(), self._names).add(root)
        return only_one(name, catalog.look_up([name])[name])

    def _suits_blocking_snapshot(self, root: Relation, rows: int) -> bool:
        """Whether the table fits in one chunk, and a blocking snapshot of it could begin at once."""
        define(root)  # It names a missing grant better than the server does.
        overflow = f"SELECT FROM {root.sql_rows} OFFSET {rows}"
        query = f"SELECT CASE WHEN ({_SIZE}) > {CHUNK_BYTES} THEN false ELSE NOT EXISTS ({overflow}) END"
        try:
            with transaction(self._session(), root.sql_lock) as session:
                is_small = session.rows(query, [leaf.oid for leaf in root.leaves])[0][0]
        except SourceBusy:
            return False  # Chunks do not wait for a table that is locked just now, and a blocking snapshot would.
        return is_small and not self.snapshot_would_wait(1)

    def snapshot_would_wait(self, tables: int) -> bool:
        """Whether a blocking snapshot would have to wait, as it begins only once every open write transaction has
        ended. The more tables it is for, the longer a wait is worth it.
        """
        session = self._session()
        patience = min(_WRITER_TIMEOUT * tables, WAIT_SECONDS)
        found = writers.open_writers(session)
        if not found & self._lasting_writers:
            self._lasting_writers = still_open(lambda: writers.open_writers(session), patience, found)
        return bool(self._lasting_writers)

    def _search_arrays(self, root: Relation) -> None:
        """Look for irregular arrays in the first pages. A chunk that finds one later has the snapshot begin again."""
        if root.readable and (lists := array_columns(root)):  # Grants on columns do not cover ctid.
            pages = _ARRAY_SEARCH_PAGES // max(len(root.leaves), 1)
            first_rows = f"{root.sql_rows} WHERE ctid < '({pages},0)' AND {row_filter(self._session(), root)}"
            self._note_irregular_arrays(root, irregular_array_columns(self._session(), first_rows, lists))

    def _note_irregular_arrays(self, root: Relation, names: list[str]) -> None:
        if names:
            self._differ.note_irregular_arrays(root, names)
            self._discovery.forget_answers()

    def _misses_a_writer(self, name: str, definition: Definition) -> bool:
        session = self._session()
        leaves = [leaf.oid for leaf in definition.leaves]
        if definition.oid not in self._early_writers:
            self._early_writers[definition.oid] = writers.writers_of(session, leaves)
        awaited = self._early_writers[definition.oid] | self._emitted.invisible(session)
        awaited = writers.still_writing(session, leaves, awaited, _WRITER_TIMEOUT)
        self._early_writers[definition.oid] = awaited
        if awaited or self._is_waiting:
            waits.report(blockers.for_writer(session, f"The snapshot of {name}", awaited) if awaited else None)
        self._is_waiting = bool(awaited)
        return bool(awaited)

    def _read(self, table: SourceTable, oid: int, after: str | None, rows: int, connections: int) -> list[ChunkMessage]:
        if (located := SourceCatalog(self._session(), self._names).locate(oid)) is None:
            return []
        named, is_readable = located
        lock = sql_lock(named, is_readable=is_readable)
        others = self._readers.take(connections - 1)
        limits = range_limits(rows, CHUNK_BYTES, self._row_bytes.get(oid), len(others) + 1)
        with contextlib.ExitStack() as stack:
            if not is_readable:
                # This lock is a query, which takes its snapshot before it waits. So another session must have it first.
                stack.enter_context(Session(self._login)).rows(f"{BEGIN}; {lock}")
            # The lock comes first, or the snapshot would find a rewritten table empty.
            session = stack.enter_context(transaction(self._session(), lock))
            snapshot, read_at = session.rows(f"SELECT pg_current_snapshot()::text, {wal.CLOCK_IN_SQL}")[0]
            end = wal.inserted(session)
            root = SourceCatalog(session, self._names).read([oid]).get(oid)
            if root is None or root.sql_rows != named or not self._differ.is_as_described(root, table):
                return []
            index = key_index(root)
            assert index, "an incremental snapshot was begun"
            reader = RangeReader(table, Keyset(session, root, index.oid), *limits)
            parts, count, size, more = reader.read(session, others, json.loads(after) if after else None)
        if more:
            self._row_bytes[oid] = size / count
        if irregular := [name for part in parts for name in part.irregular]:
            self._note_irregular_arrays(root, irregular)
            return []
        # The same database snapshot can reuse its watermark, and finding the log's end can take a second. A
        # standby prints different snapshots alike.
        if session.is_standby or snapshot != self._last_high_watermark[0]:
            self._last_high_watermark = (
                snapshot,
                wal.reachable(self._session(), self._login, self._names.slot, end).offset,
            )
        cursor = json.dumps(parts[-1].last_key) if more else None
        high_watermark = wal.position(max(self._last_high_watermark[1], self._emitted.offset))
        return [*(part.message for part in parts), ChunkEnd(table.name, cursor, high_watermark, read_at)]
