"""What becomes of the copies when tables are renamed, dropped or replaced.

A name keeps its table in Postgres for as long as the warehouse has a table of that name, so that views, indexes and
grants outlast a migration which swaps tables. Only a name that the warehouse has lost is renamed or dropped.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tailrace.catalog.catalog import TableEntry
from tailrace_sinks.feed.postgres.records import Copy, Name


@dataclass
class Moves:
    renames: dict[str, Name] = field(default_factory=dict)
    """By table id, the name that its copy still has."""
    drops: list[Name] = field(default_factory=list)


def moves_for(copies: Mapping[Name, Copy], tables: Collection[TableEntry], wanted: Mapping[str, TableEntry]) -> Moves:
    """`tables` are all those of the warehouse, and `wanted` those that the sink selects, by id."""
    moves = Moves()
    for name in sorted(copies.keys() - set(map(Name.of, tables))):
        entry = wanted.get(copies[name].table_id)
        if entry and Name.of(entry) not in copies and entry.id not in moves.renames:
            moves.renames[entry.id] = name
        else:
            moves.drops.append(name)
    return moves
