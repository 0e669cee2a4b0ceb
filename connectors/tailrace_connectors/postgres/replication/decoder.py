"""Turns the messages of a replication stream into each table's events."""

import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tailrace.errors import UnreadableLog
from tailrace.stream.messages import RowChanges, SourceTable, Truncate, UnloggedChange
from tailrace.stream.positions import Position, TransactionId
from tailrace.stream.source_commits import SourceCommits
from tailrace_connectors.postgres.client.copystream import Messages
from tailrace_connectors.postgres.replication.log_order import LogOrder
from tailrace_connectors.postgres.replication.partition_events import of_stranger, truncation
from tailrace_connectors.postgres.replication.relations import Relations, layouts_in_force
from tailrace_connectors.postgres.replication.table_groups import DecodingGroups, split_by
from tailrace_connectors.postgres.rows import pgoutput
from tailrace_connectors.postgres.rows.encoding import Evaluate, convert_name
from tailrace_connectors.postgres.rows.row_decoder import MessageSlice, UnreadableValue
from tailrace_connectors.postgres.rows.values import MALFORMED
from tailrace_connectors.postgres.server import wal
from tailrace_connectors.source import BATCH_BYTES, TableGroups

Event = RowChanges | Truncate | UnloggedChange
Interruptions = dict[int, Truncate | UnloggedChange]
"""By message, a table's events other than rows."""


class Unfinished(NamedTuple):
    """A transaction of which the server has sent only a part."""

    commit: int
    xid: int


class Framed(NamedTuple):
    """The messages at the front of a buffer that are to be decoded next."""

    messages: Messages
    """The buffer itself. A view of its bytes would keep it from growing for as long as this is held."""
    bounds: NDArray[np.int64]
    frames: pgoutput.Frames
    size: int
    """How many of the buffer's messages are to be decoded."""
    xids: list[int]
    """The IDs of the transactions that begin in them."""
    described: dict[int, int]
    """By table number, the last commit in which a Relation message may describe it."""
    with_labels: dict[int, int]
    """By the number of each table with enum columns, the last commit that may change its rows."""


