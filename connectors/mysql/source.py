"""A MySQL database as a source. Modules with kernels are imported on first use, as numba is slow to load."""

import hashlib
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from connectors.mysql import binlog, preflight
from connectors.mysql.binlog import Identity
from connectors.mysql.catalog import Catalog
from connectors.mysql.session import Session
from connectors.mysql.url import Address, parse_url
from connectors.source import LogReader, SourceSettings
from tailrace.changes import Blocked, ChunkMessage, ScanStart, SnapshotMessage, SourceTable, StreamStart
from tailrace.errors import TailraceError
from tailrace.positions import Position

if TYPE_CHECKING:
    from connectors.mysql.charsets import Charsets
    from connectors.mysql.scan import Scans


class MySQLSource:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._session: Session | None = None
        self._identity: Identity | None = None
        self._scans: Scans | None = None

    def check(self) -> list[TailraceError]:
        try:
            with Session(self._address) as session:
                return preflight.problems(session)
        except TailraceError as error:
            return [error]

    def start_stream(self) -> StreamStart:
        self.close()
        self._identity = None
        return StreamStart(self._server().to_json(), self.head())

    def verify_stream(self, identity: str, position: Position) -> None:
        self.close()
        self._identity = Identity.from_json(identity)
        if self._identity.gtids:
            binlog.verify_gtids(self._control(), position)
        else:
            binlog.locate(self._control(), position)

    def head(self) -> Position:
        return binlog.head(self._control(), self._server().gtids)

    def discover(self, known: Mapping[str, SourceTable]) -> list[SourceTable | Blocked]:
        return Catalog(self._control(), self._server().gtids).discover(self._settings.selects, known)

    def follow(self, tables: Sequence[SourceTable]) -> list[Blocked]:
        """The binlog carries every table."""
        return []

    def snapshot(self, tables: Sequence[SourceTable]) -> Generator[SnapshotMessage]:
        from connectors.mysql.snapshot import read_tables

        return read_tables(self._connect, self._server().gtids, tables)

    def begin_scan(self, table: SourceTable, rows: int) -> ScanStart | Blocked | None:
        return self._scanning().begin(table, rows)

    def chunk(self, table: SourceTable, after: str | None, rows: int) -> Generator[ChunkMessage]:
        yield from self._scanning().chunk(table, after, rows)

    def tail(
        self, position: Position, tables: Sequence[SourceTable], copied: Mapping[str, Position] | None = None
    ) -> LogReader:
        from connectors.mysql.reader import BinlogReader

        gtids, session = self._server().gtids, self._connect()
        try:
            return BinlogReader(
                session,
                gtids,
                self._replica_id(),
                position,
                tables,
                copied or {},
                self._charsets,
                self._connect,
                self._settings.selects,
            )
        except BaseException:
            session.close()
            raise

    def teardown(self) -> list[str]:
        """Nothing is ever made on the server."""
        return []

    def close(self) -> None:
        if self._session:
            self._session.close()
        if self._scans:
            self._scans.close()
            self._scans = None

    @cached_property
    def _address(self) -> Address:
        return parse_url(self._settings.url)

    @cached_property
    def _charsets(self) -> "Charsets":
        from connectors.mysql.charsets import Charsets

        return Charsets(self._connect)

    def _scanning(self) -> "Scans":
        from connectors.mysql.scan import Scans

        self._scans = self._scans or Scans(self._connect, self._control, self._server().gtids)
        return self._scans

    def _replica_id(self) -> int:
        """The server hangs up on a replica when another comes with its id. High, as people number theirs from 1."""
        digest = hashlib.sha256(f"{self._settings.warehouse_id}/{self._settings.name}".encode()).digest()
        return 2**31 | int.from_bytes(digest[:4])

    def _server(self) -> Identity:
        self._identity = self._identity or Identity.of(self._control())
        return self._identity

    def _control(self) -> Session:
        if not (self._session and self._session.is_open):
            self._session = self._connect()
        return self._session

    def _connect(self) -> Session:
        """Every connection is checked, since a name or a proxy can lead to another server at any time."""
        session = Session(self._address)
        try:
            if self._identity:
                self._identity.verify(session)
        except TailraceError:
            session.close()
            raise
        return session
