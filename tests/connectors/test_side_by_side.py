"""First snapshots over several connections: a chunk in ranges, and small tables in groups."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.errors import SourceUnreachable
from tailrace.stream.messages import ChunkEnd, WholeTable
from tailrace_connectors.mysql.snapshot import incremental as mysql_chunks
from tailrace_connectors.mysql.snapshot import ranges as mysql_ranges
from tailrace_connectors.mysql.source import MySQLSource
from tailrace_connectors.postgres.snapshot import incremental as postgres_chunks
from tailrace_connectors.postgres.snapshot import small_tables as postgres_small
from tailrace_connectors.postgres.source import PostgresSource
from tailrace_connectors.readers import Readers
from tailrace_connectors.source import PassedOver, SourceSettings
from testbed.compare import rows_of
from testbed.relays.tcp import TcpRelay
from testbed.servers.base import eventually
from tests.connectors.mysql import test_incremental_snapshot as mysql_keys
from tests.connectors.postgres import test_incremental_snapshot as postgres_keys


@pytest.fixture
def relay(database):
    with TcpRelay(database.server.port) as opened:
        yield opened


@pytest.fixture
def source(database, relay):
    connector = PostgresSource if database.kind == "postgres" else MySQLSource
    settings = SourceSettings("shop", relay.relayed(database.url), lambda _: True, "0" * 32)
    with contextlib.closing(connector(settings)) as opened:
        yield opened


def followed(source):
    source.start_stream()
    tables = source.discover({})
    assert source.follow(tables) == []
    return tables


def filled(name, rows, key="PRIMARY KEY"):
    values = ", ".join(f"({number}, '{name}')" for number in range(rows))
    return f"CREATE TABLE {name} (id INT {key}, v TEXT)", f"INSERT INTO {name} VALUES {values}"


def chunks(source, table, rows, connections):
    """Return the rows of each chunk."""
    table = source.begin_incremental_snapshot(table, rows).table
    found = []
    cursor = None
    while not found or cursor:
        *parts, end = source.split_chunk(table, cursor, rows, connections)
        assert isinstance(end, ChunkEnd), end
        found.append([repr(row) for part in parts for row in rows_of(part.rows)])
        cursor = end.cursor
    return found


def joined(found):
    return [row for chunk in found for row in chunk]


def assert_ranges_join_up(source, table, rows):
    alone = chunks(source, table, rows, 1)
    together = chunks(source, table, rows, 3)
    assert joined(together) == joined(alone), table.name
    assert len(together) < len(alone), table.name


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_ranges_of_every_kind_of_postgres_key_join_up(database, source):
    keys = postgres_keys.KEYS.items()
    database.execute(
        postgres_keys.TYPES,
        *(f'CREATE TABLE "{name}" ({columns})' for name, (columns, _) in keys),
        postgres_keys.AFTER_CREATION,
        *(f'INSERT INTO "{name}" SELECT {row} FROM generate_series(1, 40) n' for name, (_, row) in keys),
    )
    for table in followed(source):
        assert_ranges_join_up(source, table, 7)


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
@pytest.mark.parametrize("direction", ["ASC", "DESC"])
@pytest.mark.long
def test_ranges_of_every_kind_of_mysql_key_join_up(database, source, direction):
    statements = ["SET sql_mode = 'ALLOW_INVALID_DATES'"]
    for number, (declared, values) in enumerate(mysql_keys.KEYS.items()):
        rows = ", ".join(f"({value}, {n})" for value in values for n in range(7))
        statements.append(f"CREATE TABLE t{number} (k {declared}, n INT, PRIMARY KEY (k {direction}, n))")
        statements.append(f"INSERT IGNORE INTO t{number} VALUES {rows}")
    database.execute(*statements)
    for table in followed(source):
        assert_ranges_join_up(source, table, 6)


def test_a_range_that_is_cut_off_leaves_no_gap(database, source, monkeypatch):
    database.execute(*filled("t", 300), *["ALTER TABLE t MODIFY v LONGTEXT"] * (database.kind == "mysql"))
    database.execute("UPDATE t SET v = repeat('x', 300000) WHERE id BETWEEN 30 AND 79")
    for module in (mysql_chunks, postgres_chunks):
        monkeypatch.setattr(module, "CHUNK_BYTES", 2**20)
    (table,) = followed(source)
    found = chunks(source, table, 70, 4)
    assert [row.partition(",")[0] for row in joined(found)] == [f"({number}" for number in range(300)]
    assert len(found[0]) < 66


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_rows_that_overfill_a_range_after_it_was_laid_out_leave_no_gap(database, source, monkeypatch):
    database.execute(*filled("t", 100), "UPDATE t SET id = id * 100 ORDER BY id DESC")
    select = mysql_ranges.RangeReader._select

    def insert_and_select(reader, session, bounds):
        if bounds.after is None:
            database.execute("INSERT INTO t VALUES " + ", ".join(f"({number}, '')" for number in range(1, 9)))
        return select(reader, session, bounds)

    monkeypatch.setattr(mysql_ranges.RangeReader, "_select", insert_and_select)
    found = chunks(source, *followed(source), 20, 3)
    assert (len(found[0]), len(set(joined(found))), len(joined(found))) == (20, 108, 108)


def small_tables(source, tables, rows=10):
    """Return each table's number of rows, or None if it was passed over."""
    found = {}
    while unread := [table for table in tables if table.name not in found]:
        for it in source.small_tables(unread, rows, 3):
            is_whole = isinstance(it, WholeTable)
            found[it.end.table if is_whole else it.table] = (
                sum(len(part.rows) for part in it.rows) if is_whole else None
            )
    return found


