"""What each kind of sink gets for an erased row."""

import json

import pytest

from testbed.in_process import sync
from testbed.leaks.search import places_of
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.erasure.rig import ERASE, HISTORY, LIFE, create, events, file_sink, live, notes_of, on_postgres
from tests.sinks.feed.receiver import Receiver
from tests.sinks.feed.rig import section
from tests.sinks.feed.topics import Topics


def steer(product, verb, *sinks):
    for name in sinks:
        product.run(verb, name)


def of_row_7(sent):
    return [(it["op"], it["before"], it["after"]) for it in sent if (it["before"] or it["after"])["id"] == 7]


def of_others(sent):
    return [(it["op"], it["before"], it["after"]) for it in sent if (it["before"] or it["after"])["id"] != 7]


@on_postgres
def test_lagging_sinks_get_the_other_changes_and_only_the_key(database, tmp_path):
    sinks = {"net": "net", "every": "all", "early": "net", "current": "net", "all_current": "all"}
    extra = "".join(file_sink(name, changes) for name, changes in sinks.items())
    product = Product(tmp_path / "home", database, source_options=HISTORY, extra=extra)
    create(product, database)
    live(product, database, ["INSERT INTO t VALUES (9, 'first')"])
    steer(product, "pause", "early")
    live(product, database, LIFE[:1])
    steer(product, "pause", "net", "every")
    # The key comes and goes once more, within one commit.
    database.execute(*LIFE[1:], "INSERT INTO t VALUES (7, 'zed-secret-3')", "DELETE FROM t WHERE id = 7")
    sync(product)
    (answer,) = product.sql(ERASE).to_pylist()
    assert answer["sinks"] == ["all_current", "current", "every", "net"]
    assert "until these sinks have published the deletes: early, every, net." in answer["notes"]
    steer(product, "resume", "net", "every", "early")
    sync(product)

    def numbered(name):
        return [(it["id"], *of_others([it])) for it in events(tmp_path / name) if of_others([it])]

    insert_and_delete = [("c", None, {"id": 7, "email": "zed-secret-1"}), ("d", {"id": 7, "email": None}, None)]
    assert [of_row_7(events(tmp_path / name)) for name in ("net", "every", "early")] == [*[insert_and_delete] * 2, []]
    assert numbered("net") == numbered("early") == numbered("current")
    assert numbered("every") == numbered("all_current")
    assert not list((product.location("shop.t") / "_tailrace/erasure").iterdir())


@pytest.mark.long
@on_postgres
@pytest.mark.parametrize("changes", ["net", "all"])
def test_kafka_and_webhooks(database, broker, tmp_path, changes):
    own, debezium = Topics(broker), Topics(broker)
    with Receiver() as receiver:
        sinks = own.sink(name="own", changes=changes, partitions=1)
        sinks += debezium.sink(name="debezium", format="debezium", changes=changes, partitions=1)
        sinks += section("webhook", "hook", url=receiver.url, changes=changes)
        product = Product(tmp_path, database, source_options=HISTORY, extra=sinks)
        live(product, database, ["CREATE TABLE t (id INT PRIMARY KEY, email TEXT NOT NULL)", LIFE[0]])
        steer(product, "pause", "own", "debezium", "hook")
        live(product, database, LIFE[1:])
        assert product.sql(ERASE)["sinks"].to_pylist() == [["debezium", "hook", "own"]]
        steer(product, "resume", "own", "debezium", "hook")
        sync(product)
    for sent in (own.events(), [it.get("payload", it) for it in debezium.events()], receiver.accepted()):
        assert of_row_7(sent)[1:] == [("d", {"id": 7, "email": None}, None)]
        assert sorted(op for op, *_ in of_others(sent)) == ["c", "c", "d", "u", "u"]
    tombstones = [json.loads(it.key()) for it in debezium.messages() if it.value() is None]
    assert sorted(it.get("payload", it)["id"] for it in tombstones) == [1, 7]


@pytest.mark.long
@on_postgres
def test_a_delivery_that_is_being_retried_loses_the_row(database, tmp_path):
    with Receiver() as receiver:
        product = Product(tmp_path, database, source_options=HISTORY, extra=section("webhook", url=receiver.url))
        create(product, database)
        receiver.usual_answer = 503
        with product.background("run"):
            for statement in LIFE:
                database.execute(statement)
                eventually(lambda: product.assert_mirrors(database, feeds=False))
            eventually(lambda: any(b"zed-secret" in request.body for request in receiver.requests))
            product.sql(ERASE)
            receiver.usual_answer = lambda body: 503 if b"zed-secret" in body else 200
            eventually(lambda: len(of_others(receiver.accepted())) == 5)
    assert of_row_7(receiver.accepted()) == [("d", {"id": 7, "email": None}, None)]


