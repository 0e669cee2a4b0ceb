"""`where`, from real databases to an unencrypted warehouse."""

import pytest

from tailrace_pipeline.transport.kafka import codec
from testbed.compare import assert_feed_replays
from testbed.in_process import sync
from testbed.shards.tenants import Tenants
from tests.connectors.debezium.topics import PLACEHOLDER, Mirrored, Topic
from tests.pipeline.capture.test_exclusion import CANARY, Shop, assert_no_canary
from tests.pipeline.publish.test_all_changes import ALL, summary
from tests.sinks.feed.rig import events_in

EU = "region = 'eu'"
TABLE = "CREATE TABLE t (id INT PRIMARY KEY, region VARCHAR(20), n INT, doc TEXT)"
LARGE = "x" * 3000
mysql_only = pytest.mark.parametrize("database", ["mysql"], indirect=True)


def where(condition, table="t"):
    return f'[sources.shop.table.{table}]\nwhere = """{condition} """\n'


class Filtered(Shop):
    def __init__(self, home, database, rules, options=""):
        super().__init__(home, database, options)
        self.database = database
        self.configure(rules)

    def change(self, *statements):
        """With as little in the log as the source allows."""
        minimal = ["SET SESSION binlog_row_image = MINIMAL"] if self.database.kind == "mysql" else []
        self.database.execute(*minimal, *statements)

    def synced(self, table="t"):
        return super().synced(table)

    def ids(self, table="t"):
        return [row[0] for row in self.synced(table)]

    def reads(self, table="t"):
        return [text for text in self.history(table) if text.startswith("Re-read")]

    def feed_after(self, version):
        changes = f"table_changes('shop.t', {version + 1})"
        return self.rows(f"SELECT _change_type, id FROM {changes} ORDER BY id")

    def version(self):
        return max(self.sql("DESCRIBE HISTORY shop.t")["version"].to_pylist())


def create(database, *rows, table=TABLE):
    external = ["ALTER TABLE t ALTER doc SET STORAGE EXTERNAL"] if database.kind == "postgres" else []
    database.execute(table, *external, *(f"INSERT INTO t VALUES {row}" for row in rows))


def test_rows_enter_whole_and_leave_though_the_log_leaves_values_out(database, tmp_path):
    create(database, *((n, "eu" if n < 4 else "us", 0, f"{n}{LARGE}") for n in range(1, 10)))
    shop = Filtered(tmp_path, database, where(EU), "history = true")
    assert shop.ids() == [1, 2, 3]
    shop.change(
        "UPDATE t SET region = 'us' WHERE id = 1",
        "UPDATE t SET n = 1 WHERE id IN (2, 5)",
        "UPDATE t SET doc = 'short' WHERE id = 2",
        "UPDATE t SET id = 30 WHERE id = 3",
        "UPDATE t SET region = 'eu' WHERE id IN (4, 7, 8)",
        "UPDATE t SET n = 4 WHERE id = 4",
        "DELETE FROM t WHERE id IN (6, 7)",
        "UPDATE t SET id = 80 WHERE id = 8",
        f"INSERT INTO t VALUES (8, 'eu', 8, 'other{LARGE}'), (10, NULL, 0, '{CANARY}')",
        f"UPDATE t SET id = 90, doc = '{CANARY}' WHERE id = 9",
    )
    expected = [
        (2, 1, "short"),
        (4, 4, f"4{LARGE}"),
        (8, 8, f"other{LARGE}"),
        (30, 0, f"3{LARGE}"),
        (80, 0, f"8{LARGE}"),
    ]
    assert shop.synced() == [(id_, "eu", n, doc) for id_, n, doc in expected]
    history = shop.rows("SELECT id, _op, n, doc FROM table_history('shop.t') WHERE _op <> 'r' ORDER BY id, _sequence")
    assert [row for row in history if row[0] in (1, 2, 4, 5, 6, 9, 10, 90)] == [
        (1, "d", 0, f"1{LARGE}"),
        (2, "u", 1, f"2{LARGE}"),
        (2, "u", 1, "short"),
        (4, "c", 0 if database.kind == "postgres" else 4, f"4{LARGE}"),
        (4, "u", 4, f"4{LARGE}"),
    ]
    version = shop.version()
    shop.change("UPDATE t SET n = 2 WHERE id = 5", "DELETE FROM t WHERE id = 1")
    shop.synced()
    assert shop.version() == version
    assert not shop.reads()
    assert_feed_replays(shop.changes("shop.t"), shop.table("t"))
    shop.run("verify")
    assert_no_canary(tmp_path)


