"""Postgres as a source. Kernels are imported only by the methods that read rows."""

import logging
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tailrace.errors import PositionLost, SourceRefused, TailraceError, UsageError
from tailrace.stream.messages import (
    Blocked,
    ChunkMessage,
    IncrementalStart,
    SchemaChange,
    SnapshotMessage,
    SourceTable,
    StreamStart,
)
from tailrace.stream.positions import Position
from tailrace_connectors.passwords import separate_password
from tailrace_connectors.postgres.client.login import Login
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.rows.defaults import read_defaults
from tailrace_connectors.postgres.schema import inheritance
from tailrace_connectors.postgres.schema.catalog import Relation, SourceCatalog
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.schema.differ import SchemaDiffer
from tailrace_connectors.postgres.schema.publication import Publication
from tailrace_connectors.postgres.schema.tables import TableNotCapturable, awaiting_administrator, define, only_one
from tailrace_connectors.postgres.server import preflight, synchronous, wal
from tailrace_connectors.postgres.server.identity import identify, verify_database, verify_history, was_dropped
from tailrace_connectors.postgres.server.names import Names, administrators_publication, names_in_use, object_name
from tailrace_connectors.postgres.server.slot import Slot
from tailrace_connectors.postgres.server.writers import EmittedTransactions
from tailrace_connectors.source import LogReader, SlotRetention, SourceSettings

if TYPE_CHECKING:
    from tailrace_connectors.postgres.snapshot.incremental import ChunkReader

Found = SourceTable | SchemaChange | Blocked

log = logging.getLogger(__name__)


