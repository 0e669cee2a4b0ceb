"""ERASE on a binlog table that may not know what its source has."""

import contextlib
import socket

import pytest

from tailrace.config.file import load_config
from tailrace.erasure import source_check
from tailrace.errors import ConfigError, SourceUnreachable, SqlError
from tailrace.ownership.leases import source_lease
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.capture import source_rows
from testbed.in_process import sync
from testbed.leaks.search import places_of
from testbed.product import Product
from testbed.servers.base import eventually
from testbed.shards.tenants import Tenants
from tests.connectors.debezium.topics import Mirrored, Topic
from tests.pipeline.console.rig import USERS, running_console
from tests.pipeline.erasure.rig import (
    ERASE,
    HISTORY,
    LIFE,
    create,
    kafka_section,
    live,
    notes_of,
    on_postgres,
    was_read_again,
)

EXISTS = "1 row that still exists"


@pytest.mark.long
@on_postgres
def test_a_table_that_does_not_follow_its_source_is_refused(database, tmp_path, monkeypatch):
    product = Product(tmp_path, database, source_options=HISTORY)
    create(product, database)
    live(product, database)
    for name in ("shop.t", "shop"):
        product.run("pause", name)
        with pytest.raises(SqlError, match=r"Nothing was erased.* was paused"):
            product.sql(ERASE)
        product.run("resume", name)
    config = product.config.read_text()
    product.config.write_text(f'{config}\n[sources.shop.table.t]\nexclude_columns = ["missing"]\n')
    product.refusal("sync")
    with pytest.raises(SqlError, match="It is blocked"):
        product.sql(ERASE)
    product.config.write_text(config)
    sync(product)
    monkeypatch.setattr(source_check, "MAX_WAIT_SECONDS", 0)
    with (
        Warehouse(load_config(product.config)) as warehouse,
        source_lease(warehouse.catalog, "shop").try_lock(),  # As a daemon does that never gets to the present.
        pytest.raises(SqlError, match="far behind"),
    ):
        product.sql(ERASE)
    product.sql("RESTORE shop.t TO VERSION 1")
    with pytest.raises(SqlError, match="RESTORE has paused it"):
        product.sql(ERASE)
    product.run("resync", "shop.t")
    sync(product)
    assert was_read_again(product)
    assert places_of(product, "zed-secret")
    assert "since the last sync, at 20" in notes_of(product)
    assert places_of(product, "zed-secret") == []


@pytest.mark.sample("mysql-PRIMARY KEY-False", "postgres-PRIMARY KEY-True")
@pytest.mark.parametrize(
    ("database", "key", "is_hashed"),
    [
        (kind, *case)
        for kind in ("mysql", "postgres")
        for case in (("PRIMARY KEY", False), ("PRIMARY KEY", True), ("", False))
    ],
    indirect=["database"],
)
def test_a_row_that_has_returned_since_the_last_sync_is_refused(database, tmp_path, monkeypatch, key, is_hashed):
    monkeypatch.setattr(source_rows, "_CHUNK_ROWS", 2)
    extra = '[sources.shop.table.t]\nhash_columns = ["id"]\n' if is_hashed else ""
    product = Product(tmp_path, database, extra=extra)
    database.execute(f"CREATE TABLE t (id INT {key}, email VARCHAR(40))")
    if database.kind == "postgres" and not key:
        database.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    rows = "(1, 'a'), (2, 'b'), (3, 'c'), (4, 'd'), (7, 'zed-secret-1')"
    live(product, database, [f"INSERT INTO t VALUES {rows}", "DELETE FROM t WHERE id = 7"])
    database.execute(f"INSERT INTO t VALUES (7, 'zed-secret-{2 if key else 1}')")
    with pytest.raises(SqlError, match=f"{EXISTS}.*Nothing was erased"):
        product.sql(ERASE)
    assert places_of(product, "zed-secret")
    live(product, database, ["DELETE FROM t WHERE id = 7"])
    product.sql(ERASE)
    assert places_of(product, "zed-secret") == []
    assert product.rows("SELECT count(*) FROM shop.t") == [(4,)]


