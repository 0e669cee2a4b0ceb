"""Order, positions and batches of the log."""

import subprocess
import sys
import time

import pytest

from tailrace.errors import DifferentServer, PositionLost, Retry, SourceRefused, SourceUnreachable
from tailrace.stream.messages import DELETE, INSERT, UPDATE, UPDATE_BEFORE, RowChanges, Truncate
from tailrace.stream.positions import Position, Span, TransactionId
from tailrace_connectors.mysql.binlog import dump
from tailrace_connectors.mysql.server.gtids import parse_gtids
from tailrace_connectors.source import BATCH_BYTES
from testbed.servers.base import eventually
from tests.connectors.mysql.proxy import Proxy
from tests.connectors.mysql.rig import BOTH, BinlogRig, images, read_until_error, source_at
from tests.connectors.mysql.writes import many_rows

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v TEXT)"
on_both = pytest.mark.parametrize("database", BOTH, indirect=True)


@on_both
def test_changes_come_in_order_with_their_transactions(follow):
    rig = follow(TABLE)
    before = rig.position
    events = rig.run(
        *("BEGIN", "INSERT INTO t VALUES (1, 'a')", "SAVEPOINT s", "UPDATE t SET id = 2", "COMMIT"),
        "DELETE FROM t",
    )
    assert images(events) == [(INSERT, 1, "a"), (UPDATE_BEFORE, 1, "a"), (UPDATE, 2, "a"), (DELETE, 2, "a")]
    first, *same, last = [TransactionId(event.origin, number) for event in events for number in event.transactions]
    assert same == [first, first]
    assert first.number < last.number
    assert not before.covers(first)
    assert rig.position.covers(last)
    assert rig.position == rig.source.head()


@on_both
def test_resuming_across_files_repeats_and_loses_nothing(database, follow):
    rig = follow(TABLE)
    for number, extra in enumerate(["DO 0", "FLUSH BINARY LOGS", "CREATE TABLE other (id INT)", "FLUSH BINARY LOGS"]):
        database.execute(f"INSERT INTO t VALUES ({number}, 'a')", extra)
        rig.source.verify_stream(rig.identity, rig.position)
        rig.reopen()
        assert images(rig.drain()) == [(INSERT, number, "a")]
        assert rig.position == rig.source.head()


def test_batches_grow_only_while_they_are_spread_over_many_tables(database, follow):
    names = [f"part_{number}" for number in range(64)]
    rig = follow(TABLE, *(f"CREATE TABLE {name} LIKE t" for name in names))
    spread = [many_rows(first, 2).replace(" t ", f" {name} ", 1) for first in range(0, 16, 2) for name in names]
    database.execute("BEGIN", *spread, many_rows(0, 750), many_rows(750, 750), "COMMIT")
    assert len(images(rig.drain())) == 16 * 64 + 1500
    sizes = [round(sum(event.rows.nbytes for event in it.events) / BATCH_BYTES) for it in rig.batches if it.events]
    assert sizes[:5] == [1, 2, 2, 2, 1]


@on_both
@pytest.mark.parametrize("compression", ["OFF", "ON"])
def test_only_a_huge_transaction_is_split(database, follow, compression):
    rig = follow(TABLE)
    modest = [many_rows(first, 100) for first in range(0, 600, 100)]
    database.execute(f"SET binlog_transaction_compression = {compression}", *modest, many_rows(600, 900))
    assert [image[1] for image in images(rig.drain())] == list(range(1500))
    ends = []
    for batch in filter(lambda batch: batch.events, rig.batches):
        assert sum(event.rows.nbytes for event in batch.events) < 1.5 * BATCH_BYTES
        ends.append((images(batch.events)[-1][1] + 1, batch.position is not None))
        last = batch.events[-1]
        assert batch.position is None or batch.position.covers(TransactionId(last.origin, last.transactions[-1]))
    assert all(whole == (end in (100, 200, 300, 400, 500, 600, 1500)) for end, whole in ends[:-1])
    assert all(end > 600 for end, whole in ends if not whole)
    assert sum(not whole for _, whole in ends) >= 2


