"""What Flink's format, Kafka Connect's converter and Debezium's transform yield from the messages of a Kafka sink."""

import pytest

from testbed.consumers.consumers import consume, extract_new_record_state, flink, json_converter
from testbed.product import Product
from tests.sinks.feed.debezium.samples import MANAGED, as_text, create_kinds, parsed
from tests.sinks.feed.topics import Topics

pytestmark = pytest.mark.long

# For each column, its type in Flink, and what Flink and Connect yield for its first value.
COMMON = {
    "big": ("BIGINT", 2**63 - 1, 2**63 - 1),
    "price": ("DECIMAL(12, 2)", "-1234567890.12", "-1234567890.12"),
    "huge": ("DECIMAL(38, 10)", *["-9999999999999999999999999999.9999999999"] * 2),
    "vast": ("STRING", *["123456789012345678901234567890123456789012345.00001"] * 2),
    "moment": ("TIMESTAMP(6)", "1969-12-31T23:59:59.999999", -1),
    "bytes": ("BYTES", "00ff10", "00ff10"),
    "one_bit": ("BOOLEAN", True, True),
    "bits": ("BYTES", "0302", "0302"),
    "mood": ("STRING", "glad", "glad"),
}
POINT = "0101000000000000000000f03f0000000000000040"
EXPECTED = {
    "mysql": COMMON
    | {
        "tiny": ("TINYINT", -128, -128),
        "single": ("FLOAT", 3.4e38, 3.4e38),
        "big_positive": ("DECIMAL(20, 0)", str(2**64 - 1), str(2**64 - 1)),
        "day": ("DATE", "1600-01-01", -135140),
        "coarse": ("TIMESTAMP(0)", "2024-02-29T12:00", 1709208000000),
        "zoned": ("TIMESTAMP_LTZ(6)", *["2024-02-29T12:00:00.123456Z"] * 2),
        "clock": ("TIME", "23:59:59", 86399 * 10**6),
        "duration": ("STRING", "838:59:59.0", 3020399 * 10**6),
        "calendar_year": ("INT", 2155, 2155),
        "document": ("STRING", "[1]", "[1]"),
        "place": ("ROW<wkb BYTES>", {"wkb": POINT}, {"wkb": POINT, "srid": None, "extensions": None}),
    },
    "postgres": COMMON
    | {
        "flag": ("BOOLEAN", True, True),
        "free": ("DECIMAL(38, 10)", "-0.0000000123", {"scale": 10, "value": "85"}),
        "cash": ("DECIMAL(19, 2)", "1234.56", "1234.56"),
        "hundreds": ("DECIMAL(7, 0)", "12300", "12300"),
        "day": ("DATE", "0001-01-01", -719162),
        "coarse": ("TIMESTAMP(3)", "2024-02-29T12:00:00.123", 1709208000123),
        "zoned": ("TIMESTAMP_LTZ(6)", *["2024-02-29T06:30:00.123456Z"] * 2),
        "whole_clock": ("TIME", "23:00", 82_800_000),
        "span": ("STRING", "P1Y2M3DT4H5M6.75S", 37091106750000),
        "words": ("STRING", *['a "quote",\n\\ 日本語 🎉'] * 2),
        "prices": ("ARRAY<DECIMAL(6, 2)>", *[["1.50", None, "-3.25"]] * 2),
        "days": ("ARRAY<DATE>", ["2024-01-01", None], [19723, None]),
    },
}
SINKS = {
    "default": {},
    "bare": {"schemas_enable": False},
    "connect": {"time_precision_mode": "connect"},
    "shared": {"decimal_handling_mode": "string", "time_precision_mode": "sql", "interval_handling_mode": "string"},
}


class Published:
    def __init__(self, home, broker, database=None):
        self._topics = {name: Topics(broker) for name in SINKS}
        sinks = (self._topics[name].sink(name=name, format="debezium", partitions=1, **SINKS[name]) for name in SINKS)
        self.product = Product(home, database, extra="\n".join(sinks))

    def messages(self):
        return [as_text(topics.messages()) for topics in self._topics.values()]


def row_type(expected):
    return f"ROW<id INT, {', '.join(f'`{name}` {kind}' for name, (kind, _, _) in expected.items())}>"


def assert_yields(row, expected, place):
    assert {name: row[name] for name in expected} == {name: values[place] for name, values in expected.items()}


