"""CREATE USER, ALTER USER, DROP USER and SHOW USERS."""

from dataclasses import dataclass, field

import pyarrow as pa

from tailrace.base.phrases import Phrase
from tailrace.catalog.users import Access
from tailrace.errors import NotFound, SqlError
from tailrace.sql.engine.context import Context, Statement, confirmation
from tailrace.sql.syntax.names import read_new_name
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind

_USERS = pa.schema(
    {"name": pa.string(), "has_password": pa.bool_(), "created_at": pa.timestamp("us", "UTC"), "is_admin": pa.bool_()}
)


@dataclass(frozen=True)
class CreateUser:
    name: str
    password: str | None = field(repr=False)
    is_admin: bool
    if_not_exists: bool

    def run(self, context: Context) -> pa.Table:
        context.require_owner("create users")
        if taken := [user.name for user in context.users.all() if user.name.casefold() == self.name.casefold()]:
            cause = Phrase("User %(name)s exists already.", name=taken[0])
            if self.if_not_exists:
                return confirmation(cause)
            raise SqlError(cause, "Choose another name, or use ALTER USER.")
        context.users.add(self.name, self.password, is_admin=self.is_admin)
        return confirmation(Phrase("Created user %(name)s.", name=self.name))


@dataclass(frozen=True)
class AlterUser:
    name: str
    password: str | None = field(repr=False)

    def run(self, context: Context) -> pa.Table:
        if not is_oneself(context, self.name):
            context.require_owner("change another user's password")
        name = context.users.find(self.name)
        context.users.set_password(name, self.password)
        return confirmation(f"{'Removed' if self.password is None else 'Changed'} the password of {name}.")


@dataclass(frozen=True)
class SetAdmin:
    name: str
    is_admin: bool

    def run(self, context: Context) -> pa.Table:
        context.require_owner("choose admins")
        if not self.is_admin:
            _refuse_lockout(context, self.name)
        name = context.users.find(self.name)
        context.users.set_admin(name, is_admin=self.is_admin)
        return confirmation(f"{name} is now an admin." if self.is_admin else f"{name} is no longer an admin.")


@dataclass(frozen=True)
class DropUser:
    name: str
    if_exists: bool

    def run(self, context: Context) -> pa.Table:
        context.require_owner("drop users")
        _refuse_lockout(context, self.name)
        try:
            name = context.users.find(self.name)
        except NotFound:
            if self.if_exists:
                return confirmation(Phrase("There is no user %(name)s.", name=self.name))
            raise
        views = ", ".join(view.full_name for view in context.views.orphan(name))
        context.users.remove(name)
        stopped = f" Their views do not work until someone replaces them: {views}." if views else ""
        return confirmation(f"Dropped user {name}.{stopped}")


@dataclass(frozen=True)
class ShowUsers:
    def run(self, context: Context) -> pa.Table:
        shown = [user for user in context.users.all() if sees_users(context) or user.name == context.user]
        return pa.Table.from_pylist([vars(user) | {"created_at": int(user.created_at * 1e6)} for user in shown], _USERS)


def parse(cursor: TokenCursor) -> Statement | None:
    if cursor.accept("CREATE", "USER"):
        if_not_exists = cursor.accept("IF", "NOT", "EXISTS")
        name = read_new_name(cursor, "user")
        is_admin = cursor.accept("ADMIN")
        password = None if cursor.at_end else _password(cursor)
        return CreateUser(name, password, is_admin or cursor.accept("ADMIN"), if_not_exists)
    if cursor.accept("ALTER", "USER"):
        name = cursor.name("a user name")
        if (is_admin := cursor.accept("ADMIN")) or cursor.accept("NOT", "ADMIN"):
            return SetAdmin(name, is_admin)
        return AlterUser(name, _password(cursor))
    if cursor.accept("DROP", "USER"):
        if_exists = cursor.accept("IF", "EXISTS")
        return DropUser(cursor.name("a user name"), if_exists)
    if cursor.accept("SHOW", "USERS"):
        return ShowUsers()
    return None


def _password(cursor: TokenCursor) -> str | None:
    _ = cursor.accept("WITH") or cursor.accept("SET")
    if not cursor.accept("IDENTIFIED", "BY"):
        cursor.expect("PASSWORD")
    cursor.accept("=")
    if cursor.accept("NULL"):
        return None
    if not (password := cursor.take("a password in single quotes", TokenKind.STRING)):
        raise SqlError("The password is empty.", "Give one, or write PASSWORD NULL for a user who cannot sign in.")
    return password


def is_oneself(context: Context, name: str) -> bool:
    return context.user is not None and context.user.casefold() == name.casefold()


def _refuse_lockout(context: Context, name: str) -> None:
    if is_oneself(context, name):
        raise SqlError("Admins cannot drop or demote themselves.", "Ask another admin.")


def sees_users(context: Context) -> bool:
    """Whether the user may list users, as whoever may grant needs to know to whom."""
    return context.is_admin or bool(context.databases(Access.ADMIN))
