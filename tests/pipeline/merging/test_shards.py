"""Shards that come, go, are emptied, re-read and compared, each without touching the others."""

import itertools

import pytest

from tailrace.base import failpoints
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.merging.rig import TABLE, blocked, latest

long = pytest.mark.long


def touched_since(product, version, table="t"):
    rows = product.changes(f"shop.{table}").to_pylist()
    return {row["_database"] for row in rows if row["_commit_version"] > version}


def add_keyless(tenants, name):
    full = [] if tenants.is_mysql else ["ALTER TABLE @log REPLICA IDENTITY FULL"]
    tenants.execute(name, "CREATE TABLE @log (v INT)", *full, "INSERT INTO @log VALUES (1), (1), (2)")


@pytest.mark.parametrize("transport", ["local", "kafka"])
@pytest.mark.sample("postgres-local", "mysql-kafka")
def test_shards_come_and_go(tenants, transport, tmp_path, sync, servers):
    for name in "ab":
        add_keyless(tenants, name)
    product = tenants.product(tmp_path, broker=servers("kafka") if transport == "kafka" else None)
    sync(product)
    assert product.table("t").column_names == ["_database", "id", "v"]
    tenants.execute("a", "UPDATE @t SET v = 7", "TRUNCATE TABLE @t", "INSERT INTO @t VALUES (2, 9)")
    tenants.execute("b", "ALTER TABLE @t ADD COLUMN w INT", "UPDATE @t SET w = 9 WHERE id = 1")
    tenants.execute("b", "DELETE FROM @log WHERE v = 1")
    tenants.add("c.d", TABLE, "INSERT INTO @t VALUES (1, 5)")
    add_keyless(tenants, "c.d")
    sync(product)
    for table in ("t", "log"):
        tenants.assert_merged(product, table)
    product.run("verify")
    version = latest(product)
    tenants.drop("b")
    sync(product)
    assert touched_since(product, version) == {tenants.label("b")}
    assert product.table("t").column_names == ["_database", "id", "v"]
    tenants.assert_merged(product, "log")


@long
@pytest.mark.parametrize("transport", ["local", "kafka"])
def test_the_commands_make_one_table_of_shards(tenants, transport, tmp_path, servers):
    product = tenants.product(tmp_path, broker=servers("kafka") if transport == "kafka" else None)
    product.run("sync")
    tenants.execute("a", "TRUNCATE TABLE @t")
    tenants.execute("b", "ALTER TABLE @t ADD COLUMN w INT", "UPDATE @t SET w = 9 WHERE id = 1")
    tenants.add("c", TABLE, "INSERT INTO @t VALUES (1, 1), (2, 2)")
    product.run("sync")
    product.run("verify")
    rows = product.rows("SELECT right(_database, 1), id, w FROM shop.t ORDER BY ALL")
    assert rows == [("b", 1, 9), ("b", 2, None), ("c", 1, None), ("c", 2, None)]


@long
def test_a_daemon_picks_up_a_new_shard_while_the_others_write(tenants, tmp_path):
    product = tenants.product(tmp_path, 'commit_interval = "100ms"')
    product.run("sync")
    with product.background("run"):
        eventually(lambda: product.run("status", "--check"))
        tenants.add("c", TABLE)
        for number in range(3, 200):
            tenants.execute("abc"[number % 3], f"INSERT INTO @t VALUES ({number}, 0)", "UPDATE @t SET v = v + 1")
        product.run("sync")
        tenants.assert_merged(product, "t")
        product.run("resync", "shop.t", "--shard", tenants.label("c"))
        product.run("verify")


