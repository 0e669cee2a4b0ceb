"""Trouble blocks one table, which keeps its rows and later catches up from its own offsets."""

import random
import re
import shutil
import time

import pytest

from tailrace.config.file import load_config
from testbed.product import Product
from testbed.servers.base import eventually
from tests.connectors.debezium.topics import Mirrored, Topic

ITEMS = "[sources.shop.table.items]\n"
both_transports = pytest.mark.parametrize("product", ["local", "kafka"], indirect=True)


@both_transports
@pytest.mark.sample("local")
def test_an_undecodable_message_blocks_its_table_until_it_is_given_up(broker, topic, product):
    other = Topic(broker, topic.prefix, "other")
    topic.put(1, "a")
    topic.raw('{"id": 2}', '{"op": "c", "after": {"id": 2, "value": secret')
    topic.put(3, "c")
    other.put(1, "a")
    for _ in range(2):
        problem = product.sync()
        assert f"topic {topic.name}, partition 0, offset 1" in problem
        assert "secret" not in problem
        assert product.items() == [(1, "a")]
    assert product.rows("SELECT * FROM shop.other") == [(1, "a")]
    product.configure(ITEMS + 'skip = ["0:1"]')
    assert product.synced() == [(1, "a"), (3, "c")]


def test_a_value_that_does_not_fit_its_type_is_found_in_its_batch(topic, product):
    product.configure(ITEMS + 'columns = { value = "binary" }')
    for id_ in range(20):
        topic.put(id_, "secret!" if id_ == 13 else "AA==")
    problem = product.sync()
    assert "offset 13 cannot be applied: its column value does not hold a valid binary" in problem
    assert "secret" not in problem
    assert product.items() == [(id_, b"\0") for id_ in range(13)]


def test_values_kept_as_they_came_are_not_mixed_with_decoded_ones(topic, product):
    topic.put(1, "Dw==")
    product.synced()
    product.configure(ITEMS + 'columns = { value = "decimal(4,1)" }')
    topic.put(2, "Dw==")
    assert "no type in common" in product.sync()
    product.configure("")
    assert product.synced() == [(1, "Dw=="), (2, "Dw==")]


def test_a_missing_or_changed_key_blocks(broker, topic, product):
    Topic(broker, topic.prefix, "keyless").put(1, "a", key=())
    topic.put(1, "a")
    topic.put(1, "b", key=("id", "value"))
    retyped = Topic(broker, topic.prefix, "retyped")
    retyped.put(1.0, "a")
    retyped.put("1.0", "a")
    problem = product.sync()
    assert "message.key.columns" in problem
    assert "its column id is string without a schema, which has no type in common" in problem
    assert "offset 1 cannot be applied: its key has other columns" in problem
    assert product.items() == [(1, "a")]


@both_transports
@pytest.mark.sample("local")
def test_a_table_that_was_excluded_or_torn_down_catches_up(broker, topic, product):
    Topic(broker, topic.prefix, "other").put(1, "a")
    topic.put(1, "a")
    topic.put(1, "a")
    product.synced()
    topic.expire(before=2)
    product.configure('exclude = ["items"]')
    topic.put(2, "b")
    assert product.synced() == [(1, "a")]
    product.configure("")
    assert product.synced() == [(1, "a"), (2, "b")]
    product.run("teardown", "shop")
    topic.put(3, "c")
    assert product.synced() == [(1, "a"), (2, "b"), (3, "c")]


def test_offsets_lost_to_retention_block_until_they_are_given_up(topic, product):
    topic.put(0, "a")
    product.synced()
    for id_ in range(1, 4):
        topic.put(id_, "a")
    topic.expire(before=3)
    expected = f"{topic.name} no longer has messages that the table needs: partition 0, offsets 1 to 2"
    assert expected in product.refusal("check")
    assert expected in product.refusal("sync")
    assert [(row["state"], expected in row["reason"]) for row in product.status()[1:]] == [("blocked", True)]
    product.run("teardown", "shop")
    product.configure(ITEMS + 'skip = ["0:1"]')
    assert "offsets 2 to 2" in product.sync()
    assert product.items() == [(0, "a")]
    product.configure(ITEMS + 'skip = ["0:1-2"]')
    assert product.synced() == [(0, "a"), (3, "a")]


def test_a_topic_that_was_made_again_blocks_until_it_is_accepted(topic, product):
    topic.put(0, "old")
    product.synced()
    topic.delete()
    topic.create()
    topic.put(1, "new")
    topic.put(2, "new")
    for _ in range(2):
        problem = product.sync()
        assert f"{topic.name} was deleted and made again" in problem
        assert product.items() == [(0, "old")]
    product.configure(ITEMS + re.search(r'topic_id = ".+?"', problem)[0])
    assert product.synced() == [(0, "old"), (1, "new"), (2, "new")]


def test_a_topic_that_is_made_again_under_a_running_reader_blocks(topic, product):
    topic.put(0, "old")
    with product.background("run"):
        eventually(lambda: (0, "old") in product.items())
        topic.delete()
        topic.create()
        topic.put(1, "new")
        topic.put(2, "new")
        eventually(lambda: "shop.items is blocked" in product.log.read_text())
    assert "made again" in product.sync()
    assert product.items() == [(0, "old")]


