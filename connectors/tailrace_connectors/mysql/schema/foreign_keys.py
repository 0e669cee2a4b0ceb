"""Which tables a change can reach through foreign-key actions. InnoDB runs those without logging the rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from tailrace.base.stored_names import stored_as

Name = tuple[str, str]
"""A database and a table."""

Change = frozenset[str] | None
"""The columns of an update, or None for a delete."""

_ACTIONS = ("CASCADE", "SET NULL")


@stored_as("name", "columns", "parent", "parent_columns", "on_delete", "on_update")
@dataclass(frozen=True, order=True)
class Constraint:
    """A foreign key as its table declares it. Only the name is kept of one whose rules change no rows."""

    name: str
    """It is in lower case, as the columns are."""
    columns: tuple[str, ...] = ()
    parent: Name = ("", "")
    parent_columns: tuple[str, ...] = ()
    on_delete: str = "RESTRICT"
    on_update: str = "RESTRICT"

    @classmethod
    def of(
        cls, name: str, own: Iterable[str], parent: Name, referenced: Iterable[str], on_delete: str, on_update: str
    ) -> Self:
        if on_delete not in _ACTIONS and on_update not in _ACTIONS:
            return cls(name.lower())
        rules = (rule if rule in _ACTIONS else "RESTRICT" for rule in (on_delete, on_update))
        return cls(name.lower(), tuple(map(str.lower, own)), parent, tuple(map(str.lower, referenced)), *rules)

    @property
    def has_action(self) -> bool:
        return bool(self.columns)


@dataclass(frozen=True)
class ForeignKey:
    child: Name
    child_columns: tuple[str, ...]
    parent: Name
    parent_columns: tuple[str, ...]
    """The referenced columns, in lower case like `child_columns`."""
    on_delete: str
    on_update: str

    def is_backed_by(self, index: Sequence[str]) -> bool:
        """Whether the parent's index of these columns serves the key."""
        return tuple(map(str.lower, index[: len(self.parent_columns)])) == self.parent_columns

    def caused_by(self, change: Change) -> list[Change]:
        """What the parent's change does to the child, if anything."""
        action = self.on_delete if change is None else self.on_update
        if action not in _ACTIONS or (change is not None and change.isdisjoint(self.parent_columns)):
            return []
        return [None if change is None and action == "CASCADE" else frozenset(self.child_columns)]


def keys_of(table: Name, constraints: Iterable[Constraint]) -> list[ForeignKey]:
    """Return those of a table's keys that have an action."""
    acting = (each for each in constraints if each.has_action)
    return [ForeignKey(table, it.columns, it.parent, it.parent_columns, it.on_delete, it.on_update) for it in acting]


class ForeignKeys:
    def __init__(self, keys: Iterable[ForeignKey], unindexed: Iterable[ForeignKey] = (), *, ignore_case: bool) -> None:
        """MariaDB lets a parent lose the index that a key refers to. Such an `unindexed` key sets nothing off."""
        self._ignore_case = ignore_case
        self._unindexed = tuple(unindexed)
        self._by_parent: dict[Name, list[ForeignKey]] = defaultdict(list)
        self._by_child: dict[Name, list[ForeignKey]] = defaultdict(list)
        for key in keys:
            self._by_parent[self.canonical(key.parent)].append(key)
            self._by_child[self.canonical(key.child)].append(key)

    def replacing(self, own: Mapping[Name, list[ForeignKey]]) -> "ForeignKeys":
        """Return the same keys, except that these children have the given ones."""
        by_child = self._by_child | {self.canonical(child): keys for child, keys in own.items()}
        every_key = (key for keys in by_child.values() for key in keys)
        return ForeignKeys(every_key, self._unindexed, ignore_case=self._ignore_case)

    def is_unindexed(self, key: ForeignKey) -> bool:
        referenced = self.canonical(key.parent), key.parent_columns
        return any((self.canonical(it.parent), it.parent_columns) == referenced for it in self._unindexed)

    def canonical(self, name: Name) -> Name:
        """Return one spelling for all those that the server takes for the same table."""
        return (name[0].lower(), name[1].lower()) if self._ignore_case else name

    def ancestors(self, table: Name) -> set[Name]:
        found: set[Name] = set()
        pending = [self.canonical(table)]
        while pending:
            parents = {self.canonical(key.parent) for key in self.to_parents(pending.pop())} - found
            found |= parents
            pending += parents
        return found

    def referenced_columns(self, table: Name) -> frozenset[str]:
        """Return the table's columns whose update sets off an action."""
        keys = self._by_parent.get(table, ())
        return frozenset(column for key in keys if key.on_update in _ACTIONS for column in key.parent_columns)

    def to_children(self, table: Name) -> list[ForeignKey]:
        return self._by_parent.get(table, [])

    def to_parents(self, table: Name) -> list[ForeignKey]:
        return self._by_child.get(table, [])

    def descendants(self, table: Name) -> set[Name]:
        steps = self.set_off(table, None) | self.set_off(table, self.referenced_columns(table))
        return {self.canonical(key.child) for key, _ in steps}

    def set_off(self, table: Name, change: Change) -> set[tuple[ForeignKey, Change]]:
        """Return the keys whose actions may follow, at any distance, each with what it does to its child."""
        caused: set[tuple[ForeignKey, Change]] = set()
        pending = [(table, change)]
        while pending:
            parent, cause = pending.pop()
            steps = {(key, effect) for key in self.to_children(parent) for effect in key.caused_by(cause)} - caused
            caused |= steps
            pending += [(self.canonical(key.child), effect) for key, effect in steps]
        return caused
