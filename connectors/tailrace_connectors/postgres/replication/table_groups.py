"""Finding the tables whose rows can be decoded in one go, as the shards of a merged table can."""

import contextlib
from collections.abc import Collection, Hashable, Iterator

import numpy as np
from numpy.typing import NDArray

from tailrace_connectors.postgres.replication.relations import Relations
from tailrace_connectors.postgres.rows.row_decoder import MessageSlice, UnreadableValue
from tailrace_connectors.source import SharedChanges, TableGroups

Indexes = NDArray[np.int64]


def split_by(numbers: NDArray[np.integer], places: Indexes) -> Iterator[tuple[int, Indexes]]:
    """Yield each number that occurs at these places, with its places in their order."""
    ordered = places[np.argsort(numbers[places], kind="stable")]
    distinct, starts = np.unique(numbers[ordered], return_index=True)
    return zip(distinct.tolist(), np.split(ordered, starts[1:]), strict=False)


class DecodingGroups:
    """A group goes by the number of its first table, whose decoder serves for all. Most tables are a group of one."""

    def __init__(self, relations: Relations, allowed: TableGroups) -> None:
        self._relations = relations
        self._allowed = allowed
        self._revisions: tuple[int, int] | None = None
        self._firsts = np.arange(len(relations.tables))
        self._names = np.array([decoder.table.name for decoder in relations.tables], object)

    def decode(
        self, sliced: MessageSlice, messages: Indexes, layout_of: Indexes, interrupted: Collection[int]
    ) -> tuple[list[SharedChanges], Indexes]:
        """Decode each group's rows. Also return the places of the other messages, which are decoded table by table.

        Those include the rows of any table with something to report, as the report must name the table.
        """
        if not self._allowed.by_table:
            return [], np.arange(len(messages))
        table_of = self._relations.arrays().tables[layout_of]
        is_alone = np.isin(table_of, [*interrupted, *np.unique(table_of[sliced.layouts[layout_of, 0] == 0])])
        shared = []
        for first, own in split_by(self._group_of_each()[table_of], np.flatnonzero(~is_alone)):
            decoded = None
            if (table_of[own] != table_of[own[0]]).any():
                with contextlib.suppress(UnreadableValue):
                    decoded = self._relations.tables[first].decode(sliced, messages[own], layout_of[own])
            if decoded is None or decoded.misfits:
                is_alone[own] = True
                continue
            tables, owners = np.unique(table_of[messages.searchsorted(decoded.sources)], return_inverse=True)
            shared.append(SharedChanges.of(decoded.changes, self._names[tables].tolist(), owners))
        return shared, np.flatnonzero(is_alone)

    def _group_of_each(self) -> Indexes:
        revisions = self._allowed.revision, self._relations.revision
        if revisions != self._revisions:
            self._revisions = revisions
            groups: dict[Hashable, int] = {}
            allowed = self._allowed.by_table
            for number, decoder in enumerate(self._relations.tables):
                group = allowed.get(decoder.table.name)
                kind = decoder.kind if group else None
                self._firsts[number] = number if kind is None else groups.setdefault((group, kind), number)
        return self._firsts
