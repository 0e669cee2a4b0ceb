"""A daemon whose config file changes."""

import signal

import pytest

from testbed.compare import assert_equals_source
from testbed.orders import Orders
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.transport.rig import FAST, KafkaRig, until

OTHER = "CREATE TABLE other (id INT PRIMARY KEY, region INT)", "INSERT INTO other VALUES (1, 1)"
CHANGED = "its options have changed"


def edit(config, old, new):
    assert old in config.read_text()
    config.write_text(config.read_text().replace(old, new))


def await_equal(product, database, *names):
    for name in names:
        eventually(lambda name=name: assert_equals_source(product.table(name), database, name), seconds=120)


def states(product):
    return {row["table"]: row["state"] for row in product.status()}


def descriptions(product, table):
    return product.sql(f"DESCRIBE HISTORY shop.{table}")["description"].drop_null().to_pylist()


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_options_take_effect_in_one_process(database, tmp_path):
    database.execute(*OTHER)
    slow = "snapshot_chunk_rows = 100\nsnapshot_rows_per_second = 20"
    product = Product(tmp_path, database, source_options=f'{FAST}\nexclude = ["other"]\n{slow}')
    orders = Orders(database, rows=3000)
    config = product.config
    log = product.log.read_text
    with product.background("run") as daemon:
        eventually(lambda: product.table("orders")["id"][0], seconds=120)
        with orders.flowing():
            edit(config, 'exclude = ["other"]', "exclude = [")
            until(lambda: "config is ignored" in log())
            edit(config, "exclude = [", "exclude = []")
            await_equal(product, database, "other")
            edit(config, slow, "[sources.shop.table.other]\npartition_by = ['region']")
            edit(config, '"warehouse"', '"elsewhere"')
            until(lambda: "[warehouse] takes effect only after a restart" in log())
            edit(config, '"elsewhere"', '"warehouse"')
            daemon.send_signal(signal.SIGHUP)
            until(lambda: product.sql("DESCRIBE DETAIL other")["partition_columns"].to_pylist() == [["region"]])
        await_equal(product, database, "orders", "other")
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(timeout=60) == 0
    assert log().count("config is ignored") == 1
    assert descriptions(product, "orders").count("First snapshot") > 1
    assert not any(text.startswith("Re-read") for text in descriptions(product, "orders"))
    product.assert_mirrors(database)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.long
def test_capture_and_processor_may_see_a_change_at_different_times(database, broker, tmp_path):
    database.execute(*OTHER)
    Orders(database, rows=100)
    rig = KafkaRig(tmp_path, database, broker)
    rig.reconfigure(FAST, f'{FAST}\nexclude = ["other"]')
    theirs = tmp_path / "processor.toml"
    theirs.write_text(rig.config.read_text())
    with rig.daemon("run", "--role", "capture"), rig.daemon("run", "--role", "process", "-c", theirs.name) as processor:
        await_equal(rig, database, "orders")
        edit(rig.config, '["other"]', "[]")
        await_equal(rig, database, "other")
        # This has the processor open its tables again, under a config that still leaves `other` out.
        theirs.write_text(theirs.read_text() + "[sources.shop.table.orders]\npartition_by = []\n")
        until(lambda: processor.log().count("applying") == 2)
        database.execute("INSERT INTO other VALUES (2, 2)")
        await_equal(rig, database, "other")
        edit(theirs, '["other"]', "[]")
        until(lambda: processor.log().count(CHANGED) == 2)
        edit(rig.config, "exclude = []", 'exclude = ["other"]')
        until(lambda: states(rig) == {"orders": "streaming"})
        database.execute("INSERT INTO other VALUES (3, 3)", "DELETE FROM orders WHERE id < 5")
        edit(rig.config, '["other"]', "[]")
        await_equal(rig, database, "orders", "other")
    assert rig.rereads() == 0
    rig.assert_mirrors(database)
