"""Databases, and renaming, dropping, undropping and purging tables."""

import json
import time
from pathlib import Path

import pytest

import tailrace
from tailrace.config.file import load_config
from tailrace.errors import NotFound, SqlError, StorageError
from tailrace.storage.local import LocalStorage
from tailrace.warehouse import table_moves
from tailrace.warehouse.warehouse import Warehouse
from testbed.product import Product
from testbed.servers.base import eventually
from tests.tailrace.sql.store import rows_of

PERSON = "CREATE TABLE person (name STRING COMMENT 'given') COMMENT 'people'; INSERT INTO person VALUES ('{}')"


@pytest.fixture
def sql(connection):
    connection.sql("CREATE DATABASE d; USE d;" + PERSON.format("first"))
    return connection.sql


def names(result):
    return result["name"].to_pylist()


def location(sql):
    return Path(sql("DESCRIBE DETAIL person")["location"][0].as_py())


def test_undrop_brings_back_rows_history_and_comments(sql):
    questions = "FROM person", "DESCRIBE HISTORY person", "DESCRIBE person", "DESCRIBE DETAIL person"
    before = list(map(sql, questions))
    sql("DROP TABLE person; DROP TABLE IF EXISTS person")
    assert names(sql("SHOW TABLES")) == []
    assert rows_of(sql("SHOW TABLES DROPPED").select(["name", "time_left"])) == [("person", "6d 23h")]
    with pytest.raises(NotFound, match="Did you mean person"):
        sql("UNDROP TABLE persn")
    sql("UNDROP TABLE PERSON")
    assert list(map(sql, questions)) == before


def test_a_name_clash_has_a_way_through(sql):
    sql(f"DROP TABLE person; {PERSON.format('second')}; DROP TABLE person; {PERSON.format('third')}")
    first, second = sql("SHOW TABLES DROPPED IN d")["id"].to_pylist()
    with pytest.raises(SqlError, match=f"UNDROP TABLE WITH ID '{second}' AS"):
        sql("UNDROP TABLE person")
    with pytest.raises(SqlError, match="exists already"):
        sql("CREATE TABLE third (a INT); ALTER TABLE person RENAME TO THIRD")
    sql("DROP TABLE third PURGE; ALTER TABLE person RENAME TO third; UNDROP TABLE person")
    sql(f"CREATE DATABASE e; UNDROP TABLE WITH ID '{first}' AS e.old")
    assert [names(sql(f"FROM {table}")) for table in ("e.old", "person", "third")] == [["first"], ["second"], ["third"]]


def test_an_interrupted_purge_has_destroyed_the_key_and_is_finished_by_the_next_write(sql, monkeypatch):
    def fail(*_):
        raise StorageError("The disk is gone.")

    folder = location(sql)
    assert (folder / "_tailrace/key.json").exists()
    with monkeypatch.context() as patch:
        patch.setattr(LocalStorage, "delete_folder", fail)
        with pytest.raises(StorageError):
            sql("DROP TABLE person PURGE")
    assert not (folder / "_tailrace/key.json").exists()
    with pytest.raises(NotFound):
        sql("UNDROP TABLE person")
    sql("CREATE TABLE person (a INT)")
    assert not folder.exists()


def test_a_dropped_table_is_purged_when_its_time_is_up_or_on_request(sql, store, monkeypatch):
    first = location(sql)
    sql(f"DROP TABLE person; {PERSON.format('second')}")
    second = location(sql)
    sql("DROP TABLE person")
    with pytest.raises(NotFound) as refusal:
        sql("DROP TABLE person PURGE")
    assert refusal.value.remedy in sql("DROP TABLE IF EXISTS person PURGE").schema.metadata[b"message"].decode()
    sql(refusal.value.remedy.partition("run ")[2].rstrip("."))
    assert (first.exists(), second.exists()) == (True, False)
    store.config_path.write_text(store.config_path.read_text() + 'keep_dropped = "1d"\n')
    tomorrow = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    with tailrace.connect(store.config_path) as later:
        assert (names(later.sql("SHOW TABLES DROPPED")), first.exists()) == ([], True)
        later.sql("CREATE TABLE d.other (a INT)")
    assert (first.exists(), store.catalog.tables(dropped=True)) == (False, [])


def test_a_database_goes_only_when_empty_or_with_cascade(sql, store):
    sql("CREATE DATABASE IF NOT EXISTS D; CREATE DATABASE e; CREATE VOLUME e.files; DROP DATABASE IF EXISTS f")
    for statement in ("CREATE DATABASE D", 'CREATE DATABASE "a.b"', "DROP DATABASE d", "DROP DATABASE e"):
        with pytest.raises(SqlError):
            sql(statement)
    sql("DROP DATABASE d CASCADE; DROP DATABASE e CASCADE")
    assert (names(sql("SHOW DATABASES")), list(store.storage.walk("_volumes"))) == ([], [])
    with pytest.raises(NotFound, match="CREATE DATABASE d"):
        sql("UNDROP TABLE d.person")
    assert names(sql("CREATE DATABASE d; UNDROP TABLE d.person; FROM d.person")) == ["first"]


def test_what_a_source_still_fills_is_neither_dropped_nor_renamed(store):
    for name in ("orders", "old"):
        store.make("shop", name, {"id": [1]})
    with store.config_path.open("a") as config:
        config.write('[sources.shop]\nurl = "mysql://cdc@127.0.0.1/shop"\nexclude = ["old"]\n')
    with tailrace.connect(store.config_path) as connection:
        refused = {"DROP TABLE orders": "exclude", "DROP DATABASE shop CASCADE": "teardown"}
        for statement, remedy in (refused | {"ALTER TABLE orders RENAME TO other": "at the source"}).items():
            with pytest.raises(SqlError, match=remedy):
                connection.sql(statement)
        connection.sql("DROP TABLE old; UNDROP TABLE old; INSERT INTO old VALUES (2)")
        assert connection.sql("SHOW TABLES")["kind"].to_pylist() == ["managed", "binlog"]


def test_a_daemon_publishes_under_each_name_and_purges_in_time(tmp_path):
    product = Product(
        tmp_path, extra='keep_dropped = "200ms"\n[sinks.audit]\ntype = "file"\npath = "out"\ntables = ["d.*"]'
    )
    product.sql("CREATE DATABASE d; CREATE TABLE d.t AS SELECT 1 AS id; ALTER TABLE t RENAME TO u")
    product.sql("UPDATE u SET id = 2; OPTIMIZE u; RESTORE TABLE u TO VERSION 0")
    folder = product.location("u")

    def published():
        events = (
            json.loads(line) for file in tmp_path.glob("out/**/*.jsonl") for line in file.read_text().splitlines()
        )
        in_order = sorted(events, key=lambda event: event["source"]["version"])
        assert [event["source"]["table"] + event["op"] for event in in_order] == ["tc", "uu", "ud", "uc"]

    def purged():
        assert not folder.exists()

    with product.background("run"):
        eventually(published)
        with Warehouse(load_config(product.config)) as warehouse:  # Not in SQL, which might purge it in passing.
            table_moves.drop(warehouse, warehouse.catalog.find_table("d", "u"))
        eventually(purged)
    product.run("sync")
    assert [(row["state"], row["lag_versions"]) for row in product.status()] == [("not running", 0)]
