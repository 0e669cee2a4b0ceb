"""Sinks with `changes = "all"`, which publish from the tables' histories."""

import contextlib
import json
import random

import pytest

from tailrace.base import failpoints
from tailrace.base.cancellation import CancelScope
from tailrace.config.file import load_config
from tailrace.delta.files import parquet
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.publish.publisher import sink_tasks
from tailrace_pipeline.runtime.run_mode import RunMode
from tailrace_pipeline.status.report import status_of
from tailrace_sinks.feed import batches
from tailrace_sinks.feed.file import FileSink
from testbed.in_process import sync
from testbed.product import Product
from testbed.relays.s3 import S3Relay
from testbed.relays.warehouse import S3Product
from testbed.servers.base import eventually
from tests.connectors.debezium.topics import Mirrored, Topic
from tests.connectors.test_log_order import timed
from tests.pipeline.publish.test_ddl import mirror_only
from tests.pipeline.publish.test_source_times import take
from tests.sinks.feed.rig import events_in, replayed, section
from tests.sinks.feed.topics import Topics

ORDERS = "CREATE TABLE orders (id INT PRIMARY KEY, n INT)"
ALL = section("file", path="out", changes="all")
HISTORY = "history = true"
on_mysql = pytest.mark.parametrize("database", ["mysql"], indirect=True)


class Killed(BaseException):
    pass


def summary(events):
    def values(row):
        return row and tuple(row.values())

    return [(event["op"], values(event["before"]), values(event["after"])) for event in events]


def count_up(database, *values):
    database.execute("BEGIN", *(f"UPDATE orders SET n = {value}" for value in values), "COMMIT")


def counted(*values):
    return [("u", (1, value - 1), (1, value)) for value in values]


def started(tmp_path, database, sinks=ALL, options=HISTORY):
    database.execute(ORDERS, "INSERT INTO orders VALUES (1, 0)")
    product = Product(tmp_path, database, source_options=options, extra=sinks)
    sync(product)
    return product


def edit(product, old, new):
    product.config.write_text(product.config.read_text().replace(old, new))


def sink_rows(product):
    return [row for row in status_of(load_config(product.config)).to_pylist() if row["sink"]]


@pytest.mark.sample("postgres")
def test_each_change_comes_in_order_with_its_transaction(database, tmp_path, receiver):
    database.execute("CREATE TABLE keyless (n INT)")
    if database.kind == "postgres":
        database.execute("ALTER TABLE keyless REPLICA IDENTITY FULL")
    hook = section("webhook", "hook", url=receiver.url, changes="all")
    product = started(tmp_path, database, ALL + hook, f'{HISTORY}\ncommit_interval = "1h"')
    (found,) = take(product)
    assert (found["op"], found["source"]["snapshot"], found["source"]["transaction"]) == ("c", True, None)
    transactions = {
        ("UPDATE orders SET n = 1", "INSERT INTO keyless VALUES (7)", "UPDATE orders SET n = 2"): [
            *(("u", (1, 0), (1, 1)), ("c", None, (7,)), ("u", (1, 1), (1, 2)))
        ],
        ("INSERT INTO orders VALUES (2, 0)", "UPDATE keyless SET n = 8", "DELETE FROM orders WHERE id = 2"): [
            *(("c", None, (2, 0)), ("d", (7,), None), ("c", None, (8,)), ("d", (2, 0), None))
        ],
        ("UPDATE orders SET id = 3",): [("d", (1, 2), None), ("c", None, (3, 2))],
        ("TRUNCATE orders",): [("d", (3, 2), None)],
    }
    periods = [timed(database, "BEGIN", *statements, "COMMIT") for statements in transactions]
    events = sorted(take(product), key=lambda event: event["source"]["sequence"])
    assert summary(events) == [change for changes in transactions.values() for change in changes]
    sources = iter(event["source"] for event in events)
    for period, changes in zip(periods, transactions.values(), strict=True):
        ((micros, _),) = {(it["ts_us"], it["transaction"]) for _, it in zip(changes, sources, strict=False)}
        assert micros in period
    recorded = product.rows("SELECT _sequence, _transaction FROM table_history('shop.orders') WHERE _op <> 'r'")
    own = [event["source"] for event in events if event["source"]["table"] == "orders"]
    assert [(source["sequence"], source["transaction"]) for source in own] == sorted(recorded)
    assert len({event["source"]["position"] for event in events}) == len(transactions)
    assert sorted(receiver.accepted()[1:], key=lambda event: event["source"]["sequence"]) == events
    for request in receiver.requests[1:]:
        sequences = [event["source"]["sequence"] for event in json.loads(request.body)]
        assert sequences == sorted(sequences)


