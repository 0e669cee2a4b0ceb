"""What a statement runs in. Every database, table and view is found through here, which checks the rights."""

import json
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

import pyarrow as pa

from tailrace.base import phrases
from tailrace.base.phrases import Phrase
from tailrace.catalog.catalog import TableEntry, resolve_name, resolve_table
from tailrace.catalog.users import Access, Relation, Securable, Users
from tailrace.catalog.views import ViewEntry, Views
from tailrace.delta.log.commit_info import account_name
from tailrace.errors import AccessDenied, NotFound, SqlError
from tailrace.sql.syntax.names import CATALOG, INFORMATION_SCHEMA, INFORMATION_TABLES, TableName, spelled
from tailrace.sql.syntax.tokens import Token
from tailrace.warehouse import table_moves
from tailrace.warehouse.warehouse import Warehouse

if TYPE_CHECKING:
    from tailrace.sql.engine.engine import Engine

__all__ = ["Access", "Context", "Relation", "Statement", "confirmation", "message_of"]

_Entry = TypeVar("_Entry", TableEntry, ViewEntry)


class Statement(Protocol):
    def run(self, context: "Context") -> pa.Table | pa.RecordBatchReader: ...


def confirmation(message: str, rows: pa.Table | None = None) -> pa.Table:
    """Return a statement's result, with a message for people in its metadata. Most statements have no rows to give."""
    phrase = {"phrase": json.dumps(phrases.to_json(message))} if isinstance(message, Phrase) else {}
    return (pa.table({}) if rows is None else rows).replace_schema_metadata({"message": message, **phrase})


def message_of(result: pa.Schema) -> str | None:
    metadata = result.metadata or {}
    if b"phrase" in metadata:
        phrase: Phrase = phrases.from_json(json.loads(metadata[b"phrase"]))
        return phrase
    return metadata.get(b"message", b"").decode() or None


