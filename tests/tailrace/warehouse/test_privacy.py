"""Who on the machine or the network can read a warehouse's catalog and volumes."""

import os
import stat

import pytest

import tailrace
from tailrace.catalog.schema.contents import IDENTITY
from tailrace.errors import AccessDenied, StorageError
from tailrace.warehouse.manifest import CATALOG_PATH
from tailrace_pipeline.operations.preflight import problems_of
from tailrace_pipeline.operations.recovery import recover
from testbed.servers.postgres import Postgres
from tests.tailrace.deployments import Deployment


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("root", "mask", "file", "folder"),
    [(0o755, 0o022, 0o600, 0o700), (0o2775, 0o022, 0o640, 0o2750), (0o775, 0o002, 0o660, 0o770)],
    ids=["alone", "fsGroup", "group may write"],
)
def test_only_the_tables_are_open_to_other_users(tmp_path, umask, root, mask, file, folder):
    umask(mask)
    warehouse = tmp_path / "warehouse"
    warehouse.mkdir()
    warehouse.chmod(root)
    deployment = Deployment(tmp_path, encryption=False)
    private = {warehouse / CATALOG_PATH: file, warehouse / "_tailrace": folder, warehouse / "_volumes": folder}

    def assert_private():
        assert {path: mode_of(path) for path in private} == private

    with tailrace.connect(deployment.config) as connection:
        connection.sql("CREATE DATABASE d; CREATE TABLE d.t AS SELECT 1 AS n; CREATE VOLUME d.v")
    assert_private()
    assert {mode_of(path) for path in (warehouse / "d").rglob("*") if path.is_file()} == {0o666 & ~mask}
    assert mode_of(tmp_path / "tailrace.key") == 0o600

    # As the first release left them.
    for path in private:
        path.chmod(mode_of(path) | ((0o777 if path.is_dir() else 0o666) & ~mask))
    with deployment.open() as opened, opened.catalog.transaction() as connection:
        connection.execute(IDENTITY.insert().values(id="other", warehouse_id="other"))
        assert mode_of(warehouse / f"{CATALOG_PATH}-journal") == file
    assert_private()

    deployment.lose_catalog()
    recover(deployment.settings)
    assert_private()

    (warehouse / CATALOG_PATH).chmod(0o640)
    deployment.open().close()
    assert mode_of(warehouse / CATALOG_PATH) == 0o640


@pytest.mark.slow
def test_a_catalog_once_reached_over_tls_is_not_reached_without(tmp_path):
    with Postgres() as server, server.database() as database:
        deployment = Deployment(tmp_path, catalog=database)
        with deployment.open() as running:
            server.crash()
            server.flags = ("--ssl=off",)
            server.start()
            for use in (running.catalog.tables, deployment.open, lambda: recover(deployment.settings)):
                with pytest.raises(StorageError, match="over TLS before"):
                    use()
        assert ["sslmode=disable" in str(problem) for _, problem in problems_of(deployment.settings)] == [True]
        deployment.reconfigure(database.url, f"{database.url}?sslmode=disable")
        deployment.open().close()


def test_a_follow_ends_with_the_right_to_read(tmp_path):
    config = Deployment(tmp_path).config
    with tailrace.connect(config) as owner:
        owner.sql("CREATE DATABASE d; CREATE TABLE d.t AS SELECT 1 AS n; CREATE USER u; GRANT READ ON DATABASE d TO u")
        with tailrace.connect(config, "u") as user:
            batches = user.follow("d.t")
            next(batches)
            owner.sql("REVOKE READ ON DATABASE d FROM u; INSERT INTO d.t VALUES (2)")
            with pytest.raises(AccessDenied):
                next(batches)
