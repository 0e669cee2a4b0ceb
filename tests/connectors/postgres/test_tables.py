"""Which tables are mirrored, under which name and key, and when they are read again."""

import pytest

from tailrace.stream.messages import Blocked
from tests.connectors.postgres.mirror import ALL_VERSIONS

SETUP = """
CREATE TYPE stage AS ENUM ('draft', 'done');
CREATE TYPE tagged AS (s stage);
CREATE DOMAIN history AS tagged[];
CREATE TABLE plain (id int PRIMARY KEY, n int NOT NULL, h history, v text);
INSERT INTO plain VALUES (1, 1, '{(draft)}', 'a'), (2, 2, NULL, 'b');
CREATE TABLE parted (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
CREATE TABLE high (v text, id int NOT NULL);
ALTER TABLE parted ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
INSERT INTO parted VALUES (1, 'a'), (11, 'b');
"""
RE_READS = {
    "default written out": ("plain", "ALTER TABLE plain ADD w int DEFAULT 5; CLUSTER plain USING plain_pkey"),
    "drop and add": ("plain", "ALTER TABLE plain DROP v; ALTER TABLE plain ADD v text; UPDATE plain SET v = 'z'"),
    "same bytes, other value": ("plain", "UPDATE plain SET n = -1; ALTER TABLE plain ALTER n TYPE oid"),
    "label of a new column": (
        "plain",
        "CREATE TYPE mood AS ENUM ('a', 'b'); ALTER TABLE plain ADD m mood; UPDATE plain SET m = 'a';"
        " ALTER TYPE mood RENAME VALUE 'a' TO 'c'",
    ),
    "rewrite": ("plain", "ALTER TABLE plain ALTER n TYPE int USING n * 100"),
    "nested enum label": ("plain", "ALTER TYPE stage RENAME VALUE 'draft' TO 'new'"),
    "composite field": ("plain", "ALTER TYPE tagged ADD ATTRIBUTE extra int"),
    "key": ("plain", "ALTER TABLE plain DROP CONSTRAINT plain_pkey, ADD PRIMARY KEY (n)"),
    "recreate": ("plain", "DROP TABLE plain; CREATE TABLE plain (id int PRIMARY KEY, n int, h history, v text)"),
    "swap": (
        "plain",
        "CREATE TABLE next (LIKE plain INCLUDING ALL); INSERT INTO next VALUES (9, 9);"
        " ALTER TABLE plain RENAME TO previous; ALTER TABLE next RENAME TO plain",
    ),
    "unpublished": ("plain", "ALTER PUBLICATION {0} DROP TABLE plain; DELETE FROM plain WHERE id = 1"),
    "unpublished for a while": (
        "plain",
        "ALTER PUBLICATION {0} DROP TABLE plain; DELETE FROM plain; ALTER PUBLICATION {0} ADD TABLE plain",
    ),
    "row filter": ("plain", "ALTER PUBLICATION {0} SET TABLE low, high, plain WHERE (id > 5); DELETE FROM plain"),
    "publication options": ("plain parted", "ALTER PUBLICATION {0} SET (publish = 'delete'); UPDATE plain SET n = 7"),
    "rewrite partitions": ("parted", "ALTER TABLE parted ALTER v TYPE text USING upper(v)"),
}


def published(database):
    return sorted(name for (name,) in database.execute("SELECT tablename FROM pg_publication_tables"))


@pytest.mark.parametrize(("tables", "change"), RE_READS.values(), ids=RE_READS)
def test_a_change_without_row_events_causes_one_re_read(database, mirror, tables, change):
    database.execute(SETUP)
    mirror.sync()
    database.execute(change.format(mirror.name))
    mirror.restart()
    mirror.sync()
    mirror.assert_equal()
    database.execute("INSERT INTO plain VALUES (3, 3)", "INSERT INTO parted VALUES (12)")
    mirror.sync()
    mirror.assert_equal()
    assert {name: count for name, count in mirror.snapshots.items() if count > 1} == dict.fromkeys(tables.split(), 2)