class Context:
    """Rights are read anew for each check. Whatever the user has none on looks as if it did not exist."""

    def __init__(self, warehouse: Warehouse, user: str | None = None) -> None:
        """Without a `user`, statements run as the owner: whoever holds the config and the master key."""
        self.warehouse = warehouse
        self.users = Users(warehouse.catalog)
        self.views = Views(warehouse.catalog)
        self.user = None if user is None else self.users.find(user)
        self.database: str | None = None
        """The current database, as set by USE."""
        self._engines: weakref.WeakSet[Engine] = weakref.WeakSet()
        self._has_written = False

    @property
    def is_owner(self) -> bool:
        return self.user is None

    @property
    def is_admin(self) -> bool:
        """Whether it runs as the owner, or as a user who has the owner's rights inside the warehouse."""
        return self.user is None or self.users.is_admin(self.user)

    def require_owner(self, action: str) -> None:
        """Require the right to an action inside the warehouse, which admins have as well as the owner."""
        if not self.is_admin:
            raise AccessDenied(
                Phrase(
                    "Only the owner and admins have permission to %(action)s, and this is user %(user)s.",
                    action=action,
                    user=self.user,
                ),
                "Ask an admin.",
            )

    def require_local_access(self, action: str) -> None:
        """Require the right to an action on this machine, which only the owner has."""
        if not self.is_owner:
            raise AccessDenied(
                f"Only the owner has permission to {action}, and this is user {self.user}.",
                "Ask whoever holds the config and the master key.",
            )

    def may(self, on: Securable, access: Access) -> bool:
        """Whether the user has this access. A right on a database covers its tables and views."""
        if self.user is None or self.is_admin:
            return True
        if isinstance(on, str):
            return self.users.rights(self.user).get(on, 0) >= access
        return self.may(on.database, access) or self.users.table_rights(self.user).get(on.id, 0) >= access

    def require(self, on: Securable, access: Access) -> None:
        if self.user is not None and not self.may(on, access):
            database = on if isinstance(on, str) else on.database
            grant = f"GRANT {access.name} ON DATABASE {spelled(database)} TO {spelled(self.user)}"
            raise AccessDenied(
                Phrase(
                    "User %(user)s has no %(access)s permission on database %(database)s.",
                    user=self.user,
                    access=access.name,
                    database=database,
                ),
                Phrase("Ask for %(grant)s.", grant=grant),
            )
        self._has_written |= access >= Access.WRITE

    def databases(self, access: Access = Access.READ) -> list[str]:
        """List the databases to which the user has this access as a whole."""
        if self.user is None or self.is_admin:
            return self.warehouse.catalog.databases()
        return [database for database, held in self.users.rights(self.user).items() if held >= access]

    def visible_databases(self) -> list[str]:
        """List the databases in which the user may read anything, if only one table or view."""
        whole = self.databases()
        if self.user is None or not self.users.table_rights(self.user):
            return whole
        return sorted({*whole, *(relation.database for relation in self.relations())})

    def relations(self, database: str | None = None) -> list[Relation]:
        """List the tables and views that the user may read. A table that a source has made hides a view of its name."""
        tables = self.tables(database)
        taken = {table.full_name for table in tables}
        views = [view for view in self.readable_views(database) if view.full_name not in taken]
        relations: list[Relation] = [*tables, *views]
        return sorted(relations, key=lambda relation: (relation.database, relation.name))

    def readable_views(self, database: str | None = None) -> list[ViewEntry]:
        return self._readable(self.views.all(database))

    def tables(self, database: str | None = None, *, dropped: bool = False) -> list[TableEntry]:
        """List the tables that the user may read: of one database, given by its exact name, or of all."""
        entries = self.warehouse.catalog.tables(database, dropped=dropped)
        if not dropped:
            return self._readable(entries)
        entries = [entry for entry in entries if table_moves.is_undroppable(self.warehouse, entry)]
        if not self.is_admin:
            # Rights on a database do not reach the tables of an earlier one that had its name.
            births = self.warehouse.catalog.database_births()
            entries = [entry for entry in entries if (entry.dropped_at or 0) >= births.get(entry.database, 0)]
        readable = None if self.is_admin else self.databases()
        return [entry for entry in entries if readable is None or entry.database in readable]

    def _readable(self, entries: list[_Entry]) -> list[_Entry]:
        if self.user is None or self.is_admin:
            return entries
        databases = self.users.rights(self.user)
        granted = self.users.table_rights(self.user)
        return [entry for entry in entries if entry.database in databases or entry.id in granted]

    def find_database(self, name: str | None, access: Access) -> str:
        """Return the database's exact name, if the user has this access. Without a name, it is the one in use."""
        database = self.find_visible_database(name, access)
        self.require(database, access)
        return database

    def find_visible_database(self, name: str | None, wanted: Access = Access.READ) -> str:
        """The same for one in which the user may read anything. `wanted` is only for the error's wording."""
        if (name := name or self.database) is None:
            raise SqlError("No database is in use.", "Write DATABASE.NAME, or run USE DATABASE first.")
        visible = self.visible_databases()
        try:
            return resolve_name(name, visible, "database", "SHOW DATABASES")
        except NotFound as error:
            if name.lower() == INFORMATION_SCHEMA:
                remedy = f"Query one of these with a plain SELECT: {', '.join(INFORMATION_TABLES)}."
                raise NotFound(f"{INFORMATION_SCHEMA} is built in, and is not a database.", remedy) from None
            if self.is_admin or name.casefold() in map(str.casefold, visible):
                raise
            cause = "There is no database %(name)s on which user %(user)s has %(access)s permission."
            raise NotFound(Phrase(cause, name=name, user=self.user, access=wanted.name), error.remedy) from None

    def find_relation(self, name: TableName, access: Access = Access.READ) -> Relation:
        relation = resolve_table(name.table, self.relations(self._database_of(name, access)))
        self.require(relation, access)
        self.warehouse.storage.forget_all()  # Another process may have erased rows from files that this one wrote.
        return relation

    def find_table(self, name: TableName, access: Access = Access.READ) -> TableEntry:
        relation = self.find_relation(name, access)
        if isinstance(relation, ViewEntry):
            raise SqlError(
                f"{relation.full_name} is a view, which has no rows, versions or changes of its own.",
                "Read it with a plain SELECT, and change it with CREATE OR REPLACE VIEW, ALTER VIEW or DROP VIEW.",
            )
        return relation

    def find_view(self, name: TableName, access: Access = Access.READ) -> ViewEntry:
        database = self._database_of(name, access)
        try:
            view = resolve_table(name.table, self.readable_views(database), "view")
        except NotFound:
            if alike := [table for table in self.tables(database) if table.name.casefold() == name.table.casefold()]:
                raise SqlError(f"{alike[0].full_name} is a table.", "Write TABLE in place of VIEW.") from None
            raise
        self.require(view, access)
        return view

    def _database_of(self, name: TableName, wanted: Access) -> str | None:
        return self.find_visible_database(name.database, wanted) if name.database or self.database else None

    def as_owner_of(self, view: ViewEntry) -> "Context":
        """Return the context in which the view finds what it reads."""
        if not view.is_orphaned and view.owner in (None, *(user.name for user in self.users.all())):
            return Context(self.warehouse, view.owner)
        raise AccessDenied(
            f"The view {view.full_name} runs with the rights of {view.owner}, and that user is gone.",
            "Have someone take it over with CREATE OR REPLACE VIEW. An admin gets its text from SHOW CREATE VIEW.",
        )

    def tidy_up(self) -> None:
        """Purge expired tables after a script that has written. One that only reads leaves the warehouse as it is."""
        if self._has_written:
            self._has_written = False
            table_moves.purge_expired(self.warehouse)

    def engine(self, *, sandboxed: bool = False) -> "Engine":
        """Start a new engine, which the caller closes. That of a user is always sandboxed."""
        # Here, so that only queries pay for loading DuckDB.
        from tailrace.sql.engine.engine import Engine

        session = {
            **dict.fromkeys(("current_user", "current_role", "session_user", "user"), self.user or account_name()),
            **dict.fromkeys(("current_database", "current_schema"), self.database),
            "current_catalog": CATALOG,
        }
        engine = Engine(sandboxed=sandboxed or not self.is_owner, constants=session)
        self._engines.add(engine)
        return engine

    def query(self, tokens: Sequence[Token]) -> pa.RecordBatchReader:
        from tailrace.sql.engine.query import Binder

        engine = self.engine()
        try:
            return engine.run(Binder(engine, self).bound(tokens))
        except BaseException:
            engine.close()
            raise

    def close(self) -> None:
        for engine in list(self._engines):
            engine.close()
