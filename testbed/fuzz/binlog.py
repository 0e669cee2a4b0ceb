"""Binlog events and DDL, as a real server wrote them. Lengths and checksums are made right again after each change."""

import contextlib
import copy
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np

from tailrace.base.conversions import keeps_values
from tailrace.errors import TailraceError
from tailrace.stream.messages import ChangeBatch, RowChanges, SourceTable
from tailrace.stream.positions import Position, TransactionId
from tailrace_connectors.mysql.binlog import transaction_buffer
from tailrace_connectors.mysql.binlog.ddl_handler import DdlHandler
from tailrace_connectors.mysql.binlog.decoder import Decoder
from tailrace_connectors.mysql.binlog.table_filter import TableFilter
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.client.url import parse_url
from tailrace_connectors.mysql.client.wire import Buffer
from tailrace_connectors.mysql.events import bodies
from tailrace_connectors.mysql.events.bodies import QueryEvent
from tailrace_connectors.mysql.rows.charsets import Charsets
from tailrace_connectors.mysql.schema.tokens import ANSI_QUOTES, MARIADB, NO_BACKSLASH_ESCAPES
from tailrace_connectors.mysql.server import positions
from tailrace_connectors.mysql.source import MySQLSource
from tailrace_connectors.source import SourceSettings
from testbed.fuzz import mutations
from testbed.fuzz.target import Bench, Target, require_valid

_DATABASE = "tailrace_fuzz"
"""Events hold its name, so they replay only under the same one."""
_TABLES = (
    "CREATE TABLE t (id INT PRIMARY KEY, u BIGINT UNSIGNED, f FLOAT, d DECIMAL(12,2), wide DECIMAL(50,5), b BIT(9),"
    " y YEAR, day DATE, at DATETIME(3), ts TIMESTAMP(6) NULL, clock TIME(2), c CHAR(3) CHARSET latin1, v VARCHAR(300),"
    " w TEXT CHARSET utf16, raw BINARY(4), e ENUM('a','b'), s SET('x','y'), j JSON, g POINT, mid DECIMAL(30,4))",
    "CREATE TABLE parent (id INT PRIMARY KEY, name VARCHAR(9))",
    "CREATE TABLE child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE"
    " ON UPDATE CASCADE)",
)
_INSERT = (
    "REPLACE INTO t VALUES (1, 2, 1.5, -3.25, 1e40, 257, 2024, '2024-02-29', '2024-02-29 01:02:03.5', '2024-01-01',"
    """ '-12:00:01.5', 'é', 'text', '漢', 'ab', 'b', 'x,y', '{"a": [1, "long enough", null]}', POINT(1, 2), 7.5)"""
)
_PARTIAL = "SET binlog_row_image = MINIMAL, binlog_row_value_options = PARTIAL_JSON"
_SESSIONS = (
    (_INSERT, "INSERT INTO t (id) VALUES (2)"),
    ("BEGIN", "UPDATE t SET v = 'new'", "DELETE FROM t WHERE id = 2", "COMMIT"),
    (_PARTIAL, "UPDATE t SET j = JSON_REPLACE(j, '$.a[1]', 'short')"),
    ("SET binlog_row_value_options = PARTIAL_JSON", "UPDATE t SET j = JSON_REMOVE(j, '$.a[0]')"),
    ("SET binlog_transaction_compression = ON", _INSERT),
    ("INSERT INTO parent VALUES (1, 'a')", "UPDATE parent SET id = 2", "DELETE FROM parent"),
    ("XA START 'x'", "DELETE FROM t", "XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'"),
    ("SET gtid_next = 'AUTOMATIC:tag'", "TRUNCATE t", "ALTER TABLE t COMMENT 'é'"),
)
_STATEMENTS = (
    "ALTER TABLE t ADD COLUMN n DECIMAL(10,2) UNSIGNED NULL DEFAULT NULL COMMENT 'c' AFTER id, DROP COLUMN g",
    "ALTER TABLE t MODIFY v VARCHAR(400) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL FIRST, ALGORITHM = COPY",
    "ALTER TABLE `t` CHANGE e mood ENUM('a','b','c'), RENAME COLUMN y TO year, MODIFY d DECIMAL(20,4)",
    "ALTER TABLE t MODIFY at DATETIME(6), MODIFY b BIT(12), MODIFY f DOUBLE,"
    " MODIFY s SET('x','y','z'), MODIFY c CHAR(9)",
    "ALTER TABLE t ADD (a1 FLOAT(30), a2 TEXT(100), a3 BLOB(70000), a4 TIME(3), a5 BINARY(2), a6 INT(4) ZEROFILL)",
    "ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4, ADD UNIQUE KEY k (v(10)), ALTER COLUMN u SET DEFAULT 1",
    "ALTER TABLE t ADD z INT GENERATED ALWAYS AS (id + 1) VIRTUAL PARTITION BY HASH (id) PARTITIONS 2",
    "ALTER TABLE child DROP FOREIGN KEY k, RENAME TO other",
    "RENAME TABLE t TO old, parent TO t",
    "CREATE TABLE IF NOT EXISTS n (id INT REFERENCES t (id))",
    "DROP TABLE IF EXISTS t, child",
    "DROP INDEX k ON t",
    "TRUNCATE TABLE t",
    "UPDATE t SET v = CONCAT('a', (SELECT name FROM parent)) WHERE id = 1",
)
_ODD_WORDS = ("/*!50100", "*/", "/*", "'", "`", '"', "\\", "0", "65", "4294967296", "9" * 5000, "²", "''", "-", ".")


