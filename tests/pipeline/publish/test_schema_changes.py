"""What a sink is told besides rows, in which order, and how often."""

from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.warehouse import table_moves
from tailrace_sinks.feed import json_events
from tailrace_sinks.feed.sink import EventsRefused, SinkRefused, SinkUnreachable
from testbed.servers.base import eventually
from tests.pipeline.publish.recorder import registered_recorder
from tests.sinks.feed.rig import SCHEMA, row, rows, section

CREATE = "CREATE DATABASE shop; CREATE TABLE shop.t (a INT, b STRING); INSERT INTO shop.t VALUES (1, 'x')"
WIDER = SCHEMA.append(pa.field("size", pa.int32()))


@pytest.fixture
def recorder(monkeypatch):
    return registered_recorder(monkeypatch)


@pytest.fixture
def rig(make_rig, recorder):
    return make_rig(section("recorder"))


def test_rows_keep_their_types_and_are_not_encoded(rig, recorder, monkeypatch):
    monkeypatch.delattr(json_events, "_envelopes")
    schema = pa.schema({"id": pa.int64(), "price": pa.decimal128(5, 2)})
    old, new = ({"id": 1, "price": Decimal(price)} for price in ("1.50", "2.50"))
    table = rig.create(schema=schema)
    table.commit(insert=[old])
    table.commit(update=[new])
    rig.publish()
    _, batch = recorder.batches
    timestamp = table.delta.log.commit(2).timestamp
    assert (batch.table, batch.schema, batch.key, batch.operation) == (table.entry, schema, ("id",), "update")
    assert (batch.before.to_pylist(), batch.after.to_pylist()) == ([old], [new])
    assert (batch.version, batch.timestamp, batch.end) == (2, timestamp, FeedPosition(3, 0, timestamp))


def test_changes_come_in_order_with_the_rows(rig, recorder):
    rig.sql(f"""{CREATE};
        ALTER TABLE shop.t ADD COLUMN c INT; INSERT INTO shop.t VALUES (2, 'y', 3);
        ALTER TABLE shop.t RENAME COLUMN b TO d; ALTER TABLE shop.t ALTER COLUMN a TYPE BIGINT;
        ALTER TABLE shop.t ALTER COLUMN a COMMENT 'no change to a sink'; OPTIMIZE shop.t;
        ALTER TABLE shop.t DROP COLUMN c; DELETE FROM shop.t WHERE a = 1;
        ALTER TABLE shop.t RENAME TO u; INSERT INTO shop.u VALUES (3, 'z')""")
    rig.publish()
    rig.sql("INSERT INTO shop.u VALUES (4, 'w'); DROP TABLE shop.u")
    for _ in range(2):
        rig.publish()
    assert recorder.calls == [
        "insert t [(1, 'x')]",
        "alter t: add c",
        "insert t [(2, 'y', 3)]",
        "alter t: rename b to d",
        "alter t: retype a to int64",
        "alter t: drop c",
        "delete t [(1, 'x')]",
        "alter u: was shop.t",
        "insert u [(3, 'z')]",
        "insert u [(4, 'w')]",
        "drop u",
    ]


def test_a_replaced_table_goes_on_as_the_same_table(rig, recorder):
    rig.sql(CREATE)
    rig.publish()
    rig.sql("""CREATE OR REPLACE TABLE shop.t AS SELECT a + 1 AS a, b FROM shop.t;
        CREATE OR REPLACE TABLE shop.t AS SELECT b AS a, 1.5::DOUBLE AS c FROM shop.t; DELETE FROM shop.t""")
    rig.publish()
    assert recorder.calls == [
        "insert t [(1, 'x')]",
        "delete t [(1, 'x')]",
        "insert t [(2, 'x')]",
        "alter t: drop a, drop b, add a, add c",
        "delete t [(2, 'x')]",
        "insert t [('x', 1.5)]",
        "delete t [('x', 1.5)]",
    ]


def test_only_the_latest_change_comes_again_after_a_failure(rig, recorder):
    rig.sql(f"{CREATE}; ALTER TABLE shop.t ADD COLUMN c INT; ALTER TABLE shop.t DROP COLUMN b")
    rig.sql("INSERT INTO shop.t VALUES (2, 3)")
    recorder.failures = {"alter t: add c": SinkUnreachable("Not now."), "insert t [(2, 3)]": SinkRefused("No.")}
    assert [error.cause for error in rig.catch_up()] == ["No."]
    rig.publish()
    assert recorder.calls[1:] == ["alter t: add c"] * 2 + ["alter t: drop b", "insert t [(2, 3)]"] * 2


def test_a_change_is_not_repeated_once_some_rows_of_its_version_are_out(rig, recorder):
    recorder.max_events = 1
    rig.create().commit(schema=WIDER, insert=[row(id_) | {"size": 5} for id_ in (1, 2)])
    first, second = (f"insert orders [({id_}, 'north', 'new', 5)]" for id_ in (1, 2))
    recorder.failures = {second: SinkRefused("No.")}
    assert rig.catch_up()
    rig.publish()
    assert recorder.calls == ["alter orders: add size", first, second, second]


def test_a_refused_change_blocks_only_its_table(rig, recorder):
    rig.create("a").commit(schema=WIDER, insert=[row(1) | {"size": 5}])
    rig.create("b").commit(insert=rows([1]))
    recorder.failures = {"alter a: add size": EventsRefused("No new columns.", "Add it yourself.")}
    assert [error.cause for error in rig.catch_up()] == ["No new columns."]
    assert [batch.table.name for batch in recorder.batches] == ["b"]
    rig.publish()
    assert recorder.calls[-2:] == ["alter a: add size", "insert a [(1, 'north', 'new', 5)]"]


def test_a_drop_comes_before_the_next_table_of_that_name_and_again_after_a_failure(rig, recorder):
    rig.publish()
    for id_ in (1, 2):
        table = rig.create()
        table.commit(insert=rows([id_]))
        if id_ == 1:
            table_moves.drop(rig.warehouse, table.entry)
    recorder.failures = {"drop orders": SinkUnreachable("Not now.")}
    rig.publish()
    assert [call[:18] for call in recorder.calls] == ["insert orders [(1,", *["drop orders"] * 2, "insert orders [(2,"]


def test_a_running_sink_is_told_of_each_drop_since_its_start(rig, recorder):
    rig.sql(f"{CREATE}; CREATE TABLE shop.gone (a INT); DROP TABLE shop.gone")
    rig.start_publishing()
    eventually(lambda: recorder.calls)
    rig.sql("DROP TABLE shop.t")
    eventually(lambda: len(recorder.calls) == 2)
    rig.sql("UNDROP TABLE shop.t; INSERT INTO shop.t VALUES (2, 'y'); DROP TABLE shop.t")
    eventually(lambda: len(recorder.calls) == 4)
    assert recorder.calls == ["insert t [(1, 'x')]", "drop t", "insert t [(2, 'y')]", "drop t"]
