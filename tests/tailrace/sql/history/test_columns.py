"""What queries of a history show when its table has other columns than before, or unusual ones."""

import pyarrow as pa
import pytest

from tailrace.errors import SqlError
from tailrace.sql.engine.history.coverage import OutsideHistory
from tailrace.stream.messages import (
    ChunkEnd,
    IncrementalEnd,
    IncrementalStart,
    RereadRequired,
    SchemaChange,
    SnapshotRows,
    SourceTable,
)
from tailrace.stream.source_commits import SourceCommit
from tests.sinks.mirror.model import after
from tests.tailrace.sql.history.shop import SCHEMA, at, microseconds


def test_past_rows_have_the_present_columns(order):
    schema = pa.schema({"number": pa.int64(), "state": pa.string(), "added": pa.int64()})
    earlier = order.tables["t"]
    order.tables["t"] = table = SourceTable("t", schema, ("number",))
    order.last += 1
    default = pa.record_batch({"added": [7]})
    ddl = SourceCommit(microseconds(50), "log:5")
    order.commit(SchemaChange(earlier, table, {"number": "id", "state": "v"}, after(order.last), default, commit=ddl))
    assert order.as_of(49) == [(1, "again", None)]
    assert order.as_of(50) == [(1, "again", 7)]
    assert order.versions(where="number = 3") == [(3, "new", None, 20, 30)]


def test_a_table_that_shares_no_column_with_its_namesake_has_no_past(order):
    order.commit(RereadRequired("t", "a test"))
    order.read("t", 50, [(7,)], key=("other",), schema=pa.schema({"other": pa.int64()}))
    assert order.as_of(50) == [(7,)]
    with pytest.raises(OutsideHistory, match="earliest time that it covers is 2020-05-01 00:00:50"):
        order.as_of(10)


def test_rows_retyped_in_chunks_do_not_come_back_when_the_key_changes(shop):
    shop.read("t", 0, [(1, "5"), (2, "6")])
    shop.commit(RereadRequired("t", "a test"))
    schema = SCHEMA.set(1, pa.field("v", pa.int64()))
    shop.tables["t"] = table = SourceTable("t", schema, ("id",))
    chunk = SnapshotRows("t", pa.record_batch([[1], [5]], schema))
    shop.commit(IncrementalStart(table, after(0)), chunk, ChunkEnd("t", None, after(0), microseconds(10)))
    shop.commit(IncrementalEnd("t"))
    shop.write(20, t=[((1, 5), (1, 7))])
    shop.commit(RereadRequired("t", "a test"))
    shop.read("t", 30, [(1, 7)], key=(), schema=schema)
    assert shop.as_of(0) == [(1, 5), (2, 6)]
    assert shop.as_of(20) == shop.as_of(30) == [(1, 7)]


@pytest.mark.parametrize("key", [("id",), ()], ids=["key", "keyless"])
@pytest.mark.sample("key")
def test_a_value_that_does_not_fit_a_new_type_is_kept_and_not_taken_for_null(shop, key):
    def retype(seconds, kind, rows):
        shop.commit(RereadRequired("t", "a test"))
        shop.read("t", seconds, rows, key, SCHEMA.set(1, pa.field("v", kind)))

    def alter(schema, kept):
        earlier = shop.tables["t"]
        shop.tables["t"] = table = SourceTable("t", schema, key)
        shop.last += 1
        shop.commit(SchemaChange(earlier, table, kept, after(shop.last), commit=SourceCommit(microseconds(90), None)))

    shop.read("t", 0, [(1, "1")], key)
    shop.write(10, t=[((1, "1"), (1, "large"))])
    shop.write(20, t=[((1, "large"), (1, "7"))])
    retype(30, pa.int64(), [(1, 7)])
    assert (shop.as_of(9), shop.as_of(20), shop.as_of(30)) == ([(1, 1)], [(1, 7)], [(1, 7)])
    past = f"t FOR SYSTEM_TIME AS OF '{at(10)}'"
    assert shop.ask(f"SELECT id FROM {past}") == [(1,)]
    for query in (f"FROM {past}", f"SELECT id FROM {past} WHERE v > 0", f"SELECT id FROM {past} WHERE v IS NULL"):
        with pytest.raises(OutsideHistory, match=r"00:00:10 UTC until 2020-05-01 00:00:20 UTC(.|\n)*_earlier_v"):
            shop.ask(query)
    versions = "SELECT v, _earlier_v FROM t FOR SYSTEM_TIME ALL ORDER BY _valid_from"
    assert shop.ask(versions) == [(1, "1"), (None, "large"), (7, "7")]

    # This time the source still has the unfit value, and makes it NULL.
    shop.write(40, t=[(None, (2, 0))])
    retype(50, pa.bool_(), [(1, None), (2, False)])
    assert shop.as_of(50) == [(1, None), (2, False)]
    with pytest.raises(OutsideHistory, match="_earlier_v_2"):
        shop.as_of(40)
    shop.write(60, t=[((1, None), None)])
    shop.sql("OPTIMIZE t")
    assert shop.as_of(60) == [(2, False)]
    alter(pa.schema({"id": pa.int64(), "w": pa.bool_()}), {"id": "id", "w": "v"})
    changes = (
        "SELECT w, _earlier_w, _earlier_w_2 FROM table_history('t') WHERE id = 1 AND _op <> 'd' ORDER BY _sequence"
    )
    assert shop.ask(changes) == [(True, "1", 1), (None, "large", None), (None, "7", 7)]
    alter(pa.schema({"id": pa.int64()}), {"id": "id"})
    assert shop.sql("FROM t FOR SYSTEM_TIME ALL").column_names == ["id", "_valid_from", "_valid_to"]
    assert shop.as_of(10) == [(1,)]


def test_rows_without_a_key_are_told_apart_by_every_value(shop):
    schema = pa.schema({"a": pa.string(), "A b": pa.list_(pa.string()), "f": pa.float64()})
    rows = [(None, [], 0.0), ("NULL", [], 0.0), (None, [], -0.0), ("x", ["a, b"], 0.0), ("x", ["a", "b"], 0.0)]
    shop.read("t", 0, rows, key=(), schema=schema)
    shop.write(10, t=[(rows[1], None), (rows[2], None), (rows[4], None)])
    assert repr(shop.as_of(10)) == repr([rows[3], rows[0]])


def test_a_table_cannot_have_the_columns_that_all_adds(shop):
    shop.read("t", 0, [(1, "x")], schema=SCHEMA.set(1, pa.field("_valid_to", pa.string())))
    assert shop.as_of(0) == [(1, "x")]
    with pytest.raises(SqlError, match="Read table_history instead"):
        shop.versions()
