"""A MySQL or MariaDB database as a source. Modules with kernels are imported on first use, as numba loads slowly."""

import hashlib
import logging
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.errors import TailraceError
from tailrace.stream.messages import (
    Blocked,
    ChunkMessage,
    IncrementalStart,
    SnapshotMessage,
    SourceTable,
    StreamStart,
    WholeTable,
)
from tailrace.stream.positions import Position
from tailrace_connectors.mysql.binlog.restores import RestoreWatch, marked_if_restoring, require_restore_ended
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.schema.catalog import open_memory_tables
from tailrace_connectors.mysql.schema.catalog_cache import CatalogCache
from tailrace_connectors.mysql.schema.discovery import Discovery
from tailrace_connectors.mysql.server import load, positions, preflight, server_identity
from tailrace_connectors.mysql.server.followed_server import FollowedServer
from tailrace_connectors.mysql.server.retention import retention_of
from tailrace_connectors.mysql.server.server_identity import Identity
from tailrace_connectors.source import BinlogRetention, LogReader, PassedOver, SourceSettings

if TYPE_CHECKING:
    from tailrace_connectors.mysql.ddl.catalog_snapshot import CatalogSnapshot
    from tailrace_connectors.mysql.rows.charsets import Charsets
    from tailrace_connectors.mysql.snapshot.incremental import ChunkReader

logger = logging.getLogger(__name__)

_NOTHING_MATCHES = "%s: `databases` matches no database with a selected table that %s may read."


