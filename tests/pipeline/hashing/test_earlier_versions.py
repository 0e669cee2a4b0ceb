"""Hashing or excluding a column whose clear values are already stored."""

import pytest

from tailrace.connection import read_changes
from tailrace.errors import SqlError
from tailrace_sinks.mirror.schema import evolution
from testbed.compare import assert_feed_replays
from testbed.copies.compare import assert_copy_equals, writer_url
from testbed.leaks.search import places_of
from testbed.servers.base import eventually
from testbed.shards.tenants import Tenants
from tests.connectors.debezium.topics import Mirrored, Topic
from tests.pipeline.capture.test_exclusion import excluding
from tests.pipeline.hashing.shop import (
    LISTS,
    SECRET,
    SINK,
    HashingShop,
    assert_gone_with_the_retention,
    hashing,
    with_past,
)
from tests.sinks.feed.rig import section
from tests.sinks.mirror.history.replay import Stored

long = pytest.mark.long
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
HISTORY = "SELECT _op, id, email FROM table_history('shop.t') ORDER BY _sequence"
REORG = "REORG TABLE shop.t APPLY (PURGE)"


@pytest.mark.parametrize("treatment", LISTS)
@pytest.mark.sample("postgres-hashed")
def test_no_version_feed_sink_or_history_shows_the_values_and_the_config_destroys_none(database, tmp_path, treatment):
    shop = with_past(tmp_path, database)
    clear_history = shop.rows(HISTORY)
    assert SECRET in shop.everything_shown()
    shown = shop.email if treatment == "hashed" else lambda _: None
    database.execute(f"INSERT INTO t VALUES (3, 'later@{SECRET}')")
    shop.configure(LISTS[treatment] + SINK + 'start = "earliest"\n' + SINK.replace("out", "all") + 'changes = "all"\n')
    assert SECRET not in shop.everything_shown()
    shop.synced("t")
    assert not shop.rereads()
    assert places_of(shop, "later@") == []
    assert len(shop.events()) >= 5
    assert not [place for place in places_of(shop, SECRET) if place.startswith(("out", "all"))]
    assert_feed_replays(shop.changes("shop.t"), shop.table("t"))
    Stored(shop).assert_replays()
    if treatment == "hashed":
        assert [row[2] for row in shop.rows(HISTORY)] == list(map(shown, (1, 2, 1, "new", "later")))
        assert shop.rows(f"SELECT id FROM shop.t VERSION AS OF 1 WHERE mail = hash_value('1@{SECRET}')") == [(1,)]
    assert shop.rows("FROM shop.t VERSION AS OF 1 ORDER BY id") == [(1, shown(1)), (2, shown(2))]
    assert read_changes(shop.location("shop.t"), 0, 1).read_all()["mail"].to_pylist() == [None, None]
    with pytest.raises(SqlError, match="mail has been hashed or excluded since"):
        shop.sql("RESTORE TABLE shop.t TO VERSION AS OF 1")

    shop.configure("")
    assert SECRET not in shop.everything_shown()
    assert shop.synced("t") == [(2, f"new@{SECRET}"), (3, f"later@{SECRET}")]
    assert shop.rows(HISTORY) == [*clear_history, ("c", 3, None), ("r", 3, f"later@{SECRET}")]
    assert shop.rows("SELECT mail FROM shop.t VERSION AS OF 1 WHERE id = 1") == [(f"1@{SECRET}",)]
    Stored(shop).assert_replays()


@long
@on_postgres
@pytest.mark.parametrize("treatment", LISTS)
def test_the_files_lose_the_values_with_the_retention(database, tmp_path, treatment):
    shop = with_past(tmp_path, database)
    shop.configure(LISTS[treatment])
    shop.synced("t")
    assert any("_tailrace/history" in place for place in places_of(shop, f"1@{SECRET}"))
    assert_gone_with_the_retention(shop, LISTS[treatment])
    shop.configure("")
    assert shop.synced("t") == [(2, f"new@{SECRET}")]
    assert [row[:2] for row in shop.rows(HISTORY)] == [("r", 1), ("r", 2), ("d", 1), ("u", 2), ("r", 2)]


