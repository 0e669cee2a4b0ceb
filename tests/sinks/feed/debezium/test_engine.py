"""Tailrace and a real Debezium follow the same writes, and must put the same messages into Kafka."""

import re
from collections import defaultdict

import pytest

from testbed.debezium import Debezium
from testbed.product import Product
from testbed.servers.postgres import Postgres
from testbed.servers.programs import install
from tests.connectors.debezium import samples
from tests.sinks.feed.debezium.samples import as_text, create_kinds, parsed
from tests.sinks.feed.topics import Topics

pytestmark = pytest.mark.long

DIFFERENT = {
    "outline": "Tailrace gives the text, and Debezium a Geometry.",
    "hundreds": "Debezium takes a negative scale for one of 2,046.",
}
MODES = {
    "default": ({}, ()),
    "connect": (
        {"time_precision_mode": "connect", "decimal_handling_mode": "double", "binary_handling_mode": "hex"},
        ("duration",),  # It stops Debezium.
    ),
    "text": (
        {"time_precision_mode": "isostring", "decimal_handling_mode": "string", "interval_handling_mode": "string"}
        | {"binary_handling_mode": "base64-url-safe"},
        ("duration",),
    ),
    "microseconds": ({"time_precision_mode": "microseconds", "binary_handling_mode": "base64"}, ()),
}


class Both:
    def __init__(self, home, broker, database, options, source_options=""):
        self.topics = Topics(broker)
        self.database = database
        sink = self.topics.sink(format="debezium", tables=["shop.kinds"], **options)
        self.product = Product(home, database, source_options=source_options, extra=sink)
        self.settings = {name.replace("_", "."): value for name, value in options.items() if name.endswith("_mode")}

    def write(self, *statements):
        self.database.execute(*statements)
        self.product.run("sync")

    def assert_equal_messages(self, engine):
        """Return each pair of values, ours first."""
        engine.catch_up()
        ours = by_key(as_text(self.topics.messages()))
        self.topics.prefix = f"{engine.typed_prefix}.kinds"
        name = engine.typed_prefix.removeprefix("typed.")
        theirs = by_key(
            [it and it.replace(f'"{name}.', '"shop.') for it in pair] for pair in as_text(self.topics.messages())
        )
        assert sorted(ours) == sorted(theirs)  # Byte for byte.
        pairs = [pair for key in ours for pair in zip(ours[key], theirs[key], strict=True)]
        assert [own is None for own, _ in pairs] == [other is None for _, other in pairs]
        pairs = [pair for pair in pairs if pair[0]]
        for own, other in pairs:
            assert comparable(own) == comparable(other)
            assert list(own["payload"]) == list(other["payload"])
            assert list(own["payload"]["source"])[:-4] == list(other["payload"]["source"])
        return [(own["payload"], other["payload"]) for own, other in pairs]


def by_key(messages):
    values = defaultdict(list)
    for key, value in messages:
        values[key].append(parsed(value))
    return values


def comparable(message):
    """Return the event and its schema as one flat mapping, without what the docs list as different."""
    payload = message["payload"]
    before, after, source, *others = message["schema"]["fields"]
    assert before | {"field": "after"} == after
    flat = {"op": payload["op"], "envelope": message["schema"] | {"fields": others}, "row": after | {"fields": None}}
    flat["source"] = source | {"fields": None}
    flat["order"] = [field["field"] for field in after["fields"]]
    for field in after["fields"]:
        name = field["field"]
        if name not in DIFFERENT:
            flat[f"schema of {name}"] = without_labels(field)
            flat[name] = [payload[image] and untrailed(payload[image][name], payload) for image in ("before", "after")]
    return flat


def without_labels(schema):
    if schema["type"] == "array" and "Enum" in schema["items"].get("name", ""):
        return schema | {"items": without_labels(schema["items"]) | {"optional": True}}
    return schema | {"parameters": None} if "Enum" in schema.get("name", "") else schema


def untrailed(value, payload):
    """Debezium's snapshot of MySQL drops the zeros at the end of a timestamp, which its stream keeps."""
    return re.sub(r"\.0*Z$|(\.\d*?)0*Z$", r"\1Z", value) if payload["op"] == "r" and isinstance(value, str) else value


