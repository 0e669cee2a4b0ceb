"""The columns and key of a copy, and the statements that give it others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from psycopg.sql import Literal

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.log.actions import Metadata
from tailrace_sinks.feed.images import key_of
from tailrace_sinks.feed.postgres.failures import OR_LEAVE_IT_OUT, ValueRefused
from tailrace_sinks.feed.postgres.session import quoted
from tailrace_sinks.feed.postgres.values import postgres_type

MAX_NAME_BYTES = 63
MAX_COLUMNS = 1600
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")


class Column(NamedTuple):
    name: str
    type: str
    id: str
    """Its physical name in the Delta log. A rename keeps it, and a column that is dropped and added gets another."""


@dataclass(frozen=True)
class Shape:
    columns: tuple[Column, ...] = ()
    key: tuple[str, ...] = ()

    @classmethod
    def of(cls, entry: TableEntry, metadata: Metadata) -> Self:
        """Raise ValueRefused if Postgres cannot hold such a table."""
        schema = metadata.schema
        remedy = f"Rename the column, or add it to the source's `exclude_columns`. {OR_LEAVE_IT_OUT}"
        for name in schema.names:
            if problem := name_problem(name) or (name in _SYSTEM_COLUMNS and "is that of a system column in Postgres"):
                raise ValueRefused(f"The name of the column {name!r} of {entry.full_name} {problem}.", remedy)
        if len(schema) > MAX_COLUMNS:
            raise ValueRefused(
                f"{entry.full_name} has {len(schema)} columns, and Postgres allows {MAX_COLUMNS}.",
                f"Drop some, or add them to the source's `exclude_columns`. {OR_LEAVE_IT_OUT}",
            )
        physical = metadata.physical_names
        return cls(tuple(Column(it.name, postgres_type(it.type), physical[it.name]) for it in schema), key_of(metadata))

    @property
    def names(self) -> str:
        return ", ".join(quoted(column.name) for column in self.columns)

    @property
    def definitions(self) -> str:
        return ", ".join(f"{quoted(column.name)} {column.type}" for column in self.columns)


def name_problem(name: str) -> str | None:
    """Postgres would cut a long name short without an error, and so could give two things the same name."""
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"is longer than the {MAX_NAME_BYTES} bytes that Postgres allows"
    return None if name and "\0" not in name else "is empty or has a NUL character"


def matched_by_id(old: Shape, new: Shape) -> dict[Column, Column]:
    """Return what each column that keeps its values becomes."""
    by_id = {column.id: column for column in new.columns}
    return {column: by_id[column.id] for column in old.columns if column.id in by_id}


def matched_by_name(old: Shape, new: Shape, known: Mapping[Column, Column]) -> dict[Column, Column]:
    """Add the pairs that only share a name. Where all rows are replaced, that spares a column's views and indexes."""
    taken = set(known.values())
    free = {column.name: column for column in new.columns if column not in taken}
    return {column: free[column.name] for column in old.columns if column.name in free} | dict(known)


def alterations(
    old: Shape,
    new: Shape,
    kept: Mapping[Column, Column],
    key_name: str,
    defaults: Mapping[str, str] | None,
) -> Iterator[str]:
    """Yield the actions of ALTER TABLE, in order. None cascades, so none can take a view away.

    `defaults` has the text of each new column's value, unless that is NULL. It is None if the table has no rows.
    """
    names = {before.name: after.name for before, after in kept.items()}
    keeps_key = tuple(map(names.get, old.key)) == new.key
    if old.key and not keeps_key:
        yield f"DROP CONSTRAINT {key_name}, REPLICA IDENTITY FULL"
        yield from (f"ALTER {quoted(name)} DROP NOT NULL" for name in old.key)
    yield from (f"DROP {quoted(column.name)}" for column in old.columns if column not in kept)
    # By way of other names, as columns may swap theirs.
    renames = list(enumerate((before, after) for before, after in names.items() if before != after))
    yield from (f"RENAME {quoted(before)} TO {key_name}_{number}" for number, (before, _) in renames)
    yield from (f"RENAME {key_name}_{number} TO {quoted(after)}" for number, (_, after) in renames)
    using = " USING NULL" if defaults is None else ""
    if retyped := [after for before, after in kept.items() if before.type != after.type]:
        yield ", ".join(f"ALTER {quoted(column.name)} TYPE {column.type}{using}" for column in retyped)
    existing = set(kept.values())
    for column in (column for column in new.columns if column not in existing):
        name = quoted(column.name)
        if defaults and column.name in defaults:
            # Postgres notes the value once for all the rows that it has, and rewrites none.
            yield f"ADD {name} {column.type} DEFAULT {Literal(defaults[column.name]).as_string()}"
            yield f"ALTER {name} DROP DEFAULT"
        else:
            yield f"ADD {name} {column.type}"
    if new.key and not keeps_key:
        yield f"ADD CONSTRAINT {key_name} PRIMARY KEY ({', '.join(map(quoted, new.key))}), REPLICA IDENTITY DEFAULT"