@pytest.mark.parametrize("database", ["mysql", "mysql-8.0-offsets", "mariadb", "postgres"], indirect=True)
def test_only_a_table_that_is_not_small_is_passed_over(database, source):
    database.execute(*filled("a", 10), *filled("b", 11), *filled("keyless", 3, ""), *filled("empty_one", 1))
    database.execute(
        "DELETE FROM empty_one", *["ALTER TABLE keyless REPLICA IDENTITY FULL"] * (database.kind == "postgres")
    )
    assert small_tables(source, followed(source)) == {"a": 10, "b": None, "keyless": 3, "empty_one": 0}


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_locked_table_is_passed_over(database, source):
    database.execute(*filled("a", 1), *filled("b", 2), *filled("c", 3))
    tables = followed(source)
    with database.connect() as other:
        other.cursor().execute("LOCK TABLES b WRITE")
        assert small_tables(source, tables) == {"a": 1, "b": None, "c": 3}


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize("change", ["TRUNCATE b", "ALTER TABLE b ALTER id TYPE bigint", "DROP TABLE b"])
def test_a_table_that_changes_after_the_database_snapshot_is_passed_over(database, source, monkeypatch, change):
    database.execute(*filled("a", 1), *filled("b", 2), *filled("c", 3))
    in_groups = postgres_small.in_groups

    def change_and_group(sizes, *_):
        database.execute(change)
        return in_groups(sizes, 1)

    monkeypatch.setattr(postgres_small, "in_groups", change_and_group)
    assert small_tables(source, followed(source)) == {"a": 1, "b": None, "c": 3}


def partitioned(name, partitions):
    yield f"CREATE TABLE {name} (id int PRIMARY KEY) PARTITION BY HASH (id)"
    for n in range(partitions):
        yield f"CREATE TABLE {name}_{n} PARTITION OF {name} FOR VALUES WITH (MODULUS {partitions}, REMAINDER {n})"


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_group_locks_few_partitions(database, source, monkeypatch):
    database.execute(*partitioned("a", 30), *partitioned("b", 20), *partitioned("c", 30), *partitioned("d", 51))
    copy = postgres_small._copy
    locked = []

    def copy_and_count(session, *arguments):
        parts = copy(session, *arguments)
        held = "SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()"
        locked.extend(
            *session.rows(f"SELECT count(*) FROM pg_class WHERE relispartition AND relkind = 'r' AND oid IN ({held})")
        )
        return parts

    monkeypatch.setattr(postgres_small, "_copy", copy_and_count)
    found = list(source.small_tables(followed(source), 10, 1))
    assert ([it for it in found if isinstance(it, PassedOver)], locked) == ([PassedOver("d")], [30, 50, 30])


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_table_of_many_partitions_is_read_over_fewer_connections(database, source, monkeypatch):
    database.execute(*partitioned("t", 5), "INSERT INTO t SELECT generate_series(1, 45)")
    monkeypatch.setattr(postgres_chunks, "_MOST_LOCKED_PARTITIONS", 10)
    assert list(map(len, chunks(source, *followed(source), 10, 4))) == [20, 20, 5]


def test_a_further_small_table_costs_about_one_round_trip(database, source, relay):
    database.execute(*(statement for number in range(66) for statement in filled(f"t{number}", 1)))
    tables = followed(source)
    trips = []
    for count in (6, 66):
        before = relay.round_trips
        assert not any(isinstance(it, PassedOver) for it in source.small_tables(tables[:count], 1000, 3))
        trips.append(relay.round_trips - before)
    assert trips[1] - trips[0] <= 1.5 * 60


class Connection:
    def __init__(self, server):
        self.server = server
        server.append(self)

    def close(self):
        self.server.remove(self)


@pytest.mark.parametrize(("limit", "taken"), [(0, 0), (1, 0), (3, 2), (4, 3), (9, 3)])
def test_readers_leave_a_connection_free_and_ask_only_once(limit, taken):
    server = []
    tickets = iter(range(4))

    def connect():
        if next(tickets) >= limit:
            raise SourceUnreachable("Too many connections.")
        return Connection(server)

    readers = Readers(connect, server.__contains__)
    assert [len(readers.take(3)), len(readers.take(3)), len(server)] == [taken] * 3
    readers.close()
    assert server == []


@pytest.mark.parametrize("database", ["mysql", "mysql-8.0-offsets"], indirect=True)
def test_locking_small_tables_deadlocks_no_transaction_of_the_application(database, source):
    database.execute(*filled("a", 1, ""), *filled("b", 1, ""))
    tables = followed(source)
    waiting = "SELECT 1 FROM information_schema.processlist WHERE state = 'Waiting for table metadata lock'"
    with database.connect() as application, ThreadPoolExecutor() as pool:
        cursor = application.cursor()
        cursor.execute("BEGIN")
        cursor.execute("INSERT INTO b VALUES (1, '')")
        found = pool.submit(list, source.small_tables(tables, 10, 1))
        eventually(lambda: found.done() or database.execute(waiting))
        cursor.execute("INSERT INTO a VALUES (1, '')")
        cursor.execute("COMMIT")
        assert len(found.result()) == 2
