"""Following a table's columns, key and name, beside what others have in the same database."""

import pyarrow as pa
import pytest

from tailrace.warehouse import table_moves
from tailrace.warehouse.consumer_retention import is_unpublished_after_drop
from tailrace_pipeline.publish import sink_loop
from tailrace_pipeline.publish.copies import worker
from tailrace_sinks.feed.postgres import session
from testbed.copies.compare import copied_tables
from testbed.relays.tcp import TcpRelay
from testbed.servers.base import eventually
from tests.sinks.feed.postgres.rig import alter, columns_of
from tests.sinks.feed.rig import row, rows

KEY = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'shop.orders'::regclass AND contype = 'p'"


@pytest.fixture
def orders(rig):
    table = rig.create()
    table.commit(insert=rows(range(1, 8)))
    rig.copy()
    return table


def test_columns_change_without_a_load_and_keep_their_views_and_indexes(rig, orders):
    rig.target.execute("CREATE VIEW v AS SELECT id, note FROM shop.orders", "CREATE INDEX mine ON shop.orders (note)")
    writers = rig.target.execute("SELECT xmin::text FROM shop.orders")
    columns = columns_of(orders)
    alter(orders, columns | {"n": pa.int32(), "f": pa.float32()}, defaults={"n": 7, "f": 0.1})
    alter(orders, columns_of(orders), renames={"note": "region", "region": "note"})
    assert rig.copy() == []
    assert rig.target.execute("SELECT xmin::text FROM shop.orders") == writers
    alter(orders, columns | {"n": pa.decimal128(12, 2), "f": pa.float64()})
    alter(orders, columns_of(orders), defaults={"note": None})
    alter(orders, {"number": pa.int64(), "region": pa.string(), "f": pa.float64()}, renames={"number": "id"})
    assert rig.copy() == []
    assert rig.target.execute(KEY) == [("PRIMARY KEY (number)",)]
    assert rig.target.execute("SELECT min(note), to_regclass('shop.mine')::text FROM v") == [("new", "shop.mine")]


def test_a_view_of_a_dropped_column_blocks_the_table_and_is_named(rig, orders):
    rig.target.execute("CREATE VIEW report AS SELECT note FROM shop.orders")
    alter(orders, {"id": pa.int64(), "region": pa.string()})
    rig.create("other").commit(insert=rows([1]))
    assert "view public.report depends on column note" in rig.blocked()["orders"]
    rig.assert_copied(but=["shop.orders"])
    rig.target.execute("DROP VIEW report")
    assert rig.copy() == []


def test_the_key_changes_and_goes(rig, orders):
    rig.target.execute("CREATE PUBLICATION onward FOR ALL TABLES")
    orders.replace(pa.Table.from_pylist([row(1, note="a"), row(2, note="b")]), key=("note", "region"))
    assert rig.copy() == ["its key has changed"]
    assert rig.target.execute(KEY) == [("PRIMARY KEY (note, region)",)]
    orders.replace(pa.Table.from_pylist([row(1, note=None), row(2), row(3)]), key=())
    rig.copy()
    orders.commit(delete=[2])
    assert (rig.copy(), rig.target.execute(KEY)) == ([], [])


def test_a_keyless_table_loses_only_as_many_equal_rows_as_were_deleted(rig):
    rig.sql("CREATE DATABASE lab; CREATE TABLE lab.t AS SELECT n % 2 AS a, NULL::INT AS b FROM range(6) r(n)")
    rig.copy()
    rig.sql("INSERT INTO lab.t VALUES (1, NULL), (1, NULL), (2, 2); RESTORE TABLE lab.t TO VERSION 0")
    rig.sql(
        "UPDATE lab.t SET b = 5 WHERE a = 0; ALTER TABLE lab.t ADD COLUMN c INT; UPDATE lab.t SET c = 1 WHERE a = 1"
    )
    assert rig.copy() == []


