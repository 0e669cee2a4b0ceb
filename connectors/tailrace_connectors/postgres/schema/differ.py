"""Compares the catalog with what is remembered of each table, and says how to go on from the one to the other."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

import pyarrow as pa
from msgspec.structs import replace

from tailrace.base.conversions import keeps_values
from tailrace.stream.messages import SchemaChange, SourceTable
from tailrace_connectors.postgres.schema.definition import Definition, Field, Layout
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.repartitioning import Repartitioning
from tailrace_connectors.postgres.schema.reread_causes import first_cause, the_columns
from tailrace_connectors.postgres.schema.tables import define, source_table

Seen = TypeVar("Seen")
ReadDefaults = Callable[[Relation, SourceTable, Collection[str]], Mapping[str, pa.Array]]
"""Gives the value that each of these columns has in older rows, as an array of one. It leaves out unknown ones."""


class SchemaDiffer:
    """Postgres logs no DDL, so changes are found by comparing. Raises TableNotCapturable for a table that cannot be
    mirrored.
    """

    def __init__(self) -> None:
        self.reread_causes: dict[str, str] = {}
        """For each table whose last comparison called for a re-read, why it did."""
        self._last_seen: dict[str, tuple[SourceTable, Definition]] = {}
        self._irregular: defaultdict[int, set[int]] = defaultdict(set)

    def note_irregular_arrays(self, root: Relation, names: Collection[str]) -> None:
        """Note that these array columns must be stored as strings from now on."""
        self._irregular[root.oid].update(column.number for column in root.attributes if column.name in names)

    def describe(self, name: str, root: Relation, known: SourceTable | None) -> SourceTable:
        """Describe a table for a snapshot that is about to begin."""
        return source_table(name, root, self._define(root, Definition.of(known) if known else None))

    def compare(
        self, name: str, root: Relation, known: SourceTable, read_defaults: ReadDefaults
    ) -> SourceTable | SchemaChange:
        """Return `known` if nothing changed, a SchemaChange if the rows carry over, or else a table to re-read."""
        found = self._compare(name, root, known)
        if isinstance(found, SchemaChange):
            found = _with_defaults(found, root, read_defaults)
        if not isinstance(found, str):
            self.reread_causes.pop(name, None)
            return found
        self.reread_causes[name] = found
        return self.describe(name, root, known)

    def is_as_described(self, root: Relation, table: SourceTable) -> bool:
        return root.stream_name == table.name and self._compare(table.name, root, table) is table

    def _compare(self, name: str, root: Relation, known: SourceTable) -> SourceTable | SchemaChange | str:
        """Return `known`, a change that still lacks its defaults, or the cause of a re-read."""
        # Comparing with the last state seen keeps a new default and a later TRUNCATE from passing for a rewrite.
        seen, earlier = self._last_seen.get(known.name, (None, None))
        stored = None
        if earlier is None or seen != known:
            earlier = stored = Definition.of(known)
        now = self._define(root, earlier)
        repartitioning = Repartitioning(known, earlier, now, root)
        earlier = repartitioning.earlier_with_new_leaves()
        if cause := first_cause(earlier, now, root):
            return cause
        evolved = _evolve(earlier, now, root)
        table = source_table(name, root, evolved)
        if _is_same(earlier, evolved) and (name, table.schema) == (known.name, known.schema):
            same = {column: column for column in known.schema.names}
            change = SchemaChange(known, table if repartitioning.moves_rows else known, same, keeps_columns=True)
            found = repartitioning.added_to(change)
            if isinstance(found, str) or found.table != known:
                return found
            if evolved == stored:  # Most are just as stored, and thousands of copies would take much memory.
                self._last_seen.pop(name, None)
            else:
                self._last_seen[name] = known, evolved
            return known
        names = {column.number: column.name for column in earlier.columns}
        kept = {column.name: names[column.number] for column in now.columns if column.number in names}
        for new, old in kept.items():
            if not keeps_values(known.schema.field(old).type, table.schema.field(new).type):
                return f"the type of {the_columns([new])} changed"
        if not kept:
            return "all of its columns were replaced"
        # A new enum label or replica identity need not end an incremental snapshot, unless the key's order changes.
        has_same_columns = table.schema == known.schema and kept == {column: column for column in known.schema.names}
        goes_on = has_same_columns and (name, now.key_order) == (known.name, earlier.key_order)
        return repartitioning.added_to(SchemaChange(known, table, kept, keeps_columns=goes_on))

    def _define(self, root: Relation, earlier: Definition | None) -> Definition:
        printed = set(earlier.printed_arrays if earlier else ())
        numbers = self._irregular.get(root.oid, set())
        if earlier and earlier.oid == root.oid:
            numbers = numbers.union(earlier.numbers(printed))
            printed = set()
        return define(root, printed | {column.name for column in root.attributes if column.number in numbers})


def columns_with_defaults(definition: Definition, offset: int = 0) -> set[str]:
    """Return the columns that rows logged from `offset` on may lack, and in which such rows then show a default."""
    fields = (field for layout in definition.layouts for field in layout if field.dropped_by is None)
    return {field.names[-1] for field in fields if field.has_default and offset < field.added_by}


def _with_defaults(change: SchemaChange, root: Relation, read_defaults: ReadDefaults) -> SchemaChange | str:
    stale = change.table.stale.partitions if change.table.stale else ()
    # The copy has no rows of a new partition to keep, and that may have had the column with another default.
    root = dataclasses.replace(root, partitions=[part for part in root.partitions if str(part.oid) not in stale])
    filled = {column.name for leaf in root.leaves for column in leaf.attributes if column.fills_old_rows}
    names = [name for name in change.table.schema.names if name in filled and name not in change.columns]
    if not names:
        return change
    values = read_defaults(root, change.table, names)
    if unknown := [name for name in names if name not in values]:
        return f"the default with which it gained {the_columns(unknown)} is not one value that can be stored"
    return replace(change, defaults=pa.record_batch(dict(values)))


def _is_same(earlier: Definition, evolved: Definition) -> bool:
    """Whether the stored definition still serves. It need not learn of a primary key that it never recorded."""
    if earlier.key_constraint is None:
        leaves = tuple(leaf._replace(keyed_since=0) for leaf in evolved.leaves)
        evolved = evolved.model_copy(update={"key_constraint": None, "leaves": leaves})
    return evolved.apart_from_storage() == earlier.apart_from_storage()


def _evolve(earlier: Definition, now: Definition, root: Relation) -> Definition:
    """Return `now`, which describes `root`, plus what it takes to read older rows in the log."""
    leaves = []
    layouts = []
    for then, leaf, relation in zip(earlier.leaves, now.leaves, root.leaves, strict=True):
        keyed_since = then.keyed_since if now.key_constraint == earlier.key_constraint else relation.seen_at
        leaves.append(leaf._replace(keyed_since=keyed_since if now.key_constraint else 0))
        layouts.append(
            tuple(_fields(earlier.layouts[then.layout], now.layouts[leaf.layout], then.last_number, relation))
        )
    for then, part, relation in zip(earlier.carriers, now.carriers, root.carriers, strict=True):
        layouts.append(
            tuple(_fields(earlier.layouts[then.layout], now.layouts[part.layout], then.last_number, relation))
        )
    return now.model_copy(update={"leaves": tuple(leaves)}).with_layouts(layouts)


def _fields(earlier: Layout, now: Layout, last_number: int, leaf: Relation) -> Iterator[Field]:
    before, present = ({field.number: field for field in layout} for layout in (earlier, now))
    dropped = dict(leaf.dropped)
    filled = {column.number for column in leaf.attributes if column.fills_old_rows}
    for number in sorted({*before, *present, *(number for number in dropped if number > last_number)}):
        unseen = Field(number, (), (), -1, leaf.identity == "f", added_by=leaf.seen_at, has_default=number in filled)
        then = before.get(number, unseen)
        if field := present.get(number):
            names = _ending_with(then.names, field.names[0])
            types = _ending_with(then.types, field.types[0])
            yield field._replace(names=names, types=types, added_by=then.added_by, has_default=then.has_default)
        elif then.dropped_by is None:
            yield then._replace(dropped_by=leaf.seen_at, dropped_in=dropped[number])
        else:
            yield then


def _ending_with(seen: tuple[Seen, ...], latest: Seen) -> tuple[Seen, ...]:
    return (*(each for each in seen if each != latest), latest)
