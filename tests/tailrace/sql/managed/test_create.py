from pathlib import Path

import pytest

from tailrace.sql.managed.tables import TableDefinition, create_table_with_load
from tailrace.sql.syntax.names import TableName

TYPES = """a BOOL, b TINYINT, c SMALLINT, d INTEGER COMMENT 'the d', e LONG, f FLOAT, g DOUBLE PRECISION, h VARCHAR(9),
    i BINARY, j DATE, k TIMESTAMP, l TIMESTAMP WITH TIME ZONE, m DECIMAL(5, 2), n ARRAY<INT>,
    o STRUCT<x: INT, y: STRING[]>, p MAP(STRING, INT), `q r` STRUCT(z DATE)[]"""


def test_every_type_takes_a_value_and_survives_an_update(desk):
    desk.sql(f"CREATE TABLE t ({TYPES}) COMMENT 'all' TBLPROPERTIES (owner = 'me')")
    values = """true, -1, 2, 3, 9007199254740993, 1.5, 0.1, 'é', 'ab', '2024-02-29', '2024-01-01 10:00:00.000001',
        '2024-01-01 10:00+02', 1.5, [1, NULL], {x: 1, y: ['a']}, MAP {'k': 1}, [{z: '2020-01-01'}]"""
    desk.sql(f"INSERT INTO t VALUES ({values}); INSERT INTO t (d) VALUES (4); UPDATE t SET c = 7 WHERE d = 3")
    assert desk.rows("SELECT COLUMNS(*)::VARCHAR FROM t WHERE d = 3") == [
        (
            *("true", "-1", "7", "3", "9007199254740993", "1.5", "0.1", "é", "ab", "2024-02-29"),
            *("2024-01-01 10:00:00.000001", "2024-01-01 08:00:00+00", "1.50", "[1, NULL]", "{'x': 1, 'y': [a]}"),
            *("{k=1}", "[{'z': 2020-01-01}]"),
        )
    ]
    assert ("d", "INT", "the d", None) in desk.rows("DESCRIBE t")
    assert desk.sql("DESCRIBE DETAIL t")["description"].to_pylist() == ["all"]
    assert "tailraceSchemaOnRead" not in desk.table.log.snapshot().protocol.reader_features
    desk.assert_feed_replays()


def test_from_a_query_is_one_commit(desk):
    desk.sql("CREATE TABLE t PARTITIONED BY (P) AS SELECT i, i % 2 p, NULL n, TIME '10:00' AS clock FROM range(3) r(i)")
    assert desk.rows() == [(i, i % 2, None, "10:00:00") for i in range(3)]
    assert (desk.version, desk.last_commit.info["operation"]) == (0, "CREATE TABLE AS SELECT")
    assert len(desk.files()) == 2
    desk.sql("CREATE TABLE IF NOT EXISTS T AS SELECT 1 a; CREATE TABLE none AS FROM t LIMIT 0")
    assert desk.sql("FROM none").schema == desk.sql("FROM t").schema
    desk.assert_feed_replays()


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("AS SELECT if(i < 900000, i, error('late')) a FROM range(1000000) r(i)", "late"),
        ("AS FROM nowhere", "no table nowhere"),
        ("AS SELECT 1 a, 2 A", "more than one column"),
        ("AS SELECT 1 _change_type", "change feed"),
        ("(a INT) AS SELECT 'x'", "does not fit"),
        ("(a INT, A INT)", "already has a column a"),
        ("(a INTEGR)", "Did you mean INTEGER"),
        ("(a INT NOT NULL)", "not supported"),
        ("(a DECIMAL(40, 2))", "38 digits"),
        ("(a INT) PARTITIONED BY (a)", "leave a column"),
        ("(age INT, b INT) PARTITIONED BY (agee)", "Did you mean age"),
        ("PARTITIONED BY (a)", "without columns"),
        ("TBLPROPERTIES ('delta.enableChangeDataFeed' = false)", "Set it to true"),
        ("TBLPROPERTIES ('delta.enableDeletionVector' = true)", "Did you mean delta.enableDeletionVectors"),
        ("TBLPROPERTIES ('tailrace.encryption.version' = '0')", "cannot be set"),
    ],
)
def test_a_refusal_leaves_nothing(desk, rest, words):
    assert words in desk.refusal(f"CREATE TABLE t {rest}")
    assert desk.catalog.tables() == []
    assert list(Path(desk.storage.location).glob("db/*")) == []


def test_a_query_may_end_with_a_percentage(desk):
    desk.sql("CREATE TABLE t AS FROM range(4) r(i) LIMIT 50%; INSERT INTO t FROM t LIMIT 100%")
    assert desk.rows() == [(0,), (0,), (1,), (1,)]


def test_of_two_that_take_one_name_the_later_is_refused(desk):
    def race():
        with create_table_with_load(desk.context, TableDefinition(TableName("db", "t"))) as load:
            desk.sql("CREATE TABLE t AS SELECT 1 a")
            load.commit("WRITE", "")

    with pytest.raises(Exception, match="already exists"):
        race()
    assert desk.rows() == [(1,)]
    assert len(list(desk.folder.parent.iterdir())) == 1


def test_a_table_without_columns_takes_them_from_its_first_rows(desk):
    desk.sql("CREATE TABLE t; TRUNCATE t")
    assert desk.rows("SELECT count(*) FROM t") == [(0,)]
    assert "no columns yet" in desk.refusal("INSERT INTO t VALUES (1)")
    desk.sql("INSERT INTO t (a, b) VALUES (1, 'x'); INSERT INTO t VALUES (2, 'y')")
    assert desk.rows() == [(1, "x"), (2, "y")]
    desk.assert_feed_replays()
