"""The kernels that every binlog event passes through: they verify it, follow transactions, and stage the wanted rows.

`parse` is a state machine over one `STATE` record. A GTID event opens a transaction, and an XID or COMMIT ends it. In
between, each TABLE_MAP is looked up among the watched tables by a hash of its name, and compared byte for byte with the
last one that Python has parsed. The images of each rows event of a watched table are copied, still undecoded, into the
staging buffer, with an `ENTRY` that says where they lie. A commit marks the entries so far as committed, and adds the
transaction to the spans from which the position is made.

The kernels allocate nothing. They stop at any event that needs Python: DDL, a new table layout, a new GTID origin, and
the rare types. Damage raises ValueError or IndexError.
"""

from typing import Any, Final, TypeAlias

import numpy as np
from numba import from_dtype
from numpy.typing import NDArray
from pymysqlreplication.constants import BINLOG

from tailrace.base.kernels import LONG, LONG_GRID, LONGS, WORDS, called_with, lean_kernel
from tailrace.stream.messages import DELETE, INSERT, UPDATE
from tailrace_connectors.mysql.client.wire import (
    BYTE,
    FOUR_BYTES,
    SIX_BYTES,
    TWO_BYTES,
    Bounds,
    Words,
    length_encoded,
    low_bytes,
)
from tailrace_connectors.mysql.events import bodies
from tailrace_connectors.mysql.events.checksum import crc32

Record: TypeAlias = Any
Records: TypeAlias = NDArray[np.void]


def _record(*fields: str) -> np.dtype[np.void]:
    return np.dtype([(field, np.int64) for field in fields])


# Where the log is within a transaction.
BETWEEN: Final = 0
ANNOUNCED: Final = 1
"""After the GTID. A statement that comes now is a transaction of its own."""
BEGUN: Final = 2
IN_XA: Final = 3

STATE = _record(
    *("gtids", "offset"),  # Whether transactions go by GTID; if not, where the last event ended.
    "mariadb",
    *("phase", "serial", "origin", "number", "micros"),  # The open or last transaction; `serial` counts them all.
    "committed_at",  # On the server where it began. `micros` is on this one, which may be a replica.
    *("mapped", "entries", "staged", "spans"),  # How much of each array is in use.
    *("committed_entries", "committed_staged", "committed_micros"),
)
ORIGIN = _record("low", "high", "last")
"""A GTID origin: a server's UUID, or else MariaDB's domain and server with the last number seen from them."""
SPAN = _record("origin", "first", "last")
WATCHED = _record("hash", "start", "end", "layout", "columns")
"""By the hash of its name, a table's last TABLE_MAP and the layout that Python made of it."""
MAPPED = _record("table_id", "layout", "columns")
"""A table that a TABLE_MAP of the current statement has announced."""
ENTRY = _record("layout", "operation", "origin", "number", "committed_at", "start", "end", "whole", "diffs", "cascades")
"""A rows event. Unless its staged images are `whole`, bitmaps of their columns come first, and they may hold JSON
`diffs`. `cascades` is 0 if foreign_key_checks was off, or if the server logs the rows that its actions change.
"""

UNWATCHED: Final = -1
_STATE = from_dtype(STATE)
_ORIGINS, _SPANS, _WATCHED, _MAPPED, _ENTRIES = (from_dtype(it)[::1] for it in (ORIGIN, SPAN, WATCHED, MAPPED, ENTRY))

_END_OF_STATEMENT: Final = 0x1
_NO_FOREIGN_KEY_CHECKS: Final = 0x2
_CASCADES_ARE_LOGGED: Final = 0x10
"""USE_SQL_FOREIGN_KEY_F, which MySQL sets from 9.6 on unless innodb_native_foreign_keys is on."""
_STANDALONE: Final = 0x1
_PREPARES_XA: Final = 0x40
_BEGIN: Final = int.from_bytes(b"BEGIN", "little")
_COMMIT: Final = int.from_bytes(b"COMMIT", "little")
_SAVEPOINT: Final = int.from_bytes(b"SAVEPOINT"[:8], "little")
_TIME_BITS: Final = 2**55 - 1
_LOWER_CASE: Final = 0x2020_2020_2020_2020