class MySQLSource:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._server = FollowedServer(settings, self._forget_server)
        self._chunk_reader: ChunkReader | None = None
        self._had_stream = False
        self._has_discovered = False
        self._has_looked_at_retention = False
        self._restores: RestoreWatch | None = None
        self._discoveries: CatalogCache[Discovery] = CatalogCache()
        self._catalog_snapshots: CatalogCache[CatalogSnapshot] = CatalogCache()

    def check(self) -> list[TailraceError]:
        try:
            self._server.begin_attempt()
            return self._server.problems()
        except TailraceError as error:
            return [error]

    def start_stream(self) -> StreamStart:
        found = self._server.reconnect()
        file = positions.status(self._server.control())[0]
        identity = replace(
            found, first_file=file, first_file_time=server_identity.file_time(self._server.connect(), file)
        )
        if self._had_stream and self._has_gtid_purged():
            identity = marked_if_restoring(self._server.control(), identity)
        self._watch_for_restores(identity)
        return StreamStart(identity.to_json(), self.head())

    def verify_stream(self, identity: str, position: Position) -> None:
        """Run the failover checks, in the order that `server_identity` explains."""
        stream = Identity.from_json(identity)
        self._server.begin_attempt()
        self._server.pick_host(lambda: self._verify(stream, position))

    def head(self) -> Position:
        return positions.head(self._server.control())

    def discover(self, known: Mapping[str, SourceTable]) -> list[SourceTable | Blocked]:
        if self._restores:
            self._restores.sample(self._server.control(), known.keys())
        session = self._server.control()
        preflight.enter_database(session)
        discovery = self._discoveries.get(
            session, lambda: Discovery(session, self._settings.selects, known), lambda kept: kept.serves(known)
        )
        found = discovery.result(known)
        if session.address.databases and not (found or self._has_discovered):
            logger.warning(_NOTHING_MATCHES, self._settings.name, session.account())
        self._has_discovered = True
        return found

    def follow(self, tables: Sequence[SourceTable]) -> list[Blocked]:
        """Do nothing, as the binlog carries every table."""
        return []

    def snapshot(self, tables: Sequence[SourceTable]) -> Generator[SnapshotMessage]:
        from tailrace_connectors.mysql.snapshot.blocking import read_tables

        return read_tables(self._server.connect, tables, self._before_snapshot)

    def snapshot_part(self, table: SourceTable) -> Generator[SnapshotMessage]:
        from tailrace_connectors.mysql.snapshot.blocking import read_stale_part

        return read_stale_part(self._server.connect, table)

    def is_busy(self, seconds: float) -> bool:
        return load.is_busy(self._server.control(), seconds)

    def begin_incremental_snapshot(self, table: SourceTable, rows: int) -> IncrementalStart | Blocked | None:
        return self._chunks().begin(self._before_snapshot(table), rows)

    def chunk(self, table: SourceTable, after: str | None, rows: int) -> Generator[ChunkMessage]:
        yield from self._chunks().chunk(table, after, rows)

    def split_chunk(
        self, table: SourceTable, after: str | None, rows: int, connections: int
    ) -> Generator[ChunkMessage]:
        yield from self._chunks().chunk(table, after, rows, connections)

    def rows_by_key(self, table: SourceTable, keys: pa.RecordBatch, size: int) -> list[pa.RecordBatch] | None:
        return self._chunks().rows_by_key(table, keys, size)

    def small_tables(
        self, tables: Sequence[SourceTable], rows: int, connections: int
    ) -> Generator[WholeTable | PassedOver]:
        from tailrace_connectors.mysql.snapshot.small_tables import read_small_tables

        return read_small_tables(self._server.connect, tables, rows, connections, self._before_snapshot)

    def release_connections(self) -> None:
        if self._chunk_reader:
            self._chunk_reader.readers.close()

    def tail(
        self, position: Position, tables: Sequence[SourceTable], copied: Mapping[str, Position] | None = None
    ) -> LogReader:
        from tailrace_connectors.mysql.binlog.ddl_handler import DdlHandler
        from tailrace_connectors.mysql.binlog.links import parents_of
        from tailrace_connectors.mysql.binlog.reader import BinlogReader
        from tailrace_connectors.mysql.ddl.catalog_snapshot import CatalogSnapshot

        session = self._server.connect()
        try:
            self._warn_of_retention(session)
            if session.has_gtids:  # A table's copy can be ahead of the stream, and of a server that took over.
                server_identity.require_transactions(session, reduce(or_, (copied or {}).values(), position))
            parents = parents_of(tables)
            catalog = self._catalog_snapshots.get(
                session, lambda: CatalogSnapshot.load(session, parents), lambda kept: kept.covers(parents)
            )
            ddl_handler = DdlHandler(
                session,
                tables,
                copied or {},
                self._charsets,
                self._server.connect,
                self._settings.selects,
                catalog,
                self._note_ddl,
            )
            ddl_handler.table_filter.groups.allowed = self._settings.groups
            return BinlogReader(
                session, self._replica_id(), position, ddl_handler, self._server.control, self._restores
            )
        except BaseException:
            session.close()
            raise

    def retention(self) -> BinlogRetention:
        return retention_of(self._server.control())

    def teardown(self, identity: str | None = None) -> list[str]:
        """Nothing is ever made on the server."""
        return []

    def close(self) -> None:
        self._server.close()

    def _warn_of_retention(self, session: Session) -> None:
        if not self._has_looked_at_retention and (problem := retention_of(session).problem):
            logger.warning("%s: %s %s", self._settings.name, problem.cause, problem.remedy)
        self._has_looked_at_retention = True

    def _verify(self, stream: Identity, position: Position) -> None:
        found = self._server.reconnect()
        session = self._server.control()
        self._had_stream = True
        server_identity.require_kinship(session, stream, found, position)
        if session.is_mariadb and stream.address not in map(str, self._server.hosts):
            server_identity.require_same_address(self._server.connect, stream, found)
        if stream.gtids and found.gtids:
            server_identity.require_transactions(session, position)
        is_first_server = found.server_uuid == stream.server_uuid
        if (
            is_first_server
            and stream.first_file_time
            and server_identity.was_reset(session, self._server.connect, stream)
        ):
            raise server_identity.reset_failure(session, stream, position)
        if found.gtids != stream.gtids:
            raise positions.mode_changed(gtids=found.gtids)
        if stream.gtids:
            server_identity.require_log_after(session, position)
        else:
            positions.locate(session, position)
        if is_first_server:
            require_restore_ended(session, self._settings.selects, stream)
        self._watch_for_restores(stream)
        open_memory_tables(session, self._settings.selects)

    def _has_gtid_purged(self) -> bool:
        return self._server.control().has_gtids and not self._server.control().is_mariadb

    def _watch_for_restores(self, stream: Identity) -> None:
        is_needed = self._has_gtid_purged()
        self._restores = RestoreWatch(self._server.control(), self._settings.selects, stream) if is_needed else None

    def _before_snapshot(self, table: SourceTable) -> SourceTable:
        if self._restores:
            self._restores.note_snapshot(table.name)
        return table

    def _note_ddl(self, *_: object) -> None:
        self._discoveries.note_statement()
        self._catalog_snapshots.note_statement()

    def _forget_server(self) -> None:
        self._discoveries.clear()
        self._catalog_snapshots.clear()
        if self._chunk_reader:
            self._chunk_reader.close()
            self._chunk_reader = None

    @cached_property
    def _charsets(self) -> "Charsets":
        from tailrace_connectors.mysql.rows.charsets import Charsets

        return Charsets(self._server.connect)

    def _chunks(self) -> "ChunkReader":
        from tailrace_connectors.mysql.snapshot.incremental import ChunkReader

        self._chunk_reader = self._chunk_reader or ChunkReader(self._server.connect, self._server.control)
        return self._chunk_reader

    def _replica_id(self) -> int:
        """Derive a stable id, as the server hangs up on a replica whose id another takes.

        Real replicas have low ids.
        """
        digest = hashlib.sha256(f"{self._settings.warehouse_id}/{self._settings.name}".encode()).digest()
        return 2**31 | int.from_bytes(digest[:4])
