"""ERASE on binlog tables: with a history, sinks, a daemon, Kafka and S3."""

import json
import time
import uuid

import pytest

from tailrace.errors import SqlError
from testbed.leaks.search import places_of
from testbed.product import Product
from testbed.relays.s3 import S3Relay
from testbed.relays.warehouse import S3Product

ERASE = "ERASE FROM shop.t WHERE email = 'zed-secret-1'"
HISTORY = 'history = true\ncommit_interval = "100ms"'
LIFE = (
    "INSERT INTO t VALUES (1, 'ann'), (7, 'zed-secret-1'), (8, 'bob')",
    "UPDATE t SET email = CASE id WHEN 7 THEN 'zed-secret-2' ELSE 'changed' END",
    "DELETE FROM t WHERE id IN (1, 7)",
)
pytestmark = pytest.mark.long
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def file_sink(name, changes="net"):
    return f'[sinks.{name}]\ntype = "file"\npath = "../{name}"\ntables = ["shop.*"]\nchanges = "{changes}"\n'


def events(folder):
    return [json.loads(line) for file in sorted(folder.rglob("*.jsonl")) for line in file.read_text().splitlines()]


def live(product, database, statements=LIFE):
    for statement in statements:
        database.execute(statement)
        product.run("sync")


def create(product, database, key="PRIMARY KEY"):
    live(product, database, [f"CREATE TABLE t (id INT {key}, email VARCHAR(40))"])


def assert_erased(product, database):
    assert places_of(product, "zed-secret") == []
    history = "SELECT id, count(*) FROM table_history('shop.t') WHERE id < 9 GROUP BY id ORDER BY id"
    assert product.rows(history) == [(1, 3), (8, 2)]
    product.assert_mirrors(database)


def test_all_versions_of_a_row_go_once_the_source_has_deleted_it(database, tmp_path):
    product = Product(tmp_path, database, source_options=HISTORY)
    create(product, database)
    live(product, database, LIFE[:2])
    with pytest.raises(SqlError, match="1 row that still exists"):
        product.sql(ERASE)
    live(product, database, LIFE[2:])
    found = " ".join(places_of(product, "zed-secret"))
    assert all(kind in found for kind in ("cache/", "_change_data", "history/part", "history/_delta_log"))
    product.sql(ERASE)
    assert_erased(product, database)
    (tmp_path / "warehouse/_tailrace/catalog.sqlite").unlink()
    product.run("catalog", "recover")
    product.run("sync")
    assert_erased(product, database)


@on_postgres
def test_lagging_sinks_get_the_other_changes_and_only_the_key(database, tmp_path):
    sinks = {"net": "net", "every": "all", "early": "net", "current": "net"}
    extra = "".join(file_sink(name, changes) for name, changes in sinks.items())
    product = Product(tmp_path / "home", database, source_options=HISTORY, extra=extra)
    create(product, database)
    live(product, database, ["INSERT INTO t VALUES (9, 'first')"])
    product.run("pause", "early")
    live(product, database, LIFE[:1])
    for name in ("net", "every"):
        product.run("pause", name)
    live(product, database, LIFE[1:])
    assert product.sql(ERASE)["sinks"].to_pylist() == [["current", "every", "net"]]
    for name in ("net", "every", "early"):
        product.run("resume", name)
    product.run("sync")

    def parts(name):
        """Row 7's events, and the others."""
        short = [(it["id"], it["op"], it["before"], it["after"]) for it in events(tmp_path / name)]
        return [[it for it in short if ((it[2] or it[3])["id"] == 7) == own] for own in (True, False)]

    whole, others = parts("current")
    delete = (whole[-1][0], "d", {"id": 7, "email": None}, None)
    assert parts("net") == [[whole[0], delete], others]
    assert parts("early") == [[], others]
    assert [it[1:] for it in parts("every")[0]] == [whole[0][1:], delete[1:]]
    assert sorted(str(it[1:]) for it in parts("every")[1]) == sorted(str(it[1:]) for it in others)
    assert not list((product.location("shop.t") / "_tailrace/erasure").iterdir())


@on_postgres
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_lagging_copy_ends_without_the_row(database, servers, tmp_path, key):
    with servers("postgres").database() as target:
        sink = f'[sinks.copy]\ntype = "postgres"\nurl = "{target.url}"\ntables = ["shop.*"]\n'
        product = Product(tmp_path, database, source_options=HISTORY, extra=sink)
        database.execute(f"CREATE TABLE t (id INT {key}, email VARCHAR(40))", "ALTER TABLE t REPLICA IDENTITY FULL")
        live(product, database, LIFE[:1])
        product.run("pause", "copy")
        live(product, database, LIFE[1:])
        product.sql("ERASE FROM shop.t WHERE id = 7")
        product.run("resume", "copy")
        product.run("sync")
        assert list(target.execute("SELECT * FROM shop.t")) == [(8, "changed")]
    assert places_of(product, "zed-secret") == []
    product.assert_mirrors(database)


@on_postgres
def test_on_s3_and_through_kafka_beside_a_busy_daemon(database, servers, broker, bucket, tmp_path):
    kafka = f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "t{uuid.uuid4().hex}"\n'

    def wait_for(rows):
        deadline = time.monotonic() + 120
        while product.rows("SELECT count(id) FROM shop.t") != [(rows,)]:
            assert time.monotonic() < deadline, product.log.read_text()
            time.sleep(0.1)

    with servers("postgres").database() as catalog, S3Relay(servers("s3").port) as relay:
        product = S3Product(tmp_path, database, bucket, relay, catalog, source_options=HISTORY, extra=kafka)
        create(product, database)
        with product.background("run") as daemon:
            database.execute(LIFE[0])
            wait_for(3)
            database.execute(*LIFE[1:])
            wait_for(1)
            assert any(place.startswith("topic") for place in places_of(product, "zed-secret"))
            with product.background("sql", ERASE) as erasure:
                ids = iter(range(100, 10**6))
                while erasure.poll() is None:
                    database.execute(f"INSERT INTO t VALUES ({next(ids)}, 'new')")
                    time.sleep(0.05)
                assert erasure.wait() == 0, product.log.read_text()
            database.execute("DELETE FROM t WHERE id >= 100", "INSERT INTO t VALUES (9, 'last')")
            product.run("sync")
            assert daemon.poll() is None
        assert_erased(product, database)
        assert "re-read" not in str(product.sql("DESCRIBE HISTORY shop.t")).lower()
        product.run("verify")
