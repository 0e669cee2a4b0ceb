"""One source that follows many databases, each of which lands in the database of its own name."""

import json

import pytest

from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import load_config
from tailrace.warehouse.consistent_reads import ConsistentReads
from tailrace.warehouse.warehouse import Warehouse
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.databases.rig import TABLE, assert_mirrored, edit, listed, product_of, rereads
from tests.pipeline.service.probes import Port

long = pytest.mark.long


@pytest.mark.parametrize(
    ("database", "transport"),
    [
        ("mysql", "local"),
        ("mysql", "kafka"),
        ("mariadb", "local"),
        ("mysql-8.0-offsets", "local"),
        ("postgres", "local"),
    ],
    indirect=["database"],
)
@pytest.mark.sample("mysql-local")
def test_databases_come_and_go(tenants, transport, tmp_path, sync, servers):
    broker = servers("kafka") if transport == "kafka" else None
    tenants.execute("a", "INSERT INTO @t VALUES (3, 3), (4, 4), (5, 5)")
    product = product_of(tenants, tmp_path, "snapshot_chunk_rows = 2", broker=broker)
    sync(product)
    assert_mirrored(tenants, product)
    tenants.execute("a", "TRUNCATE TABLE @t", "INSERT INTO @t VALUES (2, 9)")
    tenants.execute("b", "ALTER TABLE @t ADD COLUMN w INT", "UPDATE @t SET w = 9 WHERE id = 1")
    tenants.add("c.d", TABLE, "INSERT INTO @t VALUES (1, 5)")
    sync(product)
    assert_mirrored(tenants, product)
    assert not rereads(product, f"{tenants.label('b')}.t")
    tenants.drop("a")
    tenants.execute("c.d", "UPDATE @t SET v = 6")
    sync(product)
    assert_mirrored(tenants, product)
    assert "shop" not in product.sql("SHOW DATABASES")["name"].to_pylist()
    assert product.run("verify").decode().splitlines() == [
        f"{tenants.label('b')}.t: equal to the source (2 rows)",
        f"{tenants.label('c.d')}.t: equal to the source (1 rows)",
    ]
    product.run("resync", f"{tenants.label('c.d')}.t")
    product.run("check")
    product.run("teardown", "shop")


@pytest.mark.parametrize("database", ["mysql", "mariadb"], indirect=True)
@pytest.mark.sample("mysql")
def test_renames_and_foreign_keys_cross_databases(tenants, tmp_path, sync):
    a, b = map(tenants.label, "ab")
    key = f"up INT, FOREIGN KEY (up) REFERENCES {a}.t (id) ON DELETE CASCADE"
    tenants.execute("b", f"CREATE TABLE @child (id INT PRIMARY KEY, {key})", "INSERT INTO @child VALUES (1, 1), (2, 2)")
    sinks = "".join(f'[sinks.{it}]\ntype = "file"\ntables = ["{tenants.label(it)}.*"]\npath = "{it}"\n' for it in "ac")
    product = product_of(tenants, tmp_path, extra=sinks)
    sync(product)
    tenants.add("c")
    c = tenants.label("c")
    tenants.execute("a", "DELETE FROM @t WHERE id = 1", f"RENAME TABLE @t TO {c}.t", f"DELETE FROM {c}.t WHERE id = 2")
    tenants.execute("b", f"RENAME TABLE @t TO {tenants.database.name}.t", "ALTER TABLE @child RENAME TO @kid")
    sync(product)
    assert_mirrored(tenants, product)
    assert not rereads(product, f"{c}.t") + rereads(product, f"{b}.kid")

    def published(sink):
        lines = (line for file in (tmp_path / sink).rglob("*.jsonl") for line in file.read_text().splitlines())
        events = [event for event in map(json.loads, lines) if event.get("op") == "d"]
        return [(event["source"]["db"], event["before"]["id"]) for event in events]

    assert published("a") == [(a, 1)]
    # As after any renaming, a sink that newly takes a table gets its whole feed.
    assert published("c") == [(a, 1), (c, 2)]


@long
def test_a_daemon_takes_up_a_new_database_through_its_one_stream(tenants, tmp_path):
    port = Port()
    product = product_of(tenants, tmp_path, 'commit_interval = "200ms"', f'[monitoring]\nlisten = "{port.address}"')
    a, c = map(tenants.label, "ac")

    def assert_one_stream():
        dumps = "SELECT COUNT(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'"
        assert tenants.database.execute(dumps) == [("1",)]

    def assert_counted():
        assert port.values("rows_total", source="shop", table=f"{c}.t", operation="insert") == [1]

    with product.background("run"):
        eventually(lambda: assert_mirrored(tenants, product), 300)
        tenants.add("c", TABLE, "INSERT INTO @t VALUES (1, 5)")
        tenants.execute("a", "DELETE FROM @t WHERE id = 1")
        eventually(lambda: assert_mirrored(tenants, product), 120)
        eventually(assert_one_stream)
        eventually(assert_counted)
        product.run("pause", f"{a}.t")
        assert [(row["source"], row["table"]) for row in product.status() if row["state"] == "paused"] == [
            ("shop", f"{a}.t")
        ]
        tenants.execute("a", "UPDATE @t SET v = 7")
        product.run("resume", f"shop.{a}.t")
        eventually(lambda: assert_mirrored(tenants, product), 120)
        assert "no mirrored table" in product.refusal("pause", f"{a}.missing")


