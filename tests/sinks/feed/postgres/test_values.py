"""Types, values and names: those that arrive as they are, and those that block their table."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace_sinks.feed.postgres import values
from testbed.copies.compare import copied_tables
from tests.sinks.feed.postgres.rig import alter, columns_of
from tests.sinks.feed.rig import SCHEMA, row, rows

TEXTS = ["", "\\.", "NULL", "\\N", 'a,"b"\r\n\\', "{x}", " é😀 ", "'); DROP TABLE t; --", "$1 %s"]
SAMPLES = {
    "boolean": (pa.bool_(), [True, False]),
    "smallint": (pa.int8(), [-128, 127]),
    "integer": (pa.int32(), [-(2**31), 2**31 - 1]),
    "bigint": (pa.int64(), [-(2**63), 2**63 - 1]),
    "real": (pa.float32(), [0.1, -0.0, 0.0, 1e-45, 3.4e38, float("nan"), float("-inf")]),
    "double precision": (pa.float64(), [0.1, -0.0, 5e-324, 1.7976931348623157e308, float("nan"), float("inf")]),
    "numeric(38,10)": (pa.decimal128(38, 10), [Decimal(0), Decimal("-1e-10"), Decimal("9" * 28 + "." + "9" * 10)]),
    "text": (pa.string(), TEXTS),
    "bytea": (pa.binary(), [b"", b"\0", bytes(range(256))]),
    "date": (pa.date32(), [date.min, date.max, date(1582, 10, 10)]),
    "timestamp without time zone": (pa.timestamp("us"), [datetime.min, datetime.max]),
    "timestamp with time zone": (pa.timestamp("us", "UTC"), [datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)]),
}
SAMPLES |= {f"{name}[]": (pa.list_(kind), [[], [None], some]) for name, (kind, some) in SAMPLES.items()}


def sample_rows(shift):
    def cell(some, number):
        return [*some, None][(number + shift) % (len(some) + 1)]

    return [{"id": n} | {name: cell(some, n) for name, (_, some) in SAMPLES.items()} for n in range(10)]


@pytest.mark.parametrize("target", ["postgres", pytest.param("postgres-18", marks=pytest.mark.long)], indirect=True)
@pytest.mark.parametrize("key", [("id",), ()], ids=["keyed", "keyless"])
def test_every_type_is_loaded_updated_and_deleted(rig, key):
    role = f"writer_{rig.target.name}"
    rig.target.execute(
        *(f"ALTER ROLE {role} SET {it}" for it in ("TimeZone = 'Asia/Kathmandu'", "DateStyle = 'German, DMY'")),
        *(f"ALTER ROLE {role} SET {it}" for it in ("extra_float_digits = -5", "standard_conforming_strings = off")),
    )
    table = rig.create(schema=pa.schema({"id": pa.int64()} | {name: it[0] for name, it in SAMPLES.items()}), key=key)
    table.commit(insert=sample_rows(0))
    rig.copy()
    found = rig.target.execute(
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
        " WHERE attrelid = 'shop.orders'::regclass AND attnum > 1"
    )
    assert dict(found) == {name: name for name in SAMPLES}
    table.commit(update=sample_rows(1))
    table.commit(delete=range(1, 10))
    assert rig.copy() == []


def test_every_type_can_be_a_default_or_part_of_a_key(rig):
    table = rig.create()
    table.commit(insert=rows([1, 2]))
    last = {name: some[-1] for name, (_, some) in SAMPLES.items()} | {"text": "".join(TEXTS)}
    schema = pa.schema({"id": pa.int64()} | {name: it[0] for name, it in SAMPLES.items()})
    keyed = rig.create("keyed", schema, ("id", *SAMPLES))
    keyed.commit(insert=[{"id": n} | last for n in (1, 2)])
    rig.copy()
    alter(table, columns_of(table) | {name: it[0] for name, it in SAMPLES.items()}, defaults=last)
    table.commit(insert=rows([3]))
    keyed.commit(delete=[1], update=[keyed.rows[2]])
    assert rig.copy() == []
    assert rig.target.execute("SELECT count(*) FROM pg_attrdef") == [(0,)]


def test_nested_values_become_jsonb(rig):
    rig.sql("""
        CREATE DATABASE lab;
        CREATE TABLE lab.t AS SELECT n AS id, {'a': n, 'b': ['x"', NULL]} AS s, MAP {'k': 1.5} AS m, [[n], []] AS l
        FROM range(3) r(n)""")
    rig.publish()
    rig.sql("DELETE FROM lab.t WHERE id = 0; UPDATE lab.t SET m = NULL WHERE id = 1")
    rig.publish()
    assert rig.target.execute("SELECT * FROM lab.t ORDER BY id") == [
        (1, {"a": 1, "b": ['x"', None]}, None, [[1], []]),
        (2, {"a": 2, "b": ['x"', None]}, {"k": "1.5"}, [[2], []]),
    ]


def test_distant_years_and_infinity_arrive_as_the_same_instant(rig):
    days = [-2_440_588, -719_163, -719_529, -719_469, 0, 2_932_897, 100_000_000]
    ticks = [day * 86_400_000_000 + 1 for day in days]
    columns = {
        "id": pa.array(range(len(days) + 3), pa.int64()),
        "d": pa.array([*days, None, 2**31 - 1, 1 - 2**31], pa.date32()),
        "t": pa.array([*ticks, None, 2**63 - 1, 1 - 2**63], pa.timestamp("us", "UTC")),
    }
    table = rig.create()
    with pytest.raises(OverflowError):  # The commit is made, but Python has no such dates for `rows`.
        table.replace(pa.table(columns))
    rig.publish()
    finite = "SELECT d - '1970-01-01', extract(epoch FROM t) * 1e6 FROM shop.orders WHERE isfinite(d) ORDER BY id"
    assert rig.target.execute(finite) == list(zip(days, ticks, strict=True))
    others = rig.target.execute(f"SELECT d::text, t::text FROM shop.orders WHERE id >= {len(days)} ORDER BY id")
    assert others == [(None, None), ("infinity", "infinity"), ("-infinity", "-infinity")]


def test_a_lone_column_keeps_null_and_the_end_marker_apart(rig):
    table = rig.create(schema=pa.schema({"id": pa.string()}), key=())
    table.commit(insert=[{"id": text} for text in (None, "", "\\.", "last")])
    rig.copy()


def test_names_stay_text(rig):
    names = ['a"; DROP SCHEMA shop CASCADE; --', "select", "$1", "%s {x}", "é" * 31, "gone", "copy", "count", "Id x"]
    schema = pa.schema({"id": pa.int64()} | dict.fromkeys(names, pa.string()))
    tables = [rig.create(name, schema, key) for name, key in ((names[0], ("id", "$1")), ("it's %s $2", ()))]
    tables += [rig.create(name, schema) for name in ("t", "t_pkey", "_t", "T.x")]
    for table in tables:
        table.commit(insert=[{"id": n} | dict.fromkeys(names, "x") for n in range(3)])
    rig.copy()
    for table in tables:
        table.commit(update=[table.rows[0] | {"select": "y"}], delete=[1])
    assert rig.copy() == []


def test_what_postgres_cannot_hold_blocks_only_its_table_and_is_named(rig, monkeypatch):
    def make(name, content, key=("id",)):
        table = rig.create(name)
        try:
            table.replace(pa.table({"id": [1]} | content), key)
        except OverflowError:  # The commit is made, but Python has no such dates for `rows`.
            assert name in ("early", "late")

    monkeypatch.setattr(values, "MAX_VALUE_BYTES", 100_000)
    rig.create("fine").commit(insert=rows([1]))
    make("nul", {"v": ["canary\0"]})
    make("nul_item", {"v": [["canary\0"]]})
    make("nul_field", {"v": [{"a": ["canary\0"]}]})
    make("nul_in_map", {"v": pa.array([[("canary\0", 1)]], pa.map_(pa.string(), pa.int64()))})
    make("early", {"v": pa.array([-2_440_589], pa.date32())})
    make("late", {"v": pa.array([2**31 - 2], pa.date32())})
    make("large", {"v": ["canary" * 20_000]})
    make("long_key", {"v": ["canary" + "".join(str(n**7) for n in range(900))]}, ("v",))
    make("null_key", {"v": pa.array([None], pa.string()), "w": ["canary"]}, ("v",))
    make("long_column", {"é" * 32: [1]})
    make("system_column", {"xmin": [1]})
    make("wide", {f"c{n}": [1] for n in range(1600)})
    make("wide_row", {f"c{n}": [1] for n in range(1200)})
    make("x" * 63 + "a", {})
    make("x" * 63 + "b", {})
    rig.sql("CREATE DATABASE pg_lab; CREATE TABLE pg_lab.reserved (id INT)")
    expected = {
        **{name: f"shop.{name}.v has a NUL" for name in ("nul", "nul_item", "nul_field", "nul_in_map")},
        **{name: f"shop.{name}.v lies outside" for name in ("early", "late")},
        **{"x" * 63 + end: "longer than the 63 bytes" for end in "ab"},
        **dict.fromkeys(("long_key", "wide_row"), "is too large for Postgres"),
        "large": "shop.large.v is larger",
        "null_key": "has NULL in v",
        "long_column": "é" * 32,
        "system_column": "'xmin' of shop.system_column",
        "wide": "has 1601 columns",
        "reserved": "would start with pg_",
    }
    found = rig.blocked()
    assert {name: expected[name] if expected[name] in text else text for name, text in found.items()} == expected
    assert copied_tables(rig.target) == ["shop.fine"]


@pytest.mark.parametrize("is_loaded", [True, False])
def test_the_copy_goes_on_once_the_value_has_left_the_table(rig, small_pieces, is_loaded):
    table = rig.create()
    table.commit(insert=rows(range(7)))
    if is_loaded:
        rig.copy()
    table.commit(update=[row(6, note="canary\0")])
    assert "shop.orders.note has a NUL" in rig.blocked()["orders"]
    table.commit(insert=rows([8]))
    assert "shop.orders.note has a NUL" in rig.blocked()["orders"]
    if is_loaded:
        assert rig.target.execute("SELECT count(*), min(note) FROM shop.orders") == [(7, "new")]
    table.commit(update=[row(6, note="mended")])
    rig.copy()
    assert rig.sink_status()["lag_versions"] == 0


def test_the_copy_goes_on_once_a_column_has_a_name_that_fits(rig):
    table = rig.create()
    table.commit(insert=rows([1]))
    rig.copy()
    columns = dict(zip(SCHEMA.names, SCHEMA.types, strict=True))
    alter(table, columns | {"x" * 64: pa.int32()})
    assert "longer than the 63 bytes" in rig.blocked()["orders"]
    alter(table, columns | {"x": pa.int32()}, renames={"x": "x" * 64})
    rig.copy()


def test_a_character_that_the_databases_encoding_lacks_blocks_its_table(make_rig, servers):
    with servers("postgres").database("ENCODING 'LATIN1' TEMPLATE template0") as target:
        target.writer_url = target.url
        rig = make_rig(target=target)
        rig.create("fine").commit(insert=rows([1], note="é"))
        rig.create().commit(insert=rows([1], note="canary😀"))
        assert "encoding of the sink's database" in rig.blocked()["orders"]
        rig.assert_copied(but=["shop.orders"])
