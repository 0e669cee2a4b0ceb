"""The read of a partition, where it meets a backlog, a row filter, a standby, a new default or misplaced rows."""

import pytest

from testbed.compare import assert_equals_source
from testbed.in_process import sync
from testbed.proof import Proof
from testbed.servers.base import eventually
from tests.connectors.postgres.clusters import site_on
from tests.pipeline.capture.daily_partitions import DailyPartitions
from tests.pipeline.capture.test_partitions import PUBLICATIONS, SETUPS, postgres_only, published, rereads

pytestmark = pytest.mark.long


@postgres_only
@pytest.mark.parametrize("publication", [None, "via-root"])
def test_changes_from_before_a_partition_came_are_not_applied_over_it(database, publication, tmp_path):
    DailyPartitions(database)
    database.execute("CREATE TABLE bulk (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 7), (2, 7)")
    proof = Proof(tmp_path, database, source_options=[published(database, publication)])
    proof.check()
    database.execute(
        *(
            f"INSERT INTO bulk SELECT {n} * 100 + n, repeat('x', 1900) FROM generate_series(0, 99) n"
            for n in range(150)
        ),
        "INSERT INTO t VALUES (99, 2)",
        "CREATE TABLE p7 (LIKE t INCLUDING ALL)",
        "WITH moved AS (DELETE FROM rest RETURNING *) INSERT INTO p7 SELECT * FROM moved",
        "ALTER TABLE t ATTACH PARTITION p7 FOR VALUES IN (7)",
        "DROP TABLE p2; CREATE TABLE p2 PARTITION OF t FOR VALUES IN (2)",
    )
    proof.check(may_reread=False)


@pytest.mark.parametrize(("database", "publication"), SETUPS, indirect=["database"])
@pytest.mark.parametrize("has_key", [True, False], ids=["keyed", "keyless"])
def test_columns_with_defaults_come_between_partitions(database, publication, has_key, tmp_path):
    table = DailyPartitions(database, has_key=has_key, seed=5)
    proof = Proof(tmp_path, database, source_options=[published(database, publication)])
    proof.check()
    table.maintain()
    if database.kind == "postgres":
        identity = "ALTER TABLE {} REPLICA IDENTITY " + ("DEFAULT" if has_key else "FULL")
        like = "CREATE TABLE {0} (LIKE t INCLUDING ALL); " + identity.replace("{}", "{0}")
        join = "ALTER TABLE t ATTACH PARTITION {0} FOR VALUES IN ({1})"
    else:
        like = "CREATE TABLE {0} LIKE t; ALTER TABLE {0} REMOVE PARTITIONING"
        join = "ALTER TABLE t ADD PARTITION (PARTITION {0} VALUES IN ({1})); ALTER TABLE t EXCHANGE PARTITION {0}"
        join += " WITH TABLE {0}; DROP TABLE {0}"

    def comes(day):
        return f"{like}; INSERT INTO {{0}} (id, day) VALUES (1, {{1}}), (2, {{1}}); {join}".format(f"p{day}", day)

    added = "ALTER TABLE t ADD {0} INT DEFAULT 5{1}; ALTER TABLE t ALTER {0} SET DEFAULT 6"
    copy = "" if database.kind == "postgres" else ", ALGORITHM = COPY"  # EXCHANGE refuses instant columns.
    for steps in (
        [comes(7), "UPDATE t SET v = 1", added.format("a", copy), "UPDATE t SET v = 2 WHERE id = 1"],
        ["UPDATE t SET v = 3 WHERE id = 2", added.format("b", copy), comes(8), "DELETE FROM t WHERE id = 1"],
    ):
        database.execute(*"; ".join(steps).split("; "))
        proof.check(may_reread=False)


@postgres_only
@pytest.mark.parametrize("publication", PUBLICATIONS)
def test_a_row_filter_holds_for_a_new_partition(database, publication, tmp_path):
    DailyPartitions(database)
    is_via_root = publication == "via-root"
    listed = "t" if is_via_root else "t, p0 WHERE (id > 1)"
    database.execute(
        f"CREATE PUBLICATION theirs FOR TABLE {listed}{' WHERE (id > 1)' * is_via_root}"
        f" WITH (publish_via_partition_root = {is_via_root})"
    )
    product = Proof(tmp_path, database, source_options=['publication = "theirs"']).product
    sync(product)
    database.execute(
        "CREATE TABLE p7 (LIKE t INCLUDING ALL); INSERT INTO p7 VALUES (1, 7), (2, 7);"
        " ALTER TABLE t ATTACH PARTITION p7 FOR VALUES IN (7)",
        *["ALTER PUBLICATION theirs ADD TABLE p7 WHERE (id > 1)"] * (not is_via_root),
        "INSERT INTO t VALUES (0, 7), (3, 7)",
        "DROP TABLE p1",
    )
    sync(product)
    shown = "id > 1" if is_via_root else "id > 1 OR day NOT IN (0, 7)"
    database.execute(f"CREATE TABLE expected AS SELECT * FROM t WHERE {shown}")
    assert_equals_source(product.table("t"), database, "expected")
    assert not rereads(product)


@pytest.mark.parametrize("has_key", [True, False], ids=["keyed", "keyless"])
def test_partitions_are_read_on_a_standby(has_key, servers, tmp_path):
    with site_on("16", tmp_path) as site:
        database = site.database
        database.execute("DROP TABLE t")
        table = DailyPartitions(database, has_key=has_key, seed=1)
        site.point_at(site.cluster.standby)
        made = "SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn IS NOT NULL"
        with site.product.background("sync") as process:
            eventually(
                lambda: site.cluster.standby.execute(made) or not database.execute("SELECT pg_log_standby_snapshot()")
            )
            assert process.wait(60) == 0, site.product.log.read_text()
        with table.flowing():
            for _ in range(4):
                table.maintain()
                table.maintain()
                site.sync()
        site.cluster.catch_up()
        site.sync()
        site.assert_mirrors()
        assert not site.rereads()
        assert "Read of partitions" in str(site.product.sql("DESCRIBE HISTORY shop.t")["description"].to_pylist())


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
@pytest.mark.parametrize("removal", ["DROP PARTITION p1", "TRUNCATE PARTITION p2"])
def test_a_row_that_was_exchanged_into_the_wrong_partition_goes_with_that_partition(database, removal, tmp_path):
    DailyPartitions(database)
    proof = Proof(tmp_path, database)
    proof.check()

    def exchange(partition, rows):
        database.execute(
            "CREATE TABLE spare LIKE t",
            "ALTER TABLE spare REMOVE PARTITIONING",
            f"INSERT INTO spare (id, day) VALUES {rows}",
            f"ALTER TABLE t EXCHANGE PARTITION {partition} WITH TABLE spare WITHOUT VALIDATION",
            "DROP TABLE spare",
        )

    exchange("p3", "(1, 3)")
    proof.check(may_reread=False)
    database.execute("ALTER TABLE t DROP PARTITION p3")
    proof.check(may_reread=False)

    exchange("p1", "(1, 1), (77, 2)")
    proof.check()
    database.execute("ALTER TABLE t ADD PARTITION (PARTITION p7 VALUES IN (7))", "ALTER TABLE t ADD c INT")
    proof.check(may_reread=False)
    database.execute(f"ALTER TABLE t {removal}")
    (reread,) = proof.check()
    assert "WITHOUT VALIDATION" in reread

    if removal.startswith("DROP"):
        database.execute("ALTER TABLE t DROP PARTITION p2")
        proof.check(may_reread=False)