def test_a_mirrored_table(tmp_path, broker, database):
    expected = EXPECTED[database.kind]
    create_kinds(database)
    published = Published(tmp_path, broker, database)
    for statement in ("SELECT 1", "UPDATE kinds SET big = 5 WHERE id = 2", "UPDATE kinds SET id = 4 WHERE id = 3"):
        database.execute(statement)
        published.product.run("sync")
    database.execute("TRUNCATE TABLE kinds")
    published.product.run("sync")
    default, bare, connect, shared = published.messages()
    rows, shared_rows, converted, unwrapped, rewritten, in_connect_types, as_strings = consume(
        flink(bare, row_type(expected)),
        flink(shared, row_type(expected), {"schema-include": "true"}),
        json_converter(default),
        extract_new_record_state(default),
        extract_new_record_state(
            default, {"delete.tombstone.handling.mode": "rewrite", "add.fields": "op,table,source.ts_ms"}
        ),
        extract_new_record_state(connect),
        extract_new_record_state(shared),
    )

    assert [f"{kind}{row['id']}" for kind, row in rows[:7]] == ["+I1", "+I2", "+I3", "-U2", "+U2", "-D3", "+I4"]
    assert sorted(f"{kind}{row['id']}" for kind, row in rows[7:]) == ["-D1", "-D2", "-D4"]
    assert_yields(rows[0][1], expected, 1)
    assert [rows[2][1][name] for name in expected] == [None] * len(expected)
    assert (rows[3][1]["big"], rows[4][1]["big"]) == (-9007199254740993, 5)
    assert (rows[0][1]["source.database"], rows[0][1]["source.table"]) == ("shop", "kinds")
    assert all(row["source.timestamp"] for _, row in rows)
    assert shared_rows == rows

    assert [value and value["op"] for _, value in converted] == [*"rrrud", None, "c", *["d", None] * 3]
    assert [key["id"] for key, _ in converted[:7]] == [1, 2, 3, 2, 3, 3, 4]
    assert_yields(converted[0][1]["after"], expected, 2)
    assert converted[3][1]["source"] == parsed(default[3][1])["payload"]["source"]

    # By default the transform turns a delete into a tombstone, and drops the tombstone that follows.
    assert unwrapped == [[key, value["after"]] for key, value in converted if value]
    source = converted[4][1]["source"]
    added = {"__deleted": "true", "__op": "d", "__table": "kinds", "__source_ts_ms": source["ts_ms"]}
    assert rewritten[4] == [{"id": 3}, converted[4][1]["before"] | added]
    assert in_connect_types[0][1]["moment"] == "1969-12-31T23:59:59.999Z"
    assert in_connect_types[0][1]["coarse"].startswith("2024-02-29T12:00:00")
    assert (as_strings[0][1]["price"], as_strings[0][1]["moment"]) == ("-1234567890.12", "1969-12-31 23:59:59.999999")


def test_a_managed_table_through_a_schema_change(tmp_path, broker):
    expected = {
        "price": ("DECIMAL(5, 2)", "-1.50", "-1.50"),
        "moment": ("TIMESTAMP(6)", "1970-01-01T00:00:01.500", 1_500_000),
        "part": (
            "ROW<`day` DATE, sizes ARRAY<DECIMAL(3, 1)>>",
            *({"day": day, "sizes": ["0.5", None]} for day in ("1970-01-02", 1)),
        ),
        "counts": ("MAP<STRING, DECIMAL(3, 1)>", {"7": "1.0"}, {"7": "1.0"}),
    }
    published = Published(tmp_path, broker)
    published.product.sql(
        f"{MANAGED}; ALTER TABLE shop.t ADD COLUMN note STRING; UPDATE shop.t SET note = 'x' WHERE id = 1"
    )
    published.product.run("sync")
    default, bare, _, _ = published.messages()
    rows, unwrapped = consume(
        flink(bare, row_type(expected | {"note": ("STRING", None, None)})), extract_new_record_state(default)
    )
    assert [(kind, row["note"]) for kind, row in rows] == [("+I", None), ("+I", None), ("-U", None), ("+U", "x")]
    assert_yields(rows[3][1], expected, 1)
    assert unwrapped[1] == [None, {"id": 2} | dict.fromkeys(expected)]
    assert_yields(unwrapped[2][1], expected | {"note": (None, None, "x")}, 2)


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_key_that_became_null(tmp_path, broker, database):
    database.execute(
        "SET sql_mode = ''",
        "CREATE TABLE t (day date PRIMARY KEY)",
        "INSERT INTO t VALUES ('0000-00-00'), ('1970-01-02')",
    )
    published = Published(tmp_path, broker, database)
    published.product.run("sync")
    (unwrapped,) = consume(extract_new_record_state(published.messages()[0]))
    assert unwrapped == [[{"day": None}] * 2, [{"day": 1}] * 2]