@pytest.mark.parametrize("database", ALL_VERSIONS, indirect=True)
def test_maintenance_causes_no_re_read(database, mirror):
    database.execute(SETUP)
    mirror.sync()
    for statements in (
        ["ANALYZE", "VACUUM FREEZE plain", "CREATE UNIQUE INDEX ON plain (n)", "REINDEX TABLE CONCURRENTLY plain"],
        ["VACUUM FULL plain, parted", "CLUSTER plain USING plain_pkey", "UPDATE parted SET id = 12 WHERE id = 1"],
        ["ALTER TABLE plain ALTER v SET DEFAULT 'x', ALTER n DROP NOT NULL", "ALTER TABLE low RENAME TO lower"],
        ["TRUNCATE plain, parted", "INSERT INTO plain VALUES (5)", "INSERT INTO parted VALUES (5, 'l'), (15, 'h')"],
    ):
        database.execute(*statements)
        mirror.sync()
        mirror.assert_equal()
    assert mirror.snapshots == {"plain": 1, "parted": 1}


def test_a_key_that_was_away_under_a_full_identity_causes_a_re_read(database, mirror):
    database.execute("CREATE TABLE t (id int PRIMARY KEY)", "ALTER TABLE t REPLICA IDENTITY FULL")
    mirror.sync()
    database.execute("ALTER TABLE t DROP CONSTRAINT t_pkey", "ALTER TABLE t ADD PRIMARY KEY (id)")
    assert mirror.source.discover(mirror.known) != [mirror.known["t"]]


PARTED = "CREATE TABLE t (id int NOT NULL, n int) PARTITION BY LIST (n); CREATE TABLE p PARTITION OF t DEFAULT;"
NO_IDENTITY = {
    "no key": "CREATE TABLE t (id int UNIQUE, n int)",
    "nothing": "CREATE TABLE t (id int PRIMARY KEY, n int); ALTER TABLE t REPLICA IDENTITY NOTHING",
    "deferrable": "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, n int)",
    "dropped index": "CREATE TABLE t (id int NOT NULL, n int); CREATE UNIQUE INDEX i ON t (id);"
    " ALTER TABLE t REPLICA IDENTITY USING INDEX i; DROP INDEX i",
    "partition": f"{PARTED} ALTER TABLE t REPLICA IDENTITY FULL",
    "key of one partition": f"{PARTED} ALTER TABLE p ADD PRIMARY KEY (id)",
}


@pytest.mark.parametrize("setup", NO_IDENTITY.values(), ids=NO_IDENTITY)
def test_a_table_without_identity_is_not_published_until_its_remedy_is_run(database, mirror, setup):
    database.execute(setup, "INSERT INTO t VALUES (1, 1)")
    mirror.sync()
    assert published(database) == []
    database.execute("UPDATE t SET id = 2", mirror.blocked["t"].remedy.removeprefix("Run:").partition(" Or ")[0])
    mirror.sync()
    database.execute("UPDATE t SET id = 3")
    mirror.sync()
    mirror.assert_equal()
    assert mirror.known["t"].key == (("id",) if "NOTHING" in setup else ())


def test_a_new_partition_without_identity_never_breaks_updates(database, mirror):
    database.execute(PARTED, "ALTER TABLE p REPLICA IDENTITY FULL")
    mirror.sync()
    database.execute("CREATE TABLE q PARTITION OF t FOR VALUES IN (1)", "INSERT INTO t VALUES (1, 1)", "DELETE FROM t")
    mirror.sync()
    assert '"public"."q" REPLICA IDENTITY FULL' in mirror.blocked["t"].remedy


def test_follow_checks_again_and_takes_out_the_rest(database, mirror):
    database.execute(*(f"CREATE TABLE {name} (id int PRIMARY KEY)" for name in "abcd"))
    mirror.sync()
    a, b, c, _ = mirror.known.values()
    database.execute("ALTER TABLE b DROP CONSTRAINT b_pkey", "DROP TABLE c")
    assert [blocked.table for blocked in mirror.source.follow([a, b, c])] == ["b", "c"]
    assert published(database) == ["a"]


