"""The rows events that the event parser has staged, until they are handed out as a batch of whole transactions."""

from dataclasses import dataclass
from uuid import UUID

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tailrace.stream.messages import ChangeBatch, Truncate, UnloggedChange
from tailrace.stream.positions import Position, Span, TransactionId
from tailrace.stream.source_commits import SourceCommit
from tailrace_connectors.mysql.binlog.batch_builder import BatchBuilder, ControlEvent
from tailrace_connectors.mysql.binlog.log_order import Stamp, TransactionNames, sequence_at, source_commits
from tailrace_connectors.mysql.binlog.table_filter import TableFilter
from tailrace_connectors.mysql.client.wire import Bounds, Buffer
from tailrace_connectors.mysql.events import event_parser
from tailrace_connectors.mysql.events.event_parser import BETWEEN, Record, Records
from tailrace_connectors.mysql.mariadb.gtids import domain_and_server
from tailrace_connectors.mysql.schema.triggers import Triggers
from tailrace_connectors.mysql.server.positions import OFFSETS, offset_number
from tailrace_connectors.source import BATCH_BYTES, SharedChanges

_FIRST_SIZE = 2 * BATCH_BYTES
_CONTROL_EVENT_BYTES = 256
_BYTES_PER_TABLE = 2**17
_BYTES_PER_GROUP = 2**19
_MAX_BATCH_BYTES = 4 * BATCH_BYTES
"""Each table in a batch costs a call for each column, so a batch grows when the last was spread over many."""


@dataclass(frozen=True)
class Piece:
    """Rows events that were taken out of their transaction."""

    entries: Records
    staged: NDArray[np.uint8]

    @property
    def size(self) -> int:
        return self.entries.nbytes + self.staged.nbytes