def test_interleaved_tables_and_those_passed_over(database, follow):
    names = [f"t{index}" for index in range(12)]
    with database.server.database() as other:
        other.execute("CREATE TABLE t0 (other DOUBLE)")
        rig = follow(
            *(f"CREATE TABLE {name} (id INT PRIMARY KEY, v CHAR(20))" for name in (*names, "T0", "unselected")),
            "CREATE TRIGGER copy AFTER INSERT ON unselected FOR EACH ROW INSERT INTO T0 VALUES (NEW.id, 'trigger')",
            selects=lambda name: name != "unselected",
        )
        for number in range(3):
            database.execute(
                *(f"INSERT INTO {name} VALUES ({number}, '{name}')" for name in (*names, "unselected")),
                f"INSERT INTO {other.name}.t0 VALUES (1)",
                "UPDATE t1, t2 SET t1.v = CONCAT(t1.v, '!'), t2.v = CONCAT(t2.v, '?') WHERE t1.id = t2.id",
                "FLUSH TABLES",
            )
    assert {name: copy.rows.total() for name, copy in rig.assert_log_equals_snapshot().items()} == dict.fromkeys(
        (*names, "T0"), 3
    )


@on_both
def test_truncate_keeps_its_place_among_the_rows(database, follow):
    rig = follow(TABLE, "CREATE TABLE `é``t` (id INT)")
    for statement in (
        "TRUNCATE t",
        f"/* t2 */ truncate /*!50000 table */ `{database.name}` . `t` -- why",
        "/*!99999 DROP */ TRUNCATE TABLE t;",
    ):
        events = rig.run("INSERT INTO t VALUES (1, 'a')", statement, "INSERT INTO t VALUES (2, 'b')")
        assert [type(event) for event in events] == [RowChanges, Truncate, RowChanges]
    in_latin1 = ("SET NAMES latin1, sql_mode = 'ANSI_QUOTES'", 'TRUNCATE "é`t"'.encode("latin1"))
    assert [(type(event), event.table) for event in rig.run(*in_latin1)] == [(Truncate, "é`t")]


def test_tagged_and_foreign_gtids(spare_server):
    foreign = "ffeeddcc-bbaa-9988-7766-554433221100"
    with spare_server.database() as database:
        database.execute(TABLE)
        ((own,),) = database.execute("SELECT @@server_uuid")
        rig = BinlogRig(database).start()
        gtids = ["AUTOMATIC:job_7", f"{foreign}:5", "AUTOMATIC", f"{foreign}:late:{2**40}", f"{foreign}:3"]
        pairs = ((f"SET gtid_next = '{gtid}'", f"INSERT INTO t VALUES ({id}, '')") for id, gtid in enumerate(gtids))
        events = rig.run(*(statement for pair in pairs for statement in pair))
        assert [event.origin for event in events] == [f"{own}:job_7", foreign, own, f"{foreign}:late", foreign]
        assert rig.position == rig.source.head()
        assert abs(rig.batches[-1].timestamp - time.time()) < 600
        rig.reopen()
        assert images(rig.run("INSERT INTO t VALUES (9, 'next')")) == [(INSERT, 9, "next")]
        rig.close()


def test_owned_gtids_are_parsed():
    assert parse_gtids("AB:3#12:4#9:tag:7#1,\ncd:1-2") == Position(
        (Span("ab", 3, 4), Span("ab:tag", 7, 7), Span("cd", 1, 2))
    )


@on_both
def test_timestamps_follow_commits_and_advance_when_idle(database, follow):
    rig = follow(TABLE)
    started = time.time()
    rig.run("SET timestamp = 1000", "INSERT INTO t VALUES (1, 'a')")
    committed = rig.batches[-1].timestamp
    assert started - 1 <= committed <= time.time() + 1

    def advanced():
        batch = rig.reader.read(0.2)
        assert (batch.events, batch.position) == ([], rig.position)
        assert batch.timestamp > committed

    eventually(advanced)


def test_the_server_waits_for_a_reader_that_pauses(database, follow):
    database.execute("SET GLOBAL net_write_timeout = 1")
    try:
        rig = follow(TABLE)
    finally:
        database.execute("SET GLOBAL net_write_timeout = DEFAULT")
    database.execute(many_rows(0, 1000), many_rows(1000, 1000))
    time.sleep(2.5)
    assert sum(len(event.rows) for event in rig.drain()) == 2000


def test_a_killed_connection_is_not_reopened(database, follow):
    rig = follow(TABLE)
    rig.run("INSERT INTO t VALUES (1, 'a')")
    dumps = database.execute("SELECT MAX(id) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'")
    database.execute(f"KILL {dumps[0][0]}")
    assert isinstance(read_until_error(rig.reader), SourceUnreachable)
    with pytest.raises(SourceUnreachable):
        rig.reader.read(0)