@pytest.mark.parametrize("has_kafka", [False, True])
@pytest.mark.sample("postgres-True")
def test_a_row_that_stops_matching_leaves_and_sinks_get_each_change(database, has_kafka, servers, tmp_path):
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, region VARCHAR(9))")
    database.execute("INSERT INTO t VALUES (1, 'eu'), (2, 'us'), (3, NULL)")
    kafka = ""
    if has_kafka:
        kafka = f'[kafka]\nbootstrap_servers = "{servers("kafka").address}"\ntopic_prefix = "{database.name}"\n'
    shop = Filtered(tmp_path, database, kafka + ALL + where("region LIKE 'eu%'"), "history = true")
    assert shop.ids() == [1]
    database.execute(
        "UPDATE t SET region = 'us' WHERE id = 1",
        "UPDATE t SET region = 'eu' WHERE id = 2",
        "DELETE FROM t WHERE id = 3",
        "UPDATE t SET region = 'us-2' WHERE id = 1",
        "UPDATE t SET region = 'eu-2' WHERE id = 2",
        "UPDATE t SET region = 'eu' WHERE id = 1",
        "UPDATE t SET id = 4, region = NULL WHERE id = 1",
    )
    assert shop.ids() == [2]
    shop.run("verify")
    assert summary(events_in(sorted((tmp_path / "out").rglob("*.jsonl"))))[1:] == [
        ("d", (1, "eu"), None),
        ("c", None, (2, "eu")),
        ("u", (2, "eu"), (2, "eu-2")),
        ("c", None, (1, "eu")),
        ("d", (1, "eu"), None),
    ]
    assert not shop.reads()


@mysql_only
@pytest.mark.long
def test_a_row_that_entered_early_follows_whole_row_images_too(database, tmp_path):
    create(database, (1, "us", 0, "first"))
    shop = Filtered(tmp_path, database, where("region = 'eu' AND n = 1"))
    assert shop.ids() == []
    shop.change("UPDATE t SET region = 'eu', doc = 'second'", "CREATE TABLE apart (id INT)")
    database.execute("UPDATE t SET doc = 'third'", "DROP TABLE apart")
    shop.change("UPDATE t SET n = 1")
    assert shop.synced() == [(1, "eu", 1, "third")]


@pytest.mark.long
def test_no_message_holds_a_value_of_a_row_that_does_not_match(database, broker, tmp_path, monkeypatch):
    messages = []
    decode = codec.decode

    def spy(*parts):
        messages.append(message := decode(*parts))
        return message

    monkeypatch.setattr(codec, "decode", spy)
    create(database, (1, "eu", 0, "shown"), (2, "us", 0, CANARY), (3, "eu", 0, "shown"), (4, "us", 0, LARGE))
    kafka = f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "{database.name}"\n'
    shop = Filtered(tmp_path, database, kafka + where(EU) + 'exclude_columns = ["region"]', "snapshot_chunk_rows = 1")
    assert shop.ids() == [1, 3]
    shop.change(
        f"UPDATE t SET doc = '{CANARY}2' WHERE id = 2",
        f"UPDATE t SET region = 'us', doc = '{CANARY}' WHERE id = 3",
        "UPDATE t SET region = 'eu' WHERE id = 4",
    )
    database.execute("UPDATE t SET n = 1", "DELETE FROM t WHERE id = 2")
    assert shop.synced() == [(1, 1, "shown"), (4, 1, LARGE)]
    carried = [part for it in messages for part in getattr(it, "events", [it]) if hasattr(part, "rows")]
    text = "".join(str(part.rows.to_pylist()) for part in carried)
    assert "shown" in text
    assert CANARY not in text
    assert not shop.reads()
    shop.run("verify")


