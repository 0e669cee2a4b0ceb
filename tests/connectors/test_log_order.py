"""Each change in the stream has its transaction's commit time and name, and its place in the log's order."""

import json
import random
import time
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np
import pytest

from tailrace.config.file import load_config
from tailrace.stream.messages import (
    DELETE,
    INSERT,
    UPDATE,
    UPDATE_BEFORE,
    Cascade,
    ChangeBatch,
    ChunkEnd,
    Message,
    Resume,
    SchemaChange,
    SnapshotStart,
    Truncate,
    WholeTable,
)
from tailrace.stream.source_commits import SourceCommits
from tailrace_connectors.source import BATCH_BYTES
from tailrace_pipeline.capture.sources import open_source
from tailrace_pipeline.transport.kafka import codec
from testbed.product import Product
from testbed.servers.base import eventually
from tests.connectors.debezium.topics import Mirrored, Topic

TABLES = [f"CREATE TABLE {name} (id INT PRIMARY KEY, v TEXT, secret INT)" for name in "ab"]
BINLOGS = ["mysql", "mysql-8.0-offsets", "mariadb"]
on_all = pytest.mark.parametrize("database", [*BINLOGS, "postgres"], indirect=True)


class Change(NamedTuple):
    sequence: int
    what: tuple
    time: int | None
    transaction: str | None


class Stream:
    """Reads a source as the capture does, and passes each message through Kafka's codec."""

    def __init__(self, source):
        self.source = source
        self.position = source.start_stream().position
        found = source.discover({})
        source.follow(found)
        self.starts = [it for it in source.snapshot(found) if isinstance(it, SnapshotStart | Resume)]
        self.tables = [start.table for start in self.starts]

    def messages(self, position=None, timeout=0.1):
        position = position or self.position
        head = self.source.head()
        found = []
        with closing(self.source.tail(position, self.tables)) as reader:
            deadline = time.monotonic() + 120
            while not position.includes(head):
                assert time.monotonic() < deadline
                found.append(codec.decode(codec.encode(reader.read(timeout)), Message))
                if isinstance(found[-1], ChangeBatch):
                    position = found[-1].position or position
        self.position = position
        return found

    def changes(self):
        return changes_in(self.messages())


def changes_in(messages):
    found = []
    first = 0
    for batch in (it for it in messages if isinstance(it, ChangeBatch) and it.commits):
        for event in batch.events:
            if isinstance(event, Truncate):
                sequence, kinds = np.array([event.sequence]), [(event.table, "truncate")]
            elif isinstance(event, Cascade):
                sequence, kinds = event.sequence, [(event.table, "cascade")] * len(event.old)
            else:
                pairs = zip(event.operations.tolist(), event.rows["id"].to_pylist(), strict=True)
                sequence, kinds = event.sequence, [(event.table, *pair) for pair in pairs]
            assert 0 <= sequence[0] <= sequence[-1] < batch.commits.end
            times = batch.commits.times_of(sequence).cast("int64").to_pylist()
            found += map(Change, first + sequence, kinds, times, batch.commits.transactions_of(sequence).to_pylist())
        first += batch.commits.end
    return sorted(found, key=lambda change: (change.sequence, change.what[1] == "cascade"))


@pytest.fixture
def follow(tmp_path):
    with ExitStack() as stack:

        def follow(product):
            return Stream(stack.enter_context(closing(open_source(load_config(product.config), "shop", "0" * 32))))

        yield follow


@pytest.fixture
def stream(database, follow, tmp_path):
    database.execute(*TABLES)
    return follow(Product(tmp_path, database, extra='[sources.shop.table.a]\nexclude_columns = ["secret"]\n'))


def now():
    return time.time_ns() // 1000


def timed(database, *statements):
    """Return the range of times in which the server may say that the statements were committed."""
    first = now()
    database.execute(*statements)
    return range(first - first % 10**6 if is_mariadb(database) else first, now() + 1)


def is_mariadb(database):
    return "MariaDB" in database.execute("SELECT version()")[0][0]


