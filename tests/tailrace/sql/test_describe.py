import json
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import tailrace
from tailrace.catalog.catalog import TableKind
from tailrace.errors import NotFound
from tests.tailrace.sql.managed.desk import Desk
from tests.tailrace.sql.store import delete, rows_of


def test_show_lists_every_table_though_one_is_damaged(store, connection):
    good = store.make("shop", "good", {"id": [1, 2, 3]})
    delete(good, [2])
    broken = store.make("shop", "broken", {"id": [1]})
    Path(broken.storage.location, "_delta_log", f"{1:020}.json").write_text("{")
    store.make("crm", "other", {"id": [1]})
    assert rows_of(connection.sql("SHOW DATABASES")) == [("crm",), ("shop",)]
    assert connection.sql("SHOW TABLES")["name"].to_pylist() == ["other", "broken", "good"]
    assert connection.sql("USE crm; SHOW TABLES")["name"].to_pylist() == ["other"]
    bad, fine = connection.sql("show tables in SHOP").to_pylist()
    assert bad["rows"] is None
    assert "damaged" in bad["error"]
    size = sum(file.stat().st_size for file in Path(good.storage.location).glob("*.parquet"))
    expected = {"kind": "binlog", "database": "shop", "rows": 2, "bytes": size, "version": 2, "error": None}
    assert expected.items() <= fine.items()


def test_describe_spells_types_as_a_cast_does(store, connection):
    columns = {
        "id": pa.array([1], pa.int16()),
        "text": ["a"],
        "bytes": [b"a"],
        "price": pa.array([Decimal(1)], pa.decimal128(9, 2)),
        "local": [datetime(2020, 1, 1)],
        "instant": [datetime(2020, 1, 1, tzinfo=UTC)],
        "numbers": [[1.5]],
    }
    store.make("shop", "t", columns)
    described = connection.sql("DESCRIBE TABLE shop.t")
    assert described.column_names == ["name", "type", "comment", "key"]
    casts = ", ".join(f"NULL::{kind} AS {name}" for name, kind, *_ in rows_of(described))
    assert connection.sql(f"SELECT {casts}").schema == pa.table(columns).schema


def test_detail_and_history_need_no_key(store, connection, tmp_path):
    table = store.make("shop", "t", {"id": [1, 2], "part": ["a", "a"]}, partition_by=("part",))
    delete(table, [1])
    (tmp_path / "tailrace.key").unlink()
    (detail,) = connection.sql("DESCRIBE DETAIL t").to_pylist()
    expected = {"location": table.storage.location, "partition_columns": ["part"], "encrypted": True, "rows": 1}
    assert expected.items() <= detail.items()
    assert "deletionVectors" in detail["table_features"]
    history = connection.sql("DESCRIBE HISTORY t")
    assert rows_of(history.select(["version", "operation", "description", "bytes"])) == [
        (2, "MERGE", "a deletion", 0),
        (1, "WRITE", "a load", detail["bytes"]),
        (0, "CREATE TABLE", "Created the table", 0),
    ]
    assert history["timestamp"][0].as_py() == detail["last_modified"]
    assert dict(history["metrics"][0].as_py())["numTargetRowsDeleted"] == "1"
    assert connection.sql("DESCRIBE HISTORY t LIMIT 2") == history[:2]


def test_history_shows_a_sealed_predicate_only_with_the_key(store, connection, tmp_path):
    connection.sql("CREATE DATABASE d; CREATE TABLE d.t AS SELECT 4711 AS id; DELETE FROM t WHERE id = 4711")
    assert "id = 4711" in dict(connection.sql("DESCRIBE HISTORY t")["parameters"][0].as_py())["predicate"]
    (tmp_path / "tailrace.key").unlink()
    with tailrace.connect(store.config_path) as keyless:
        assert dict(keyless.sql("DESCRIBE HISTORY t")["parameters"][0].as_py())["predicate"] == "(encrypted)"


def test_tables_and_databases_may_be_called_like_keywords(store, connection):
    store.make("history", "detail", {"id": [1]})
    for statement in ("DESCRIBE detail", "DESC history.detail"):
        assert connection.sql(statement)["name"].to_pylist() == ["id"]
    assert connection.sql("DESCRIBE DETAIL detail")["name"].to_pylist() == ["detail"]


def test_dropped_tables_are_listed_apart_and_kept_ones_are_managed(store, connection):
    gone = store.make("shop", "t", {"id": [1, 2]})
    entry = store.catalog.find_table("shop", "t")
    moment = datetime.now(UTC).replace(microsecond=0)
    store.catalog.update_table(replace(entry, dropped_at=moment.timestamp()))
    with pytest.raises(NotFound):
        connection.sql("FROM shop.t")
    store.make("shop", "t", {"id": [3]})
    store.make("dropped", "other", {"id": [3]})
    store.catalog.update_table(replace(store.catalog.find_table("shop", "t"), kind=TableKind.MANAGED))
    for statement in ("SHOW TABLES DROPPED", "show tables dropped in SHOP"):
        listed = connection.sql(statement).select(["name", "id", "dropped_at", "location", "rows"])
        assert rows_of(listed) == [("t", entry.id, moment, gone.storage.location, 2)]
    assert not connection.sql("USE dropped; SHOW TABLES DROPPED")
    assert rows_of(connection.sql("SHOW TABLES IN shop").select(["name", "kind"])) == [("t", "managed")]
    assert rows_of(connection.sql("FROM shop.t")) == [(3,)]


def test_a_file_that_another_engine_added_without_statistics_is_read(tmp_path):
    with Desk(tmp_path, encryption=False) as desk:
        desk.sql("CREATE TABLE t AS SELECT 7 AS id")
        entry = max((desk.folder / "_delta_log").glob("*.json"))
        actions = list(map(json.loads, entry.read_text().splitlines()))
        (added,) = (action["add"] for action in actions if "add" in action)
        del added["stats"]
        entry.write_text("".join(json.dumps(action) + "\n" for action in actions))
    with tailrace.connect(tmp_path / "tailrace.toml") as connection:
        assert rows_of(connection.sql("FROM t")) == [(7,)]
        assert connection.sql("DESCRIBE DETAIL t")["rows"].to_pylist() == [None]
