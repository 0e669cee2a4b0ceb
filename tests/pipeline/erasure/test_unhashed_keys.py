"""Erasing a row whose key was hashed for a time."""

import pytest

from testbed.leaks.search import places_of
from tests.pipeline.erasure.rig import notes_of, on_postgres
from tests.pipeline.hashing.shop import HashingShop, hashing


@on_postgres
@pytest.mark.parametrize(
    ("kind", "condition"),
    [("int", "id = 7"), ("text", "id = '7'"), ("int", "email = 'zed-secret-2'")],
    ids=["number", "text", "from the hashed time"],
)
@pytest.mark.sample("number-postgres")
def test_it_leaves_the_versions_that_have_only_its_hash(database, kind, condition, tmp_path):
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