@both_transports
@pytest.mark.sample("local")
def test_kills_lose_and_repeat_nothing(topic, product):
    topic.grow(3)
    chance = random.Random(1)
    expected = {}

    def write(count):
        for _ in range(count):
            id_ = chance.randrange(300)
            roll = chance.random()
            if roll < 0.002:
                topic.send("t", partition=id_ % 3)
                expected.clear()
            elif roll < 0.2:
                topic.send("d", {"id": id_}, partition=id_ % 3, flush=False)
                expected.pop(id_, None)
            else:
                expected[id_] = topic.clock
                topic.put(id_, topic.clock, partition=id_ % 3, flush=False)
        topic.producer.flush()

    def version():
        return product.rows("DESCRIBE HISTORY shop.items")[0][0]

    write(500)
    assert product.synced() == sorted(expected.items())
    for _ in range(2):
        goal = version() + 3
        deadline = time.monotonic() + 120
        with product.background("run"):
            while version() < goal:
                assert time.monotonic() < deadline, product.log.read_text()
                write(200)
                time.sleep(0.1)
            write(200)
    with product.background("run"):
        write(200)
        eventually(lambda: max(expected.items(), key=lambda it: it[1]) in product.rows("SELECT * FROM shop.items"))
        product.run("sync")
    assert product.items() == sorted(expected.items())
    # Values only ever rise, so an event that was applied twice would show as a step back.
    latest = {}
    for row in product.changes("shop.items").sort_by("_commit_version").to_pylist():
        if row["_change_type"] in ("insert", "update_postimage"):
            assert row["value"] >= latest.get(row["id"], 0)
            latest[row["id"]] = row["value"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ('topics = ["a"]', "needs bootstrap_servers, or a [kafka] section"),
        ('bootstrap_servers = "127.0.0.1:1"', "needs topic_prefix or topics"),
        ('topic_prefx = "a"', "Did you mean topic_prefix?"),
        ('table.items.colums = { a = "int" }', "Did you mean columns?"),
        ('table.items.skip = ["0:9-1"]', "must be a partition with an offset"),
    ],
)
def test_bad_settings_are_explained(tmp_path, options, complaint):
    assert complaint in Product(tmp_path, extra=f'[sources.shop]\ntype = "debezium"\n{options}').refusal("check")


def test_a_cluster_of_its_own_has_its_changelog_prefixin(tmp_path):
    section = '[sources.{}]\ntype = "debezium"\ntopics = ["a"]\n'.format
    own = 'bootstrap_servers = "127.0.0.1:2"\ntls = { ca_file = "ca.pem" }\n'
    own += 'sasl = { mechanism = "PLAIN", username = "reader", password = "word" }\n'
    text = '[kafka]\nbootstrap_servers = "127.0.0.1:1"\n' + section("shared") + section("own") + own
    config = load_config(Product(tmp_path, extra=text).config)
    shared, own = (source.cluster(config.kafka).client_settings() for source in config.sources.values())
    assert shared == {"bootstrap.servers": "127.0.0.1:1", "security.protocol": "PLAINTEXT"}
    assert (own["bootstrap.servers"], own["security.protocol"]) == ("127.0.0.1:2", "SASL_SSL")
    assert (own["ssl.ca.location"], own["sasl.username"]) == (str(tmp_path / "ca.pem"), "reader")


def test_check_names_unknown_types_and_absent_topics_and_makes_nothing(topic, product):
    topic.put(1, "a")
    product.run("check")
    product.configure('topics = ["no.such.thing"]')
    assert "There is no topic no.such.thing" in product.refusal("check")
    product.configure(ITEMS + 'columns = { value = "decimal(4)" }')
    assert "columns.value: decimal(4) is not a type" in product.refusal("check")
    assert not (product.home / "warehouse").exists()


def test_a_column_that_delta_cannot_hold_names_its_message(topic, product):
    topic.put(1, "a")
    topic.send("c", {"id": 2, "Value": "b"})
    assert "partition 0, offset 1" in product.sync()
    assert product.items() == [(1, "a")]


def test_a_key_that_does_not_fit_its_type_blocks_rather_than_merge_rows(broker, tmp_path, topic, product):
    topic.fields = {"id": {"type": "int64", "name": "io.debezium.time.NanoTimestamp"}, "value": {"type": "string"}}
    for id_ in (1000, 1001, 1002):
        topic.put(id_, str(id_))
    problem = product.sync()
    assert "offset 1 cannot be applied: its key column id has a value that does not fit" in problem
    assert [value for _, value in product.items()] == ["1000"]
    kind = re.search(r'the type (".+?")', problem)[1]
    anew = Mirrored(tmp_path / "anew", broker, topic.prefix, f"{ITEMS}columns = {{ id = {kind} }}")
    assert anew.synced() == [(1000, "1000"), (1001, "1001"), (1002, "1002")]


def test_a_lost_folder_blocks_its_table_and_not_the_source(topic, product):
    topic.put(1, "a")
    product.synced()
    shutil.rmtree(product.location("shop.items"))
    assert "from a backup" in product.sync()
    assert [(row["table"], row["state"]) for row in product.status()] == [(None, "not running"), ("items", "blocked")]
