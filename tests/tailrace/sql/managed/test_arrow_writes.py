"""`write`, with the data that programs hold."""

from datetime import datetime

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import tailrace
from tailrace.errors import AccessDenied, NotFound, SqlError, UsageError
from tailrace.sql.managed.arrow_writes import create_with_rows
from tailrace.sql.managed.tables import TableDefinition
from tailrace.sql.syntax.names import TableName


@pytest.fixture
def warehouse(desk):
    with tailrace.connect(desk.config_path) as opened:
        yield opened


def test_a_missing_table_is_made_and_then_appended_to_by_name_or_overwritten(desk, warehouse):
    at = datetime(2024, 1, 1)
    frame = pl.DataFrame({"n": [1], "s": ["a"], "kind": pl.Series(["x"], dtype=pl.Categorical), "at": [at]})
    assert warehouse.write("db.t", frame) == 1
    assert warehouse.write("db.t", pa.table({"S": ["b"], "n": pa.array([2], pa.uint8())})) == 1
    assert warehouse.write("db.t", duckdb.sql("SELECT 3 AS n")) == 1
    assert desk.rows() == [(1, "a", "x", at), (2, "b", None, None), (3, None, None, None)]
    assert warehouse.write("db.t", warehouse.stream("FROM db.t WHERE n = 2"), mode="overwrite") == 1
    assert (desk.rows(), desk.version) == ([(2, "b", None, None)], 3)
    desk.assert_feed_replays()


def test_the_string_views_of_polars_are_stored_at_any_depth(desk, warehouse):
    row = {"b": b"x", "l": ["a", None], "s": {"t": "b", "l": [b"y"]}, "n": "7"}
    for _ in range(2):
        warehouse.write("db.t", pl.DataFrame([row]))
    desk.sql("CREATE TABLE u (n INT, l STRING)")
    warehouse.write("db.u", pl.DataFrame([row]).select("n", "l"))
    assert desk.sql("FROM t").to_pylist() == [row, row]
    assert desk.rows("FROM u") == [(7, '["a",null]')]


def test_no_rows_still_make_the_table(desk, warehouse):
    assert warehouse.write("db.t", pa.schema({"n": pa.int32()}).empty_table()) == 0
    assert desk.sql("FROM t").schema.types == [pa.int32()]


def test_the_row_numbers_of_a_filtered_pandas_frame_are_no_column(desk, warehouse):
    frame = pa.table({"n": [5, 1, 7, 8]}).to_pandas()
    warehouse.write("db.t", frame[frame.n > 1])
    assert desk.rows() == [(5,), (7,), (8,)]


def failing():
    yield pa.record_batch({"n": [2]})
    raise KeyError("the program's own")


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_what_does_not_fit_changes_nothing(desk, warehouse, mode):
    warehouse.write("db.t", pa.table({"n": [1]}))
    files = desk.files()
    for data, error, message in [
        (pa.table({"n": ["x"]}), SqlError, "does not fit the column n"),
        (pa.table({"other": [1]}), NotFound, "no column other"),
        ({"n": [1]}, UsageError, "dict is not Arrow data"),
        (pa.table({}), UsageError, "no columns"),
        (pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), failing()), Exception, "program's own"),
    ]:
        with pytest.raises(error, match=message):
            warehouse.write("db.t", data, mode)
    assert (desk.rows(), desk.files()) == ([(1,)], files)


def test_it_takes_a_known_mode_and_the_right_to_write(desk, warehouse):
    with pytest.raises(UsageError, match="no mode 'replace'"):
        warehouse.write("db.t", pa.table({"n": [1]}), "replace")
    desk.sql("CREATE USER u PASSWORD 'a long test phrase'; GRANT READ ON DATABASE db TO u")
    with tailrace.connect(desk.config_path, "u") as reader, pytest.raises(AccessDenied):
        reader.write("db.t", pa.table({"n": [1]}))
    assert not len(desk.sql("SHOW TABLES"))


def test_a_replacement_that_loses_a_race_does_not_try_again_with_no_rows(desk, warehouse):
    warehouse.write("db.t", pa.table({"n": [1]}))

    def batches():
        yield pa.record_batch({"s": ["a"]})
        with tailrace.connect(desk.config_path) as other:
            other.sql("UPDATE db.t SET n = 2")

    rows = pa.RecordBatchReader.from_batches(pa.schema({"s": pa.string()}), batches())
    with pytest.raises(SqlError, match="nothing was written"):
        create_with_rows(warehouse.context, TableDefinition(TableName("db", "t"), or_replace=True), rows)
    assert desk.rows() == [(2,)]
