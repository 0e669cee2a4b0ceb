import json
from dataclasses import replace
from decimal import Decimal

import pytest

from tailrace.catalog.catalog import TableKind
from tailrace.delta.cdf.cursor import FeedCursor
from tailrace.delta.files import writer
from tailrace.delta.log.masked_feed import MASKED_FEED_APPLICATION
from tailrace.sql.engine.result_parts import in_parts
from tailrace.sql.managed import selections
from tailrace_sinks.feed.images import images_of
from tests.tailrace.sql.store import rows_of

CREATE = "CREATE TABLE t (id INT, text STRING, part INT) PARTITIONED BY (part)"
FILL = "INSERT INTO t SELECT i, 'old', i % 2 FROM range(6) r(i)"


@pytest.fixture
def filled(desk):
    desk.sql(f"{CREATE}; {FILL}")
    return desk


def kinds(commit):
    return {kind for kind, _ in commit.actions} - {"commitInfo"}


def test_insert_forms(desk):
    desk.sql(
        """CREATE TABLE t (a INT, b STRING);
        INSERT INTO t VALUES (1, '007'), ('2', 1), (1 + 2, 2.50), (DEFAULT, NULL);
        INSERT INTO t (B) VALUES ('list');
        INSERT INTO t BY NAME SELECT 'named' AS b, 5 AS a;
        WITH six AS (SELECT 6) INSERT INTO t (a) (FROM six);
        INSERT INTO t SELECT max(a) + 1, 'own' FROM t"""
    )
    expected = [(1, "007"), (2, "1"), (3, "2.50"), (5, "named"), (6, None), (7, "own"), (None, "list"), (None, None)]
    assert desk.rows() == expected
    assert kinds(desk.last_commit) == {"add"}
    assert not desk.last_commit.info["isBlindAppend"]
    desk.sql("INSERT OVERWRITE t FROM t WHERE a = 1")
    assert desk.rows() == [(1, "007")]
    desk.assert_feed_replays()


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("INT", "1.5"),
        ("DATE", "'infinity'::DATE"),
        ("TINYINT", "128"),
        ("INT", "'x'"),
        ("DECIMAL(4,2)", "'1.234'"),
        ("DECIMAL(4,2)", "99.995"),
        ("DECIMAL(4,2)", "99.99 * 1.1"),
        ("DECIMAL(4,2)", "1000 / 3"),
        ("INT[]", "[1.5]"),
        ("STRUCT(x INT)[]", "[{x: 1, y: 2}]"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(desk, kind, value):
    desk.sql(f"CREATE TABLE t (a {kind}); INSERT INTO t VALUES (NULL)")
    files = desk.files()
    merge = f"MERGE INTO t USING range(1) ON true WHEN MATCHED THEN UPDATE SET a = {value}"
    for statement in (f"INSERT INTO t VALUES (NULL), ({value})", f"UPDATE t SET a = {value}", merge):
        assert "does not fit the column a" in desk.refusal(statement)
    assert (desk.version, desk.files()) == (1, files)


@pytest.mark.parametrize(
    ("value", "expected"),
    [("19.99 * 1.1", "21.99"), ("-1.005", "-1.01"), ("9.999", "10"), ("2 / 3", "0.67"), ("0.1 + 0.2e0 - 0.3", "0")],
)
def test_a_number_is_rounded_to_the_places_of_a_decimal(desk, value, expected):
    desk.sql(
        f"""CREATE TABLE t (id INT, a DECIMAL(4, 2));
        INSERT INTO t VALUES (0, NULL), (1, 0), (2, {value}); INSERT INTO t SELECT 3, {value};
        UPDATE t SET a = {value} WHERE id = 0;
        MERGE INTO t USING (VALUES (1), (4)) s(id) ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET a = {value} WHEN NOT MATCHED THEN INSERT VALUES (id, {value})"""
    )
    assert desk.rows() == [(number, Decimal(expected)) for number in range(5)]
    desk.assert_feed_replays()


def test_update_and_delete_forms(filled):
    result = filled.sql("UPDATE t SET text = CASE WHEN id = 0 THEN 'a, b' ELSE text || '!' END, id = id WHERE id < 2")
    assert result.to_pylist() == [{"num_affected_rows": 2, "num_updated_rows": 2}]
    filled.sql(
        """UPDATE db.t x SET x.part = s.part FROM (VALUES (2, 9)) s(id, part) WHERE x.id IS NOT DISTINCT FROM s.id;
        DELETE FROM db.t WHERE db.t.id = (SELECT max(id) FROM t);
        DELETE FROM t USING (VALUES (3), (3)) s(id) WHERE t.id = s.id"""
    )
    assert filled.rows() == [(0, "a, b", 0), (1, "old!", 1), (2, "old", 9), (4, "old", 0)]
    filled.assert_feed_replays()


def test_merge_with_every_clause(filled):
    result = filled.sql(
        """MERGE INTO t USING (SELECT i AS id, 'new' AS TEXT, 5 AS part, 0 extra FROM range(2, 9) r(i)) s ON t.id = s.id
        WHEN MATCHED AND s.id = 2 THEN DELETE
        WHEN MATCHED AND s.id = 3 THEN UPDATE SET text = t.text || s.text
        WHEN MATCHED AND s.id = 4 THEN DO NOTHING
        WHEN MATCHED THEN UPDATE SET *
        WHEN NOT MATCHED AND id = 6 THEN INSERT (id) VALUES (id * 10)
        WHEN NOT MATCHED BY TARGET AND id = 7 THEN INSERT *
        WHEN NOT MATCHED BY SOURCE AND id = 0 THEN DELETE
        WHEN NOT MATCHED BY SOURCE THEN UPDATE SET text = NULL"""
    )
    assert filled.rows() == [
        (1, None, 1),
        (3, "oldnew", 1),
        (4, "old", 0),
        (5, "new", 5),
        (7, "new", 5),
        (60, None, None),
    ]
    assert rows_of(result) == [(7, 3, 2, 2)]
    metrics = filled.last_commit.info["operationMetrics"]
    assert [metrics[f"num{name}"] for name in ("SourceRows", "TargetRowsInserted", "TargetRowsUpdated")] == list("723")
    filled.assert_feed_replays()


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("MERGE INTO t USING (VALUES (1), (1)) s(id) ON t.id = s.id WHEN MATCHED THEN DELETE", "More than one source"),
        ("UPDATE t SET text = 'x' FROM range(2)", "More than one source row"),
        ("MERGE INTO t USING range(2) s(id) ON t.id = s.id WHEN MATCHED THEN UPDATE SET *", "lacks text, part"),
        ("MERGE INTO t USING t s ON true WHEN MATCHED THEN DELETE WHEN MATCHED THEN DELETE", "never apply"),
        ("MERGE INTO t USING t s ON true", "Expected WHEN"),
        ("UPDATE t SET txt = 1", "Did you mean text"),
        ("UPDATE t SET id = 1, ID = 2", "more than one value"),
        ("UPDATE t SET id = 1 WHERE true) OR (false", "found )"),
        ("DELETE FROM t WHER id = 1", "Did you mean WHERE"),
        ("UPDATE t SET id = id + WHERE true", "the rest of the expression, but found WHERE"),
        ("UPDATE t SET id = abs(id", "Expected ), but found nothing"),
        ("UPDATE t SET id = max(id)", "subquery"),
        ("DELETE FROM t WHERE", "Expected a condition"),
        ("INSERT INTO t VALUES (1, 'a')", "3 columns to fill"),
        ("INSERT INTO t BY NAME SELECT 1 other", "no column other"),
    ],
)
def test_refusals(filled, statement, words):
    assert words in filled.refusal(statement)
    assert filled.version == 1


