"""CREATE OR REPLACE TABLE."""

import random

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder

from tailrace.delta.cdf.cursor import FeedCursor
from tailrace.sql.engine.context import Context
from tailrace.sql.managed.targets import Target
from tailrace.sql.session import run_script
from tailrace_sinks.feed.images import images_of
from tests.tailrace.sql.managed.desk import bag
from tests.tailrace.sql.store import rows_of


def test_it_is_one_commit_that_keeps_history_grants_and_retention(desk):
    desk.sql(
        "CREATE OR REPLACE TABLE t COMMENT 'old' TBLPROPERTIES ('mine' = 'x', 'delta.logRetentionDuration' ="
        " 'interval 90 days') AS SELECT 1 AS n, 'a' AS s; CREATE USER ann; GRANT READ ON TABLE t TO ann;"
        "CREATE OR REPLACE TABLE T (n BIGINT COMMENT 'more', day DATE) PARTITIONED BY (day)"
        " AS SELECT n + 1, DATE '2024-05-01' FROM t"
    )
    assert rows_of(desk.sql("SELECT n, day::STRING FROM db.t", "ann")) == [(2, "2024-05-01")]
    assert desk.rows("FROM t VERSION AS OF 0") == [(1, "a")]
    assert desk.rows("SELECT version, operation FROM (DESCRIBE HISTORY t)") == [
        (1, "CREATE OR REPLACE TABLE AS SELECT"),
        (0, "CREATE TABLE AS SELECT"),
    ]
    assert desk.rows("SELECT n, _change_type FROM table_changes('t', 1)") == [(1, "delete"), (2, "insert")]
    (detail,) = desk.sql("DESCRIBE DETAIL t").to_pylist()
    properties = dict(detail["properties"])
    assert (detail["description"], detail["encrypted"], "mine" in properties) == (None, True, False)
    assert properties["delta.logRetentionDuration"] == "interval 90 days"
    desk.sql("RESTORE t TO VERSION 0")
    assert desk.rows() == [(1, "a")]
    desk.assert_feed_replays()


def test_a_replacement_that_fails_changes_nothing(desk):
    desk.make("shop", "mirrored", {"id": [1]})
    desk.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE USER ann; GRANT READ ON DATABASE db TO ann")
    files = desk.files()
    for script, words in {
        "t AS SELECT CASE WHEN range = 99999 THEN error('late') END AS a FROM range(100000)": "late",
        "t (n INT, N INT)": "already has a column",
        "t (n INT, n INT)": "already has a column",
        "t PARTITIONED BY (n)": "cannot be partitioned",
        "t TBLPROPERTIES ('tailrace.encryption' = 'false') AS FROM t": "cannot change the encryption",
        "IF NOT EXISTS t (n INT)": "contradict",
        "shop.mirrored (n INT)": "binlog table",
    }.items():
        assert words in desk.refusal(f"CREATE OR REPLACE TABLE {script}")
    assert "no WRITE permission" in desk.refusal("CREATE OR REPLACE TABLE db.t (n INT)", "ann")
    assert (desk.version, desk.files(), desk.rows()) == (0, files, [(1,)])


def test_the_same_columns_need_no_new_metadata_so_other_readers_go_on(plain):
    plain.sql("CREATE TABLE t TBLPROPERTIES ('delta.enableDeletionVectors' = 'false') AS SELECT 1 AS n, 'a' AS s")
    plain.sql("CREATE OR REPLACE TABLE t AS SELECT n + 1 AS n, s FROM t")
    assert not plain.last_commit.bodies("metaData")
    plain.sql("CREATE OR REPLACE TABLE t AS SELECT 2.5::DOUBLE AS x, n FROM t")
    theirs = QueryBuilder().register("t", DeltaTable(plain.folder)).execute("SELECT * FROM t").read_all()
    assert pa.table(theirs).to_pylist() == [{"x": 2.5, "n": 2}]


