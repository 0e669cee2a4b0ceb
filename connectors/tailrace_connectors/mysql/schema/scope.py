"""Queries of information_schema, each of which covers any number of databases."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Any, Self

from tailrace_connectors.mysql.client.session import Session, text_of
from tailrace_connectors.mysql.schema.foreign_keys import Name


@dataclass(frozen=True)
class Scope:
    databases: Set[str]
    tables: Set[Name] | None = None
    """None stands for all tables of the databases."""

    @classmethod
    def of(cls, tables: Iterable[Name]) -> Self:
        tables = set(tables)
        return cls({database for database, _ in tables}, tables)

    @classmethod
    def followed(cls, session: Session) -> Self:
        """Return the source's databases. Patterns match only those that the user may see."""
        if session.address.database:
            return cls({session.address.database})
        visible = (text_of(name) for (name,) in session.rows("SELECT schema_name FROM information_schema.schemata"))
        return cls(set(filter(session.address.follows, visible)))

    def rows(
        self,
        session: Session,
        view: str,
        columns: str,
        rest: str = "",
        by: tuple[str, str] = ("table_schema", "table_name"),
    ) -> list[tuple[Any, ...]]:
        """Return rows of a table's `Name`, and then `columns`. `rest` goes on from the WHERE clause.

        `by` names the view's columns for the database and the table.
        """
        if not self.databases:
            return []
        if self.tables is not None:
            rest = f"AND {by[1]} IN {_list(session, {table for _, table in self.tables})} {rest}"
        selected = f"{by[1]}, {columns} FROM information_schema.{view} WHERE {by[0]}"
        if len(self.databases) == 1:
            # MariaDB goes straight to a database only for `=`. The url's spelling of it may not be the catalog's.
            (database,) = self.databases
            found = session.rows(f"SELECT {selected} = {session.literal(database)} {rest}")
            return [((database, table), *values) for table, *values in found]
        found = session.rows(f"SELECT {by[0]}, {selected} IN {_list(session, self.databases)} {rest}")
        # The server pairs every database with every table's name, and MariaDB ignores letter case as well.
        return [
            ((database, table), *values)
            for database, table, *values in found
            if (database in self.databases if self.tables is None else (database, table) in self.tables)
        ]


def _list(session: Session, names: Set[str]) -> str:
    """MariaDB looks up only the first name if all are alike but for letter case, so an empty one is added."""
    return session.literal([*sorted(names), ""] if len(names) > 1 else list(names))