class Decoder:
    """Decodes in two steps, so that the reader can bring the tables' definitions up to date in between.

    `frame` finds the transactions in the buffer and says which tables they describe anew. `decode` then takes them out
    of the buffer. It goes through the few Relation and Truncate messages in Python, gives each row message the layout
    that was in force for it, sorts the rows by table, and has each table's `RowDecoder` convert all of its rows at
    once. Truncates, and rows that do not fit their table, are then put back between the rows in log order.
    """

    def __init__(
        self,
        tables: Sequence[SourceTable],
        offset: int,
        evaluate: Evaluate,
        copied: Mapping[str, Position] | None = None,
        groups: TableGroups | None = None,
    ) -> None:
        self.relations = Relations(tables, evaluate)
        self._groups = DecodingGroups(self.relations, groups or TableGroups())
        self.offset = offset
        """Every transaction before this has been decoded."""
        self.committed_at: float | None = None
        self.commits: SourceCommits | None = None
        """The transactions of the events that `decode` has last returned."""
        self.open_transaction = 0
        """The commit LSN of a transaction of which only a part has been decoded."""
        self.is_unconverted = False
        """Whether the messages' text is in the database's encoding."""
        self._tables = self.relations.tables
        self._leaves = self.relations.leaves
        self._evaluate = evaluate
        self._open_xid = 0
        self._open_time = 0
        positions = ((copied or {}).get(table.name, Position()) for table in tables)
        self._copied_until = np.array([position.next_offset(wal.ORIGIN) for position in positions], np.int64)
        self._skipped: dict[int, Collection[int]] = {}
        """By commit, the numbers of the tables that a skipped transaction changed."""

    def frame(self, messages: Messages) -> Framed:
        """Pick the whole transactions; or, if there is none and the buffer is full, a part of one. Changes nothing."""
        wire, bounds = _as_arrays(messages)
        frames = pgoutput.frame(wire, bounds, self.open_transaction)
        if frames.understood < len(messages.sizes):
            kind = int(frames.kinds[frames.understood])
            raise self._unreadable(f"an unknown, damaged or misplaced message (type {kind:#04x})")
        if self.open_transaction and frames.whole:
            # Definitions change only between transactions, so stop where the open one ends.
            first_commit = int(np.argmax(frames.kinds == pgoutput.COMMIT))
            frames = pgoutput.frame(wire, bounds[: first_commit + 2], self.open_transaction)
        size = frames.whole or (len(messages.sizes) if len(wire) >= BATCH_BYTES else 0)
        xids = pgoutput.transaction_ids(wire, bounds, frames.kinds[:size])
        if self.open_transaction or not size:
            return Framed(messages, bounds, frames, size, xids, {}, {})
        described = self._described(wire, bounds, frames)
        return Framed(messages, bounds, frames, size, xids, described, self._with_labels(frames))

    def decode(self, framed: Framed) -> list[Event]:
        """Take the framed messages out of their buffer, and return their events."""
        self.commits = None
        if not framed.size:
            return []
        frames = framed.frames
        order = LogOrder(frames, framed.size)
        try:
            events = list(self._events(framed, order.sequence))
        except (*MALFORMED, struct.error):
            raise self._unreadable("a damaged message") from None
        self.commits = order.commits(framed.messages.data, framed.bounds, self.open_transaction, self._open_time)
        self._open_time = int(self.commits.times[-1]) if len(self.commits.times) else 0
        framed.messages.drop(framed.size)
        self._open_xid = framed.xids[-1] if framed.xids else self._open_xid
        self.open_transaction = 0 if frames.whole else frames.open_transaction
        self.offset = max(self.offset, frames.offset)
        if frames.committed_at:
            self.committed_at = pgoutput.EPOCH + frames.committed_at / 1e6
        return events

    def unfinished(self, messages: Messages) -> Unfinished | None:
        """The transaction that is open after the last of the messages."""
        wire, bounds = _as_arrays(messages)
        frames = pgoutput.frame(wire, bounds, self.open_transaction)
        xids = [self._open_xid, *pgoutput.transaction_ids(wire, bounds, frames.kinds[: frames.understood])]
        return Unfinished(frames.open_transaction, xids[-1]) if frames.open_transaction else None

    def skip(self, messages: Messages, commit: int, oids: Collection[int] | None) -> int:
        """End the unfinished transaction, and have the tables with these OIDs re-read; all if they are unknown.

        Return the offset from which the messages must go on.
        """
        changed = self._leaves.keys() if oids is None else self._leaves.keys() & oids
        self._skipped[commit] = {self._leaves[oid][0] for oid in changed}
        messages.append(pgoutput.commit_message(commit, commit + 1))
        return commit + 1

    def _unreadable(self, what: str) -> UnreadableLog:
        return UnreadableLog(f"The Postgres log has {what} after {wal.format_lsn(self.offset)}.")

    def _described(self, wire: NDArray[np.uint8], bounds: NDArray[np.int64], frames: pgoutput.Frames) -> dict[int, int]:
        if not frames.whole:
            # The rest of a large transaction may describe any table, and nothing can be redefined within it.
            return dict.fromkeys(range(len(self._tables)), frames.open_transaction)
        return {
            self._leaves[oid][0]: int(frames.transactions[index])
            for index in np.flatnonzero(frames.kinds[: frames.whole] == pgoutput.RELATION)
            if (oid := pgoutput.relation_oid(wire, bounds[index])) in self._leaves
        }

    def _with_labels(self, frames: pgoutput.Frames) -> dict[int, int]:
        if not self.relations.with_labels:
            return {}
        oids = np.unique(frames.relations[: frames.whole]).tolist()
        changed = {self._leaves[oid][0] for oid in oids if oid in self._leaves}
        return dict.fromkeys(
            changed & self.relations.with_labels, int(frames.transactions[: frames.whole].max(initial=0))
        )

    def _events(self, framed: Framed, sequence: NDArray[np.int64]) -> Iterator[Event]:
        frames = framed.frames
        wire = np.frombuffer(framed.messages.data, np.uint8)
        earlier = dict(self.relations.layout_of)
        announced: dict[tuple[int, int], int] = {}
        interruptions: defaultdict[int, Interruptions] = defaultdict(dict)
        kinds = frames.kinds[: framed.size]
        xids = np.array([self._open_xid, *framed.xids], np.int64)[np.cumsum(kinds == pgoutput.BEGIN)]
        for index in np.flatnonzero((kinds == pgoutput.RELATION) | (kinds == pgoutput.TRUNCATE)).tolist():
            message = wire[framed.bounds[index] : framed.bounds[index + 1]].tobytes()
            transaction = _transaction(frames, index)
            if kinds[index] == pgoutput.RELATION:
                relation = pgoutput.parse_relation(message, self._column_name)
                xid = int(xids[index])
                announced[relation.oid, index] = self.relations.announce(relation, transaction.number, xid)
                if reason := self.relations.carried_misfit(relation.oid):
                    table = self._leaves[relation.oid][0]
                    interruptions[table][index] = UnloggedChange(self._tables[table].table.name, transaction, reason)
                elif stranger := self._stranger(framed, index, relation.oid):
                    interruptions[stranger[0]][index] = stranger[1]
            else:
                for table, event in self._truncations(pgoutput.parse_truncate(message), transaction):
                    at = int(sequence[index])
                    interruptions[table][index] = replace(event, sequence=at) if isinstance(event, Truncate) else event
        for index in np.flatnonzero(kinds == pgoutput.COMMIT).tolist() if self._skipped else ():
            transaction = _transaction(frames, index)
            for table in self._skipped.pop(transaction.number, ()):
                reason = "the server could not print a value in a transaction that may have changed it"
                interruptions[table][index] = UnloggedChange(self._tables[table].table.name, transaction, reason)

        layouts = self.relations.arrays()
        messages = np.flatnonzero(frames.relations[: framed.size])
        for oid, since in self.relations.since.items():
            if self.offset < since:
                messages = messages[(frames.relations[messages] != oid) | (frames.transactions[messages] >= since)]
        layout_of = layouts_in_force(earlier, announced, frames.relations[messages], messages)
        table_of = layouts.tables[layout_of]
        # Rows that a table's snapshot already has may be from before a rewrite, and need not fit its types.
        wanted = np.flatnonzero(table_of >= 0)
        wanted = wanted[frames.transactions[messages[wanted]] >= self._copied_until[table_of[wanted]]]
        sliced = MessageSlice(
            wire,
            framed.bounds,
            frames.transactions,
            xids,
            sequence,
            layouts.targets,
            layouts.full_identity,
            self.is_unconverted,
        )
        shared, alone = self._groups.decode(sliced, messages[wanted], layout_of[wanted], interruptions)
        yield from shared
        by_table = dict(split_by(table_of, wanted[alone]))
        for table in sorted({*by_table, *interruptions}):
            own = by_table.get(table, wanted[:0])
            yield from self._table_events(table, sliced, messages[own], layout_of[own], interruptions[table])

    def _stranger(self, framed: Framed, index: int, oid: int) -> tuple[int, UnloggedChange] | None:
        """Notice an unknown partition under a carrier. The server describes it just before a row of that carrier."""
        carrier = int(framed.frames.relations[index + 1]) if index + 1 < framed.size else 0
        if oid in self._leaves or carrier not in self._leaves:
            return None
        number = self._leaves[carrier][0]
        event = of_stranger(self._tables[number].table, oid, _transaction(framed.frames, index))
        return (number, event) if event else None

    def _column_name(self, name: bytes) -> str:
        return (convert_name(name, self._evaluate) if self.is_unconverted else name).decode(errors="replace")

    def _truncations(
        self, oids: Sequence[int], transaction: TransactionId
    ) -> Iterator[tuple[int, Truncate | UnloggedChange]]:
        if not self.relations.layout_of.keys() >= set(oids):
            raise ValueError("a relation was not announced")
        own = [oid for oid in oids if oid in self._leaves and transaction.number >= self.relations.since.get(oid, 0)]
        for number in {self._leaves[oid][0] for oid in own}:
            decoder = self._tables[number]
            yield number, truncation(decoder.table, decoder.definition, own, transaction)

    def _table_events(
        self,
        table: int,
        sliced: MessageSlice,
        messages: NDArray[np.int64],
        layout_of: NDArray[np.int64],
        interruptions: Interruptions,
    ) -> Iterator[Event]:
        decoder = self._tables[table]
        fits = sliced.layouts[layout_of, 0] > 0
        reasons = self.relations.arrays().misfits
        misfits = dict(zip(messages[~fits].tolist(), map(reasons.__getitem__, layout_of[~fits]), strict=True))
        messages = messages[fits]
        layout_of = layout_of[fits]
        try:
            decoded = decoder.decode(sliced, messages, layout_of) if len(messages) else None
        except UnreadableValue:
            decoded = None
            misfits |= dict.fromkeys(messages.tolist(), "the log has a value of it that cannot be read")
        for index, reason in (misfits | decoded.misfits if decoded else misfits).items():
            interruptions[index] = UnloggedChange(decoder.table.name, _transaction(sliced, index), reason)
        if decoded and not interruptions:
            yield decoded.changes
            return

        def part(start: int, stop: int) -> RowChanges:
            assert decoded
            if not decoded.changes.adjusted:
                return decoded.part(start, stop)
            # Decode again, so that each part counts its own adjusted values. An adjusted key may merge two rows.
            first, last = np.searchsorted(messages, decoded.sources[[start, stop - 1]])
            return decoder.decode(sliced, messages[first : last + 1], layout_of[first : last + 1]).changes

        yield from _interleave(decoded.sources if decoded else np.empty(0, np.int64), part, interruptions)


def _as_arrays(messages: Messages) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the messages' bytes, and the offsets at which they begin and end."""
    bounds = np.zeros(len(messages.sizes) + 1, np.int64)
    np.cumsum(messages.sizes, out=bounds[1:])
    return np.frombuffer(messages.data, np.uint8), bounds


def _transaction(framed: pgoutput.Frames | MessageSlice, message: int) -> TransactionId:
    return TransactionId(wal.ORIGIN, int(framed.transactions[message]))


def _interleave(
    sources: NDArray[np.int64], part: Callable[[int, int], RowChanges], interruptions: Interruptions
) -> list[Event]:
    """Merge rows and other events in log order, without the rows of interrupting messages, and without repeats."""
    events: list[Event] = []
    indexes = sorted(interruptions)
    stops, resumptions = (np.searchsorted(sources, indexes, side).tolist() for side in ("left", "right"))
    for start, stop, index in zip([0, *resumptions], [*stops, len(sources)], [*indexes, None], strict=True):
        if start < stop:
            events.append(part(start, stop))
        if index is not None and (not events or events[-1] != interruptions[index]):
            events.append(interruptions[index])
    return events