def test_it_loads_files_and_forgets_those_that_were_loaded(desk, tmp_path):
    (first := tmp_path / "first.csv").write_text("n\n1\n")
    # The late text makes the import start again with another type.
    (second := tmp_path / "second.csv").write_text("n\n" + "2\n" * 300_000 + "two\n")
    desk.sql(f"CREATE TABLE t FROM '{first}'; CREATE OR REPLACE TABLE t FROM '{second}'")
    assert desk.rows("SELECT DISTINCT n FROM t ORDER BY n") == [("2",), ("two",)]
    assert desk.sql(f"COPY INTO t FROM '{second}'")["files_skipped"].to_pylist() == [1]
    desk.sql(f"CREATE OR REPLACE TABLE t (n INT); COPY INTO t FROM '{first}'; COPY INTO t FROM '{first}'")
    assert desk.rows() == [(1,)]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("UPDATE t SET n = 5", "CREATE OR REPLACE TABLE t AS SELECT n + 1 AS n FROM t", [(6,)]),
        ("INSERT INTO t VALUES (5)", "CREATE OR REPLACE TABLE t AS SELECT sum(n)::INT AS total FROM t", [(6,)]),
        ("CREATE OR REPLACE TABLE t AS SELECT 'a' AS s, 7 AS n", "INSERT INTO t (n) VALUES (8)", [("a", 7), (None, 8)]),
        ("CREATE OR REPLACE TABLE t AS SELECT 7 AS n", "UPDATE t SET n = n + 1", [(8,)]),
        ("CREATE TABLE u AS SELECT 1 AS n", "CREATE OR REPLACE TABLE u AS SELECT 2 AS n; INSERT INTO t FROM u", None),
    ],
)
def test_a_race_ends_as_if_the_loser_came_second(desk, monkeypatch, first, second, expected):
    desk.sql("CREATE TABLE t AS SELECT 1 AS n")
    commit = Target.commit
    waiting = [f"USE db; {first}"]

    def later_commit(*arguments, **options):
        if waiting:
            run_script(waiting.pop(), Context(desk))
        commit(*arguments, **options)

    monkeypatch.setattr(Target, "commit", later_commit)
    desk.sql(second)
    assert desk.rows() == (expected or [(1,), (2,)])
    desk.assert_feed_replays()


VALUES = ["7", "8::BIGINT", "'x'", "1.5", "DATE '2024-05-01'", "TIMESTAMP '2024-05-01 10:00'", "[1]", "{'k': 1}"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sample(0)
def test_the_feed_replays_to_the_table_whatever_the_columns_become(desk, seed):
    dice = random.Random(seed)
    held = bag([])
    version = 0
    for _ in range(7):
        chosen = {name: dice.choice(VALUES) for name in dice.sample(["a", "b", dice.choice("cC"), '"d e"'], 3)}
        name, value = dice.choice(list(chosen.items()))
        partitions = f"PARTITIONED BY ({name})" if dice.random() < 0.5 and value[0] not in "[{" else ""
        query = "SELECT " + ", ".join(f"{value} AS {name}" for name, value in chosen.items())
        desk.sql(f"CREATE OR REPLACE TABLE t {partitions} AS {query} FROM range({dice.choice([0, 1, 2])})")
        assert set(map(str, desk.rows("FROM t"))) <= set(map(str, desk.rows(query)))
        if dice.random() < 0.4:
            desk.sql(f"INSERT INTO t {query}")
        desk.assert_feed_replays()
        # A sink gets each deleted row as it was inserted, in the columns of that time.
        cursor = FeedCursor(desk.table, version)
        while step := cursor.advance():
            for images in images_of(step):
                rows = bag(images.latest.to_pylist())
                assert images.after is not None or rows <= held
                held = held - rows if images.after is None else held + rows
        version = cursor.version
        assert held == bag(desk.sql("FROM t").to_pylist())
