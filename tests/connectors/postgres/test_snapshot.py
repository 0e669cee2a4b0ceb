import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.base.cancellation import CancelScope
from tailrace.stream.messages import SnapshotEnd, SnapshotRows
from tailrace_connectors.source import BATCH_BYTES
from tests.connectors.postgres.mirror import ALL_VERSIONS


@pytest.fixture
def followed(database, mirror):
    """Two tables, ready for their snapshot."""
    for name in "ab":
        database.execute(f"CREATE TABLE {name} (id int PRIMARY KEY, n int); INSERT INTO {name} VALUES (1, 1), (2, 2)")
    mirror.start()
    tables = mirror.source.discover({})
    assert mirror.source.follow(tables) == []
    return tables


@pytest.mark.parametrize("database", ALL_VERSIONS, indirect=True)
@pytest.mark.sample("postgres")
def test_snapshots_are_exact_under_concurrent_writes(database, mirror):
    """A keyless table shows any transaction that is lost or applied twice."""
    database.execute("CREATE TABLE t (writer int, n int)", "ALTER TABLE t REPLICA IDENTITY FULL")
    stop = CancelScope()

    def write(writer):
        rng = random.Random(writer)
        with database.connect() as connection:
            connection.execute(f"SET synchronous_commit = {'on' if writer else 'off'}")
            while not stop.wait(0.001):
                with connection.transaction():
                    connection.execute("INSERT INTO t VALUES (%s, %s)", [writer, rng.randrange(50)])
                    connection.execute(
                        "UPDATE t SET n = n + 1 WHERE writer = %s AND n = %s", [writer, rng.randrange(50)]
                    )

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, writer) for writer in range(2)]
        try:
            mirror.sync()
            for _ in range(3):
                mirror.load(mirror.source.snapshot(list(mirror.known.values())))
                mirror.sync()
        finally:
            stop.set()
    assert [writer.result() for writer in writers] == [None, None]
    mirror.sync()
    mirror.assert_equal()
    assert mirror.snapshots["t"] == 4


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE b ALTER n TYPE int USING n * 10",
        "UPDATE b SET n = 5; TRUNCATE b; INSERT INTO b VALUES (3, 3)",
        "ALTER TABLE b RENAME n TO m",
        "DROP TABLE b; CREATE TABLE b (k text PRIMARY KEY); INSERT INTO b VALUES ('new')",
    ],
    ids=["rewrite", "truncate", "rename", "recreate"],
)
def test_ddl_that_overtakes_a_snapshot_gets_a_newer_one(database, mirror, followed, change):
    messages = mirror.source.snapshot(followed)
    mirror.load([next(messages)])
    database.execute(change)
    mirror.load(messages)
    mirror.assert_equal()
    database.execute("DELETE FROM b")
    mirror.sync()
    mirror.assert_equal()
    assert mirror.snapshots == {"a": 1, "b": 1}


def test_a_table_dropped_meanwhile_is_blocked(database, mirror, followed):
    messages = mirror.source.snapshot(followed)
    mirror.load([next(messages)])
    database.execute("DROP TABLE b")
    mirror.load(messages)
    assert list(mirror.blocked) == ["b"]
    mirror.assert_equal()


def test_a_snapshot_holds_no_slot_and_no_lock_that_it_is_done_with(database, mirror, followed):
    messages = mirror.source.snapshot(followed)
    while not isinstance(next(messages), SnapshotEnd):
        pass
    next(messages)
    database.execute("SET lock_timeout = '20s'", "TRUNCATE a")
    assert database.execute("SELECT count(*) FROM pg_replication_slots WHERE temporary") == [(0,)]
    messages.close()
    database.execute("SET lock_timeout = '20s'", "TRUNCATE b")


def test_rows_come_in_bounded_batches(database, mirror, followed):
    database.execute(
        "ALTER TABLE a ADD pad text",
        "INSERT INTO a SELECT n, n, repeat('x', 10000) FROM generate_series(3, 1500) n",
        "ANALYZE a",
    )
    start, *messages = mirror.source.snapshot(followed[:1])
    batches = [message.rows for message in messages if isinstance(message, SnapshotRows)]
    assert start.estimated_rows == sum(map(len, batches)) == 1500
    assert max(batch.nbytes for batch in batches) < 1.1 * BATCH_BYTES
