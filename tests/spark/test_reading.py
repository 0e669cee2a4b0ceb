"""Spark gets the same rows as Tailrace from open and encrypted tables, and can change no encrypted one."""

import threading
from collections import Counter
from datetime import UTC, datetime

import pytest

from tailrace.config.file import load_config
from tailrace.connection import open_folder, read_changes
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.delta.cdf.stream import follow
from tailrace.stream.messages import ChangeBatch, StreamStart
from tailrace_sinks.mirror.mirror import Mirror
from testbed.compare import rows_of
from tests.sinks.mirror.history.test_life import Shop
from tests.sinks.mirror.history.test_recording import ON
from tests.sinks.mirror.model import Model, after
from tests.spark.driver import SparkError, named
from tests.tailrace.deployments import Deployment, empty_catalog

KEY_FILE = "tailrace-tables.keys"
FILL = (
    "CREATE TABLE db.t AS SELECT id, 'secret-' || id AS v FROM range(10) r(id);"
    " INSERT INTO db.t SELECT id, NULL FROM range(10, 20) r(id); DELETE FROM db.t WHERE id IN (0, 19)"
)
everywhere = pytest.mark.parametrize("encryption", [True, False], ids=["encrypted", "open"])


class Site(Deployment):
    def __init__(self, home, spark, bucket=None, catalog=None, **options):
        super().__init__(home, bucket, catalog, **options)
        self.spark = spark
        self.sql("CREATE DATABASE db")

    def export(self, *names):
        self.run("keys", "export", *names, "--output", str(self.spark.home / KEY_FILE))

    def url(self, name):
        return self.sql(f"DESCRIBE DETAIL {name}")["location"][0].as_py().replace("s3://", "s3a://")

    def ours(self, query):
        return bag(rows_of(self.sql(query)))

    def assert_same(self, name, query="SELECT * FROM {}"):
        expected = self.ours(query.format(name))
        assert bag(self.spark(query.format(named(self.url(name))))) == expected
        return expected

    def assert_same_feed(self, name, versions):
        theirs = self.spark(f"SELECT * FROM table_changes('{named(self.url(name))}', {versions})")
        assert bag(theirs) == self.ours(f"FROM table_changes('{name}', {versions})") != Counter()


def bag(rows):
    """Count rows in a form in which Spark's values and Arrow's are equal."""

    def plain(value):
        if isinstance(value, dict):
            value = list(value.items())
        if isinstance(value, list | tuple):
            return tuple(map(plain, value))
        if isinstance(value, datetime):
            return value.replace(tzinfo=None)
        return bytes(value) if isinstance(value, bytearray) else repr(value) if isinstance(value, float) else value

    return Counter(map(plain, rows))


@pytest.fixture(params=["local", "s3"])
def place(request, servers):
    """The bucket and the catalog."""
    return (servers("s3").bucket(), empty_catalog(servers)) if request.param == "s3" else (None, None)


@pytest.fixture
def site(spark, tmp_path):
    return Site(tmp_path, spark)


def test_the_recipe(spark):
    *orders, change = spark.recipe_rows
    assert sorted(row[0] for row in orders) == list(range(17, 100, 10))
    assert (change[0], change[3]) == (7, "delete")


