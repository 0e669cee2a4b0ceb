"""Each role in a process of its own, with MySQL and Postgres behind Kafka, a sink, and Prometheus watching."""

import contextlib
import json
import math
import re
import signal
import sqlite3
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import psutil

from tailrace.base.cancellation import CancelScope
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import load_config
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.operations.pausing import pause, resume
from tailrace_pipeline.service import Service
from testbed.orders import Orders
from testbed.product import Product
from testbed.servers.base import eventually
from testbed.servers.postgres import Postgres
from testbed.servers.prometheus import Prometheus
from tests.pipeline.service.probes import Port, until

ROOT = Path(__file__).parents[3]
ROLES = {"capture": "capture", "process": "process", "publish": "publish", "spare": "publish"}


def test_a_pipeline_under_watch(tmp_path, servers, broker):
    """One test, as starting it all takes longer than any step."""
    with contextlib.ExitStack() as stack:
        rig = start(stack, tmp_path, servers, broker)
        every_panel_has_data(rig)
        each_series_comes_from_one_process(rig)
        tables_are_paused_and_dropped(rig)
        a_frozen_processor_shows_and_ends_a_sync(rig)
        all_stop_cleanly_during_a_snapshot(rig)


def start(stack, home, servers, broker):
    shop = stack.enter_context(servers("mysql").database())
    crm = stack.enter_context(stack.enter_context(Postgres("16", "--max-slot-wal-keep-size=1GB")).database())
    shop.execute("CREATE TABLE brief (id INT PRIMARY KEY)", "INSERT INTO brief VALUES (1)")
    crm.execute(
        "CREATE TABLE slow (id INT PRIMARY KEY)", "INSERT INTO slow SELECT generate_series(1, 100000)", "ANALYZE"
    )
    extra = f"""
        [sources.crm]
        url = "{crm.url}"
        snapshot_rows_per_second = 20
        [kafka]
        bootstrap_servers = "{broker.address}"
        topic_prefix = "t{uuid.uuid4().hex[:8]}"
        [sinks.audit]
        type = "file"
        path = "events"
        tables = ["shop.*"]
        [monitoring]
        log_format = "json"
    """
    product = Product(home, shop, source_options='commit_interval = "200ms"', extra=extra)
    ports = {name: Port() for name in ROLES}
    daemons = {}
    rig = SimpleNamespace(product=product, shop=shop, orders=Orders(shop, rows=100), ports=ports, daemons=daemons)
    rig.warehouse = stack.enter_context(Warehouse(load_config(product.config)))
    targets = {f"tailrace-{name}": port.address for name, port in ports.items()}
    rig.prometheus = stack.enter_context(Prometheus(home, targets, ROOT / "monitoring/alerts.yml"))
    for name, role in ROLES.items():
        if name == "spare":
            ports["publish"].await_readiness(200, "publish audit: working")
        (home / f"{name}.toml").write_text(f'{product.config.read_text()}listen = "{ports[name].address}"')
        product.log = home / f"{name}.log"
        stack.callback(lambda log=product.log: print(log.read_text()))
        daemons[name] = stack.enter_context(product.background("run", "--role", role, "-c", f"{name}.toml"))
    ports["spare"].await_readiness(200, "publish audit: standby")
    ports["capture"].await_readiness(200, "capture shop: working")
    ports["process"].await_readiness(200, "process shop: working")
    return rig


def every_panel_has_data(rig):
    dashboard = (ROOT / "monitoring/dashboard.json").read_text()
    panels = [panel for panel in json.loads(dashboard)["panels"] if panel["type"] != "row"]
    assert all(panel["targets"] and panel["datasource"]["uid"] == "${datasource}" for panel in panels)
    empty = {target["expr"] for panel in panels for target in panel["targets"]}

    def check():
        rig.orders.write(3)
        for query in sorted(empty):
            values = rig.prometheus.values(query.replace("$source", ".*").replace("$__rate_interval", "1m"))
            empty.difference_update([query] if any(map(math.isfinite, values)) else [])
        assert not empty

    eventually(check, 180)
    rules = [rule for group in rig.prometheus.ask("rules")["groups"] for rule in group["rules"]]
    assert [rule["name"] for rule in rules if rule["health"] == "err" or rule["state"] == "firing"] == []
    exported = {name for name in rig.prometheus.ask("label/__name__/values") if name.startswith("tailrace_")}
    assert set(re.findall(r"tailrace_\w+", (ROOT / "monitoring/alerts.yml").read_text())) <= exported
    documented = set(re.findall(r"`(tailrace_\w+)", (ROOT / "docs/guides/monitoring.md").read_text()))
    assert {re.sub("_(bucket|count|sum)$", "", name) for name in exported} <= documented


