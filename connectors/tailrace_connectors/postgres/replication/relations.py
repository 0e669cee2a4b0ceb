"""Which table, and which of its columns, the rows of each relation in the log belong to."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import chain, islice
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.stream.messages import SchemaChange, SourceTable
from tailrace_connectors.postgres.replication.matching import Numbers, match, match_exactly, under_identity
from tailrace_connectors.postgres.replication.partition_events import newcomers
from tailrace_connectors.postgres.rows.encoding import Evaluate
from tailrace_connectors.postgres.rows.pgoutput import RelationMessage
from tailrace_connectors.postgres.rows.row_decoder import CatalogValues, RowDecoder
from tailrace_connectors.postgres.schema.definition import Definition, Leaf
from tailrace_connectors.postgres.schema.reread_causes import the_columns

_NOT_MIRRORED: Final = -1
_INDEX_BITS: Final = 31


class SchemaValidity(Enum):
    """How far a table's definition can be relied on for the Relation messages that come next."""

    CURRENT = auto()
    """It was read from the catalog after they were logged, so it can explain added, dropped and renamed columns."""
    SAME_COLUMNS = auto()
    """It may be out of date, and holds only for messages that list exactly its columns."""
    NONE = auto()


class Refreshed(NamedTuple):
    """What the catalog says of a table."""

    number: int
    validity: SchemaValidity
    change: SchemaChange | None = None
    """It must be passed on before any more of the table's rows."""
    values: CatalogValues | None = None
    doubt: str = "its columns or its replica identity changed in a way that the log does not explain"
    """Unless the definition is current, the reason for a re-read if rows do not fit it."""


class _Match(NamedTuple):
    """How a Relation message fits its table."""

    numbers: Numbers = ()
    full_identity: bool = False
    misfit: str = ""
    """Why it does not fit."""
    has_primary_key: bool = False
    """Whether its replica identity is known to be the table's primary key, whichever columns it lists."""


class _Layout(NamedTuple):
    """Where the rows of a relation go, as of its last Relation message."""

    table: int
    targets: tuple[int, ...]
    """The table's column for each of the relation's columns. It is empty if the relation does not fit the table."""
    full_identity: bool = False
    misfit: str = ""


class LayoutArrays(NamedTuple):
    """All layouts, by number."""

    tables: NDArray[np.int32]
    targets: NDArray[np.int64]
    """In the form that `pgoutput.split_rows` takes."""
    full_identity: NDArray[np.bool_]
    misfits: list[str]


class Relations:
    """Remembers the last Relation message of each relation, as a layout. Tables and layouts are known by number."""

    def __init__(self, tables: Sequence[SourceTable], evaluate: Evaluate) -> None:
        self.tables = [RowDecoder(table, evaluate) for table in tables]
        self.leaves: dict[int, tuple[int, int]] = {}
        """By OID, the table's number and the place among its leaves and carriers."""
        self.since: dict[int, int] = {}
        """For the leaves that have just joined their tables, the offset before which their changes are passed over."""
        for number in range(len(tables)):
            self._take_leaves(number)
        self.layout_of: dict[int, int] = {}
        """The layout of each relation that was announced, by OID."""
        self.with_labels: set[int] = set()
        """The numbers of the tables whose rows are checked for renamed enum labels."""
        self.revision = 0
        """It rises whenever a table is to be decoded in another way."""
        self._evaluate = evaluate
        self._refreshed = [Refreshed(number, SchemaValidity.SAME_COLUMNS) for number in range(len(tables))]
        self._matches: dict[int, _Match] = {}
        self._layouts = {_Layout(_NOT_MIRRORED, ()): 0}
        self._arrays = LayoutArrays(np.empty(0, np.int32), np.empty((0, 1), np.int64), np.empty(0, np.bool_), [])

    def update(self, refreshed: Refreshed) -> None:
        number = refreshed.number
        self._refreshed[number] = refreshed
        kind = self.tables[number].kind
        if refreshed.change:
            earlier = [oid for oid, (table, _) in self.leaves.items() if table == number]
            since = dict(self.since)
            for oid in earlier:
                del self.leaves[oid]
            self.tables[number] = RowDecoder(refreshed.change.table, self._evaluate)
            self._take_leaves(number)
            for oid in self._matches.keys() & earlier:
                # A leaf that has gone, or has come anew, is passed over until the log describes it again.
                is_kept = oid in self.leaves and self.since.get(oid) == since.get(oid)
                self._lay_out(oid, self._matches[oid] if is_kept else None)
        if refreshed.values:
            self.tables[number].catalog_values = refreshed.values
            (self.with_labels.add if refreshed.values.labels else self.with_labels.discard)(number)
        self.revision += bool(refreshed.change) or kind != self.tables[number].kind

    def announce(self, relation: RelationMessage, commit: int, xid: int) -> int:
        """Take in a Relation message of this transaction, and return its layout."""
        return self._lay_out(relation.oid, self._match(relation, commit, xid))

    def carried_misfit(self, oid: int) -> str:
        """Return why a relation does not fit its table, if its rows may come under a carrier, which hides that."""
        is_carried = oid in self.leaves and self.tables[self.leaves[oid][0]].definition.carriers
        # Postgres applies a carrier's column list to a partition's message by number, so it may list other columns.
        return self._matches[oid].misfit if is_carried and not self._matches[oid].has_primary_key else ""

    def arrays(self) -> LayoutArrays:
        old = self._arrays
        count = len(old.tables)
        if len(self._layouts) > count:
            new = list(islice(self._layouts, count, None))
            width = max(old.targets.shape[1], *(1 + len(layout.targets) for layout in new))
            targets = np.zeros((len(self._layouts), width), np.int64)
            targets[:count, : old.targets.shape[1]] = old.targets
            for number, layout in enumerate(new, count):
                targets[number, : 1 + len(layout.targets)] = (len(layout.targets), *layout.targets)
            self._arrays = LayoutArrays(
                np.append(old.tables, np.array([layout.table for layout in new], np.int32)),
                targets,
                np.append(old.full_identity, [layout.full_identity for layout in new]),
                [*old.misfits, *(layout.misfit for layout in new)],
            )
        return self._arrays

    def _take_leaves(self, number: int) -> None:
        """A table that has become a partition keeps its changes until schema discovery lets it go."""
        table = self.tables[number]
        since = newcomers(table.table)
        for place, leaf in enumerate(table.definition.logged_parts):
            if leaf.oid == table.definition.oid:
                self.since.pop(leaf.oid, None)
            elif leaf.oid in self.leaves:
                continue
            elif leaf.oid in since:
                self.since[leaf.oid] = since[leaf.oid]
            self.leaves[leaf.oid] = number, place

    def _match(self, relation: RelationMessage, commit: int, xid: int) -> _Match:
        if relation.oid not in self.leaves:
            return _Match()
        table, place = self.leaves[relation.oid]
        definition = self.tables[table].definition
        leaf = definition.logged_parts[place]
        refreshed = self._refreshed[table]
        if place >= len(definition.leaves):
            return _match_carrier(relation, definition, leaf, refreshed, commit, xid)
        if refreshed.validity is SchemaValidity.CURRENT:
            found = _match_current(relation, definition, leaf, commit, xid, self.since.get(relation.oid, 0))
            had_constraint = definition.key_constraint is not None and commit >= leaf.keyed_since
            return found._replace(has_primary_key=relation.default_identity and had_constraint)
        may_fit = refreshed.validity is SchemaValidity.SAME_COLUMNS and relation.full_identity == leaf.full_identity
        numbers = match_exactly(relation.columns, definition.layouts[leaf.layout]) if may_fit else None
        return _Match(numbers, relation.full_identity) if numbers else _Match(misfit=refreshed.doubt)

    def _lay_out(self, oid: int, found: _Match | None) -> int:
        table, place = self.leaves[oid] if found and oid in self.leaves else (_NOT_MIRRORED, 0)
        found = found or _Match()
        targets = self.tables[table].targets(place, found.numbers) if found.numbers else ()
        self._matches[oid] = found
        layout = _Layout(table, targets, found.full_identity, found.misfit)
        self.layout_of[oid] = self._layouts.setdefault(layout, len(self._layouts))
        return self.layout_of[oid]