def test_names_selection_and_inheritance(database, mirrors):
    database.execute(
        'CREATE SCHEMA "Sales"; CREATE SCHEMA a',
        *(
            f"CREATE TABLE {name} (id int PRIMARY KEY)"
            for name in ('"Sales"."q.""1"', "a.b", "a__b", "parent", "hidden")
        ),
        "CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent); CREATE TABLE keyless () INHERITS (parent)",
        "CREATE VIEW seen AS SELECT 1; CREATE TABLE bare ()",
        "INSERT INTO parent VALUES (1); INSERT INTO child VALUES (2)",
    )
    mirror = mirrors(selects=lambda name: name != "hidden")
    mirror.sync()
    database.execute("UPDATE parent SET id = id + 10")
    mirror.sync()
    assert {name: copy.arrow()["id"].to_pylist() for name, copy in mirror.copies.items()} == {
        'Sales__q."1': [],
        "child": [12],
        "parent": [11],
    }
    assert sorted(mirror.blocked) == ["a__b", "bare", "keyless"]
    assert '"a"."b" and "public"."a__b"' in mirror.blocked["a__b"].reason


def test_a_parent_is_blocked_while_any_of_its_rows_are_in_no_mirrored_table(database, mirrors, caplog):
    database.execute(
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent)",
        "CREATE SCHEMA chunks; CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing",
    )
    mirror = mirrors(selects=lambda name: not name.startswith("chunks__"))
    with database.connect() as other:
        other.execute("CREATE TEMPORARY TABLE private () INHERITS (parent)")
        mirror.sync()
    assert not mirror.blocked
    assert "parent holds only its own rows. Those of its child tables are in child" in caplog.text
    for name, creation, blocked, fix in (
        ('"chunks"."one"', "TABLE chunks.one () INHERITS (parent)", ["parent"], "select chunks__one"),
        ('"chunks"."two"', "TABLE chunks.two () INHERITS (child)", ["child", "parent"], "select chunks__two"),
        ('"public"."scratch"', "UNLOGGED TABLE scratch () INHERITS (parent)", ["parent"], "SET LOGGED"),
        ('"public"."far"', "FOREIGN TABLE far () INHERITS (child) SERVER nowhere", ["child", "parent"], "NO INHERIT"),
    ):
        database.execute(f"CREATE {creation}")
        mirror.sync()
        assert sorted(mirror.blocked) == blocked
        assert name in mirror.blocked["parent"].reason
        assert fix in mirror.blocked["parent"].remedy
        database.execute(f"ALTER TABLE {name} NO INHERIT {blocked[0]}")
    database.execute("CREATE SCHEMA inside; CREATE TABLE inside.one (PRIMARY KEY (id)) INHERITS (parent)")
    database.execute("ALTER EXTENSION plpgsql ADD SCHEMA inside")
    mirror.sync()
    assert 'plpgsql keeps rows of "public"."parent" in child tables of its own' in mirror.blocked["parent"].reason
    database.execute("ALTER EXTENSION plpgsql DROP SCHEMA inside; DROP SCHEMA inside CASCADE")
    database.execute("INSERT INTO parent VALUES (1)")
    mirror.sync()
    mirror.assert_equal()


def test_unlogged_tables_are_reported(database, mirror, caplog):
    database.execute("CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)", "CREATE TABLE t (id int PRIMARY KEY)")
    mirror.sync()
    assert list(mirror.known) == ["t"]
    assert caplog.text.count('ALTER TABLE "public"."scratch" SET LOGGED') == 1
    database.execute(f"ALTER PUBLICATION {mirror.name} DROP TABLE t", "ALTER TABLE t SET UNLOGGED")
    (blocked,) = mirror.source.discover(mirror.known)
    assert isinstance(blocked, Blocked)
    assert "SET LOGGED" in blocked.remedy
