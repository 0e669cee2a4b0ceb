"""Discovering tables, and reading them while they are written."""

import contextlib
import threading

import pytest

from tailrace.stream.messages import Blocked, SnapshotEnd, SnapshotRows, SnapshotStart
from tailrace_connectors.mysql.snapshot import locking
from tailrace_connectors.source import BATCH_BYTES
from testbed.servers.base import eventually
from tests.connectors.mysql.rig import BOTH, BinlogRig, source_at
from tests.connectors.mysql.writes import writing

LARGE = (
    "CREATE TABLE t (id INT PRIMARY KEY, v MEDIUMTEXT)",
    "INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)"
    " SELECT i, REPEAT('x', 65536) FROM n",
)


@pytest.mark.parametrize("database", BOTH, indirect=True)
def test_snapshots_under_writes_join_the_log(database):
    shapes = {"keyed": "(id INT PRIMARY KEY, n INT)", "keyless": "(id INT, n INT, INDEX (id))"}
    shapes["no_undo"] = shapes["keyed"] + " ENGINE = MyISAM"
    database.execute(*(f"CREATE TABLE {name} {shape}" for name, shape in shapes.items()))
    with contextlib.ExitStack() as stack:
        with writing(database, list(shapes)):
            rigs = [stack.enter_context(contextlib.closing(BinlogRig(database))).start() for _ in range(4)]
        assert rigs[0].position != rigs[-1].position
        for rig in rigs:
            assert all(copy.high_watermark.includes(copy.position) for copy in rig.copies.values())
            assert all(rig.copies[name].high_watermark == rig.copies[name].position for name in ("keyless", "no_undo"))
            rig.assert_log_equals_snapshot()


@pytest.mark.parametrize("database", BOTH, indirect=True)
def test_rows_stream_in_batches_while_writes_go_on(database):
    database.execute(*LARGE)
    source = source_at(database.url)
    messages = source.snapshot(source.discover({}))
    start = next(messages)
    first = next(messages)
    database.execute("SET lock_wait_timeout = 5", "DELETE FROM t WHERE id > 490")
    *rest, end = messages
    assert (type(start), type(end)) == (SnapshotStart, SnapshotEnd)
    assert sum(len(part.rows) for part in (first, *rest)) == 500
    assert max(part.rows.nbytes for part in (first, *rest)) < 1.1 * BATCH_BYTES
    assert start.position == end.position
    assert not end.high_watermark.includes(source.head())


def test_an_abandoned_snapshot_lets_go_of_its_table(database):
    database.execute(*LARGE, "ALTER TABLE t ENGINE = MyISAM")
    source = source_at(database.url)
    messages = source.snapshot(source.discover({}))
    assert isinstance([next(messages), next(messages)][-1], SnapshotRows)
    messages.close()
    database.execute("SET lock_wait_timeout = 30", "DROP TABLE t")


def test_a_busy_or_vanished_table_blocks_only_itself(database, monkeypatch):
    monkeypatch.setattr(locking, "ATTEMPTS", 1)
    database.execute("CREATE TABLE busy (n INT)", "CREATE TABLE gone (n INT)", "CREATE TABLE keyed (n INT PRIMARY KEY)")
    source = source_at(database.url)
    tables = source.discover({})
    with database.connect() as connection:
        for statement in ("DROP TABLE gone", "BEGIN", "INSERT INTO busy VALUES (1)", "INSERT INTO keyed VALUES (1)"):
            connection.cursor().execute(statement)
        busy, gone, *keyed = source.snapshot(tables)
    assert "locked" in busy.reason
    assert "gone" in gone.reason
    assert [type(message) for message in keyed] == [SnapshotStart, SnapshotEnd]


def test_a_lock_is_tried_again(database):
    database.execute("CREATE TABLE busy (n INT)")
    source = source_at(database.url)
    waiters = "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'LOCK%'"
    with database.connect() as connection:
        connection.begin()
        connection.cursor().execute("INSERT INTO busy VALUES (1)")

        def commit_after_the_first_attempt():
            eventually(lambda: database.execute(waiters)[0])
            connection.cursor().execute("DO SLEEP(1.2)")
            connection.commit()

        thread = threading.Thread(target=commit_after_the_first_attempt)
        thread.start()
        _, rows, _ = source.snapshot(source.discover({}))
        thread.join()
    assert rows.rows.to_pydict() == {"n": [1]}


def test_a_snapshot_describes_the_table_as_it_was_read(database):
    database.execute("CREATE TABLE t (id INT PRIMARY KEY)")
    source = source_at(database.url)
    discovered = source.discover({})
    database.execute("ALTER TABLE t DROP PRIMARY KEY, ADD v TEXT")
    start, _ = source.snapshot(discovered)
    assert (start.table.schema.names, start.table.key) == (["id", "v"], ())


def test_keys(database):
    expected = {
        "a INT, b TEXT, c INT NOT NULL UNIQUE, PRIMARY KEY (b(3), a)": ("b", "a"),
        "a INT NOT NULL, b INT NOT NULL, c INT NOT NULL, UNIQUE (a, b), UNIQUE (c)": ("c",),
        "a INT UNIQUE": (),
        "a INT NOT NULL, b INT, UNIQUE (a, b)": (),
        "a CHAR(9) NOT NULL, UNIQUE (a(3))": (),
        "a INT NOT NULL, b INT NOT NULL, UNIQUE (a, (b + 1)), INDEX (b)": (),
    }
    database.execute(*(f"CREATE TABLE t{index} ({columns})" for index, columns in enumerate(expected)))
    assert [table.key for table in source_at(database.url).discover({})] == list(expected.values())


def test_a_known_table_comes_back_until_it_changes(database):
    database.execute(
        "CREATE TABLE t (z INT NOT NULL UNIQUE, a INT NOT NULL, e ENUM('canary'))",
        "CREATE VIEW v AS SELECT * FROM t",
        "CREATE TABLE unselected (n INT)",
        "CREATE TABLE void (n INT) ENGINE = BLACKHOLE",
    )
    source = source_at(database.url, selects=lambda name: name != "unselected")
    known, void = source.discover({})
    assert isinstance(void, Blocked)
    assert "canary" not in known.definition
    database.execute("ALTER TABLE t ADD UNIQUE (a), ALTER a SET DEFAULT 1, COMMENT 'x'")
    assert source.discover({"t": known})[0] is known
    database.execute("ALTER TABLE t MODIFY e ENUM('other')")
    assert source.discover({"t": known})[0] != known
