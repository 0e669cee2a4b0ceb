"""The rows of an XA transaction come with its commit, and never otherwise."""

import pytest
from msgspec.structs import replace

from tailrace.stream.messages import DELETE, INSERT, Cascade, RowChanges, SchemaChange
from tailrace.stream.positions import TransactionId
from tailrace_connectors.mysql.binlog import xa
from tailrace_connectors.source import BATCH_BYTES
from tests.connectors.mysql.rig import BOTH, images, unexplained
from tests.connectors.mysql.writes import many_rows

on_both = pytest.mark.parametrize("database", BOTH, indirect=True)
TABLES = ("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)", "CREATE TABLE bystander (id INT PRIMARY KEY)")


@pytest.fixture
def xid(database):
    """A prepared transaction that a failed test left would keep its database from being dropped."""
    yield lambda branch="": f"'{database.name}', X'FE{branch.encode().hex()}', 7"
    for format_id, length, _, data in database.execute("XA RECOVER CONVERT XID"):
        cut = 2 + 2 * int(length)
        database.execute(f"XA ROLLBACK X'{data[2:cut]}', X'{data[cut:]}', {format_id}")


def written(xid, *statements):
    return f"XA START {xid}", *statements, f"XA END {xid}"


def prepared(xid, *statements):
    return *written(xid, *statements), f"XA PREPARE {xid}"


def insert(number):
    return f"INSERT INTO t VALUES ({number}, 'v')"


@on_both
@pytest.mark.parametrize("compression", ["OFF", "ON"])
def test_rows_come_with_the_commit(follow, xid, compression):
    rig = follow(*TABLES)
    setting = f"SET binlog_transaction_compression = {compression}"
    for number, branch in enumerate("abc"):
        assert rig.run(setting, *prepared(xid(branch), insert(number))) == []
    assert images(rig.run(insert(3), f"XA ROLLBACK {xid('b')}")) == [(INSERT, 3, "v")]
    before = rig.position
    events = rig.run(f"XA COMMIT {xid('c')}", insert(4), f"XA COMMIT {xid('a')}")
    assert images(events) == [(INSERT, 2, "v"), (INSERT, 4, "v"), (INSERT, 0, "v")]
    transactions = [TransactionId(event.origin, number) for event in events for number in event.transactions]
    assert transactions == sorted(set(transactions))
    assert all(rig.position.covers(each) and not before.covers(each) for each in transactions)
    events = rig.run(setting, *written(xid("b"), "DELETE FROM t WHERE id = 0"), f"XA COMMIT {xid('b')} ONE PHASE")
    assert images(events) == [(DELETE, 0, "v")]
    assert rig.position == rig.source.head()


def test_a_snapshot_taken_while_it_is_prepared(follow, xid):
    rig = follow(*TABLES, insert(1))
    rig.run(*prepared(xid(), "UPDATE t SET v = 'late'", insert(2)))
    rig.copies = rig.read([rig.copies["t"].table])
    assert rig.copies["t"].position == rig.position
    rig.database.execute(f"XA COMMIT {xid()}")
    assert set(rig.assert_log_equals_snapshot()["t"].rows) == {(1, "late"), (2, "v")}


@on_both
def test_prepared_before_the_reader_started(follow, xid):
    rig = follow(*TABLES)
    rig.run(*prepared(xid("a"), insert(1)))
    rig.run(*prepared(xid("b"), insert(2)))
    rig.reopen()
    assert rig.run(f"XA ROLLBACK {xid('a')}") == []
    assert unexplained(rig.run(f"XA COMMIT {xid('b')}")) == {"t", "bystander"}


@on_both
def test_a_large_one_is_split_only_when_it_commits(follow, xid):
    rig = follow(*TABLES)
    assert rig.run(*prepared(xid(), many_rows(0, 900))) == []
    assert [image[1] for image in images(rig.run(insert(-1), f"XA COMMIT {xid()}"))] == list(range(-1, 900))
    assert all(sum(event.rows.nbytes for event in batch.events) < 2.5 * BATCH_BYTES for batch in rig.batches)
    assert sum(batch.position is None for batch in rig.batches) >= 1


def test_the_limit_is_for_all_together(follow, xid, monkeypatch):
    monkeypatch.setattr(xa, "HELD_BYTES", 15 * 16384)
    rig = follow(*TABLES)
    rig.run(*prepared(xid("a"), many_rows(0, 10)))
    rig.run(*prepared(xid("b"), many_rows(10, 10)))
    (event,) = rig.run(f"XA COMMIT {xid('b')}")
    assert (event.table, "too large" in event.reason) == ("t", True)
    for ending, count in (("ROLLBACK", 0), ("COMMIT", 10), ("COMMIT", 10)):
        assert len(images(rig.run(f"XA {ending} {xid('a')}"))) == count
        rig.run("DELETE FROM t", *prepared(xid("a"), many_rows(0, 10)))


def test_a_table_that_changed_in_between(follow, xid):
    """The prepared transaction's locks keep real DDL out."""
    rig = follow(*TABLES)
    rig.run(*prepared(xid(), insert(1)))
    table = rig.copies["t"].table
    table_filter = rig.reader._ddl_handler.table_filter
    table_filter.revise([SchemaChange(table, replace(table, name="renamed"), {})])
    events = rig.run(f"XA COMMIT {xid()}")
    assert "renamed" in unexplained(events)
    assert not images(events)


def test_cascades_and_statements_count_from_the_commit(follow, xid):
    child = "CREATE TABLE child (up INT PRIMARY KEY, FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE)"
    rig = follow(*TABLES, child, insert(1), "INSERT INTO child VALUES (1)")
    assert rig.run(*prepared(xid(), "DELETE FROM t")) == []
    events = rig.run(f"XA COMMIT {xid()}")
    assert {(type(event), event.table) for event in events} == {(RowChanges, "t"), (Cascade, "child")}
    assert rig.run("SET binlog_format = STATEMENT", *prepared(xid(), insert(2))) == []
    assert "t" in unexplained(rig.run(f"XA COMMIT {xid()}"))
