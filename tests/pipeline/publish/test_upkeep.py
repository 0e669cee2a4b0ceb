"""Sinks beside vacuum and the purge."""

import time
from pathlib import Path

import pytest

import tailrace
from tailrace.delta.cdf import cursor
from tailrace.delta.log.retention import first_in_feed
from tailrace.errors import DamagedData, StorageError
from tailrace.warehouse import table_moves
from tests.sinks.feed.rig import rows, section

FILES = section("file", path="out")
BRIEFLY = 'keep_dropped = "1ms"'


def published_ids(rig):
    return [event["after"]["id"] for event in rig.file_events()]


def is_purged(rig, table):
    time.sleep(0.005)
    table_moves.purge_expired(rig.warehouse)
    return not Path(table.delta.storage.location).exists()


def dropped(rig, name="orders"):
    table = rig.create(name)
    table.commit(insert=rows([1]))
    table_moves.drop(rig.warehouse, table.entry)
    return table


def test_a_dropped_table_is_purged_only_once_it_is_published(make_rig):
    rig = make_rig(BRIEFLY, section("file", path="out", tables=["shop.orders"]))
    assert is_purged(rig, dropped(rig))  # A sink that starts later would pass it over.
    rig.publish()
    owed = dropped(rig)
    unwanted = dropped(rig, "other")
    assert (is_purged(rig, owed), is_purged(rig, unwanted)) == (False, True)
    rig.publish()
    assert (published_ids(rig), is_purged(rig, owed)) == ([1], True)


def test_a_table_that_is_kept_for_a_sink_is_listed_and_can_be_purged_by_hand(make_rig):
    rig = make_rig(BRIEFLY, FILES)
    rig.publish()
    table = dropped(rig)
    assert not is_purged(rig, table)
    with tailrace.connect(rig.config) as connection:
        assert connection.sql("SHOW TABLES DROPPED")["id"].to_pylist() == [table.entry.id]
        connection.sql(f"DROP TABLE WITH ID '{table.entry.id}' PURGE")
    assert is_purged(rig, table)


@pytest.mark.parametrize("start", ["earliest", "latest"])
@pytest.mark.parametrize("error", [StorageError, DamagedData])
def test_a_failure_to_find_a_new_tables_start_is_not_for_good(make_rig, monkeypatch, error, start):
    make_rig(section("file", path="out", start=start)).publish()
    table = (rig := make_rig()).create()
    table.commit(insert=rows([1]))
    table.commit(delete=[1])
    with tailrace.connect(rig.config) as connection:
        connection.sql("VACUUM shop.orders RETAIN 0 HOURS")
    table.commit(insert=rows([2]))

    def fail(_):
        raise error("It cannot be read.")

    rig = make_rig(section("file", path="out", start=start))
    monkeypatch.setattr("tailrace_pipeline.publish.sink_loop.CATCH_UP_TIMEOUT", 0)
    monkeypatch.setattr(cursor, "first_in_feed", fail)
    assert [found.cause for found in rig.catch_up()] == ["It cannot be read."]
    monkeypatch.setattr(cursor, "first_in_feed", first_in_feed)
    rig.publish()
    assert published_ids(rig) == [2]