@on_all
def test_changes_are_in_order_across_tables_with_their_transactions(database, stream):
    first = ["INSERT INTO b VALUES (1, 'x', 0), (2, 'x', 0)", "INSERT INTO a VALUES (3, 'x', 0)"]
    first += ["UPDATE b SET id = 4 WHERE id = 1", "DELETE FROM a"]
    transactions = [["BEGIN", *first, "COMMIT"], ["TRUNCATE b"], ["TRUNCATE a"], ["INSERT INTO b VALUES (5, 'x', 0)"]]
    times = [timed(database, *statements) for statements in transactions]
    changes = stream.changes()
    assert [change.what for change in changes] == [
        *[("b", INSERT, 1), ("b", INSERT, 2), ("a", INSERT, 3), ("b", UPDATE_BEFORE, 1), ("b", UPDATE, 4)],
        *[("a", DELETE, 3), ("b", "truncate"), ("a", "truncate"), ("b", INSERT, 5)],
    ]
    assert len({change.sequence for change in changes}) == len(changes)
    assert len({change[2:] for change in changes[:6]}) == 1
    assert len({change.transaction for change in changes}) == 4
    assert all(change.time in period for change, period in zip(changes[5:], times, strict=True))


@on_all
def test_a_transaction_is_named_as_the_server_names_it(database, stream, request):
    insert = "INSERT INTO a VALUES (1, 'x', 0)"
    match request.node.callspec.params["database"]:
        case "mysql":
            before = database.execute("SELECT @@gtid_executed")[0][0]
            names = database.execute(insert, f"SELECT GTID_SUBTRACT(@@gtid_executed, '{before}')")[0]
        case "mariadb":
            names = database.execute(insert, "SELECT @@last_gtid")[0]
        case "postgres":
            before = database.execute("SELECT pg_current_wal_insert_lsn()::text")[0][0]
            span = f"generate_series(0, (pg_current_wal_insert_lsn() - '{before}')::int - 1)"
            names = [lsn for (lsn,) in database.execute(insert, f"SELECT ('{before}'::pg_lsn + n)::text FROM {span} n")]
        case _:
            names = ["{}:{}".format(*database.execute("FLUSH BINARY LOGS", "SHOW MASTER STATUS")[0])]
            database.execute(insert)
    (change,) = stream.changes()
    assert change.transaction in names


@pytest.mark.sample("mysql", "postgres")
@on_all
def test_a_large_transaction_has_its_time_in_every_batch_and_the_same_numbers_when_read_again(database, stream):
    start = stream.position
    database.execute("INSERT INTO b VALUES (0, 'x', 0)")
    count = 3 * BATCH_BYTES // 60_000
    values = ", ".join(f"({number}, repeat('x', 60000), 0)" for number in range(count))
    period = timed(database, "BEGIN", f"INSERT INTO a VALUES {values}", "DELETE FROM b", "COMMIT")
    messages = stream.messages()
    assert any(message.position is None for message in messages)
    small, *large = changes_in(messages)
    assert [change.what for change in large] == [*(("a", INSERT, number) for number in range(count)), ("b", DELETE, 0)]
    ((committed_at, transaction),) = {change[2:] for change in large}
    assert committed_at in period
    assert transaction != small.transaction
    assert changes_in(stream.messages(start, timeout=0)) == [small, *large]