@everywhere
def test_a_mirror_in_batch_and_streaming(spark, tmp_path, place, encryption):
    options = 'commit_interval = "1h"\n[sources.shop.table.t]\npartition_by = ["region"]'
    url = "mysql://nobody@127.0.0.1:1/none"
    site = Site(tmp_path, spark, *place, encryption=encryption, url=url, source_options=options)
    model = Model(3)
    with site.open() as warehouse:
        mirror = Mirror(warehouse, "shop")

        def commit(rounds):
            for _ in range(rounds):
                for _ in range(5):
                    mirror.apply(ChangeBatch(model.transaction(truncates=0), after(model.last)))
                mirror.commit()

        def assert_streams_the_feed():
            streamed = spark.stream(site.url("shop.t"), tmp_path, readChangeFeed="true", startingVersion=0)
            assert bag(streamed) == site.ours("FROM table_changes('shop.t', 0)")

        for message in (StreamStart("identity", after(0)), *model.snapshot()):
            mirror.apply(message)
        commit(3)
        site.export("shop.t")
        assert_streams_the_feed()
        site.sql("OPTIMIZE shop.t")
        commit(6)  # Past a checkpoint.
    site.run("keys", "rotate")
    assert site.assert_same("shop.t").total() == len(model.rows) > 0
    site.assert_same("shop.t", "SELECT * FROM {} VERSION AS OF 3")
    moment = site.rows("SELECT max(_commit_timestamp) FROM table_changes('shop.t', 4, 4)")[0][0].astimezone(UTC)
    site.assert_same("shop.t", f"SELECT * FROM {{}} TIMESTAMP AS OF '{moment}'")
    site.assert_same_feed("shop.t", 0)
    assert_streams_the_feed()


@everywhere
def test_every_type_through_changes_of_columns(spark, tmp_path, encryption):
    site = Site(tmp_path, spark, encryption=encryption)
    site.sql(
        "CREATE TABLE db.t AS SELECT id::INT AS id, (id % 255 - 127)::TINYINT AS tiny, (id * -9)::SMALLINT AS small,"
        " (hash(id) >> 1)::BIGINT * (1 - id % 2 * 2) AS big, (id / 7)::FLOAT AS f, (id / 7)::DECIMAL(9, 2) AS d9,"
        " nullif(id / 7, 1)::DECIMAL(18, 6) AS d18, md5(id::TEXT) AS noise, 'é' || id % 3 AS text,"
        " DATE '0001-01-01' + (id * 999)::INT AS day, DATE '1500-01-01' + to_microseconds(id * 9876543210987) AS t,"
        " TIMESTAMPTZ '2026-01-01 00:00:00+00' + to_microseconds(id) AS z FROM range(3000) r(id);"
        " CREATE TABLE db.nested AS SELECT {a: id, b: [id::TEXT, NULL]} AS s, MAP {'k': id} AS m FROM range(3) r(id);"
        ' ALTER TABLE db.t RENAME text TO "a text"; ALTER TABLE db.t ALTER id TYPE BIGINT;'
        " UPDATE db.t SET f = 'nan' WHERE id % 100 = 0"
    )
    site.export("db.t", "db.nested")
    assert site.assert_same("db.t").total() == 3000
    site.assert_same("db.nested")
    site.assert_same_feed("db.t", 3)


def test_sealed_statistics_give_no_wrong_answer(site):
    site.sql(FILL)
    site.export("db.t")
    for query in (
        "SELECT count(*) FROM {}",
        "SELECT min(id), max(id) FROM {}",
        "SELECT id FROM {} WHERE id > 15 OR v = 'secret-3'",
        "SELECT id FROM {} WHERE v IS NULL",
        "SELECT id FROM {} WHERE v IS NOT NULL",
        "SELECT count(*) FROM (SELECT * FROM {} LIMIT 12)",
        "SELECT min(id), max(id), count(*) FROM {} VERSION AS OF 1",
    ):
        assert site.assert_same("db.t", query)


