"""The scripts of docs/guides/backup.md, with sources that go on writing after the backup."""

import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from testbed.orders import Orders
from testbed.product import COMMAND, Product
from testbed.servers.programs import install
from tests.deploy.chart import ROOT

SCRIPTS = dict(re.findall(r"```sh\n# ([^\n]+)\n(.*?)```", (ROOT / "docs/guides/backup.md").read_text(), re.S))


def run_script(title, product, *programs, **variables):
    path = os.pathsep.join(map(str, [Path(COMMAND).parent, *programs, os.defpath]))
    environment = {"PATH": path, "HOME": product.home, **variables}
    done = subprocess.run(["sh", "-ec", SCRIPTS[title]], cwd=product.home, env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-3000:]
    assert [path for path in variables["BACKUP"].iterdir() if path.stat().st_mode & 0o077] == []


def live_through(product, database, back_up, lose_and_restore):
    orders = Orders(database, rows=200)
    product.run("sync")
    product.sql(
        "CREATE DATABASE own; CREATE TABLE own.notes AS SELECT 'first' AS note; UPDATE own.notes SET note = 'second';"
        "CREATE USER reader; GRANT READ ON DATABASE own TO reader"
    )
    at_backup = product.table("orders").sort_by("id")
    version = product.rows("DESCRIBE HISTORY shop.orders")[0][0]
    back_up()
    orders.write(30)
    product.run("sync")
    product.sql("DELETE FROM own.notes")
    orders.write(30)

    lose_and_restore()
    product.assert_mirrors(database)
    assert product.sql(f"SELECT * FROM shop.orders VERSION AS OF {version} ORDER BY id") == at_backup
    assert (
        product.run("sql", "--user", "reader", "--format", "csv", "FROM own.notes").split()[-1].strip(b'"') == b"second"
    )


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_local_warehouse(database, tmp_path, tmp_path_factory):
    product = Product(tmp_path, database)
    places = {"BACKUP": tmp_path_factory.mktemp("backup"), "KEYS": tmp_path_factory.mktemp("keys")}

    def lose_and_restore():
        shutil.rmtree(tmp_path / "warehouse")
        (tmp_path / "tailrace.key").unlink()
        run_script("Restore a folder", product, **places)

    live_through(product, database, lambda: run_script("Back up a folder", product, **places), lose_and_restore)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.long
def test_s3_and_a_postgres_catalog_with_kafka_ahead(database, servers, broker, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("TAILRACE_MASTER_KEY", key := secrets.token_hex(32))
    product = Product(tmp_path)
    postgres = servers("postgres")
    remote = {"TYPE": "s3", "PROVIDER": "Minio", "ENDPOINT": bucket.endpoint}
    remote |= {"ACCESS_KEY_ID": bucket.access_key, "SECRET_ACCESS_KEY": bucket.secret_key}
    variables = {f"RCLONE_CONFIG_S3_{name}": value for name, value in remote.items()}
    variables |= {"BACKUP": tmp_path / "backup", "TAILRACE_MASTER_KEY": key}

    def move_to(prefix, catalog):
        variables.update(LAKE=f"s3:{bucket.name}/{prefix}", CATALOG=catalog.url)
        product.config.write_text(f"""
            [warehouse]
            path = "{bucket.url}/{prefix}"
            catalog = "{catalog.url}"
            [warehouse.s3]
            endpoint = "{bucket.endpoint}"
            access_key = "{bucket.access_key}"
            secret_key = "{bucket.secret_key}"
            [kafka]
            bootstrap_servers = "{broker.address}"
            topic_prefix = "{bucket.name}"
            [sources.shop]
            url = "{database.url}"
        """)

    def run(title):
        run_script(title, product, install("rclone"), postgres.bin, **variables)

    def lose_and_restore():
        move_to("second", second)
        run("Restore S3")

    with postgres.database() as first, postgres.database() as second:
        move_to("first", first)
        live_through(product, database, lambda: run("Back up S3"), lose_and_restore)
