"""Which foreign keys hold at each place in the log, and what a statement does to them.

A mirrored table's definition has its own keys, which are followed through the log like its columns. They are right
however far the catalog has moved on. The keys of any other table are known only from the catalog snapshot: those of a
table that is not mirrored, that waits for a re-read, or that release 0.1.0 described. If the log reaches a change of
such keys that the snapshot already showed, the actions before it were judged by the wrong keys, and the tables that
they can reach are re-read.
"""

import dataclasses
from collections.abc import Iterable

from msgspec.structs import replace

from tailrace.stream.messages import SchemaChange, SourceTable
from tailrace_connectors.mysql.client.table_names import server_name
from tailrace_connectors.mysql.ddl.constraints import with_parent_renamed, with_table_renamed
from tailrace_connectors.mysql.ddl.statements import Effect
from tailrace_connectors.mysql.schema.definition import Definition, constraints_of
from tailrace_connectors.mysql.schema.foreign_keys import ForeignKeys, Name, keys_of


def keys_in_force(catalog: ForeignKeys, database: str, tables: Iterable[SourceTable]) -> ForeignKeys:
    """Return the catalog's keys, with those of each of these tables replaced by the ones in its definition."""
    own = {server_name(database, table.name): constraints_of(table) for table in tables}
    return catalog.replacing({name: keys_of(name, found) for name, found in own.items() if found is not None})


def parents_of(tables: Iterable[SourceTable]) -> set[Name]:
    return {each.parent for table in tables for each in constraints_of(table) or () if each.has_action}


def keeps_links(change: SchemaChange) -> bool:
    """Whether the table keeps its name and its foreign keys."""
    return change.table.name == change.earlier.name and constraints_of(change.table) == constraints_of(change.earlier)


def relinked_by(effect: Effect, keys: ForeignKeys) -> set[Name]:
    """Return the tables whose keys with an action the statement may change, under their old and their new names.

    `keys` may be from before the statement or from after it.
    """
    moved = {keys.canonical(name) for move in effect.moves for name in move}
    found = {keys.canonical(key.child) for name in moved for key in keys.to_children(name)}
    if any(map(keys.to_parents, moved)):
        found |= moved
    if effect.altered:
        altered = keys.canonical(effect.altered)
        columns = {*effect.renamed_columns, *effect.renamed_columns.values()}
        found |= {keys.canonical(key.child) for key in keys.to_children(altered) if columns & {*key.parent_columns}}
        if effect.changes_actions or any(columns & {*key.child_columns} for key in keys.to_parents(altered)):
            found |= {altered, *moved}
    return found


def with_renamings(change: SchemaChange, effect: Effect, keys: ForeignKeys, database: str) -> SchemaChange:
    """Bring the keys in a table's new definition up to the statement's renamings, of itself and of its parents."""
    if (constraints := constraints_of(change.table)) is None:
        return change
    followed = (
        with_parent_renamed(each, effect.altered, effect.renamed_columns, effect.moves, keys.canonical)
        for each in constraints
    )
    old, new = (server_name(database, table.name)[1] for table in (change.earlier, change.table))
    constraints = with_table_renamed(followed, old, new)
    definition = dataclasses.replace(Definition.of(change.table), foreign_keys=constraints)
    stored = definition.table(change.table.name, change.table.key).definition
    return replace(change, table=replace(change.table, definition=stored))