@pytest.mark.parametrize("database", BINLOGS, indirect=True)
def test_xa_rows_have_the_time_and_place_of_their_commit(database, stream):
    xid = f"'{database.name}'"
    database.execute(f"XA START {xid}", "INSERT INTO a VALUES (1, 'x', 0)", f"XA END {xid}", f"XA PREPARE {xid}")
    try:
        database.execute("INSERT INTO b VALUES (2, 'x', 0)")
    finally:
        moment = "timestamp = 1700000000" if is_mariadb(database) else "original_commit_timestamp = 1700000000000000"
        # This fails until the server has noticed that the first session has ended.
        eventually(lambda: database.execute(f"SET {moment}", f"XA COMMIT {xid}", "SELECT 1"))
    plain, xa = stream.changes()
    assert (plain.what, xa.what, xa.time) == (("b", INSERT, 2), ("a", INSERT, 1), 17 * 10**14)


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
@pytest.mark.parametrize("setting", ["binlog_transaction_compression = ON", "gtid_next = 'AUTOMATIC:order_test'"])
def test_a_replica_gives_the_time_of_the_original_commit(database, stream, setting):
    own = timed(database, f"SET {setting}", "INSERT INTO a VALUES (1, repeat('x', 999), 0)")
    original = "SET original_commit_timestamp = 1700000000123456"
    database.execute(f"SET {setting}", original, "INSERT INTO a VALUES (2, repeat('x', 999), 0)")
    first, second = stream.changes()
    assert (first.time in own, second.time) == (True, 1700000000123456)
    assert database.execute(f"SELECT GTID_SUBSET('{second.transaction}', @@gtid_executed) = 1")[0][0] in (1, "1")
    assert (":order_test:" in second.transaction) == ("order_test" in setting)


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_cascades_and_ddl_have_their_transactions(database, follow, tmp_path):
    child = "CREATE TABLE c (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE)"
    database.execute(*TABLES, child, "INSERT INTO a VALUES (1, 'x', 0)")
    stream = follow(Product(tmp_path, database))
    database.execute(
        "BEGIN", "INSERT INTO c VALUES (1, 1)", "DELETE FROM a", "INSERT INTO c VALUES (2, NULL)", "COMMIT"
    )
    period = timed(database, "ALTER TABLE b ADD w INT DEFAULT 1")
    messages = stream.messages()
    changes = changes_in(messages)
    assert [it.what for it in changes] == [("c", INSERT, 1), ("a", DELETE, 1), ("c", "cascade"), ("c", INSERT, 2)]
    assert len({change[2:] for change in changes}) == 1
    (commit,) = (message.commit for message in messages if isinstance(message, SchemaChange))
    origin, _, number = changes[0].transaction.rpartition(":")
    assert (commit.time in period, commit.transaction) == (True, f"{origin}:{int(number) + 1}")


def test_every_kind_of_snapshot_says_when_it_was_read(database, follow, tmp_path):
    database.execute(*TABLES, "INSERT INTO a VALUES (1, 'x', 0), (2, 'x', 0)")
    first = now()
    stream = follow(Product(tmp_path, database))
    source = stream.source
    start = source.begin_incremental_snapshot(next(table for table in stream.tables if table.name == "a"), 1)
    ends = eventually(lambda: [next(it for it in source.chunk(start.table, None, 1) if isinstance(it, ChunkEnd))])
    small = [it.start for it in source.small_tables(stream.tables, 10, 1) if isinstance(it, WholeTable)]
    assert [first <= it.read_at <= now() for it in (*stream.starts, *ends, *small)] == [True] * 5


def test_debezium_events_have_the_time_and_transaction_of_their_source(broker, follow, tmp_path):
    topic = Topic(broker)
    sources = [
        ("r", {"ts_ms": 5, "txId": 6}),
        ("c", {"ts_ms": 7, "ts_us": 7001, "txId": 8, "lsn": 80}),
        ("u", {"ts_ms": 9, "gtid": "uuid:3", "file": "log.000001", "pos": 4}),
        ("t", {"ts_ms": 10, "gtid": None, "file": "log.000001", "pos": 5}),
        ("c", {"ts_ms": "soon", "txId": None}),
    ]
    for number, (op, source) in enumerate(sources):
        topic.raw(json.dumps({"id": number}), json.dumps({"op": op, "after": {"id": number}, "source": source}))
    messages = follow(Mirrored(tmp_path, broker, topic.prefix)).messages()
    found = [change[2:] for change in changes_in(messages)]
    assert found == [(5000, None), (7001, "8"), (9000, "uuid:3"), (10000, "log.000001:5"), (None, None)]
    commits = [it.commits for it in messages if isinstance(it, ChangeBatch) and it.commits]
    assert np.concatenate([it.are_snapshots for it in commits]).tolist() == [True, False, False, False, False]


def test_lsns_are_written_as_postgres_writes_them():
    dice = random.Random(1)
    lsns = np.array([0, 1 << 32, 0x10, 2**63 - 1, *(dice.getrandbits(dice.randrange(64)) for _ in range(200))])
    each = np.arange(len(lsns))
    commits = SourceCommits(each, len(lsns), each, [""], each * 0, lsns, "lsn")
    assert commits.transactions_of(each).to_pylist() == [f"{lsn >> 32:X}/{lsn % 2**32:X}" for lsn in lsns.tolist()]
    assert commits.transactions_of(each[:0]).to_pylist() == []
