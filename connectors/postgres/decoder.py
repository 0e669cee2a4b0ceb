"""Turns the messages of a replication stream into each table's events."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from connectors.postgres import pgoutput, wal
from connectors.postgres.copystream import Messages
from connectors.postgres.definition import shape
from connectors.postgres.rows import Decoded, Evaluate, RowDecoder, Stretch
from connectors.postgres.values import MALFORMED
from connectors.source import BATCH_BYTES
from tailrace.changes import RowChanges, SourceTable, Truncate, Unexplained
from tailrace.errors import UnreadableLog
from tailrace.positions import Transaction

Event = RowChanges | Truncate | Unexplained
Interruptions = dict[int, Truncate | Unexplained]
"""By message, a table's events other than rows."""

_NOT_MIRRORED: Final = -1
_INDEX_BITS: Final = 31


class _Layout(NamedTuple):
    """Where the rows of a relation go, as of its last Relation message."""

    table: int
    targets: tuple[int, ...]
    """For each of the relation's columns, the table's. Empty if the relation does not fit the table."""


class Decoder:
    def __init__(self, tables: Sequence[SourceTable], offset: int, evaluate: Evaluate) -> None:
        self.offset = offset
        """Every transaction before this has been decoded."""
        self.committed_at: float | None = None
        self.open_transaction = 0
        """The commit LSN of a transaction of which only a part has been decoded."""
        self.xids: list[int] = []
        """Of the transactions that began in the last call of `decode`."""
        self._tables = [RowDecoder(table, evaluate) for table in tables]
        self._leaves = {
            leaf.oid: (number, leaf.shape)
            for number, table in enumerate(self._tables)
            for leaf in table.definition.leaves
        }
        self._layouts = {_Layout(_NOT_MIRRORED, ()): 0}
        """Each one's number, in order."""
        self._layout_of_relation: dict[int, int] = {}
        self._arrange_layouts()

    def decode(self, messages: Messages) -> list[Event]:
        """Take out the whole transactions; or, if there is none and the buffer is full, a part of one."""
        self.xids = []
        if not messages.sizes:
            return []
        wire = np.frombuffer(messages.data, np.uint8)
        bounds = np.zeros(len(messages.sizes) + 1, np.int64)
        np.cumsum(messages.sizes, out=bounds[1:])
        frames = pgoutput.frame(wire, bounds, self.open_transaction)
        if frames.understood < len(messages.sizes):
            kind = int(frames.kinds[frames.understood])
            raise self._unreadable(f"an unknown, damaged or misplaced message (type {kind:#04x})")
        count = frames.whole or (len(messages.sizes) if len(wire) >= BATCH_BYTES else 0)
        try:
            events = list(self._events(wire, bounds, frames, count))
        except (*MALFORMED, struct.error):
            raise self._unreadable("a damaged message") from None
        self.xids = pgoutput.transaction_ids(wire, bounds, frames.kinds[:count])
        messages.drop(count)
        if count:
            self.open_transaction = 0 if frames.whole else frames.open_transaction
        self.offset = max(self.offset, frames.offset)
        if frames.committed_at:
            self.committed_at = pgoutput.EPOCH + frames.committed_at / 1e6
        return events

    def _unreadable(self, what: str) -> UnreadableLog:
        return UnreadableLog(f"The Postgres log has {what} after {wal.format_lsn(self.offset)}.")

    def _events(
        self, wire: NDArray[np.uint8], bounds: NDArray[np.int64], frames: pgoutput.Frames, count: int
    ) -> Iterator[Event]:
        # Keys sort by relation and then by message, so a search finds the layout in force for each row.
        announced = {oid << _INDEX_BITS: layout for oid, layout in self._layout_of_relation.items()}
        interruptions: defaultdict[int, Interruptions] = defaultdict(dict)
        kinds = frames.kinds[:count]
        for index in np.flatnonzero((kinds == pgoutput.RELATION) | (kinds == pgoutput.TRUNCATE)).tolist():
            message = wire[bounds[index] : bounds[index + 1]].tobytes()
            if kinds[index] == pgoutput.RELATION:
                relation = pgoutput.parse_relation(message)
                announced[relation.oid << _INDEX_BITS | index] = self._announce(relation)
            else:
                for table, event in self._truncations(pgoutput.parse_truncate(message), _transaction(frames, index)):
                    interruptions[table][index] = event
        if len(self._layouts) > len(self._targets):
            self._arrange_layouts()

        messages = np.flatnonzero(frames.relations[:count])
        layout_of = _layouts_in_force(announced, frames.relations[messages], messages)
        table_of = self._table_of_layout[layout_of]
        order = np.argsort(table_of, kind="stable")
        edges = np.searchsorted(table_of[order], np.arange(len(self._tables) + 1))
        stretch = Stretch(wire, bounds, frames.transactions, self._targets)
        for table in sorted({*np.flatnonzero(np.diff(edges)).tolist(), *interruptions}):
            own = order[edges[table] : edges[table + 1]]
            yield from self._table_events(table, stretch, messages[own], layout_of[own], interruptions[table])

    def _announce(self, relation: pgoutput.RelationMessage) -> int:
        table, expected = self._leaves.get(relation.oid, (_NOT_MIRRORED, ""))
        fits = shape(relation.full_identity, relation.columns) == expected
        targets = tuple(self._tables[table].columns[column.name] for column in relation.columns) if fits else ()
        number = self._layouts.setdefault(_Layout(table, targets), len(self._layouts))
        self._layout_of_relation[relation.oid] = number
        return number

    def _arrange_layouts(self) -> None:
        """Lay them out for the kernel."""
        self._table_of_layout = np.array([layout.table for layout in self._layouts], np.int32)
        self._targets = np.zeros((len(self._layouts), 1 + max(len(each.targets) for each in self._layouts)), np.int64)
        for number, (_, targets) in enumerate(self._layouts):
            self._targets[number, : 1 + len(targets)] = (len(targets), *targets)

    def _truncations(
        self, oids: Sequence[int], transaction: Transaction
    ) -> Iterator[tuple[int, Truncate | Unexplained]]:
        if not self._layout_of_relation.keys() >= set(oids):
            raise ValueError("a relation was not announced")
        for number in {self._leaves[oid][0] for oid in oids if oid in self._leaves}:
            decoder = self._tables[number]
            if {leaf.oid for leaf in decoder.definition.leaves} <= set(oids):
                yield number, Truncate(decoder.table.name, transaction)
            else:
                yield number, Unexplained(decoder.table.name, transaction, "a partition was truncated")

    def _table_events(
        self,
        table: int,
        stretch: Stretch,
        messages: NDArray[np.int64],
        layout_of: NDArray[np.int64],
        interruptions: Interruptions,
    ) -> Iterator[Event]:
        decoder = self._tables[table]
        fits = self._targets[layout_of, 0] > 0
        misfits = dict.fromkeys(messages[~fits].tolist(), "its columns or its replica identity changed")
        decoded = decoder.decode(stretch, messages[fits], layout_of[fits]) if fits.any() else None
        for index, reason in (misfits | decoded.misfits if decoded else misfits).items():
            interruptions[index] = Unexplained(decoder.table.name, _transaction(stretch, index), reason)
        if decoded and not interruptions:
            yield decoded.changes
        else:
            yield from _interleave(decoded, interruptions)


