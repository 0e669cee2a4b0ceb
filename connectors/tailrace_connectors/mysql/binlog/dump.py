"""The connection on which the server sends its binlog, as it does to a replica.

The request is packed here, because python-mysql-replication builds one only inside its own stream reader. That refuses
tagged GTIDs, and takes an empty GTID set to mean the end of the log, which would skip transactions.
"""

import struct
from typing import NamedTuple

import numpy as np
from pymysql.constants import COMMAND

from tailrace.errors import DifferentServer, PositionLost, Retry, SourceRefused, TailraceError, UnreadableLog
from tailrace.stream.positions import Position
from tailrace_connectors.mysql.client.packets import ERROR, Packets
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.client.wire import THREE_BYTES, Bounds, Buffer
from tailrace_connectors.mysql.events import bodies
from tailrace_connectors.mysql.mariadb.gtids import start_after
from tailrace_connectors.mysql.server import positions, server_identity
from tailrace_connectors.mysql.server.gtids import encode_gtids
from tailrace_connectors.mysql.server.hosting import KEEP_BINLOGS
from tailrace_connectors.mysql.server.preflight import ACCESS_DENIED, DENIED, grant
from tailrace_connectors.source import BATCH_BYTES

HEARTBEAT_SECONDS = 0.5
SILENCE_SECONDS = 60

_SAME_REPLICA_ID = 4052
_SIGNS_OF_ANOTHER_HISTORY = ("more gtids than", "position > file size", "not in the master's", "missing the gtid")


class ReaderDisplaced(SourceRefused):
    """Another reader connected with our replica id. It may be a former owner that has not noticed its lost lease."""

    kind = "reader_displaced"
    retry = Retry.BACKOFF
    remedy = "None is needed if this passes. Otherwise run only one Tailrace for each warehouse and source."


class Received(NamedTuple):
    """The whole events of one read from the socket. They stay in `buffer` until the next read."""

    buffer: Buffer
    bounds: Bounds
    is_drained: bool
    """Whether the server had sent nothing more."""
    is_at_end: bool
    """Whether the server also confirmed that with a new heartbeat."""


class Dump:
    def __init__(self, session: Session, replica_id: int, position: Position) -> None:
        self._session = session
        self._grant = grant(session, "REPLICATION SLAVE", "*.*")
        for role in ("master", "source"):  # Renamed in 8.0.26.
            period = int(HEARTBEAT_SECONDS * 1e9)
            session.rows(f"SET @{role}_binlog_checksum = 'CRC32', @{role}_heartbeat_period = {period}")
        if session.has_gtids:
            server_identity.require_transactions(session, position)
            server_identity.require_log_after(session, position)
        if session.is_mariadb:
            start_after(session, position)
            command = COMMAND.COM_BINLOG_DUMP
            body = struct.pack("<IHI", 4, 0, replica_id)
        elif session.has_gtids:
            encoded = encode_gtids(position)
            # The fields are flags, the replica id, an empty file name, an unused offset, and the GTID set's size.
            command = COMMAND.COM_BINLOG_DUMP_GTID
            body = struct.pack("<HIIQI", 0, replica_id, 0, 4, len(encoded))
            body += encoded
        else:
            file, offset = positions.locate(session, position)
            command = COMMAND.COM_BINLOG_DUMP
            body = struct.pack("<IHI", offset, 0, replica_id) + file.encode()
        self._packets = Packets(session, session.send(command, body), BATCH_BYTES // 4, SILENCE_SECONDS)
        self._heartbeat_is_last = False

    def receive(self, timeout: float) -> Received:
        bounds = self._packets.receive(timeout)
        marks = self._packets.buffer.bytes[bounds[:, 0]]
        for index in np.flatnonzero(marks):
            if marks[index] == ERROR:
                raise self._failure(*self._packets.error(*bounds[index]))
            raise self._session.lost("the server ended the binlog stream")
        self._verify_unfinished()
        bounds[:, 0] += 1
        buffer = self._packets.buffer
        is_drained = self._packets.drained
        if len(bounds):
            self._heartbeat_is_last = buffer.bytes[bounds[-1, 0] + bodies.TYPE_AT] in bodies.HEARTBEATS
        is_at_end = is_drained and self._heartbeat_is_last
        self._heartbeat_is_last &= not is_at_end
        return Received(buffer, bounds, is_drained, is_at_end)

    def close(self) -> None:
        self._session.close()

    def _verify_unfinished(self) -> None:
        """Check the length of a packet that is still arriving.

        No checksum covers it, and heartbeats would take days to fill one that is too large.
        """
        length, payload = self._packets.unfinished()
        if len(payload) > bodies.HEADER and payload[0] == 0:
            (event_length,) = struct.unpack_from("<I", payload, 1 + bodies.LENGTH_AT)
            if length != min(1 + event_length, THREE_BYTES):
                raise ValueError("an event has the wrong length")

    def _failure(self, code: int, message: str) -> TailraceError:
        if code in (*DENIED, ACCESS_DENIED):
            return SourceRefused("The user lacks the REPLICATION SLAVE privilege.", self._grant)
        if code not in (positions.CANNOT_SEND, _SAME_REPLICA_ID):
            return self._session.failure(code, message)
        # The server has one error code for everything that can go wrong with sending the log.
        cause = f"MySQL cannot send its binlog: {message}"
        words = message.lower()
        if "same server_uuid/server_id" in words:
            return ReaderDisplaced("Another reader of the binlog has connected with this source's replica id.")
        if any(sign in words for sign in _SIGNS_OF_ANOTHER_HISTORY):
            return DifferentServer(cause)
        if "cannot replicate anonymous" in words or "cannot replicate gtid" in words:
            return PositionLost(cause, positions.MODE_REMEDY)
        if any(sign in words for sign in ("purged", "could not find", "could not open log")):
            return PositionLost(cause, KEEP_BINLOGS)
        if self._session.is_mariadb and "truncated in the middle" in words:
            return PositionLost(cause, "Nothing: a crash of MariaDB can leave that behind.")
        return UnreadableLog(cause)