@long
def test_a_name_that_is_taken_is_refused(tenants, tmp_path):
    a, b = map(tenants.label, "ab")
    tenants.execute("a", "CREATE TABLE @u (id INT PRIMARY KEY)")
    product = product_of(tenants, tmp_path, extra=f'[sources.{b}]\nurl = "{tenants.database.url}"')
    product.sql(f"CREATE DATABASE {a}; CREATE TABLE {a}.t AS SELECT 'mine' AS note")
    product.refusal("sync")
    reasons = {row["table"]: row["reason"] for row in product.status() if row["state"] == "blocked"}
    assert reasons == {
        f"{a}.t": f"The warehouse has a managed table {a}.t.",
        f"{b}.t": f"The warehouse's database {b} belongs to the source {b}.",
    }
    assert listed(product) == {(a, "t"), (a, "u")}
    assert product.rows(f"SELECT * FROM {a}.t") == [("mine",)]
    refusal = product.refusal("check")
    assert all(reason in refusal for reason in reasons.values())


@long
def test_a_second_source_cannot_take_the_tables_of_the_first(tenants, tmp_path, sync):
    a = tenants.label("a")
    product = product_of(tenants, tmp_path)
    sync(product)
    second = f'[sources.second]\nurl = "{tenants.database.server.url("")}"\ndatabases = ["{a}"]\n'
    product.config.write_text(product.config.read_text() + second)
    product.refusal("sync")
    blocked = [(row["source"], row["reason"]) for row in product.status() if row["state"] == "blocked"]
    assert blocked == [("second", f"The warehouse has a table {a}.t already, from the source shop.")]
    assert_mirrored(tenants, product)
    product.run("verify", f"{a}.t")


def test_sections_apply_to_every_database_or_to_one(tenants, tmp_path, sync):
    a, b = map(tenants.label, "ab")
    tenants.execute("a", "CREATE TABLE @_t_gho LIKE @t", "CREATE TABLE @dull (id INT PRIMARY KEY)")
    sections = f'[sources.shop.table.t]\nexclude_columns = ["v"]\n[sources.shop.table."{a}.t"]\nhistory = true'
    product = product_of(tenants, tmp_path, 'exclude = ["d*"]', sections)
    sync(product)
    assert listed(product) == {(a, "t"), (a, "_t_gho"), (b, "t")}
    assert all(product.sql(f"FROM {database}.{name}").column_names == ["id"] for database, name in listed(product))
    tenants.execute("a", "DELETE FROM @t WHERE id = 2")
    sync(product)
    assert product.rows(f"SELECT _op FROM table_history('{a}.t') WHERE id = 2 ORDER BY _sequence") == [("r",), ("d",)]
    with pytest.raises(Exception, match="keeps no history"):
        product.sql(f"FROM table_history('{b}.t')")
    for statement in (f"DROP TABLE {a}.t", f"DROP DATABASE {a} CASCADE"):
        with pytest.raises(Exception, match=r"under \[sources.shop\]"):
            product.sql(statement)
    with Warehouse(load_config(product.config)) as warehouse:
        point = SourceProgress(warehouse.catalog, "shop").checkpoint().point
        reads = ConsistentReads(warehouse.catalog)
        assert {entry.id: reads.version_in_point(entry) for entry in warehouse.catalog.tables()} == point.versions
    product.run("check")


@long
def test_restoring_keeping_and_recovering(tenants, tmp_path, sync):
    a, b = map(tenants.label, "ab")
    product = product_of(tenants, tmp_path, 'on_drop = "keep"')
    sync(product)
    tenants.drop("b")
    sync(product)
    tenants.add("b", TABLE)
    product.sql(f"RESTORE TABLE {a}.t TO VERSION AS OF 0")
    assert product.states() == {f"{a}.t": "paused"}
    product.run("resync", f"{a}.t")
    assert product.rows(f"SELECT count(*) FROM {b}.t_kept_1") == [(2,)]
    product.sql(f"DROP TABLE {b}.t_kept_1")
    folder = product.location(f"{a}.t")
    for file in (tmp_path / "warehouse").rglob("catalog.*"):
        file.unlink()
    product.run("catalog", "recover")
    tenants.execute("a", "UPDATE @t SET v = 8")
    sync(product)
    assert_mirrored(tenants, product)
    assert product.location(f"{a}.t") == folder


@long
@pytest.mark.parametrize("transport", ["local", "kafka"])
def test_turning_merge_on_and_off_leaves_the_other_tables_alone(tenants, transport, tmp_path, sync, servers):
    a = tenants.label("a")
    product = product_of(tenants, tmp_path, "#merge", broker=servers("kafka") if transport == "kafka" else None)
    sync(product)
    edit(product, "#merge", "merge = true")
    tenants.execute("a", "UPDATE @t SET v = 8")
    sync(product)
    tenants.assert_merged(product, "t")
    assert product.states() == {"t": "streaming"}
    assert product.rows(f"SELECT sum(v) FROM {a}.t") == [(3,)]
    edit(product, "merge = true", "")
    sync(product)
    product.sql("DROP TABLE shop.t")
    assert_mirrored(tenants, product)


@long
def test_a_config_that_cannot_be_followed_is_explained(tenants, tmp_path):
    def refusal(url, options, command="check"):
        return Product(tmp_path, url=url, source_options=options).refusal(command)

    server = tenants.database.server.url("")
    assert "names a database too" in refusal(tenants.database.url, 'databases = ["a"]')
    assert "names no database" in refusal(server, "")
    assert "at least one" in refusal(server, "databases = []")
    assert "only for MySQL" in refusal("postgresql://cdc@127.0.0.1:1/shop", 'databases = ["a"]')
    assert "follows mysq*, but nothing" in refusal(server, f'databases = ["{tenants.prefix}*", "mysq*"]')