def test_a_managed_table_shows_the_values_that_no_feed_has(rig):
    rig.sql("CREATE DATABASE lab; CREATE TABLE lab.t AS FROM (VALUES (1, '7', 'a'), (2, 'x', 'b')) v(id, n, s)")
    rig.copy()
    rig.target.execute("CREATE VIEW v AS SELECT id FROM lab.t")
    for statement in (
        "ALTER TABLE lab.t ALTER COLUMN n TYPE INT",
        "ALTER TABLE lab.t ALTER COLUMN n TYPE VARCHAR",
        "ALTER TABLE lab.t DROP COLUMN s",
        "RESTORE TABLE lab.t TO VERSION 0",
        "ALTER TABLE lab.t DROP COLUMN s; ALTER TABLE lab.t ADD COLUMN s VARCHAR",
        "TRUNCATE lab.t",
    ):
        rig.sql(statement)
        rig.copy()
    assert rig.target.execute("TABLE v") == []


def test_readers_see_the_old_rows_until_a_load_has_ended(rig, orders, small_pieces):
    orders.replace(pa.Table.from_pylist(rows(range(20, 30))))
    rig.publish_until("postgres-sink-rows", 3)
    assert rig.target.execute("SELECT count(*), max(id) FROM shop.orders") == [(7, 7)]
    assert rig.copy() == []
    assert rig.target.execute("SELECT count(*) FROM pg_tables WHERE starts_with(tablename, 'load_')") == [(0,)]


def test_a_table_is_renamed_moved_dropped_and_undropped(rig, orders):
    identity = rig.target.execute("SELECT 'shop.orders'::regclass::oid")
    rig.sql("CREATE DATABASE lab; CREATE TABLE lab.orders (id INT)")
    entry = table_moves.move(rig.warehouse, orders.entry, "lab", "sales", None)
    assert rig.copy() == []
    assert rig.target.execute("SELECT 'lab.sales'::regclass::oid") == identity
    rig.sql("INSERT INTO lab.sales VALUES (9, 'x', 'y')")
    assert not is_unpublished_after_drop(rig.warehouse, table_moves.drop(rig.warehouse, entry))
    rig.copy()
    rig.sql("UNDROP TABLE lab.sales; DROP TABLE lab.orders PURGE")
    rig.copy()


def test_a_name_keeps_its_views_when_another_table_takes_it(rig):
    rig.sql("CREATE DATABASE lab; CREATE TABLE lab.t AS SELECT 1 AS id; CREATE TABLE lab.new AS SELECT 'x' s, 2 id")
    rig.copy()
    rig.target.execute("CREATE VIEW v AS SELECT id FROM lab.t")
    rig.sql("ALTER TABLE lab.t RENAME TO old; ALTER TABLE lab.new RENAME TO t")
    rig.copy()
    assert rig.target.execute("TABLE v") == [(2,)]
    rig.sql("DROP TABLE lab.t")
    rig.publish()
    assert rig.target.execute("TABLE v") == []
    rig.sql("CREATE TABLE lab.t AS SELECT 3 AS id")
    rig.copy()
    assert rig.target.execute("TABLE v") == [(3,)]


def test_a_table_that_leaves_the_patterns_keeps_its_copy_and_catches_up_later(make_rig, rig, orders):
    orders.commit(delete=[1])
    make_rig(tables=["other.*"]).publish()
    assert rig.target.execute("SELECT count(*) FROM shop.orders") == [(7,)]
    assert make_rig().copy() == []


@pytest.mark.parametrize("was_copied", [False, True])
def test_a_table_that_the_sink_did_not_make_is_never_touched(rig, was_copied):
    table = rig.create()
    table.commit(insert=rows([1]))
    if was_copied:
        rig.copy()
    role = f"writer_{rig.target.name}"
    rig.target.execute(
        f"SET ROLE {role}; CREATE SCHEMA IF NOT EXISTS shop; DROP TABLE IF EXISTS shop.orders",
        "CREATE TABLE shop.orders AS SELECT 1::int8 AS id, 'their' AS region, 'own' AS note",
    )
    table.commit(delete=[1])
    assert "which this sink did not make" in rig.blocked()["orders"]
    table_moves.drop(rig.warehouse, table.entry)
    rig.publish()
    assert rig.target.execute("TABLE shop.orders") == [(1, "their", "own")]