def _match_current(
    relation: RelationMessage, definition: Definition, leaf: Leaf, commit: int, xid: int, since: int
) -> _Match:
    """Match a message that may be older than the definition, also if its replica identity was another."""
    key = definition.key
    if relation.full_identity:
        # Such a message does not show whether the table had its key at the time.
        has_constraint = leaf.full_identity or definition.key_constraint is not None
        has_key = not key or (has_constraint and commit >= leaf.keyed_since)
    else:
        has_key = 0 < len(key) == sum(column.in_identity for column in relation.columns)
    if not has_key:
        return _Match(misfit="its key or its replica identity was another for a time")
    layout = under_identity(definition.layouts[leaf.layout], None if relation.full_identity else key)
    if numbers := match(relation.columns, layout, commit, xid):
        return _Match(numbers, relation.full_identity)
    if commit < since:
        return _Match()  # A new partition's earlier columns are not known, and its rows from then are passed over.
    changed = [it.names[-1] for it in layout if it.names and commit < max(it.added_by, it.dropped_by or 0)]
    names = dict.fromkeys(changed or (column.name for column in relation.columns))
    return _Match(misfit=f"after several changes, the log's rows cannot be matched with {the_columns(names)}")


def _match_carrier(
    relation: RelationMessage, definition: Definition, carrier: Leaf, refreshed: Refreshed, commit: int, xid: int
) -> _Match:
    """Match by the columns alone. The old rows that follow go by the identity of their partition, which is not told."""
    columns = [column._replace(in_identity=False) for column in relation.columns]
    layout = tuple(field._replace(in_identity=False) for field in definition.layouts[carrier.layout])
    numbers = None
    if refreshed.validity is SchemaValidity.CURRENT:
        numbers = match(columns, layout, commit, xid)
    elif refreshed.validity is SchemaValidity.SAME_COLUMNS:
        numbers = match_exactly(columns, layout)
    # A table like this is mirrored only while all of its partitions have REPLICA IDENTITY FULL.
    needs_old_rows = not definition.key or any(column.name in definition.key for column in definition.generated)
    return _Match(numbers, needs_old_rows) if numbers else _Match(misfit=refreshed.doubt)


def layouts_in_force(
    earlier: Mapping[int, int],
    announced: Mapping[tuple[int, int], int],
    oids: NDArray[np.int64],
    messages: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Find the layout of each row message.

    `earlier` has the layouts by OID before the first message, and `announced` by OID and the index of their message.
    """
    # Keys sort by relation and then by message, so one search finds the last announcement before each row.
    later = np.fromiter((oid << _INDEX_BITS | index for oid, index in announced), np.int64)
    keys = np.concatenate([[0], np.fromiter(earlier, np.int64) << _INDEX_BITS, later])
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    layouts = np.fromiter(chain([0], earlier.values(), announced.values()), np.int64)[order]
    found = np.searchsorted(keys, oids << _INDEX_BITS | messages, side="right") - 1
    if (keys[found] >> _INDEX_BITS != oids).any():
        raise ValueError("a relation was not announced")
    in_force: NDArray[np.int64] = layouts[found]
    return in_force
