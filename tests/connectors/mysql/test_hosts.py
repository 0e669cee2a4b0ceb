"""Several hosts in a url."""

from functools import partial

import pytest

from tailrace.errors import ConfigError
from tailrace_connectors.mysql.client.url import parse_hosts
from testbed.databases import MySQLDatabase
from testbed.in_process import sync
from testbed.product import Product
from testbed.servers.base import eventually, free_port
from testbed.servers.mysql import MariaDB, MySQL


def test_each_host_gets_the_rest_of_the_url():
    found = parse_hosts("mysql://a,b:p,@w@one,[::1]:3307,two:3308/my,db?ssl-mode=required")
    assert list(map(str, found)) == ["one:3306", "[::1]:3307", "two:3308"]
    assert {(it.user, it.password(), it.database, it.ssl_mode) for it in found} == {
        ("a,b", b"p,@w", "my,db", "REQUIRED")
    }


@pytest.mark.parametrize(("hosts", "problem"), [("one,", "names no host"), ("one,two:x", "port")])
def test_a_wrong_host_is_named(hosts, problem):
    with pytest.raises(ConfigError, match=problem):
        parse_hosts(f"mysql://cdc@{hosts}/shop")


@pytest.mark.long
@pytest.mark.parametrize("start", [lambda *flags: MySQL("8.4", *flags), MariaDB], ids=["mysql", "mariadb"])
def test_the_first_host_that_answers_and_fits_is_followed(tmp_path, servers, start):
    with start("--server-id=1") as first, start("--server-id=2") as second, first.database() as database:
        second.replicate(first)
        database.execute("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
        hosts = ",".join(f"127.0.0.1:{port}" for port in (free_port(), first.port, second.port))
        product = Product(tmp_path, url=f"mysql://root@{hosts}/{database.name}")
        sync(product)
        second.catch_up_with(first)
        second.promote()
        successor = MySQLDatabase(second, database.name)
        # At first the former primary has all that the tables hold, and later it lacks some.
        for number, is_read_only in ((2, "OFF"), (3, "ON"), (4, "OFF")):
            first.execute(f"SET GLOBAL read_only = {is_read_only}")
            successor.execute(f"INSERT INTO t VALUES ({number})")
            sync(product)
            product.assert_mirrors(successor)
        product.run("check")
        assert "Re-read" not in str(product.rows("DESCRIBE HISTORY shop.t"))
        second.crash()
        refusal = product.refusal("sync")
        assert all(host in refusal for host in hosts.split(","))
        assert "lacks" in refusal
        first.execute("SET GLOBAL read_only = ON")
        assert "read-only" in product.refusal("sync")


@pytest.mark.long
def test_a_replica_that_has_purged_its_binlog_gives_way_to_the_primary(tmp_path, servers):
    with MySQL("8.4", "--server-id=1") as primary, MySQL("8.4", "--server-id=2") as replica:
        replica.replicate(primary)
        with primary.database() as database:
            database.execute("CREATE TABLE t (id INT PRIMARY KEY)")
            replica.catch_up_with(primary)
            hosts = f"127.0.0.1:{replica.port},127.0.0.1:{primary.port}"
            product = Product(tmp_path, url=f"mysql://root@{hosts}/{database.name}")
            sync(product)
            for number, purging in enumerate([[replica], [replica, primary]]):
                database.execute(f"INSERT INTO t VALUES ({number})")
                replica.catch_up_with(primary)
                for server in purging:
                    server.execute("FLUSH BINARY LOGS")
                    eventually(partial(purge, server))
                sync(product)
                product.assert_mirrors(database)
                assert ("Re-read" in str(product.rows("DESCRIBE HISTORY shop.t"))) == (primary in purging)


def purge(server):
    server.execute(f"PURGE BINARY LOGS TO '{server.execute('SHOW BINARY LOGS')[-1][0]}'")
    return len(server.execute("SHOW BINARY LOGS")) == 1
