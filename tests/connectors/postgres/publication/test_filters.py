"""Under row filters and column lists, the log, both kinds of snapshot and `verify` agree on what the copy holds."""

import contextlib
import threading

import pytest

from tailrace_connectors.postgres.snapshot import earlier_writers
from testbed.compare import assert_equals_source, assert_feed_replays
from testbed.in_process import sync
from testbed.product import Product
from tests.connectors.postgres.mirror import ALL_VERSIONS

LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"
TABLES = """
CREATE TABLE t (id int PRIMARY KEY, secret text, v text, tags int[]);
INSERT INTO t SELECT n, 's', 'v', '{1}' FROM generate_series(1, 20) n;
CREATE TABLE parted (id int PRIMARY KEY, secret text, v text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
CREATE TABLE high (v text, secret text, id int NOT NULL); ALTER TABLE parted ATTACH PARTITION high DEFAULT;
INSERT INTO parted SELECT n, 's', 'v' FROM generate_series(1, 20) n
"""
WRITES = """
UPDATE {0} SET v = 'w', secret = 'x' WHERE id % 3 = 0; UPDATE {0} SET id = id + 101 WHERE id IN (1, 2, 11, 12);
DELETE FROM {0} WHERE id IN (5, 6, 15, 16); INSERT INTO {0} VALUES (30, 's', 'v'), (31, 's', 'v')
"""
EVEN = "WHERE (id % 2 = 0)"
VIA_ROOT = "WITH (publish_via_partition_root)"
CASES = {
    "table": (f"TABLE t (id, v, tags) {EVEN}", f"id, v, tags FROM t {EVEN}"),
    "null": ("TABLE t WHERE (nullif(id, 4) < 9 OR chr(id) LIKE '''%')", "* FROM t WHERE id < 9 AND id <> 4"),
    "schema overrides": (f"TABLE t {EVEN}, TABLES IN SCHEMA public", "* FROM t"),
    "root": (f"TABLE parted (id, v) {EVEN}, low WHERE (false) {VIA_ROOT}", f"id, v FROM parted {EVEN}"),
    "partitions": (
        f"TABLE low (id, v) {EVEN}, high (id, v) WHERE (id > 15)",
        "id, v FROM parted WHERE (id < 10 AND id % 2 = 0) OR id > 15",
    ),
    "one partition": (f"TABLE parted, high {EVEN}", "* FROM parted WHERE id < 10 OR id % 2 = 0"),
}


def assert_holds(rows, database, selection):
    database.execute(f"DROP VIEW IF EXISTS expected; CREATE VIEW expected AS SELECT {selection}")
    assert_equals_source(rows, database, "expected")


@pytest.mark.sample("table-postgres", "schema overrides-postgres", "root-postgres", "partitions-postgres")
@pytest.mark.parametrize("database", ALL_VERSIONS, indirect=True)
@pytest.mark.parametrize(("published", "selection"), CASES.values(), ids=CASES)
def test_the_log_and_both_kinds_of_snapshot_agree(database, follower, published, selection):
    name = selection.partition("FROM ")[2].split()[0]
    database.execute(TABLES, f"CREATE PUBLICATION theirs FOR {published}")
    mirror = follower()
    mirror.sync()
    database.execute(WRITES.format(name))
    mirror.sync()
    assert mirror.snapshots[name] == 1
    copy = mirror.copies[name]
    assert_holds(copy.arrow(), database, selection)

    table = mirror.source.begin_incremental_snapshot(copy.table, 3).table
    copy.rows.clear()
    cursor = None
    while True:
        *parts, end = mirror.source.chunk(table, cursor, 3)
        for part in parts:
            copy.add_all(part.rows)
        if not (cursor := end.cursor):
            break
    assert_holds(copy.arrow(), database, selection)


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_a_row_that_moves_into_the_filter_gets_its_unchanged_large_value(database, follower, identity):
    database.execute(
        TABLES,
        f"ALTER TABLE t REPLICA IDENTITY {identity}; UPDATE t SET v = {LARGE}",
        f"CREATE PUBLICATION theirs FOR TABLE t {EVEN}",
    )
    mirror = follower()
    mirror.sync()
    database.execute("UPDATE t SET id = id + 101 WHERE id < 3")
    mirror.sync()
    assert_holds(mirror.copies["t"].arrow(), database, f"* FROM t {EVEN}")
    assert mirror.snapshots["t"] == (1 if identity == "FULL" else 2)


@pytest.mark.sample("partition")
@pytest.mark.parametrize(
    ("name", "published", "selection"),
    [("t", f"t {EVEN}, parted", EVEN), ("parted", f"t, parted, high {EVEN}", "WHERE id < 10 OR id % 2 = 0")],
    ids=["table", "partition"],
)
def test_a_transaction_from_before_a_change_of_the_filter_adds_no_row(
    database, follower, tmp_path, monkeypatch, name, published, selection
):
    monkeypatch.setattr(earlier_writers, "WAIT_SECONDS", 0.1)
    database.execute(TABLES, "CREATE PUBLICATION theirs FOR TABLE t, parted")
    product = Product(tmp_path, url=follower.url, source_options='publication = "theirs"\nsnapshot_chunk_rows = 4')
    sync(product)
    with database.connect() as writer:
        writer.execute(f"BEGIN; INSERT INTO {name} VALUES (101)")
        database.execute(f"ALTER PUBLICATION theirs SET TABLE {published}")
        commit = threading.Timer(8, writer.commit)  # For a snapshot that has begun, and waits for the writer.
        commit.start()
        with contextlib.suppress(AssertionError):  # It fails if the table is blocked meanwhile.
            sync(product)
        commit.cancel()
        writer.commit()
    sync(product)
    assert_holds(product.table(name), database, f"* FROM {name} {selection}")


