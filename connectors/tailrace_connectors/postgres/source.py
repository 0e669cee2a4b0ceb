"""Postgres as a source. Kernels are imported only by the methods that read rows."""

import logging
from collections.abc import Generator, Mapping, Sequence, Set
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.errors import PositionLost, TailraceError, UsageError
from tailrace.stream.messages import (
    Blocked,
    ChunkMessage,
    IdentityChange,
    IncrementalStart,
    RereadRequired,
    SnapshotMessage,
    SourceTable,
    StreamStart,
    WholeTable,
)
from tailrace.stream.positions import Position
from tailrace.stream.state import StreamState
from tailrace_connectors.passwords import separate_password
from tailrace_connectors.postgres.client.failures import StatementFailed
from tailrace_connectors.postgres.client.login import Login
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.replication import history
from tailrace_connectors.postgres.rows.defaults import read_defaults
from tailrace_connectors.postgres.schema import leftovers
from tailrace_connectors.postgres.schema.advice import Advice
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.schema.differ import SchemaDiffer
from tailrace_connectors.postgres.schema.discovery import Discovery, Found
from tailrace_connectors.postgres.schema.publication import Publication
from tailrace_connectors.postgres.schema.tables import TableNotCapturable
from tailrace_connectors.postgres.server import failover, load, named_slot, preflight, synchronous, wal
from tailrace_connectors.postgres.server.hosts import FollowedServer
from tailrace_connectors.postgres.server.identity import Identity, identify, verify_history, was_dropped
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.server.slot import Slot
from tailrace_connectors.postgres.server.writers import EmittedTransactions
from tailrace_connectors.postgres.snapshot.earlier_writers import await_earlier_writers
from tailrace_connectors.readers import Readers
from tailrace_connectors.source import LogReader, PassedOver, SlotRetention, SourceSettings

if TYPE_CHECKING:
    from tailrace_connectors.postgres.snapshot.incremental import ChunkReader
    from tailrace_connectors.postgres.snapshot.stale_part import StalePartReader

log = logging.getLogger(__name__)


