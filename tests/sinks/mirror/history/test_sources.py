"""The histories of real sources."""

import time

import pytest

from testbed.in_process import sync
from testbed.product import Product
from tests.connectors.debezium.topics import PLACEHOLDER, Mirrored, Topic
from tests.sinks.mirror.history.replay import Stored
from tests.tailrace.deployments import Deployment

ON = "history = true\n"
on_mysql = pytest.mark.parametrize("database", ["mysql"], indirect=True)
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


@pytest.fixture
def catalog(servers):
    with servers("postgres").database() as fresh:
        yield fresh


def synced(home, database, *statements, options=ON, **settings):
    database.execute(*statements)
    product = Product(home, database, source_options=options, **settings)
    sync(product)
    return product


def kept(product, name, *columns):
    stored = Stored(product, name)
    stored.assert_replays()
    return stored.changes(*columns)


def in_order(product, *names):
    changes = [(*change[1:], name, change[0]) for name in names for change in kept(product, name, "_sequence", "id")]
    assert len({sequence for sequence, *_ in changes}) == len(changes)
    return [f"{op} {name} {id_}" for _, id_, name, op in sorted(changes)]


def now():
    time.sleep(0.01)
    moment = time.time_ns() // 1000
    time.sleep(0.01)
    return moment


def is_answered(stored, moment):
    return any(first <= moment <= (last or moment) for first, last in stored.history.periods)


@pytest.mark.parametrize("transport", ["local", "kafka"])
@pytest.mark.sample("mysql-local")
def test_every_change_is_kept_in_the_order_of_the_log(transport, database, servers, tmp_path):
    extra = ""
    if transport == "kafka":
        extra = f'[kafka]\nbootstrap_servers = "{servers("kafka").address}"\ntopic_prefix = "{database.name}"'
    tables = [f"CREATE TABLE {name} (id INT PRIMARY KEY, v INT)" for name in "ab"]
    product = synced(tmp_path, database, *tables, "INSERT INTO a VALUES (1, 1)", extra=extra)
    database.execute(
        *("BEGIN", "INSERT INTO b VALUES (2, 0)", "UPDATE a SET v = 2", "DELETE FROM b", "COMMIT"),
        *("UPDATE a SET id = 3", "INSERT INTO a VALUES (4, 4)", "TRUNCATE a", "INSERT INTO b VALUES (5, 5)"),
        *("DELETE FROM b", "INSERT INTO a VALUES (6, 6)"),
    )
    sync(product)
    expected = "r a 1,c b 2,u a 1,d b 2,d a 1,c a 3,c a 4,d a 3,d a 4,c b 5,d b 5,c a 6"
    assert in_order(product, "a", "b") == expected.split(",")
    changes = kept(product, "a", "v", "_transaction")
    assert [value for _, value, _ in changes] == [1, 2, 2, 2, 4, 2, 4, 6]
    assert changes[0][2] is None
    assert changes[1][2] == kept(product, "b", "_transaction")[0][1] != changes[2][2]


@pytest.mark.sample("postgres")
def test_values_that_the_log_leaves_out_are_filled_in(database, tmp_path):
    is_mysql = database.kind == "mysql"
    storage = [] if is_mysql else ["ALTER TABLE t ALTER body SET STORAGE EXTERNAL"]
    table = "CREATE TABLE t (id INT PRIMARY KEY, v INT, body TEXT)"
    product = synced(tmp_path, database, table, *storage, "INSERT INTO t VALUES (1, 0, REPEAT('x', 9000))")
    database.execute(
        *(["SET SESSION binlog_row_image = MINIMAL"] if is_mysql else []),
        *("UPDATE t SET v = 1", "UPDATE t SET v = 2", "UPDATE t SET body = REPEAT('y', 9000)", "UPDATE t SET v = 3"),
        *("UPDATE t SET id = 2", "DELETE FROM t"),
    )
    sync(product)
    x = "x" * 9000
    y = "y" * 9000
    updates = [("u", 1, 1, x), ("u", 1, 2, x), ("u", 1, 2, y), ("u", 1, 3, y)]
    expected = [("r", 1, 0, x), *updates, ("d", 1, 3, y), ("c", 2, 3, y), ("d", 2, 3, y)]
    assert kept(product, "t", "id", "v", "body") == expected