def test_spark_cannot_change_an_encrypted_table(site, spark):
    site.sql(f"{FILL}; CREATE TABLE db.empty (id BIGINT, v STRING)")
    site.export("db.t")
    location = site.url("db.t")
    table = named(location)
    other = named(site.home / "other")
    spark(f"CREATE TABLE {other} USING delta AS SELECT 1L AS id, 'clear' AS v")
    before = site.files("^db/")
    for statement in (
        f"INSERT INTO {table} VALUES (99, 'clear')",
        f"INSERT OVERWRITE {table} VALUES (99, 'clear')",
        f"UPDATE {table} SET v = 'clear' WHERE id = 1",
        f"DELETE FROM {table} WHERE id = 1",
        f"DELETE FROM {table}",
        f"MERGE INTO {table} t USING {other} s ON s.id = t.id WHEN MATCHED THEN UPDATE SET *",
        f"OPTIMIZE {table}",
        f"REORG TABLE {table} APPLY (PURGE)",
        f"VACUUM {table}",
        f"RESTORE {table} TO VERSION AS OF 0",
        f"ALTER TABLE {table} ADD COLUMN n INT",
        f"ALTER TABLE {table} UNSET TBLPROPERTIES ('tailrace.encryption.version')",
        f"ALTER TABLE {table} DROP FEATURE tailraceSignedLog",
        f"CREATE OR REPLACE TABLE {table} USING delta AS SELECT 1 AS id",
        f"CREATE OR REPLACE TABLE {named(site.url('db.empty'))} SHALLOW CLONE {other}",
    ):
        print(statement)
        with pytest.raises(SparkError, match=r"(?i)tailraceSignedLog|Only Tailrace may write"):
            spark(statement)
    with pytest.raises(SparkError, match="Only Tailrace may write"):
        spark.run(f"spark.range(1).write.mode('append').parquet({location!r})")
    after = site.files("^db/")
    assert before.items() <= after.items()
    # A refused DELETE leaves its deletion vector behind, which holds only row numbers.
    assert [path for path in after.keys() - before.keys() if "deletion_vector_" not in path] == []
    site.assert_same("db.t")


def test_spark_without_the_jar_cannot_commit_either(site, spark):
    site.sql(FILL)
    table = named(site.url("db.t"))
    before = site.files("_delta_log")
    spark.run("settings = spark._jsc.hadoopConfiguration(); factory = settings.get('parquet.crypto.factory.class')")
    spark.run("settings.unset('parquet.crypto.factory.class')")
    try:
        with pytest.raises(SparkError, match="tailraceSignedLog"):
            spark(f"INSERT INTO {table} VALUES (99, 'clear')")
    finally:
        spark.run("settings.set('parquet.crypto.factory.class', factory)")
    assert site.files("_delta_log") == before
    site.assert_same("db.t", "SELECT count(*) FROM {}")


def test_a_missing_or_wrong_key_file_gives_a_clear_error_and_no_key_is_shown(site, spark):
    def refusal(name):
        with pytest.raises(SparkError) as caught:
            spark(f"SELECT * FROM {named(site.url(name))}")
        return str(caught.value)

    site.sql(f"{FILL}; CREATE TABLE db.other AS SELECT 1 AS id")
    site.export("db.t")
    site.assert_same("db.t")
    key_file = spark.home / KEY_FILE
    key = key_file.read_text().split()[1].partition("=")[2]
    master = load_config(site.config).warehouse.key_file.read_text()
    errors = {"has no key for its table. Name the table in `tailrace keys export": refusal("db.other")}
    key_file.write_text(master)
    errors["is not a file of table keys"] = refusal("db.t")
    key_file.unlink()
    errors["Cannot read Tailrace's key file"] = refusal("db.t")
    assert [expected for expected, error in errors.items() if expected not in error] == []
    logs = [spark.home / "spark.log", *spark.home.glob("eventlog*/events*")]
    shown = "".join([*errors.values(), *(log.read_text() for log in logs), str(spark("SET"))])
    assert "SparkListenerEnvironmentUpdate" in shown
    assert key not in shown
    assert master.strip().partition(":")[2] not in shown


@everywhere
def test_a_table_whose_encryption_and_deletion_vectors_have_changed(spark, tmp_path, encryption):
    site = Site(tmp_path, spark, encryption=encryption)
    site.sql(
        f"{FILL}; INSERT OVERWRITE db.t SELECT id, 'b' FROM range(3) r(id); DELETE FROM db.t WHERE id = 1;"
        f" ALTER TABLE db.t SET TBLPROPERTIES ('tailrace.encryption' = {not encryption},"
        " 'delta.enableDeletionVectors' = false); UPDATE db.t SET v = 'new' WHERE id = 2"
    )
    site.export("db.t")
    site.assert_same("db.t")
    site.assert_same("db.t", "SELECT * FROM {} VERSION AS OF 2")
    site.assert_same_feed("db.t", 0)
    streamed = spark.stream(site.url("db.t"), tmp_path, readChangeFeed="true", startingVersion=0)
    assert bag(streamed) == site.ours("FROM table_changes('db.t', 0)")
    site.sql("VACUUM db.t RETAIN 0 HOURS; DELETE FROM db.t WHERE id = 0")
    assert "deletionVectors" not in site.sql("DESCRIBE DETAIL db.t")["table_features"][0].as_py()
    site.assert_same("db.t")
    site.assert_same_feed("db.t", 7)


