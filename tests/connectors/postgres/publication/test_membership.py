"""Which tables an administrator's publication holds, and the changes that its log leaves out without a word."""

import pytest

from tailrace.errors import PositionLost, SourceRefused
from tests.connectors.postgres.mirror import ALL_VERSIONS

TABLES = """
CREATE SCHEMA aside;
CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE wide (id int PRIMARY KEY, v text);
CREATE TABLE parted (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
CREATE TABLE high (n int, id int NOT NULL); ALTER TABLE parted ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO wide VALUES (1, 'a'); INSERT INTO parted VALUES (1, 1), (11, 11)
"""
WRITES = """
UPDATE t SET n = n + 1; UPDATE wide SET v = v || 'x'; INSERT INTO parted VALUES (2, 2), (12, 12);
UPDATE parted SET id = 13 WHERE id = 2; DELETE FROM parted WHERE id IN (12, 13); UPDATE parted SET n = n + 1
"""
ALL = "FOR ALL TABLES"
SCHEMA = "FOR TABLES IN SCHEMA public"
LISTED = "FOR TABLE t, wide, parted"
VIA_ROOT = " WITH (publish_via_partition_root)"
ALTER = "ALTER PUBLICATION theirs"
GAPS = {
    "listing": (LISTED, "t", f"{ALTER} DROP TABLE t; DELETE FROM t WHERE id = 1; {ALTER} ADD TABLE t"),
    "parent": (LISTED, "parted", f"{ALTER} DROP TABLE parted; UPDATE low SET n = 7; {ALTER} ADD TABLE parted"),
    "schema": (
        SCHEMA,
        "t wide parted",
        f"{ALTER} DROP TABLES IN SCHEMA public; UPDATE t SET n = 7; {ALTER} ADD TABLES IN SCHEMA public",
    ),
    "moved": (
        SCHEMA,
        "t",
        "ALTER TABLE t SET SCHEMA aside; UPDATE aside.t SET n = 7; ALTER TABLE aside.t SET SCHEMA public",
    ),
    "unlogged": (ALL, "t", "ALTER TABLE t SET UNLOGGED; UPDATE t SET n = 7; ALTER TABLE t SET LOGGED"),
    "unlogged with TOAST": (
        SCHEMA,
        "wide",
        "ALTER TABLE wide SET UNLOGGED; DELETE FROM wide; ALTER TABLE wide SET LOGGED",
    ),
    "unlogged load": (
        ALL,
        "t",
        "TRUNCATE t; ALTER TABLE t SET UNLOGGED; INSERT INTO t VALUES (7); ALTER TABLE t SET LOGGED",
    ),
    "unlogged partition": (
        LISTED,
        "parted",
        "ALTER TABLE low SET UNLOGGED; UPDATE low SET n = 7; ALTER TABLE low SET LOGGED",
    ),
    "operations": (
        ALL,
        "t wide parted",
        f"{ALTER} SET (publish = 'insert'); DELETE FROM t; {ALTER} SET (publish = 'insert, update, delete, truncate')",
    ),
    "filter": (
        LISTED,
        "t",
        f"{ALTER} SET TABLE t WHERE (id > 1), wide, parted; UPDATE t SET n = 7; {ALTER} SET TABLE t, wide, parted",
    ),
    "truncated partition": (ALL + VIA_ROOT, "parted", "TRUNCATE low"),
    "switched to the root": (ALL, "t wide parted", f"{ALTER} SET (publish_via_partition_root); UPDATE low SET n = 7"),
}


def synced(database, follower, publication, **options):
    database.execute(TABLES, f"CREATE PUBLICATION theirs {publication}")
    mirror = follower(**options)
    assert mirror.source.check() == []
    mirror.sync()
    return mirror


def reread(mirror):
    return sorted(name for name, count in mirror.snapshots.items() if count > 1)


@pytest.mark.sample("all-via-postgres-15", "schema-plain-postgres", "listed-via-postgres-18")
@pytest.mark.parametrize("database", ALL_VERSIONS, indirect=True)
@pytest.mark.parametrize("options", ["", VIA_ROOT], ids=["plain", "via"])
@pytest.mark.parametrize("tables", [ALL, SCHEMA, LISTED], ids=["all", "schema", "listed"])
def test_each_kind_of_publication_is_followed_without_a_re_read(database, follower, tables, options):
    mirror = synced(database, follower, tables + options)
    for statements in (
        [WRITES],
        ["ALTER TABLE parted ADD extra int DEFAULT 5", WRITES, "ALTER TABLE parted RENAME extra TO more", WRITES],
        ["TRUNCATE t", "INSERT INTO t VALUES (5, 5)", "VACUUM FULL wide", "ANALYZE"],
    ):
        database.execute(*statements)
        mirror.sync()
        mirror.assert_equal()
    assert reread(mirror) == []


@pytest.mark.parametrize(("publication", "tables", "gap"), GAPS.values(), ids=GAPS)
def test_changes_that_the_log_left_out_cause_a_re_read(database, follower, publication, tables, gap):
    mirror = synced(database, follower, publication)
    database.execute(*gap.split("; "))
    mirror.sync()
    mirror.assert_equal()
    assert reread(mirror) == sorted(tables.split())


