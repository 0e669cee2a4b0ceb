"""The daemon on S3, with its catalog in Postgres."""

import uuid

import pytest

from tailrace_pipeline.operations.preflight import problems_of
from tailrace_pipeline.operations.recovery import recover
from tailrace_pipeline.operations.rotation import rotate_keys
from tailrace_pipeline.status.report import status_of
from testbed.in_process import sync
from testbed.orders import CANARY, Orders
from testbed.servers.base import eventually
from tests.sinks.feed.rig import events_in, section
from tests.tailrace.deployments import deploy

FAST = 'commit_interval = "200ms"'


def await_commits(product, count=2):
    storage = product.storage

    def versions():
        return sum("_delta_log/0" in file.path and file.path.endswith(".json") for file in storage.walk("shop"))

    def has_reached(goal):
        assert versions() >= goal, product.log.read_text()

    eventually(lambda: has_reached(3), 180)
    goal = versions() + count
    eventually(lambda: has_reached(goal), 180)


def assert_is_whole(product, database):
    product.assert_mirrors(database)
    events = events_in(sorted((product.home / "out").rglob("*.jsonl")))
    owed = product.rows("FROM table_changes('shop.orders', 0) WHERE _change_type <> 'update_preimage'")
    assert len(events) == len({event["id"] for event in events}) == len(owed)


@pytest.mark.parametrize(("database", "transport"), [("mysql", "direct"), ("postgres", "kafka")], indirect=["database"])
@pytest.mark.long
def test_it_outlives_a_kill_a_cut_a_rotation_and_its_catalog(tmp_path, servers, database, transport):
    extra = section("file", path="out")
    if transport == "kafka":
        extra += f'[kafka]\nbootstrap_servers = "{servers("kafka").address}"\ntopic_prefix = "t{uuid.uuid4().hex}"\n'
    product = deploy("s3-postgres", tmp_path, servers, database=database, source_options=FAST, extra=extra)
    orders = Orders(database, rows=300)
    with orders.flowing(), product.background("run") as daemon:
        await_commits(product)
        product.cut_connections()
        eventually(lambda: "was lost with the connection" in product.log.read_text())
        await_commits(product)
        rotate_keys(product.settings, None)
        await_commits(product)
        assert daemon.poll() is None
    next(tmp_path.glob("tailrace.key.old-*")).unlink()
    sync(product)
    assert_is_whole(product, database)
    assert not any(
        "Re-read" in (text or "") for text in product.sql("DESCRIBE HISTORY shop.orders")["description"].to_pylist()
    )

    orders.write(5)
    product.lose_catalog()
    recover(product.settings)
    sync(product)
    assert_is_whole(product, database)
    product.run("verify")
    assert status_of(product.settings)["state"].to_pylist()[:2] == ["not running"] * 2
    assert list(problems_of(product.settings)) == []
    assert CANARY.encode() not in b"".join(product.files().values())
    assert product.bucket.secret_key not in product.log.read_text()