@pytest.mark.sample("file-sink-journal-mysql")
@on_mysql
@pytest.mark.parametrize("point", ["file-sink-staged", "file-sink-journal", "sink-delivery"])
def test_each_change_comes_once_in_small_pieces_and_after_crashes(database, tmp_path, monkeypatch, point):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(batches, "MAX_BATCH_ROWS", 2)
    monkeypatch.setattr(FileSink, "max_events", 5)
    product = started(tmp_path, database)
    count_up(database, *range(1, 41))
    mirror_only(product, ALL)
    dice = random.Random(point)

    def crash(name):
        if name == point and dice.random() < 0.5:
            raise Killed

    monkeypatch.setattr(failpoints, "observer", crash)
    assert publish_until_done(product) > 1
    events = take(product)
    assert summary(events[1:]) == counted(*range(1, 41))
    assert [event["id"].rpartition(":")[2] for event in events[1:]] == [f"h{number}" for number in range(40)]


def publish_once(product):
    """Return whether the sink has caught up, rather than crashed."""
    with Warehouse(load_config(product.config)) as warehouse, contextlib.suppress(Killed):
        sink_tasks(warehouse, CancelScope(), RunMode.CATCH_UP)["out"]()
        return True
    return False


def publish_until_done(product):
    return next(attempt for attempt in range(1, 200) if publish_once(product))


@pytest.mark.sample("all-net-mysql")
@on_mysql
@pytest.mark.parametrize(("first", "then"), [("all", "net"), ("net", "all")])
def test_a_commit_is_finished_in_the_form_in_which_it_was_begun(database, tmp_path, monkeypatch, first, then):
    sinks = section("file", path="out", changes=first)
    product = started(tmp_path, database, sinks)
    database.execute("BEGIN", "INSERT INTO orders VALUES (2, 0), (3, 0)", "UPDATE orders SET n = 1", "COMMIT")
    mirror_only(product, sinks)

    def crash(name):
        if name == "sink-delivery":
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(FileSink, "max_events", 2)
        patch.setattr(failpoints, "observer", crash)
        assert not publish_once(product)
    edit(product, f'"{first}"', f'"{then}"')
    count_up(database, 2, 3)
    events = take(product)
    assert len(events) == {"all": 1 + 5 + 3, "net": 1 + 3 + 6}[first]
    assert replayed(events, ["orders"]) == {"orders": {id_: {"id": id_, "n": 3} for id_ in (1, 2, 3)}}


@pytest.mark.long
@on_mysql
def test_start_has_its_usual_rules_and_the_time_before_the_history_gives_net_changes(database, tmp_path):
    product = started(tmp_path, database, "", "history = false")
    count_up(database, 1, 2)
    sync(product)
    edit(product, "history = false", HISTORY)
    sync(product)
    count_up(database, 3, 4)
    sync(product)
    version = product.rows("SELECT max(_commit_version) FROM table_changes('shop.orders', 0)")[0][0]
    starts = {"earliest": "earliest", "snapshot": "snapshot", "latest": "latest", "number": version}
    sinks = (section("file", name, path=name, changes="all", start=start) for name, start in starts.items())
    product.config.write_text(product.config.read_text() + "".join(sinks))
    sync(product)
    count_up(database, 5, 6)
    assert {name: summary(take(product, name)) for name in starts} == {
        "earliest": [("c", None, (1, 0)), ("u", (1, 0), (1, 2)), *counted(3, 4, 5, 6)],
        "snapshot": [("c", None, (1, 4)), *counted(5, 6)],
        "latest": counted(5, 6),
        "number": counted(3, 4, 5, 6),
    }