@pytest.mark.parametrize(
    ("root", "low", "high", "key"),
    [("FULL", "DEFAULT", "DEFAULT", True), ("NOTHING", "FULL", "DEFAULT", True), ("DEFAULT", "FULL", "FULL", False)],
)
def test_rows_sent_via_the_root_go_by_their_partitions_identity(database, follower, root, low, high, key):
    database.execute(TABLES, *([] if key else ["ALTER TABLE parted DROP CONSTRAINT parted_pkey"]))
    for table, identity in (("parted", root), ("low", low), ("high", high)):
        database.execute(f"ALTER TABLE {table} REPLICA IDENTITY {identity}")
    database.execute(f"CREATE PUBLICATION theirs {ALL}{VIA_ROOT}")
    mirror = follower()
    mirror.sync()
    database.execute(WRITES)
    mirror.sync()
    mirror.assert_equal()
    assert reread(mirror) == []
    if not key:
        database.execute(
            "ALTER TABLE low ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT",
            "DELETE FROM low",
            "ALTER TABLE low REPLICA IDENTITY FULL, DROP CONSTRAINT low_pkey",
        )
        mirror.sync()
        mirror.assert_equal()


@pytest.mark.parametrize("options", ["", VIA_ROOT], ids=["plain", "via"])
def test_partitions_come_and_go_with_their_published_parent(database, follower, options):
    mirror = synced(database, follower, LISTED + options)
    for statements in (
        "CREATE TABLE more PARTITION OF parted FOR VALUES FROM (20) TO (30); INSERT INTO parted VALUES (21, 1)",
        "CREATE TABLE last PARTITION OF parted FOR VALUES FROM (30) TO (40); INSERT INTO last VALUES (31);"
        " TRUNCATE last",
        "UPDATE parted SET n = 9; DROP TABLE more",
        "CREATE TABLE brief PARTITION OF parted FOR VALUES FROM (50) TO (60); INSERT INTO parted VALUES (51);"
        " DROP TABLE brief",
        "TRUNCATE parted; INSERT INTO parted VALUES (3, 3)",
    ):
        database.execute(statements)
        mirror.sync()
        mirror.assert_equal()


def test_only_published_tables_are_selected_unless_they_are_named_outright(database, follower):
    mirror = synced(database, follower, "FOR TABLE t, low")
    assert (list(mirror.copies), list(mirror.blocked), mirror.source.unselected) == (["t"], ["parted"], {"wide"})
    naming = follower(tables=["*", "Wide"])
    naming.sync()
    database.execute(*(blocked.remedy.partition("run: ")[2] for blocked in naming.blocked.values()))
    for each in (mirror, naming):
        each.sync()
        each.assert_equal()


def test_a_table_that_replaces_a_published_one_is_blocked_and_not_passed_over(database, follower):
    mirror = synced(database, follower, LISTED)
    database.execute("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY)")
    mirror.sync()
    assert 'ALTER PUBLICATION "theirs" ADD TABLE ONLY "public"."t"' in mirror.blocked["t"].remedy


def test_a_table_without_an_identity_or_a_grant_is_blocked_alone(database, follower):
    database.execute("CREATE TABLE keyless (n int)", "CREATE TABLE guarded (id int PRIMARY KEY)")
    mirror = synced(database, follower, ALL)
    database.execute(
        f"REVOKE SELECT ON t FROM {follower.role}",
        "INSERT INTO guarded VALUES (1); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY",
        WRITES,
    )
    mirror.sync()
    assert sorted(mirror.blocked) == ["guarded", "keyless", "t"]
    mirror.assert_equal("wide", "parted")
    database.execute(*(it.remedy.partition("un: ")[2].partition(" Or ")[0] for it in mirror.blocked.values()))
    mirror.sync()
    mirror.assert_equal()


@pytest.mark.sample("truncate")
@pytest.mark.parametrize("operation", ["insert", "update", "delete", "truncate"])
def test_a_publication_that_leaves_out_an_operation_is_refused(database, follower, operation):
    mirror = synced(database, follower, ALL)
    others = ", ".join({"insert", "update", "delete", "truncate"} - {operation})
    database.execute(f"{ALTER} SET (publish = '{others}')", WRITES)
    for attempt in (mirror.sync, mirror.refresh, follower().sync):
        with pytest.raises(SourceRefused, match=f"leaves out {operation},"):
            attempt()
    (problem,) = mirror.source.check()
    database.execute(problem.remedy.partition("run: ")[2])
    mirror.sync()
    mirror.assert_equal()


@pytest.mark.parametrize("database", ["postgres", "postgres-18"], indirect=True)
def test_a_publication_that_was_gone_for_a_time_loses_nothing(database, follower):
    mirror = synced(database, follower, ALL)
    database.execute("DROP PUBLICATION theirs", WRITES)
    with pytest.raises(SourceRefused, match='no publication "theirs"'):
        mirror.sync()
    database.execute(f"CREATE PUBLICATION theirs {ALL}")
    try:
        mirror.sync()
    except PositionLost:  # Before 18, the server cannot decode a change from a time without the publication.
        mirror.start()
        mirror.sync()
    mirror.assert_equal()


def test_a_publications_name_stays_text(database, follower):
    database.execute(TABLES, """CREATE PUBLICATION "It's, ""a"" %s $1\\" FOR ALL TABLES""")
    mirror = follower(publication='It\'s, "a" %s $1\\')
    mirror.sync()
    database.execute(WRITES)
    mirror.sync()
    mirror.assert_equal()


def test_an_extensions_table_is_selected_only_by_name_or_if_it_is_mirrored_already(database, follower, mirrors):
    earlier = synced(database, follower, ALL)
    database.execute("ALTER EXTENSION plpgsql ADD TABLE t", WRITES)
    for mirror, is_selected in (
        (earlier, True),
        (follower(tables=["t"]), True),
        (follower(), False),
        (mirrors(), False),
    ):
        mirror.sync()
        assert ("t" in mirror.copies, mirror.blocked) == (is_selected, {})
    assert reread(earlier) == []
