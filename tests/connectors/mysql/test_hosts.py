"""Several hosts in a url."""

import pytest

from tailrace.errors import ConfigError
from tailrace_connectors.mysql.client.url import parse_hosts
from testbed.databases import MySQLDatabase
from testbed.in_process import sync
from testbed.product import Product
from testbed.servers import MariaDB, MySQL, free_port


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
        for number, is_read_only in ((2, "ON"), (3, "OFF")):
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
