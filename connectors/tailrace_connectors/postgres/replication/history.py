"""Keeping a stream on one history of the server's log, through failovers and on a standby."""

import contextlib
import logging
from collections.abc import Callable, Generator, Mapping
from typing import Final, TypeVar

from tailrace.base import waits
from tailrace.base.timers import Deadline
from tailrace.stream.lifecycle import InIncrementalSnapshot, follows_log
from tailrace.stream.messages import ChangeBatch, LogMessage, RereadRequired
from tailrace.stream.positions import Position
from tailrace.stream.state import KnownTable
from tailrace_connectors.postgres.client.failures import server_changed
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.server import failover, identity, wal
from tailrace_connectors.postgres.server.identity import Identity
from tailrace_connectors.postgres.server.slot import FIRST_WITH_FAILOVER, SlotState
from tailrace_connectors.source import LogReader

Read = TypeVar("Read")
_HELD_BACK_SECONDS: Final = 3.0

log = logging.getLogger(__name__)


def rereads_after_fork(
    session: Session, slot: SlotState | None, stream: Identity, found: Identity, tables: Mapping[str, KnownTable]
) -> list[RereadRequired]:
    """Judge all that is ahead of the stream's position: the tables' snapshots, their chunks and their definitions."""
    if found == stream and not found.is_standby:
        return []
    copied = max((known.position.next_offset(wal.ORIGIN) for known in tables.values()), default=0)
    # A table's position never goes back within a stream, so this calls for a new one.
    identity.require_shared(stream, found, slot, copied)
    shared = identity.shared_history(stream, found, slot)
    seen = {name: _last_seen(known) for name, known in tables.items() if follows_log(known.phase)}
    if found.is_standby:
        identity.require_log_until(session, max([copied, *(offset for offset in seen.values() if offset <= shared)]))
    if found.timeline != stream.timeline:
        log.info("Following a failover to timeline %d, on Postgres at %s", found.timeline, session.login.address)
    reason = "the server was promoted without some changes that its chunks or its definition may hold"
    return [RereadRequired(name, reason) for name, offset in seen.items() if offset > shared]


def _last_seen(known: KnownTable) -> int:
    """The offset before which lie the transactions that the table's chunks and its definition reflect."""
    definition = Definition.of(known.table)
    changes = [max(field.added_by, field.dropped_by or 0) for layout in definition.layouts for field in layout]
    changes += [leaf.keyed_since for leaf in definition.leaves]
    offsets = [offset - 1 for offset in changes]  # On a standby they are one past the replay position.
    if isinstance(known.phase, InIncrementalSnapshot):
        offsets.append(known.phase.progress.high_watermark.next_offset(wal.ORIGIN))
    return max(offsets, default=0)


class TimelineGuard:
    """A standby changes its timeline without ending any session, when it or another standby is promoted.

    Nothing from the new timeline may enter the stream before its identity says so, or a later failover would be
    misjudged. So what was read from a standby is passed on only if the timeline is still the same afterwards.
    """

    def __init__(self) -> None:
        self._watched: tuple[Session, int] | None = None
        self._sender: Session | None = None

    def watch(self, session: Session, timeline: int) -> None:
        self.close()
        self._watched = (session, timeline) if session.is_standby else None

    def passed(self, read: Read) -> Read:
        if self._watched:
            session, timeline = self._watched
            if self._sender is None or self._sender.closed:
                self._sender = Session(session.login, replication=True)
            if identity.identify_system(self._sender).timeline != timeline:
                raise server_changed(session.login.address, "has moved to a new timeline")
        return read

    def each_passed(self, messages: Generator[Read]) -> Generator[Read]:
        with contextlib.closing(messages):
            for message in messages:
                yield self.passed(message)

    def close(self) -> None:
        if self._sender:
            self._sender.close()


class GuardedReader:
    """Passes a reader's messages through the guard, and reports it if the primary holds them back for a standby."""

    def __init__(self, reader: LogReader, guard: TimelineGuard, session: Callable[[], Session]) -> None:
        self._reader = reader
        self._guard = guard
        self._session = session
        self._may_be_held_back = session().pgconn.server_version >= FIRST_WITH_FAILOVER and not session().is_standby
        self._position: Position | None = None
        self._stall = Deadline(_HELD_BACK_SECONDS)
        self._flushed = 0
        """The end of the server's log when the position was last found to stand still."""
        self._is_held_back = False

    def read(self, timeout: float) -> LogMessage:
        message = self._guard.passed(self._reader.read(timeout))
        if self._may_be_held_back and isinstance(message, ChangeBatch):
            self._note(message.position)
        return message

    def acknowledge(self, position: Position) -> None:
        self._reader.acknowledge(position)

    def close(self) -> None:
        self._reader.close()

    def _note(self, position: Position | None) -> None:
        wait = None
        if position is not None and position == self._position:
            if not self._stall.has_passed:
                return
            if position.next_offset(wal.ORIGIN) < self._flushed:
                wait = failover.wait_for_standbys(self._session(), self._flushed)
            self._flushed = wal.flushed(self._session()).offset
        self._position = position
        self._stall.restart()
        if wait or self._is_held_back:
            waits.report(wait)
        self._is_held_back = wait is not None
