"""`hash_columns` on tables that are hashed from their first snapshot on."""

import pytest

from tailrace.config.file import load_config
from tailrace.errors import AccessDenied, SqlError, TailraceError
from tailrace.sql.engine.context import Context
from tailrace.sql.session import run_script
from tailrace.warehouse.manifest import CATALOG_PATH
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.operations.recovery import recover
from testbed.leaks.search import places_of
from testbed.product import Product
from tests.connectors.debezium.topics import PLACEHOLDER, Mirrored, Topic
from tests.pipeline.capture.daily_partitions import DailyPartitions
from tests.pipeline.hashing.shop import SECRET, HashingShop, hashing

long = pytest.mark.long
on_mysql = pytest.mark.parametrize("database", ["mysql"], indirect=True)
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
TABLE = "CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(40))"


def insert(*ids, table="t"):
    return f"INSERT INTO {table} VALUES " + ", ".join(f"({id_}, '{id_}@{SECRET}')" for id_ in ids)


@long
def test_equal_values_hash_alike_in_both_databases_and_after_a_new_master_key_or_catalog(servers, tmp_path):
    names = ["n", "price", "day", "moment", "flag", "ratio", "word"]
    values = "(7, 1.50, '2026-05-01', '2026-05-01 10:03:00', true, 0.5, 'Straße')"
    literals = ["7", "1.5", "DATE '2026-05-01'", "TIMESTAMP '2026-05-01 10:03:00'", "true", "0.5", "'Straße'"]
    with servers("mysql").database() as mysql, servers("postgres").database() as postgres:
        mysql.execute(
            "CREATE TABLE t (n INT PRIMARY KEY, price DECIMAL(5, 2), day DATE, moment DATETIME, flag BOOLEAN,"
            " ratio FLOAT, word VARCHAR(9) CHARACTER SET latin1)",
            f"INSERT INTO t VALUES {values}",
        )
        postgres.execute(
            "CREATE TABLE t (n bigint PRIMARY KEY, price numeric(20, 9), day timestamp, moment timestamp, flag bool,"
            " ratio float8, word text)"
        )
        other = f'[sources.other]\nurl = "{postgres.url}"\n[sources.other.table.t]\nhash_columns = {names}\n'
        product = Product(tmp_path, mysql, extra=hashing(*names) + other)
        product.run("sync")
        expected = product.rows("SELECT " + ", ".join(f"hash_value({it}) AS c{n}" for n, it in enumerate(literals)))
        product.run("keys", "rotate")
        for file in (tmp_path / "warehouse").glob(f"{CATALOG_PATH}*"):
            file.unlink()
        recover(load_config(product.config))
        postgres.execute(f"INSERT INTO t VALUES {values}")
        mysql.execute("ALTER TABLE t MODIFY n BIGINT, MODIFY price DECIMAL(9, 4), MODIFY ratio DOUBLE")
        product.run("sync")
        product.run("verify")
        assert product.rows("FROM shop.t") == product.rows("FROM other.t") == expected


@long
@pytest.mark.parametrize("through_kafka", [False, True])
def test_a_debezium_topic_has_the_hashes_of_the_values_that_it_encodes(broker, tmp_path, through_kafka):
    decimal = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    digits = {"scale": "2", "connect.decimal.precision": "5"}
    columns = {
        "id": ({"type": "string"}, f"1@{SECRET}", f"'1@{SECRET}'"),
        "n": ({"type": "int32"}, 7, "7"),
        "price": (decimal | {"parameters": digits}, "AJY=", "1.5"),
        "day": ({"type": "int32", "name": "io.debezium.time.Date"}, 20574, "DATE '2026-05-01'"),
        "moment": (
            {"type": "string", "name": "io.debezium.time.ZonedTimestamp"},
            "2026-05-01T12:03:00+02:00",
            "TIMESTAMP '2026-05-01 10:03:00'",
        ),
        "flag": ({"type": "boolean"}, True, "true"),
        "ratio": ({"type": "double"}, 0.5, "0.5"),
        "word": ({"type": "string"}, "Straße", "'Straße'"),
    }
    topic = Topic(broker)
    topic.fields = {name: kind for name, (kind, _, _) in columns.items()} | {"note": {"type": "string"}}
    row = {name: value for name, (_, value, _) in columns.items()} | {"note": "planted"}
    product = Mirrored(tmp_path, broker, topic.prefix, hashing(*columns, table="items"), through_kafka)
    topic.send("c", row)
    topic.send("c", row | {"id": f"2@{SECRET}"})
    product.synced()
    topic.send("u", row | {"word": PLACEHOLDER})
    topic.send("d", {"id": f"2@{SECRET}"})
    hashes = ", ".join(f"hash_value({literal}) AS {name}_" for name, (_, _, literal) in columns.items())
    assert product.synced() == product.rows(f"SELECT {hashes}, 'planted'")
    assert any(place.startswith("topic") for place in places_of(product, "planted")) == through_kafka
    assert places_of(product, SECRET, "Straße") == []


