"""Where Spark and Tailrace once disagreed, on Tailrace's tables and on the feed of Spark's."""

import os
import shutil
import time
from collections import Counter
from datetime import UTC, date, datetime

import pytest

from tailrace.connection import read_changes
from tailrace.delta.log import checkpoint_writer
from tailrace.errors import UnsupportedTable
from tests.spark.driver import named
from tests.tailrace.delta.earlier_release import earlier_release
from tests.tailrace.delta.samples import COPY_ON_WRITE, FLOATS, add_nan_rows, delete_until
from tests.tailrace.sql.store import rows_of
from tests.tailrace.upkeep.rig import DAY, Clock, make_round

FEED = "'delta.enableChangeDataFeed' = 'true'"


def feed(folder, start=0, end=None):
    return rows_of(read_changes(folder, start, end).read_all().drop_columns("_commit_timestamp"))


def test_nan_rows(spark, plain):
    def found():
        conditions = "d > 100", "f > 100", "s.x > 100", "l[0] > 100", "m['a'] > 100", "d = double('nan')"
        return [spark(f"SELECT id FROM {named(plain.folder)} WHERE {it}") for it in conditions]

    with earlier_release():
        plain.sql(FLOATS)
        add_nan_rows(plain)
    assert spark(f"SELECT id FROM {named(plain.folder)} WHERE d > 100") == []
    make_round(plain)
    add_nan_rows(plain)
    assert found() == [[(id_,)] * 2 for id_ in (0, 1, 2, 3, 4, 0)]
    plain.sql("UPDATE t SET f = 2")
    changes = f"table_changes('{named(plain.folder)}', {plain.version})"
    assert spark(f"SELECT count(*) FROM {changes} WHERE d > 100") == [(4,)]


@pytest.mark.parametrize("properties", ["", COPY_ON_WRITE])
def test_timestamps_name_the_same_versions(spark, plain, tmp_path, properties):
    def count_at(folder, version):
        moment = datetime.fromtimestamp(plain.table.log.commit(version).timestamp / 1000, UTC)
        return spark(f"SELECT count(*) FROM {named(folder)} TIMESTAMP AS OF '{moment}'")[0][0]

    with earlier_release():
        plain.sql(f"CREATE TABLE t (id INT) {properties}" + "; INSERT INTO t VALUES (1)" * 3)
    assert count_at(plain.folder, 2) < 2
    make_round(plain)
    plain.sql("; ".join(["INSERT INTO t VALUES (1)"] * 8))
    assert [count_at(plain.folder, version) for version in (2, 4, 7)] == [2, 4, 7]
    copy = shutil.copytree(plain.folder, tmp_path / "copy", copy_function=shutil.copy)
    assert [count_at(copy, version) for version in (4, 7, 11)] == [4, 7, 11]


def test_its_vacuum_spares_retained_files(spark, plain, monkeypatch):
    monkeypatch.setattr(checkpoint_writer, "FEW_TOMBSTONES", 20)
    plain.sql("CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id % 3 AS p FROM range(300) r(id)")
    delete_until(plain, 30)
    make_round(plain)
    delete_until(plain, 42)
    for path in (*plain.files(), *plain.folder.glob("*.bin")):
        os.utime(path, (time.time() - 30 * DAY,) * 2)
    assert spark(f"VACUUM {named(plain.folder)} DRY RUN") == []
    assert spark(f"SELECT count(*) FROM {named(plain.folder)}") == [(300 - 3 * 42,)]


def test_a_restored_table_whose_log_was_cleaned_up(spark, plain, monkeypatch):
    clock = Clock(monkeypatch)
    clock.ahead = -9 * DAY
    plain.sql("CREATE TABLE t AS SELECT id, {x: id} AS s FROM range(3) r(id); ALTER TABLE t RENAME id TO n")
    plain.sql("RESTORE t TO VERSION 0; DELETE FROM t WHERE id = 0")
    clock.ahead = 0
    make_round(plain)
    assert plain.table.log.versions().start == 4
    plain.sql("UPDATE t SET id = 5 WHERE id = 1")
    assert spark(f"SELECT id, s.x FROM {named(plain.folder)} ORDER BY id") == [(2, 2), (5, 1)]
    assert sorted(spark(f"SELECT id FROM table_changes('{named(plain.folder)}', 5)")) == [(1,), (5,)]