class TransactionBuffer:
    """Owns the arrays that the event parser's kernels fill, and cuts them into batches.

    The entries and staged bytes before the `committed_` counts belong to whole transactions, and the rest to the open
    one. `take` decodes the first part into a batch, and moves the rest to the front. Only when a single transaction
    fills the buffer is it split. Its batches then have no position until it ends, so that nothing commits half of it.

    Truncates and unlogged changes have no rows. They wait in a list, each with the number of the entry that it
    precedes.
    """

    def __init__(self, table_filter: TableFilter, triggers: Triggers, position: Position, *, gtids: bool) -> None:
        self._table_filter = table_filter
        self._triggers = triggers
        self._position = position
        self._state: Record = np.zeros(1, event_parser.STATE)[0]
        self._state["gtids"] = gtids
        self._state["offset"] = position.next_offset(OFFSETS)
        self._state["mariadb"] = table_filter.is_mariadb
        self._origin_names: list[str] = []
        self._origins = np.zeros(0, event_parser.ORIGIN)
        if not gtids:
            self.origin(OFFSETS)
        self._spans = np.zeros(1, event_parser.SPAN)
        self._mapped = np.zeros(0, event_parser.MAPPED)
        self._batch_bytes = BATCH_BYTES
        self._entries = np.zeros(0, event_parser.ENTRY)
        self._staged = Buffer(_FIRST_SIZE)
        self._control_events: list[ControlEvent] = []
        self._truncates: list[Stamp] = []
        self._file_stem = OFFSETS
        self._split_serial = 0
        """The serial number of the last transaction that went out in part."""
        self._handed_out = position
        self._has_room_for: Bounds | None = None

    @property
    def phase(self) -> int:
        return int(self._state["phase"])

    @phase.setter
    def phase(self, phase: int) -> None:
        self._state["phase"] = phase

    @property
    def offset(self) -> int:
        """Where the last event ended, as `positions.offset_number` counts."""
        return int(self._state["offset"])

    @property
    def has_open_rows(self) -> bool:
        return bool(self._state["entries"] > self._state["committed_entries"])

    @property
    def transaction(self) -> TransactionId:
        return TransactionId(self._origin_names[self._state["origin"]], int(self._state["number"]))

    @property
    def is_full(self) -> bool:
        bookkeeping = (
            self._state["entries"] * event_parser.ENTRY.itemsize + len(self._control_events) * _CONTROL_EVENT_BYTES
        )
        return bool(self._state["staged"] >= self._batch_bytes or bookkeeping >= 2 * BATCH_BYTES)

    @property
    def has_news(self) -> bool:
        return self.position() != self._handed_out

    def knows(self, origin: str) -> bool:
        return origin in self._origin_names

    def origin(self, name: str) -> int:
        """Return the index by which the event parser knows an origin, adding it if it is new."""
        if name not in self._origin_names:
            record: tuple[int, ...]
            if self._state["mariadb"]:
                record = (*domain_and_server(name), max(self._position.next_offset(name) - 1, 0))
            else:
                # The event parser meets only plain UUIDs, and none of those is all zeros.
                uuid = bytes(16) if name == OFFSETS or ":" in name else UUID(name).bytes
                record = (*np.frombuffer(uuid, "<i8").tolist(), 0)
            self._origin_names.append(name)
            self._origins = np.append(self._origins, np.array([record], event_parser.ORIGIN))
        return self._origin_names.index(name)

    def parse(self, buffer: Buffer, bounds: Bounds, first: int, checksum_size: int) -> int:
        """Run the events from index `first` on through the event parser, and return the index at which it stopped."""
        state = self._state
        if bounds is not self._has_room_for:  # The kernel cannot grow an array.
            count = len(bounds) - first
            self._spans = _grown(self._spans, state["spans"] + count + 1)
            self._mapped = _grown(self._mapped, state["mapped"] + count)
            self._entries = _grown(self._entries, state["entries"] + count)
            self._staged.reserve(state["staged"] + bounds[-1, 1] - bounds[first, 0], keep=state["staged"])
            self._has_room_for = bounds
        tables = self._table_filter
        return event_parser.parse(
            *(buffer.words, bounds, first, checksum_size, state, self._origins, self._spans),
            *(tables.watched, tables.known.words, self._mapped, tables.touched, self._entries, self._staged.words),
        )

    def rotate(self, file: str, offset: int) -> None:
        self._state["offset"] = offset_number(file, offset)
        self._file_stem = file.rpartition(".")[0]

    def advance(self, end_offset: int) -> None:
        event_parser.advance(self._state, end_offset)

    def begin(self, transaction: TransactionId, micros: int, original_micros: int, event_size: int) -> None:
        """Open a transaction at the last event. Without GTIDs, its ID is the offset at which that event began."""
        if self._state["gtids"]:
            event_parser.begin(
                self._state, self.origin(transaction.origin), transaction.number, micros, original_micros
            )
        else:
            event_parser.begin(self._state, 0, self.offset - event_size, micros, original_micros)

    def written_tables(self) -> set[str]:
        """Return the tables that the open transaction's rows may have changed."""
        return self._table_filter.written_by(int(self._state["serial"]))

    def commit(self) -> None:
        self._spans = _grown(self._spans, self._state["spans"] + 1)
        event_parser.commit(self._state, self._spans)

    def source_commit(self) -> SourceCommit:
        """Describe the open or last transaction."""
        return source_commits(self._entries[:0], [self._stamp(0)], 0, self._names()).at(0)

    def mark(self, event: Truncate | UnloggedChange) -> None:
        if isinstance(event, UnloggedChange):
            event = replace(event, committed_at=int(self._state["committed_at"]) or None)
        self._control_events.append(ControlEvent(int(self._state["entries"]), event))

    def truncate(self, table: str) -> None:
        at = int(self._state["staged"])
        self.mark(Truncate(table, self.transaction, sequence=sequence_at(at)))
        self._truncates.append(self._stamp(at))
        self._has_room_for = None
        self._staged.reserve(at + 1, keep=at)
        self._state["staged"] = at + 1

    def drop_open_rows(self) -> None:
        state = self._state
        state["entries"] = state["committed_entries"]
        state["staged"] = state["committed_staged"]
        self._control_events = [
            each._replace(entry=min(each.entry, int(state["entries"]))) for each in self._control_events
        ]

    def remove_open_rows(self) -> Piece | None:
        state = self._state
        entries = self._entries[state["committed_entries"] : state["entries"]]
        if not len(entries):
            return None
        staged = self._staged.bytes[state["committed_staged"] : state["staged"]].copy()
        piece = Piece(_moved(entries, -state["committed_staged"]), staged)
        self.drop_open_rows()
        return piece

    def add_rows(self, piece: Piece) -> None:
        """Add rows that were held back to the open transaction."""
        state = self._state
        self._has_room_for = None
        count = int(state["entries"])
        size = int(state["staged"])
        entries = _moved(piece.entries, size)
        entries["origin"] = state["origin"]
        entries["number"] = state["number"]
        entries["committed_at"] = state["committed_at"]
        state["entries"] = count + len(entries)
        state["staged"] = size + len(piece.staged)
        self._entries = _grown(self._entries, state["entries"])
        self._staged.reserve(state["staged"], keep=size)
        self._entries[count : state["entries"]] = entries
        self._staged.bytes[size : state["staged"]] = piece.staged

    def take(self) -> ChangeBatch:
        """Hand out the whole transactions; or, if a single one fills the buffer, as much of it as there is."""
        state = self._state
        self._has_room_for = None
        splits = self.is_full and not self.has_news and state["phase"] != BETWEEN
        if splits:
            self._split_serial = int(state["serial"])
            state["committed_entries"] = state["entries"]
            state["committed_staged"] = state["staged"]
        count = int(state["committed_entries"])
        size = int(state["committed_staged"])
        unfinished = None if splits or state["phase"] == BETWEEN else self.transaction
        control_events = [each for each in self._control_events if each.event.transaction != unfinished]
        builder = BatchBuilder(
            self._table_filter, self._triggers, self._staged, self._entries[:count], self._origin_names
        )
        events = list(builder.events(control_events))
        self._triggers.end_batch()
        truncates = [stamp for stamp in self._truncates if stamp.start < size]
        commits = source_commits(self._entries[:count], truncates, size, self._names()) if size else None

        self._control_events = [_moved_up(each, count, size) for each in self._control_events[len(control_events) :]]
        self._truncates = [stamp._replace(start=stamp.start - size) for stamp in self._truncates[len(truncates) :]]
        kept = _moved(self._entries[count : state["entries"]], -size)
        self._entries[: len(kept)] = kept
        shares = {it.table: _BYTES_PER_GROUP if isinstance(it, SharedChanges) else _BYTES_PER_TABLE for it in events}
        wanted = sum(shares.values())
        self._batch_bytes = min(max(wanted, BATCH_BYTES), _MAX_BATCH_BYTES)
        self._staged.shift(size, int(state["staged"]), 2 * self._batch_bytes)
        state["entries"] = len(kept)
        state["staged"] = state["staged"] - size
        state["committed_entries"] = 0
        state["committed_staged"] = 0
        if state["phase"] != BETWEEN and state["serial"] == self._split_serial:
            return ChangeBatch(events, None, commits=commits)
        self._handed_out = self.position()
        return ChangeBatch(events, self._handed_out, int(state["committed_micros"]) / 1e6, commits)

    def position(self) -> Position:
        """Return the set of all whole transactions that were parsed."""
        state = self._state
        if not state["gtids"]:
            return Position.before(OFFSETS, int(state["offset"] if state["phase"] == BETWEEN else state["number"]))
        if state["spans"]:
            if state["mariadb"]:
                self._spans["first"][: state["spans"]] = 1
            spans = self._spans[: state["spans"]].tolist()
            self._position |= Position.of(Span(self._origin_names[origin], *numbers) for origin, *numbers in spans)
            state["spans"] = 0
        return self._position

    def _stamp(self, start: int) -> Stamp:
        return Stamp(start, *(int(self._state[field]) for field in Stamp._fields[1:]))

    def _names(self) -> TransactionNames:
        stem = None if self._state["gtids"] else self._file_stem
        return TransactionNames(self._origin_names, self._table_filter.is_mariadb, stem)


def _moved_up(control: ControlEvent, entries: int, staged_bytes: int) -> ControlEvent:
    event = control.event
    if isinstance(event, Truncate):
        event = replace(event, sequence=event.sequence - sequence_at(staged_bytes))
    return ControlEvent(control.entry - entries, event)


def _moved(entries: Records, distance: int) -> Records:
    """Copy entries, and shift their offsets into the staged bytes by `distance`."""
    moved = entries.copy()
    moved["start"] += distance
    moved["end"] += distance
    return moved


def _grown(records: Records, size: int) -> Records:
    return records if size <= len(records) else np.concatenate([records, np.zeros(2 * size, records.dtype)])
