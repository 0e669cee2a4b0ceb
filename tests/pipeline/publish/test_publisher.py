import json
import shutil
import signal
from pathlib import Path

import pytest

from tailrace.errors import ConfigError
from tailrace_pipeline.publish import sink_tables
from tailrace_sinks.feed.file import FileSink
from testbed.product import Product
from testbed.servers.base import eventually
from tests.sinks.feed.rig import assert_replays, rows, section

FILES = section("file", path="out")


def ids_in(rig, table):
    return [event["after"]["id"] for event in rig.file_events() if event["source"]["table"] == table]


@pytest.mark.parametrize(
    ("start", "expected"), [("earliest", [1, 2, 3, 4]), ("latest", [3, 4]), (2, [2, 3, 4]), (4, [4])]
)
def test_start_applies_once_and_to_the_tables_of_that_time(make_rig, start, expected):
    rig = make_rig(section("file", path="out", start=start))
    table = rig.create()
    for id_ in (1, 2):
        table.commit(insert=rows([id_]))
    rig.publish()
    for id_ in (3, 4):
        table.commit(insert=rows([id_]))
    rig.create("later").commit(insert=rows([9]))
    make_rig(section("file", path="out", start="latest")).publish()
    assert (ids_in(rig, "orders"), ids_in(rig, "later")) == (expected, [9])


def test_new_tables_that_match_are_picked_up_while_running(make_rig):
    rig = make_rig(section("file", path="out", tables=["SHOP.order*"]))
    rig.start_publishing()
    eventually(lambda: rig.sink_status()["reason"] == "no table matches SHOP.order*")
    rig.create("other").commit(insert=rows([1]))
    table = rig.create("orders_2")
    table.commit(insert=rows([2]))
    assert_replays(eventually(rig.file_events), table)


def test_a_stalled_sink_holds_up_no_other(make_rig, receiver):
    rig = make_rig(FILES, section("webhook", "hook", url=receiver.url, timeout="1h"))
    receiver.usual_answer = "stall"
    table = rig.create()
    rig.start_publishing()
    table.commit(insert=rows([1]))
    eventually(lambda: receiver.requests)
    table.commit(insert=rows([2]))
    eventually(lambda: rig.sink_status()["lag_versions"] == 0)
    lagging = rig.sink_status("hook")
    receiver.released.set()
    assert lagging["lag_versions"] >= 2
    assert ids_in(rig, "orders") == [1, 2]


def test_tables_take_turns_within_large_commits(make_rig, receiver):
    rig = make_rig(section("webhook", url=receiver.url, batch_events=10))
    tables = [rig.create(name) for name in "abcde"]
    for table, count in zip(tables, [50, 1, 50, 50, 50], strict=True):
        table.commit(insert=rows(range(count)))
    rig.publish()
    assert [event["source"]["table"] for event in receiver.accepted()].index("b") <= 10
    assert_replays(receiver.accepted(), *tables)


def test_tables_with_a_backlog_do_not_starve_another(make_rig, receiver):
    rig = make_rig(section("webhook", url=receiver.url, batch_events=7))
    tables = [rig.create(name) for name in "abcd"]
    for table in tables[:3]:
        for start in range(0, 80, 10):
            table.commit(insert=rows(range(start, start + 10)))
    tables[3].commit(insert=rows([1]))
    rig.publish()
    assert [event["source"]["table"] for event in receiver.accepted()].index("d") <= 30
    assert_replays(receiver.accepted(), *tables)


@pytest.mark.parametrize("damage", ["data file", "commit", "lost commit", "action", "log"])
def test_a_damaged_table_stops_only_itself(make_rig, damage):
    rig = make_rig(FILES)
    damaged = rig.create("a")
    sound = rig.create("b")
    for table in (damaged, sound):
        table.commit(insert=rows([1]))
    folder = Path(damaged.delta.storage.location)
    commit = folder / "_delta_log" / f"{1:020}.json"
    victim = {"data file": next(folder.glob("*.parquet")), "log": commit.parent}.get(damage, commit)
    damaged.commit(insert=rows([2]))
    victim.rename(rig.home / "backup")
    if damage == "action":
        victim.write_text(json.dumps({"cdc": {}}))
    elif damage in ("data file", "commit"):
        victim.write_bytes(b"damaged")

    (error,) = rig.catch_up()
    assert_replays(rig.file_events(), sound)
    own, of_table = rig.status()
    assert (own["state"], of_table["table"], of_table["state"]) == ("not running", "a", "blocked")
    assert of_table["reason"] == error.cause

    (rig.home / "backup").replace(victim)
    rig.publish()
    assert_replays(rig.file_events(), damaged, sound)
    assert rig.sink_status()["lag_versions"] == 0


