"""The binlog as a stream of batches."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from connectors.mysql import binlog
from connectors.mysql.charsets import Charsets
from connectors.mysql.decoder import Decoder
from connectors.mysql.dump import Dump
from connectors.mysql.foreign_keys import ForeignKeys
from connectors.mysql.session import Session
from connectors.mysql.watchlist import Watchlist
from tailrace.changes import ChangeBatch, SourceTable
from tailrace.errors import SourceUnreachable, TailraceError, UnreadableLog
from tailrace.positions import Position

_LINGER_SECONDS = 0.02
"""How long to wait for more when there is something to hand out."""


class BinlogReader:
    def __init__(
        self,
        session: Session,
        gtids: bool,
        replica_id: int,
        position: Position,
        tables: Sequence[SourceTable],
        copied: Mapping[str, Position],
        charsets: Charsets,
        connect: Callable[[], Session],
        selects: Callable[[str], bool],
    ) -> None:
        watchlist = Watchlist(session.address.database, tables, ForeignKeys.load(session), charsets)
        self._decoder = Decoder(watchlist, charsets, gtids, position)
        self._backlog = self._decoder.backlog
        now = float(session.value("SELECT UNIX_TIMESTAMP(NOW(6))"))
        self._clock_offset = now - time.monotonic()
        self._head_at_start = binlog.head(session, gtids)
        self._timestamp = now if position.includes(self._head_at_start) else None
        self._dump = Dump(session, gtids, replica_id, position)
        self._feeding: Iterator[None] | None = None
        self._failure: TailraceError | None = None

    def read(self, timeout: float) -> ChangeBatch:
        if self._failure:
            raise self._failure
        try:
            self._gather(time.monotonic() + timeout)
            self._timestamp = max(self._timestamp or 0, int(self._backlog.state["committed_micros"]) / 1e6) or None
            return self._backlog.take(self._timestamp)
        except TailraceError as error:
            self._failure = error
        except (ValueError, IndexError, OverflowError) as error:
            # Libraries' subclasses of ValueError may quote a row.
            why = str(error) if type(error) is ValueError else "an event is damaged"
            self._failure = UnreadableLog(f"Cannot read the binlog near {self._place()}: {why}.")
        self._dump.close()
        raise self._failure

    def acknowledge(self, position: Position) -> None:
        """MySQL keeps binlogs by age, and waits for a reader for as long as the session's net_write_timeout."""

    def close(self) -> None:
        self._failure = self._failure or SourceUnreachable("The binlog reader is closed.")
        self._dump.close()

    def _gather(self, deadline: float) -> None:
        backlog, packets = self._backlog, self._dump.packets
        while not backlog.is_full:
            if self._feeding is None:
                waiting = deadline - time.monotonic()
                bounds = self._dump.receive(min(waiting, _LINGER_SECONDS) if backlog.has_news else waiting)
                self._feeding = self._decoder.feed(packets.buffer, bounds)
            for _ in self._feeding:
                if backlog.is_full:
                    return
            self._feeding = None
            if packets.drained:
                self._note_heartbeat()
            if (packets.drained and backlog.has_news) or time.monotonic() >= deadline:
                return

    def _note_heartbeat(self) -> None:
        """A heartbeat means that the server has nothing more, except while it passes over what we already have."""
        if self._decoder.ended_on_heartbeat and self._backlog.position().includes(self._head_at_start):
            self._timestamp = max(self._timestamp or 0, time.monotonic() + self._clock_offset)
        self._decoder.ended_on_heartbeat = False

    def _place(self) -> str:
        file, offset = binlog.file_and_offset(int(self._backlog.state["offset"]))
        return f"offset {offset} of file {file}"
