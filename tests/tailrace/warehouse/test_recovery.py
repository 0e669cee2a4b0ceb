import json
import shutil

import pytest

from tailrace.catalog import catalog
from tailrace.errors import AccessDenied, ConfigError, DamagedData, NotFound, StorageError
from tailrace.sql.engine.context import Context
from tailrace.sql.session import run_script
from tailrace.warehouse.manifest import CATALOG_PATH
from tailrace_pipeline.operations import recovery
from tailrace_pipeline.operations.recovery import recover
from testbed.in_process import sync
from testbed.orders import Orders
from tests.sinks.feed.receiver import Receiver
from tests.sinks.feed.rig import events_in, section
from tests.tailrace.deployments import Deployment, empty_catalog


@pytest.fixture
def local(tmp_path):
    return Deployment(tmp_path)


def entries(deployment):
    with deployment.open() as warehouse:
        return warehouse.catalog.tables(), warehouse.catalog.tables(dropped=True)


def test_tables_and_volumes_are_found_again(deployment):
    (deployment.home / "n.csv").write_text("n\n3\n")
    deployment.sql(
        'CREATE DATABASE "é b"; USE "é b"; CREATE TABLE t AS SELECT 1 AS n; DROP TABLE t; CREATE TABLE t (n INT);'
        'ALTER TABLE t RENAME TO "new name"; CREATE TABLE back; DROP TABLE back; UNDROP TABLE back;'
        f"CREATE TABLE purged; DROP TABLE purged PURGE; CREATE VOLUME v; PUT '{deployment.home}/n.csv' @v"
    )
    before = entries(deployment)
    deployment.lose_catalog()
    with pytest.raises(DamagedData, match="tailrace catalog recover"):
        deployment.open()
    said = "\n".join(recover(deployment.settings).lines())
    assert "Users, grants" in said
    assert entries(deployment) == before
    assert deployment.rows('USE "é b"; UNDROP TABLE t; COPY INTO t FROM @v; FROM t ORDER BY n') == [(1,), (3,)]
    assert recover(deployment.settings).lines() == ["There was nothing to recover."]


def test_the_command_and_a_damaged_file(local):
    with pytest.raises(NotFound, match="no warehouse"):
        recover(local.settings)
    local.sql("CREATE DATABASE a; CREATE TABLE a.t")
    local.storage.put(CATALOG_PATH, b"not a database" * 99)
    with pytest.raises(DamagedData, match=r"Move the file away.*catalog recover"):
        local.open()
    local.lose_catalog()
    assert local.run("catalog", "recover").startswith(b"Recovered table a.t.")


def test_a_catalog_from_a_backup_gains_the_later_tables(local):
    local.sql("CREATE DATABASE a; CREATE USER ann")
    backup = local.storage.get(CATALOG_PATH)
    local.sql("CREATE TABLE a.t AS SELECT 1 AS n")
    local.storage.put(CATALOG_PATH, backup)
    assert recover(local.settings).lines() == ["Recovered table a.t."]
    assert (local.rows("FROM a.t"), local.rows("SHOW USERS")[0][0]) == ([(1,)], "ann")


def test_moving_to_postgres_shuts_out_the_old_catalog(local, servers, monkeypatch):
    local.sql("CREATE DATABASE a; CREATE TABLE a.t AS SELECT 1 AS n")
    moved = Deployment(local.home, catalog=empty_catalog(servers))
    with monkeypatch.context() as patches, pytest.raises(TypeError):  # noqa: PT012
        patches.setattr(recovery, "mark", None)  # It is cut short before its last step.
        recover(moved.settings)
    with pytest.raises(ConfigError, match="catalog recover"):
        moved.open()
    recover(moved.settings)
    assert moved.rows("FROM a.t") == [(1,)]
    with pytest.raises(ConfigError, match="uses another catalog"):
        Deployment(local.home).open()


