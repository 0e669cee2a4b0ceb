"""Which servers count as the same database: replicas do, strangers and reset or lagging ones do not."""

import contextlib
import time

import pymysql
import pytest

from tailrace.errors import DifferentServer, PositionLost, SourceUnreachable, UnreadableLog
from tailrace_connectors.mysql.server import server_identity
from testbed.databases import MySQLDatabase
from testbed.in_process import sync
from testbed.product import Product
from testbed.servers.base import eventually
from testbed.servers.mysql import MySQL
from tests.connectors.mysql.proxy import Proxy
from tests.connectors.mysql.rig import BinlogRig, read_until_error, source_at

TABLE = "CREATE TABLE t (id INT PRIMARY KEY)"
RESET = "RESET BINARY LOGS AND GTIDS"


@pytest.fixture(scope="module")
def second_server(servers):
    with MySQL("8.4", "--server-id=2") as server:
        yield server


@pytest.fixture
def pair(spare_server, second_server):
    """With no GTIDs, and neither a replica."""
    both = spare_server, second_server
    for server in both:
        server.execute(RESET)
    yield both
    for server in both:
        server.promote()


@pytest.fixture
def database(pair):
    with pair[0].database() as fresh:
        fresh.execute(TABLE)
        yield fresh


@pytest.fixture
def replica(database, pair):
    pair[1].replicate(pair[0])
    pair[1].catch_up_with(pair[0])
    return MySQLDatabase(pair[1], database.name)


@pytest.fixture
def proxy(database):
    with Proxy(database) as opened:
        yield opened


@pytest.fixture
def rig(database, proxy):
    with contextlib.closing(BinlogRig(database, proxy.url)) as opened:
        yield opened.start()


def insert(database, *ids):
    database.execute(*(f"INSERT INTO t VALUES ({number})" for number in ids))


def switch(rig, proxy, server):
    proxy.server = server
    proxy.cut()
    assert isinstance(read_until_error(rig.reader), SourceUnreachable)
    rig.source.close()


def resume(rig):
    rig.source.verify_stream(rig.identity, rig.position)
    rig.reopen()


def verify(database, stream, position=None):
    with contextlib.closing(source_at(database.url)) as source:
        source.verify_stream(stream.identity, position or stream.position)


def start(database):
    with contextlib.closing(source_at(database.url)) as source:
        return source.start_stream()


def purge(server):
    newest = server.execute("FLUSH BINARY LOGS", "SHOW BINARY LOGS")[-1][0]

    def attempt():
        assert server.execute(f"PURGE BINARY LOGS TO '{newest}'", "SHOW BINARY LOGS")[0][0] == newest

    eventually(attempt)


def next_second():
    """A binlog file is known by the second in which it was made."""
    time.sleep(1.05)


def test_failing_over_and_back(database, replica, proxy, rig):
    for ids, old, new in (((1, 2, 3), database, replica), ((4, 5, 6), replica, database)):
        insert(old, ids[0])
        rig.catch_up()
        switch(rig, proxy, new.server)
        insert(old, ids[1])
        new.server.catch_up_with(old.server)
        new.server.promote()
        old.server.replicate(new.server)
        insert(new, ids[2])
        resume(rig)
        assert rig.assert_log_equals_snapshot()["t"].snapshot["id"].to_pylist() == list(range(1, ids[2] + 1))


def test_the_warehouse_follows_a_failover_without_a_reread(database, replica, proxy, tmp_path):
    insert(database, *range(5))
    product = Product(tmp_path, url=proxy.url, source_options="snapshot_chunk_rows = 2")
    sync(product)
    insert(database, 5)
    replica.server.catch_up_with(database.server)
    replica.server.promote()
    proxy.server = replica.server
    # Only a re-read would find this row.
    replica.execute("INSERT INTO t VALUES (6)", "SET sql_log_bin = 0", "INSERT INTO t VALUES (99)")
    sync(product)
    assert sorted(product.table("t")["id"].to_pylist()) == list(range(7))
    proxy.server = database.server
    assert "lacks" in product.refusal("sync")
    assert len(product.table("t")) == 7


def test_a_lagging_replica_is_waited_for(database, replica, proxy, rig):
    replica.execute("STOP REPLICA", "CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 3600", "START REPLICA")
    insert(database, 1)
    rig.catch_up()
    switch(rig, proxy, replica.server)
    for attempt in (resume, BinlogRig.reopen):
        with pytest.raises(SourceUnreachable, match="not yet applied"):
            attempt(rig)
    replica.execute("STOP REPLICA", "CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 0", "START REPLICA")
    replica.server.catch_up_with(database.server)
    resume(rig)
    insert(database, 2)
    replica.server.catch_up_with(database.server)
    assert len(rig.assert_log_equals_snapshot()["t"].snapshot) == 2


def test_a_replica_promoted_too_early_is_refused(database, replica):
    replica.execute("STOP REPLICA IO_THREAD")
    insert(database, 1)
    stream = start(database)
    with pytest.raises(DifferentServer, match="lacks"):
        verify(replica, stream)
    replica.server.promote()
    insert(replica, 2, 3)
    purge(replica.server)
    with pytest.raises(DifferentServer, match="lacks"):
        verify(replica, stream)


