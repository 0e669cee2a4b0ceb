"""A daemon opens and encrypts a busy table when its config says so, and its sink goes on."""

import itertools
import json
import signal
import subprocess
import sys

import polars
import pytest

from tailrace.config.file import load_config
from tailrace.delta.log.log import Log
from tailrace.warehouse.warehouse import Warehouse
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.transport.rig import FAST, KafkaRig, until

SINK = '[sinks.audit]\ntype = "file"\npath = "events"\ntables = ["shop.*"]\n'
SECTION = "[sources.shop.table.t]\n"
KILLED_SYNC = """
import itertools, os, signal, sys
from tailrace.base import failpoints
from tailrace_pipeline.cli.launcher import main

steps = itertools.count(1 - int(sys.argv.pop()))

def observe(name):
    if name in ("data-file", "log-entry") and next(steps) == 0:
        os.kill(os.getpid(), signal.SIGKILL)

failpoints.observer = observe
main()
"""


@pytest.mark.sample("mysql-False")
@pytest.mark.parametrize(("database", "through_kafka"), [("mysql", False), ("postgres", True)], indirect=["database"])
def test_a_sink_gets_each_change_once(database, through_kafka, servers, tmp_path):
    def events():
        lines = (line for path in tmp_path.glob("events/**/*.jsonl") for line in path.read_text().splitlines())
        return [(event["after"] or event["before"])["id"] for event in map(json.loads, lines)]

    def write_until_encrypted_is(wanted):
        def write():
            written.append(next(numbers))
            database.execute(f"INSERT INTO t VALUES ({written[-1]})")
            return product.sql("DESCRIBE DETAIL shop.t")["encrypted"].to_pylist() == [wanted]

        until(write)
        written.append(written[-1])
        until(lambda: written[-1] in events())
        database.execute(f"DELETE FROM t WHERE id = {written[-1]}")
        until(lambda: len(events()) >= len(written))

    database.execute("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (0)")
    written = [0]
    numbers = itertools.count(1)
    if through_kafka:
        product = KafkaRig(tmp_path, database, servers("kafka"))
    else:
        product = Product(tmp_path, database, source_options=FAST)
    config = f"{product.config.read_text()}\n{SINK}{SECTION}"
    product.config.write_text(config)
    with product.background("run"):
        until(events)
        write_until_encrypted_is(wanted=True)
        product.config.write_text(f"{config}encryption = false\ndeletion_vectors = false\n")
        write_until_encrypted_is(wanted=False)
        opened = polars.read_delta(str(product.location("shop.t")))["id"]
        assert sorted(opened) == [id_ for id_ in written if written.count(id_) == 1]
        product.config.write_text(f"{config}encryption = true\n")
        write_until_encrypted_is(wanted=True)
        # The sink may be quicker than the checkpoint that shows a commit to queries.
        eventually(lambda: product.assert_mirrors(database))
    assert sorted(events()) == written
    assert "Re-read" not in str(product.sql("DESCRIBE HISTORY shop.t")["description"].to_pylist())


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_sync_opens_an_idle_table(database, tmp_path):
    database.execute("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    Product(tmp_path, database).run("sync")
    product = Product(tmp_path, database, source_options=f"{SECTION}encryption = false\ndeletion_vectors = false")
    product.run("sync")
    assert polars.read_delta(str(product.location("shop.t"))).rows() == [(1,)]


@pytest.mark.long
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize("encryption", [True, False])
def test_a_rewrite_on_s3_is_killed_after_each_step(database, servers, bucket, tmp_path, encryption):
    """The steps are the table's file and its commit, and then those of its history."""

    def kinds_of_files(folder):
        log = Log(warehouse.storage.child(folder))
        return {bytes(bucket.store.get(f"w/{folder}/{path}").bytes())[:4] for path in log.snapshot().files}

    database.execute(*(f"CREATE TABLE t{step} (id INT PRIMARY KEY); INSERT INTO t{step} VALUES (0)" for step in "1234"))
    with servers("postgres").database() as catalog:
        product = Product(tmp_path, database, encryption=encryption, source_options="history = true")
        place = f'path = "{bucket.url}/w"\n{bucket.settings}\ncatalog = "{catalog.url}"'
        product.config.write_text(product.config.read_text().replace('path = "warehouse"', place))
        product.run("sync")
        for step in "1234":
            section = f"[sources.shop.table.t{step}]\nencryption = {str(not encryption).lower()}\n"
            product.config.write_text(product.config.read_text() + section)
            killed = subprocess.run([sys.executable, "-c", KILLED_SYNC, "sync", step], cwd=tmp_path)
            assert killed.returncode == -signal.SIGKILL
            assert product.rows(f"SELECT id FROM table_history('shop.t{step}')") == [(0,)]
            database.execute(f"INSERT INTO t{step} VALUES (1)")
            product.run("sync")
            assert product.rows(f"SELECT id FROM table_history('shop.t{step}') ORDER BY id") == [(0,), (1,)]
        product.assert_mirrors(database)
        with Warehouse(load_config(product.config)) as warehouse:
            for entry in warehouse.catalog.tables():
                for folder in (entry.folder, f"{entry.folder}/_tailrace/history"):
                    assert kinds_of_files(folder) == {b"PAR1" if encryption else b"PARE"}