@pytest.mark.long
def test_rows_are_looked_up_by_a_key_of_any_usual_type_and_after_a_new_column(database, tmp_path):
    is_mysql = database.kind == "mysql"
    types = (
        ["VARCHAR(20) CHARACTER SET latin1", "VARBINARY(9)", "TIMESTAMP(6)"]
        if is_mysql
        else ["text", "bytea", "timestamptz"]
    )
    columns = "a {}, b {}, c {}, d DATE, e DECIMAL(20, 9), region VARCHAR(9), doc TEXT".format(*types)
    key = f"'é'' {'' if is_mysql else chr(92)}', 'b', '2024-02-03 04:05:06.789', '2024-01-02', 0.000000001"
    create(database, f"({key}, 'us', '{LARGE}')", table=f"CREATE TABLE t ({columns}, PRIMARY KEY (e, a, b, c, d))")
    shop = Filtered(tmp_path, database, where(EU))
    assert shop.synced() == []
    shop.change("UPDATE t SET region = 'eu'", "ALTER TABLE t ADD added INT DEFAULT 7")
    assert [row[-2:] for row in shop.synced()] == [(LARGE, 7)]
    assert not shop.reads()


@pytest.mark.sample("mysql")
def test_a_changed_condition_commits_only_the_difference(database, tmp_path):
    create(database, *((n, "eu" if n > 6 else "us", n, "") for n in range(1, 10)))
    shop = Filtered(tmp_path, database, where(EU), "snapshot_chunk_rows = 2\nsnapshot_connections = 1")
    assert shop.ids() == [7, 8, 9]
    for rules, difference in [
        (where("n BETWEEN 6 AND 8"), [("insert", 6), ("delete", 9)]),
        ("", [("insert", n) for n in (1, 2, 3, 4, 5, 9)]),
        (where("false"), [("delete", n) for n in range(1, 10)]),
    ]:
        version = shop.version()
        shop.configure(rules)
        shop.synced()
        assert shop.feed_after(version) == difference
    assert {"`where`" in text for text in shop.reads()} == {True}


@pytest.mark.long
def test_a_table_without_a_key(database, tmp_path):
    full = ["ALTER TABLE t REPLICA IDENTITY FULL"] if database.kind == "postgres" else []
    database.execute("CREATE TABLE t (n INT, region VARCHAR(9))", *full)
    database.execute("INSERT INTO t VALUES (1, 'eu'), (1, 'eu'), (2, 'us'), (2, 'us'), (3, NULL), (4, 'eu')")
    shop = Filtered(tmp_path, database, where(EU))
    assert shop.ids() == [1, 1, 4]
    database.execute(
        "UPDATE t SET region = CASE n WHEN 1 THEN NULL ELSE 'eu' END WHERE n <> 3", "DELETE FROM t WHERE n = 3"
    )
    assert shop.ids() == [2, 2, 4]
    assert not shop.reads()
    shop.run("verify")


@pytest.mark.sample("postgres")
def test_a_condition_that_cannot_be_applied_blocks_its_table(database, tmp_path, caplog):
    create(database, (1, "1", 0, ""), (2, "2", 0, ""))
    database.execute("CREATE TABLE other (id INT PRIMARY KEY)")
    shop = Filtered(tmp_path, database, where("CASE doc WHEN '' THEN true ELSE doc::INT > 0 END"))
    assert shop.ids() == [1, 2]
    database.execute(f"INSERT INTO t VALUES (3, '', 0, '{CANARY}')", "INSERT INTO other VALUES (1)")
    assert "It fails on a value of doc" in (said := shop.sync())
    assert CANARY not in said + caplog.text
    assert shop.rows("FROM shop.other") == [(1,)]
    database.execute("DELETE FROM t WHERE id = 3")
    assert shop.ids() == [1, 2]
    database.execute("ALTER TABLE t RENAME COLUMN doc TO body", f"INSERT INTO t VALUES (4, '{CANARY}', 0, '0')")
    assert "It names doc, but the table has no such column" in shop.sync()
    assert "It names doc" in shop.checked()
    shop.configure(where("body = ''"))
    assert shop.ids() == [1, 2]
    assert_no_canary(tmp_path)


@pytest.mark.long
def test_another_column_takes_the_name_of_one_that_the_condition_reads(database, tmp_path):
    create(database, (1, "eu", 0, "us"), (2, "us", 0, "eu"))
    shop = Filtered(tmp_path, database, where(EU))
    assert shop.ids() == [1]
    database.execute("ALTER TABLE t RENAME COLUMN region TO was", "ALTER TABLE t RENAME COLUMN doc TO region")
    assert shop.ids() == [2]