@long
@on_postgres
def test_erase_finds_a_row_by_its_hash_and_reorg_removes_all_clear_values_at_once(database, tmp_path):
    shop = with_past(tmp_path, database)
    shop.configure(LISTS["hashed"])
    shop.synced("t")
    shop.sql(f"ERASE FROM shop.t WHERE email = hash_value('1@{SECRET}')")
    assert places_of(shop, f"1@{SECRET}", shop.email(1)) == []
    shop.sql(REORG)
    assert places_of(shop, SECRET) == []
    assert shop.rows(HISTORY) == [("r", 2, shop.email(2)), ("u", 2, shop.email("new"))]
    assert shop.rows("FROM shop.t VERSION AS OF 1") == [(2, shop.email(2))]
    shop.configure("")
    assert shop.synced("t") == [(2, f"new@{SECRET}")]
    assert shop.rows("FROM shop.t VERSION AS OF 1") == [(2, None)]
    assert shop.rows(HISTORY) == [("r", 2, None), ("u", 2, None), ("r", 2, f"new@{SECRET}")]


@long
@on_postgres
def test_reorg_says_that_it_cannot_erase_partition_values(database, tmp_path):
    partitioned = 'partition_by = ["email"]\n'
    database.execute("CREATE TABLE t (id int PRIMARY KEY, email text)", f"INSERT INTO t VALUES (1, '1@{SECRET}')")
    shop = HashingShop(tmp_path, database, "history = true")
    shop.configure(hashing() + partitioned)
    shop.synced("t")
    shop.configure(hashing("email") + partitioned)
    shop.synced("t")
    assert SECRET not in shop.everything_shown()
    assert b"were partitioned by email" in shop.sql(REORG).schema.metadata[b"message"]
    assert shop.rows("FROM shop.t VERSION AS OF 1") == [(1, shop.email(1))]
    database.execute("DELETE FROM t")
    assert_gone_with_the_retention(shop, hashing("email") + partitioned)
    assert not [path for path in tmp_path.rglob("*") if SECRET in path.name]
    assert b"partitioned" not in shop.sql(REORG).schema.metadata[b"message"]


@long
@on_postgres
def test_a_running_daemon_takes_in_the_list(database, tmp_path):
    shop = with_past(tmp_path, database, options=SINK)
    published = len(shop.events())
    with shop.background("run") as daemon:
        database.execute("INSERT INTO t VALUES (3, NULL)")
        eventually(lambda: len(shop.events()) > published)
        shop.configure(SINK + LISTS["hashed"])
        eventually(lambda: "are now in use" in shop.log.read_text())
        eventually(lambda: shop.email("new") in str(shop.events()))
        database.execute(f"INSERT INTO t VALUES (4, 'later@{SECRET}')")
        eventually(lambda: shop.email("later") in str(shop.events()))
        shop.sql(REORG)
        daemon.terminate()
        daemon.wait()
    assert places_of(shop, "later@") == []
    assert {place.partition("/")[0] for place in places_of(shop, SECRET)} == {"out"}


@long
@on_postgres
def test_a_column_goes_from_list_to_list(database, tmp_path):
    shop = with_past(tmp_path, database)
    for treatment in ("excluded", "hashed", "excluded", "hashed"):
        shop.configure(LISTS[treatment])
        is_hashed = treatment == "hashed"
        assert shop.synced("t") == [(2, shop.email("new")) if is_hashed else (2,)]
        assert SECRET not in shop.everything_shown()
        Stored(shop).assert_replays()
    assert [row[2] for row in shop.rows(HISTORY)] == list(map(shop.email, (1, 2, 1, "new")))