def test_a_silent_connection_is_noticed(database, follow, monkeypatch):
    monkeypatch.setattr(dump, "SILENCE_SECONDS", 0.3)
    with Proxy(database) as proxy:
        rig = follow(TABLE, url=proxy.url)
        proxy.alter = lambda data: b""
        error = read_until_error(rig.reader)
    assert isinstance(error, SourceUnreachable)
    assert "silent" in error.cause


def test_only_the_same_warehouse_and_source_displace_a_reader(database, follow):
    bystander = follow(TABLE)
    twins = [source_at(database.url, warehouse_id="a" * 32) for _ in range(2)]
    first = twins[0].tail(bystander.position, [])
    database.execute("INSERT INTO t VALUES (1, 'a')")
    while first.read(0.2).position == bystander.position:
        pass
    second = twins[1].tail(bystander.position, [])
    error = read_until_error(first)
    assert isinstance(error, SourceRefused)
    assert error.retry is Retry.BACKOFF
    assert len(images(bystander.run("INSERT INTO t VALUES (2, 'b')"))) == 2
    second.close()


@on_both
def test_a_purged_log_is_a_lost_position(database, follow):
    rig = follow(TABLE)
    rig.reader.close()
    newest = database.execute("INSERT INTO t VALUES (1, 'a')", "FLUSH BINARY LOGS", "SHOW BINARY LOGS")[-1][0]

    def purge():
        assert database.execute(f"PURGE BINARY LOGS TO '{newest}'", "SHOW BINARY LOGS")[0][0] == newest

    eventually(purge)
    with pytest.raises(PositionLost, match="binlog_expire_logs_seconds"):
        rig.source.verify_stream(rig.identity, rig.position)
    with pytest.raises(PositionLost):
        rig.reopen()


@on_both
def test_another_server_database_or_history_is_refused(database, spare_server):
    stream = source_at(database.url).start_stream()
    last = stream.position.spans[-1]
    ahead = stream.position | Position((last._replace(last=last.last + 1000),))
    for url, identity, position in (
        (database.url, stream.identity, ahead),
        (database.url, "7001/postgres", stream.position),
        (database.server.url("mysql"), stream.identity, stream.position),
        (spare_server.url(database.name), stream.identity, stream.position),
    ):
        with pytest.raises(DifferentServer):
            source_at(url).verify_stream(identity, position)


def test_changes_of_gtid_mode_and_checksums(spare_server):
    with spare_server.database() as database:
        database.execute(TABLE)
        by_gtid = BinlogRig(database).start()
        try:
            database.execute("SET GLOBAL gtid_mode = ON_PERMISSIVE")
            with pytest.raises(PositionLost, match="turned off"):
                by_gtid.source.verify_stream(by_gtid.identity, by_gtid.position)
            by_offset = BinlogRig(database).start()
            database.execute("SET GLOBAL binlog_checksum = NONE", "INSERT INTO t VALUES (1, 'a')")
            by_offset.catch_up()
            by_offset.reopen()
            database.execute("SET gtid_next = 'AUTOMATIC:tag'", "INSERT INTO t VALUES (2, 'b')")
            database.execute("SET GLOBAL binlog_checksum = CRC32", "INSERT INTO t VALUES (3, 'c')")
            by_offset.catch_up()
            assert by_offset.copies["t"].rows.total() == 3
            database.execute("SET GLOBAL gtid_mode = OFF_PERMISSIVE", "INSERT INTO t VALUES (4, 'anonymous')")
            assert isinstance(read_until_error(by_gtid.reader), PositionLost)
        finally:
            database.execute("SET GLOBAL gtid_mode = ON_PERMISSIVE", "SET GLOBAL gtid_mode = ON")
        with pytest.raises(PositionLost, match="turned on"):
            by_offset.source.verify_stream(by_offset.identity, by_offset.position)
        by_offset.close()


def test_looking_at_a_source_does_not_load_numba(database):
    database.execute(TABLE)
    script = (
        "import sys; from tailrace_connectors.mysql.source import MySQLSource, SourceSettings;"
        "source = MySQLSource(SourceSettings('shop', sys.argv[1], bool, None));"
        "assert not source.check() and source.head() and source.discover({}) and 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, database.url], check=True)