class _Recorded(Target):
    refusals: tuple[type[Exception], ...] = (TailraceError, ValueError, IndexError, OverflowError)

    def __init__(self, bench: Bench) -> None:
        with Session(parse_url(bench.urls["mysql"])) as session:
            session.rows(f"DROP DATABASE IF EXISTS {_DATABASE}")
            session.rows(f"CREATE DATABASE {_DATABASE}")
        url = f"{bench.urls['mysql'].rpartition('/')[0]}/{_DATABASE}"
        self._address = parse_url(url)
        self._charsets = Charsets(self._connect)
        with self._connect() as session:
            for statement in (f"USE {_DATABASE}", *_TABLES):
                session.rows(statement)
        with contextlib.closing(MySQLSource(SourceSettings("shop", url, lambda _: True, "fuzz"))) as source:
            source.start_stream()
            self._tables = {table.name: table for table in source.discover({}) if isinstance(table, SourceTable)}
        with self._connect() as session:
            self._first_ddl_handler = DdlHandler(
                session, self._tables.values(), {}, self._charsets, self._connect, lambda _: True
            )

    def _connect(self) -> Session:
        return Session(self._address)

    def _ddl_handler(self) -> DdlHandler:
        """One that has seen no input, without asking the server again."""
        ddl_handler = copy.copy(self._first_ddl_handler)
        keys = self._first_ddl_handler.table_filter.foreign_keys
        columns = self._first_ddl_handler._catalog_snapshot.parent_columns
        ddl_handler.table_filter = TableFilter(
            _DATABASE, self._tables.values(), keys, columns, self._charsets, is_mariadb=False
        )
        ddl_handler._diverged = set()
        return ddl_handler


class Binlog(_Recorded):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        # Numba never frees the arguments of a kernel that raises, and here thousands do.
        transaction_buffer._FIRST_SIZE = 1024
        self.samples = [list(self._record(statements)) for statements in _SESSIONS]

    def mutated(self, sample: list[bytes], dice: Random) -> list[bytes]:
        def changed(event: bytes) -> bytes:
            if dice.random() < 0.05:
                return event[: bodies.TYPE_AT] + bytes([dice.randrange(44)]) + event[bodies.TYPE_AT + 1 :]
            return event[: bodies.HEADER] + mutations.of_bytes(event[bodies.HEADER :], dice)

        return mutations.of_items(sample, dice, changed)

    def run(self, given: list[bytes]) -> None:
        decoder = Decoder(self._ddl_handler(), Position(), gtids=True)
        data = b"".join(map(_with_checksum, given))
        ends = np.cumsum([0, *(len(event) + 4 for event in given)])
        messages = [*decoder.feed(Buffer.of(data), np.column_stack((ends[:-1], ends[1:]))), decoder.flush()]
        for event in (event for message in messages if isinstance(message, ChangeBatch) for event in message.events):
            if isinstance(event, RowChanges):
                assert event.rows.schema == self._tables[event.table].schema
                assert len(event.rows) == len(event.operations) == len(event.transactions)
                require_valid(event.rows)

    def _record(self, statements: tuple[str, ...]) -> Iterator[bytes]:
        """Without their checksums."""
        with self._connect() as session:
            file, start, *_ = positions.status(session)
            for statement in (f"USE {_DATABASE}", *statements):
                session.rows(statement)
            data = Path(session.value("SELECT @@log_bin_basename")).with_name(file).read_bytes()[start:]
        while data:
            (length,) = struct.unpack_from("<I", data, bodies.LENGTH_AT)
            yield data[: length - 4]
            data = data[length:]


class Ddl(_Recorded):
    """A statement that is not understood leads to a re-read, so none may be refused."""

    refusals = ()

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.samples = [(statement, 0) for statement in _STATEMENTS]
        self._vocabulary = [*mutations.words_of(" ".join(_STATEMENTS)), *_ODD_WORDS * 3]

    def mutated(self, sample: tuple[str, int], dice: Random) -> tuple[str, int]:
        mode = dice.choice((0, 0, 0, ANSI_QUOTES, NO_BACKSLASH_ESCAPES, MARIADB))
        return mutations.of_statement(sample[0], dice, self._vocabulary), mode

    def run(self, given: tuple[str, int]) -> None:
        query = QueryEvent(_DATABASE, given[0].encode(), given[1], None, failed=False)
        for change in self._ddl_handler().outcome(query, TransactionId("fuzz", 1), is_certain=True).schema_changes:
            old = change.earlier.schema
            new = change.table.schema
            assert len(set(new.names)) == len(new)
            assert all(keeps_values(old.field(was).type, new.field(name).type) for name, was in change.columns.items())
            assert tuple(change.columns[name] for name in change.table.key) == change.earlier.key


def _with_checksum(bare: bytes) -> bytes:
    event = bytearray(bare)
    struct.pack_into("<I", event, bodies.LENGTH_AT, len(event) + 4)
    return bytes(event) + struct.pack("<I", zlib.crc32(event))