def each_series_comes_from_one_process(rig):
    def subjects(port):
        return [
            (s.name, *sorted(s.labels.items())) for s in port.samples() if s.value and {"source", "sink"} & {*s.labels}
        ]

    series = [subject for port in rig.ports.values() for subject in subjects(port)]
    assert len(series) == len(set(series))
    assert subjects(rig.ports["spare"]) == []
    capture = rig.ports["capture"]
    process = rig.ports["process"]
    until(lambda: process.value("rows_total", table="brief", operation="insert") == 1)
    assert capture.value("snapshot_rows_estimated", source="crm", table="slow") == 100_000
    assert capture.value("binlog_retention_seconds") == 30 * 86_400
    assert 29 * 86_400 < capture.value("binlog_headroom_seconds") <= 30 * 86_400
    assert 0 < capture.value("slot_headroom_bytes") < 2**31


def tables_are_paused_and_dropped(rig):
    progress = SourceProgress(rig.warehouse.catalog, "shop")
    capture = rig.ports["capture"]
    process = rig.ports["process"]
    pause(rig.warehouse, "table", "shop.orders")
    until(lambda: progress.statuses()["orders"].state == "pending")
    rows = rig.product.table("orders").num_rows
    rig.shop.execute("DELETE FROM orders LIMIT 10", "INSERT INTO brief VALUES (2)")
    until(lambda: rig.product.table("brief").num_rows == 2)
    assert rig.product.table("orders").num_rows == rows
    pause(rig.warehouse, "source", "shop")
    capture.await_readiness(200, "capture shop: paused")
    until(lambda: capture.value("consumer_lag_records", source="shop") == 0)
    rig.shop.execute("DROP TABLE brief")
    resume(rig.warehouse, "table", "shop.orders")
    resume(rig.warehouse, "source", "shop")
    eventually(lambda: rig.product.assert_mirrors(rig.shop), 180)
    assert process.value("rereads_total", table="orders") == 1
    until(lambda: not any(s.labels.get("table") == "brief" for port in (capture, process) for s in port.samples()))


def a_frozen_processor_shows_and_ends_a_sync(rig):
    capture = rig.ports["capture"]
    processor = rig.daemons["process"]
    impatient = rig.product.home / "impatient.toml"
    impatient.write_text(rig.product.config.read_text() + 'stall_timeout = "1s"')
    # So that it is not frozen in a transaction, which would lock the catalog.
    with contextlib.closing(sqlite3.connect(rig.warehouse.catalog.database.place, timeout=60)) as catalog:
        catalog.execute("BEGIN EXCLUSIVE")
        processor.send_signal(signal.SIGSTOP)
        until(lambda: psutil.Process(processor.pid).status() == psutil.STATUS_STOPPED)
    try:
        rig.orders.write(3)
        until(lambda: capture.value("consumer_lag_records", source="shop") > 0)
        with Warehouse(load_config(impatient)) as warehouse:
            errors = Service(warehouse, CancelScope(), lambda *_: None).catch_up({"shop": ()})
        assert errors["shop"].cause == "The daemon of shop has not moved for 1 s."
    finally:
        processor.send_signal(signal.SIGCONT)
    thawed_at = time.time()
    until(lambda: capture.value("applied_timestamp_seconds", table="orders") > thawed_at)


def all_stop_cleanly_during_a_snapshot(rig):
    assert rig.ports["capture"].value("table_state", table="slow", state="snapshotting") == 1
    rig.daemons["publish"].terminate()
    rig.ports["spare"].await_readiness(200, "publish audit: working")
    for name in ("capture", "process", "spare"):
        rig.daemons[name].terminate()
    assert {name: daemon.wait(120) for name, daemon in rig.daemons.items()} == dict.fromkeys(ROLES, 0)
    rig.product.assert_mirrors(rig.shop)
    entries = [
        json.loads(line) for name in ROLES for line in (rig.product.home / f"{name}.log").read_text().splitlines()
    ]
    subjects = {tuple(map(entry.get, ("role", "source", "table", "sink"))) for entry in entries}
    assert {("capture", "shop", "orders", None), ("process", "shop", "orders", None)} <= subjects
    assert ("publish", None, None, "audit") in subjects
