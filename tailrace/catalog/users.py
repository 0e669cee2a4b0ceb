"""The users of a warehouse, and what each may do in each database, table and view."""

import time
from dataclasses import dataclass
from enum import IntEnum

import sqlalchemy as sa

from tailrace.catalog.catalog import Catalog, TableEntry, resolve_name
from tailrace.catalog.schema.accounts import GRANTS, LOGINS, TABLE_GRANTS, USERS
from tailrace.catalog.views import ViewEntry
from tailrace.crypto import passwords

Relation = TableEntry | ViewEntry
Securable = str | Relation
"""What a right is held on: a database by its exact name, a table or a view."""


class Access(IntEnum):
    """A level of access to a database, a table or a view. Each level includes those before it."""

    READ = 1
    WRITE = 2
    ADMIN = 3


@dataclass(frozen=True)
class User:
    name: str
    has_password: bool
    created_at: float
    is_admin: bool


class Users:
    """Names are exact, as `find` and the catalog give them."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._passwords = passwords.Verifier()

    def all(self) -> list[User]:
        with self._catalog.transaction() as connection:
            rows = sorted(connection.execute(USERS.select()))
        return [User(row.name, row.password_hash is not None, row.created_at, row.is_admin) for row in rows]

    def find(self, name: str) -> str:
        return resolve_name(name, [user.name for user in self.all()], "user", "SHOW USERS")

    def authenticate(self, name: str, password: str) -> str | None:
        """Return the user's exact name, if that is their password. A user without one cannot sign in."""
        found = self.check_password(name, password)
        return found[0] if found else None

    def check_password(self, name: str, password: str) -> tuple[str, str] | None:
        """Return the user's exact name and the hash that the password matched. `name` may be in any letter case."""
        with self._catalog.transaction() as connection:
            rows = connection.execute(USERS.select()).all()
        user = next((row for row in rows if row.name.casefold() == name.casefold()), None)
        is_right = self._passwords.matches(password, user.password_hash if user else None)
        return (user.name, user.password_hash) if user and is_right else None

    def is_admin(self, name: str) -> bool:
        """Whether the user is an admin of the whole warehouse."""
        with self._catalog.transaction() as connection:
            return bool(connection.scalar(sa.select(USERS.c.is_admin).filter_by(name=name)))

    def set_admin(self, name: str, *, is_admin: bool) -> None:
        with self._catalog.transaction() as connection:
            connection.execute(USERS.update().filter_by(name=name).values(is_admin=is_admin))

    def add(self, name: str, password: str | None, *, is_admin: bool = False) -> None:
        values = {"name": name, "password_hash": _hashed(password), "created_at": time.time(), "is_admin": is_admin}
        with self._catalog.transaction() as connection:
            connection.execute(USERS.insert().values(values))

    def set_password(self, name: str, password: str | None) -> None:
        """Set the password, which also ends the user's logins."""
        change = USERS.update().filter_by(name=name).values(password_hash=_hashed(password))
        with self._catalog.transaction() as connection:
            connection.execute(change)
            connection.execute(LOGINS.delete().filter_by(user_name=name))

    def remove(self, name: str) -> None:
        with self._catalog.transaction() as connection:
            connection.execute(USERS.delete().filter_by(name=name))

    def rights(self, name: str) -> dict[str, Access]:
        """The highest of the user's grants, by database."""
        query = sa.select(GRANTS.c.database, GRANTS.c.access).filter_by(user_name=name)
        with self._catalog.transaction() as connection:
            return dict(sorted((database, Access[access]) for database, access in connection.execute(query)))

    def table_rights(self, name: str) -> dict[str, Access]:
        """The highest of the user's grants, by the id of the table or view. So a grant never passes on with a name."""
        query = sa.select(TABLE_GRANTS.c.table_id, TABLE_GRANTS.c.access).filter_by(user_name=name)
        with self._catalog.transaction() as connection:
            return dict(sorted((table_id, Access[access]) for table_id, access in connection.execute(query)))

    def grant(self, name: str, on: Securable, access: Access) -> None:
        grants, key = _grants_on(on)
        key |= {"user_name": name, "access": access.name}
        with self._catalog.transaction() as connection:
            connection.execute(grants.delete().filter_by(**key))
            connection.execute(grants.insert().values(key))

    def revoke(self, name: str, on: Securable, access: Access) -> None:
        """Revoke a level of access, and also the higher grants that include it."""
        grants, key = _grants_on(on)
        including = grants.c.access.in_([other.name for other in Access if other >= access])
        with self._catalog.transaction() as connection:
            connection.execute(grants.delete().filter_by(user_name=name, **key).where(including))


def _grants_on(on: Securable) -> tuple[sa.Table, dict[str, str]]:
    return (GRANTS, {"database": on}) if isinstance(on, str) else (TABLE_GRANTS, {"table_id": on.id})


def _hashed(password: str | None) -> str | None:
    return None if password is None else passwords.hash_password(password)
