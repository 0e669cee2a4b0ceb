"""A parameter is a value, wherever it stands and whatever it holds."""

import random
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tailrace
from tailrace.delta.files.reader import Reader
from tailrace.errors import SqlError
from tailrace.sql.syntax.parameters import parameters_in

VALUES = [
    *(None, True, False, 0, -5, 2**31, -(2**31), -(2**63), 0.1, -1e300, float("inf")),
    *(Decimal("-12.340"), Decimal("0.001"), Decimal("1E+3"), Decimal("9" * 38)),
    *("", "it's", "a\0b", "\\'; DROP TABLE t; --", "? $1 $$", "é😀\n", b"", b"\0\xff'"),
    *(date(1, 1, 1), datetime(2024, 2, 29, 1, 2, 3, 4), time(23, 59, 1, 5)),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    *([1, None], [], [["a'"], []], {"a'b": 1, "c": {"d": "x"}}),
]


def values_of(table):
    return [column[0].as_py() for column in table.columns]


def test_each_value_comes_back_as_it_went(connection):
    assert values_of(connection.sql("SELECT " + ",".join("?" * len(VALUES)), VALUES)) == VALUES


def test_scalars_of_arrow_and_numpy_and_rarer_types(connection):
    given = [pa.scalar(3, pa.int8()), pa.scalar(None, pa.date32()), np.int64(4), np.float64(0.5), np.bool_(True)]
    given += [pa.scalar(1_000_001_999, pa.timestamp("ns", "Asia/Tokyo")), uuid.UUID(int=1), timedelta(-1, 5, 7)]
    found = values_of(connection.sql("SELECT ?, ?, ?, ?, ?, ?, ?::TEXT, TIMESTAMP '2000-01-02' + ?", given))
    instant = datetime(1970, 1, 1, 0, 0, 1, 1, UTC)
    assert found == [3, None, 4, 0.5, True, instant, str(uuid.UUID(int=1)), datetime(2000, 1, 1, 0, 0, 5, 7)]


def test_the_missing_values_of_pandas_are_null(connection):
    assert values_of(connection.sql("SELECT ?, ?, ?", [pd.NaT, pd.NA, [1, pd.NA]])) == [None, None, [1, None]]


def test_random_text_stays_text(connection):
    chance = random.Random(18)
    pieces = ["'", '"', "`", "\\", "$", "$$", "?", ";", "--", "#", "/*", "*/", "\n", "\0", "e'", ")", " ", "@v/", "é"]
    texts = ["".join(chance.choices(pieces, k=chance.randrange(8))) for _ in range(300)]
    connection.sql("CREATE DATABASE d; CREATE TABLE d.t (s STRING)")
    connection.sql("INSERT INTO d.t VALUES " + ",".join(["(?)"] * len(texts)), texts)
    assert connection.sql("FROM d.t WHERE s IN ?", [texts])["s"].to_pylist() == texts


def test_writes_limits_versions_and_passwords_take_parameters(connection):
    connection.sql("CREATE DATABASE d; CREATE TABLE d.t (n INT, price DECIMAL(6, 2), made TIMESTAMP, ok BOOLEAN)")
    row = [1, Decimal("1.50"), datetime(2024, 1, 1), True]
    connection.sql("INSERT INTO d.t VALUES (?, ?, ?, ?); INSERT INTO d.t VALUES (?,?,?,?)", [*row, 2, 2.25, None, None])
    connection.sql("UPDATE d.t SET n = n -$by WHERE n = $n OR n = $n", {"n": 2, "by": -5, "unused": object()})
    assert connection.sql("SELECT n, price FROM d.t ORDER BY n DESC LIMIT $1", [1]).to_pylist() == [
        {"n": 7, "price": Decimal("2.25")}
    ]
    assert values_of(connection.sql("FROM d.t VERSION AS OF ? WHERE made = ?", [1, "2024-01-01"])) == row
    assert (
        len(connection.sql("FROM d.t TIMESTAMP AS OF ?", [connection.sql("DESCRIBE HISTORY d.t")["timestamp"][0]])) == 2
    )
    assert len(connection.sql("FROM table_changes(?, ?)", ["d.t", 3])) == 2
    connection.sql("CREATE USER u PASSWORD ?", ["it's a long phrase"])
    assert "u" in connection.sql("SHOW USERS")[0].to_pylist()


def test_a_parameter_skips_files(connection, monkeypatch):
    connection.sql(
        "CREATE DATABASE d; CREATE TABLE d.t (n BIGINT); INSERT INTO d.t VALUES (1); INSERT INTO d.t VALUES (9)"
    )
    read = []
    live_rows = Reader.live_rows
    monkeypatch.setattr(Reader, "live_rows", lambda *given: read.append(given[1]) or live_rows(*given))
    assert values_of(connection.sql("FROM d.t WHERE n = ?", [9])) == [9]
    assert len(read) == 1


def test_a_value_names_nothing(connection, tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    connection.sql("CREATE DATABASE d; CREATE TABLE d.t AS SELECT * FROM (VALUES (2, 1), (1, 2)) v(a, b)")
    assert values_of(connection.sql("SELECT ? FROM d.t", ["a"])) == ["a"]
    assert connection.sql("SELECT a FROM d.t ORDER BY ?, b", [1])["a"].to_pylist() == [2, 1]
    for script, value in [("FROM ?", str(tmp_path / "a.csv")), ("DROP TABLE ?", "d.t"), ("SELECT 1 IS ?", None)]:
        with pytest.raises(SqlError):
            connection.sql(script, [value])
    assert len(connection.sql("FROM d.t")) == 2


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("script", "parameters", "message"),
    [
        ("SELECT ?", None, "takes 1 parameters, but got 0"),
        ("SELECT '?' -- ?", [1], "takes 0 parameters, but got 1"),
        ("SELECT $a", {"b": 1}, r"no value for the parameter \$a"),
        ("SELECT $a", [1], "a mapping for"),
        ("SELECT ?", {"a": 1}, "a list for"),
        ("SELECT ?", "x", "of type str"),
        ("SELECT ?, $1", [1], "mixes kinds"),
        ("SELECT $0", [], "from 1"),
        ("SELECT ?", [object()], "SQL has no value"),
        ("SELECT ?", [10**38], "more than 38 digits"),
        ("SELECT ?", [Decimal("NaN")], "not finite"),
        ("SELECT ?", ["\ud800"], "not valid Unicode"),
        ("SELECT ?", [nested(40)], "nested more than"),
        ("SELECT " + "$1," * 70, ["x" * 2**20], "more than 67,108,864"),
    ],
)
def test_bad_parameters_are_refused_before_anything_runs(connection, script, parameters, message):
    with pytest.raises(SqlError, match=message):
        connection.sql(f"CREATE DATABASE d; {script}", parameters)
    assert not len(connection.sql("SHOW DATABASES"))


def test_an_error_shows_the_placeholder_and_not_the_value(store, connection):
    connection.sql("CREATE USER u PASSWORD 'a long test phrase'")
    with tailrace.connect(store.config_path, "u") as user, pytest.raises(SqlError) as caught:
        user.sql("SELECT ?, missing", ["private words"])
    assert "SELECT ?, missing" in str(caught.value)
    assert "private" not in str(caught.value)


def test_a_script_says_what_it_needs():
    assert parameters_in("SELECT ?; SELECT '?', ?") == [1, 2]
    assert parameters_in("SELECT $b+$a,$b") == ["b", "a"]
