import random
import subprocess
import sys

import duckdb
import pyarrow as pa
import pytest

from tailrace.errors import NotFound
from tailrace.sql.engine.context import Context
from tailrace.sql.managed.targets import Target
from tailrace.sql.session import run_script

WRITER = """
import sys, tailrace
with tailrace.connect(sys.argv[1]) as warehouse:
    warehouse.sql("SELECT 1")
    print(flush=True)
    sys.stdin.readline()
    for turn in range(4):
        warehouse.sql(f'''INSERT INTO db.t VALUES (-1, 1);
            MERGE INTO db.t USING (SELECT {turn} id) s ON t.id = s.id
            WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (id, 1)''')
"""


@pytest.mark.slow
def test_processes_lose_nothing(desk):
    desk.sql("CREATE TABLE t (id INT, n INT)")
    command = [sys.executable, "-c", WRITER, desk.config_path]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait() == 0
    assert desk.rows() == [(-1, 1)] * 12 + [(turn, 3) for turn in range(4)]
    assert desk.table.log.versions() == range(25)
    desk.assert_feed_replays()


@pytest.fixture
def overtake(desk, monkeypatch):
    """Has a script run just before the next commit."""
    commit = Target.commit
    waiting = []

    def later_commit(*arguments, **options):
        if waiting:
            run_script(waiting.pop(), Context(desk))
        commit(*arguments, **options)

    monkeypatch.setattr(Target, "commit", later_commit)
    return lambda script: waiting.append(script) or waiting


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("UPDATE t SET n = n * 10", "UPDATE t SET n = n + 1", [(11,)]),
        ("DELETE FROM t", "UPDATE t SET n = 2", []),
        ("UPDATE t SET n = 2", "INSERT INTO t SELECT max(n) + 1 FROM t", [(2,), (3,)]),
        ("INSERT INTO t SELECT n + 1 FROM t", "INSERT OVERWRITE t VALUES (3)", [(3,)]),
        ("ALTER TABLE t ADD a INT", "UPDATE t SET n = 2", [(2, None)]),
        ("ALTER TABLE t RENAME n TO m", "INSERT INTO t VALUES (2)", [(1,), (2,)]),
        ("ALTER TABLE t ADD a INT", "ALTER TABLE t ADD b INT", [(1, None, None)]),
    ],
)
def test_a_statement_that_is_overtaken_runs_as_if_it_came_second(desk, overtake, first, second, expected):
    desk.sql("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)")
    overtake(first)
    desk.sql(second)
    assert desk.rows() == expected
    commits = map(desk.table.log.commit, desk.table.log.versions())
    named = {body["path"] for commit in commits for body in (*commit.bodies("add"), *commit.bodies("cdc"))}
    assert desk.files() == {desk.folder / path for path in named}


def upsert(key, rest=""):
    return (
        f"MERGE INTO t USING (SELECT {key} k) s ON t.id = s.k"
        f" WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (k, 1) {rest}"
    )


APPEND = "INSERT INTO t VALUES (9, 0)"
BUMP = "UPDATE t SET n = n + 1 WHERE id = 1"


