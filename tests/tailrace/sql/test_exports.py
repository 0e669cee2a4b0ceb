"""COPY … TO."""

import gzip
import json
import stat

import pyarrow.parquet as pq
import pytest

import tailrace
from tailrace.errors import AccessDenied, SqlError


@pytest.fixture
def out(connection, tmp_path_factory):
    connection.sql("CREATE DATABASE d; CREATE TABLE d.t (n INT, price DECIMAL(6, 2), note STRING, day DATE)")
    connection.sql("""INSERT INTO d.t VALUES (1, 1.50, 'a;"b",é', '2024-01-02'), (2, NULL, '', NULL)""")
    return tmp_path_factory.mktemp("out")


def test_parquet_keeps_the_types_and_only_its_owner_can_read_it(connection, out):
    result = connection.sql("COPY (FROM d.t WHERE n < ?) TO ?", [9, str(out / "t.parquet")])
    assert result.to_pylist() == [{"rows": 2}]
    assert pq.read_table(out / "t.parquet") == connection.sql("FROM d.t")
    assert [(it.name, stat.S_IMODE(it.stat().st_mode)) for it in out.iterdir()] == [("t.parquet", 0o600)]


@pytest.mark.parametrize(
    ("name", "options", "text"),
    [
        ("t.csv", "", 'n,price,note,day\n1,1.50,"a;""b"",é",2024-01-02\n2,,"",\n'),
        ("t.TSV", "(HEADER false)", '1\t1.50\t"a;""b"",é"\t2024-01-02\n2\t\t""\t\n'),
        (
            "t",
            "WITH (FORMAT CSV, HEADER, DELIMITER '-')",
            'n-price-note-day\n1-1.50-"a;""b"",é"-"2024-01-02"\n2--""-\n',
        ),
    ],
)
def test_csv(connection, out, name, options, text):
    connection.sql(f"COPY d.t TO '{out / name}' {options}")
    assert (out / name).read_text() == text


def test_json_lines_with_gzip_and_an_empty_result(connection, out):
    connection.sql(f"COPY (SELECT n FROM d.t) TO '{out}/t.jsonl.gz'; COPY (FROM d.t LIMIT 0) TO '{out}/none.parquet'")
    assert list(map(json.loads, gzip.decompress((out / "t.jsonl.gz").read_bytes()).splitlines())) == [
        {"n": 1},
        {"n": 2},
    ]
    assert pq.read_table(out / "none.parquet").column_names == ["n", "price", "note", "day"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("COPY (SELECT if(range < 99000, 1, error('late')) FROM range(100000)) TO '{out}/t.parquet'", "late"),
        ("COPY (SELECT INTERVAL 1 DAY AS i) TO '{out}/t.parquet'", "CAST that column"),
        ("COPY (SELECT 1 AS a, 2 AS a) TO '{out}/t.parquet'", "more than one column a"),
        ("COPY d.t TO '{out}/missing/t.csv'", "No such file"),
        ("COPY d.t TO '{out}' (FORMAT csv)", "is a folder"),
        ("COPY d.t TO '{out}/t.xlsx'", "not clear what format"),
        ("COPY d.t TO '{out}/t.parquet' (HEADER)", "only for CSV"),
        ("COPY d.t TO '{out}/t.csv' (DELIMITER 'ab')", "not one character"),
        ("COPY d.t TO 's3://bucket/t.csv'", "only to this machine"),
        ("COPY d.t TO '{home}/tailrace.key' (FORMAT csv)", "belongs to the warehouse"),
        ("COPY d.t TO '{home}/warehouse/t.csv'", "belongs to the warehouse"),
        ("COPY d.t FROM '{out}/t.parquet'", "COPY INTO"),
    ],
)
def test_a_failure_leaves_the_earlier_file(store, connection, out, statement, message):
    (out / "t.parquet").write_text("earlier")
    with pytest.raises(SqlError, match=message):
        connection.sql(statement.format(out=out, home=store.config_path.parent))
    assert {it.name: it.read_text() for it in out.iterdir()} == {"t.parquet": "earlier"}


def test_even_an_admin_writes_no_file(store, connection, out):
    connection.sql("CREATE USER u PASSWORD 'a long test phrase' ADMIN")
    with tailrace.connect(store.config_path, "u") as admin, pytest.raises(AccessDenied):
        admin.sql(f"COPY d.t TO '{out}/t.csv'")
    assert not list(out.iterdir())
