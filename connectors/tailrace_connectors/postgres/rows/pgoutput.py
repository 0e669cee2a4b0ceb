"""Version 1 of the pgoutput protocol, with text values, inside the streaming protocol's messages."""

import struct
from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.base.kernels import BYTES, INT_GRID, LONG, LONG_GRID, LONGS, called_with, lean_kernel
from tailrace.stream import messages as changes
from tailrace_connectors.decoding.cells import NULL, UNCHANGED
from tailrace_connectors.postgres.server.wal import DATA_HEADER

EPOCH: Final = 946_684_800
"""Postgres counts time from the year 2000."""

BEGIN, COMMIT, INSERT, UPDATE, DELETE, RELATION, TRUNCATE, TYPE, ORIGIN = b"BCIUDRTYO"
_DATA, _KEEPALIVE = b"wk"
_NEW_ROW, _OLD_ROW, _OLD_KEY = b"NOK"
_NULL_VALUE, _UNCHANGED_VALUE, _TEXT_VALUE = b"nut"
_KEEPALIVE_SIZE = 18
_BEGIN_SIZE = DATA_HEADER + 21
_COMMIT_SIZE = DATA_HEADER + 26
_TUPLES_START: Final = DATA_HEADER + 5


class Frames(NamedTuple):
    kinds: NDArray[np.uint8]
    """Each message's type, or 0 for a keepalive."""
    relations: NDArray[np.int64]
    """For each row message, its relation's OID; otherwise 0."""
    transactions: NDArray[np.int64]
    understood: int
    """How many messages come before the first that is unknown, damaged or out of place."""
    whole: int
    """How many messages come before the last point between transactions."""
    offset: int
    """How far the log has been read at that point."""
    committed_at: int
    open_transaction: int
    """The commit LSN of the transaction that goes on after the last message, or 0."""


class LoggedColumn(NamedTuple):
    name: str
    type: int
    modifier: int
    in_identity: bool


class RelationMessage(NamedTuple):
    oid: int
    full_identity: bool
    default_identity: bool
    columns: list[LoggedColumn]


def status_update(received: int, flushed: int, applied: int, now: float, *, ask: bool) -> bytes:
    return struct.pack(">cQQQq?", b"r", received, flushed, applied, int((now - EPOCH) * 1e6), ask)


def commit_message(commit: int, end: int) -> bytes:
    """Make a COMMIT message that has no timestamp."""
    return bytes([_DATA]).ljust(DATA_HEADER, b"\0") + struct.pack(">BBQQq", COMMIT, 0, commit, end, 0)


def relation_oid(wire: NDArray[np.uint8], start: int) -> int:
    return int.from_bytes(wire[start + DATA_HEADER + 1 : start + _TUPLES_START].tobytes())


def parse_relation(message: bytes, decode: Callable[[bytes], str]) -> RelationMessage:
    (oid,) = struct.unpack_from(">I", message, DATA_HEADER + 1)
    _schema, _name, rest = message[DATA_HEADER + 5 :].split(b"\0", 2)
    identity, count = struct.unpack_from(">cH", rest)
    at = 3
    columns = []
    for _ in range(count):
        end = rest.index(0, at + 1)
        kind, modifier = struct.unpack_from(">Ii", rest, end + 1)
        columns.append(LoggedColumn(decode(rest[at + 1 : end]), kind, modifier, bool(rest[at] & 1)))
        at = end + 9
    if at != len(rest):
        raise ValueError("bytes are left after the last column")
    return RelationMessage(oid, identity == b"f", identity == b"d", columns)


def parse_truncate(message: bytes) -> tuple[int, ...]:
    (count,) = struct.unpack_from(">I", message, DATA_HEADER + 1)
    return struct.unpack(f">{count}I", message[DATA_HEADER + 6 :])


def transaction_ids(wire: NDArray[np.uint8], bounds: NDArray[np.int64], kinds: NDArray[np.uint8]) -> list[int]:
    """Return the transaction ID with which each BEGIN message ends."""
    ends = bounds[1:][np.flatnonzero(kinds == BEGIN)]
    xids: list[int] = wire[ends[:, None] + np.arange(-4, 0)].view(">u4").ravel().tolist()
    return xids


