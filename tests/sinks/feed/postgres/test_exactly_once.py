"""Crashes, lost answers, rivals and backups. The tables have no key, so a repeated row would show."""

import contextlib
import re
import shutil
import subprocess

import pytest

from tailrace.base import failpoints
from tailrace.base.cancellation import CancelScope
from tailrace_pipeline.operations.recovery import recover
from tailrace_pipeline.publish.copies.worker import CopyWorker
from tailrace_sinks.feed.postgres import session
from testbed.chaos.link import Link, LostAnswer
from testbed.servers.base import eventually
from tests.sinks.feed.rig import VACUUM, rows


def journal(rig, count=7):
    table = rig.create(key=())
    table.commit(insert=rows(range(count)))
    return table


def on_each(monkeypatch, point, act):
    monkeypatch.setattr(failpoints, "observer", lambda name: name == point and act())


@contextlib.contextmanager
def linked(make_rig, target):
    with contextlib.closing(Link(target.server.port)) as link:
        yield (
            link,
            make_rig(url=target.writer_url.replace(f":{link.target_port}/", f":{link.port}/") + "?sslmode=disable"),
        )


@pytest.mark.parametrize("point", ["postgres-sink-rows", "postgres-sink-commit"])
def test_a_crash_repeats_nothing(rig, small_pieces, point):
    table = journal(rig, 11)
    rig.publish_until(point, 3)
    table.commit(insert=rows([20]), update=rows([7], note="later"), delete=[0, 10])
    rig.sql(VACUUM)
    assert rig.copy() == []
    table.commit(insert=rows(range(30, 37)))
    rig.publish_until(point)
    assert rig.target.execute("SELECT count(*) FROM shop.orders")[0][0] in (10, 17)
    assert rig.copy() == []


def test_a_commit_whose_answer_is_lost_counts_once(make_rig, target, small_pieces, monkeypatch):
    with linked(make_rig, target) as (link, rig):
        table = journal(rig)
        losses = []

        def lose_the_answer():
            link.to_lose = LostAnswer(re.compile(rb"COMMIT\0"))
            losses.append(link.to_lose)

        on_each(monkeypatch, "postgres-sink-rows", lose_the_answer)
        rig.copy()
        table.commit(insert=rows([8]), delete=[1])
        assert rig.copy() == []
        assert (len(losses), link.to_lose) == (4, None)


def test_a_silent_server_is_given_up(make_rig, target, monkeypatch, caplog):
    with linked(make_rig, target) as (link, rig), contextlib.ExitStack() as stall:
        journal(rig)
        rig.copy()
        rig.create("other", key=()).commit(insert=rows([1]))

        def fall_silent():
            monkeypatch.setattr(failpoints, "observer", None)
            patch = stall.enter_context(monkeypatch.context())
            patch.setattr(session, "SILENCE_SECONDS", 0.3)
            patch.setattr(session.Session, "_is_at_work", lambda _: False)
            stall.enter_context(link.stalled())

        on_each(monkeypatch, "postgres-sink-rows", fall_silent)
        rig.start_publishing()
        eventually(lambda: "has not answered" in caplog.text)
        stall.close()
        eventually(lambda: rig.sink_status()["lag_versions"] == 0)
        rig.assert_copied()


@pytest.mark.parametrize("point", ["postgres-sink-rows", "postgres-sink-commit"])
def test_a_publisher_that_wakes_after_another_has_taken_over_repeats_nothing(rig, small_pieces, monkeypatch, point):
    table = journal(rig, 11)
    goals = {table.entry.id: table.delta.log.versions().stop}
    seen = []

    def freeze():
        seen.append(point)
        if len(seen) == 2:
            CopyWorker(rig.warehouse, "out", CancelScope(), goals).run()
            rig.assert_copied()

    on_each(monkeypatch, point, freeze)
    assert rig.copy() == []
    assert len(seen) > 2


@pytest.mark.sample("True")
@pytest.mark.parametrize("is_vacuumed", [False, True])
def test_a_target_that_was_restored_from_a_dump_catches_up(make_rig, rig, servers, is_vacuumed):
    table = journal(rig)
    rig.copy()
    server = rig.target.server
    dump = subprocess.run([server.bin / "pg_dump", "-Fc", rig.target.url], check=True, capture_output=True).stdout
    table.commit(insert=rows([8]), delete=[1])
    table.commit(insert=rows([9]))
    rig.create("later").commit(insert=rows([1]))
    rig.copy()
    if is_vacuumed:
        rig.sql(VACUUM)
    with server.database() as restored:
        subprocess.run([server.bin / "pg_restore", "-d", restored.url], input=dump, check=True)
        restored.writer_url = restored.url
        reasons = make_rig(target=restored).copy()
    assert reasons == (["the changes of version 2 can no longer be read"] if is_vacuumed else [])


def test_a_running_sink_makes_an_idle_copy_again_that_someone_dropped(rig, impatient):
    journal(rig)
    rig.start_publishing()
    for statement in ("DROP TABLE shop.orders", "DROP SCHEMA shop, _tailrace_out CASCADE", "SELECT"):
        eventually(lambda: rig.assert_copied() or True)
        rig.target.execute(statement)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("DELETE FROM shop.orders", "its copy lacks a row"),
        ("INSERT INTO shop.orders VALUES (2)", "a new row clashes with one in its copy"),
    ],
)
def test_a_copy_that_someone_wrote_to_is_loaded_again(rig, damage, reason):
    table = rig.create()
    table.commit(insert=rows([0, 1]))
    rig.copy()
    rig.target.execute(damage)
    table.commit(insert=rows([2]), delete=[1])
    assert rig.copy() == [reason]


def test_a_warehouse_that_was_restored_or_lost_its_catalog_is_copied_as_it_is(make_rig, rig, tmp_path):
    table = journal(rig)
    rig.copy()
    folder = tmp_path / "warehouse" / table.entry.folder
    shutil.copytree(folder, tmp_path / "backup")
    table.commit(insert=rows([8]))
    rig.copy()
    rig.close()
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "backup", folder)
    for file in (tmp_path / "warehouse/_tailrace").glob("catalog.sqlite*"):
        file.unlink()
    recover(rig.warehouse.config)
    assert make_rig().copy() == ["the table was restored from a backup"]
