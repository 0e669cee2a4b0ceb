"""Follows the slot: reads the stream in large pieces, and tells the server what it may forget."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from tailrace.base.timers import Every
from tailrace.errors import PositionLost, SourceUnreachable, TailraceError, UnreadableLog
from tailrace.stream.messages import ChangeBatch, SchemaChange, SourceTable
from tailrace.stream.positions import Position
from tailrace_connectors.postgres.client import session
from tailrace_connectors.postgres.client.copystream import PAUSE_SECONDS
from tailrace_connectors.postgres.client.failures import UNCONVERTIBLE, UNPRINTABLE, StatementFailed
from tailrace_connectors.postgres.client.login import Login
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.replication.connection import ReplicationConnection
from tailrace_connectors.postgres.replication.decoder import Decoder
from tailrace_connectors.postgres.replication.relation_refresher import RelationRefresher
from tailrace_connectors.postgres.schema.discovery import Discovery
from tailrace_connectors.postgres.server import wal
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.server.slot import Slot
from tailrace_connectors.postgres.server.writers import EmittedTransactions
from tailrace_connectors.source import BATCH_BYTES, TableGroups

_STATUS_SECONDS: Final = 1.0
_LINGER_SECONDS: Final = 0.25
"""How long a batch may wait to fill up while messages keep coming."""
_DDL_PAUSE_SECONDS: Final = 0.02
_MISSING: Final = ("42704", "55000", "58P01")
"""The SQLSTATEs of a missing slot or publication, an invalidated slot and a removed WAL file."""


class PostgresReader:
    """Each `read` gathers messages, frames them, refreshes the definitions of the tables that they describe, and
    decodes.

    If the refresh finds a schema change, that is returned first, and the messages wait in the buffer for the next
    `read`.
    """

    def __init__(
        self,
        login: Login,
        names: Names,
        offset: int,
        tables: Sequence[SourceTable],
        copied: Mapping[str, Position],
        head: wal.Mark | None,
        discovery: Discovery,
        emitted: EmittedTransactions,
        groups: TableGroups,
    ) -> None:
        self._streaming = False
        with contextlib.ExitStack() as stack, self._log_errors():
            self._queries = stack.enter_context(Session(login))
            self._queries.rows("SET default_transaction_read_only = on")
            self._slot = Slot(self._queries, names.slot)
            self._connection = ReplicationConnection(login, names, self._queries)
            stack.callback(self._connection.close)
            self._connection.start(offset)
            self._decoder = Decoder(tables, offset, self._queries.printed, copied, groups)
            self._refresher = RelationRefresher(self._queries, names, discovery)
            self._log_ends = [head] if head else []
            self._sessions = stack.pop_all()
        self._emitted = emitted
        self._timestamp: float | None = None
        self._status = Every(_STATUS_SECONDS)
        self._log_end_query = Every(_STATUS_SECONDS)
        self._unanswered_since: float | None = None
        self._streaming = True
        self._schema_changes = deque[SchemaChange]()
        self._has_leftovers = False

    def read(self, timeout: float) -> ChangeBatch | SchemaChange:
        if self._schema_changes:
            return self._schema_changes.popleft()
        decoder = self._decoder
        with self._log_errors():
            if self._connection.is_stop_due and not decoder.open_transaction:
                self._connection.start(decoder.offset)
            # What a schema change or the end of a large transaction has left in the buffer need not wait for more.
            try:
                self._gather(0 if self._has_leftovers else timeout)
            except StatementFailed as failure:
                self._get_past(failure)

            framed = decoder.frame(self._connection.stream.messages)
            refreshed = self._refresher.refresh(decoder.relations.tables, framed, decoder.offset)
            for table in refreshed or ():
                decoder.relations.update(table)
                self._schema_changes += [table.change] if table.change else []
            self._has_leftovers = bool(self._schema_changes)
            if self._schema_changes:
                return self._schema_changes.popleft()
            events = []
            if refreshed is None:
                time.sleep(_DDL_PAUSE_SECONDS)
            else:
                was_open = decoder.open_transaction
                events = decoder.decode(framed)
                self._has_leftovers = was_open > decoder.open_transaction
                self._emitted.add(framed.xids, self._queries)
            self._emitted.offset = decoder.offset
            commits = decoder.commits if events else None
            if decoder.open_transaction:
                return ChangeBatch(events, None, commits=commits)
            self._advance_timestamp(idle=not events)
            return ChangeBatch(events, wal.position(decoder.offset), self._timestamp, commits)

    def acknowledge(self, position: Position) -> None:
        with self._log_errors():
            self._connection.acknowledge(position.next_offset(wal.ORIGIN), self._decoder.offset)

    def close(self) -> None:
        with self._sessions, contextlib.suppress(TailraceError):
            if self._streaming:
                self._connection.await_confirmation()
        self._streaming = False

    def _gather(self, timeout: float) -> None:
        """Stop when the buffer is full, the time is up, or messages have come and then paused."""
        stream = self._connection.stream
        deadline = time.monotonic() + timeout
        flowing = False
        while True:
            arrived = stream.gather(BATCH_BYTES)
            now = time.monotonic()
            if stream.ended:
                raise SourceUnreachable("Postgres ended the replication stream; it may be shutting down.")
            if arrived or len(stream.messages.data) >= BATCH_BYTES:
                self._unanswered_since = None
                deadline = min(deadline, now + _LINGER_SECONDS)
            elif self._unanswered_since is not None and now - self._unanswered_since > session.SILENCE_SECONDS:
                raise session.silence()
            if self._status.is_due:
                self._status.done()
                self._unanswered_since = self._unanswered_since or now
                self._connection.send_status(self._decoder.offset, ask=True)
            if len(stream.messages.data) >= BATCH_BYTES or now >= deadline or (flowing and not arrived):
                return
            flowing = arrived
            if flowing:
                time.sleep(PAUSE_SECONDS)
            else:
                stream.wait(deadline - now)

    def _get_past(self, failure: StatementFailed) -> None:
        """Go on after the server's WAL sender has failed to print a value. Its error does not name the table."""
        connection = self._connection
        decoder = self._decoder
        messages = connection.stream.messages
        unfinished = decoder.unfinished(messages)
        if not (unfinished and connection.stream.ended and failure.sqlstate.startswith(UNPRINTABLE)):
            raise failure
        # A transaction of which a part has been passed on cannot be read again.
        if failure.sqlstate in UNCONVERTIBLE and connection.converts and not decoder.open_transaction:
            connection.is_unconverted = True
            decoder.is_unconverted = True
            connection.start(decoder.offset)
        else:
            changed = connection.changed_tables(unfinished.commit, unfinished.xid)
            connection.start(decoder.skip(messages, unfinished.commit, changed), messages)
        self._unanswered_since = None

    def _advance_timestamp(self, *, idle: bool) -> None:
        """Advance the source time.

        A keepalive does not say that we have caught up, so an idle reader asks for the log's end.
        """
        if idle and len(self._log_ends) < 2 and self._log_end_query.is_due:
            self._log_ends.append(wal.flushed(self._queries))
            self._log_end_query.done()
        reached = [end.timestamp for end in self._log_ends if end.offset <= self._decoder.offset]
        self._log_ends = [end for end in self._log_ends if end.offset > self._decoder.offset]
        self._timestamp = max(filter(None, [self._timestamp, self._decoder.committed_at, *reached]), default=None)

    @contextlib.contextmanager
    def _log_errors(self) -> Iterator[None]:
        try:
            yield
        except SourceUnreachable:
            was_streaming = self._streaming
            self._streaming = False
            if was_streaming and self._connection.stream.ended:
                with contextlib.suppress(SourceUnreachable):
                    self._slot.verify_after_ejection(self._decoder.offset)
            raise
        except StatementFailed as failure:
            self._streaming = False
            if failure.sqlstate in _MISSING:
                raise PositionLost(failure.cause, "Leave Tailrace's slot and publication in place.") from None
            if failure.sqlstate.startswith("42"):
                raise
            raise UnreadableLog(f"The server cannot decode its log. {failure.cause}") from None
