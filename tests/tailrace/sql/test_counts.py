"""A query that only counts a table's rows is answered from the log."""

import pytest

from tailrace.delta.files import parquet
from tests.tailrace.sql.store import delete, rows_of


@pytest.fixture
def opened(store, monkeypatch):
    """Makes `db.t` with three rows left of five, and lists the files that are opened."""
    delete(store.make("db", "t", {"id": [1, 2, 3], "v": [None, 1, 1]}, {"id": [4, 5], "v": [2, None]}), [2, 4])
    paths = []
    real = parquet.opened
    monkeypatch.setattr(parquet, "opened", lambda *arguments: paths.append(arguments[1]) or real(*arguments))
    return paths


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT count(*) FROM db.t", [(3,)]),
        ("FROM db.t AS x SELECT count(1)::VARCHAR, count(*) > 0", [("3", True)]),
        ("SELECT 'a', count(*) FROM db.t UNION ALL SELECT 'b', count(*) * 2 FROM db.t", [("a", 3), ("b", 6)]),
        ("SELECT n, (SELECT count(*) FROM db.t) FROM range(1) r(n)", [(0, 3)]),
    ],
)
def test_no_file_is_read(connection, opened, query, expected):
    assert sorted(rows_of(connection.sql(query))) == expected
    assert opened == []


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT count(v) FROM db.t", [(1,)]),
        ("SELECT count(*) FROM db.t WHERE id > 1", [(2,)]),
        ("SELECT count(v.abs()) FROM db.t", [(1,)]),
        ("SELECT t.id.abs() FROM db.t", [(1,), (3,), (5,)]),
        ("SELECT count(*) FILTER (v IS NULL) FROM db.t", [(2,)]),
        ("SELECT count(*) FROM db.t GROUP BY v", [(1,), (2,)]),
        ("SELECT count(COLUMNS(*)) FROM db.t", [(3, 1)]),
        ("SELECT count(*) FROM db.t NATURAL JOIN (SELECT 3 AS id)", [(1,)]),
        ("SELECT count(*) FROM db.t VERSION AS OF 2", [(5,)]),
    ],
)
def test_a_count_that_depends_on_values_reads_them(connection, opened, query, expected):
    assert sorted(rows_of(connection.sql(query))) == expected
    assert opened
