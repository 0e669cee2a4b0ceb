"""Columns of every type that is mirrored, each with two values, and the events of a table that has them all."""

import json

from testbed.product import Product
from tests.connectors.debezium import samples
from tests.sinks.feed.rig import events_in, section

POSTGRES = samples.POSTGRES | {
    "day": ("date", "'0001-01-01'", "'9999-12-31'"),
    "moment": ("timestamp", "'1969-12-31 23:59:59.999999'", "'2024-02-29 12:00:00'"),
    "coarse": ("timestamp(3)", "'2024-02-29 12:00:00.123'", "'1969-12-31 23:59:59.999'"),
    "zoned": ("timestamptz", "'2024-02-29 12:00:00.123456+05:30'", "'2020-01-01 00:00Z'"),
    "coarse_zoned": ("timestamptz(3)", "'2020-01-01 00:00:00.1Z'", "'2020-01-01 00:00Z'"),
    "whole_clock": ("time(0)", "'23:00:00'", "'00:00:01'"),
    "zoned_clock": ("timetz", "'01:02:03.5+05:30'", "'23:00:00-02'"),
    "span": ("interval", "'1 year 2 mons 3 days 04:05:06.75'", "'-1 mons +2 days -00:00:01.5'"),
    "long_span": ("interval", "'-100:30:00'", "'0'"),
    "long_number": ("numeric", "'-" + "9" * 90 + ".5'", "'NaN'"),
    "hundreds": ("numeric(5,-2)", "12300", "0"),
    "cash": ("money", "'1234.56'", "'-0.5'"),
    "any_bits": ("varbit", "B'1000000101'", "B''"),
    "no_bits": ("bit(20)", "0::bit(20)", "5::bit(20)"),
    "plain_document": ("json", "'{\"a\":  1}'", "'1'"),
    "markup": ("xml", "'<a/>'", "'b'"),
    "place": ("point", "'(1.5,-2e-10)'", "'(0,0)'"),
    "outline": ("box", "'(1,1),(0,0)'", "'(2,2),(1,1)'"),
    "object": ("oid", "4294967295", "1"),
    "address": ("inet", "'127.0.0.1'", "'::1'"),
    "stretch": ("int4range", "'[1,5)'", "'empty'"),
    "padded": ("char(3)", "'a'", "''"),
    "lexemes": ("tsvector", "'a b'", "''"),
    "pairs": ("hstore", "hstore(ARRAY['a', 'b\"=>', 'NULL'], ARRAY[NULL, E'\\\\\\n:', '\", \"'])", "''"),
    "path": ("ltree", "'a.b'", "'c'"),
    "folded": ("citext", "'Ab'", "''"),
    "own_number": ("own_number", "1.5", "2"),
    "own_moment": ("own_moment", "'2020-01-01'", "'2020-01-02'"),
    "moments": ("timestamp(3)[]", "'{2020-01-01,NULL}'", "'{}'"),
    "clocks": ("time[]", "'{01:00}'", "'{}'"),
    "identifiers": ("uuid[]", "'{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'", "'{}'"),
    "free_numbers": ("numeric[]", "'{1.50,NULL}'", "'{}'"),
    "blobs": ("bytea[]", "ARRAY['\\xfbff'::bytea]", "'{}'"),
    "moods": ("mood[]", "'{sad}'", "'{}'"),
}
MYSQL = samples.MYSQL | {
    "clock": ("time", "'23:59:59'", "'01:02:03'"),
    "fine_clock": ("time(6)", "'00:00:00.5'", "'01:02:03.000001'"),
    "duration": ("time(1)", "'838:59:59'", "'-01:02:03.5'"),
    "milliseconds": ("datetime(3)", "'2020-01-01 00:00:00.1'", "'1000-01-01'"),
    "whole_zoned": ("timestamp NULL", "'2020-01-01'", "'2020-01-01 00:00:01'"),
    "coarse_zoned": ("timestamp(3) NULL", "'2020-01-01 00:00:00.1'", "'2020-01-01 00:00:01'"),
    "big_positive": ("bigint unsigned", "18446744073709551615", "1"),
    "tiny_positive": ("tinyint unsigned", "255", "1"),
    "medium": ("mediumint", "-8388608", "1"),
    "flag": ("boolean", "true", "5"),
    "rounded": ("float(7,2)", "1.1", "2"),
    "filled": ("decimal(50,2) zerofill", "1.1", "0"),
    "fixed_bytes": ("binary(3)", "x'fbff'", "''"),
    "no_bits": ("bit(20)", "0", "5"),
    "spot": ("point", "POINT(1.5, 2)", "ST_GeomFromText('POINT(3 4)', 3857)"),
    "route": ("linestring", "ST_GeomFromText('LINESTRING(0 0,1 1)')", "NULL"),
}
MANAGED = """
CREATE DATABASE shop;
CREATE TABLE shop.t AS SELECT 1 AS id, (-1.5)::DECIMAL(5, 2) AS price, TIMESTAMP '1970-01-01 00:00:01.5' AS moment,
    {'day': DATE '1970-01-02', 'sizes': [0.5::DECIMAL(3, 1), NULL]} AS part, MAP {7: 1::DECIMAL(3, 1)} AS counts;
INSERT INTO shop.t (id) VALUES (2)
"""
_POSTGRES_TYPES = (
    *(f"CREATE EXTENSION {name}" for name in ("hstore", "ltree", "citext")),
    "CREATE DOMAIN own_number AS numeric(6,2)",
    "CREATE DOMAIN own_moment AS timestamp(3)",
)


def create_kinds(database, columns=None, leaving_out=()):
    """Make the table `kinds` with the rows 1 to 3, and return its columns."""
    if columns is None and database.kind == "postgres":
        database.execute(*_POSTGRES_TYPES)
    columns = columns or (POSTGRES if database.kind == "postgres" else MYSQL)
    columns = {name: column for name, column in columns.items() if name not in leaving_out}
    samples.create(database, "kinds", columns)
    samples.insert(database, "kinds", columns, 1)
    return columns


class Publishing(Product):
    """Has a file sink for each named set of options."""

    def __init__(self, home, database=None, source_options="", **sinks):
        sections = (section("file", name, path=name, format="debezium", **options) for name, options in sinks.items())
        super().__init__(home, database, source_options=source_options, extra="\n".join(sections))

    def events(self, sink):
        return events_in(sorted((self.home / sink).rglob("*.jsonl")))


def fields_of(event):
    """Return the schema of each column."""
    return {field["field"]: field for field in event["schema"]["fields"][1]["fields"]}


def as_text(messages):
    return [tuple(None if part is None else part.decode() for part in (it.key(), it.value())) for it in messages]


def parsed(text):
    return None if text is None else json.loads(text)
