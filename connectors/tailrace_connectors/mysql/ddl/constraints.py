"""A table's foreign keys, followed through the statements that add, drop or rename them or what they refer to."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from tailrace_connectors.mysql.schema.foreign_keys import Constraint, Name
from tailrace_connectors.mysql.schema.tokens import GROUP, NotUnderstood, Tokens, split

_RULES = ("CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT", "NO ACTION")


@dataclass(frozen=True)
class Reference:
    """What follows REFERENCES."""

    parent: Name
    """The database is empty if the statement names none, which means the child's."""
    columns: tuple[str, ...]
    on_delete: str
    on_update: str


def parse_reference(tokens: Tokens) -> Reference:
    parent = tokens.table("")
    columns = _column_names(tokens) if tokens.peek() == GROUP else ()
    rules = dict.fromkeys(("DELETE", "UPDATE"), "RESTRICT")
    tokens.skip("MATCH FULL", "MATCH PARTIAL", "MATCH SIMPLE")
    while found := next(((event, it) for event in rules for it in _RULES if tokens.skip(f"ON {event} {it}")), None):
        rules[found[0]] = found[1]
    return Reference(parent, columns, rules["DELETE"], rules["UPDATE"])


def _column_names(tokens: Tokens) -> tuple[str, ...]:
    return tuple(part.next().text for part in split(tokens.next().inner))


class ConstraintChanges:
    """The foreign keys that one ALTER TABLE adds and drops."""

    def __init__(self, table: Name, old: tuple[Constraint, ...], *, lowers_names: bool) -> None:
        self._table = table
        self._lowers_names = lowers_names
        self._kept = {constraint.name: constraint for constraint in old}
        self._added: list[Constraint] = []
        self._prefix = _prefix_of(table[1])
        numbers = (re.fullmatch(rf"{re.escape(self._prefix)}([1-9][0-9]{{0,9}})", name) for name in self._kept)
        self._last_number = max((int(number[1]) for number in numbers if number), default=0)

    def has(self, name: str) -> bool:
        return name.lower() in self._kept

    def drop(self, name: str) -> None:
        self._kept.pop(name.lower(), None)

    def add_declared(self, tokens: Tokens, *, is_mariadb: bool) -> None:
        """Take in what follows ADD."""
        name = tokens.next().text if tokens.skip("CONSTRAINT") and tokens.peek() != "FOREIGN" else ""
        tokens.expect("FOREIGN KEY")
        only_if_new = tokens.skip("IF NOT EXISTS")
        index = "" if tokens.peek() == GROUP else tokens.next().text
        name = name or (index if is_mariadb else "")
        columns = _column_names(tokens)
        tokens.expect("REFERENCES")
        reference = parse_reference(tokens)
        if not (only_if_new and self.has(name)):
            self.add(name, columns, reference)

    def add(self, name: str, columns: tuple[str, ...], reference: Reference) -> None:
        """A key without a name gets the one that the server makes up for it."""
        if not name:
            self._last_number += 1
            name = f"{self._prefix}{self._last_number}"
        database, table = (part.lower() if self._lowers_names else part for part in reference.parent)
        parent = (database or self._table[0], table)
        constraint = Constraint.of(name, columns, parent, reference.columns, reference.on_delete, reference.on_update)
        if len(constraint.columns) != len(constraint.parent_columns):
            raise NotUnderstood  # It refers to the parent's primary key, without naming the columns.
        self._added.append(constraint)

    def result(self, new_names: Mapping[str, str]) -> tuple[Constraint, ...]:
        """`new_names` has the new name of each column that remains, by its earlier name."""
        renames = {old.lower(): new.lower() for old, new in new_names.items()}
        kept = (replace(each, columns=_renamed(each.columns, renames)) for each in self._kept.values())
        return tuple(sorted((*kept, *self._added)))


def with_table_renamed(constraints: Iterable[Constraint], old: str, new: str) -> tuple[Constraint, ...]:
    """The names that the server made up follow the table's name."""
    prefix = _prefix_of(old)
    return tuple(
        sorted(
            replace(each, name=_prefix_of(new) + each.name[len(prefix) :]) if each.name.startswith(prefix) else each
            for each in constraints
        )
    )


def with_parent_renamed(
    constraint: Constraint,
    altered: Name | None,
    columns: Mapping[str, str],
    moves: Iterable[tuple[Name, Name]],
    canonical: Callable[[Name], Name],
) -> Constraint:
    """Follow a statement that renames these `columns` of the table `altered`, and then moves tables."""
    if not constraint.has_action:
        return constraint
    if altered and canonical(altered) == canonical(constraint.parent):
        constraint = replace(constraint, parent_columns=_renamed(constraint.parent_columns, columns))
    for old, new in moves:
        if canonical(old) == canonical(constraint.parent):
            constraint = replace(constraint, parent=canonical(new))
    return constraint


def _renamed(columns: tuple[str, ...], renames: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(renames.get(column, column) for column in columns)


def _prefix_of(table: str) -> str:
    return f"{table.lower()}_ibfk_"