@pytest.mark.parametrize("table", ["t", "log"])
@pytest.mark.sample("mysql-t")
def test_verify_and_resync_of_one_shard_read_only_its_rows(tenants, table, tmp_path, sync, monkeypatch):
    for name in "ab":
        add_keyless(tenants, name)
    product = tenants.product(tmp_path)
    sync(product)
    for name in "ab":
        tenants.execute(name, f"UPDATE @{table} SET v = 8 WHERE v = 2", f"DELETE FROM @{table} WHERE v = 1")
    with monkeypatch.context() as patch:
        patch.setattr("tailrace_sinks.mirror.table_writer.TableWriter.add", lambda *_: None)
        sync(product)
    one, other = tenants.label("a"), tenants.label("b")
    report = product.refusal("verify", f"shop.{table}", "--shard", one)
    assert ("1 different, 0 missing, 1 extra" if table == "t" else "0 different, 1 missing, 3 extra") in report
    assert other not in report
    version = latest(product, table)
    product.run("resync", f"shop.{table}", "--shard", one)
    assert touched_since(product, version, table) == {one}
    product.run("verify", "--shard", one)
    assert one not in product.refusal("verify")
    product.run("verify", "--repair")
    tenants.assert_merged(product, table)
    assert "has no shard nobody" in product.refusal("resync", "shop.t", "--shard", "nobody")


@long
def test_a_reread_of_the_whole_table_commits_only_the_difference(tenants, tmp_path, sync):
    product = tenants.product(tmp_path, "snapshot_chunk_rows = 1")
    tenants.add("c", TABLE, "INSERT INTO @t VALUES (1, 1)")
    sync(product)
    version = latest(product)
    product.run("pause", "shop.t")
    tenants.execute("a", "UPDATE @t SET v = 5 WHERE id = 1")
    tenants.drop("c")
    sync(product)
    product.run("resume", "shop.t")
    sync(product)
    tenants.assert_merged(product, "t")
    assert touched_since(product, version) == {tenants.label("a"), tenants.label("c")}


@pytest.mark.sample("mysql")
def test_on_drop_keeps_the_rows_of_a_dropped_shard(tenants, tmp_path, sync):
    product = tenants.product(tmp_path, 'on_drop = "keep"')
    sync(product)
    tenants.execute("a", "INSERT INTO @t VALUES (3, 3)")
    tenants.drop("a")
    sync(product)
    product.run("resync", "shop.t")
    product.run("verify")
    assert product.rows("SELECT count(*) FROM shop.t") == [(5,)]
    tenants.add("a", TABLE, "INSERT INTO @t VALUES (3, 3)")
    sync(product)
    tenants.assert_merged(product, "t")


@pytest.mark.parametrize("column", ["id", "v"])
@pytest.mark.sample("postgres-v")
def test_a_migration_cannot_take_the_values_of_kept_rows(tenants, column, tmp_path, sync):
    product = tenants.product(tmp_path, 'on_drop = "keep"')
    sync(product)
    tenants.execute("a", "UPDATE @t SET v = v + 2", "DROP TABLE @t")
    sync(product)
    tenants.retype("b", "t", column, "VARCHAR(9)")
    kept = f"{tenants.label('a')}.t"
    assert f'add "{kept}"' in product.refusal("sync")
    assert list(blocked(product)) == [f"{tenants.label('b')}.t"]
    assert product.rows("SELECT id, v FROM shop.t ORDER BY _database, id") == [(1, 3), (2, 4), (1, 1), (2, 2)]
    tenants.product(tmp_path, f'on_drop = "keep"\nexclude = ["{kept}"]')
    sync(product)
    tenants.assert_merged(product, "t", feed=False)


@long
def test_shards_that_swap_their_names_swap_their_rows(tenants, tmp_path, sync):
    product = tenants.product(tmp_path)
    sync(product)
    tenants.execute("a", "UPDATE @t SET v = 5")
    a, b, spare = tenants.label("a"), tenants.label("b"), tenants.database.name
    if tenants.is_mysql:
        tenants.database.execute(f"RENAME TABLE {a}.t TO {spare}.t, {b}.t TO {a}.t, {spare}.t TO {b}.t")
    else:
        tenants.database.execute(*(f"ALTER SCHEMA {x} RENAME TO {y}" for x, y in ((a, spare), (b, a), (spare, b))))
    tenants.execute("b", "DELETE FROM @t WHERE id = 1")
    sync(product)
    tenants.assert_merged(product, "t")
    tenants.execute("a", "ALTER TABLE @t RENAME TO " + ("@u" if tenants.is_mysql else "u"), "UPDATE @u SET v = 6")
    sync(product)
    for table in "tu":
        tenants.assert_merged(product, table)