def test_a_stream_of_rows_goes_on_across_a_rewrite(site, spark, tmp_path):
    site.sql(FILL)
    site.export("db.t")
    assert bag(spark.stream(site.url("db.t"), tmp_path)) == site.ours("FROM db.t")
    site.sql(
        "INSERT INTO db.t VALUES (20, 'a'); ALTER TABLE db.t SET TBLPROPERTIES ('tailrace.encryption' = false,"
        " 'delta.enableDeletionVectors' = false); INSERT INTO db.t VALUES (21, 'b')"
    )
    assert bag(spark.stream(site.url("db.t"), tmp_path)) == site.ours("FROM db.t")


def test_a_history_goes_with_its_table_even_if_it_begins_after_the_export(spark, tmp_path):
    shop = Shop(tmp_path, "")
    shop.run("keys", "export", "shop.t", "--output", str(spark.home / KEY_FILE))
    shop = shop.reconfigured(ON)
    for value in ("a", "b", None):
        shop.put(1, value)
    shop.run("keys", "rotate")
    history = named(shop.folder)
    assert {file.read_bytes()[:4] for file in shop.files()} == {b"PARE"}
    changes = spark(f"SELECT _op, v FROM {history} WHERE _op <> 'b' ORDER BY _sequence")
    assert changes == [("c", "a"), ("u", "b"), ("d", "b")]
    with pytest.raises(SparkError, match="tailraceSignedLog"):
        spark(f"DELETE FROM {history}")


def test_the_feed_across_dropped_deletion_vectors(site):
    site.sql(f"{FILL}; ALTER TABLE db.t SET TBLPROPERTIES ('delta.enableDeletionVectors' = false)")
    site.export("db.t")
    assert site.sql("DESCRIBE DETAIL db.t")["reader_obstacles"].to_pylist() == [["encryption"]]
    site.assert_same("db.t", "SELECT * FROM {} VERSION AS OF 2")
    site.assert_same_feed("db.t", 0)


def test_tailrace_reads_what_spark_wrote(spark, tmp_path, place, monkeypatch):
    bucket, _ = place
    location = f"{bucket.url}/t" if bucket else str(tmp_path)
    for name, value in bucket.environment.items() if bucket else ():
        monkeypatch.setenv(name, value)
    table = named(location.replace("s3://", "s3a://"))
    spark(
        f"CREATE TABLE {table} USING delta PARTITIONED BY (p) TBLPROPERTIES ('delta.enableChangeDataFeed' = true,"
        " 'delta.enableDeletionVectors' = true, 'delta.enableInCommitTimestamps' = true)"
        " AS SELECT id, 'a' AS v, id % 2 AS p FROM range(6)",
        f"UPDATE {table} SET v = 'b' WHERE id = 1",
        f"DELETE FROM {table} WHERE id = 2",
    )
    expected = spark(f"SELECT * FROM table_changes('{table}', 0)")
    assert bag(rows_of(read_changes(location, 0).read_all())) == bag(expected)
    last = [row for row in expected if row[4] == 2]
    assert bag(rows_of(read_changes(location, last[0][5]).read_all())) == bag(last)
    for version in (1, 2):
        batches = follow(open_folder(location), FeedPosition(version, in_snapshot=True), threading.Event(), wait=False)
        rows = [row for batch in batches for row in rows_of(batch.rows)]
        snapshot = [row[:3] for row in rows if row[4] == version]
        assert bag(snapshot) == bag(spark(f"SELECT * FROM {table} VERSION AS OF {version}"))
        assert bag(row for row in rows if row[4] > version) == bag(row for row in expected if row[4] > version)
