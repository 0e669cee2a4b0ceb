"""Statements and settings that rewrite a table, and rows that are hard to tell apart."""

import pytest

from testbed.copies.compare import assert_copy_equals
from testbed.in_process import sync
from testbed.product import Product
from tests.sinks.feed.rig import section

pytestmark = pytest.mark.long


def test_a_table_is_replaced_by_one_with_other_columns(rig):
    rig.sql("CREATE DATABASE lab; CREATE TABLE lab.t AS SELECT 1 AS id, 'a' AS s")
    rig.copy()
    for definition in (
        "AS SELECT 2 AS s, 'b' AS id",
        "AS SELECT 3 AS s, 'c' AS id",
        "AS SELECT [1.5] AS other",
        "(other DATE, n INT)",
        "(n INT, other DATE)",
        "AS SELECT 4 AS n",
        "",
        "AS SELECT 5 AS n",
    ):
        rig.sql(f"CREATE OR REPLACE TABLE lab.t {definition}")
        rig.copy()
    rig.sql("RESTORE TABLE lab.t TO VERSION 1")
    rig.copy()


def test_a_change_of_encryption_needs_no_load(rig):
    rig.sql("CREATE DATABASE lab; CREATE TABLE lab.t AS FROM range(9) r(n)")
    rig.copy()
    for number, is_on in enumerate([False, True, False]):
        rig.sql(f"DELETE FROM lab.t WHERE n = {number}")
        rig.sql(f"ALTER TABLE lab.t SET TBLPROPERTIES ('tailrace.encryption' = {is_on})")
        rig.sql(f"UPDATE lab.t SET n = -n WHERE n = {number + 5}")
    assert rig.copy() == []


def test_a_table_may_be_named_like_an_alias_in_the_sinks_statements(rig):
    for name in ("excluded", "copy", "gone"):
        table = rig.create(name)
        table.commit(insert=[{"id": 1}, {"id": 2}])
        rig.copy()
        table.commit(update=[{"id": 1, "note": "x"}], delete=[2])
        assert rig.copy() == []


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_mirrors_copy_follows_swaps_odd_floats_and_an_exclusion(tmp_path, database, target, caplog):
    caplog.set_level("INFO", "tailrace_sinks")
    database.execute(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b int, secret text)",
        "INSERT INTO t VALUES (1, 'x', 10, 's'), (2, 'y', 20, 's')",
        "CREATE TABLE bag (f float8, g float4[], secret text); ALTER TABLE bag REPLICA IDENTITY FULL",
        "INSERT INTO bag SELECT f::float8, ARRAY[f::float4], s FROM generate_series(1, 2),"
        " unnest('{0,-0,NaN,NULL}'::text[]) f, unnest(ARRAY['', NULL]) s",
    )
    sink = section("postgres", url=target.writer_url)
    product = Product(tmp_path, database, extra=sink)

    def check(*statements):
        database.execute(*statements)
        sync(product)
        for name in ("t", "bag"):
            assert_copy_equals(product.table(name), target, "shop", name)
        printed = "SELECT f::text, g::text FROM {} ORDER BY 1, 2"
        assert target.execute(printed.format("shop.bag")) == database.execute(printed.format("bag"))

    def delete_one(text):
        return f"DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag WHERE coalesce(f::text, 'NULL') = '{text}')"

    check("SELECT")
    check("BEGIN", *(f"UPDATE t SET id = {new} WHERE id = {old}" for old, new in [(1, 3), (2, 1), (3, 2)]), "COMMIT")
    check(*map(delete_one, ["-0", "NaN", "NULL"]))
    check("ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b", "UPDATE t SET a = 5")
    check("ALTER TABLE t DROP b; ALTER TABLE t ADD b text", "UPDATE t SET a = 6 WHERE id = 1")
    lists = "".join(f'[sources.shop.table.{name}]\nexclude_columns = ["secret"]\n' for name in ("t", "bag"))
    product = Product(tmp_path, database, extra=lists + sink)
    check(delete_one("0"), "UPDATE t SET a = 7")
    check("UPDATE bag SET f = -f")
    assert target.execute("SELECT table_name FROM information_schema.columns WHERE column_name = 'secret'") == []
    assert "again, because" not in caplog.text