@long
def test_a_table_goes_with_its_last_shard_and_an_excluded_shard_leaves(tenants, tmp_path, sync):
    tenants.execute("a", TABLE.replace("@t", "@u"), "INSERT INTO @u VALUES (1, 1)")
    product = tenants.product(tmp_path)
    sync(product)
    tenants.execute("a", "DROP TABLE @u")
    product = tenants.product(tmp_path, f'exclude = ["{tenants.label("b")}.*"]')
    sync(product)
    assert list(product.states()) == ["t"]
    assert product.rows("SELECT DISTINCT _database FROM shop.t") == [(tenants.label("a"),)]


@long
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_partition_takes_only_its_own_shards_rows_with_it(tenants, tmp_path, sync):
    part = "CREATE TABLE @p{0} PARTITION OF @p FOR VALUES FROM ({0}0) TO ({0}9)"
    for name in "ab":
        parts = (part.format(number) for number in (1, 2, 3))
        rows = "INSERT INTO @p VALUES (11), (21), (31)"
        tenants.execute(name, "CREATE TABLE @p (id INT PRIMARY KEY) PARTITION BY RANGE (id)", *parts, rows)
    product = tenants.product(tmp_path)
    sync(product)
    tenants.execute("a", "TRUNCATE @p1", "DROP TABLE @p2", "INSERT INTO @p VALUES (12)")
    tenants.execute("b", part.format(4), "INSERT INTO @p VALUES (41)", "ALTER TABLE @p DETACH PARTITION @p3")
    sync(product)
    tenants.assert_merged(product, "p")


@pytest.mark.sample("mysql")
def test_numbered_tables_are_told_apart_by_their_names(tenants, tmp_path, sync):
    for number in (1, 2):
        tenants.execute("a", TABLE.replace("@t", f"@orders_{number}"), f"INSERT INTO @orders_{number} VALUES (1, 1)")
    product = tenants.product(tmp_path, extra='[sources.shop.table.orders]\nmerge = ["orders_*"]')
    sync(product)
    tenants.execute("a", "TRUNCATE TABLE @orders_1", "UPDATE @orders_2 SET v = 2")
    tenants.execute("b", "CREATE TABLE @orders_1 (id INT PRIMARY KEY)", "INSERT INTO @orders_1 VALUES (1)")
    sync(product)
    product.run("verify")
    assert product.rows("FROM shop.orders ORDER BY ALL") == [
        (tenants.label("a"), "orders_2", 1, 2),
        (tenants.label("b"), "orders_1", 1, None),
    ]
    assert sorted(product.states()) == ["orders", "t"]


@long
def test_history_and_excluded_columns_cover_every_shard(tenants, tmp_path, sync):
    for name in "ab":
        tenants.execute(name, "ALTER TABLE @t ADD COLUMN secret TEXT", "UPDATE @t SET secret = 'hush'")
    section = '[sources.shop.table.t]\nexclude_columns = ["secret"]'
    product = tenants.product(tmp_path, "history = true", section, encryption=False)
    sync(product)
    for name, value in zip("abab", (3, 4, 5, 6), strict=True):
        tenants.execute(name, f"UPDATE @t SET v = {value} WHERE id = 1")
    tenants.execute("a", "TRUNCATE TABLE @t")
    sync(product)
    changes = "SELECT right(_database, 1), _op, v FROM table_history('shop.t') WHERE id = 1 AND _op <> 'r'"
    assert product.rows(f"{changes} ORDER BY _sequence") == [
        *[("a", "u", 3), ("b", "u", 4), ("a", "u", 5), ("b", "u", 6)],
        ("a", "d", 5),
    ]
    assert product.table("t").column_names == ["_database", "id", "v"]
    product.run("verify")


