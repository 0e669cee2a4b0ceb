"""The binlog as a stream of batches."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence

from tailrace.base.timers import Deadline
from tailrace.errors import SourceUnreachable, TailraceError, UnreadableLog
from tailrace.stream.messages import ChangeBatch, RowChanges, SchemaChange, UnloggedChange
from tailrace.stream.positions import Position
from tailrace_connectors.mysql.binlog.batch_builder import Event
from tailrace_connectors.mysql.binlog.ddl_handler import DdlHandler
from tailrace_connectors.mysql.binlog.decoder import Decoder, Message
from tailrace_connectors.mysql.binlog.dump import Dump
from tailrace_connectors.mysql.binlog.lookahead import Lookahead
from tailrace_connectors.mysql.binlog.omitted_columns import OmittedColumns
from tailrace_connectors.mysql.binlog.restores import RestoreWatch
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.client.wire import DECODING_ERRORS
from tailrace_connectors.mysql.generated.virtual_columns import VirtualColumns
from tailrace_connectors.mysql.server import positions

_LINGER_SECONDS = 0.02
"""How long to wait for more when there is something to hand out."""


class BinlogReader:
    """Passes events from the `Dump` to the `Decoder`, and finishes the messages that come out.

    It decides when a batch is due, fills in omitted columns, corrects virtual ones, and stamps each batch with the
    source time that it is complete to. After any failure the reader is dead, and raises that failure again.
    """

    def __init__(
        self,
        session: Session,
        replica_id: int,
        position: Position,
        ddl_handler: DdlHandler,
        control: Callable[[], Session],
        restores: RestoreWatch | None,
    ) -> None:
        self._position = position
        self._omitted_columns = OmittedColumns(control, ddl_handler, Lookahead(replica_id ^ 1, ddl_handler))
        self._ddl_handler = ddl_handler
        self._restores = restores
        self._virtual_columns = VirtualColumns(control)
        self._decoder = Decoder(ddl_handler, position, gtids=session.has_gtids)
        now = session.now()
        self._clock_offset = now - time.monotonic()
        self._head_at_start = positions.head(session)
        self._started_at = now
        self._timestamp = 0.0
        self._dump = Dump(session, replica_id, position)
        self._messages = self._follow()
        self._deadline = Deadline(0)
        self._saw_end = False
        """Whether the server said, during this `read`, that it has nothing more."""
        self._failure: TailraceError | None = None

    def read(self, timeout: float) -> Message:
        if self._failure:
            raise self._failure
        self._deadline = Deadline(timeout)
        self._saw_end = False
        try:
            return next(self._messages)
        except TailraceError as error:
            self._failure = error
        except DECODING_ERRORS as error:
            # Libraries' subclasses of ValueError may quote a row.
            why = str(error) if type(error) is ValueError else "an event is damaged"
            self._failure = UnreadableLog(f"Cannot read the binlog near {self._decoder.place}: {why}.")
        self._dump.close()
        raise self._failure

    def acknowledge(self, position: Position) -> None:
        """Do nothing: MySQL keeps binlogs by age, and waits for a reader for the session's net_write_timeout."""

    def close(self) -> None:
        self._failure = self._failure or SourceUnreachable("The binlog reader is closed.")
        self._messages.close()
        self._dump.close()

    def _follow(self) -> Generator[Message]:
        decoder = self._decoder
        while True:
            timeout = self._deadline.remaining
            received = self._dump.receive(min(timeout, _LINGER_SECONDS) if decoder.has_news else timeout)
            received_at = time.monotonic() + self._clock_offset
            self._saw_end |= received.is_at_end
            for message in decoder.feed(received.buffer, received.bounds):
                yield self._finished(message, is_at_end=False)
            # The server also sends heartbeats while it passes over transactions that we already have.
            if received.is_at_end and decoder.has_reached(self._head_at_start):
                self._timestamp = max(self._timestamp, received_at)
            if (received.is_drained and decoder.has_news) or self._deadline.has_passed:
                yield self._finished(decoder.flush(), is_at_end=self._saw_end)

    def _finished(self, message: Message, *, is_at_end: bool) -> Message:
        if isinstance(message, SchemaChange):
            if self._restores:
                self._restores.note_schema_change(message)
            return message
        self._position = message.position or self._position
        events = [
            event
            for event in self._corrected(message.events)
            if not (isinstance(event, UnloggedChange) and self._ddl_handler.is_copied(event.table, event.transaction))
        ]
        has_passed_start = self._position.includes(self._head_at_start)
        self._timestamp = max(self._timestamp, message.timestamp or 0, self._started_at if has_passed_start else 0)
        timestamp = None if message.position is None else self._timestamp or None
        batch = ChangeBatch(events, message.position, timestamp, message.commits)
        return self._restores.reviewed(batch, is_at_end=is_at_end) if self._restores else batch

    def _corrected(self, events: Sequence[Event]) -> Iterator[Event]:
        for event in events:
            if isinstance(event, RowChanges):
                table = self._ddl_handler.table_filter.named(event.table)
                assert table
                for whole in self._omitted_columns.filled(table, event, events, self._position):
                    yield from (
                        self._virtual_columns.corrected(table, whole) if isinstance(whole, RowChanges) else [whole]
                    )
            else:
                yield event
