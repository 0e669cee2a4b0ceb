"""Shards that are read, compared and decoded together while the source keeps writing to them."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace_connectors.merging import rows
from tailrace_connectors.merging.source import MergingSource
from tailrace_connectors.postgres.replication import relation_refresher
from tailrace_connectors.postgres.replication.relation_refresher import RelationRefresher
from tailrace_connectors.source import SharedChanges

pytestmark = pytest.mark.long


def test_the_changes_of_all_shards_are_decoded_together(tenants, tmp_path, sync, monkeypatch):
    for name in "cdefgh":
        tenants.add(name, "CREATE TABLE @t (id INT PRIMARY KEY, v INT)", "INSERT INTO @t VALUES (1, 1)")
    product = tenants.product(tmp_path)
    sync(product)
    updates = (tenants.spelled(name, f"UPDATE @t SET v = v + {ord(name)}") for name in tenants.present)
    tenants.database.execute("BEGIN", *updates, "COMMIT")
    events = []
    changed_rows = rows._changed_rows
    monkeypatch.setattr(rows, "_changed_rows", lambda table, some: events.extend(some) or changed_rows(table, some))
    sync(product)
    assert [(type(event), len(event.tables)) for event in events] == [(SharedChanges, 8)]
    tenants.assert_merged(product, "t")


@pytest.mark.parametrize("chunk_rows", [1, 1000])
def test_rereads_and_comparisons_are_exact_under_writes(tenants, chunk_rows, tmp_path):
    full = [] if tenants.is_mysql else ["ALTER TABLE @log REPLICA IDENTITY FULL"]
    child = "CREATE TABLE @{} (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES @{} (id) ON DELETE CASCADE)"
    for name in "ab":
        tenants.execute(
            name, "CREATE TABLE @log (v INT)", *full, child.format("child", "t"), child.format("leaf", "child")
        )
    product = tenants.product(tmp_path, f"snapshot_chunk_rows = {chunk_rows}\nreread_pause_ratio = 0")
    stop = threading.Event()

    def write():
        for number in itertools.takewhile(lambda _: not stop.wait(0.02), itertools.count(10)):
            tenants.execute(
                "ab"[number % 2],
                *(f"INSERT INTO @{table} VALUES ({number}, {number})" for table in ("t", "child", "leaf")),
                f"DELETE FROM @t WHERE id = {number - 6}",
                f"INSERT INTO @log VALUES ({number % 3})",
            )

    with ThreadPoolExecutor(1) as threads:
        writer = threads.submit(write)
        try:
            product.run("sync")
            product.run("resync", "shop.log", "shop.child", "shop.leaf")
            product.run("resync", "shop.leaf", "--shard", tenants.label("a"))
            assert b"DIFFERS" not in product.attempt("verify").stdout
        finally:
            stop.set()
        writer.result()
    product.run("verify")
    for table in ("t", "child", "leaf", "log"):
        tenants.assert_merged(product, table)


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_sync_ends_although_a_shard_needs_one_reread_after_another(tenants, tmp_path, sync, monkeypatch):
    product = tenants.product(tmp_path)
    sync(product)
    unlogged = "SET binlog_format = STATEMENT", "UPDATE @t SET v = v + 1"
    tenants.execute("a", *unlogged)
    end_part = MergingSource.end_part
    reads = []

    def end_and_change_again(source):
        reads.append(end_part(source))
        tenants.execute("a", *unlogged)
        return reads[-1]

    with monkeypatch.context() as patch:
        patch.setattr(MergingSource, "end_part", end_and_change_again)
        patch.setattr("tailrace_connectors.merging.reads._REST_SECONDS", 3600)
        sync(product)
    assert len(reads) in (1, 2)
    sync(product)
    tenants.assert_merged(product, "t")


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_relations_are_refreshed_together_only_while_the_catalog_is_as_discovered(tenants, tmp_path, sync, monkeypatch):
    product = tenants.product(tmp_path)
    sync(product)
    monkeypatch.setattr(relation_refresher, "_MANY_TABLES", 1)
    unchanged = RelationRefresher._unchanged
    meanwhile = []
    counts = []

    def counted(*arguments):
        while meanwhile:
            tenants.execute("a", meanwhile.pop())
        counts.append(len(found := unchanged(*arguments)))
        return found

    monkeypatch.setattr(RelationRefresher, "_unchanged", counted)
    tenants.execute("a", "UPDATE @t SET v = 7")
    sync(product)
    assert counts == [2]
    tenants.assert_merged(product, "t")
    tenants.execute("a", "UPDATE @t SET v = 8")
    meanwhile.append("ALTER TABLE @t DROP COLUMN v, ADD COLUMN v INT")
    sync(product)
    assert counts[1] == 0
    sync(product)
    tenants.assert_merged(product, "t")
