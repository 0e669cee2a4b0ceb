from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tailrace.connection import read_changes
from tailrace.errors import MasterKeyError, NotFound, SqlError
from tests.sql.store import delete, rows_of

FEED = [(1, "insert", 1), (2, "insert", 1), (3, "insert", 2), (1, "delete", 3)]


def entries(reader):
    return rows_of(reader.read_all().select(["id", "_change_type", "_commit_version"]))


@pytest.fixture
def folder(store):
    table = store.make("shop", "odd/name", {"id": [1, 2]}, {"id": [3]})
    delete(table, [1])
    return table.storage.location


def test_by_name_or_by_path(folder, connection, monkeypatch):
    monkeypatch.chdir(Path(folder).parent)
    for table in ('shop."odd/name"', "`ODD/name`", folder, Path(folder), f"file://{folder}", Path(folder).name):
        assert entries(connection.changes(table, 0)) == FEED


def test_by_version_or_by_time(folder, connection):
    moment = connection.sql('DESCRIBE HISTORY "odd/name"')["timestamp"][1].as_py()
    for point in (2, "2", moment, moment.replace(tzinfo=None), moment.isoformat(), f"{moment:%F %T.%f}"):
        assert entries(connection.changes(folder, point, point)) == FEED[2:3]
        assert entries(connection.changes(folder, point)) == FEED[2:]


@pytest.mark.parametrize(
    ("table", "start", "kind", "words"),
    [
        ('shop."odd/nam"', 0, NotFound, "Did you mean"),
        ("no/such/folder", 0, NotFound, "no Delta table"),
        ("shop.odd name", 0, SqlError, "double quotes"),
        ("shop.odd#1", 0, SqlError, "double quotes"),
        ('"odd/name"', 9, NotFound, "no version 9"),
        ('"odd/name"', "soon", SqlError, "not a timestamp"),
    ],
)
def test_refusals(folder, connection, table, start, kind, words):
    with pytest.raises(kind, match=words):
        connection.changes(table, start)


def test_without_a_config_the_key_comes_from_the_environment(folder, tmp_path, monkeypatch):
    with pytest.raises(MasterKeyError, match="TAILRACE_MASTER_KEY"):
        read_changes(folder, 0)
    monkeypatch.setenv("TAILRACE_MASTER_KEY", (tmp_path / "tailrace.key").read_text())
    assert entries(read_changes(folder, 0)) == FEED


def test_the_feed_of_another_engine_equals_its_own_reading(tmp_path):
    rows = pa.table({"id": [1, 2, 3, 4], "part": ["a b", "a b", "c/d", None]})
    write_deltalake(tmp_path, rows, partition_by=["part"], configuration={"delta.enableChangeDataFeed": "true"})
    DeltaTable(tmp_path).update({"id": "id + 10"}, predicate="id = 1")
    DeltaTable(tmp_path).delete("part = 'c/d'")
    write_deltalake(tmp_path, rows[:1], mode="append")
    DeltaTable(tmp_path).optimize.compact()
    write_deltalake(tmp_path, rows[3:], mode="overwrite")
    columns = ["id", "part", "_change_type", "_commit_version"]
    expected = pa.table(DeltaTable(tmp_path).load_cdf(starting_version=0).read_all())
    found = read_changes(tmp_path, 0).read_all()
    assert Counter(rows_of(found.select(columns))) == Counter(rows_of(expected.select(columns)))
