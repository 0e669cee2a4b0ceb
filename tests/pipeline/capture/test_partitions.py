"""A partition that comes or goes costs at most a read of that partition. The scenarios have more kinds of them."""

import itertools
import random
import time
import uuid

import pytest

from tailrace.base import failpoints
from tailrace_sinks.mirror.schema import evolution
from testbed.compare import assert_equals_source
from testbed.in_process import sync
from testbed.product import Product
from testbed.proof import Proof
from testbed.servers.base import eventually
from tests.pipeline.capture.daily_partitions import DailyPartitions
from tests.pipeline.capture.history import FAST

postgres_only = pytest.mark.parametrize("database", ["postgres"], indirect=True)
PUBLICATIONS = {"by-leaf": "false", "via-root": "true"}
SETUPS = [("mysql", None), ("mariadb", None), ("postgres", None), *(("postgres", each) for each in PUBLICATIONS)]


def published(database, publication):
    if publication is None:
        return ""
    database.execute(
        f"CREATE PUBLICATION theirs FOR ALL TABLES WITH (publish_via_partition_root = {PUBLICATIONS[publication]})"
    )
    return 'publication = "theirs"'


def rereads(product):
    described = product.sql("DESCRIBE HISTORY shop.t")["description"].to_pylist()
    return [text for text in described if text and text.startswith("Re-read")]


def rows_read(database):
    """By table. A session reports its counts as it ends, at the latest."""

    def have_ended():
        others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        assert not database.execute(others)

    eventually(have_ended)
    return dict(database.execute("SELECT relname, seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_user_tables"))


@postgres_only
@pytest.mark.parametrize("publication", [None, *PUBLICATIONS])
@pytest.mark.sample("by-leaf")
def test_no_row_of_another_partition_is_read(database, publication, tmp_path):
    DailyPartitions(database)
    database.execute("INSERT INTO t VALUES (1, 99, 0, 'in the default')")
    options = published(database, publication)
    url = database.url
    if publication:
        role = f"r_{uuid.uuid4().hex[:8]}"
        database.execute(f"CREATE ROLE {role} LOGIN REPLICATION PASSWORD 'p'", f"GRANT SELECT ON t TO {role}")
        url = url.replace("postgres@", f"{role}:p@")
    product = Product(tmp_path, url=url, source_options=options)
    sync(product)
    for statements, read in (
        ("CREATE TABLE p7 PARTITION OF t FOR VALUES IN (7); INSERT INTO t VALUES (1, 7)", {"p7"}),
        (
            "CREATE TABLE p8 (LIKE t INCLUDING ALL); INSERT INTO p8 VALUES (1, 8), (2, 0); DELETE FROM p8 WHERE id = 2;"
            " ALTER TABLE t ATTACH PARTITION p8 FOR VALUES IN (8)",
            {"p8"},
        ),
        # Through the root, the log does not show a partition's TRUNCATE, nor from which partition a row comes.
        ("TRUNCATE p1; INSERT INTO t VALUES (0, 1)", {"p1"} if publication == "via-root" else set()),
        ("DROP TABLE p2; INSERT INTO t VALUES (0, 2)", {"rest"} if publication == "via-root" else set()),
    ):
        database.execute(statements)
        before = rows_read(database)
        sync(product)
        assert {name for name, count in rows_read(database).items() if count != before[name]} == read, statements
        product.assert_mirrors(database)
    assert not rereads(product)


@pytest.mark.parametrize(("database", "publication"), SETUPS, indirect=["database"])
@pytest.mark.parametrize("has_key", [True, False], ids=["keyed", "keyless"])
@pytest.mark.long
def test_partitions_change_under_writes(database, publication, has_key, tmp_path):
    table = DailyPartitions(database, has_key=has_key, seed=1)
    proof = Proof(tmp_path, database, source_options=[published(database, publication)])
    proof.check()
    with table.flowing():
        for _ in range(6):
            table.maintain()
            time.sleep(0.1)
            if publication != "via-root":  # There, a partition that is never seen costs a re-read.
                table.maintain()
            sync(proof.product)
    proof.check(may_reread=False)


@pytest.mark.long
@pytest.mark.parametrize("through_kafka", [False, True], ids=["one-process", "kafka"])
def test_a_daemon_is_killed_while_partitions_change(database, through_kafka, request, tmp_path):
    table = DailyPartitions(database, seed=2)
    broker = request.getfixturevalue("broker") if through_kafka else None
    proof = Proof(tmp_path, database, broker, [FAST, 'exclude = ["spare"]'])
    delays = random.Random(2)
    proof.check()
    with table.flowing():
        for _ in range(3):
            with proof.product.background("run"):
                for _ in range(8):
                    table.maintain()
                    time.sleep(delays.uniform(0.2, 1.5))
    # Behind Kafka, a processor that dies amid the read of a partition has the table re-read.
    proof.check(may_reread=through_kafka)


class Crash(Exception):
    pass


@pytest.mark.long
def test_a_crash_after_any_commit_costs_no_reread(database, monkeypatch, tmp_path):
    table = DailyPartitions(database, seed=3)
    proof = Proof(tmp_path, database)
    proof.check()
    for crash_at in range(1, 7):
        hits = itertools.count(1)

        def crash(name, hits=hits, crash_at=crash_at):
            if name == "log-entry" and next(hits) == crash_at:
                raise Crash

        with table.flowing():
            for _ in range(5):
                table.maintain()
                time.sleep(0.03)
        with monkeypatch.context() as patch:
            patch.setattr(failpoints, "observer", crash)
            try:
                sync(proof.product)
            except (Crash, AssertionError):
                assert next(hits) > crash_at
        proof.check(may_reread=False)