def test_a_table_that_takes_a_copys_place_under_a_running_sink_is_never_touched(rig, orders):
    rig.start_publishing()
    orders.commit(delete=[7])
    eventually(lambda: rig.target.execute("SELECT count(*) FROM shop.orders") == [(6,)])
    rig.target.execute(
        f"SET ROLE writer_{rig.target.name}",
        "ALTER TABLE shop.orders RENAME TO kept; CREATE TABLE shop.orders AS TABLE shop.kept",
    )
    orders.commit(delete=[1])
    eventually(lambda: "did not make" in (rig.sink_status()["reason"] or ""))
    assert rig.target.execute("SELECT count(*) FROM shop.orders JOIN shop.kept USING (id)") == [(6,)]


def test_two_warehouses_share_a_database_but_no_table(make_rig, rig, orders, tmp_path):
    other = make_rig(tmp_path / "other")
    other.create().commit(insert=rows([50]))
    other.create("theirs").commit(insert=rows([50]))
    assert list(other.blocked()) == ["orders"]
    rig.publish()
    rig.assert_copied(but=["shop.theirs"])
    other.assert_copied(but=["shop.orders"])


def test_a_long_query_holds_up_only_a_change_of_its_own_table(rig, orders, monkeypatch, impatient):
    monkeypatch.setattr(session, "LOCK_SECONDS", 0.2)
    with rig.target.connect() as analyst, analyst.transaction():
        analyst.execute("TABLE shop.orders")
        orders.replace(pa.Table.from_pylist(rows([1, 2])))
        rig.copy()
        alter(orders, columns_of(orders) | {"n": pa.int32()})
        rig.create("other").commit(insert=rows([1]))
        with monkeypatch.context() as patch:
            patch.setattr(sink_loop, "CATCH_UP_TIMEOUT", 0)
            (error,) = rig.catch_up()
        assert "holds a lock that the sink needs for shop.orders" in str(error)
        rig.assert_copied(but=["shop.orders"])
    assert rig.copy() == []


@pytest.mark.long
def test_many_tables_share_one_connection_and_idle_ones_cost_nothing(make_rig, target):
    with TcpRelay(target.server.port) as relay:
        rig = make_rig(url=relay.relayed(target.writer_url))
        for number in range(40):
            rig.create(f"t{number}").commit(insert=rows([number]))
        rig.publish()
        assert (relay.most_at_once, len(copied_tables(target))) == (1, 40)
        relay.round_trips = 0
        rig.publish()
        assert relay.round_trips < 40


@pytest.mark.parametrize("key", [("id", "region"), ()], ids=["keyed", "keyless"])
def test_changed_rows_are_found_by_an_index(rig, key):
    table = rig.create(key=key)
    table.commit(insert=rows(range(1000)))
    rig.copy()
    for first in range(0, 30, 10):
        table.commit(update=rows(range(first, first + 5), note="x"), delete=range(first + 5, first + 10))
    rig.publish()
    counts = "SELECT idx_scan, seq_tup_read FROM pg_stat_user_tables WHERE relname = 'orders'"
    eventually(lambda: (rig.target.execute(counts)[0][0] or 0) >= 30)
    # The comparison with the table has read it once, and the making of the key or the index once or twice.
    assert rig.target.execute(counts)[0][1] <= 3000


def test_a_running_sink_follows_a_mended_value_a_rename_and_a_drop(rig, orders, impatient, monkeypatch):
    monkeypatch.setattr(worker, "BLOCKED_SECONDS", 3600)
    rig.start_publishing()
    orders.commit(update=[row(1, note="\0")])
    eventually(lambda: rig.sink_status()["state"] == "blocked")
    orders.commit(delete=[1])
    eventually(lambda: rig.sink_status()["state"] == "streaming")
    rig.assert_copied()
    entry = table_moves.move(rig.warehouse, orders.entry, "shop", "sales", None)
    eventually(lambda: copied_tables(rig.target) == ["shop.sales"])
    table_moves.drop(rig.warehouse, entry)
    eventually(lambda: copied_tables(rig.target) == [])


@pytest.mark.long
def test_more_large_tables_than_may_be_open_are_all_loaded(rig, small_pieces):
    for number in range(5):
        rig.create(f"t{number}", key=()).commit(insert=rows(range(10)))
    assert rig.copy() == []
