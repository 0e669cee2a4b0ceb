"""Which servers count as the same database, although all give out the same GTIDs."""

import contextlib

import pytest

from tailrace.errors import DifferentServer, PositionLost, SourceUnreachable
from testbed.databases import MySQLDatabase
from testbed.proof import Proof
from testbed.servers.mysql import MariaDB
from tests.connectors.mysql.proxy import Proxy
from tests.connectors.mysql.rig import BinlogRig, read_until_error, source_at
from tests.connectors.mysql.test_failover import TABLE, insert, next_second, purge, resume, start, switch, verify

pytestmark = pytest.mark.slow


@pytest.fixture
def pair():
    with MariaDB() as first, MariaDB("--server-id=2") as second:
        yield first, second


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


@pytest.fixture
def stranger(database, pair):
    """It has the same server_id, database and GTIDs, and more."""
    next_second()
    pair[1].execute("SET GLOBAL server_id = 1", "RESET MASTER")
    pair[1].execute(f"CREATE DATABASE {database.name}")
    found = MySQLDatabase(pair[1], database.name)
    found.execute(TABLE)
    insert(found, 7, 8, 9)
    return found


def test_failing_over_and_back_needs_no_reread(database, replica, proxy, tmp_path):
    view = MySQLDatabase(database.server, database.name)
    view.url = proxy.url
    proof = Proof(tmp_path, view)
    proof.check()
    for ids, old, new in (((1, 2, 3), database, replica), ((4, 5, 6), replica, database)):
        insert(old, ids[0])
        proof.check(may_reread=False)
        insert(old, ids[1])
        new.server.catch_up_with(old.server)
        new.server.promote()
        old.server.replicate(new.server)
        insert(new, ids[2])
        proxy.server = view.server = new.server
        proof.check(may_reread=False)
    assert proof.product.table("t").num_rows == 6


def test_a_replica_that_lags_is_awaited_and_one_that_took_over_too_early_is_refused(database, replica, proxy, rig):
    replica.execute("STOP REPLICA", "CHANGE MASTER TO MASTER_DELAY = 3600", "START REPLICA")
    insert(database, 1)
    rig.catch_up()
    switch(rig, proxy, replica.server)
    with pytest.raises(SourceUnreachable, match="not yet applied"):
        resume(rig)
    replica.server.promote()
    insert(replica, 2, 3)
    with pytest.raises(DifferentServer):
        resume(rig)


def test_a_successors_own_earlier_writes_are_not_passed_over(database, replica, proxy, rig):
    insert(replica, 9)
    insert(database, 1, 2)
    rig.catch_up()
    replica.server.catch_up_with(database.server)
    switch(rig, proxy, replica.server)
    resume(rig)
    assert isinstance(read_until_error(rig.reader), PositionLost)


def test_a_stranger_is_refused_at_the_same_address(stranger, proxy, rig):
    switch(rig, proxy, stranger.server)
    with pytest.raises(DifferentServer):
        resume(rig)


def test_another_address_must_lead_to_the_very_same_server(database, stranger, rig):
    stream = start(database)
    rig.source.verify_stream(stream.identity, stream.position)
    purge(stranger.server)
    with pytest.raises(DifferentServer):
        verify(stranger, stream)


def test_a_reset_is_refused_even_when_the_log_has_grown_again(database):
    stream = start(database)
    next_second()
    database.execute("RESET MASTER")
    with pytest.raises(DifferentServer):
        verify(database, stream)
    insert(database, 1, 2, 3)
    with pytest.raises(DifferentServer, match="reset"):
        verify(database, stream)


def test_only_a_purge_of_unread_transactions_needs_a_reread(database, tmp_path):
    proof = Proof(tmp_path, database)
    proof.check()
    purge(database.server)
    insert(database, 1)
    proof.check(may_reread=False)
    insert(database, 2)
    purge(database.server)
    assert "purged" in proof.check()[0]


def test_a_replica_must_log_what_it_applies(database, replica):
    replica.execute("CREATE USER cdc", "GRANT SELECT, REPLICATION SLAVE, BINLOG MONITOR ON *.* TO cdc")
    replica.server.crash()
    replica.server.flags += ("--log-slave-updates=OFF",)
    replica.server.start()
    for user, named in (("root", "must be ON"), ("cdc", "SLAVE MONITOR")):
        (problem,) = source_at(replica.url.replace("root@", f"{user}@")).check()
        assert named in problem.cause
