"""What a statement in the binlog does to the mirrored tables."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from tailrace.stream.messages import SchemaChange, SourceTable
from tailrace.stream.positions import Position, TransactionId
from tailrace_connectors.mysql.binlog import links
from tailrace_connectors.mysql.binlog.table_filter import TableFilter
from tailrace_connectors.mysql.client.session import Session, quoted
from tailrace_connectors.mysql.client.table_names import server_name, stream_name
from tailrace_connectors.mysql.ddl.alter_table import altered
from tailrace_connectors.mysql.ddl.catalog_snapshot import CatalogSnapshot
from tailrace_connectors.mysql.ddl.column_changes import NeedsReread
from tailrace_connectors.mysql.ddl.dialect import Dialect
from tailrace_connectors.mysql.ddl.statement_dml import sole_target
from tailrace_connectors.mysql.ddl.statements import Effect, effect_of
from tailrace_connectors.mysql.events.bodies import QueryEvent
from tailrace_connectors.mysql.rows.charsets import Charsets
from tailrace_connectors.mysql.schema.column_types import modern_name
from tailrace_connectors.mysql.schema.definition import constraints_of
from tailrace_connectors.mysql.schema.foreign_keys import Name
from tailrace_connectors.mysql.schema.tokens import MARIADB
from tailrace_connectors.mysql.schema.triggers import Triggers
from tailrace_connectors.mysql.server.preflight import allowed
from tailrace_connectors.mysql.snapshot.locking import await_commits

_SYSTEM_DATABASE = "mysql"
_UTF8MB4 = 45
"""The number of a collation that every server has."""


@dataclass
class DdlOutcome:
    """What one statement does. The decoder emits it in log order, and then has the handler `apply` it."""

    truncated: set[str] = field(default_factory=set)
    rereads: dict[str, str] = field(default_factory=dict)
    """The tables that must be re-read, each with the reason."""
    schema_changes: list[SchemaChange] = field(default_factory=list)
    outdates_catalog_snapshot: bool = False
    relinked: set[Name] = field(default_factory=set)
    altered: set[str] = field(default_factory=set)
    """The tables that it alters or renames, even if their definitions stay as they are, or drops with a database."""

    @property
    def changes_decoding(self) -> bool:
        return bool(self.schema_changes or self.relinked or self.altered) or self.outdates_catalog_snapshot

    def reread(self, tables: Iterable[str], reason: str) -> None:
        self.rereads = dict.fromkeys(tables, reason) | self.rereads


class DdlHandler:
    """Follows the mirrored tables' definitions through the statements in the binlog.

    The server's catalog may be far ahead of the log, so a new definition is derived from the last one and the
    statement's text alone. If the rows do not follow from the old ones, or the statement is not understood, the table
    is re-read. Triggers, views and the foreign keys of other tables cannot be derived. They come from a
    `CatalogSnapshot`, which is loaded again when a statement after it may have changed them.
    """

    def __init__(
        self,
        session: Session,
        tables: Collection[SourceTable],
        copied: Mapping[str, Position],
        charsets: Charsets,
        connect: Callable[[], Session],
        selects: Callable[[str], bool],
        catalog_snapshot: CatalogSnapshot | None = None,
        on_ddl: Callable[[Effect, TransactionId], None] = lambda *_: None,
    ) -> None:
        """`copied` has, by table, the transactions that its snapshot already reflects. `session` is not kept."""
        self._charsets = charsets
        self.connect = connect
        self._selects = selects
        self._address = session.address
        self._database = session.address.database
        self._copied = dict(copied)
        self._on_ddl = on_ddl
        self._has_inline_references = session.is_mariadb or session.version >= (9,)
        self._catalog_snapshot = catalog_snapshot or CatalogSnapshot.load(session, links.parents_of(tables))
        self.table_filter = TableFilter(
            self._database,
            tables,
            links.keys_in_force(self._catalog_snapshot.foreign_keys, self._database, tables),
            self._catalog_snapshot.parent_columns,
            charsets,
            is_mariadb=session.is_mariadb,
        )
        self.triggers = Triggers(connect)
        self._canonical = self._catalog_snapshot.foreign_keys.canonical
        self._revisions: Counter[str] = Counter()
        self._diverged: set[str] = set()
        """Tables whose definition is no longer the server's, so that nothing can be derived from it."""

    def copied(self, table: str) -> Position:
        return self._copied.get(table, Position())

    def is_copied(self, table: str, transaction: TransactionId) -> bool:
        return self.copied(table).covers(transaction)

    def revision(self, table: str) -> int:
        """Return a number that changes whenever the log alters the table of this name."""
        return self._revisions[table]

    def for_tables(
        self, session: Session, tables: Collection[SourceTable], on_ddl: Callable[[Effect, TransactionId], None]
    ) -> "DdlHandler":
        """Return a handler for a second reader, which starts where this one is."""
        catalog = self._catalog_snapshot
        return DdlHandler(session, tables, {}, self._charsets, self.connect, self._selects, catalog, on_ddl)

    def own_dialect(self) -> Dialect:
        """Return the dialect of our own sessions, in which the catalog prints its values."""
        sql_mode = MARIADB * self.table_filter.is_mariadb
        query = QueryEvent(self._database, b"", sql_mode, _UTF8MB4, failed=False, time_zone="+00:00")
        return self._dialect(dataclasses.replace(query, connection_collation=_UTF8MB4))

    def outcome(self, query: QueryEvent, transaction: TransactionId, *, is_certain: bool) -> DdlOutcome:
        """Work out what a statement does. It is not certain if it failed halfway, or may have meant a temporary
        table."""
        if query.statement.isascii() or query.collation is None:
            text = query.statement.decode(errors="replace")
        else:
            (text,) = self._charsets.decode_each([query.statement], query.collation)
        effect = effect_of(text, query.database, query.sql_mode)
        outcome = DdlOutcome()
        if effect.is_write:
            outcome.reread(self._written(query, text, transaction), effect.reason)
        elif effect.truncated and is_certain:
            outcome.truncated = self.table_filter.mirrored([effect.truncated])
        else:
            self._on_ddl(effect, transaction)
            outcome.altered = self.table_filter.mirrored(effect.named)
            if effect.dropped_database:
                outcome.altered = self.table_filter.changed_by(effect)
            diverged = set(self._diverged)
            self._follow_definitions(effect, query, transaction, outcome, is_certain=is_certain)
            self._follow_links(effect, transaction, outcome, diverged)
        return outcome

    def apply(self, outcome: DdlOutcome) -> None:
        """Take in the statement's schema changes. Every row from before it must have been handed out."""
        self._revisions.update({*outcome.altered, *(change.table.name for change in outcome.schema_changes)})
        if not (outcome.schema_changes or outcome.relinked or outcome.outdates_catalog_snapshot):
            return
        for change in outcome.schema_changes:
            if change.earlier.name in self._copied:
                self._copied[change.table.name] = self._copied.pop(change.earlier.name)
        self.table_filter.revise(outcome.schema_changes)
        if not (outcome.relinked or outcome.outdates_catalog_snapshot) and all(
            map(links.keeps_links, outcome.schema_changes)
        ):
            return  # A migration alters a table in each of many databases, and what follows goes through all tables.
        tables = [table for table in self.table_filter.tables if table.name not in self._diverged]
        parents = links.parents_of(tables)
        if outcome.outdates_catalog_snapshot or not self._catalog_snapshot.covers(parents):
            with self.connect() as session:
                # The binlog sends DDL before the catalog shows it. SHOW CREATE TABLE waits for its lock.
                await_commits(session)
                for name in outcome.relinked:
                    allowed(session, f"SHOW CREATE TABLE {quoted(*name)}")
                self._catalog_snapshot = CatalogSnapshot.load(session, parents)
        keys = links.keys_in_force(self._catalog_snapshot.foreign_keys, self._database, tables)
        self.table_filter.relink(keys, self._catalog_snapshot.parent_columns)

    def _written(self, query: QueryEvent, text: str, transaction: TransactionId) -> set[str]:
        """Return the tables that a write which was logged as a statement may have changed."""
        table_filter = self.table_filter
        catalog_snapshot = self._catalog_snapshot
        if query.databases and not any(map(table_filter.watches_database, query.databases)):
            return set()
        target = sole_target(text, query.database, query.sql_mode, lambda name: name.lower() in catalog_snapshot.views)
        # Hosted services write their heartbeats to the system database, where users can create no trigger.
        if target and target[0] == _SYSTEM_DATABASE and not table_filter.watches_database(_SYSTEM_DATABASE):
            return set()
        # A catalog from after the write may lack a trigger or view that it went through.
        is_current = not catalog_snapshot.high_watermark.covers(transaction)
        if target and is_current and self._canonical(target) in catalog_snapshot.without_triggers:
            return table_filter.mirrored([target]) | table_filter.downstream([target])
        return table_filter.everything()

    def _follow_definitions(
        self, effect: Effect, query: QueryEvent, transaction: TransactionId, outcome: DdlOutcome, *, is_certain: bool
    ) -> None:
        outcome.reread(self.table_filter.changed_by(effect), effect.reason)
        keys = self.table_filter.foreign_keys
        named = (*effect.named, *links.relinked_by(effect, keys))
        for name in dict.fromkeys(map(self._canonical, named)):
            table = self.table_filter.table(name)
            if not table or table.name in outcome.rereads or self.is_copied(table.name, transaction):
                continue
            if not is_certain:
                found: SchemaChange | str = f"{effect.reason}, perhaps only in part or on a temporary table"
            elif table.name in self._diverged:
                found = f"{effect.reason} after a change that could not be followed"
            else:
                found = self._schema_change(name, table, effect, query)
            if isinstance(found, str):
                outcome.reread([table.name], found)
                continue
            change = links.with_renamings(found, effect, keys, self._database)
            if change.table != table or change.keeps_columns or list(change.columns.values()) != table.schema.names:
                outcome.schema_changes.append(change)
        self._diverged.update(name for name in outcome.rereads if not self.is_copied(name, transaction))

    def _schema_change(self, name: Name, table: SourceTable, effect: Effect, query: QueryEvent) -> SchemaChange | str:
        """Return the table's change of columns or name, or the reason why it must be re-read instead."""
        change = SchemaChange(table, table, {column: column for column in table.schema.names})
        if effect.altered and self._canonical(effect.altered) == name:
            try:
                change = altered(table, effect.clauses, self._dialect(query))
            except NeedsReread as reason:
                return str(reason)
        moved = {self._canonical(each) for move in effect.moves for each in move}
        if name not in moved or (effect.altered and moved == {name}):
            return change
        destination = name
        is_replaced = False
        for old, new in effect.moves:
            destination = new if self._canonical(old) == self._canonical(destination) else destination
            is_replaced = self._canonical(new) == name or (is_replaced and self._canonical(old) != name)
        if is_replaced:
            return "a renaming put another table in its place"
        if self._catalog_snapshot.lowers_names:
            destination = self._canonical(destination)
        _, old_name = server_name(self._database, table.name)
        if re.fullmatch(rf"_{re.escape(old_name)}(_\d{{14}})?_del", destination[1]):
            return "gh-ost moved it aside, to put another table in its place"  # gh-ost cuts over in two steps.
        new_name = stream_name(self._database, destination)
        is_in_database = self._canonical(destination) == self._canonical((self._database, destination[1]))
        if not ((is_in_database or self._address.follows(destination[0])) and self._selects(new_name)):
            return "it was renamed to a name that is not mirrored"
        if self.table_filter.table(destination):
            return "it was renamed to a name that is mirrored already"
        return replace(change, table=replace(change.table, name=new_name))

    def _dialect(self, query: QueryEvent) -> Dialect:
        catalog = self._catalog_snapshot
        return Dialect(
            query,
            catalog.charsets,
            catalog.system_zone,
            self._database,
            catalog.lowers_names,
            self._has_inline_references,
            modern_name(self._charsets.name_of(query.collation)),
            modern_name(self._charsets.name_of(query.connection_collation)),
            self.connect,
        )

    def _children_by_other_index(self, name: Name, transaction: TransactionId) -> set[Name]:
        """Return the children that depend on an index other than the table's key, which alone is followed."""
        table = self.table_filter.table(name)
        is_followed = table and not (table.name in self._diverged or self.is_copied(table.name, transaction))
        index = table.key if table and is_followed else ()
        keys = self.table_filter.foreign_keys.to_children(self._canonical(name))
        return {self._canonical(key.child) for key in keys if not key.is_backed_by(index)}

    def _follow_links(
        self, effect: Effect, transaction: TransactionId, outcome: DdlOutcome, diverged: set[str]
    ) -> None:
        """Handle the foreign keys that no definition follows. `diverged` is from before the statement."""
        table_filter = self.table_filter
        catalog = self._catalog_snapshot
        outcome.reread(table_filter.downstream(effect.relinked), effect.reason)
        relinked = links.relinked_by(effect, table_filter.foreign_keys)
        untraced = set(relinked)
        for name in relinked:
            table = table_filter.table(name)
            is_behind = table and not (table.name in diverged or self.is_copied(table.name, transaction))
            if table and is_behind and constraints_of(table) is not None:
                untraced.discard(name)
        if catalog.high_watermark.covers(transaction):
            reason = f"{effect.reason} and changed a foreign key, whose earlier actions cannot be traced"
            outcome.reread(table_filter.mirrored(untraced) | table_filter.downstream(untraced), reason)
        if table_filter.is_mariadb and effect.reindexed:
            children = self._children_by_other_index(effect.reindexed, transaction)
            reason = f"{effect.reason} on a parent, which may have stopped or resumed a foreign key's actions"
            outcome.reread(table_filter.mirrored(children) | table_filter.downstream(children), reason)
            relinked |= children
        outcome.relinked = set(filter(table_filter.watches, (*relinked, *effect.relinked)))
        moved = (database for move in effect.moves for database, _ in move)
        redirects = bool(catalog.without_triggers) and (
            effect.redirects or any(map(table_filter.watches_database, moved))
        )
        is_reflected = catalog.low_watermark.covers(transaction)
        outcome.outdates_catalog_snapshot = bool(outcome.relinked or redirects) and not is_reflected