def _transaction(framed: pgoutput.Frames | Stretch, message: int) -> Transaction:
    return Transaction(wal.ORIGIN, int(framed.transactions[message]))


def _layouts_in_force(
    announced: dict[int, int], relations: NDArray[np.int64], messages: NDArray[np.int64]
) -> NDArray[np.int64]:
    keys, layouts = np.array([(0, 0), *sorted(announced.items())], np.int64).T
    found = np.searchsorted(keys, relations << _INDEX_BITS | messages, side="right") - 1
    if (keys[found] >> _INDEX_BITS != relations).any():
        raise ValueError("a relation was not announced")
    in_force: NDArray[np.int64] = layouts[found]
    return in_force


def _interleave(decoded: Decoded | None, interruptions: Interruptions) -> list[Event]:
    """In log order, without the rows of interrupting messages, and without saying the same thing twice."""
    events: list[Event] = []
    sources = decoded.sources if decoded else np.empty(0, np.int64)
    indexes = sorted(interruptions)
    stops, resumptions = (np.searchsorted(sources, indexes, side).tolist() for side in ("left", "right"))
    adjusted = decoded.changes.adjusted if decoded else {}
    for start, stop, index in zip([0, *resumptions], [*stops, len(sources)], [*indexes, None], strict=True):
        if decoded and start < stop:
            events.append(replace(decoded.part(start, stop), adjusted=adjusted))
            adjusted = {}
        if index is not None and (not events or events[-1] != interruptions[index]):
            events.append(interruptions[index])
    return events
