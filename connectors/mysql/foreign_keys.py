"""Which tables a change can reach through foreign-key actions. InnoDB runs those without logging the rows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from connectors.mysql.session import Session

Name = tuple[str, str]
"""A database and a table."""

_ACTIONS = ("CASCADE", "SET NULL")


@dataclass(frozen=True)
class ForeignKey:
    child: Name
    child_columns: frozenset[str]
    parent: Name
    parent_columns: frozenset[str]
    """In lower case, like `child_columns`."""
    on_delete: str
    on_update: str


class ForeignKeys:
    def __init__(self, keys: Iterable[ForeignKey], ignore_case: bool) -> None:
        self._ignore_case = ignore_case
        self._by_parent: dict[Name, list[ForeignKey]] = defaultdict(list)
        self._by_child: dict[Name, list[ForeignKey]] = defaultdict(list)
        for key in keys:
            self._by_parent[self.canonical(key.parent)].append(key)
            self._by_child[self.canonical(key.child)].append(key)

    @classmethod
    def load(cls, session: Session) -> Self:
        """Those with an action, in the source's database and in every database that they lead to."""
        keys: list[ForeignKey] = []
        pending, seen = {session.address.database}, set()
        while pending:
            seen.add(database := pending.pop())
            keys += _declared_in(session, database)
            pending = {key.parent[0] for key in keys} - seen
        return cls(keys, ignore_case=session.value("SELECT @@lower_case_table_names") != 0)

    def canonical(self, name: Name) -> Name:
        """The same for all spellings that the server takes for one table."""
        return (name[0].lower(), name[1].lower()) if self._ignore_case else name

    def ancestors(self, table: Name) -> set[Name]:
        found: set[Name] = set()
        pending = [self.canonical(table)]
        while pending:
            parents = {self.canonical(key.parent) for key in self._by_child[pending.pop()]} - found
            found |= parents
            pending += parents
        return found

    def has_children(self, table: Name) -> bool:
        return table in self._by_parent

    def referenced_columns(self, table: Name) -> frozenset[str]:
        """Those whose change sets off an action."""
        keys = self._by_parent.get(table, ())
        return frozenset(column for key in keys if key.on_update in _ACTIONS for column in key.parent_columns)

    def reached_by_delete(self, table: Name) -> set[Name]:
        return self._reached(table, None)

    def reached_by_update(self, table: Name, columns: frozenset[str] | None = None) -> set[Name]:
        """By a change of these columns, or of any."""
        return self._reached(table, self.referenced_columns(table) if columns is None else columns)

    def descendants(self, table: Name) -> set[Name]:
        return self.reached_by_delete(table) | self.reached_by_update(table)

    def _reached(self, table: Name, columns: frozenset[str] | None) -> set[Name]:
        """A change is a table and its updated columns, or None for a delete."""
        caused: set[tuple[Name, frozenset[str] | None]] = set()
        pending = [(table, columns)]
        while pending:
            parent, updated = pending.pop()
            for key in self._by_parent.get(parent, ()):
                action = key.on_delete if updated is None else key.on_update
                if action in _ACTIONS and (updated is None or updated & key.parent_columns):
                    deletes = updated is None and action == "CASCADE"
                    change = (self.canonical(key.child), None if deletes else key.child_columns)
                    if change not in caused:
                        caused.add(change)
                        pending.append(change)
        return {child for child, _ in caused}


def _declared_in(session: Session, database: str) -> list[ForeignKey]:
    rules = session.rows(
        "SELECT table_name, constraint_name, delete_rule, update_rule FROM information_schema.referential_constraints"
        " WHERE constraint_schema = %s AND (delete_rule IN %s OR update_rule IN %s)",
        *(database, _ACTIONS, _ACTIONS),
    )
    if not rules:
        return []
    # Joined here, because the server joins these two views row by row.
    parts = defaultdict(list)
    for table, constraint, *part in session.rows(
        "SELECT table_name, constraint_name, LOWER(column_name), LOWER(referenced_column_name),"
        " referenced_table_schema, referenced_table_name FROM information_schema.key_column_usage"
        " WHERE table_schema = %s AND referenced_table_name IS NOT NULL",
        database,
    ):
        parts[table, constraint].append(part)
    keys = []
    for table, constraint, on_delete, on_update in rules:
        if (table, constraint) in parts:
            own, referenced, databases, parents = zip(*parts[table, constraint], strict=True)
            child, parent = (database, table), (databases[0], parents[0])
            keys.append(ForeignKey(child, frozenset(own), parent, frozenset(referenced), on_delete, on_update))
    return keys
