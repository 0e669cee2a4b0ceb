"""Readers that begin with the rows of one version, because they ask to or because the feed's beginning is gone."""

import json
import shutil
import time

import pytest

import tailrace
from tailrace.base import formats
from tailrace.catalog.sink_progress import SinkProgress
from tailrace.delta.cdf import stream
from tailrace.delta.maintenance.log_clean_up import clean_up_log
from tailrace.warehouse import table_moves
from testbed.servers.base import eventually
from tests.sinks.feed.rig import VACUUM, assert_replays, rows, section, with_history

FILES = section("file", path="out")


def test_a_snapshot_on_request_has_ids_of_its_own(make_rig):
    rig = make_rig(FILES, section("file", "now", path="now", start="snapshot"))
    table = with_history(rig)
    rig.create("empty")
    rig.publish()
    assert {(event["op"], event["source"]["version"]) for event in rig.file_events("now")} == {("c", 4)}
    assert not {event["id"] for event in rig.file_events()} & {event["id"] for event in rig.file_events("now")}
    table.commit(delete=[2])
    rig.publish()
    assert_replays(rig.file_events("now"), table)


@pytest.mark.parametrize("arrival", ["pattern", "undrop"])
def test_a_table_that_comes_later_with_a_cleaned_log_gets_a_snapshot(make_rig, arrival):
    table = (rig := make_rig()).create()
    for id_ in range(12):
        table.commit(insert=rows([id_]))
    time.sleep(0.002)
    assert clean_up_log(table.delta.log, 0, 0, 10, lambda: None) == 10
    if arrival == "pattern":
        make_rig(section("file", path="out", tables=["shop.other"])).publish()
        rig = make_rig(FILES)
    else:
        table_moves.drop(rig.warehouse, table.entry)
        (rig := make_rig(FILES)).publish()
        assert (rig.file_events(), rig.sink_status()["lag_versions"]) == ([], 0)
        rig.sql("UNDROP TABLE shop.orders")
    assert rig.sink_status()["lag_versions"] > 0
    rig.publish()
    assert_replays(rig.file_events(), table)


def test_a_catalog_from_before_the_sink_does_not_repeat_the_rows(make_rig):
    table = with_history(rig := make_rig())
    rig.sql(VACUUM)
    rig.close()
    shutil.copytree(rig.home / "warehouse/_tailrace", rig.home / "backup")
    (rig := make_rig(FILES)).publish()
    rig.close()
    shutil.copytree(rig.home / "backup", rig.home / "warehouse/_tailrace", dirs_exist_ok=True)
    table.commit(delete=[2])
    make_rig(FILES).publish()
    assert_replays(rig.file_events(), table)


def test_a_journal_of_the_first_release_resumes_inside_a_commit(make_rig):
    rig = make_rig(FILES)
    table = rig.create()
    table.commit(insert=rows(range(4)))
    journal = rig.home / f"out/.tailrace/{rig.warehouse.id}-out/journal"
    journal.parent.mkdir(parents=True)
    position = [1, 3, table.delta.log.commit(1).timestamp]
    journal.write_bytes(formats.FILE_SINK_JOURNAL.dump(positions={table.entry.id: position}, moves={}))
    rig.publish()
    assert [event["after"]["id"] for event in rig.file_events()] == [3]


def test_a_sink_that_was_away_for_longer_than_the_retention_is_told_so(make_rig):
    rig = make_rig(FILES)
    table = with_history(rig)
    rig.publish()
    position = SinkProgress(rig.warehouse.catalog, "out").read().positions
    table.commit(delete=[2])
    make_rig().sql(VACUUM)
    (error,) = make_rig(FILES).catch_up()
    assert "past its retention" in error.cause
    assert SinkProgress(rig.warehouse.catalog, "out").read().positions == position


@pytest.mark.parametrize("start", ["snapshot", "earliest"])
def test_follow_resumes_from_every_token_of_a_snapshot(make_rig, monkeypatch, start):
    monkeypatch.setattr(stream, "BATCH_ROWS", 2)
    table = with_history(rig := make_rig())
    if start == "earliest":
        rig.sql(VACUUM)
    version = table.delta.log.versions()[-1]
    expected = sorted((id_, "insert", version) for id_ in table.rows)

    def summary(found):
        return [(row["id"], row["_change_type"], row["_commit_version"]) for row in found]

    def rows_in(batches):
        return summary(row for batch in batches for row in batch.rows.to_pylist())

    with tailrace.connect(rig.config) as connection:
        batches = list(connection.follow("shop.orders", start, wait=False))
        assert sorted(rows_in(batches)) == expected
        with rig.background("changes", "shop.orders", "--from", start, "--follow", "--format", "jsonl") as command:
            eventually(lambda: rig.log.read_text().count("\n") == len(expected))
            table.commit(delete=[2])
            eventually(lambda: "delete" in rig.log.read_text())
            command.terminate()
            assert command.wait(60) == 0
        whole = [*rows_in(batches), (2, "delete", version + 1)]
        assert summary(map(json.loads, rig.log.read_text().splitlines())) == whole
        rig.sql("OPTIMIZE shop.orders")
        for count, batch in enumerate(batches, 1):
            resumed = connection.follow("shop.orders", token=batch.token, wait=False)
            assert rows_in(batches[:count]) + rows_in(resumed) == whole