def test_a_parents_column_list_holds_for_a_partition_with_other_column_numbers(database, follower):
    database.execute(TABLES, f"CREATE PUBLICATION theirs FOR TABLE parted (id, secret) {VIA_ROOT}")
    mirror = follower()
    mirror.sync()
    database.execute(WRITES.format("parted"))
    mirror.sync()
    assert_holds(mirror.copies["parted"].arrow(), database, "id, secret FROM parted")
    assert mirror.snapshots["parted"] == 1
    database.execute(
        "UPDATE high SET secret = id; ALTER TABLE high ALTER secret SET NOT NULL",
        "CREATE UNIQUE INDEX other ON high (secret); ALTER TABLE high REPLICA IDENTITY USING INDEX other",
        "DELETE FROM high WHERE id = 13",
        "ALTER TABLE high REPLICA IDENTITY DEFAULT",
    )
    mirror.sync()
    assert_holds(mirror.copies["parted"].arrow(), database, "id, secret FROM parted")


def test_changes_to_unlisted_columns_cost_nothing(database, follower):
    database.execute(TABLES, "CREATE PUBLICATION theirs FOR TABLE t (id, v)")
    mirror = follower()
    mirror.sync()
    database.execute(
        "ALTER TABLE t ADD token text DEFAULT random(), ADD brief text, DROP secret; UPDATE t SET v = 'a' WHERE id = 1",
        "ALTER TABLE t DROP brief; ALTER TABLE t RENAME v TO w; UPDATE t SET w = 'b' WHERE id = 2",
    )
    mirror.sync()
    assert_holds(mirror.copies["t"].arrow(), database, "id, w FROM t")
    database.execute("ALTER TABLE t ADD more int DEFAULT 1, DROP tags; UPDATE t SET w = 'c' WHERE id = 3")
    snapshots = mirror.snapshots["t"]
    mirror.sync()
    assert_holds(mirror.copies["t"].arrow(), database, "id, w FROM t")
    assert mirror.snapshots["t"] == snapshots


def test_a_column_list_that_cannot_be_followed_blocks_its_table(database, follower):
    database.execute(TABLES, "CREATE PUBLICATION theirs FOR TABLE t (v), low (id, v), high")
    mirror = follower()
    mirror.sync()
    assert 'leaves out "id" of its key' in mirror.blocked["t"].reason
    assert "different columns of the partitions" in mirror.blocked["parted"].reason


@pytest.mark.long
def test_excluding_a_column_that_the_list_leaves_out_names_that_cause(database, follower, tmp_path):
    database.execute(TABLES, "CREATE PUBLICATION theirs FOR TABLE t (id, v)")
    options = 'publication = "theirs"\n[sources.shop.table.t]\nexclude_columns = ["secret"]'
    product = Product(tmp_path, url=follower.url, source_options=options)
    with pytest.raises(AssertionError, match="column list already leaves it out"):
        sync(product)


@pytest.mark.parametrize(
    ("database", "published", "columns"),
    [
        ("postgres", "t", "*"),
        ("postgres", "t (id, n)", "id, n"),
        ("postgres-18", "t", "*"),
        ("postgres-18", "t WITH (publish_generated_columns = stored)", "*"),
        ("postgres-18", "t (id, twice)", "id, twice"),
        ("postgres-18", "t (id, n) WITH (publish_generated_columns = stored)", "id, n"),
    ],
    indirect=["database"],
)
def test_generated_columns_are_right_whether_or_not_they_are_sent(database, follower, published, columns):
    database.execute(
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * n) STORED, n int)",
        f"INSERT INTO t (id, n) VALUES (1, 1); CREATE PUBLICATION theirs FOR TABLE {published}",
    )
    mirror = follower()
    mirror.sync()
    database.execute("UPDATE t SET n = 5; INSERT INTO t (id, n) VALUES (2, 7)")
    mirror.sync()
    assert_holds(mirror.copies["t"].arrow(), database, f"{columns} FROM t")
    assert mirror.snapshots["t"] == 1


@pytest.mark.sample(4)
@pytest.mark.parametrize("chunk_rows", [4, 1000])
def test_every_command_works_with_grants_on_the_listed_columns_alone(database, follower, tmp_path, chunk_rows):
    def assert_synced(selection):
        sync(product)
        assert_holds(product.table("t"), database, selection)
        assert b"equal to the source" in product.run("verify")

    database.execute(
        TABLES,
        f"REVOKE SELECT ON t, parted, low, high FROM {follower.role}; GRANT SELECT (id, tags) ON t TO {follower.role}",
        f"CREATE PUBLICATION theirs FOR TABLE t (id, v, tags) {EVEN}",
    )
    options = f'publication = "theirs"\nsnapshot_chunk_rows = {chunk_rows}'
    product = Product(tmp_path, url=follower.url, source_options=options)
    grant = f'GRANT SELECT ("v") ON "public"."t" TO "{follower.role}";'
    assert grant in product.refusal("check")
    database.execute(grant)
    assert_synced(f"id, v, tags FROM t {EVEN}")
    database.execute(WRITES.format("t"))
    product.run("resync", "shop.t")
    assert_synced(f"id, v, tags FROM t {EVEN}")
    assert_feed_replays(product.changes("shop.t"), product.table("t"))
    database.execute("ALTER PUBLICATION theirs SET TABLE t (id, v) WHERE (id > 7)", "UPDATE t SET v = 'z'")
    assert_synced("id, v FROM t WHERE id > 7")
    product.run("teardown", "shop")
    assert database.execute("SELECT pubname FROM pg_publication") == [("theirs",)]