@called_with(WORDS, LONG_GRID, LONG, LONG, _STATE, _ORIGINS, _SPANS, _WATCHED, WORDS, _MAPPED, LONGS, _ENTRIES, WORDS)
@lean_kernel
def parse(
    words: Words,
    bounds: Bounds,
    first: int,
    checksum_size: int,
    state: Record,
    origins: Records,
    spans: Records,
    watched: Records,
    known: Words,
    mapped: Records,
    touched: NDArray[np.int64],
    entries: Records,
    staged: Words,
) -> int:
    """Handle events from index `first` on, and return the index of the first one that is left to Python.

    Parsing that event again does no harm, so Python may teach the kernel what it lacked and start there once more.
    """
    for index in range(first, len(bounds)):
        start = bounds[index, 0]
        end = bounds[index, 1]
        if end - start < bodies.HEADER + checksum_size or words[start + bodies.LENGTH_AT] & FOUR_BYTES != end - start:
            raise ValueError("an event has the wrong length")
        kind = words[start + bodies.TYPE_AT] & BYTE
        if kind == BINLOG.FORMAT_DESCRIPTION_EVENT:
            return index  # It says itself whether it has a checksum.
        body = start + bodies.HEADER
        end = end - checksum_size
        if checksum_size and crc32(words, start, end) != words[end] & FOUR_BYTES:
            raise ValueError("an event's checksum does not match")
        if kind in (BINLOG.ROTATE_EVENT, BINLOG.HEARTBEAT_LOG_EVENT, bodies.HEARTBEAT_V2):
            return index
        advance(state, words[start + bodies.END_OFFSET_AT] & FOUR_BYTES)

        handled = True
        if kind == BINLOG.TABLE_MAP_EVENT:
            handled = _map_table(words, body, end, state, watched, known, mapped)
        elif (
            BINLOG.WRITE_ROWS_EVENT_V2 <= kind <= BINLOG.DELETE_ROWS_EVENT_V2
            or BINLOG.WRITE_ROWS_EVENT_V1 <= kind <= BINLOG.DELETE_ROWS_EVENT_V1
            or kind == BINLOG.PARTIAL_UPDATE_ROWS_EVENT
        ):
            _stage_rows(words, kind, body, end, state, mapped, touched, entries, staged)
        elif kind == BINLOG.GTID_LOG_EVENT or (kind == BINLOG.ANONYMOUS_GTID_LOG_EVENT and not state["gtids"]):
            handled = _announce(words, start, end, state, origins)
        elif kind == BINLOG.XID_EVENT:
            commit(state, spans)
        elif kind == BINLOG.QUERY_EVENT:
            handled = _control(words, body, end, state, spans)
        elif kind < 64:
            handled = bodies.WITHOUT_EFFECT >> kind & 1 == 1
        elif kind == BINLOG.MARIADB_GTID_EVENT and state["mariadb"]:
            handled = _announce_mariadb(words, start, end, state, origins)
        else:
            handled = state["mariadb"] == 1 and kind in bodies.MARIADB_WITHOUT_EFFECT
        if not handled:
            return index
    return len(bounds)


@called_with(_STATE, LONG)
@lean_kernel
def advance(state: Record, end_offset: int) -> None:
    """Move the offset to an event's end.

    The header gives that in 32 bits, which a huge transaction outgrows, and gives 0 for an event that is not in the
    file.
    """
    if end_offset:
        state["offset"] += (end_offset - state["offset"]) & FOUR_BYTES