@on_mysql
def test_unpublished_changes_count_as_lag_and_outlast_upkeep_and_schema_changes(database, tmp_path):
    product = started(tmp_path, database, options=f'{HISTORY}\nhistory_retention = "1ms"')
    take(product)
    for values in (1, 2), (3, 2):
        count_up(database, *values)
        mirror_only(product, ALL)
    assert [row["lag_versions"] for row in sink_rows(product)] == [2]
    database.execute("ALTER TABLE orders RENAME COLUMN n TO m, ADD k INT DEFAULT 9", "RENAME TABLE orders TO moved")
    database.execute("BEGIN", "UPDATE moved SET k = 8", "UPDATE moved SET k = 7", "COMMIT")
    mirror_only(product, ALL)
    product.sql("OPTIMIZE shop.moved; VACUUM shop.moved RETAIN 0 HOURS")
    events = take(product)
    assert summary(events[:4]) == [*counted(1, 2, 3), ("u", (1, 3), (1, 2))]
    assert [(event["source"]["table"], event["after"]) for event in events[3:]] == [
        ("orders", {"id": 1, "n": 2}),
        ("orders", {"id": 1, "m": 2, "k": 9}),
        *(("moved", {"id": 1, "m": 2, "k": value}) for value in (8, 7)),
    ]


@pytest.mark.long
@on_mysql
def test_a_table_without_history_is_refused_until_it_has_one(database, tmp_path):
    database.execute(ORDERS, ORDERS.replace("orders", "other"), "INSERT INTO orders VALUES (1, 0)")
    product = Product(tmp_path, database, extra=f"[sources.shop.table.orders]\n{HISTORY}\n{ALL}")
    message = product.refusal("sync")
    assert "shop.other keeps no history" in " ".join(message.split())
    assert [(row["table"], row["state"]) for row in sink_rows(product)[1:]] == [("other", "blocked")]
    assert len(events_in((tmp_path / "out").rglob("*.jsonl"))) == 1
    product.config.write_text(product.config.read_text() + f"[sources.shop.table.other]\n{HISTORY}\n")
    database.execute("BEGIN", "INSERT INTO other VALUES (5, 0)", "DELETE FROM other", "COMMIT")
    assert summary(take(product)[1:]) == [("c", None, (5, 0)), ("d", (5, 0), None)]

    edit(product, f"other]\n{HISTORY}", "other]\nhistory = false")
    assert "shop.other keeps no history" in " ".join(product.refusal("sync").split())


def test_a_managed_table_is_refused(tmp_path):
    product = Product(tmp_path, extra=ALL)
    product.sql("CREATE DATABASE shop; CREATE TABLE shop.t AS SELECT 1 AS id")
    assert "Only a source's tables can keep one" in " ".join(product.refusal("sync").split())


@pytest.mark.sample("postgres")
def test_kafka_gets_debeziums_events_and_tombstones_in_order(database, broker, tmp_path):
    topics = Topics(broker)
    product = started(tmp_path, database, topics.sink(changes="all", format="debezium", partitions=1))
    statements = ["INSERT INTO orders VALUES (2, 0)", "UPDATE orders SET n = 1", "DELETE FROM orders WHERE id = 2"]
    period = timed(database, "BEGIN", *statements, "UPDATE orders SET n = 2", "COMMIT")
    sync(product)
    messages = [[part and json.loads(part) for part in (it.key(), it.value())] for it in topics.messages()]
    messages = [[part and part.get("payload", part) for part in message] for message in messages]
    found = [(key["id"], event and event["op"]) for key, event in messages]
    assert [*found[:2], *sorted(found[2:4]), *found[4:]] == [
        *((1, "r"), (2, "c"), (1, "u"), (2, "u"), (2, "d"), (2, None), (1, "u"))
    ]
    events = [event for _, event in messages[1:] if event]
    assert summary(events[-2:]) == [("d", (2, 1), None), *counted(2)]
    assert all(event["source"]["ts_us"] in period for event in events)
    assert len({event["source"]["position"] for event in events} | {None}) == 2
    sequences = [event["source"]["history_sequence"] for event in events]
    assert sequences == sorted(set(sequences))


