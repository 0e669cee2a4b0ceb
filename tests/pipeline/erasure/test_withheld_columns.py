"""Erasing rows from a table whose columns are hashed or excluded, or once were."""

import pytest

from tailrace.errors import SqlError
from testbed.leaks.search import places_of
from tests.pipeline.erasure.rig import notes_of, on_postgres
from tests.pipeline.hashing.shop import LISTS, SECRET, HashingShop, hashing, with_past


@on_postgres
@pytest.mark.parametrize(
    ("kind", "condition"),
    [("int", "id = 7"), ("text", "id = '7'"), ("int", "email = 'zed-secret-2'")],
    ids=["number", "text", "from the hashed time"],
)
@pytest.mark.sample("number-postgres")
def test_a_row_leaves_the_versions_that_have_only_the_hash_of_its_key(database, kind, condition, tmp_path):
    database.execute(f"CREATE TABLE t (id {kind} PRIMARY KEY, email text)")
    database.execute("INSERT INTO t VALUES ('7', 'zed-secret-1'), ('8', 'bob-1')")
    shop = HashingShop(tmp_path, database, "history = true")
    shop.synced("t")
    for number, lists in ((2, hashing("id")), (3, "")):
        shop.configure(lists)
        database.execute(f"UPDATE t SET email = rtrim(email, '12') || {number}")
        shop.synced("t")
    database.execute("DELETE FROM t WHERE id = '7'")
    shop.synced("t")
    assert places_of(shop, "zed-secret-2")
    assert "was hashed for a time" in notes_of(shop, f"ERASE FROM shop.t WHERE {condition}")
    assert places_of(shop, "zed-secret") == []
    assert shop.rows("SELECT DISTINCT email FROM table_history('shop.t') ORDER BY 1") == [(f"bob-{n}",) for n in "123"]


@on_postgres
def test_a_list_that_the_table_has_yet_to_follow_is_not_passed_over(database, tmp_path):
    shop = with_past(tmp_path, database)
    shop.configure(hashing("email"))
    erase = f"ERASE FROM shop.t WHERE email = hash_value('1@{SECRET}')"
    with pytest.raises(SqlError, match="has yet to follow"):
        shop.sql(erase)
    shop.synced("t")
    shop.sql(erase)
    assert places_of(shop, f"1@{SECRET}") == []


@on_postgres
@pytest.mark.long
@pytest.mark.parametrize("kind", LISTS)
def test_a_condition_cannot_read_a_withheld_column_by_its_earlier_name(database, kind, tmp_path):
    table = "CREATE TABLE t (id int PRIMARY KEY, {} text)"
    database.execute(table.format("mail"), f"INSERT INTO t VALUES (1, '1@{SECRET}')")
    shop = HashingShop(tmp_path, database)
    shop.synced("t")
    database.execute("DROP TABLE t", table.format("email"))
    shop.synced("t")
    shop.configure(LISTS[kind])
    shop.synced("t")
    assert shop.sql(f"ERASE FROM shop.t WHERE mail = '1@{SECRET}'")["files"].to_pylist() == [0]
    assert shop.rows("SELECT id FROM shop.t VERSION AS OF 1") == [(1,)]