@pytest.mark.parametrize(
    ("first", "second", "runs", "expected"),
    [
        (APPEND, "UPDATE t SET n = 5", 1, {1: 5, 2: 5, 3: 5, 9: 0}),
        (APPEND, "DELETE FROM t WHERE n = 0", 1, {9: 0}),
        (APPEND, "TRUNCATE t", 1, {9: 0}),
        (APPEND, "INSERT OVERWRITE t VALUES (7, 7)", 1, {7: 7, 9: 0}),
        (APPEND, "INSERT INTO t SELECT max(id) + 1, 0 FROM t", 1, {1: 0, 2: 0, 3: 0, 4: 0, 9: 0}),
        (BUMP, "UPDATE db.t SET n = 5 WHERE db.t.id = 2", 1, {1: 1, 2: 5, 3: 0}),
        (BUMP, "DELETE FROM t x USING range(2, 4) r WHERE x.id = r.range", 1, {1: 1}),
        (f"{BUMP}; {APPEND}; DELETE FROM t WHERE id = 3", upsert(2), 1, {1: 1, 2: 1, 9: 0}),
        (upsert(4), upsert(5), 1, {1: 0, 2: 0, 3: 0, 4: 1, 5: 1}),
        (BUMP, upsert(2, "WHEN NOT MATCHED BY SOURCE AND id = 3 THEN DELETE"), 1, {1: 1, 2: 1}),
        (BUMP, BUMP, 2, {1: 2, 2: 0, 3: 0}),
        (upsert(4), upsert(4), 2, {1: 0, 2: 0, 3: 0, 4: 2}),
        ("DELETE FROM t WHERE id = 1", upsert(1), 2, {1: 1, 2: 0, 3: 0}),
        (BUMP, "DELETE FROM t WHERE n = 1 OR id = 3", 2, {2: 0}),
        (BUMP, upsert(2, "WHEN NOT MATCHED BY SOURCE AND n = 1 THEN DELETE"), 2, {2: 1, 3: 0}),
        (BUMP, "UPDATE t SET n = (SELECT max(n) FROM t) + 1 WHERE id = 2", 2, {1: 1, 2: 2, 3: 0}),
        (f"{APPEND}; OPTIMIZE t", BUMP, 2, {1: 1, 2: 0, 3: 0, 9: 0}),
    ],
)
def test_a_statement_runs_again_only_if_the_other_commit_concerns_it(desk, overtake, first, second, runs, expected):
    desk.sql("CREATE TABLE t (id INT, n INT); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
    overtake(first)
    desk.sql(second)
    assert desk.rows() == list(expected.items())
    desk.assert_feed_replays()
    last = desk.table.log.commit(desk.table.log.versions()[-1])
    passed_over = (1, "WriteSerializable") if runs == 1 else (last.version - 1, "Serializable")
    assert (last.info["readVersion"], last.info["isolationLevel"]) == passed_over


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sample(0, 1)
def test_edits_that_overtake_each_other_equal_a_serial_run(desk, overtake, seed):
    rng = random.Random(seed)
    partitions = "PARTITIONED BY (id)" if seed % 3 == 1 else ""
    vectors = f"TBLPROPERTIES ('delta.enableDeletionVectors' = '{seed % 3 != 2}')"
    serial = duckdb.connect()
    desk.sql(f"CREATE TABLE t (id INT, n INT) {partitions} {vectors}")
    serial.execute("CREATE TABLE t (id INT, n INT)")

    def statement():
        condition = f"{rng.choice(['id', 'n'])} = {rng.randrange(8)}"
        change = f"{rng.choice(['id', 'n'])} = {rng.randrange(8)}"
        edits = [f"UPDATE t SET {change} WHERE {condition}", f"DELETE FROM t WHERE {condition}"]
        return rng.choice([*edits, edits[0], upsert(rng.randrange(10))])

    for run in (desk.sql, serial.execute):
        run("INSERT INTO t SELECT range % 8, range // 3 FROM range(24)")
    for _ in range(6):
        first = statement()
        second = statement()
        pending = overtake(first)
        desk.sql(second)
        serial.execute(second if pending else f"{first}; {second}")  # One that changes no row does not commit.
        pending.clear()
        assert desk.rows() == sorted(serial.sql("FROM t").fetchall()), (first, second)
    desk.assert_feed_replays()


def test_a_load_follows_columns_that_change_under_it(desk):
    desk.sql("CREATE TABLE t")
    seen = []
    with desk.begin_load() as load:
        load.add(pa.table({"A": ["1", "x"], "Extra": [1, 2]}))
        desk.load({"a": [5]})
        report = load.commit("WRITE", "", recheck=lambda snapshot: seen.append(snapshot.version))
    assert (seen, report.version, report.hidden_columns, report.failures[0].count) == ([1], 2, ["Extra"], 1)
    desk.sql("ALTER TABLE t ADD extra INT")
    assert desk.rows() == [(1, 1), (5, None), (None, 2)]
    assert len(desk.files()) == 2


def test_a_write_to_a_table_that_was_just_dropped_is_refused(desk, overtake):
    desk.sql("CREATE TABLE t (n INT)")
    overtake("DROP TABLE t")
    with pytest.raises(NotFound, match="was dropped"):
        desk.sql("INSERT INTO t VALUES (1)")