@long
@pytest.mark.parametrize("key", [", PRIMARY KEY (id)", ""])
def test_a_key_or_partition_column_is_hashed_in_place(database, servers, tmp_path, key):
    with servers("postgres").database() as target:
        copy = section("postgres", url=writer_url(target))
        shop = with_past(tmp_path, database, key, f'[sources.shop.table.t]\npartition_by = ["id"]\n{copy}')
        count = len(shop.rows(HISTORY))
        database.execute(f"INSERT INTO t VALUES (3, '3@{SECRET}')", "UPDATE t SET email = NULL WHERE id = 2")
        shop.configure(f'{hashing("id", "email")}partition_by = ["id"]\n{copy}')
        assert set(shop.synced("t")) == {(shop.hash_of(2), None), (shop.hash_of(3), shop.email(3))}
        assert_copy_equals(shop.table("t"), target, "shop", "t")
        assert not shop.rereads()
        assert shop.rows("SELECT mail FROM shop.t VERSION AS OF 1 WHERE id = hash_value(1)") == [(shop.email(1),)]
        assert len(shop.rows(HISTORY)) == count + (2 if key else 3)
        assert Stored(shop).history.key == (("id",) if key else ())
        Stored(shop).assert_replays()
        shop.run("verify")
        shop.configure(copy)
        assert shop.synced("t") == [(2, None), (3, f"3@{SECRET}")]
        assert_copy_equals(shop.table("t"), target, "shop", "t")
        Stored(shop).assert_replays()


@long
@on_postgres
def test_a_column_that_is_renamed_into_the_list_stays_hidden_after_it_is_dropped(database, tmp_path):
    shop = with_past(tmp_path, database)
    database.execute("ALTER TABLE t RENAME email TO contact", "INSERT INTO t VALUES (3, NULL)")
    shop.configure(excluding("contact", table="t"))
    assert shop.synced("t") == [(2,), (3,)]
    assert SECRET not in shop.everything_shown()
    database.execute("ALTER TABLE t DROP contact", "ALTER TABLE t ADD email text", "UPDATE t SET email = 'open'")
    shop.configure("")
    assert shop.synced("t") == [(2, "open"), (3, "open")]
    assert SECRET not in shop.everything_shown()


@long
@on_postgres
@pytest.mark.parametrize("treatment", LISTS)
@pytest.mark.parametrize(
    "steps",
    [
        ["ALTER email TYPE bytea USING email::bytea", "RENAME email TO contact"],
        ["ALTER email TYPE int USING length(email)", "RENAME email TO contact"],
        ["RENAME email TO contact; ALTER TABLE t ALTER contact TYPE bytea USING contact::bytea"],
        ["RENAME email TO contact", "DROP contact", "ADD contact text"],
    ],
    ids=["retyped", "unfit", "in one re-read", "added again"],
)
def test_a_column_is_followed_through_its_names_and_types(database, tmp_path, treatment, steps):
    shop = with_past(tmp_path, database)
    for step in ["ADD note text DEFAULT 'kept'", *steps, "DROP note"]:
        database.execute(f"ALTER TABLE t {step}")
        shop.synced("t")
    assert SECRET in shop.everything_shown()
    shop.configure(LISTS[treatment].replace("email", "contact"))
    assert SECRET not in shop.everything_shown()
    with pytest.raises(SqlError, match="has yet to follow it"):
        shop.sql(REORG)
    shop.synced("t")
    versions = [f"FROM shop.t VERSION AS OF {version} ORDER BY id" for version in range(shop.latest() + 1)]
    shown = list(map(shop.rows, versions))
    assert [row[1] for row in shown[1]] == ([shop.email(1), shop.email(2)] if treatment == "hashed" else [None] * 2)
    assert "kept" in str(shown)
    assert SECRET not in shop.everything_shown()
    shop.sql(REORG)
    assert places_of(shop, SECRET) == []
    assert list(map(shop.rows, versions)) == shown
    Stored(shop).assert_replays()


