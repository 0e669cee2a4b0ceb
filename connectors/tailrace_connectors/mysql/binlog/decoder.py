"""Runs events through the event parser, and handles those that it leaves to Python."""

import zlib
from collections.abc import Iterator

from msgspec.structs import replace
from pymysqlreplication.constants import BINLOG
from pymysqlreplication.event import XAPrepareEvent

from tailrace.errors import PositionLost
from tailrace.stream.messages import ChangeBatch, SchemaChange, UnloggedChange
from tailrace.stream.positions import Position, TransactionId
from tailrace_connectors.mysql.binlog.ddl_handler import DdlHandler
from tailrace_connectors.mysql.binlog.transaction_buffer import TransactionBuffer
from tailrace_connectors.mysql.binlog.xa import XaCommit, XaTransactions
from tailrace_connectors.mysql.client.wire import Bounds, Buffer
from tailrace_connectors.mysql.events import bodies
from tailrace_connectors.mysql.events.bodies import BodyCursor, QueryEvent
from tailrace_connectors.mysql.events.compression import inner_events
from tailrace_connectors.mysql.events.event_parser import ANNOUNCED, BEGUN, BETWEEN, IN_XA
from tailrace_connectors.mysql.mariadb import events as mariadb
from tailrace_connectors.mysql.mariadb.gtids import ORDER_REMEDY, out_of_order, parse_gtids
from tailrace_connectors.mysql.schema.triggers import DROPPED
from tailrace_connectors.mysql.server.positions import MODE_REMEDY, file_and_offset

_CRC32_SIZE = 4


Message = ChangeBatch | SchemaChange