@pytest.mark.long
@pytest.mark.parametrize("through_kafka", [False, True])
def test_random_writes_during_a_chunked_snapshot_replay_to_the_table(database, broker, tmp_path, through_kafka):
    """The long notes are TOAST values, which Postgres leaves out of most updates."""
    dice = random.Random(3)
    database.execute("CREATE TABLE orders (id INT PRIMARY KEY, n INT, note TEXT)")

    def insert(id_):
        return f"INSERT INTO orders VALUES ({id_}, 0, '{dice.randbytes(dice.choice([2, 3000])).hex()}')"

    def write(first_id):
        statements = []
        for id_ in range(first_id, first_id + 20):
            some = f"id % 7 = {dice.randrange(7)}"
            others = [
                f"UPDATE orders SET n = n + 1 WHERE {some}",
                f"DELETE FROM orders WHERE id = {dice.randrange(id_)}",
            ]
            statements += insert(id_), dice.choice(others)
        database.execute("BEGIN", *statements, "COMMIT")

    database.execute(*map(insert, range(60)))
    kafka = f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "t{Topics(broker).prefix}"\n'
    options = f'{HISTORY}\nsnapshot_chunk_rows = 5\ncommit_interval = "100ms"'
    product = Product(tmp_path, database, source_options=options, extra=ALL + (kafka if through_kafka else ""))
    with product.background("run"):
        eventually(lambda: product.states().get("orders") in ("snapshotting", "streaming"), 120)
        for first_id in range(100, 300, 20):
            write(first_id)
        product.run("sync")
        write(300)
        product.run("sync")
    events = take(product)
    assert replayed(events, ["orders"])["orders"] == {row["id"]: row for row in product.table("orders").to_pylist()}
    product.assert_mirrors(database)
    last = [event for event in events if event["source"]["transaction"] == events[-1]["source"]["position"]]
    assert [event["after"]["id"] for event in last if event["op"] == "c"] == list(range(300, 320))


@pytest.mark.long
@on_mysql
def test_on_s3_the_historys_files_are_fetched_in_place_of_the_change_files(database, servers, bucket, tmp_path):
    database.execute(ORDERS, ORDERS.replace("orders", "other"), "INSERT INTO orders VALUES (1, 0)")
    with servers("postgres").database() as catalog, S3Relay(servers("s3").port) as relay:
        product = S3Product(tmp_path, database, bucket, relay, catalog, source_options=HISTORY, extra=ALL)
        take(product)
        count_up(database, 1, 2)
        database.execute("INSERT INTO other VALUES (1, 0)")
        mirror_only(product, ALL)
        relay.take()
        product.run("sync")
        files = [request.key for request in relay.take().requests if request.key.endswith(".parquet")]
        assert ["/_tailrace/history/" in path for path in files] == [True, True]
        assert summary(take(product)) == [*counted(1, 2), ("c", None, (1, 0))]


def test_a_debezium_topics_events_keep_their_own_times(broker, tmp_path):
    topic = Topic(broker)
    product = Mirrored(tmp_path, broker, topic.prefix, f"{HISTORY}\n{ALL}")
    for op, n in ("r", 0), ("u", 1), ("u", 2), ("d", 2), ("c", 3):
        event = {
            "op": op,
            "before" if op == "d" else "after": {"id": 1, "n": n},
            "source": {"ts_ms": 50 + n, "txId": 9},
        }
        topic.raw('{"id": 1}', json.dumps(event))
    events = take(product)
    assert summary(events) == [("c", None, (1, 0)), *counted(1, 2), ("d", (1, 2), None), ("c", None, (1, 3))]
    found = [tuple(map(event["source"].get, ("ts_ms", "transaction", "snapshot"))) for event in events]
    assert found == [(50, None, True), *((ms, "9", False) for ms in (51, 52, 52, 53))]