def test_a_successor_must_also_have_what_only_a_snapshot_saw(database, replica, proxy, rig):
    replica.server.promote()
    insert(database, 1)
    (copy,) = rig.read([rig.copies["t"].table]).values()
    switch(rig, proxy, replica.server)
    rig.source.verify_stream(rig.identity, rig.position)
    with pytest.raises(DifferentServer, match="lacks"):
        rig.source.tail(rig.position, [copy.table], {"t": copy.position})


def test_a_replica_takes_a_new_binlog_format_only_when_stopped(replica):
    replica.execute("STOP REPLICA", "SET GLOBAL binlog_format = MIXED", "START REPLICA")
    try:
        (problem,) = source_at(replica.url).check()
        assert "STOP REPLICA first" in problem.remedy
        with pytest.raises(pymysql.MySQLError, match="applier"):
            replica.execute("SET GLOBAL binlog_format = ROW")
    finally:
        replica.execute("STOP REPLICA", "SET GLOBAL binlog_format = ROW")


def test_a_successor_without_the_log_has_the_tables_read_again(database, replica, proxy, rig):
    switch(rig, proxy, replica.server)
    insert(database, 1)
    replica.server.catch_up_with(database.server)
    purge(replica.server)
    with pytest.raises(PositionLost, match="purged"):
        resume(rig)
    proxy.server = database.server
    with pytest.raises(SourceUnreachable, match="and now to"):
        rig.source.start_stream()


@pytest.mark.parametrize("ours", ["empty", "some"])
def test_a_stranger_is_refused(database, pair, ours):
    stranger = MySQLDatabase(pair[1], database.name)
    pair[1].execute(f"CREATE DATABASE {database.name}", RESET)
    if ours == "empty":
        database.execute(RESET)
    stream = start(database)
    assert bool(stream.position.spans) == (ours == "some")
    for change in (lambda: None, lambda: stranger.execute(TABLE), lambda: purge(pair[1])):
        change()
        with pytest.raises(DifferentServer, match="server_uuid"):
            verify(stranger, stream)


def test_without_gtids_a_replica_is_another_server(database, replica):
    database.execute("SET GLOBAL gtid_mode = ON_PERMISSIVE")
    try:
        stream = start(database)
    finally:
        database.execute("SET GLOBAL gtid_mode = ON")
    with pytest.raises(DifferentServer, match="Without GTIDs"):
        verify(replica, stream)


def test_an_attempt_keeps_to_one_server(database, replica, proxy, rig):
    table = rig.copies["t"].table
    proxy.server = replica.server
    for use in (
        rig.reopen,
        lambda: list(rig.source.snapshot([table])),
        lambda: list(rig.source.chunk(table, None, 1)),
    ):
        with pytest.raises(SourceUnreachable, match="and now to"):
            use()
    assert rig.source.check() == []
    proxy.server = database.server
    with pytest.raises(SourceUnreachable, match="and now to"):
        resume(rig)
    resume(rig)


@pytest.mark.parametrize("mode", ["ON", "ON_PERMISSIVE"], ids=["gtids", "offsets"])
@pytest.mark.parametrize("files", [0, 2], ids=["same name", "smaller number"])
def test_a_reset_log_that_has_grown_again_is_refused(database, mode, files):
    database.execute(f"SET GLOBAL gtid_mode = {mode}", *["FLUSH BINARY LOGS"] * files)
    try:
        stream = start(database)
        verify(database, stream)
        if not files:
            next_second()
        database.execute(RESET)
        insert(database, *range(10))
        with pytest.raises(DifferentServer, match="reset"):
            verify(database, stream)
    finally:
        database.execute("SET GLOBAL gtid_mode = ON")


def test_a_new_log_that_carries_on_the_gtids_is_only_a_lost_position(database):
    database.execute("FLUSH BINARY LOGS")
    stream = start(database)
    ((executed,),) = database.execute("SELECT @@GLOBAL.gtid_executed")
    database.execute(RESET, f"SET GLOBAL gtid_purged = '{executed}'")
    with pytest.raises(PositionLost, match="afresh"):
        verify(database, stream)


def test_restarts_and_purges_are_no_reset(database):
    stream = start(database)
    next_second()
    database.server.crash()
    database.server.start()
    verify(database, stream)
    purge(database.server)
    verify(database, stream)


def test_a_reset_under_a_connected_reader(database, rig):
    insert(database, 1)
    rig.catch_up()
    next_second()
    database.execute(RESET)
    insert(database, *range(2, 12))
    assert isinstance(read_until_error(rig.reader), PositionLost | UnreadableLog)
    with pytest.raises(DifferentServer, match="reset"):
        resume(rig)


def test_a_purge_between_the_check_and_the_dump(database, rig, monkeypatch):
    rig.reader.close()
    insert(database, 1)
    monkeypatch.setattr(server_identity, "require_log_after", lambda *_: purge(database.server))
    rig.reopen()
    assert isinstance(read_until_error(rig.reader), PositionLost)