@long
def test_a_default_a_rename_and_a_new_table_let_no_value_in(database, tmp_path):
    database.execute(TABLE, insert(1))
    shop = HashingShop(tmp_path, database)
    shop.configure(hashing("email"))
    shop.synced("t")
    database.execute("ALTER TABLE t ADD COLUMN pin INT DEFAULT 4711")
    shop.configure(hashing("email", "pin"))
    assert shop.synced("t") == [(1, shop.email(1), shop.hash_of(4711))]
    database.execute("ALTER TABLE t RENAME COLUMN email TO mail", f"INSERT INTO t VALUES (2, '2@{SECRET}', NULL)")
    assert "hash_columns lists email, but the table has no such column" in shop.sync()
    shop.configure(hashing("mail", "pin"))
    assert shop.synced("t")[1] == (2, shop.email(2), None)
    database.execute("CREATE TABLE copy (id INT PRIMARY KEY, mail VARCHAR(40))", insert(3, table="copy"))
    assert "which [sources.shop.table.t] hashes, and no hash_columns of its own" in shop.sync()
    shop.configure(hashing("mail", "pin") + hashing("mail", table="copy"))
    assert shop.synced("copy") == [(3, shop.email(3))]
    database.execute("ALTER TABLE t RENAME TO u", f"INSERT INTO u VALUES (3, '3@{SECRET}', NULL)")
    assert "[sources.shop.table.t] has hash_columns, but no" in shop.sync()
    assert shop.rows("SELECT u.id FROM shop.u JOIN shop.copy USING (mail)") == [(3,)]
    assert places_of(shop, SECRET) == []


@long
@on_postgres
def test_a_large_value_that_the_log_leaves_out_keeps_its_hash(database, tmp_path):
    database.execute(
        "CREATE TABLE t (id int PRIMARY KEY, v int, body text, tags text[])",
        "ALTER TABLE t ALTER body SET STORAGE EXTERNAL",
        "INSERT INTO t VALUES (1, 1, repeat('x', 50000), '{a,NULL}')",
    )
    shop = HashingShop(tmp_path, database)
    shop.configure(hashing("id", "body", "tags"))
    shop.synced("t")
    database.execute("UPDATE t SET v = 2", "UPDATE t SET id = 5")
    assert shop.synced("t") == [(shop.hash_of(5), 2, shop.hash_of("repeat('x', 50000)"), [shop.hash_of("'a'"), None])]
    assert not shop.rereads()


@long
def test_a_filter_tests_the_clear_values_of_a_hashed_key_and_column(database, tmp_path):
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(40), body TEXT)")
    database.execute("ALTER TABLE t ALTER body SET STORAGE EXTERNAL" if database.kind == "postgres" else "DO 0")
    database.execute(f"INSERT INTO t VALUES (1, 'a@{SECRET}', 'x'), (2, 'b@{SECRET}', repeat('y', 50000))")
    shop = HashingShop(tmp_path, database)
    shop.configure(hashing("id", "email", "body") + """where = "email LIKE 'a@%'"\n""")
    assert shop.synced("t") == [(shop.hash_of(1), shop.email("a"), shop.hash_of("'x'"))]
    database.execute(f"UPDATE t SET email = CASE id WHEN 1 THEN 'c@{SECRET}' ELSE 'a@{SECRET}' END")
    assert shop.synced("t") == [(shop.hash_of(2), shop.email("a"), shop.hash_of("repeat('y', 50000)"))]
    shop.run("verify")
    assert not shop.rereads()
    assert places_of(shop, SECRET, "y" * 20) == []


@long
@on_mysql
def test_minimal_images_find_their_rows_by_a_hashed_key(database, tmp_path):
    database.execute("CREATE TABLE t (code VARCHAR(9) PRIMARY KEY, v INT, pin INT)")
    database.execute("INSERT INTO t VALUES ('a', 1, 1), ('b', 2, 2), ('c', 3, 3)")
    shop = HashingShop(tmp_path, database)
    shop.configure(hashing("code", "pin"))
    shop.synced("t")
    database.execute(
        "SET SESSION binlog_row_image = MINIMAL",
        "UPDATE t SET v = 7 WHERE code = 'A'",
        "UPDATE t SET code = 'B' WHERE code = 'b'",
        "DELETE FROM t WHERE code = 'C'",
    )
    assert set(shop.synced("t")) == {
        (shop.hash_of("'a'"), 7, shop.hash_of(1)),
        (shop.hash_of("'B'"), 2, shop.hash_of(2)),
    }
    assert not shop.rereads()