@pytest.mark.long
@on_postgres
def test_an_outbox_leaves_out_the_message(database, broker, tmp_path):
    topics = Topics(broker)
    sink = section("kafka", bootstrap_servers=broker.address, topic=f"{topics.prefix}.{{aggregatetype}}", outbox=True)
    product = Product(tmp_path, database, source_options=HISTORY, extra=f"{sink}partitions = 1\n")
    live(product, database, ["CREATE TABLE t (id INT PRIMARY KEY, aggregatetype TEXT, aggregateid TEXT, payload TEXT)"])
    steer(product, "pause", "out")
    rows = "(1, 'a', 'ann', 'first'), (7, 'a', 'zed', 'zed-secret'), (8, 'a', 'bob', 'last')"
    live(product, database, [f"BEGIN; INSERT INTO t VALUES {rows}; DELETE FROM t; COMMIT"])
    assert "No sink had received them" in notes_of(product, "ERASE FROM shop.t WHERE aggregateid = 'zed'")
    steer(product, "resume", "out")
    sync(product)
    assert [message.value() for message in topics.messages()] == [b"first", b"last"]
    assert places_of(product, "zed-secret") == []


@pytest.mark.long
@on_postgres
def test_a_kept_table_sends_the_delete_of_a_live_row(database, tmp_path):
    product = Product(
        tmp_path / "home", database, source_options=f'{HISTORY}\non_drop = "keep"', extra=file_sink("out")
    )
    create(product, database)
    live(product, database, [*LIFE[:2], "DROP TABLE t"])
    with product.background("run", "--role", "publish"):
        product.sql(ERASE)
        eventually(lambda: of_row_7(events(tmp_path / "out"))[2:] == [("d", {"id": 7, "email": None}, None)])
    assert places_of(product, "zed-secret") == []


@pytest.mark.long
@on_postgres
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_lagging_copy_ends_without_the_row(database, servers, tmp_path, key):
    with servers("postgres").database() as target:
        sinks = f'[sinks.copy]\ntype = "postgres"\nurl = "{target.url}"\ntables = ["shop.*"]\n{file_sink("out", "all")}'
        product = Product(tmp_path / "home", database, source_options=HISTORY, extra=sinks)
        database.execute(f"CREATE TABLE t (id INT {key}, email VARCHAR(40))", "ALTER TABLE t REPLICA IDENTITY FULL")
        live(product, database, LIFE[:1])
        steer(product, "pause", "copy", "out")
        live(product, database, LIFE[1:])
        (answer,) = product.sql("ERASE FROM shop.t WHERE id = 7").to_pylist()
        assert answer["sinks"] == ["copy", "out"]
        assert ("get no delete for them: out." in answer["notes"]) == (not key)
        steer(product, "resume", "copy", "out")
        sync(product)
        assert list(target.execute("SELECT * FROM shop.t")) == [(8, "changed")]
    assert len(of_row_7(events(tmp_path / "out"))) == (2 if key else 1)
    assert places_of(product, "zed-secret") == []
    product.assert_mirrors(database)


def test_a_sink_of_a_table_without_a_key_gets_only_the_versions_that_stay(tmp_path):
    product = Product(tmp_path / "home", extra=file_sink("out"))
    product.sql("CREATE DATABASE shop; CREATE TABLE shop.t (id INT, email STRING)")
    product.sql("INSERT INTO shop.t VALUES (7, 'zed-secret-1'), (8, 'bob'), (9, 'kim')")
    sync(product)
    product.sql("UPDATE shop.t SET email = CASE id WHEN 9 THEN 'zed-secret-1' ELSE 'changed' END")
    (answer,) = product.sql(ERASE).to_pylist()
    assert answer["sinks"] == ["out"]
    assert "get no delete for them: out." in answer["notes"]
    sync(product)
    sent = events(tmp_path / "out")[3:]
    assert sorted(tuple(it["before"].values()) for it in sent if it["before"]) == [(8, "bob"), (9, "kim")]
    assert sorted(tuple(it["after"].values()) for it in sent if it["after"]) == [(7, "changed"), (8, "changed")]
    assert places_of(product, "zed-secret") == []