def test_the_feed_of_statements_that_rewrite_files(spark, tmp_path):
    table = named(tmp_path)
    spark(
        f"CREATE TABLE {table} USING delta AS SELECT * FROM VALUES (1, 'a'), (2, 'b') t(id, v)",
        f"UPDATE {table} SET v = 'c' WHERE id = 1",
        f"ALTER TABLE {table} SET TBLPROPERTIES ({FEED})",
        f"MERGE INTO {table} t USING (SELECT 1 AS id) s ON s.id = t.id WHEN MATCHED AND t.v = 'z' THEN DELETE"
        " WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)",
        f"DELETE FROM {table} WHERE id = 2",
    )
    expected = spark(f"SELECT id, v, _change_type, _commit_version FROM table_changes('{table}', 2)")
    assert feed(tmp_path, 2) == expected == [(2, "b", "delete", 4)]
    with pytest.raises(UnsupportedTable, match="no change feed at version 1"):
        feed(tmp_path)


def test_the_feed_around_dropped_column_mapping(spark, tmp_path):
    table = named(tmp_path)
    spark(
        f"CREATE TABLE {table} (id INT, s STRUCT<a: INT>) USING delta"
        f" TBLPROPERTIES ({FEED}, 'delta.columnMapping.mode' = 'name')",
        f"INSERT INTO {table} VALUES (1, named_struct('a', 2))",
        f"ALTER TABLE {table} DROP FEATURE columnMapping",
        f"INSERT INTO {table} VALUES (3, named_struct('a', 4))",
    )
    with pytest.raises(UnsupportedTable, match="column mapping dropped"):
        feed(tmp_path)
    assert [row[:2] for row in feed(tmp_path, 0, 1) + feed(tmp_path, 2)] == [(1, {"a": 2}), (3, {"a": 4})]


def test_the_feed_in_the_legacy_calendar(spark, tmp_path):
    settings = [f"spark.sql.parquet.{kind}RebaseModeInWrite" for kind in ("datetime", "int96")]
    days = [date(year, month, day) for year in range(100, 1700, 50) for month, day in ((2, 28), (3, 1))]
    days += [date(1, 1, 1), date(1582, 10, 4), date(1582, 10, 15), date(2020, 1, 1)]
    rows = ", ".join(f"(date'{it}', array(timestamp'{it} 23:30:00'), timestamp_ntz'{it} 23:30:00')" for it in days)
    spark(
        *(f"SET {name} = LEGACY" for name in settings),
        f"CREATE TABLE {named(tmp_path)} USING delta AS SELECT * FROM VALUES {rows} t(d, t, n)",
        *(f"RESET {name}" for name in settings),
    )
    moments = [datetime(it.year, it.month, it.day, 23, 30) for it in days]
    assert feed(tmp_path) == [(it.date(), [it.replace(tzinfo=UTC)], it, "insert", 0) for it in moments]


def test_the_feed_with_mapping_by_id_checkpoints_of_version_2_and_a_clone(spark, tmp_path):
    source = tmp_path / "source"
    clone = tmp_path / "clone"
    properties = (
        f"{FEED}, 'delta.columnMapping.mode' = 'id', 'delta.enableDeletionVectors' = 'true',"
        " 'delta.checkpointPolicy' = 'v2', 'delta.checkpointInterval' = '1'"
    )
    spark(
        f"CREATE TABLE {named(source)} (id LONG, p STRING, m MAP<STRING, STRUCT<a: LONG>>) USING delta"
        f" PARTITIONED BY (p) TBLPROPERTIES ({properties})",
        f"INSERT INTO {named(source)} SELECT id, 'a b', map('k', named_struct('a', id)) FROM range(3)",
        f"DELETE FROM {named(source)} WHERE id = 0",
        f"CREATE TABLE {named(clone)} SHALLOW CLONE {named(source)}",
        f"UPDATE {named(source)} SET id = 7 WHERE id = 1",
    )
    (source / "_delta_log" / f"{0:020}.json").unlink()
    assert Counter((id_, p, m[0][1]["a"], change) for id_, p, m, change, _ in feed(source, 2)) == Counter(
        [(0, "a b", 0, "delete"), (1, "a b", 1, "update_preimage"), (7, "a b", 1, "update_postimage")]
    )
    assert [row[0] for row in feed(clone)] == [1, 2]