@called_with(_STATE, LONG, LONG, LONG, LONG)
@lean_kernel
def begin(state: Record, origin: int, number: int, micros: int, original_micros: int) -> None:
    """Open a transaction. `original_micros` is 0 if it began on this server, or on one that logs no such time."""
    if state["phase"] != BETWEEN:
        raise ValueError("a transaction starts inside another")
    state["phase"] = ANNOUNCED
    state["origin"] = origin
    state["number"] = number
    state["micros"] = micros
    state["committed_at"] = original_micros if original_micros else micros
    state["serial"] += 1
    state["mapped"] = 0


@called_with(_STATE, _SPANS)
@lean_kernel
def commit(state: Record, spans: Records) -> None:
    if state["phase"] == BETWEEN:
        raise ValueError("a transaction ends that did not start")
    state["phase"] = BETWEEN
    state["mapped"] = 0
    state["committed_entries"] = state["entries"]
    state["committed_staged"] = state["staged"]
    state["committed_micros"] = state["micros"]
    if state["gtids"]:
        span = spans[max(state["spans"] - 1, 0)]
        if not (state["spans"] and span["origin"] == state["origin"] and span["last"] + 1 == state["number"]):
            span = spans[state["spans"]]
            span["origin"] = state["origin"]
            span["first"] = state["number"]
            state["spans"] += 1
        span["last"] = state["number"]


@called_with(WORDS, LONG, LONG)
@lean_kernel
def name_hash(words: Words, start: int, end: int) -> int:
    """Hash a database and table as TABLE_MAP spells them, without regard to the case of ASCII letters."""
    mixed = 0
    for at in range(start, end, 8):
        mixed = (mixed ^ mixed >> 29 ^ low_bytes(words[at] | _LOWER_CASE, end - at)) * 0x2545_F491_4F6C_DD1D
    return mixed


@lean_kernel
def _announce(words: Words, start: int, end: int, state: Record, origins: Records) -> bool:
    """Open the transaction of a GTID event. Return False if its origin is new."""
    body = start + bodies.HEADER
    if end - body < 49:
        raise ValueError("a GTID is cut short")
    origin = len(origins) - 1
    number = state["offset"] - (words[start + bodies.LENGTH_AT] & FOUR_BYTES)
    if state["gtids"]:
        low = words[body + 1]
        high = words[body + 9]
        number = words[body + 17]
        while origin >= 0 and (origins[origin]["low"] != low or origins[origin]["high"] != high):
            origin -= 1
        if origin < 0:
            return False
    has_original = words[body + 42] >> 55 & 1 == 1 and end - body >= 56
    begin(state, origin, number, words[body + 42] & _TIME_BITS, words[body + 49] & _TIME_BITS if has_original else 0)
    return True


@lean_kernel
def _announce_mariadb(words: Words, start: int, end: int, state: Record, origins: Records) -> bool:
    """This event also stands for BEGIN or XA START. A new origin and a number out of order are left to Python."""
    body = start + bodies.HEADER
    if end - body < 13:
        raise ValueError("a GTID is cut short")
    number = words[body]
    domain = words[body + 8] & FOUR_BYTES
    server = words[start + bodies.SERVER_AT] & FOUR_BYTES
    origin = len(origins) - 1
    flags = words[body + 12]
    while origin >= 0 and (origins[origin]["low"] != domain or origins[origin]["high"] != server):
        origin -= 1
    if origin < 0 or number <= origins[origin]["last"]:
        return False
    begin(state, origin, number, (words[start] & FOUR_BYTES) * 1_000_000, 0)
    origins[origin]["last"] = number
    state["phase"] = IN_XA if flags & _PREPARES_XA else ANNOUNCED if flags & _STANDALONE else BEGUN
    return True


@lean_kernel
def _control(words: Words, body: int, end: int, state: Record, spans: Records) -> bool:
    """Handle BEGIN, COMMIT and SAVEPOINT, which the server always spells the same. Return False for any other
    statement.
    """
    text = body + 13 + (words[body + 11] & TWO_BYTES) + (words[body + 8] & BYTE) + 1
    if text > end or state["phase"] == BETWEEN:
        raise ValueError("a statement is cut short or outside any transaction")
    opening = low_bytes(words[text], end - text)
    if opening == _BEGIN:
        state["phase"] = BEGUN
    elif opening == _COMMIT:
        commit(state, spans)
    elif opening != _SAVEPOINT:
        return False
    return True


