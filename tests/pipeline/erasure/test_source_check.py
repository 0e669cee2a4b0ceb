"""ERASE on a binlog table that may not know what its source has."""

import pytest

from tailrace.erasure import source_check
from tailrace.errors import SqlError
from testbed.in_process import sync
from testbed.leaks.search import places_of
from testbed.product import Product
from testbed.servers.base import eventually
from testbed.shards.tenants import Tenants
from tests.pipeline.erasure.rig import ERASE, HISTORY, LIFE, create, kafka_section, live, notes_of, on_postgres

pytestmark = pytest.mark.long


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
    with monkeypatch.context() as patch:
        patch.setattr(source_check, "MAX_AGE_SECONDS", 0)
        with pytest.raises(SqlError, match="last synced"):
            product.sql(ERASE)
    assert places_of(product, "zed-secret")
    assert "since the last sync, at 20" in notes_of(product)
    assert places_of(product, "zed-secret") == []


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
        with pytest.raises(SqlError, match="1 row that still exists"):
            product.sql(ERASE)
        assert daemon.poll() is None
    product.assert_mirrors(database)


def test_a_row_that_the_filter_has_removed_can_be_erased_and_can_return(database, tmp_path):
    extra = '[sources.shop.table.t]\nwhere = "wanted = 1"\n'
    product = Product(tmp_path, database, source_options=HISTORY, extra=extra)
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(40), wanted INT)")
    changes = ["INSERT INTO t VALUES (7, 'zed-secret-1', 1), (8, 'bob', 1)", "UPDATE t SET wanted = 0 WHERE id = 7"]
    live(product, database, changes)
    assert "`where` leaves out" in notes_of(product)
    live(product, database, ["UPDATE t SET email = 'zed-secret-2' WHERE id = 7"])
    assert places_of(product, "zed-secret") == []
    assert product.rows("SELECT id FROM table_history('shop.t')") == [(8,)]
    live(product, database, ["UPDATE t SET wanted = 1"])
    assert product.rows("SELECT email, _op FROM table_history('shop.t') WHERE id = 7") == [("zed-secret-2", "c")]
    product.assert_mirrors(database)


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