@pytest.mark.parametrize("mode", MODES)
def test_every_type(tmp_path, broker, database, mode):
    options, leaving_out = MODES[mode]
    columns = create_kinds(database, leaving_out=leaving_out)
    both = Both(tmp_path, broker, database, {"bigint_unsigned_handling_mode": "long", **options})
    if database.kind == "postgres":
        database.execute("ALTER TABLE kinds REPLICA IDENTITY FULL")
    both.write()
    with Debezium(database, broker.address, both.settings) as engine:
        samples.insert(database, "kinds", columns, 11)
        both.write()
        both.write("UPDATE kinds SET words = 'changed' WHERE id = 11", "DELETE FROM kinds WHERE id = 12")
        pairs = both.assert_equal_messages(engine)
    assert sorted(own["op"] for own, _ in pairs) == list("cccdrrru")


@pytest.mark.parametrize("database", ["mysql", "mysql-8.0-offsets", "postgres"], indirect=True)
def test_each_change_with_its_time_and_position(tmp_path, broker, database):
    is_postgres = database.kind == "postgres"
    database.execute(
        "CREATE TABLE kinds (id bigint, day date, price decimal(6,2), PRIMARY KEY (id, day))",
        *["ALTER TABLE kinds REPLICA IDENTITY FULL"] * is_postgres,
        "INSERT INTO kinds VALUES (1, '2024-01-01', 1)",
    )
    options = {"changes": "all", "bigint_unsigned_handling_mode": "precise"}
    both = Both(tmp_path, broker, database, options, "history = true")
    both.write()
    with Debezium(database, broker.address, both.settings) as engine:
        both.write(
            *("INSERT INTO kinds VALUES (2, '2024-01-02', 2)", "UPDATE kinds SET price = 3 WHERE id = 2"),
            *("BEGIN", "UPDATE kinds SET price = 4", "UPDATE kinds SET id = 5 WHERE id = 1", "COMMIT"),
            "DELETE FROM kinds WHERE id = 2",
        )
        both.write(
            "ALTER TABLE kinds ADD COLUMN amount " + ("numeric" if is_postgres else "bigint unsigned"),
            "UPDATE kinds SET amount = 18446744073709551615",
        )
        both.write("ALTER TABLE kinds RENAME COLUMN price TO cost", "UPDATE kinds SET cost = 6")
        pairs = both.assert_equal_messages(engine)
    assert sorted(own["op"] for own, _ in pairs) == list("ccddruuuuu")
    for own, other in ((own["source"], other["source"]) for own, other in pairs if own["op"] != "r"):
        shared = ["connector", "table", "schema", "gtid"]
        # Debezium gives the place of the change, and Tailrace that of its commit in Postgres, or of its start in MySQL.
        if is_postgres:
            assert 0 < own["lsn"] - other["lsn"] < 100_000
        if is_postgres or own["gtid"]:
            shared += ["ts_ms", "ts_us", "ts_ns"]
        else:
            shared += ["file"]
            assert 0 < other["pos"] - own["pos"] < 1000
            assert 0 <= own["ts_ms"] - other["ts_ms"] < 60_000  # Without GTIDs, Debezium has only whole seconds.
        assert [own.get(name) for name in shared] == [other.get(name) for name in shared]


class WithExtensions(Postgres):
    def programs(self, version):
        return install(f"{self.package}={version}", "pgvector", "postgis")


def assert_equal_types(home, broker, database, columns):
    create_kinds(database, columns)
    both = Both(home, broker, database, {})
    both.write()
    with Debezium(database, broker.address) as engine:
        samples.insert(database, "kinds", columns, 11)
        both.write()
        assert len(both.assert_equal_messages(engine)) == 6


def test_pgvector_and_postgis(tmp_path, broker):
    columns = {
        "embedding": ("vector(3)", "'[0.1,-2,3e38]'", "'[1,2,3]'"),
        "half": ("halfvec", "'[0.333]'", "'[1,2]'"),
        "shape": ("geometry", "'POINT(1 2)'", "'SRID=3857;LINESTRING(0 0,1 1)'"),
        "spot": ("geography(point)", "'POINT(1 2)'", "'POINT(3 4)'"),
    }
    with WithExtensions("18") as server, server.database() as database:
        database.execute("CREATE EXTENSION vector", "CREATE EXTENSION postgis", "TRUNCATE spatial_ref_sys")
        assert_equal_types(tmp_path, broker, database, columns)


@pytest.mark.parametrize("database", ["mysql-9"], indirect=True)
def test_mysql_vectors(tmp_path, broker, database):
    columns = {"embedding": ("vector(2)", "STRING_TO_VECTOR('[0.1,-2]')", "STRING_TO_VECTOR('[3]')")}
    assert_equal_types(tmp_path, broker, database, columns)