def announced_commits(
    wire: NDArray[np.uint8], starts: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the commit's LSN, and its time in microseconds since 1970, of the BEGIN messages that start there."""
    fields = wire[starts[:, None] + np.arange(DATA_HEADER + 1, DATA_HEADER + 17)].view(">i8").astype(np.int64)
    return fields[:, 0], fields[:, 1] + EPOCH * 10**6


def frame(wire: NDArray[np.uint8], bounds: NDArray[np.int64], open_transaction: int) -> Frames:
    """Find the transactions' boundaries. Message `n` is `wire[bounds[n]:bounds[n + 1]]`."""
    count = len(bounds) - 1
    arrays = np.zeros(count, np.uint8), np.zeros(count, np.int64), np.zeros(count, np.int64)
    return Frames(*arrays, *_frame(wire, bounds, open_transaction, *arrays))


@lean_kernel
def _int32(wire: NDArray[np.uint8], at: int) -> int:
    """Read an unsigned big-endian integer."""
    number = np.int64(0)
    for index in range(4):
        number = number << 8 | wire[np.uint64(at + index)]  # An unsigned index is quicker to check.
    return int(number)


@lean_kernel
def _int64(wire: NDArray[np.uint8], at: int) -> int:
    return _int32(wire, at) << 32 | _int32(wire, at + 4)


@called_with(BYTES, LONGS, LONG, BYTES, LONGS, LONGS)
@lean_kernel
def _frame(
    wire: NDArray[np.uint8],
    bounds: NDArray[np.int64],
    transaction: int,
    kinds: NDArray[np.uint8],
    relations: NDArray[np.int64],
    transactions: NDArray[np.int64],
) -> tuple[int, int, int, int, int]:
    understood = 0
    whole = 0
    offset = 0
    committed_at = 0
    for index in range(len(kinds)):
        start = bounds[index]
        size = bounds[index + 1] - bounds[index]
        body = start + DATA_HEADER + 1
        kind = wire[body - 1] if size >= _TUPLES_START and wire[start] == _DATA else 0
        kinds[index] = kind
        transactions[index] = transaction
        if size == _KEEPALIVE_SIZE and wire[start] == _KEEPALIVE:
            if not transaction:
                whole = index + 1
                offset = max(offset, _int64(wire, start + 1))
        elif not transaction:
            if kind != BEGIN or size != _BEGIN_SIZE or _int64(wire, body) <= 0:
                break
            transaction = _int64(wire, body)
        elif kind == COMMIT:
            if size != _COMMIT_SIZE or _int64(wire, body + 1) != transaction or _int64(wire, body + 9) <= transaction:
                break
            whole = index + 1
            offset = _int64(wire, body + 9)
            committed_at = _int64(wire, body + 17)
            transaction = 0
        elif kind in (INSERT, UPDATE, DELETE):
            relations[index] = _int32(wire, body)
            if not relations[index]:
                break
        elif kind not in (RELATION, TRUNCATE, TYPE, ORIGIN):
            break
        understood += 1
    return understood, whole, offset, committed_at, transaction


@lean_kernel
def _read_tuple(
    wire: NDArray[np.uint8],
    at: int,
    targets: NDArray[np.int64],
    starts: NDArray[np.int64],
    lengths: NDArray[np.int32],
    row: int,
) -> int:
    """Put the tuple at `at` into the cells of `row`, and return where it ends. `targets` is a row of `layouts`."""
    if wire[at] * 256 + wire[at + 1] != targets[0]:
        raise ValueError("a row has the wrong number of values")
    at += 2
    for place in range(1, targets[0] + 1):
        column = np.uint64(targets[place])
        form = wire[np.uint64(at)]
        at += 1
        if form == _TEXT_VALUE:
            length = _int32(wire, at)
            starts[column, row] = at + 4
            lengths[column, row] = length
            at += 4 + length
        elif form in (_NULL_VALUE, _UNCHANGED_VALUE):
            starts[column, row] = 0
            lengths[column, row] = NULL if form == _NULL_VALUE else UNCHANGED
        else:
            raise ValueError("a value has an unknown form")
    return at


@called_with(BYTES, LONGS, LONGS, LONGS, LONG_GRID, LONG_GRID, INT_GRID, BYTES, LONGS)
@lean_kernel
def split_rows(
    wire: NDArray[np.uint8],
    bounds: NDArray[np.int64],
    messages: NDArray[np.int64],
    layout_of: NDArray[np.int64],
    layouts: NDArray[np.int64],
    starts: NDArray[np.int64],
    lengths: NDArray[np.int32],
    operations: NDArray[np.uint8],
    sources: NDArray[np.int64],
) -> tuple[int, bool]:
    """Fill cells from row messages, and for each row its operation and its message.

    A row of `layouts` is a relation's number of columns, then each one's column among the cells.
    Return the number of rows, and whether a value is still left out as unchanged.
    """
    row = np.int64(0)
    left_out = False
    for index in range(len(messages)):
        message = messages[index]
        targets = layouts[layout_of[index]]
        kind = wire[bounds[message] + DATA_HEADER]
        at = bounds[message] + _TUPLES_START
        first = row
        if kind != INSERT and (wire[at] == _OLD_ROW or wire[at] == _OLD_KEY):
            at = _read_tuple(wire, at + 1, targets, starts, lengths, row)  # type: ignore[arg-type]
            operations[row] = changes.DELETE if kind == DELETE else changes.UPDATE_BEFORE
            sources[row] = message
            row += 1
        if kind != DELETE:
            if wire[at] != _NEW_ROW:
                raise ValueError("a new row is missing")
            at = _read_tuple(wire, at + 1, targets, starts, lengths, row)  # type: ignore[arg-type]
            operations[row] = changes.INSERT if kind == INSERT else changes.UPDATE
            sources[row] = message
            row += 1
        if at != bounds[message + 1] or row == first:
            raise ValueError("a row does not end with its message")
        for place in range(1, targets[0] + 1):
            column = targets[place]
            if lengths[column, row - 1] == UNCHANGED and lengths[column, first] >= 0:
                starts[column, row - 1] = starts[column, first]
                lengths[column, row - 1] = lengths[column, first]
            left_out |= lengths[column, first] == UNCHANGED or lengths[column, row - 1] == UNCHANGED
    return int(row), left_out