class Crash(BaseException):
    pass


@long
@pytest.mark.parametrize("point", ["log-entry", "source-checkpoint"])
def test_a_crash_after_any_commit_loses_and_repeats_nothing(tenants, point, tmp_path, sync, monkeypatch):
    for name in "ab":
        add_keyless(tenants, name)
    product = tenants.product(tmp_path)
    sync(product)
    tenants.execute("a", "INSERT INTO @log VALUES (1)", "TRUNCATE TABLE @t", "INSERT INTO @t VALUES (1, 4)")
    tenants.execute("b", "ALTER TABLE @log ADD COLUMN w INT DEFAULT 3", "INSERT INTO @log VALUES (1, 1)")
    tenants.add("c", TABLE, "INSERT INTO @t VALUES (1, 5)")
    tenants.execute("a", "INSERT INTO @log VALUES (1)")
    crashes = []

    def crash_at_the_second(name):
        if name == point and next(hits) == 2:
            crashes.append(name)
            raise Crash

    monkeypatch.setattr(failpoints, "observer", crash_at_the_second)
    for _ in range(40):
        hits = itertools.count(1)
        before = len(crashes)
        try:
            sync(product)
        except (Crash, AssertionError):
            assert len(crashes) > before
        else:
            break
    monkeypatch.undo()
    sync(product)
    assert len(crashes) > 2
    for table in ("t", "log"):
        tenants.assert_merged(product, table)


@long
def test_merging_can_be_turned_on_and_off(tenants, tmp_path, sync):
    tenants.database.execute("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 9)")

    def switch_to(product):
        if tenants.is_mysql:  # Its url now names another database, or none.
            assert "tailrace teardown" in product.refusal("sync")
            product.run("teardown", "shop")
        sync(product)

    sync(Product(tmp_path, tenants.database))
    for _ in range(2):
        merging = tenants.product(tmp_path)
        switch_to(merging)
        tenants.assert_merged(merging, "t", feed=False)
        plain = Product(tmp_path, tenants.database)
        switch_to(plain)
        assert plain.rows("FROM shop.t") == [(1, 9)]


@long
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_without_merge_each_schema_lands_in_the_database_of_its_name(tenants, tmp_path, sync):
    tenants.database.execute("CREATE TABLE other (id INT PRIMARY KEY)")
    product = Product(tmp_path, tenants.database, source_options='schemas = ["tenant_*"]')
    sync(product)
    tenants.execute("a", "DELETE FROM @t WHERE id = 1", "ALTER TABLE @t RENAME TO u")
    tenants.add("c", TABLE, "INSERT INTO @t VALUES (3, 3)")
    sync(product)
    product.run("verify")
    assert sorted(product.states()) == ["tenant_a.u", "tenant_b.t", "tenant_c.t"]
    assert product.rows("FROM tenant_a.u UNION ALL FROM tenant_c.t ORDER BY id") == [(2, 2), (3, 3)]


@long
def test_a_lost_catalog_commits_only_what_changed_meanwhile(tenants, tmp_path, sync):
    product = tenants.product(tmp_path, 'on_drop = "keep"')
    tenants.add("c", TABLE, "INSERT INTO @t VALUES (1, 1)")
    sync(product)
    tenants.drop("c")
    sync(product)
    version = latest(product)
    for file in tmp_path.rglob("catalog.*"):
        file.unlink()
    product.run("catalog", "recover")
    tenants.execute("a", "UPDATE @t SET v = 5")
    sync(product)
    assert touched_since(product, version) == {tenants.label("a")}
    assert product.rows("SELECT count(*), sum(v) FROM shop.t") == [(5, 14)]