@pytest.mark.long
@pytest.mark.parametrize("successor", ["none", "created", "swapped"])
def test_a_renamed_table_does_not_lose_its_filter(database, tmp_path, successor):
    create(database, (1, "eu", 0, ""), (2, "us", 0, CANARY))
    shop = Filtered(tmp_path, database, where(EU))
    assert shop.ids() == [1]
    rename = "ALTER TABLE t RENAME TO u"
    swap = ["RENAME TABLE t TO u, v TO t"] if database.kind == "mysql" else [rename, "ALTER TABLE v RENAME TO t"]
    steps = {"none": [rename], "created": [rename, TABLE], "swapped": [TABLE.replace(" t ", " v "), *swap]}
    database.execute(*steps[successor], f"INSERT INTO u VALUES (3, 'us', 0, '{CANARY}'), (4, 'eu', 0, '')")
    for _ in range(2):
        assert "where" in shop.sync()
    database.execute("ALTER TABLE u RENAME TO w")
    assert "where" in shop.sync()
    shop.configure(where(EU, "w"))
    assert shop.ids("w") == [1, 4]
    assert_no_canary(tmp_path)


@pytest.mark.long
def test_new_tables_are_read_unless_a_section_matches_no_table(database, tmp_path):
    create(database, (1, "eu", 0, ""), (2, "us", 0, CANARY))
    shop = Filtered(tmp_path, database, where(EU, "tt"))
    assert "That condition may be meant for t." in shop.sync()
    shop.configure(where(EU))
    assert shop.ids() == [1]
    database.execute(TABLE.replace(" t ", " sibling "), "INSERT INTO sibling VALUES (5, 'us', 0, '')")
    database.execute(TABLE.replace(" t ", " _t_gho "), "INSERT INTO _t_gho SELECT * FROM t")
    assert shop.ids("sibling") == [5]
    assert shop.ids("_t_gho") == [1]
    assert_no_canary(tmp_path)


@mysql_only
def test_foreign_key_actions(database, tmp_path):
    def child(name, parent, rule):
        key = f"FOREIGN KEY (up) REFERENCES {parent} (id) ON DELETE {rule}"
        rows = "(1, 1, 'us'), (2, 1, 'eu'), (3, 2, 'eu'), (4, 2, 'us')"
        return (
            f"CREATE TABLE {name} (id INT PRIMARY KEY, up INT, region TEXT, {key})",
            f"INSERT INTO {name} VALUES {rows}",
        )

    create(database, (1, "us", 0, ""), (2, "eu", 0, ""))
    database.execute(
        *child("kids", "t", "CASCADE"), *child("orphans", "t", "SET NULL"), *child("below", "kids", "CASCADE")
    )
    shop = Filtered(tmp_path, database, where(EU) + where(EU, "kids") + where("up IS NULL", "orphans"))
    assert [shop.ids("kids"), shop.ids("orphans"), shop.ids("below")] == [[2, 3], [], [1, 2, 3, 4]]
    database.execute("DELETE FROM t WHERE id = 1")
    assert [shop.ids("kids"), shop.ids("orphans"), shop.ids("below")] == [[3], [1, 2], []]
    assert not shop.reads() + shop.reads("kids")


@mysql_only
@pytest.mark.long
def test_a_row_that_a_foreign_key_action_has_moved_cannot_be_looked_up(database, tmp_path):
    key = "PRIMARY KEY (up, id), FOREIGN KEY (up) REFERENCES t (id) ON UPDATE CASCADE"
    create(database, (1, "eu", 0, ""))
    database.execute(f"CREATE TABLE kids (up INT, id INT, region TEXT, n INT, {key})")
    database.execute("INSERT INTO kids VALUES (1, 1, 'eu', 0), (1, 2, 'us', 0)")
    shop = Filtered(tmp_path, database, where(EU, "kids"), 'commit_interval = "1ms"')
    assert shop.ids("kids") == [1]
    shop.change("UPDATE kids SET n = 1 WHERE id = 1", "UPDATE kids SET region = 'eu' WHERE id = 2")
    database.execute("ALTER TABLE t ADD later INT", "UPDATE t SET id = 5")
    assert shop.synced("kids") == [(5, 1, "eu", 1), (5, 2, "eu", 0)]