def test_bounds_are_not_stored_in_clear_and_other_columns_may_be_excluded(database, tmp_path):
    if database.kind == "postgres":
        database.execute(
            "CREATE TABLE t (name text PRIMARY KEY, secret text) PARTITION BY LIST (name)",
            "CREATE TABLE p PARTITION OF t FOR VALUES IN ('canary-1')",
        )
        change = ["CREATE TABLE q PARTITION OF t FOR VALUES IN ('canary-2')", "INSERT INTO t VALUES ('canary-2', 's')"]
        change += ["DROP TABLE p"]
    else:
        columns = "(name VARCHAR(9) PRIMARY KEY, secret TEXT)"
        database.execute(
            f"CREATE TABLE t {columns} PARTITION BY LIST COLUMNS (name) (PARTITION p VALUES IN ('canary-1'))"
        )
        change = [f"CREATE TABLE spare {columns}", "INSERT INTO spare VALUES ('canary-2', 's')"]
        change += ["ALTER TABLE t ADD PARTITION (PARTITION q VALUES IN ('canary-2'))"]
        change += ["ALTER TABLE t EXCHANGE PARTITION q WITH TABLE spare", "ALTER TABLE t DROP PARTITION p"]
        change += ["DROP TABLE spare"]
    database.execute("INSERT INTO t VALUES ('canary-1', 's')")
    product = Product(tmp_path, database, extra='[sources.shop.table.t]\nexclude_columns = ["secret"]')
    sync(product)
    database.execute(*change)
    sync(product)
    assert product.table("t").to_pylist() == [{"name": "canary-2"}]
    assert not rereads(product)
    assert [file.name for file in tmp_path.rglob("*") if file.is_file() and b"canary" in file.read_bytes()] == []


@pytest.mark.sample("postgres")
def test_the_bounds_of_an_excluded_column_are_not_stored_at_all(database, tmp_path):
    DailyPartitions(database, has_key=False)
    product = Product(tmp_path, database, encryption=False, extra='[sources.shop.table.t]\nexclude_columns = ["day"]')
    sync(product)
    sync(product)
    assert len(product.sql("DESCRIBE HISTORY shop.t")) == 2
    database.execute("DROP TABLE p1" if database.kind == "postgres" else "ALTER TABLE t DROP PARTITION p1")
    sync(product)
    assert len(product.table("t")) == int(database.execute("SELECT count(*) FROM t")[0][0])
    (reason,) = rereads(product)
    assert "partitioned by an excluded column" in reason
    log = b"".join(file.read_bytes() for file in product.location("shop.t").glob("_delta_log/*.json"))
    assert b"VALUES IN" not in log
    assert b"p2" not in log


@pytest.mark.parametrize("is_changed_at_once", [False, True])
@pytest.mark.sample("mysql-False", "postgres-True")
def test_a_definition_without_bounds_goes_on_without_a_reread(database, is_changed_at_once, monkeypatch, tmp_path):
    """Release 0.1.0 stored none."""
    DailyPartitions(database)
    proof = Proof(tmp_path, database)
    with monkeypatch.context() as patch:
        patch.setattr(evolution, "stored_partitions", lambda *_: "")
        proof.check()
    if database.kind == "postgres":
        first = ["DROP TABLE p1", "INSERT INTO t VALUES (0, 1)", "CREATE TABLE p7 PARTITION OF t FOR VALUES IN (7)"]
        second = "DROP TABLE p2"
    else:
        first = ["ALTER TABLE t ADD PARTITION (PARTITION p7 VALUES IN (7))"]
        second = "ALTER TABLE t DROP PARTITION p2"
    database.execute(*[*first, "INSERT INTO t (id, day) VALUES (1, 7)"] * is_changed_at_once, "UPDATE t SET v = 1")
    proof.check(may_reread=False)
    database.execute(second)
    proof.check(may_reread=False)


@pytest.mark.long
def test_a_snapshot_in_chunks_goes_on_past_new_partitions(database, tmp_path):
    table = DailyPartitions(database, seed=4)
    options = [FAST, "snapshot_chunk_rows = 5", "snapshot_rows_per_second = 10", 'exclude = ["spare"]']
    proof = Proof(tmp_path, database, source_options=options)
    with proof.product.background("run"):

        def is_reading():
            assert proof.product.states() == {"t": "snapshotting"}

        eventually(is_reading)
        for _ in range(6):
            table.maintain()
            time.sleep(0.5)
        is_reading()
        proof.product.run("sync")
    proof.check(may_reread=False)


@postgres_only
def test_a_new_partition_waits_for_its_own_writers_alone(database, tmp_path):
    DailyPartitions(database)
    product = Product(tmp_path, database)
    sync(product)
    database.execute("CREATE TABLE p7 PARTITION OF t FOR VALUES IN (7)")
    with database.connect() as elsewhere, database.connect() as writer:
        elsewhere.execute("BEGIN; INSERT INTO p0 VALUES (77, 0)")
        writer.execute("BEGIN; INSERT INTO p7 VALUES (1, 7, 0, 'before the partition was published')")
        with product.background("sync") as running:

            def is_waiting():
                assert "The read of a partition of t" in product.log.read_text()

            eventually(is_waiting)
            writer.execute("COMMIT")
            assert running.wait(60) == 0, product.log.read_text()
        assert_equals_source(product.table("t"), database, "t")
    assert not rereads(product)


@postgres_only
def test_through_the_root_a_partition_that_is_never_seen_costs_a_reread(database, tmp_path):
    DailyPartitions(database)
    proof = Proof(tmp_path, database, source_options=[published(database, "via-root")])
    proof.check()
    database.execute("CREATE TABLE p7 PARTITION OF t FOR VALUES IN (7)", "INSERT INTO t VALUES (1, 7)", "DROP TABLE p7")
    (reread,) = proof.check()
    assert "came and went" in reread