@on_mysql
def test_cascades_are_kept_whole_and_in_their_place(database, tmp_path):
    child = "CREATE TABLE {} (id INT PRIMARY KEY, up INT, v INT, FOREIGN KEY (up) REFERENCES {} (id) ON DELETE {})"
    product = synced(
        tmp_path,
        database,
        "CREATE TABLE p (id INT PRIMARY KEY)",
        *(child.format(*it) for it in [("a", "p", "CASCADE"), ("b", "p", "CASCADE"), ("z", "a", "SET NULL")]),
    )
    database.execute(
        *("INSERT INTO p VALUES (1), (2)", "INSERT INTO a VALUES (3, 1, 30)", "INSERT INTO b VALUES (4, 1, 40)"),
        *("INSERT INTO z VALUES (5, 3, 50)", "DELETE FROM p WHERE id = 1", "INSERT INTO b VALUES (6, 2, 60)"),
        *("TRUNCATE b", "DELETE FROM p"),
    )
    sync(product)
    order = in_order(product, "p", "a", "b", "z")
    assert order[5] == "d p 1"
    assert sorted(order[6:9]) == ["d a 3", "d b 4", "u z 5"]
    assert order[9:] == ["c b 6", "d b 6", "d p 2"]
    assert kept(product, "z", "up", "v") == [("c", 3, 50), ("u", None, 50)]
    deleting = kept(product, "p", "_transaction", "_source_time")[2][1:]
    assert kept(product, "b", "v", "_transaction", "_source_time")[1] == ("d", 40, *deleting)


@pytest.mark.long
def test_a_dropped_partition_deletes_its_rows(database, tmp_path):
    table = "CREATE TABLE t (id INT PRIMARY KEY) PARTITION BY RANGE (id)"
    if database.kind == "mysql":
        made = [f"{table} (PARTITION a VALUES LESS THAN (10), PARTITION b VALUES LESS THAN (20))"]
        emptied, dropped = "ALTER TABLE t TRUNCATE PARTITION b", "ALTER TABLE t DROP PARTITION a"
    else:
        part = "CREATE TABLE {} PARTITION OF t FOR VALUES FROM ({}) TO ({})"
        made = [table, part.format("a", 0, 10), part.format("b", 10, 20)]
        emptied, dropped = "TRUNCATE b", "DROP TABLE a"
    product = synced(tmp_path, database, *made, "INSERT INTO t VALUES (1), (11)")
    database.execute("INSERT INTO t VALUES (2), (12)", emptied, "INSERT INTO t VALUES (13)")
    sync(product)
    database.execute(dropped)
    sync(product)
    product.assert_mirrors(database)
    changes = kept(product, "t", "id")
    assert changes[2:4] == [("c", 2), ("c", 12)]
    assert (sorted(changes[4:6]), changes[6], sorted(changes[7:])) == (
        [("d", 11), ("d", 12)],
        ("c", 13),
        [("d", 1), ("d", 2)],
    )


@pytest.mark.long
def test_it_is_turned_on_without_a_read_and_a_time_without_it_is_not_answered(database, tmp_path):
    table = "CREATE TABLE t (id INT PRIMARY KEY, v INT)"
    synced(tmp_path, database, table, "INSERT INTO t VALUES (1, 1), (2, 2)", options="")
    synced(tmp_path, database, "UPDATE t SET v = 3 WHERE id = 1")
    while_on = now()
    synced(tmp_path, database, "SELECT 1")
    synced(tmp_path, database, "DELETE FROM t WHERE id = 2", options="")
    while_off = now()
    synced(tmp_path, database, "UPDATE t SET v = 4", options="")
    product = synced(tmp_path, database, "UPDATE t SET v = 5")
    expected = [("r", 1, 1), ("r", 2, 2), ("u", 1, 3), ("d", 2, 2), ("r", 1, 4), ("u", 1, 5)]
    assert kept(product, "t", "id", "v") == expected
    assert [is_answered(Stored(product), it) for it in (while_on, while_off, now())] == [True, False, True]
    assert not [
        text for text in product.sql("DESCRIBE HISTORY shop.t")["description"].to_pylist() if "Re-read" in str(text)
    ]


