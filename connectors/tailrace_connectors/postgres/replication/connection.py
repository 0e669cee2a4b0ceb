"""The replication connection that streams the slot, and what the server is told through it.

The server counts a connection as a synchronous standby only while the flush position that it last reported is valid.
So ours reports none, except for the instant that confirms a position, and then only if synchronous_standby_names does
not match it. If that does match, the slot is advanced by a query, for which the stream must stop.
"""

import struct
import time
from typing import Final

from tailrace.base.timers import Deadline
from tailrace.errors import TailraceError
from tailrace_connectors.polling import polls
from tailrace_connectors.postgres.client.copystream import CopyStream, Messages
from tailrace_connectors.postgres.client.login import Login
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.rows import pgoutput
from tailrace_connectors.postgres.server import synchronous, wal
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.server.slot import Slot

ADVANCE_SECONDS = 10.0
"""The least time between two stops to advance the slot."""
_PAUSE_PER_SECOND_ADVANCING: Final = 20
"""A stop has the server read its log again from the oldest open transaction, which can take long."""
_CONFIRM_SECONDS: Final = 10.0
# In binary, no value needs printing. A row's message has one OID after its type, and a TRUNCATE's has a list.
_CHANGED_TABLES: Final = """
SELECT DISTINCT CASE chr(get_byte(data, 0)) WHEN 'T' THEN substr(data, 7) ELSE substr(data, 2, 4) END
FROM pg_logical_slot_peek_binary_changes(
    $1, $2::pg_lsn, NULL, 'proto_version', '1', 'publication_names', $3, 'binary', 'true')
WHERE xid::text = $4 AND chr(get_byte(data, 0)) IN ('I', 'U', 'D', 'T')
"""


class ReplicationConnection:
    """Our end of the replication protocol: it receives the slot's messages, and acknowledges positions.

    The other end is the server's WAL sender. `start` opens a new connection each time, so the stream can be stopped and
    taken up again.
    """

    def __init__(self, login: Login, names: Names, queries: Session) -> None:
        """`queries` is a second, ordinary connection for SQL, which the streaming connection cannot run."""
        self._login = login
        self._names = names
        self._queries = queries
        self._slot = Slot(queries, names.slot)
        self._session: Session | None = None
        # Text in these needs no conversion, and the decoder checks that it is UTF-8.
        self._is_utf8 = queries.pgconn.parameter_status(b"server_encoding") in (b"UTF8", b"SQL_ASCII")
        self.is_unconverted = False
        """Whether, from the next start on, text comes in a database encoding that is not UTF-8."""
        self._acknowledged = 0
        self._confirmed = 0
        self._next_stop = Deadline(ADVANCE_SECONDS)

    def start(self, offset: int, earlier: Messages | None = None) -> None:
        """Stream the transactions that commit from `offset` on, after any `earlier` messages."""
        self.stop()
        self._slot.verify(offset)
        self._session = Session(self._login, replication=True)
        if self._is_utf8 or self.is_unconverted:
            self._session.stop_converting()
        publication = self._names.sql_publication.replace("'", "''")
        options = f"proto_version '1', publication_names '{publication}'"
        with self._session.deadline():
            command = f"START_REPLICATION SLOT {self._names.slot} LOGICAL {wal.format_lsn(offset)} ({options})"
            self.stream = CopyStream(self._session, command)
        self.stream.messages = earlier or Messages()
        # Verify again, now that nobody else can move the slot: the server would silently skip ahead.
        self._slot.verify(offset)

    def stop(self) -> None:
        """Hang up, wait until the slot is free, and advance it to what the stream could not confirm."""
        self.close()
        self._slot.await_release()
        if self._acknowledged > self._confirmed:
            began = time.monotonic()
            self._slot.advance(self._acknowledged)
            self._confirmed = self._acknowledged
            self._next_stop = Deadline(max(ADVANCE_SECONDS, (time.monotonic() - began) * _PAUSE_PER_SECOND_ADVANCING))

    @property
    def converts(self) -> bool:
        return not (self._is_utf8 or self.is_unconverted)

    def changed_tables(self, commit: int, xid: int) -> set[int] | None:
        """The OIDs of the tables that a transaction changed; None if the server cannot tell. Stops the stream."""
        self.stop()
        try:
            with Session(self._login) as session:
                session.stop_converting()
                until = wal.format_lsn(commit + 1)
                found = session.rows(
                    _CHANGED_TABLES, self._names.slot, until, self._names.sql_publication, str(xid), may_take_long=True
                )
        except TailraceError:
            return None
        return {oid for (oids,) in found for (oid,) in struct.iter_unpack(">I", oids)}

    def close(self) -> None:
        if self._session:
            self._session.close()

    @property
    def is_stop_due(self) -> bool:
        return self._acknowledged > self._confirmed and self._next_stop.has_passed

    def acknowledge(self, offset: int, received: int) -> None:
        self._acknowledged = max(self._acknowledged, offset)
        self.send_status(received, ask=False)

    def send_status(self, received: int, *, ask: bool) -> None:
        """Report our positions to the server.

        One that is shutting down waits until `received` is the end of its log.
        """
        applied = self._acknowledged
        updates = [pgoutput.status_update(received, 0, applied, time.time(), ask=ask)]
        if applied > self._confirmed and not synchronous.is_listed(self._queries):
            updates.insert(0, pgoutput.status_update(received, applied, applied, time.time(), ask=False))
            self._confirmed = applied
        self.stream.send(*updates)

    def await_confirmation(self) -> None:
        """Return once the slot has moved to the last acknowledgement. The stream may have stopped by then."""
        if self._acknowledged > self._confirmed:
            self.stop()
            return
        for _ in polls(_CONFIRM_SECONDS):
            state = self._slot.state()
            if state is None or state.holder is None or (state.confirmed or 0) >= self._confirmed:
                return