class Decoder:
    """Turns the binlog's events into batches and schema changes.

    The event parser's kernel handles the usual events, and stops at any other. `feed` handles that one in Python and
    lets the kernel go on. Rows gather in a `TransactionBuffer`, and leave it when it is full, at DDL that changes how
    later events are read, and when the caller asks with `flush`.

    Raises ValueError, IndexError or OverflowError for an event that is damaged or unknown.
    """

    def __init__(self, ddl_handler: DdlHandler, position: Position, *, gtids: bool) -> None:
        self._ddl_handler = ddl_handler
        self._table_filter = ddl_handler.table_filter
        self._is_mariadb = self._table_filter.is_mariadb
        self._buffer = TransactionBuffer(self._table_filter, ddl_handler.triggers, position, gtids=gtids)
        self._xa = XaTransactions(self._table_filter)
        self._checksum_size = _CRC32_SIZE

    @property
    def has_news(self) -> bool:
        """Whether `flush` would advance the position."""
        return self._buffer.has_news

    @property
    def place(self) -> str:
        file, offset = file_and_offset(self._buffer.offset)
        return f"offset {offset} of file {file}"

    def has_reached(self, position: Position) -> bool:
        return self._buffer.position().includes(position)

    def flush(self) -> ChangeBatch:
        """Return the whole transactions that have gathered. Call it only after a `feed` has run to its end."""
        return self._buffer.take()

    def feed(self, events: Buffer, bounds: Bounds, *, is_inner: bool = False) -> Iterator[Message]:
        """Decode events, and yield the messages that cannot wait. Those inside a compressed event have no checksum."""
        index = 0
        while index < len(bounds):
            checksum_size = 0 if is_inner else self._checksum_size
            index = self._buffer.parse(events, bounds, index, checksum_size)
            if self._buffer.phase == IN_XA and (piece := self._buffer.remove_open_rows()):
                self._xa.hold(piece)  # At once, so that no batch ever has undecided rows.
            if index < len(bounds):
                event = events.bytes.data[bounds[index, 0] : bounds[index, 1]]
                if not self._learn(event, checksum_size):
                    yield from self._handle(event, checksum_size, is_inner=is_inner)
                    index += 1
        yield from self._overflow()

    def _overflow(self) -> Iterator[ChangeBatch]:
        while self._buffer.is_full:
            yield self._buffer.take()

    def _learn(self, event: memoryview, checksum_size: int) -> bool:
        """Teach the kernel a new table layout or origin, and return whether it can now handle the event itself."""
        match event[bodies.TYPE_AT]:
            case BINLOG.TABLE_MAP_EVENT:
                self._table_filter.learn(bytes(event[bodies.HEADER + 8 : len(event) - checksum_size]))
            case BINLOG.GTID_LOG_EVENT:
                self._buffer.origin(bodies.control_event(event, checksum_size).gtid.partition(":")[0])
            case BINLOG.MARIADB_GTID_EVENT if self._is_mariadb:
                origin = bodies.control_event(event, checksum_size).gtid.rpartition("-")[0]
                if self._buffer.knows(origin):
                    raise out_of_order()
                self._buffer.origin(origin)
            case _:
                return False
        return True

    def _handle(self, event: memoryview, checksum_size: int, *, is_inner: bool) -> Iterator[Message]:
        body = event[bodies.HEADER : len(event) - checksum_size]
        match kind := event[bodies.TYPE_AT]:
            case BINLOG.QUERY_EVENT:
                query = QueryEvent.parse(
                    BodyCursor(body), int.from_bytes(event[: bodies.TYPE_AT], "little"), is_mariadb=self._is_mariadb
                )
                is_certain = not (query.failed or event[bodies.FLAGS_AT] & bodies.USES_TEMPORARY_TABLE)
                yield from self._query(query, is_certain=is_certain)
            case bodies.TRANSACTION_PAYLOAD if not is_inner:
                for inner in inner_events(body):
                    yield from self.feed(*inner, is_inner=True)
            case _ if self._is_mariadb and kind in mariadb.INFLATED_KINDS:
                yield from self.feed(*mariadb.inflated_event(event[: bodies.HEADER], body), is_inner=True)
            case BINLOG.XA_PREPARE_EVENT:
                yield from self._prepare_xa(bodies.control_event(event, checksum_size))
            case BINLOG.ROTATE_EVENT:
                rotate = bodies.control_event(event, checksum_size)
                self._buffer.rotate(rotate.next_binlog, rotate.position)
            case BINLOG.FORMAT_DESCRIPTION_EVENT:
                self._format_description(event)
            case bodies.TAGGED_GTID:
                origin, number, micros, original_micros = bodies.parse_tagged_gtid(BodyCursor(body))
                self._buffer.begin(TransactionId(origin, number), micros, original_micros, len(event))
            case BINLOG.ANONYMOUS_GTID_LOG_EVENT:
                raise PositionLost("The binlog holds a transaction without a GTID.", MODE_REMEDY)
            case BINLOG.EXECUTE_LOAD_QUERY_EVENT:
                self._reread(self._table_filter.everything(), "LOAD DATA was logged as a statement")
            case BINLOG.INCIDENT_EVENT:
                self._incident()
            case BINLOG.MARIADB_GTID_GTID_LIST_EVENT if self._is_mariadb:
                # This event lists the GTIDs before it. It starts each file, and follows what the server has skipped.
                listed = bodies.control_event(event, checksum_size).gtid_list
                if not self.has_reached(parse_gtids(",".join(each.gtid for each in listed))):
                    raise PositionLost("The binlog has unread transactions before the saved position.", ORDER_REMEDY)
            case _ if kind not in bodies.HEARTBEATS and not event[bodies.FLAGS_AT] & bodies.IGNORABLE:
                raise ValueError(f"an event has the unknown type {kind}")

    def _format_description(self, event: memoryview) -> None:
        """Start a file. The event ends with its checksum algorithm, and four bytes that are a checksum if it has
        one."""
        body = BodyCursor(event[bodies.HEADER :])
        algorithm = event[-_CRC32_SIZE - 1]
        version = body.number(2)
        body.take(54)  # The server's version, and the file's time.
        header_size = body.number(1)
        if (version, header_size) != (4, bodies.HEADER) or algorithm > 1:
            raise ValueError("a binlog file is in an unknown format")
        if algorithm and zlib.crc32(event[:-_CRC32_SIZE]) != int.from_bytes(event[-_CRC32_SIZE:], "little"):
            raise ValueError("an event's checksum does not match")
        if self._is_mariadb and self._buffer.phase != BETWEEN:
            raise PositionLost("A binlog file ends within a transaction.", "Nothing: a crash can leave that behind.")
        self._checksum_size = _CRC32_SIZE * algorithm
        self._buffer.advance(int.from_bytes(event[bodies.END_OFFSET_AT : bodies.FLAGS_AT], "little"))

    def _query(self, query: QueryEvent, *, is_certain: bool) -> Iterator[Message]:
        # The server writes the statements that steer transactions itself, always in these words.
        text = query.statement
        if text.startswith(b"XA START "):
            self._buffer.phase = IN_XA
        elif text.startswith(b"XA COMMIT "):
            yield from self._commit_xa(self._xa.commit(text.split()[2].decode()))
        elif text.startswith(b"XA ROLLBACK "):
            self._xa.roll_back(text.split()[2].decode())
            self._end_statement()
        elif text == b"ROLLBACK" or text.startswith(b"ROLLBACK TO "):
            reason = "a transaction was logged although all or part of it was rolled back"
            self._reread(self._buffer.written_tables(), reason)
            self._buffer.drop_open_rows()
            if text == b"ROLLBACK":
                self._buffer.commit()
        elif text.startswith(b"XA END ") or query.is_tentative:
            self._end_statement()
        else:
            self._reread(self._table_filter.mirrored(self._ddl_handler.triggers.note_statement(text)), DROPPED)
            yield from self._statement(query, is_certain=is_certain)

    def _statement(self, query: QueryEvent, *, is_certain: bool) -> Iterator[Message]:
        """Handle DDL, or a write that was logged as a statement."""
        transaction = self._buffer.transaction
        outcome = self._ddl_handler.outcome(query, transaction, is_certain=is_certain)
        for table in outcome.truncated:
            self._buffer.truncate(table)
        for table, reason in outcome.rereads.items():
            self._reread({table}, reason)
        if not outcome.changes_decoding:
            self._end_statement()
            return
        # MariaDB's CREATE TABLE ... SELECT opens a transaction, and its rows follow.
        if self._buffer.phase != ANNOUNCED and (outcome.schema_changes or self._buffer.has_open_rows):
            raise ValueError("DDL is inside a transaction")
        before = self._buffer.position()
        commit = self._buffer.source_commit()
        self._end_statement()
        batch = self._buffer.take()  # Earlier rows are decoded under the old definitions.
        assert batch.position is not None
        # No position may cover the DDL before its schema changes are out, or a crash could lose them.
        yield replace(batch, position=before)
        self._ddl_handler.apply(outcome)
        yield from (replace(change, position=batch.position, commit=commit) for change in outcome.schema_changes)
        yield replace(batch, events=[], commits=None)

    def _end_statement(self) -> None:
        """Commit a statement that directly follows its GTID, and so is a transaction of its own."""
        if self._buffer.phase == ANNOUNCED:
            self._buffer.commit()

    def _prepare_xa(self, event: XAPrepareEvent) -> Iterator[ChangeBatch]:
        written = self._buffer.written_tables()
        self._buffer.phase = BEGUN
        if event.one_phase:
            yield from self._commit_xa(self._xa.commit_in_one_phase(written))
        else:
            # Spelled as in XA COMMIT and XA ROLLBACK.
            self._xa.prepare(f"X'{event.xid_gtrid.hex()}',X'{event.xid_bqual.hex()}',{event.xid_format_id}", written)
            self._buffer.commit()

    def _commit_xa(self, commit: XaCommit) -> Iterator[ChangeBatch]:
        """Put the rows that were held back into the committing transaction, and end it."""
        for table in commit.rereads:
            self._buffer.mark(UnloggedChange(table, self._buffer.transaction, commit.reason))
        for piece in commit.pieces:
            yield from self._overflow()
            self._buffer.add_rows(piece)
        self._buffer.commit()

    def _incident(self) -> None:
        if self._buffer.phase == BETWEEN:
            raise PositionLost("The server noted that changes are missing from its binlog.", "See its error log.")
        self._reread(self._table_filter.everything(), "the server noted that changes are missing from its binlog")
        self._end_statement()

    def _reread(self, tables: set[str], reason: str) -> None:
        """Have these tables re-read if the open transaction commits."""
        if self._buffer.phase == BETWEEN:
            raise ValueError("a change is outside any transaction")
        if self._buffer.phase == IN_XA:
            self._xa.doubt(tables, reason)
        else:
            for table in tables:
                self._buffer.mark(UnloggedChange(table, self._buffer.transaction, reason))