def test_what_a_crash_or_a_person_left_is_named_and_never_lost(local, monkeypatch):
    def fail(*_):
        raise StorageError("The disk is full.")

    local.sql("CREATE DATABASE a; USE a; CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE unlabelled")
    with monkeypatch.context() as patches:
        patches.setattr(catalog, "write_table_manifest", fail)
        local.sql("DROP TABLE a.t")
        with pytest.raises(StorageError):
            local.sql("UNDROP TABLE a.t")
    local.sql("CREATE TABLE a.t AS SELECT 2 AS n")
    shutil.copytree(local.location("a.t"), local.home / "warehouse/a/copy")
    (local.location("a.unlabelled") / "_tailrace/table.json").unlink()
    local.lose_catalog()
    notes = "\n".join(recover(local.settings).notes)
    assert all(words in notes for words in ("a/unlabelled-", "a copy of a.t", "now t_recovered_1"))
    assert local.rows("FROM a.t UNION ALL FROM a.t_recovered_1") == [(2,), (1,)]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_binlog_tables_are_read_again_and_sinks_skip_nothing(tmp_path, database):
    orders = Orders(database, rows=50)
    with Receiver() as receiver:
        product = Deployment(tmp_path, database=database)
        sync(product)
        sinks = section("file", path="out", start="latest") + section(
            "webhook", "hook", url=receiver.url, start="latest"
        )
        product = Deployment(tmp_path, database=database, extra=sinks)
        sync(product)
        first = len(product.sql("DESCRIBE HISTORY shop.orders"))
        enrolment = product.files("_tailrace/sinks/")
        orders.write(10)
        sync(product)
        orders.write(10)
        sync(Deployment(tmp_path, database=database))  # The sinks have yet to get these.
        orders.write(10)
        product = Deployment(tmp_path, database=database, extra=sinks)
        for path, content in enrolment.items():  # The oldest that the copies of their progress can be.
            product.storage.put(path, content)
        product.lose_catalog()
        assert recover(product.settings).sinks == ["hook", "out"]
        sync(product)
    product.assert_mirrors(database)
    owed = product.rows(f"FROM table_changes('shop.orders', {first}) WHERE _change_type <> 'update_preimage'")
    events = events_in(sorted((tmp_path / "out").rglob("*.jsonl")))
    assert len(events) == len({event["id"] for event in events}) == len(owed) > 0
    assert set(map(json.dumps, receiver.accepted())) == set(map(json.dumps, events))


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_restored_table_stays_as_restored(tmp_path, database):
    database.execute("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    product = Deployment(tmp_path, database=database)
    sync(product)
    version = len(product.sql("DESCRIBE HISTORY shop.t")) - 1
    database.execute("INSERT INTO t VALUES (2)")
    sync(product)
    product.sql(f"RESTORE TABLE shop.t TO VERSION {version}")
    product.lose_catalog()
    recover(product.settings)
    sync(product)
    assert product.rows("FROM shop.t") == [(1,)]


def test_views_are_found_again_with_their_owners(deployment):
    deployment.sql(
        "CREATE DATABASE a; CREATE DATABASE b; CREATE TABLE a.t AS SELECT 1 AS n; CREATE USER ann ADMIN;"
        "CREATE VIEW a.v AS SELECT 0 AS n; CREATE OR REPLACE VIEW a.v AS FROM t; ALTER VIEW a.v RENAME TO b.w;"
        "CREATE VIEW a.gone AS FROM t; DROP VIEW a.gone"
    )
    with deployment.open() as warehouse:
        run_script("CREATE VIEW a.hers AS FROM b.w", Context(warehouse, "ann"))
    deployment.storage.put("_tailrace/views/torn.json", b"{")
    deployment.lose_catalog()
    said = recover(deployment.settings).lines()
    assert said[:3] == ["Recovered table a.t.", "Recovered view a.hers.", "Recovered view b.w."]
    assert "torn.json: the file is damaged" in said[-1]
    assert deployment.rows("FROM b.w") == [(1,)]
    with deployment.open() as warehouse, pytest.raises(AccessDenied, match="that user is gone"):
        run_script("FROM a.hers", Context(warehouse))
    assert deployment.rows("CREATE USER ann ADMIN; FROM a.hers") == [(1,)]