@pytest.mark.long
@on_postgres
def test_a_source_that_cannot_be_asked_refuses_the_erasure(database, tmp_path, monkeypatch):
    product = Product(tmp_path, database)
    create(product, database)
    live(product, database)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = database.url.replace(f":{database.server.port}/", f":{unanswered.getsockname()[1]}/")
        with pytest.raises(SourceUnreachable, match=r"Nothing was erased\. shop\.t is not being mirrored"):
            Product(tmp_path, url=url).sql(ERASE)
    product = Product(tmp_path, database)
    database.execute("INSERT INTO t VALUES (7, 'back')")
    product.sql(USERS)
    with running_console(product) as console:
        assert EXISTS in console.api(ERASE).text
    database.execute("DELETE FROM t WHERE id = 7")
    without_secret = Product(tmp_path, url="${SHOP_URL}")
    with pytest.raises(ConfigError, match=r"Nothing was erased.*SHOP_URL"):
        without_secret.sql(ERASE)
    # A daemon answers for its source, so the statement needs no login.
    monkeypatch.setenv("SHOP_URL", database.url)
    with without_secret.background("run"):
        eventually(lambda: without_secret.status()[0]["state"] == "streaming")
        monkeypatch.delenv("SHOP_URL")
        assert without_secret.sql(ERASE)["files"][0].as_py()


@pytest.mark.long
def test_a_debezium_table_answers_for_its_source(broker, tmp_path):
    topic = Topic(broker)
    product = Mirrored(tmp_path, broker, topic.prefix)
    topic.put(7, "zed-secret")
    topic.put(8, "bob")
    product.synced()
    with pytest.raises(SqlError, match=EXISTS):
        product.sql("ERASE FROM shop.items WHERE id = 7")
    topic.send("d", {"id": 7})
    product.synced()
    product.sql("ERASE FROM shop.items WHERE id = 7")
    assert product.synced() == [(8, "bob")]
    assert places_of(product, "zed-secret") == []


@pytest.mark.long
@on_postgres
def test_rows_can_be_erased_once_their_source_has_left_the_config(database, tmp_path):
    product = Product(tmp_path, database, source_options=HISTORY)
    create(product, database)
    live(product, database)
    product.run("teardown", "shop")
    with pytest.raises(SqlError, match="yet to be read"):
        product.sql(ERASE)
    product = Product(tmp_path)
    product.sql(ERASE)
    assert places_of(product, "zed-secret") == []


@pytest.mark.long
@pytest.mark.parametrize("through_kafka", [False, True])
def test_a_daemon_catches_up_first(database, servers, tmp_path, through_kafka):
    extra = kafka_section(servers("kafka")) if through_kafka else ""
    product = Product(tmp_path, database, source_options='history = true\ncommit_interval = "1h"', extra=extra)
    create(product, database)
    with product.background("run") as daemon:
        eventually(lambda: product.status()[0]["state"] == "streaming")
        database.execute(*LIFE)
        assert "sync" not in notes_of(product)
        assert places_of(product, "zed-secret") == []
        assert product.rows("SELECT count(*) FROM table_history('shop.t')") == [(5,)]
        database.execute("INSERT INTO t VALUES (7, 'zed-secret-1')")
        with pytest.raises(SqlError, match=EXISTS):
            product.sql(ERASE)
        assert daemon.poll() is None
    product.assert_mirrors(database)


@pytest.mark.sample("postgres-PRIMARY KEY-False")
@pytest.mark.parametrize(
    ("database", "key", "beside_daemon"),
    [
        ("postgres", "PRIMARY KEY", False),
        ("postgres", "PRIMARY KEY", True),
        ("postgres", "", True),
        ("mysql", "PRIMARY KEY", True),
    ],
    indirect=["database"],
)
def test_a_row_that_only_the_filter_has_removed_is_refused(database, tmp_path, key, beside_daemon):
    extra = '[sources.shop.table.t]\nwhere = "wanted = 1"\n'
    product = Product(tmp_path, database, source_options=HISTORY, extra=extra)
    database.execute(f"CREATE TABLE t (id INT {key}, email VARCHAR(40), wanted INT)")
    if not key:
        database.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    changes = ["INSERT INTO t VALUES (7, 'zed-secret-1', 1), (8, 'bob', 1)", "UPDATE t SET wanted = 0 WHERE id = 7"]
    live(product, database, changes)
    with product.background("run") if beside_daemon else contextlib.nullcontext():
        eventually(lambda: not beside_daemon or product.status()[0]["state"] == "streaming")
        with pytest.raises(SqlError, match=EXISTS):
            product.sql(ERASE)
        assert product.rows("SELECT count(*) FROM table_history('shop.t') WHERE id = 7") == [(2,)]
        database.execute("DELETE FROM t WHERE id = 7")
        product.sql(ERASE)
    assert places_of(product, "zed-secret") == []
    assert product.rows("SELECT id FROM table_history('shop.t')") == [(8,)]