def test_a_repaired_table_goes_on_from_inside_its_commit(make_rig, monkeypatch):
    monkeypatch.setattr(sink_tables, "BLOCKED_SECONDS", 0.1)
    monkeypatch.setattr(FileSink, "max_events", 2)
    rig = make_rig(FILES)
    table = rig.create(partition_by=("region",))
    table.commit(insert=[new for at, region in enumerate("abc") for new in rows([at, at + 10], region=region)])
    victim = Path(table.delta.storage.location, table.delta.log.commit(1).bodies("add")[-1]["path"])
    victim.rename(rig.home / "backup")
    rig.start_publishing()
    eventually(lambda: len(rig.status()) == 2 and rig.file_events())
    (rig.home / "backup").rename(victim)
    eventually(lambda: rig.sink_status()["lag_versions"] == 0)
    assert_replays(rig.file_events(), table)
    assert len(rig.status()) == 1


def test_status_shows_lag_while_nothing_runs(make_rig):
    rig = make_rig(FILES)
    table = rig.create()
    assert rig.sink_status()["state"] == "not running"
    rig.publish()
    assert (rig.sink_status()["lag_versions"], rig.sink_status()["lag_seconds"]) == (0, 0)
    table.commit(insert=rows([1]))
    table.commit(insert=rows([2]))
    (status,) = rig.status()
    assert (status["sink"], status["lag_versions"], status["lag_seconds"] > 0) == ("out", 2, True)


def test_sync_waits_for_the_daemon_and_a_second_daemon_stands_by(make_rig):
    rig = make_rig(FILES)
    table = rig.create()
    with rig.background("run", "--role", "publish") as first:
        eventually(lambda: rig.sink_status()["state"] == "streaming")
        with rig.background("run", "--role", "publish") as second:
            eventually(lambda: "standing by" in rig.log.read_text())
            table.commit(insert=rows([1]))
            rig.publish()
            assert ids_in(rig, "orders") == [1]
            first.kill()
            table.commit(insert=rows([2]))
            eventually(lambda: ids_in(rig, "orders") == [1, 2])
            second.send_signal(signal.SIGTERM)
            assert second.wait(60) == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (section("queue"), "sinks.out must have a type, one of .*file, .*kafka, .*webhook"),
        (section("file"), "sinks.out.path is required"),
        (section("file", path="x", url="x"), "sinks.out.url is not a setting"),
        (section("file", path="x", start=-1), 'sinks.out.start must be "earliest", "snapshot", "latest" or a version'),
        (section("file", path="x", tables=["orders"]), "with their database"),
        (section("webhook", url="ftp://canary"), "must be an http"),
        (section("webhook", url="http://user:canary/x"), "must be an http"),
        (section("webhook", url="http://127.0.0.1", secrte="canary"), "Did you mean secret"),
        (section("webhook", url="http://127.0.0.1", **{"headers.Key": "canary\n"}), "no line break"),
        (section("kafka"), "needs bootstrap_servers, or a"),
        (section("kafka", bootstrap_servers="127.0.0.1", topic="{schema}"), "sinks.out.topic must be made of"),
        (section("kafka", bootstrap_servers="127.0.0.1", **{"tls.ca": "x"}), "sinks.out.tls.ca is not a setting"),
        (section("kafka", **{"tls.ca_file": "x"}), "has tls or sasl but no bootstrap_servers"),
    ],
)
def test_config_errors(make_rig, text, words):
    with pytest.raises(ConfigError, match=words) as raised:
        make_rig(text)
    assert "canary" not in str(raised.value)


@pytest.mark.parametrize("regrowth", [0, 3])
def test_a_table_restored_from_a_backup_blocks_its_sink_rather_than_lose_events(make_rig, tmp_path, regrowth):
    rig = make_rig(section("file", path="out"))
    table = rig.create()
    table.commit(insert=rows([1]))
    folder = table.delta.storage.location
    shutil.copytree(folder, tmp_path / "backup")
    for id_ in (2, 3):
        table.commit(insert=rows([id_]))
    rig.publish()
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "backup", folder)
    for id_ in range(regrowth):
        table.commit(insert=rows([10 + id_]))
    (error,) = rig.catch_up()
    assert "restored from a backup" in error.cause
    assert [event["after"]["id"] for event in rig.file_events()] == [1, 2, 3]


def test_a_daemon_that_lacks_a_sinks_variable_leaves_the_sink_to_another(tmp_path, monkeypatch):
    monkeypatch.delenv("HOOK_URL", raising=False)
    product = Product(tmp_path, extra='[sinks.hook]\ntype = "webhook"\ntables = ["*"]\nurl = "${HOOK_URL}"')
    with product.background("run") as daemon:
        assert daemon.wait(120) == 2
    assert "Set the environment variable HOOK_URL" in product.log.read_text()
