"""A daemon opens and encrypts a busy table when its config says so, and its sink goes on."""

import itertools
import json

import polars
import pytest

from testbed.product import Product
from tests.pipeline.transport.rig import FAST, KafkaRig, until

SINK = '[sinks.audit]\ntype = "file"\npath = "events"\ntables = ["shop.*"]\n'
SECTION = "[sources.shop.table.t]\n"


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
    assert sorted(events()) == written
    product.assert_mirrors(database)
    assert "Re-read" not in str(product.sql("DESCRIBE HISTORY shop.t")["description"].to_pylist())


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_sync_opens_an_idle_table(database, tmp_path):
    database.execute("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    Product(tmp_path, database).run("sync")
    product = Product(tmp_path, database, source_options=f"{SECTION}encryption = false\ndeletion_vectors = false")
    product.run("sync")
    assert polars.read_delta(str(product.location("shop.t"))).rows() == [(1,)]
