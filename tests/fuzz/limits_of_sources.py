"""Of what sources and Kafka send, and of tables and sinks."""

import base64
import json
import struct
import zlib

import msgspec
import numpy as np
import pyarrow as pa
from pymysqlreplication.constants import BINLOG

from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.index import key_map
from tailrace.stream.messages import SnapshotRows
from tailrace_connectors.debezium.encodings import Encoding
from tailrace_connectors.debezium.raw_json import tokens_of
from tailrace_connectors.debezium.table_schema import OPEN, TableSchema
from tailrace_connectors.debezium.values import convert
from tailrace_connectors.mysql.ddl.statement_dml import sole_target
from tailrace_connectors.mysql.events import compression
from tailrace_connectors.mysql.mariadb import events as mariadb
from tailrace_connectors.mysql.rows.binary_json import print_json
from tailrace_connectors.mysql.rows.json_diffs import print_edited
from tailrace_pipeline.transport.kafka import codec
from tailrace_sinks.feed.topic_names import topic_of
from testbed.fuzz.binary_json import diff, encoded
from tests.fuzz.capped import refused


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def limit_json_nesting(desk):
    assert json.loads(print_json(encoded(nested(110)))) == nested(110)
    with refused("damaged", ValueError):
        print_json(encoded(nested(111)))
    assert json.loads(print_edited(encoded(nested(110)), diff(0, "$" + "[0]" * 110, nested(110)))) == nested(220)
    with refused("damaged", ValueError):
        print_edited(encoded(nested(110)), diff(0, "$" + "[0]" * 111, 1))


def limit_compressed_event(desk):
    """Only the start of such an event is there, so one within the limit fails later, for being cut short."""
    for length, words in ((2**30 + 2**20, "damaged"), (2**30 + 2**20 + 1, "wrong length")):
        event = struct.pack("<IBIIIH", 0, BINLOG.WRITE_ROWS_EVENT_V2, 1, length, 0, 0)
        payload = b"\2\1\0\3\x09\xfe" + struct.pack("<Q", 2**40) + b"\0" + pa.compress(event, "zstd", asbytes=True)
        with refused(words, ValueError):
            list(compression.inner_events(memoryview(payload)))
    for length, words in ((2**30 + 2**20, "damaged"), (2**30 + 2**20 + 1, "larger than")):
        with refused(words, ValueError):
            mariadb.inflate(b"\x84" + length.to_bytes(4) + zlib.compress(b"x"))


def limit_logged_statement(desk):
    statement = "INSERT INTO t VALUES (1)".ljust(2**20)
    assert sole_target(statement, "d", 0, lambda _: False) == ("d", "t")
    assert sole_target(statement + " ", "d", 0, lambda _: False) is None


def limit_kafka_expansion(desk):
    rows = pa.record_batch({"zeros": np.zeros(2**23)})
    message = codec.encode(SnapshotRows("t", rows))
    assert len(message) * 240 < rows.nbytes
    assert codec.decode(message, SnapshotRows).rows == rows
    with refused("not an encoded message", ValueError) as caught:
        codec.decode(struct.pack("<Q", 2**34) + message[8:], SnapshotRows)
    assert not isinstance(caught.value.__cause__, MemoryError)


def limit_debezium_values(desk):
    def printed(value, encoding):
        return convert(tokens_of([msgspec.Raw(json.dumps(value))]), Encoding.parse(encoding))[0][0].as_py()

    def decimal(size, scale):
        return printed({"scale": scale, "value": base64.b64encode(b"\1" * size).decode()}, "variable_decimal")

    assert len(decimal(2**16, 0)) > 131_072 + 16_383
    assert len(decimal(1, 2**17)) == 2**17 + 2
    for size, scale in ((2**16 + 1, 0), (1, 2**17 + 1), (1, -(2**40))):
        with refused("not a decimal", ValueError):
            decimal(size, scale)
    assert len(printed("AQ==", f"bits({2**20})")) == 2**20
    with refused("too wide", ValueError):
        printed("AQ==", f"bits({2**20 + 1})")


def limit_debezium_columns(desk):
    shape = TableSchema(("c0",), {f"c{number}": OPEN for number in range(4095)}).with_column("last", OPEN)
    assert len(shape.schema) == 4096
    with refused("more than 4,096 columns"):
        shape.with_column("past", OPEN)


def limit_topic_name(desk):
    table = TableEntry.new("d", "t" * 100, TableKind.MANAGED)
    assert len(topic_of("x" * 149 + "{table}", table)) == 249
    with refused("longer than 249"):
        topic_of("x" * 150 + "{table}", table)


def limit_indexed_rows(desk):
    with refused("At most 1,073,741,824 keys"):
        key_map.KeyMap(1).reserve(2**30 + 1)
    desk.patch.setattr(key_map, "MAX_KEYS", 1000)
    key_map.KeyMap(1).reserve(1000)