@pytest.mark.long
def test_a_debezium_topic(broker, tmp_path):
    topic = Topic(broker)
    product = Mirrored(tmp_path, broker, topic.prefix, where(EU, "items"))
    for id_, region in enumerate(["eu", "us", None, "eu"], 1):
        topic.send("c", {"id": id_, "region": region, "doc": "d"})
    assert [row[0] for row in product.synced()] == [1, 4]
    topic.send("u", {"id": 1, "region": "us", "doc": "d"})
    topic.send("u", {"id": 2, "region": "eu", "doc": "new"})
    topic.send("d", {"id": 3})
    topic.send("u", {"id": 4, "region": "eu", "doc": PLACEHOLDER})
    assert product.synced() == [(2, "eu", "new"), (4, "eu", "d")]
    product.configure(where("true", "items"))
    topic.send("c", {"id": 5, "region": "eu", "doc": "d"})
    assert "chosen by another `where`" in product.sync()
    product.configure(where(EU, "items"))
    assert [row[0] for row in product.synced()] == [2, 4, 5]
    topic.send("u", {"id": 2, "region": PLACEHOLDER, "doc": "newer"})
    assert "leave out a column that it reads" in product.sync()
    assert product.items()[0] == (2, "eu", "new")


@pytest.mark.long
def test_the_shards_of_a_merged_table(database, tmp_path):
    tenants = Tenants(database)
    for name in "ab":
        tenants.add(name, TABLE.replace(" t ", " @t "), "INSERT INTO @t VALUES (1, 'eu', 0, ''), (2, 'us', 0, '')")
    product = tenants.product(tmp_path)
    fixed = product.config.read_text()

    def synced(rules):
        product.config.write_text(fixed + rules)
        product.run("sync")
        product.run("verify")
        return [id_ for (id_,) in product.rows("SELECT id FROM shop.t ORDER BY _database, id")]

    assert synced(where(EU)) == [1, 1]
    swap = "UPDATE @t SET region = CASE id WHEN 2 THEN 'eu' END"
    database.execute(tenants.spelled("a", swap), tenants.spelled("b", "DELETE FROM @t WHERE id = 2"))
    assert synced(where(EU)) == [2, 1]
    assert synced("") == [1, 2, 1]


@pytest.mark.long
def test_a_row_enters_a_truncated_shard_with_its_own_values(database, tmp_path):
    tenants = Tenants(database)
    small = ["SET SESSION binlog_row_image = MINIMAL"] if tenants.is_mysql else ["SELECT 1"]
    external = [] if tenants.is_mysql else ["ALTER TABLE @t ALTER doc SET STORAGE EXTERNAL"]
    for name in "ab":
        tenants.add(name, TABLE.replace(" t ", " @t "), *external, f"INSERT INTO @t VALUES (1, 'eu', 0, 'old{LARGE}')")
    product = tenants.product(tmp_path, extra=where(EU))
    sync(product)
    refill = "TRUNCATE TABLE @t", f"INSERT INTO @t VALUES (1, 'us', 0, 'new{LARGE}')", "UPDATE @t SET region = 'eu'"
    tenants.execute("a", *small, *refill)
    tenants.execute("b", *small, "UPDATE @t SET n = 1")
    sync(product)
    assert product.rows("SELECT n, doc FROM shop.t ORDER BY _database") == [(0, f"new{LARGE}"), (1, f"old{LARGE}")]
    product.run("verify")


@pytest.mark.long
def test_a_condition_on_a_generated_column(database, tmp_path):
    kind = "VIRTUAL" if database.kind == "mysql" else "STORED"
    computed = f"area VARCHAR(20) GENERATED ALWAYS AS (lower(region)) {kind})"
    create(database, table=f"{TABLE[:-1]}, {computed}")
    database.execute(f"INSERT INTO t (id, region, doc) VALUES (1, 'EU', '{LARGE}'), (2, 'US', '{LARGE}')")
    shop = Filtered(tmp_path, database, where("area = 'eu'"))
    assert shop.ids() == [1]
    shop.change("UPDATE t SET region = CASE id WHEN 1 THEN 'US' ELSE 'Eu' END", "UPDATE t SET n = 5")
    assert shop.synced() == [(2, "Eu", 5, LARGE, "eu")]
