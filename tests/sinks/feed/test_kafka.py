import contextlib
import json
import random
import shutil
import signal

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tailrace.catalog.sink_progress import SinkProgress
from tailrace.errors import KafkaUnreachable
from tailrace_pipeline.publish import sink_tables
from tailrace_pipeline.publish.publisher import sink_problems
from tailrace_pipeline.publish.sink_worker import open_sink
from tailrace_sinks.feed.kafka import KafkaSink
from tailrace_sinks.feed.topic_names import legal_part
from testbed.relays.kafka import KafkaRelay
from testbed.servers.base import eventually
from tests.sinks.feed.rig import assert_replays, row, rows, section
from tests.sinks.feed.topics import Topics


@pytest.fixture
def topics(broker):
    return Topics(broker)


def java_partition(key, partitions):
    """MurmurHash2 with the seed of Kafka's Java client."""
    factor = 0x5BD1E995
    mask = 2**32 - 1
    whole = len(key) // 4 * 4
    state = 0x9747B28C ^ len(key)
    for at in range(0, whole, 4):
        word = int.from_bytes(key[at : at + 4], "little") * factor & mask
        state = (state * factor ^ (word ^ word >> 24) * factor) & mask
    if key[whole:]:
        state = (state ^ int.from_bytes(key[whole:], "little")) * factor & mask
    state = (state ^ state >> 13) * factor & mask
    return ((state ^ state >> 15) & 0x7FFFFFFF) % partitions


def test_keys_partitions_and_tombstones(make_rig, topics):
    rig = make_rig(topics.sink(partitions=3, tombstones=True))
    keyed = rig.create()
    keyless = rig.create("no key", key=())
    for table in (keyed, keyless):
        table.commit(insert=rows(range(200)))
        table.commit(update=rows(range(50), note="changed"), delete=[77])
    rig.publish()
    rig.publish()
    messages = topics.messages()
    assert_replays(topics.events(), keyed, keyless)
    with_key = [message for message in messages if message.topic() == topics.orders]
    assert {message.partition() for message in with_key} == {0, 1, 2}
    assert all(message.partition() == java_partition(message.key(), 3) for message in with_key)
    history = [message.value() for message in with_key if message.key() == b'{"id":77}']
    assert [value and json.loads(value)["op"] for value in history] == ["c", "d", None]
    others = {(m.topic(), m.partition(), m.key(), bool(m.value())) for m in messages if m.topic() != topics.orders}
    assert others == {(f"{topics.prefix}.shop.{legal_part('no key')}", 0, None, True)}


def test_no_event_is_lost_if_a_new_partition_turns_the_first_batch_away(make_rig, broker, topics):
    with KafkaRelay(broker.port, topics.orders) as relay:
        rig = make_rig(section("kafka", bootstrap_servers=relay.address, topic=topics.orders))
        table = rig.create()
        table.commit(insert=rows(range(5), note="x" * 500_000))  # One event fills a batch.
        rig.publish()
    assert relay.has_turned_away
    assert [event["after"]["id"] for event in topics.events()] == list(range(5))


def test_it_uses_the_shared_cluster_and_keeps_its_progress_compacted(make_rig, topics):
    shared = f'[kafka]\nbootstrap_servers = "{topics.address}"\ntopic_prefix = "own{topics.prefix}"\ntransport = false'
    rig = make_rig(shared, section("kafka", topic=topics.prefix))
    table = rig.create()
    table.commit(insert=rows([1, 2]))
    table.commit(delete=[1])
    assert list(sink_problems(rig.warehouse.config)) == []
    assert not [name for name in topics.admin.list_topics(timeout=30).topics if topics.prefix in name]
    rig.run("sync")
    assert [json.loads(message.value())["op"] for message in topics.messages()] == ["c", "c", "d"]
    resource = ConfigResource("topic", f"own{topics.prefix}.sink.out.{rig.warehouse.id[:12]}")
    assert topics.admin.describe_configs([resource])[resource].result()["cleanup.policy"].value == "compact"


def test_a_delivery_that_fails_before_its_commit_is_aborted(make_rig, topics, monkeypatch):
    rig = make_rig(topics.sink())
    transaction = KafkaSink._transaction
    failures = [KafkaUnreachable("It timed out.")]

    @contextlib.contextmanager
    def failing_once(sink, content):
        with transaction(sink, content):
            yield
            if content and failures:
                sink._producer.flush()
                raise failures.pop()

    monkeypatch.setattr(KafkaSink, "_transaction", failing_once)
    monkeypatch.setattr(KafkaSink, "max_events", 30)
    table = rig.create()
    table.commit(insert=rows(range(100)))
    rig.publish()
    assert_replays(topics.events(), table)
    assert len(topics.messages("read_uncommitted")) == 130


def test_a_second_publisher_fences_the_first(make_rig, topics, tmp_path):
    first = make_rig(topics.sink(), home=tmp_path / "first")
    table = first.create()
    table.commit(insert=rows([1]))
    with first.background("run", "--role", "publish") as daemon:
        eventually(lambda: first.sink_status()["lag_versions"] == 0)
        daemon.send_signal(signal.SIGSTOP)
        table.commit(insert=rows([2]))
        # A copy stands for a machine that does not see the first one's lock.
        shutil.copytree(first.home, tmp_path / "second")
        make_rig(topics.sink(), home=tmp_path / "second").publish()
        daemon.send_signal(signal.SIGCONT)
        assert daemon.wait(60) == 1
    assert "Another process has taken over" in first.log.read_text()
    assert_replays(topics.events(), table)