class PostgresSource:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._login = Login(settings.url, settings.tls, separate_password(settings.section))
        self._name = object_name(settings.warehouse_id or "", settings.name)
        self._connected: Session | None = None
        self._identity: str | None = None
        self._head: wal.Mark | None = None
        self._differ = SchemaDiffer()
        self._emitted = EmittedTransactions()
        self._reported_unlogged: set[str] = set()
        self.ancestors: Mapping[str, Sequence[str]] = {}
        self._reported_parents: set[str] = set()
        self._followed: set[str] = set()

    def check(self) -> list[TailraceError]:
        try:
            self._slot.warn_of_idle_siblings()
            synchronous.warn_if_listed(self._session)
            problems = preflight.check(self._session, self._login, self._name)
        except TailraceError as problem:
            return [problem]
        try:
            self._check_publication()
        except TailraceError as problem:
            problems.append(problem)
        return problems

    def start_stream(self) -> StreamStart:
        if self._settings.warehouse_id is None:
            raise UsageError("A stream cannot start before its warehouse exists.", "Run `tailrace sync`.")
        self._slot.drop()
        # pgoutput looks the publication up as of each change, so it must be older than all that the slot holds.
        self._publication.create()
        self._identity = identify(self._session)
        self._head = None
        self._emitted.offset = 0
        return StreamStart(self._identity, wal.position(self._slot.create()))

    def verify_stream(self, identity: str, position: Position) -> None:
        # A dump holds the publication, and a restore makes that after the tables, their rows and their keys.
        if was_dropped(self._session, identity) and self._publication.exists():
            raise PositionLost("The database was dropped and restored.", "Nothing, if that was meant.")
        verify_database(self._session, identity)
        offset = position.next_offset(wal.ORIGIN)
        self._identity = identity
        verify_history(self._session, self._login, identity, self._slot, offset)
        self._slot.verify(offset)
        self._publication.verify()

    def head(self) -> Position:
        self._head = wal.head(self._session, self._login, self._name)
        return wal.position(self._head.offset)

    def discover(self, known: Mapping[str, SourceTable]) -> list[Found]:
        selects = self._settings.selects
        selected = self._catalog.select(selects)
        # A name that is still in use keeps its table in the warehouse, whichever table of the source now has it.
        nameless = {
            Definition.of(table).oid: table for name, table in known.items() if name not in selected and selects(name)
        }
        children = inheritance.children_of(self._session, [root.oid for found in selected.values() for root in found])
        self.ancestors = inheritance.ancestors_of(selected, children)
        described: list[Found] = []
        for name, found in selected.items():
            if name not in known and self._leaves_out(name, found):
                continue
            try:
                root = only_one(name, found)
                if root.oid in children:
                    self._check_parent(name, root, children[root.oid])
                earlier = known.get(name) or nameless.get(root.oid)
                if earlier:
                    described.append(self._differ.compare(name, root, earlier, partial(read_defaults, self._session)))
                else:
                    described.append(self._differ.describe(name, root, None))
            except TableNotCapturable as problem:
                described.append(problem.blocking(name))
        return self._before_any_publication(described, selected)

    def reread_cause(self, table: str) -> str | None:
        return self._differ.reread_causes.get(table)

    def follow(self, tables: Sequence[SourceTable]) -> list[Blocked]:
        names = [table.name for table in tables]
        in_use = self._names()
        catalog = SourceCatalog(self._session, in_use)
        publication = Publication(self._session, in_use)
        blocked = []
        fit = {}
        for name, found in catalog.look_up(names).items():
            try:
                define(root := only_one(name, found))
                fit[name] = root
            except TableNotCapturable as problem:
                blocked.append(problem.blocking(name))
        self._followed = set(fit)
        publication.restore_options()
        publication.keep_only([leaf.oid for root in fit.values() for leaf in root.leaves])
        # Read again, because a table with a row filter has just been taken out.
        for name, found in catalog.look_up(fit).items():
            try:
                publication.add(only_one(name, found))
            except TableNotCapturable as problem:
                blocked.append(problem.blocking(name))
        return blocked

    def snapshot(self, tables: Sequence[SourceTable]) -> Generator[SnapshotMessage]:
        from tailrace_connectors.postgres.snapshot.blocking import read_tables

        others_wait = bool(self._followed - {table.name for table in tables})
        return read_tables(self._login, self._names(), tables, others_wait=others_wait)

    def begin_incremental_snapshot(self, table: SourceTable, rows: int) -> IncrementalStart | Blocked | None:
        return self._chunk_reader.begin(table, rows)

    def chunk(self, table: SourceTable, after: str | None, rows: int) -> Generator[ChunkMessage]:
        yield from self._chunk_reader.chunk(table, after, rows)

    def tail(
        self, position: Position, tables: Sequence[SourceTable], copied: Mapping[str, Position] | None = None
    ) -> LogReader:
        from tailrace_connectors.postgres.replication.reader import PostgresReader

        offset = position.next_offset(wal.ORIGIN)
        return PostgresReader(
            self._login, self._names(), offset, tables, copied or {}, self._head, self._differ, self._emitted
        )

    def retention(self) -> SlotRetention:
        return self._slot.retention()

    def teardown(self) -> list[str]:
        self._slot.warn_of_idle_siblings()
        own = Publication(self._session, Names(self._name, self._name))
        removed = [f"replication slot {self._name}"] if self._slot.drop() else []
        return [*removed, f"publication {self._name}"] if own.drop() else removed

    def close(self) -> None:
        if self._connected:
            self._connected.close()

    @property
    def _session(self) -> Session:
        if self._connected is None or self._connected.closed:
            self._connected = Session(self._login)
            try:
                if self._identity:  # The same address may lead to another server by now.
                    verify_database(self._connected, self._identity)
            except TailraceError:
                self._connected.close()
                raise
        return self._connected

    def _names(self) -> Names:
        return names_in_use(self._session, self._name, self._settings.name)

    @property
    def _catalog(self) -> SourceCatalog:
        return SourceCatalog(self._session, self._names())

    @property
    def _slot(self) -> Slot:
        return Slot(self._session, self._name)

    @property
    def _publication(self) -> Publication:
        return Publication(self._session, self._names())

    @cached_property
    def _chunk_reader(self) -> "ChunkReader":
        from tailrace_connectors.postgres.snapshot.incremental import ChunkReader

        return ChunkReader(self._login, self._names, lambda: self._session, self._differ, self._emitted)

    def _check_publication(self) -> None:
        publication = self._publication
        publication.check_administrators()
        if not publication.exists() and not publication.may_create():
            raise SourceRefused(
                "The database has no publication for Tailrace, and the role lacks CREATE on it to make one.",
                self._ask_for_publication(self._catalog.select(self._settings.selects)),
            )

    def _before_any_publication(self, described: list[Found], selected: Mapping[str, list[Relation]]) -> list[Found]:
        """Block the tables that we could not add to a publication of our own. One statement publishes them all."""
        unowned = [
            item.name
            for item in described
            if isinstance(item, SourceTable)
            and any(not root.publication and awaiting_administrator(root) for root in selected[item.name])
        ]
        # For a role that may not create a publication, `check` already reports the statement.
        if not unowned or not self._publication.may_create():
            return described
        remedies = dict.fromkeys(unowned, f"The statement that is given for the table {unowned[0]} publishes it too.")
        remedies[unowned[0]] = self._ask_for_publication(selected)
        reason = "The table is in no publication for Tailrace, and only its owner or an administrator may publish it."
        return [
            Blocked(item.name, reason, remedies[item.name])
            if isinstance(item, SourceTable) and item.name in remedies
            else item
            for item in described
        ]

    def _ask_for_publication(self, selected: Mapping[str, list[Relation]]) -> str:
        roots = [root for found in selected.values() for root in found]
        name = administrators_publication(self._settings.name)
        return f"Have an administrator run: {self._publication.administrators_statement(name, roots)}"

    def _check_parent(self, name: str, root: Relation, children: Sequence[inheritance.Child]) -> None:
        inheritance.check_children(root, children, self._settings.selects)
        if name not in self._reported_parents:
            self._reported_parents.add(name)
            message = "%s holds only its own rows. Those of its child tables are in %s"
            log.warning(message, name, inheritance.describe_children(children))

    def _leaves_out(self, name: str, found: Sequence[Relation]) -> bool:
        """Whether to pass over a table.

        An unlogged one is scratch space by its owner's choice, and must not fail every sync.
        """
        unlogged = not any(root.logged for root in found)
        if unlogged and name not in self._reported_unlogged:
            self._reported_unlogged.add(name)
            log.warning("%s is unlogged, and is not mirrored. Fix: ALTER TABLE %s SET LOGGED;", name, found[0].sql_name)
        return unlogged
