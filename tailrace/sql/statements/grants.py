"""GRANT, REVOKE and SHOW GRANTS, on a database, a table or a view."""

from dataclasses import dataclass

import pyarrow as pa

from tailrace.catalog.users import Access, Relation, Securable
from tailrace.catalog.views import ViewEntry
from tailrace.errors import SqlError
from tailrace.sql.engine.context import Context, Statement, confirmation
from tailrace.sql.statements.permissions import is_oneself, sees_users
from tailrace.sql.syntax.names import TableName, read_table_name
from tailrace.sql.syntax.tokens import TokenCursor

_GRANTS = pa.schema(dict.fromkeys(("user", "database", "access", "table"), pa.string()))


@dataclass(frozen=True)
class On:
    """What follows ON: a database's name, or that of a table or view."""

    name: str | TableName
    is_view: bool = False
    """Whether it must be a view. ON TABLE takes either."""

    def find(self, context: Context, access: Access) -> Securable:
        if isinstance(self.name, str):
            return context.find_database(self.name, access)
        return (context.find_view if self.is_view else context.find_relation)(self.name, access)


@dataclass(frozen=True)
class ChangeRights:
    grants: bool
    accesses: tuple[Access, ...] | None
    """None stands for ALL."""
    on: On
    user: str

    def run(self, context: Context) -> pa.Table:
        on = self.on.find(context, Access.ADMIN)
        possible = (Access.READ,) if isinstance(on, ViewEntry) else tuple(Access)
        if self.grants and not set(self.accesses or ()) <= set(possible):
            raise SqlError("A view can only be read.", "Grant READ. WRITE on its database lets a user replace it.")
        users = context.users
        name = users.find(self.user)
        for access in self.accesses or possible:
            (users.grant if self.grants else users.revoke)(name, on, access)
        return confirmation(_standing(context, name, on))


def _standing(context: Context, name: str, on: Securable) -> str:
    """Say what the user now has, with the grants at the other level, which a REVOKE leaves."""
    whole = context.users.rights(name)
    single = context.users.table_rights(name)
    if isinstance(on, str):
        held = whole.get(on)
        has_single = any(relation.id in single for relation in context.relations(on))
        others = " Their grants on single tables and views stay." if has_single else ""
        return f"{name} now has {held.name if held else 'no access'} on database {on}.{others}"
    held = single.get(on.id)
    subject = f"{'view' if isinstance(on, ViewEntry) else 'table'} {on.full_name}"
    if (inherited := whole.get(on.database)) and inherited > (held or 0):
        return f"{name} has {inherited.name} on {subject}, through a grant on database {on.database}."
    return f"{name} now has {held.name if held else 'no access'} on {subject}."


@dataclass(frozen=True)
class ShowGrants:
    """A user sees their own grants, and all of those on whatever they are ADMIN of."""

    user: str | None
    on: On | None

    def run(self, context: Context) -> pa.Table:
        users = context.users
        if self.user and not (is_oneself(context, self.user) or sees_users(context)):
            context.require_owner("see another user's grants")
        names = [users.find(self.user)] if self.user else [user.name for user in users.all()]
        administered = set(context.databases(Access.ADMIN))
        own = users.table_rights(context.user) if context.user else {}
        databases, relations = self._scope(context)
        rows: list[dict[str, str]] = []
        for name in names:
            is_own = name == context.user
            rows += [
                {"user": name, "database": database, "access": access.name}
                for database, access in users.rights(name).items()
                if database in databases and (is_own or database in administered)
            ]
            single = users.table_rights(name)
            rows += [
                {"user": name, "database": it.database, "access": single[it.id].name, "table": it.name}
                for it in relations
                if it.id in single and (is_own or it.database in administered or own.get(it.id) == Access.ADMIN)
            ]
        return pa.Table.from_pylist(rows, _GRANTS)

    def _scope(self, context: Context) -> tuple[list[str], list[Relation]]:
        """ON DATABASE takes in its tables and views, and ON TABLE the database whose grants reach the table."""
        if self.on and not isinstance(self.on.name, str):
            relation = self.on.find(context, Access.READ)
            assert not isinstance(relation, str)
            return [relation.database], [relation]
        database = context.find_visible_database(str(self.on.name)) if self.on else None
        databases = [database] if database else context.visible_databases()
        return databases, [*context.tables(database), *context.readable_views(database)]


def parse(cursor: TokenCursor) -> Statement | None:
    if (grants := cursor.accept("GRANT")) or cursor.accept("REVOKE"):
        accesses = _read_accesses(cursor)
        on = _read_on(cursor)
        cursor.expect("TO" if grants else "FROM")
        if len(cursor.tokens) > cursor.position + 1:
            cursor.accept("USER")
        return ChangeRights(grants, accesses, on, cursor.name("a user name"))
    if cursor.accept("SHOW", "GRANTS"):
        user = cursor.name("a user name") if cursor.accept("FOR") or cursor.accept("TO") else None
        return ShowGrants(user, _read_on(cursor) if cursor.sees("ON") else None)
    return None


def _read_accesses(cursor: TokenCursor) -> tuple[Access, ...] | None:
    accesses: list[Access] = []
    is_all = False
    while not (accesses or is_all) or cursor.accept(","):
        if cursor.accept("ALL"):
            cursor.accept("PRIVILEGES")
            is_all = True
        elif access := next((access for access in Access if cursor.accept(access.name)), None):
            accesses.append(access)
        else:
            raise cursor.unexpected("READ, WRITE or ADMIN")
    return None if is_all else tuple(accesses)


def _read_on(cursor: TokenCursor) -> On:
    cursor.expect("ON")
    if cursor.accept("DATABASE"):
        return On(cursor.name("a database name"))
    if not ((is_view := cursor.accept("VIEW")) or cursor.accept("TABLE")):
        raise cursor.unexpected("DATABASE, TABLE or VIEW")
    return On(read_table_name(cursor), is_view)