def test_the_holder_of_the_lease_outlasts_a_fencing_by_its_last_holder(make_rig, topics, monkeypatch):
    rig = make_rig(topics.sink())
    monkeypatch.setattr(rig.warehouse.catalog.database, "can_lose_locks", True)
    table = rig.create()
    table.commit(insert=rows([1]))
    rig.start_publishing()
    eventually(lambda: rig.sink_status()["lag_versions"] == 0)
    with contextlib.closing(open_sink(rig.warehouse, "out")) as stale:
        stale.progress()
    table.commit(insert=rows([2]))
    eventually(lambda: rig.sink_status()["lag_versions"] == 0)
    assert_replays(topics.events(), table)


def test_an_event_over_the_limit_blocks_its_table_until_the_limit_is_raised(make_rig, topics, monkeypatch):
    monkeypatch.setattr(sink_tables, "BLOCKED_SECONDS", 0.2)
    rig = make_rig(topics.sink())
    chance = random.Random(0)
    topics.create(topics.orders, **{"max.message.bytes": "50000"})
    table = rig.create()
    other = rig.create("other")
    table.commit(insert=[row(id_, note=chance.randbytes(200).hex()) for id_ in range(1000)])
    rig.publish()
    table.commit(insert=[row(-1), row(-2, note=chance.randbytes(1_000_000).hex()), row(-3)])
    other.commit(insert=rows([1]))
    (error,) = rig.catch_up()
    assert "Version 2 of shop.orders has an event of 2,000," in error.cause
    assert (rig.sink_status()["state"] == "blocked", len(topics.events())) == (False, 1002)

    rig.start_publishing()
    other.commit(insert=rows([2]))
    eventually(lambda: len(topics.events()) == 1003)
    (limit,) = (word for word in error.remedy.split() if word.isdecimal())
    change = ConfigEntry("max.message.bytes", limit, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topics.orders, incremental_configs=[change])
    topics.admin.incremental_alter_configs([resource])[resource].result()
    eventually(lambda: rig.sink_status()["lag_versions"] == 0)
    assert_replays(topics.events(), table, other)


def test_large_rows_fit_a_new_topic_and_one_with_the_brokers_limit(make_rig, topics):
    rig = make_rig(topics.sink())
    chance = random.Random(0)
    topics.create(topics.orders)  # As the first release made them.
    tables = [rig.create(), rig.create("new")]
    for table in tables:
        table.commit(insert=[row(1, note=chance.randbytes(320_000).hex())])
        table.commit(update=[row(1, note=chance.randbytes(2_000_000).hex())])
    rig.publish()
    assert_replays(topics.events(), *tables)


def test_a_topic_that_refuses_a_table_blocks_no_other(make_rig, topics):
    rig = make_rig(topics.sink())
    topics.create(topics.orders, **{"cleanup.policy": "compact"})
    topics.create(f"{topics.prefix}_shop_twin")  # Kafka takes it for the same name as with dots.
    keyless = rig.create(key=())
    twin = rig.create("twin")
    sound = rig.create("sound")
    for table in (keyless, twin, sound):
        table.commit(insert=rows([1, 2]))
    assert rig.catch_up()
    assert_replays(topics.events(), sound)
    faults = SinkProgress(rig.warehouse.catalog, "out").read().table_faults
    assert "not compacted" in faults[keyless.entry.id].remedy
    assert "collides" in faults[twin.entry.id].reason


def test_exactly_once_when_the_publisher_and_the_broker_are_killed(make_rig, topics, broker):
    rig = make_rig(topics.sink(partitions=3))
    chance = random.Random(1)
    table = rig.create(partition_by=("region",))
    bulk = rig.create("bulk")
    progress = SinkProgress(rig.warehouse.catalog, "out")

    def write_until_published():
        earlier = progress.read().positions.get(table.entry.id) or (0, 0)
        table.change_at_random(chance)
        eventually(lambda: (progress.read().positions.get(table.entry.id) or (0, 0)) > earlier, seconds=120)

    def keep_it_busy():
        bulk.commit(insert=rows(range(len(bulk.rows), len(bulk.rows) + 30_000)))
        for _ in range(chance.randint(1, 3)):
            table.change_at_random(chance)

    for kills_broker in (False, False, True, False):
        with rig.background("run", "--role", "publish") as daemon:
            write_until_published()
            keep_it_busy()
            if kills_broker:
                broker.crash()
                try:
                    keep_it_busy()
                finally:
                    broker.start()
                eventually(lambda: rig.sink_status()["lag_versions"] == 0, seconds=120)
                keep_it_busy()
            assert daemon.poll() is None, rig.log.read_text()
    rig.run("sync")
    assert_replays(topics.events(), table, bulk)


def test_topic_names_are_legal_and_distinct():
    names = ["a b", "a_b", "a.b", "a/b", "ä_b", "ö_b", "..", "x" * 300, "x" * 301, legal_part("a b")]
    parts = [legal_part(name) for name in names]
    assert len(set(parts)) == len(names)
    assert parts[1] == "a_b"
    assert all(part.isascii() and part.replace("-", "_").isidentifier() and len(part) <= 100 for part in parts)
