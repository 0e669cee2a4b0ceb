"""Offsets in the write-ahead log, and where the log ends."""

import struct
from typing import Final, NamedTuple

from tailrace.stream.positions import Position
from tailrace_connectors.polling import polls
from tailrace_connectors.postgres.client.failures import SourceBusy, StatementFailed
from tailrace_connectors.postgres.client.login import Login
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server import standby

ORIGIN: Final = "lsn"
DATA_HEADER: Final = 25
"""The bytes of an XLogData message before its payload."""
CLOCK_IN_SQL: Final = "(extract(epoch FROM clock_timestamp()) * 1000000)::int8"

_SHORT_PAGE_HEADER = 24
_LONG_PAGE_HEADER = 40
_PAGE_HEADER: Final = struct.Struct("<HHIQI")
_CONTINUES_RECORD = 1
_HAS_LONG_HEADER = 2
_PAGES_SEARCHED: Final = 64
_END: Final = """
SELECT extract(epoch FROM clock_timestamp())::float8, (pg_current_wal_insert_lsn() - '0/0')::int8,
       current_setting('wal_block_size')::int, pg_size_bytes(current_setting('wal_segment_size')),
       extract(epoch FROM current_setting('wal_writer_delay')::interval)::float8
"""


class Mark(NamedTuple):
    """Every transaction that had committed at `timestamp` lies before `offset`."""

    offset: int
    timestamp: float


class End(NamedTuple):
    """The server's insert position at some time, or a standby's replay position. It may not be on disk yet."""

    timestamp: float
    offset: int
    page: int = 0
    segment: int = 0
    writer_delay: float = 0


def position(offset: int) -> Position:
    return Position.before(ORIGIN, offset)


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(offset: int) -> str:
    return f"{offset >> 32:X}/{offset & 0xFFFFFFFF:X}"


def end_in_sql(session: Session) -> str:
    return "pg_last_wal_replay_lsn()" if session.is_standby else "pg_current_wal_lsn()"


def past_visible_in_sql(session: Session) -> str:
    """SQL for an offset before which every commit begins that the query can see."""
    if session.is_standby:
        return "(pg_last_wal_replay_lsn() - '0/0')::int8 + 1"
    return "(pg_current_wal_insert_lsn() - '0/0')::int8"


def clock(session: Session) -> int:
    """Return the server's time in microseconds since 1970. No commit that the session can see has a later one."""
    return int(session.rows(f"SELECT {CLOCK_IN_SQL}")[0][0])


def flushed(session: Session) -> Mark:
    """How far the log can be decoded."""
    if session.is_standby:
        return _mark(standby.replay(session))
    query = "SELECT (pg_current_wal_flush_lsn() - '0/0')::int8, extract(epoch FROM statement_timestamp())::float8"
    return Mark(*session.rows(query)[0])


def inserted(session: Session) -> End:
    if session.is_standby:
        replay = standby.replay(session)
        return End(replay.timestamp, replay.replayed)
    return End(*session.rows(_END)[0])


def head(session: Session, login: Login, slot: str) -> Mark:
    if session.is_standby:
        now = standby.replay(session)
        return _mark(standby.await_replay(session, max(now.received, now.replayed + 1)))
    return reachable(session, login, slot, inserted(session))


def reachable(session: Session, login: Login, slot: str, end: End) -> Mark:
    """An end of the log that is past every commit before `end`, and that a sender reaches with no further write.

    A sender stops at the last whole record on disk. Asynchronous commits get there within three times
    wal_writer_delay; records that commit nothing may stay in memory for much longer.
    """
    if session.is_standby:  # A query may have seen the record that was being replayed.
        return _mark(standby.await_replay(session, end.offset + 1))
    now, offset, page, segment, writer_delay = end
    # On a fresh page the insert position is past the header, while the last record ends before it.
    if offset % segment == _LONG_PAGE_HEADER or offset % page == _SHORT_PAGE_HEADER:
        offset -= offset % page
    for _ in polls(3 * writer_delay + 0.4):
        if (on_disk := flushed(session).offset) >= offset:
            return Mark(offset, now)
    return Mark(on_disk if on_disk % page else _whole_records_end(session, login, slot, on_disk, page), now)


def _mark(replay: standby.Replay) -> Mark:
    return Mark(replay.replayed, replay.timestamp)


def _whole_records_end(session: Session, login: Login, slot: str, end: int, page: int) -> int:
    """Find where the last whole record ends. The server flushes full pages even if a record runs on past them."""
    from tailrace_connectors.postgres.client.copystream import CopyStream  # It loads numba, and this is rare.

    kept = session.rows("SELECT min(restart_lsn - '0/0')::int8 FROM pg_replication_slots WHERE slot_name = $1", slot)
    start = min(max(end - _PAGES_SEARCHED * page, (kept[0][0] or end) // page * page), end - page)
    pages = bytearray()
    try:
        with Session(login, replication=True) as sender, sender.deadline():
            stream = CopyStream(sender, f"START_REPLICATION PHYSICAL {format_lsn(start)}")
            while len(pages) < end - start and not stream.ended:
                stream.fill(1)
                if stream.messages.data.startswith(b"w"):
                    pages += stream.messages.data[DATA_HEADER:]
                stream.messages.drop(1)
    except (SourceBusy, StatementFailed):
        return end  # This is still right, but is reached only at the server's next flush, within about 15 seconds.
    return last_record_end(bytes(pages[: end - start]), start, page) or end


def last_record_end(pages: bytes, start: int, page: int) -> int | None:
    """The offset after the last whole record in these pages, which begin at `start`; None if they do not tell."""
    for base in reversed(range(0, len(pages) - page + 1, page)):
        _, flags, _, address, remainder = _PAGE_HEADER.unpack_from(pages, base)
        if address != start + base:
            return None
        header = _LONG_PAGE_HEADER if flags & _HAS_LONG_HEADER else _SHORT_PAGE_HEADER
        at = header + (_aligned(remainder) if flags & _CONTINUES_RECORD else 0)
        if at > page:
            continue
        while at < page:
            length = _aligned(int.from_bytes(pages[base + at : base + at + 4], "little"))
            if not 0 < length <= page - at:
                break
            at += length
        return start + base + (0 if at == header else at)
    return None


def _aligned(length: int) -> int:
    return (length + 7) // 8 * 8
