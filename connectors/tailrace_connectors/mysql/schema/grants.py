"""What the user may do with the source's tables. Only trying shows that, as the catalog hides what is not granted."""

from collections.abc import Set
from functools import cached_property

from tailrace_connectors.mysql.client.session import Session, quoted
from tailrace_connectors.mysql.schema.foreign_keys import Name
from tailrace_connectors.mysql.server.preflight import allowed, may_lock, may_lock_each, may_read_all


class Grants:
    def __init__(self, session: Session, databases: Set[str] = frozenset()) -> None:
        """The `databases` are tried together in one statement, and one by one only if that is refused."""
        self._session = session
        self._together = databases if len(databases) > 1 else frozenset()
        self._readable_databases: dict[str, bool] = {}
        self._readable_tables: dict[Name, bool] = {}
        self._lockable: dict[str, bool] = {}

    def sees_whole(self, table: Name) -> bool:
        database = table[0]
        if database in self._together and self._may_read_each:
            return True
        if database not in self._readable_databases:
            self._readable_databases[database] = may_read_all(self._session, database)
        if self._readable_databases[database]:
            return True
        if table not in self._readable_tables:
            # This is refused with only column-level grants. Unlike SELECT, it does not queue behind an ALTER.
            self._readable_tables[table] = allowed(self._session, f"SHOW CREATE TABLE {quoted(*table)}")
        return self._readable_tables[table]

    def may_lock(self, database: str) -> bool:
        if database in self._together and self._may_lock_each:
            return True
        if database not in self._lockable:
            self._lockable[database] = may_lock(self._session, database)
        return self._lockable[database]

    @cached_property
    def _may_read_each(self) -> bool:
        return may_read_all(self._session, *self._together)

    @cached_property
    def _may_lock_each(self) -> bool:
        return may_lock_each(self._session, self._together)