@long
@on_postgres
@pytest.mark.parametrize("name", ["email", "contact"])
def test_a_column_that_release_0_1_excluded_is_hidden_and_erased(database, tmp_path, monkeypatch, name):
    shop = with_past(tmp_path, database)
    with monkeypatch.context() as released:
        released.setattr(evolution, "with_withheld", lambda metadata, _: metadata)
        shop.configure(LISTS["excluded"])
        shop.synced("t")
        if name != "email":
            database.execute(f"ALTER TABLE t RENAME email TO {name}")
            shop.configure(excluding(name, table="t"))
            shop.synced("t")
    assert places_of(shop, SECRET)
    assert SECRET not in shop.everything_shown()
    shop.sql(REORG)
    assert places_of(shop, SECRET) == []


@long
@on_postgres
def test_a_table_that_outlives_its_source_shows_no_clear_value(database, tmp_path):
    shop = with_past(tmp_path, database)
    database.execute("DROP TABLE t")
    shop.sync()
    database.execute("CREATE TABLE t (id int PRIMARY KEY, email text)", f"INSERT INTO t VALUES (5, '5@{SECRET}')")
    shop.synced("t")
    shop.configure(LISTS["hashed"])
    shop.synced("t")
    with pytest.raises(SqlError, match="was dropped before its column email was hashed"):
        shop.sql("UNDROP TABLE shop.t AS first")
    database.execute("DROP TABLE t")
    shop.configure("")
    shop.sync()
    shop.sql("UNDROP TABLE shop.t")
    for statement in ("INSERT INTO shop.t VALUES (6, 'x')", "CREATE OR REPLACE TABLE shop.t AS SELECT 1 AS n"):
        shop.sql(statement)
        assert shop.rows("FROM shop.t VERSION AS OF 1") == [(5, shop.email(5))]
        assert SECRET not in str(shop.changes("shop.t").to_pylist())
        with pytest.raises(SqlError, match="has been hashed or excluded since"):
            shop.sql("RESTORE TABLE shop.t TO VERSION AS OF 1")


@long
def test_a_topic_is_hashed_although_it_cannot_be_reread(broker, tmp_path):
    topic = Topic(broker)
    product = Mirrored(tmp_path, broker, topic.prefix)
    topic.put(1, "a")
    topic.put(2, "b")
    product.synced()
    product.configure(hashing("id", "value", table="items"))
    topic.send("d", {"id": 2})
    assert product.synced() == product.rows("SELECT hash_value(1), hash_value('a')")
    product.configure(hashing("value", table="items"))
    assert "Put id back in hash_columns" in product.sync()
    product.configure(hashing("id", table="items"))
    topic.put(3, "c")
    assert set(product.synced()) == set(product.rows("VALUES (hash_value(1), NULL), (hash_value(3), 'c')"))


@long
def test_a_merged_table_is_hashed_and_shown_again(database, tmp_path, sync):
    tenants = Tenants(database)
    for name in "ab":
        tenants.add(name, "CREATE TABLE @t (id INT PRIMARY KEY, email VARCHAR(40), v INT)")
        tenants.execute(name, f"INSERT INTO @t VALUES (1, '{name}.{SECRET}', 5)")
    sync(tenants.product(tmp_path, "history = true"))
    query = "SELECT id, email, v FROM shop.t ORDER BY _database"
    for number, columns in enumerate([("email",), ("email", "v"), ("id", "email", "v")], 6):
        tenants.execute("a", f"UPDATE @t SET v = {number}")
        product = tenants.product(tmp_path, "history = true", hashing(*columns))
        sync(product)
        rows = f"(VALUES (1, 'a.{SECRET}', {number}), (1, 'b.{SECRET}', 5)) AS clear(id, email, v)"
        shown = ", ".join(f"hash_value({it})" if it in columns else it for it in ("id", "email", "v"))
        assert product.rows(query) == product.rows(f"SELECT {shown} FROM {rows}")
        assert SECRET not in str(product.rows("FROM table_history('shop.t')"))
    product = tenants.product(tmp_path, "history = true")
    assert SECRET not in str(product.rows("FROM shop.t VERSION AS OF 1"))
    sync(product)
    tenants.assert_merged(product, "t")
