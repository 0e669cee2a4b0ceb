"""Pushdown skips what it can, and never changes an answer: the oracle is DuckDB with the rows in its own table."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from deltalake import write_deltalake

import tailrace
from tailrace.delta.files import parquet
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.layout import Layout
from tailrace.delta.write.alter import Alter
from tests.tailrace.sql.store import Store, append, delete, rows_of

NAN = float("nan")
INFINITY = float("inf")
FLOATS = [-INFINITY, -1.5, -0.0, 0.0, 1e-45, 0.1, 0.3, 0.7, 16777217.0, INFINITY, NAN]
MOMENTS = [
    datetime(year, 12, 31, 23, 59, 59) + timedelta(microseconds=micros)
    for year in (1969, 2023)
    for micros in (0, 1, 999, 1000, 1500, 999_999)
]
LONG = "p" * 70
POOLS = {
    "tiny": (pa.int8(), [-128, -1, 0, 1, 2, 127]),
    "big": (pa.int64(), [-(2**63), -5, 0, 2**53, 2**53 + 1, 2**63 - 1]),
    "single": (pa.float32(), FLOATS),
    "double": (pa.float64(), FLOATS),
    "money": (pa.decimal128(9, 2), [Decimal(text) for text in ("-9999999.99", "-0.01", "0", "0.1", "0.11", "25")]),
    "wide": (pa.decimal128(38, 6), [Decimal(f"{10**27 + step}.00000{step}") for step in range(6)]),
    "a.b": (
        pa.string(),
        ["", "A", "a", "a\0", "b", LONG, LONG + "a", LONG + "\U0010ffffz", "é", "\ud7ff", "\uffff", "😀"],
    ),
    "bytes": (pa.binary(), [b"", b"\0", b"a", b"\x7f", b"\x80", b"\xff\xff"]),
    "flag": (pa.bool_(), [False, True]),
    "day": (pa.date32(), [date.min, date(1969, 12, 31), date(1970, 1, 1), date(2024, 2, 29), date.max]),
    "local": (pa.timestamp("us"), [datetime.min, *MOMENTS, datetime.max]),
    "instant": (pa.timestamp("us", "UTC"), [moment.replace(tzinfo=UTC) for moment in MOMENTS]),
    "part": (pa.string(), ["a b", "c/d", "e"]),
}
FILES = 8
FILE_ROWS = 12


def random_load(chance, first_id):
    """Each column takes a few neighbouring values, so that bounds differ between files and between row groups."""
    columns = {"id": range(first_id, first_id + FILE_ROWS)}
    for name, (kind, pool) in POOLS.items():
        start = chance.randrange(len(pool))
        choices = pool[start : start + chance.randint(1, 3)]
        choices = chance.choice([choices, choices, [*choices, None], [*choices, pool[-1]], [None]])
        picks = sorted(chance.choices(range(len(choices)), k=FILE_ROWS))
        columns[name] = pa.array([choices[pick] for pick in picks], kind)
    return pa.table(columns)


def literal(chance, name):
    kind, pool = POOLS[name]
    value = chance.choice(pool)
    if isinstance(value, bytes):
        return f"unhex('{value.hex()}')"
    if isinstance(value, str):
        return f"decode(unhex('{value.encode().hex()}'))"
    if isinstance(value, float):
        return f"'{value}'::{chance.choice(['FLOAT', 'FLOAT' if kind == pa.float32() else 'DOUBLE', 'DOUBLE'])}"
    return f"'{value}'" if isinstance(value, date) else f"({value})"


def random_filter(chance, depth=0):
    if depth < 2 and chance.random() < 0.3:
        left = random_filter(chance, depth + 1)
        right = random_filter(chance, depth + 1)
        return chance.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"])
    name = chance.choice(list(POOLS))
    one, two, three = (literal(chance, name) for _ in range(3))
    tests = [f"{operator} {one}" for operator in ("=", "=", "<", "<=", ">", ">=", "<>", "IS DISTINCT FROM")]
    tests += [f"IN ({one}, {two}, {three})", f"NOT IN ({one}, {two})", f"IN ({one}, NULL)", f"BETWEEN {one} AND {two}"]
    tests += ["IS NULL", "IS NOT NULL", f'IN (SELECT "{name}" FROM t WHERE id % 40 = {chance.randrange(40)})']
    return f'"{name}" {chance.choice(tests)}'


@pytest.mark.slow
@pytest.mark.parametrize(("writer", "seed"), [("encrypted", 1), ("plain", 2), ("deltalake", 3)])
@pytest.mark.sample("encrypted-1")
def test_filters_give_the_answers_of_a_native_table(tmp_path, monkeypatch, writer, seed):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 500)
    chance = random.Random(seed)
    loads = [random_load(chance, number * FILE_ROWS) for number in range(FILES)]
    doomed = [] if writer == "deltalake" else chance.sample(range(FILES * FILE_ROWS), 15)
    with Store(tmp_path, encryption=writer == "encrypted") as store:
        if writer == "deltalake":
            folder = Path(store.make("shop", "t", loads[0]).storage.location)
            folder.rename(tmp_path / "replaced")
            for rows in loads:
                write_deltalake(folder, rows, mode="append", partition_by=["part"])
        else:
            delete(store.make("shop", "t", *loads, partition_by=("part", "day") if seed % 2 else ()), doomed)
    with duckdb.connect() as native, tailrace.connect(store.config_path) as connection:
        native.register("loads", pa.concat_tables(loads))
        native.execute("SET TimeZone = 'UTC'; CREATE TABLE t AS FROM loads")
        native.execute("DELETE FROM t WHERE list_contains(?::BIGINT[], id)", [doomed])
        queries = [f"SELECT list(id ORDER BY id) FROM t WHERE {random_filter(chance)}" for _ in range(150)]
        for name in POOLS:
            queries.append(f'SELECT list(id) FROM (SELECT id FROM t ORDER BY "{name}" DESC, id LIMIT 3)')
        for start in range(0, len(queries), 20):
            group = queries[start : start + 20]
            found = rows_of(connection.sql("SELECT " + ", ".join(f"({query})" for query in group)))[0]
            for query, ids in zip(group, found, strict=True):
                assert ids == native.sql(query).fetchall()[0][0], query


@pytest.fixture
def reads(monkeypatch):
    """The columns of each row group that was read."""
    seen = []
    read = Reader._columns

    def recording(self, source, stored, size, file, columns):
        seen.append(set(columns))
        return read(self, source, stored, size, file, columns)

    monkeypatch.setattr(Reader, "_columns", recording)
    return seen


def test_only_the_needed_files_row_groups_and_columns_are_read(store, connection, monkeypatch, reads):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 1)

    def load(first, region):
        ids = range(first, first + 10)
        moments = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=id_) for id_ in ids]
        others = {"the.text": [f"n{id_:02}" for id_ in ids], "odd one": [id_ if id_ % 10 else None for id_ in ids]}
        return {"id": ids, "region": [region] * 10, "at": moments, "price": [Decimal(id_) / 4 for id_ in ids], **others}

    table = store.make("shop", "t", load(10, "eu"), load(20, "us"), load(30, "eu"), partition_by=("region",))
    # Were any other file opened, the query would fail.
    for file in list(table.log.snapshot().files.values())[1:]:
        table.storage.delete(file.path)
    for condition, ids in {
        "id = 13": [13],
        "id IN (11, 14, 99)": [11, 14],
        "id < 12 OR \"the.text\" = 'n17'": [10, 11, 17],
        '"odd one" IN (12, 15)': [12, 15],
        "region = 'eu' AND \"odd one\" IS NULL AND id < 30": [10],
        "price BETWEEN 3.00 AND 3.25": [12, 13],
        "\"at\" < '2024-01-12 12:00'": [10, 11],
        "region = 'asia'": [],
        "id IS NULL": [],
    }.items():
        reads.clear()
        assert connection.sql(f"SELECT id FROM t WHERE {condition}")["id"].to_pylist() == ids
        assert len(reads) == len(ids), condition
    connection.sql("SELECT price FROM t WHERE id = 13")
    assert reads == [{"id", "price"}]


def test_filters_on_nested_columns(store, connection):
    store.make("shop", "t", {"id": [1, 2, 3], "s.x": [7, 8, 9], "s": [{"x": 1}, {"x": None}, None]})
    for condition, ids in {"s.x = 1": [1], "s.x IS NULL": [2, 3], "s IS NULL": [3], '"s.x" = 8': [2]}.items():
        assert connection.sql(f"SELECT id FROM t WHERE {condition}")["id"].to_pylist() == ids


@pytest.mark.parametrize(
    ("old", "new", "values", "later"),
    [
        (pa.int8(), pa.int64(), [-128, 5, 127], 2**40),
        (pa.int32(), pa.float64(), [-7, 5, 2**31 - 1], 5.5),
        (pa.float32(), pa.float64(), [0.1, 0.3, 0.7], 0.3),
        (pa.int64(), pa.decimal128(24, 2), [-(2**63), 5, 2**63 - 1], Decimal("5.25")),
        (pa.decimal128(4, 1), pa.decimal128(12, 3), [Decimal(n) / 10 for n in (-9999, 5, 51)], Decimal("0.501")),
        (pa.date32(), pa.timestamp("us"), [date(1969, 12, 31), date(2024, 1, 1), date.max], datetime(2024, 1, 1, 12)),
    ],
)
def test_filters_on_a_renamed_and_widened_column(store, connection, monkeypatch, reads, old, new, values, later):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 1)
    table = store.make("shop", "t", {"id": [0, 1, 2], "a": pa.array(values, old), "b": [9, 9, 9]})
    schema = pa.schema({"id": pa.int64(), "b": new, "a": pa.int64()})
    alter = Alter(table, table.log.snapshot(), Layout(schema), {"id": "id", "b": "a"})
    assert not alter.rewrites_files
    alter.commit({}, "b is dropped, a becomes b, and a is added")
    append(table, pa.table({"id": [3], "b": [later], "a": [9]}, schema))
    name, kind, *_ = rows_of(connection.sql("DESCRIBE t"))[1]
    assert (name, connection.sql(f"SELECT NULL::{kind}").schema.types) == ("b", [new])
    stored = [*pa.array(values, old).cast(new).to_pylist(), later]
    for value in stored:
        tests = {"=": value.__eq__, "<": value.__gt__, ">=": value.__le__}
        for operator, holds in tests.items():
            reads.clear()
            found = connection.sql(f"SELECT id FROM t WHERE b {operator} '{value}'::{kind} ORDER BY id")
            assert found["id"].to_pylist() == [id_ for id_, other in enumerate(stored) if holds(other)]
            assert operator != "=" or len(reads) <= 2
    assert rows_of(
        connection.sql("SELECT count(*) FILTER (a = 9), (SELECT count(*) FROM t WHERE a IS NULL) FROM t")
    ) == [(1, 3)]