@on_mysql
@pytest.mark.parametrize(
    ("kind", "child_lists", "reread"),
    [("INT", ["parent"], None), ("INT", [], "only one of its two tables"), ("VARCHAR(9)", ["parent"], "spelling")],
)
@pytest.mark.sample("INT-child_lists0-None-mysql")
def test_a_cascade_goes_by_hashes_or_else_the_child_is_read(database, tmp_path, kind, child_lists, reread):
    one, spelled, two, three = (1, 1, 2, 3) if kind == "INT" else ("'a'", "'A'", "'b'", "'c'")
    database.execute(
        f"CREATE TABLE p (code {kind} PRIMARY KEY)",
        f"CREATE TABLE t (id INT PRIMARY KEY, parent {kind},"
        " FOREIGN KEY (parent) REFERENCES p (code) ON DELETE CASCADE ON UPDATE CASCADE)",
        f"INSERT INTO p VALUES ({one}), ({two})",
        f"INSERT INTO t VALUES (1, {spelled}), (2, {two})",
    )
    shop = HashingShop(tmp_path, database, "reread_pause_ratio = 0")
    shop.configure(hashing("code", table="p") + hashing(*child_lists))
    shop.synced("t")
    database.execute(f"DELETE FROM p WHERE code = {one}", f"UPDATE p SET code = {three}")
    assert shop.synced("t") == [(2, shop.hash_of(three) if child_lists else three)]
    assert [reread in text for text in shop.rereads()] == ([True] if reread else [])


@long
def test_partition_bounds_of_a_hashed_column_are_not_stored(database, tmp_path):
    DailyPartitions(database, has_key=False)
    shop = HashingShop(tmp_path, database)
    shop.configure(hashing("day"))
    shop.synced("t")
    database.execute("DROP TABLE p1" if database.kind == "postgres" else "ALTER TABLE t DROP PARTITION p1")
    assert len(shop.synced("t")) == int(database.execute("SELECT count(*) FROM t")[0][0])
    log = b"".join(file.read_bytes() for file in shop.location("shop.t").glob("_delta_log/*.json"))
    assert b"VALUES IN" not in log
    assert b"p2" not in log


def test_only_the_owner_and_admins_can_hash_a_guess(tmp_path):
    product = Product(tmp_path)
    product.sql("CREATE DATABASE d; CREATE USER ann; GRANT ADMIN ON DATABASE d TO ann")
    assert product.rows("SELECT hash_value(7) = HASH_VALUE('7') AS same, hash_value(NULL) AS none") == [(True, None)]
    assert product.rows("SELECT hash_value(7)") != Product(tmp_path / "other").rows("SELECT hash_value(7)")
    with pytest.raises(SqlError, match="A view cannot call hash_value"):
        product.sql("CREATE VIEW d.v AS SELECT hash_value(1) AS h")
    with Warehouse(load_config(product.config)) as warehouse:
        for query in ("SELECT hash_value(7)", "SELECT ('a').\"HASH_VALUE\" /* */ ()"):
            with pytest.raises(AccessDenied, match="use hash_value"):
                run_script(query, Context(warehouse, "ann"))


def test_hash_value_goes_by_the_text_that_a_table_would_store(tmp_path):
    uuid = "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"
    texts = {
        f"{uuid}::UUID": uuid,
        "'a'::BLOB": "'a'",
        "'a'::ENUM('a', 'b')": "'a'",
        "'[1]'::JSON": "'[1]'",
        "18446744073709551615::UBIGINT": "'18446744073709551615'",
        "-7::HUGEINT": "'-7'",
        "TIMESTAMPTZ '2026-05-01 12:03:00+02'": "'2026-05-01 10:03:00.000000'",
    }
    pairs = ", ".join(f"hash_value({value}) = hash_value({text})" for value, text in texts.items())
    product = Product(tmp_path)
    assert product.rows(f"SELECT [{pairs}] AS same") == [([True] * len(texts),)]
    for value in ("TIME '10:03:00'", "['a']"):
        with pytest.raises(TailraceError, match="cannot be hashed"):
            product.sql(f"SELECT hash_value({value})")