@pytest.mark.long
@pytest.mark.parametrize("chunk_rows", [100, 1])
def test_the_changes_before_a_reread_are_kept_and_their_times_answered(chunk_rows, database, tmp_path):
    table = "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9))"
    options = f"{ON}snapshot_chunk_rows = {chunk_rows}"
    product = synced(tmp_path, database, table, "INSERT INTO t VALUES (1, '1'), (2, '2'), (3, '3')", options=options)
    database.execute("UPDATE t SET v = '4' WHERE id = 1", "UPDATE t SET v = '5' WHERE id = 1")
    before_resync = now()
    product.run("resync", "shop.t")
    sync(product)
    database.execute("UPDATE t SET v = '6' WHERE id = 1")
    before_alter = now()
    retype = "MODIFY v INT" if database.kind == "mysql" else "ALTER v TYPE INT USING v::INT"
    database.execute(f"ALTER TABLE t {retype}", "DELETE FROM t WHERE id = 2")
    sync(product)
    changes = kept(product, "t", "id", "v", "_is_snapshot")
    assert changes[3:6] == [("u", 1, value, False) for value in (4, 5, 6)]
    assert ("d", 2, 2, True) in changes
    assert [is_answered(Stored(product), it) for it in (before_resync, before_alter, now())] == [True] * 3


@on_postgres
def test_a_column_that_is_excluded_later_leaves_its_files(database, tmp_path):
    table = "CREATE TABLE t (id INT PRIMARY KEY, email TEXT)"
    rows = "INSERT INTO t VALUES (1, 'gone@example.com'), (2, 'kept@example.com')"
    synced(tmp_path, database, table, rows, encryption=False)
    synced(tmp_path, database, "DELETE FROM t WHERE id = 1", encryption=False)
    options = f'{ON}[sources.shop.table.t]\nexclude_columns = ["email"]'
    product = synced(tmp_path, database, "UPDATE t SET email = 'new@example.com'", options=options, encryption=False)
    assert Stored(product).history.columns == ["id"]
    assert kept(product, "t", "id")[:3] == [("r", 1), ("r", 2), ("d", 1)]
    product.sql("VACUUM shop.t RETAIN 0 HOURS")
    assert not [path for path in tmp_path.rglob("*.parquet") if b"example" in path.read_bytes()]


@pytest.mark.long
def test_a_debezium_topic(broker, tmp_path):
    topic = Topic(broker)
    product = Mirrored(tmp_path, broker, topic.prefix, ON)
    topic.send("r", {"id": 1, "value": "a"})
    topic.put(2, "b")
    topic.put(2, "b")
    assert product.synced() == [(1, "a"), (2, "b")]
    topic.send("u", {"id": 1, "value": PLACEHOLDER})
    topic.send("d", {"id": 2})
    topic.raw('{"id": 2}', None)
    topic.send("d", {"id": 9})
    topic.send("t")
    topic.put(3, "c")
    assert product.synced() == [(3, "c")]
    expected = [("r", 1, "a"), ("c", 2, "b"), ("u", 1, "a"), ("d", 2, "b"), ("d", 1, "a"), ("c", 3, "c")]
    assert kept(product, "items", "id", "value") == expected
    assert Stored(product, "items").history.state.is_complete


@pytest.mark.long
@on_mysql
def test_on_object_storage(database, bucket, catalog, tmp_path):
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 0)")
    product = Deployment(tmp_path, bucket, catalog, database, source_options=ON)
    for value in range(1, 4):
        sync(product)
        database.execute(f"UPDATE t SET v = {value}")
        product.sql("OPTIMIZE shop.t; VACUUM shop.t RETAIN 0 HOURS")
    sync(product)
    assert kept(product, "t", "v") == [("r", 0), ("u", 1), ("u", 2), ("u", 3)]