@pytest.mark.long
@pytest.mark.parametrize(
    "rule", ['where = "wanted = 1"', 'where = "wanted = 1"\nhash_columns = ["id"]'], ids=["clear", "hashed"]
)
def test_a_merged_table_asks_the_shard_that_had_the_row(database, tmp_path, rule):
    tenants = Tenants(database)
    for name, kind in (("a", "INT"), ("b", "BIGINT")):
        table = f"CREATE TABLE @t (id {kind} PRIMARY KEY, email VARCHAR(40), wanted INT)"
        tenants.add(name, table, f"INSERT INTO @t VALUES (7, 'secret-{name}', 1), (8, 'bob', 1)")
    product = tenants.product(tmp_path, HISTORY, f"[sources.shop.table.t]\n{rule}\n")
    sync(product)
    tenants.execute("a", "UPDATE @t SET wanted = 0 WHERE id = 7")
    tenants.execute("b", "DELETE FROM @t WHERE id = 7")
    sync(product)
    with pytest.raises(SqlError, match=EXISTS):
        product.sql("ERASE FROM shop.t WHERE email LIKE 'secret-%'")
    product.sql("ERASE FROM shop.t WHERE email = 'secret-b'")
    assert places_of(product, "secret-b") == []
    assert product.rows("SELECT count(*) FROM table_history('shop.t') WHERE email = 'secret-a'") == [(2,)]


@pytest.mark.long
def test_a_merged_table_goes_by_each_shard(database, tmp_path):
    tenants = Tenants(database)
    for name in "abcd":
        table = "CREATE TABLE @t (id INT PRIMARY KEY, email VARCHAR(40), n INT)"
        tenants.add(name, table, f"INSERT INTO @t VALUES (7, 'secret-{name}', 1), (8, 'bob', 1)")
    product = tenants.product(tmp_path, f'{HISTORY}\non_drop = "keep"')
    sync(product)
    for name in "ab":
        tenants.execute(name, "DELETE FROM @t WHERE id = 7")
    sync(product)
    tenants.drop("c")
    tenants.retype("b", "t", "n", "VARCHAR(9)")
    product.refusal("sync")
    erase = "ERASE FROM shop.t WHERE email = 'secret-{}'".format
    for name, refusal in (("b", r"shard \w+b\.t is blocked"), ("c", "has kept since"), ("d", "still exists")):
        with pytest.raises(SqlError, match=refusal):
            product.sql(erase(name))
    assert f"were not searched: {tenants.label('b')}.t." in notes_of(product, erase("a"))
    assert places_of(product, "secret-a") == []
    assert product.rows("SELECT count(DISTINCT email) FROM table_history('shop.t') WHERE id = 7") == [(3,)]

    left_out = f'exclude = ["{tenants.label("b")}.*", "{tenants.label("c")}.*"]'
    product = tenants.product(tmp_path, f'{HISTORY}\non_drop = "keep"\n{left_out}')
    tenants.present.remove("b")
    sync(product)
    product.sql("ERASE FROM shop.t WHERE email IN ('secret-b', 'secret-c')")
    assert places_of(product, "secret-b", "secret-c") == []
    tenants.assert_merged(product, "t")


@pytest.mark.long
@on_postgres
def test_a_hashed_column_is_compared_by_its_hash_and_an_excluded_one_not_at_all(database, tmp_path):
    product = Product(tmp_path, database, source_options=HISTORY)
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, email TEXT, phone TEXT)")
    live(product, database, ["INSERT INTO t VALUES (7, 'zed-secret-1', 'zed-secret-phone'), (8, 'bob', 'none')"])
    lists = '[sources.shop.table.t]\nhash_columns = ["email"]\nexclude_columns = ["phone"]\n'
    product = Product(tmp_path, database, source_options=HISTORY, extra=lists)
    live(product, database, ["SELECT 1", "DELETE FROM t WHERE id = 7"])
    with pytest.raises(SqlError, match="phone") as refusal:
        product.sql("ERASE FROM shop.t WHERE phone::INT = 0")
    assert "zed-secret" not in str(refusal.value)
    assert "hash_value" in notes_of(product)
    ((hashed,),) = product.rows("SELECT hash_value('zed-secret-1')")
    product.sql("ERASE FROM shop.t WHERE email = hash_value('zed-secret-1')")
    assert places_of(product, "zed-secret", hashed) == []
    assert product.rows("SELECT id FROM table_history('shop.t')") == [(8,)]
