import base64
import json
import shutil

import pytest

import tailrace
from tailrace.config.kafka import KafkaCluster
from tailrace.kafka.cluster import Cluster
from tailrace_pipeline.console.auth.authenticator import Authenticator
from tailrace_pipeline.console.auth.credentials import ApiTokens
from tailrace_pipeline.console.jobs.worksheets import Worksheets
from testbed.compare import assert_feed_replays
from testbed.product import Product
from testbed.servers.base import eventually, free_port
from testbed.upgrade_fixture import FIXTURES, PASSWORD, contents


@pytest.fixture(params=sorted(path.parent.name for path in FIXTURES.glob("*/expected.json")))
def product(request, tmp_path, monkeypatch):
    monkeypatch.delenv("TAILRACE_MASTER_KEY", raising=False)
    monkeypatch.setenv("UPGRADE_BROKER", f"127.0.0.1:{free_port()}")
    product = Product(tmp_path)
    shutil.copytree(FIXTURES / request.param, tmp_path, dirs_exist_ok=True)
    product.expected = json.loads((tmp_path / "expected.json").read_text())
    return product


def published(product):
    lines = (line for path in product.home.glob("out/*/*/*.jsonl") for line in path.read_text().splitlines())
    return list(map(json.loads, lines))


def test_everything_opens_whole(product):
    assert contents(product) == product.expected["tables"]
    with tailrace.connect(product.config) as connection:
        warehouse = connection.context.warehouse
        assert Authenticator(warehouse).authenticate("analyst", PASSWORD, "127.0.0.1")[0] == "analyst"
        assert ApiTokens(warehouse.catalog).user_of(product.expected["token"]) == "analyst"
        assert [sheet.script for sheet in Worksheets(warehouse, "analyst").all()] == ["FROM sealed"]
    assert product.rows("SHOW GRANTS FOR analyst") == [("analyst", "example", "READ", None)]
    assert product.rows("UNDROP TABLE example.gone; FROM example.gone") == [(7,)]
    assert product.rows("CREATE TABLE example.t FROM @example.files; FROM example.t") == [(1, "first"), (2, "second")]


@pytest.mark.parametrize("name", ["example.plain", "example.sealed"])
def test_tables_take_new_commits(product, name):
    product.sql(f"UPDATE {name} SET number = 31 WHERE id = 3; OPTIMIZE {name}")
    assert product.rows(f"SELECT id, number FROM {name} WHERE id < 5 ORDER BY id") == [(2, None), (3, 31), (4, 41)]
    assert len(product.sql(f"RESTORE TABLE {name} TO VERSION 1; FROM {name}")) == 4


@pytest.mark.parametrize("name", ["example.plain", "example.sealed"])
def test_a_row_can_be_erased(product, name):
    others = [row for row in product.changes(name).to_pylist() if row["id"] != 4]
    product.sql(f"ERASE FROM {name} WHERE id = 4")
    assert product.changes(name).to_pylist() == others
    assert product.rows(f"SELECT id FROM {name} VERSION AS OF 1 ORDER BY id") == [(1,), (2,), (3,)]


def test_the_messages_in_kafka_are_applied_and_the_sink_goes_on(product, broker, monkeypatch):
    monkeypatch.setenv("UPGRADE_BROKER", broker.address)
    cluster = Cluster(KafkaCluster(bootstrap_servers=broker.address))
    producer = cluster.producer({"enable.idempotence": True})
    for topic, saved in json.loads((product.home / "kafka.json").read_text()).items():
        cluster.ensure_topic(topic, 1, {"cleanup.policy": "compact" if topic.endswith("state") else "delete"})
        for key, value in [("", "")] * saved["offset"] + saved["records"]:
            producer.produce(topic, base64.b64decode(value), base64.b64decode(key))
    assert producer.flush(60) == 0
    earlier = published(product)
    # The fixture ages, and its feed is compared from the start.
    product.config.write_text(product.config.read_text() + "\n[upkeep]\nenabled = false\n")

    def require_caught_up():
        for name, rows in product.expected["source"].items():
            assert product.rows(f"SELECT id::TEXT, name FROM shop.{name} ORDER BY id") == list(map(tuple, rows))
        assert [row["lag_versions"] for row in product.status() if row["sink"]] == [0]

    with product.background("run", "--role", "process"), product.background("run", "--role", "publish"):
        eventually(require_caught_up, 300)
    for name in product.expected["source"]:
        assert_feed_replays(product.changes(f"shop.{name}"), product.table(name))
    added = [event for event in published(product) if event not in earlier]
    assert len(published(product)) == len(earlier) + len(added)
    assert sorted((event["after"] or event["before"])["id"] for event in added) == [2, 2, 4, 4, 5]