class PostgresSource:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._names = Names.of(settings)
        self._server = FollowedServer(
            Login(settings.url, settings.tls, separate_password(settings.section)), self._names
        )
        self._earlier_names = self._names
        """The names with which the last verified stream was started."""
        self._identity: Identity | None = None
        """The server's identity as of when the stream was last started or verified."""
        self._guard = history.TimelineGuard()
        self._head: wal.Mark | None = None
        self._readers = Readers(lambda: Session(self._session.login), lambda reader: not reader.closed)
        self._differ = SchemaDiffer()
        self._discovery = Discovery(settings, self._names, self._differ)
        self._emitted = EmittedTransactions()
        self._followed: set[str] = set()
        self._tailed: Sequence[SourceTable] = ()

    @property
    def ancestors(self) -> Mapping[str, Sequence[str]]:
        return self._discovery.ancestors

    @property
    def unselected(self) -> Set[str]:
        return self._discovery.unselected

    def check(self) -> list[TailraceError]:
        try:
            self._begin_attempt()
            problems = preflight.check(self._session, self._names)
            if not problems:
                self._slot.warn_of_idle_siblings()
                synchronous.warn_if_listed(self._session)
                failover.warn_of_risks(self._session, self._server.others, self._names.slot)
        except TailraceError as problem:
            return [problem]
        for check in (self._advice.check_publication, partial(named_slot.require_unshared, self._session, self._names)):
            try:
                check()
            except TailraceError as problem:
                if not (problems and isinstance(problem, StatementFailed)):  # It would repeat a missing grant.
                    problems.append(problem)
        return problems

    def start_stream(self) -> StreamStart:
        if self._settings.warehouse_id is None:
            raise UsageError("A stream cannot start before its warehouse exists.", "Run `tailrace sync`.")
        self._publication.check_administrators()
        named_slot.require_unshared(self._session, self._names)
        self._server.claim_slot()
        for removed in leftovers.drop_unused(self._session, self._names, self._earlier_names):
            log.info("Removed %s, which the source no longer uses", removed)
        self._earlier_names = self._names
        if self._slot.drop() and self._names.named_slot:
            message = "Dropped the existing slot %s to make it anew. Any other program that read it has lost its place"
            log.warning(message, self._names.slot)
        # pgoutput looks the publication up as of each change, so it must be older than all that the slot holds.
        self._publication.prepare()
        found = self._join(identify(self._session))
        self._head = None
        self._emitted.offset = 0
        offset = self._guard.passed(self._slot.create())
        return StreamStart(self._names.stream_identity(str(found)), wal.position(offset))

    def verify_stream(self, identity: str, position: Position) -> None:
        identity, self._earlier_names = self._names.split_identity(identity)
        self._begin_attempt()
        stream = Identity.parse(identity)
        found = identify(self._session)
        # A dump holds the publication, and a restore makes that after the tables, their rows and their keys.
        if was_dropped(self._session, stream, found) and self._publication.exists():
            raise PositionLost("The database was dropped and restored.", "Nothing, if that was meant.")
        offset = position.next_offset(wal.ORIGIN)
        earlier = self._earlier_names
        verify_history(self._session, stream, found, Slot(self._session, earlier.slot).state(), offset)
        self._join(found)
        if (earlier.slot, earlier.publication) != (self._names.slot, self._names.publication):
            raise PositionLost("The config names another slot or publication.", "Nothing, if that was meant.")
        self._server.claim_slot()
        self._slot.verify(offset)
        self._publication.verify()

    def rejoin(self, state: StreamState) -> list[RereadRequired | IdentityChange]:
        assert self._identity, "the stream was verified"
        stream = Identity.parse(self._names.split_identity(state.identity or "")[0])
        rereads = history.rereads_after_fork(self._session, self._slot.state(), stream, self._identity, state.tables)
        self._slot.enable_failover()
        if self._identity == stream:
            return []
        return [*rereads, IdentityChange(self._names.stream_identity(str(self._identity)))]

    def head(self) -> Position:
        self._head = wal.head(self._session, self._login, self._names.slot)
        return wal.position(self._head.offset)

    def discover(self, known: Mapping[str, SourceTable]) -> list[Found]:
        found = self._discovery.run(self._session, known, partial(read_defaults, self._session))
        if self._identity:  # Before there is a stream, `check` reports this along with the tables' own problems.
            self._publication.check_administrators()
        return self._guard.passed(self._advice.block_unowned(found))

    def reread_cause(self, table: str) -> str | None:
        return self._differ.reread_causes.get(table)

    def follow(self, tables: Sequence[SourceTable]) -> list[Blocked]:
        self._followed = {table.name for table in tables}
        if not self._names.is_own_publication:
            return []
        self._publication.restore_options()
        self._discovery.refresh(self._session)
        blocked = []
        fit = {}
        for table in tables:
            try:
                fit[table.name] = self._discovery.fit(table.name)
            except TableNotCapturable as problem:
                blocked.append(problem.blocking(table.name))
        self._followed = set(fit)
        # A listing that someone gave a row filter or a column list is no membership, so it is made anew.
        self._publication.keep_only([leaf.oid for root in fit.values() for leaf in root.leaves if leaf.membership])
        problems = self._publication.add_all(list(fit.values()))
        return blocked + [problems[root.oid].blocking(name) for name, root in fit.items() if root.oid in problems]

    def snapshot(self, tables: Sequence[SourceTable]) -> Generator[SnapshotMessage]:
        from tailrace_connectors.postgres.snapshot.blocking import read_tables

        others_wait = bool(self._followed - {table.name for table in tables})
        return self._guard.each_passed(read_tables(self._login, self._names, tables, others_wait=others_wait))

    def snapshot_part(self, table: SourceTable) -> Generator[SnapshotMessage]:
        leaves = {leaf.oid for leaf in Definition.of(table).leaves}
        # The log's rows of a table that has become a partition go to its own copy, until schema discovery drops that.
        if self._tailed and leaves.isdisjoint(Definition.of(other).oid for other in self._tailed):
            yield from self._guard.each_passed(self._part_reader.read(table))

    def is_busy(self, seconds: float) -> bool:
        return load.is_busy(self._session, seconds)

    def begin_incremental_snapshot(self, table: SourceTable, rows: int) -> IncrementalStart | Blocked | None:
        if self._discovery.may_be_republished(table.name) and (blocked := await_earlier_writers(self._session, table)):
            return blocked
        return self._guard.passed(self._chunk_reader.begin(table, rows))

    def chunk(self, table: SourceTable, after: str | None, rows: int) -> Generator[ChunkMessage]:
        yield from self._guard.passed(self._chunk_reader.chunk(table, after, rows))

    def split_chunk(
        self, table: SourceTable, after: str | None, rows: int, connections: int
    ) -> Generator[ChunkMessage]:
        yield from self._guard.passed(self._chunk_reader.chunk(table, after, rows, connections))

    def rows_by_key(self, table: SourceTable, keys: pa.RecordBatch, size: int) -> list[pa.RecordBatch] | None:
        return self._guard.passed(self._chunk_reader.rows_by_key(table, keys, size))

    def small_tables(
        self, tables: Sequence[SourceTable], rows: int, connections: int
    ) -> Generator[WholeTable | PassedOver]:
        from tailrace_connectors.postgres.snapshot.small_tables import read_small_tables

        would_wait = self._chunk_reader.snapshot_would_wait
        found = read_small_tables(self._names, self._session, self._readers, tables, rows, connections, would_wait)
        return self._guard.each_passed(found)

    def release_connections(self) -> None:
        self._readers.close()

    def tail(
        self, position: Position, tables: Sequence[SourceTable], copied: Mapping[str, Position] | None = None
    ) -> LogReader:
        from tailrace_connectors.postgres.replication.reader import PostgresReader

        self._tailed = tables
        offset = position.next_offset(wal.ORIGIN)
        groups = self._settings.groups
        head = self._head
        reader = PostgresReader(
            self._login, self._names, offset, tables, copied or {}, head, self._discovery, self._emitted, groups
        )
        return history.GuardedReader(reader, self._guard, lambda: self._session)

    def retention(self) -> SlotRetention:
        return self._slot.retention()

    def teardown(self, identity: str | None = None) -> list[str]:
        self._slot.warn_of_idle_siblings()
        named_slot.require_unshared(self._session, self._names)
        earlier = self._names.split_identity(identity)[1] if identity else self._names
        removed = leftovers.drop_all(self._session, self._names, earlier)
        return removed + failover.drop_stale_slots(self._server.others, self._names)

    def close(self) -> None:
        self.release_connections()
        self._guard.close()
        self._server.close()

    def _begin_attempt(self) -> None:
        if self._server.forget_if_changed():
            self._guard.close()
            self.__dict__.pop("_chunk_reader", None)

    def _join(self, found: Identity) -> Identity:
        self._identity = found
        self._guard.watch(self._session, found.timeline)
        return found

    @property
    def _session(self) -> Session:
        return self._server.session

    @property
    def _login(self) -> Login:
        return self._session.login

    @property
    def _advice(self) -> Advice:
        return Advice(self._session, self._settings, self._names, self._discovery)

    @property
    def _slot(self) -> Slot:
        return Slot(self._session, self._names.slot)

    @property
    def _publication(self) -> Publication:
        return Publication(self._session, self._names)

    @cached_property
    def _part_reader(self) -> "StalePartReader":
        from tailrace_connectors.postgres.snapshot.stale_part import StalePartReader

        return StalePartReader(self._names, lambda: self._session, self._discovery, self._differ, self._emitted)

    @cached_property
    def _chunk_reader(self) -> "ChunkReader":
        from tailrace_connectors.postgres.snapshot.incremental import ChunkReader

        return ChunkReader(
            self._login, self._names, lambda: self._session, self._discovery, self._differ, self._emitted, self._readers
        )
