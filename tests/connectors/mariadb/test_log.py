"""MariaDB's events and GTIDs."""

import contextlib
import threading

import pytest

from tailrace.errors import PositionLost, UnreadableLog
from tailrace.stream.messages import INSERT
from tailrace.stream.positions import TransactionId
from testbed.servers.base import eventually
from tests.connectors.mysql.proxy import Proxy
from tests.connectors.mysql.rig import BinlogRig, images, read_until_error

TABLE = "CREATE TABLE t (id INT PRIMARY KEY)"


def prepared(xid, statement):
    return f"XA START {xid}", statement, f"XA END {xid}", f"XA PREPARE {xid}"


def test_several_domains_and_servers_resume_each_where_it_stopped(database, follow):
    rig = follow(TABLE)
    for number, (domain, server) in enumerate([(7, 1), (7, 2**32 - 1), (0, 5), (7, 1), (0, 1), (0, 5)]):
        database.execute(f"SET gtid_domain_id = {domain}, server_id = {server}", f"INSERT INTO t VALUES ({number})")
        if number % 2:
            database.execute("FLUSH BINARY LOGS")
        rig.reopen()
        (event,) = rig.drain()
        assert (event.origin, images([event])) == (f"{domain}-{server}", [(INSERT, number)])
        assert rig.position == rig.source.head()


def test_a_number_that_goes_back_loses_the_position(database, follow):
    database.execute("SET gtid_domain_id = 8, gtid_seq_no = 100", TABLE)
    rig = follow()
    database.execute("SET gtid_domain_id = 8, gtid_seq_no = 50", "INSERT INTO t VALUES (1)")
    assert isinstance(read_until_error(rig.reader), PositionLost)
    database.execute("SET gtid_domain_id = 8", "INSERT INTO t VALUES (2)")
    assert images(follow().run("INSERT INTO t VALUES (3)")) == [(INSERT, 3)]


def test_a_domain_whose_last_writer_has_the_lower_number(database, follow):
    database.execute("SET gtid_domain_id = 9, gtid_seq_no = 100", TABLE)
    database.execute("SET gtid_domain_id = 9, server_id = 2, gtid_seq_no = 50", "INSERT INTO t VALUES (1)")
    assert images(follow().run("INSERT INTO t VALUES (2)")) == [(INSERT, 2)]


def test_xa_rows_come_with_the_commit(database, follow):
    rig = follow(TABLE)
    for xid, number in (("'kept', X'FE', 7", 1), ("'undone'", 2)):
        assert rig.run(*prepared(xid, f"INSERT INTO t VALUES ({number})")) == []
    assert rig.run("XA ROLLBACK 'undone'") == []
    before = rig.position
    (event,) = rig.run("XA COMMIT 'kept', X'FE', 7")
    assert images([event]) == [(INSERT, 1)]
    assert not before.covers(TransactionId(event.origin, event.transactions[0]))


@pytest.mark.parametrize("shape", ["id INT PRIMARY KEY", "id INT"])
def test_a_snapshot_waits_for_what_is_logged_but_not_yet_visible(database, follow, set_globally, shape):
    """A primary that waits for a semi-synchronous replica holds a commit just there."""
    rig = follow(f"CREATE TABLE t ({shape})")
    set_globally("rpl_semi_sync_master_wait_point", "AFTER_SYNC")
    set_globally("rpl_semi_sync_master_timeout", 2000)
    set_globally("rpl_semi_sync_master_enabled", "ON")
    writer = threading.Thread(target=database.execute, args=["INSERT INTO t VALUES (1)"])
    writer.start()

    def is_logged():
        assert rig.source.head() != rig.position

    eventually(is_logged)
    assert rig.read([rig.copies["t"].table])["t"].snapshot.num_rows == 1
    writer.join()


def test_checksums_may_come_and_go(database, follow, set_globally):
    rig = follow(TABLE)
    for number, algorithm in enumerate(["NONE", "NONE", "CRC32"]):
        set_globally("binlog_checksum", algorithm)
        assert images(rig.run(f"INSERT INTO t VALUES ({number})")) == [(INSERT, number)]
        rig.reopen()


def test_an_unknown_event_stops_the_source(database, set_globally):
    set_globally("binlog_checksum", "NONE")
    database.execute(TABLE)
    with Proxy(database) as proxy, contextlib.closing(BinlogRig(database, proxy.url)) as rig:
        rig.start()
        # The type and the server of an XID event.
        proxy.alter = lambda data: data.replace(b"\x10\1\0\0\0\x1b\0\0\0", b"\xac\1\0\0\0\x1b\0\0\0")
        database.execute("INSERT INTO t VALUES (1)")
        error = read_until_error(rig.reader)
    assert isinstance(error, UnreadableLog)
    assert "unknown type 172" in error.cause