def test_an_unknown_column_suggests_only_the_tables_own(filled):
    assert '"text"' in filled.refusal("DELETE FROM t WHERE txt = 1")
    assert "row id" not in filled.refusal("DELETE FROM t WHERE trace_row = 1")


def test_no_commit_when_no_row_changes(filled):
    filled.sql(
        """UPDATE t SET id = 0 WHERE id > 9; DELETE FROM t WHERE part = 7; INSERT INTO t FROM t LIMIT 0;
        MERGE INTO t USING t s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *; ALTER TABLE t ALTER id TYPE INT"""
    )
    assert filled.version == 1


def test_merge_from_a_table(filled):
    filled.sql(
        """CREATE TABLE news AS SELECT i id, 'new' AS text, 0 part FROM range(5, 7) r(i);
        MERGE INTO db.t USING db.news ON t.id = news.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""
    )
    assert filled.rows("FROM t WHERE id > 3 ORDER BY id") == [(4, "old", 0), (5, "new", 0), (6, "new", 0)]
    assert filled.last_commit.info["operationMetrics"]["numSourceRows"] == "2"


def test_commit_shapes(filled):
    filled.sql("DELETE FROM t WHERE id = 0")
    assert kinds(filled.last_commit) == {"remove", "add", "cdc"}
    assert filled.last_commit.bodies("add")[0]["deletionVector"]["cardinality"] == 1
    filled.sql("DELETE FROM t WHERE part = 0")
    assert kinds(filled.last_commit) == {"remove", "txn"}
    assert filled.last_commit.bodies("txn") == [{"appId": MASKED_FEED_APPLICATION, "version": filled.version}]
    assert filled.last_commit.info["operationMetrics"]["numDeletedRows"] == "2"
    filled.sql("MERGE INTO t USING range(8, 9) s(id) ON t.id = s.id WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)")
    assert kinds(filled.last_commit) == {"add"}
    assert not filled.last_commit.info["isBlindAppend"]
    filled.sql("TRUNCATE TABLE t")
    assert (kinds(filled.last_commit), filled.last_commit.info["operation"]) == ({"remove"}, "TRUNCATE")
    filled.assert_feed_replays()


def test_no_value_is_in_clear_and_history_unseals_predicates(desk):
    desk.sql(
        """CREATE TABLE t (a STRING); INSERT INTO t VALUES ('needle1'), ('b');
        UPDATE t SET a = 'needle2' WHERE a = 'needle1';
        MERGE INTO t USING range(1) ON a = 'needle2' WHEN MATCHED AND a > 'needle' THEN UPDATE SET a = 'needle3';
        ALTER TABLE t ALTER a TYPE INT; ALTER TABLE t ALTER a TYPE STRING; DELETE FROM t WHERE a = 'needle3'"""
    )
    assert [file for file in desk.folder.rglob("*") if file.is_file() and b"needle" in file.read_bytes()] == []
    parameters = dict(desk.sql("DESCRIBE HISTORY t LIMIT 1")["parameters"][0].as_py())
    assert json.loads(parameters["predicate"]) == ["a = 'needle3'"]


def test_a_user_writes_under_their_name_and_reaches_nothing_else(filled):
    filled.sql("CREATE DATABASE other; CREATE TABLE other.s AS SELECT 1 id; CREATE USER ann")
    filled.sql("GRANT WRITE ON DATABASE db TO ann")
    for source in ("other.s", f"read_text('{filled.config_path}')"):
        for statement in (
            f"INSERT INTO db.t (id) SELECT 1 FROM {source}",
            f"INSERT INTO db.t (id) VALUES ((SELECT 1 FROM {source}))",
            f"UPDATE db.t SET id = (SELECT 1 FROM {source})",
            f"DELETE FROM db.t USING {source}",
            f"MERGE INTO db.t USING {source} ON false WHEN NOT MATCHED THEN INSERT (id) VALUES (1)",
            f"CREATE TABLE db.copy AS FROM {source}",
        ):
            assert source.split(".")[0].split("(")[0] in filled.refusal(statement, "ann")
    assert filled.version == 1
    filled.sql("MERGE INTO db.t USING range(1) s(id) ON t.id = s.id WHEN MATCHED THEN DELETE", "ann")
    assert filled.last_commit.info["userName"] == "ann"


def test_a_binlog_table_takes_only_comments(desk):
    desk.make("db", "t", {"id": [1]})
    merge = "MERGE INTO t USING range(1) ON true WHEN MATCHED THEN DELETE"
    writes = "INSERT INTO t VALUES (1)", "UPDATE t SET id = 2", "DELETE FROM t", "TRUNCATE t", merge
    for statement in (*writes, "ALTER TABLE t ADD b INT", "ALTER TABLE t SET TBLPROPERTIES (a = 1)"):
        assert "mirrors its source" in desk.refusal(statement)
    properties = desk.table.log.snapshot().metadata.properties
    desk.sql("ALTER TABLE t ALTER id COMMENT 'key'; COMMENT ON TABLE t IS 'mirror'")
    assert desk.rows("DESCRIBE t") == [("id", "BIGINT", "key", None)]
    assert desk.table.log.snapshot().metadata.properties == properties


def test_a_table_kept_after_its_source_dropped_it_is_writable(desk):
    desk.make("db", "t", {"id": [1, 2], "price": ["1.50", "free"]})
    desk.catalog.update_table(replace(desk.catalog.find_table("db", "t"), kind=TableKind.MANAGED))
    desk.sql("ALTER TABLE t ALTER price TYPE DECIMAL(4, 2); UPDATE t SET id = 3 WHERE price IS NULL")
    assert desk.rows("FROM t WHERE price < 2") == [(1, Decimal("1.50"))]
    assert "tailraceSchemaOnRead" in desk.table.log.snapshot().protocol.reader_features
    desk.sql("ALTER TABLE t ALTER price TYPE STRING")
    assert desk.rows() == [(1, "1.50"), (3, "free")]
    desk.assert_feed_replays()


def test_many_parts_and_files_and_sinks_pair_every_update(desk, monkeypatch):
    monkeypatch.setattr(selections, "in_parts", lambda rows: in_parts(rows, 1))
    monkeypatch.setattr(writer, "FILE_BYTES", 200_000)
    desk.sql(f"{CREATE}; INSERT INTO t SELECT i, i, i % 3 FROM range(30000) r(i)")
    desk.load({"id": ["30000"], "text": [30000], "part": [0], "hidden": [1]})
    desk.sql(
        """MERGE INTO t USING (FROM range(0, 30001, 2) r(i) ORDER BY hash(i)) s ON id = i
        WHEN MATCHED THEN UPDATE SET text = -i, part = i % 5"""
    )
    assert desk.rows("SELECT count(*) FROM t WHERE text::INT = if(id % 2 = 0, -id, id)") == [(30001,)]
    images = list(images_of(FeedCursor(desk.table, desk.version).advance()))
    assert sum(map(len, images)) == 15001
    for each in images:
        assert each.before["id"] == each.after["id"]
        assert (each.key, each.after.column_names) == ((), ["id", "text", "part"])