@lean_kernel
def _map_table(
    words: Words, body: int, end: int, state: Record, watched: Records, known: Words, mapped: Records
) -> bool:
    """Note which layout a table ID stands for in this statement. Return False if a watched table's layout is new."""
    start = body + 8
    table_at = start + (words[start] & BYTE) + 2
    names_end = table_at + (words[table_at] & BYTE) + 2
    if names_end > end or state["phase"] == BETWEEN:
        raise ValueError("a table map is cut short or outside any transaction")
    wanted = name_hash(words, start, names_end)
    low = 0
    high = len(watched)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if watched[middle]["hash"] < wanted else (low, middle)
    table = mapped[state["mapped"]]
    table["table_id"] = words[body] & SIX_BYTES
    table["layout"] = UNWATCHED
    if low < len(watched) and watched[low]["hash"] == wanted:
        last = watched[low]
        if last["end"] - last["start"] != end - start:
            return False
        for at in range(0, end - start, 8):
            if low_bytes(words[start + at] ^ known[last["start"] + at], end - start - at):
                return False
        table["layout"] = last["layout"]
        table["columns"] = last["columns"]
    state["mapped"] += 1
    return True


@lean_kernel
def _stage_rows(
    words: Words,
    kind: int,
    body: int,
    end: int,
    state: Record,
    mapped: Records,
    touched: NDArray[np.int64],
    entries: Records,
    staged: Words,
) -> None:
    """Copy the images of a rows event into `staged`, and add its entry, unless its table is not watched."""
    index = state["mapped"] - 1
    flags = words[body + 6]
    while index >= 0 and mapped[index]["table_id"] != words[body] & SIX_BYTES:
        index -= 1
    if index < 0:
        raise ValueError("rows come without their table map")
    table = mapped[index]
    if flags & _END_OF_STATEMENT:
        state["mapped"] = 0
    if table["layout"] == UNWATCHED:
        return
    touched[table["layout"]] = state["serial"]

    if kind <= BINLOG.DELETE_ROWS_EVENT_V1:
        order = kind - BINLOG.WRITE_ROWS_EVENT_V1
        at = body + 8
    else:
        order = kind - BINLOG.WRITE_ROWS_EVENT_V2
        at = body + 8 + (words[body + 8] & TWO_BYTES)
    operation = INSERT if order == 0 else DELETE if order == 2 else UPDATE
    columns, bitmaps = length_encoded(words, at)
    at = bitmaps
    whole = kind != BINLOG.PARTIAL_UPDATE_ROWS_EVENT
    for _ in range(2 if operation == UPDATE else 1):
        for column in range(0, columns, 8):
            whole &= ~words[at] & ((1 << min(columns - column, 8)) - 1) == 0
            at += 1
    if columns != table["columns"] or at > end:
        raise ValueError("rows do not fit their table map")

    at = at if whole else bitmaps
    entry = entries[state["entries"]]
    size = end - at
    entry["layout"] = table["layout"]
    entry["operation"] = operation
    entry["whole"] = whole
    entry["origin"] = state["origin"]
    entry["number"] = state["number"]
    entry["committed_at"] = state["committed_at"]
    entry["start"] = state["staged"]
    entry["end"] = state["staged"] + size
    entry["diffs"] = kind == BINLOG.PARTIAL_UPDATE_ROWS_EVENT
    entry["cascades"] = flags & (_NO_FOREIGN_KEY_CHECKS | _CASCADES_ARE_LOGGED) == 0
    for offset in range(0, size, 8):
        staged[entry["start"] + offset] = words[at + offset]
    state["entries"] += 1
    state["staged"] += size
