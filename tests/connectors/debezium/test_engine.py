"""What a real Debezium emits, with schemas and without, against the database that it read."""

import pyarrow as pa
import pytest

from testbed.debezium import Debezium
from testbed.orders import Orders
from tests.connectors.debezium import samples
from tests.connectors.debezium.topics import Mirrored

ORDERS = {"amount": "decimal(12,2)", "placed": "timestamp_us", "due": "date"}
COMMON = {
    "single": "float",
    "wide": "double",
    "price": "decimal(12,2)",
    "huge": "decimal(38,10)",
    "vast": "decimal(50,5)",
    "day": "date",
    "moment": "timestamp_us",
    "coarse": "timestamp_ms",
    "zoned": "timestamptz",
    "clock": "time_us",
    "bytes": "binary",
}
KINDS = {
    "mysql": COMMON | {"bits": "mysql_bits(10)", "all_bits": "mysql_bits(64)", "place": "mysql_geometry"},
    "postgres": COMMON
    | {"free": "variable_decimal", "coarse_clock": "time_ms", "bits": "bits(10)"}
    | {"numbers": "int[]", "names": "string[]", "prices": "decimal(6,2)[]", "days": "date[]"},
}
TOASTED = {
    "words": ("text", "repeat('x', 3000)", "string"),
    "bytes": ("bytea", "repeat('x', 3000)::bytea", "binary"),
    "document": ("jsonb", "to_jsonb(repeat('x', 3000))", "string"),
    "names": ("text[]", "array_fill('x'::text, ARRAY[1000])", "string[]"),
    "numbers": ("bigint[]", "array_fill(1, ARRAY[1000])", "bigint[]"),
    "identifiers": ("uuid[]", "array_fill(gen_random_uuid(), ARRAY[1000])", "string[]"),
}


def declaring(**tables):
    sections = (
        f"[sources.shop.table.{table}.columns]\n" + "".join(f'{name} = "{kind}"\n' for name, kind in columns.items())
        for table, columns in tables.items()
    )
    return "".join(sections)


def assert_mirrored(engine, products, database):
    engine.catch_up()
    for product in products:
        assert product.sync() == ""
        product.assert_mirrors(database)


@pytest.mark.sample("postgres")
def test_tables_equal_their_source(tmp_path, broker, database):
    columns = samples.MYSQL if database.kind == "mysql" else samples.POSTGRES
    samples.create(database, "kinds", columns)
    samples.insert(database, "kinds", columns, 1)
    orders = Orders(database, rows=500)
    with Debezium(database, broker.address) as engine:
        typed = Mirrored(tmp_path / "typed", broker, engine.typed_prefix, through_kafka=database.kind == "mysql")
        bare = Mirrored(
            tmp_path / "bare", broker, engine.bare_prefix, declaring(orders=ORDERS, kinds=KINDS[database.kind])
        )
        orders.write(200)
        samples.insert(database, "kinds", columns, 11)
        assert_mirrored(engine, [typed, bare], database)
        types = dict(zip(columns, typed.table("kinds").schema.types[1:], strict=True))
        assert [types[name] for name in ("big", "single", "price", "day", "moment", "zoned", "bytes", "one_bit")] == [
            *(pa.int64(), pa.float32(), pa.decimal128(12, 2), pa.date32()),
            *(pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.binary(), pa.bool_()),
        ]

        widen = "MODIFY customer bigint" if database.kind == "mysql" else "ALTER customer TYPE bigint"
        database.execute("TRUNCATE TABLE kinds", f"ALTER TABLE orders {widen}")
        samples.insert(database, "kinds", columns, 21)
        orders.write(100)
        database.execute(
            "ALTER TABLE orders ADD COLUMN gift int",
            "UPDATE orders SET gift = 1, customer = 5000000000 WHERE id < 50",
        )
        assert_mirrored(engine, [typed, bare], database)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_unchanged_toast_values_are_kept(tmp_path, broker, database):
    database.execute(
        "CREATE TABLE items (id int PRIMARY KEY, seen int)",
        *(f"ALTER TABLE items ADD {name} {kind} STORAGE EXTERNAL" for name, (kind, _, _) in TOASTED.items()),
        f"INSERT INTO items SELECT generate_series(1, 12), 0, {', '.join(value for _, value, _ in TOASTED.values())}",
        "CREATE TABLE whole (id int PRIMARY KEY, seen int, reals float8[] STORAGE EXTERNAL)",
        "ALTER TABLE whole REPLICA IDENTITY FULL",
        "INSERT INTO whole VALUES (1, 0, array_fill(0.5, ARRAY[1000]))",
    )
    with Debezium(database, broker.address) as engine:
        declared = declaring(items={name: kind for name, (_, _, kind) in TOASTED.items()}, whole={"reals": "double[]"})
        typed = Mirrored(tmp_path / "typed", broker, engine.typed_prefix)
        bare = Mirrored(tmp_path / "bare", broker, engine.bare_prefix, declared)
        assert_mirrored(engine, [typed], database)
        database.execute("UPDATE whole SET seen = 1")
        database.execute("UPDATE items SET seen = 1", "UPDATE items SET id = id + 100", "UPDATE items SET id = -id")
        assert_mirrored(engine, [typed, bare], database)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("time_mode", "decimal_mode", "binary_mode", "declared"),
    [
        ("connect", "double", "bytes", {}),
        ("isostring", "string", "hex", {"price": "decimal_text(12,2)", "bytes": "binary_hex"}),
        ("nanoseconds", "precise", "base64", {"bytes": "binary"}),
    ],
)
@pytest.mark.long
def test_other_modes(tmp_path, broker, database, time_mode, decimal_mode, binary_mode, declared):
    columns = {name: samples.POSTGRES[name] for name in ("price", "day", "zoned", "coarse_clock", "bytes")}
    columns["moment"] = "timestamp", "'1969-12-31 23:59:59.999'", "'2024-02-29 12:00:00'"
    samples.create(database, "kinds", columns)
    samples.insert(database, "kinds", columns, 1)
    modes = {
        "time.precision.mode": time_mode,
        "decimal.handling.mode": decimal_mode,
        "binary.handling.mode": binary_mode,
    }
    with Debezium(database, broker.address, modes) as engine:
        samples.insert(database, "kinds", columns, 11)
        product = Mirrored(tmp_path, broker, engine.typed_prefix, declaring(kinds=declared))
        assert_mirrored(engine, [product], database)
    types = product.sql("SELECT day, moment, bytes FROM shop.kinds").schema.types
    assert types == [pa.date32(), pa.timestamp("us"), pa.binary()]
