"""Reading the binlog ahead of the stream, on a second connection, to learn what has happened since."""

import contextlib
from collections.abc import Iterator, Sequence

from tailrace.base.timers import Deadline
from tailrace.errors import SourceUnreachable
from tailrace.stream.messages import SourceTable
from tailrace.stream.positions import Position, TransactionId
from tailrace_connectors.mysql.binlog.ddl_handler import DdlHandler
from tailrace_connectors.mysql.binlog.decoder import Decoder, Message
from tailrace_connectors.mysql.binlog.dump import HEARTBEAT_SECONDS, SILENCE_SECONDS, Dump
from tailrace_connectors.mysql.ddl.statements import Effect


class Lookahead:
    def __init__(self, replica_id: int, ddl_handler: DdlHandler) -> None:
        """`replica_id` must differ from that of the stream's own reader."""
        self._replica_id = replica_id
        self._ddl_handler = ddl_handler
        self._scanned = Position()
        self._statements: list[tuple[TransactionId, Effect]] = []

    def statements(self, start: Position, end: Position) -> list[Effect]:
        """Return the DDL after `start`, at least up to `end`. No stretch of the log is scanned for it twice."""
        for message in self.messages([], start | self._scanned, end):
            self._scanned |= message.position or Position()
        self._statements = [each for each in self._statements if not start.covers(each[0])]
        return [effect for _, effect in self._statements]

    def messages(self, tables: Sequence[SourceTable], start: Position, end: Position) -> Iterator[Message]:
        """Yield what the log has for these tables after `start`, at least up to `end`."""
        if start.includes(end):
            return
        with self._ddl_handler.connect() as session:
            ddl_handler = self._ddl_handler.for_tables(session, tables, self._note)
            decoder = Decoder(ddl_handler, start, gtids=session.has_gtids)
            with contextlib.closing(Dump(session, self._replica_id, start)) as dump:
                stalled = Deadline(SILENCE_SECONDS)
                while not decoder.has_reached(end):
                    received = dump.receive(HEARTBEAT_SECONDS)
                    yield from decoder.feed(received.buffer, received.bounds)
                    if len(received.bounds) and not received.is_at_end:
                        stalled = Deadline(SILENCE_SECONDS)
                    elif stalled.has_passed:
                        raise SourceUnreachable("The binlog ends before the position that the server reported.")
            yield decoder.flush()

    def _note(self, effect: Effect, transaction: TransactionId) -> None:
        self._statements.append((transaction, effect))
