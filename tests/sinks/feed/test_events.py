import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.delta.cdf.cursor import FeedCursor
from tailrace.delta.files import parquet, writer
from tailrace.delta.write.merge import Merge
from tailrace.delta.write.transaction import Transaction
from tailrace_sinks.feed import batches, images, json_events
from tailrace_sinks.feed.file import FileSink
from tests.sinks.feed.rig import SCHEMA, assert_replays, row, rows, section

NO_STAMP = dict.fromkeys(("ts_ms", "ts_us", "position", "transaction", "sequence")) | {"snapshot": False}
"""The rig's commits are like those of release 0.1.0."""


@pytest.fixture
def rig(make_rig):
    return make_rig(section("file", path="out"))


def changes(found):
    return [(event["op"], event["before"], event["after"]) for event in found]


def slices(table, version, passed=0):
    return batches.batches_of(table.entry, FeedCursor(table.delta, version).advance(), passed)


def test_the_envelope(rig):
    table = rig.create('odd "name"')
    table.commit(insert=rows([1, 2]))
    table.commit(insert=[row(3)], update=[row(2, note="changed")], delete=[1])
    rig.publish()
    found = rig.file_events()
    assert changes(found[2:]) == [("d", row(1), None), ("u", row(2), row(2, note="changed")), ("c", None, row(3))]
    assert found[3] == {
        "id": f"{table.entry.id}:2:{table.delta.log.commit(2).timestamp}:1",
        "op": "u",
        "before": row(2),
        "after": row(2, note="changed"),
        "source": {"db": "shop", "table": 'odd "name"', "version": 2} | NO_STAMP,
        "ts_ms": table.delta.log.commit(2).timestamp,
    }


def test_values(rig):
    moment = datetime(2024, 5, 1, 12, 0, 0, 5)
    values = {
        "id": (2**63 - 1, 2**63 - 1),
        "price": (Decimal("0.00000010"), "0.00000010"),
        "day": (date(1, 1, 1), "0001-01-01"),
        "local": (moment, "2024-05-01T12:00:00.000005"),
        "instant": (moment.replace(tzinfo=UTC), "2024-05-01T12:00:00.000005Z"),
        "bytes": (b"\xff\0", "/wA="),
        "odd text": ('"\n\\\0😀', '"\n\\\0😀'),
        "ratio": (float("nan"), "NaN"),
        "list": ([1, None], [1, None]),
    }
    content = pa.table({name: [given] for name, (given, _) in values.items()})
    rig.create(schema=content.schema).replace(content)
    rig.publish()
    assert rig.file_events()[0]["after"] == {name: expected for name, (_, expected) in values.items()}


def test_rows_that_swap_partitions_are_paired_by_key(rig):
    table = rig.create(partition_by=("region",))
    table.commit(insert=[row(1, "north"), row(2, "south")])
    table.commit(update=[row(1, "south"), row(2, "north")])
    rig.publish()
    assert [event["op"] for event in rig.file_events()] == ["c", "c", "u", "u"]
    assert_replays(rig.file_events(), table)


def test_an_update_of_the_key_is_a_delete_and_an_insert(rig):
    table = rig.create(key=("note",))
    table.commit(insert=[row(1, note="a")])
    table.commit(update=[row(1, note="b")])
    rig.publish()
    assert changes(rig.file_events()[1:]) == [("d", row(1, note="a"), None), ("c", None, row(1, note="b"))]


def test_each_version_has_its_own_columns_and_key(rig):
    table = rig.create()
    table.commit(insert=rows([1, 2]))
    wider = row(2) | {"size": 5}
    table.commit(update=[wider], delete=[1], schema=SCHEMA.append(pa.field("size", pa.int32())))
    table.replace(pa.table({"id": ["two"], "size": [0.5]}), key=("size",))
    rig.publish()
    assert changes(rig.file_events()) == [
        ("c", None, row(1)),
        ("c", None, row(2)),
        ("d", row(1), None),
        ("u", row(2), wider),
        ("d", wider, None),
        ("c", None, {"id": "two", "size": 0.5}),
    ]
    assert [json_events.keys(part).to_pylist() for part in slices(table, 3)] == [['{"id":2}'], ['{"size":0.5}']]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("partition_by", [(), ("region",)], ids=["whole", "partitioned"])
@pytest.mark.parametrize("key", [("id",), ()], ids=["keyed", "keyless"])
@pytest.mark.sample("keyed-whole-0", "keyed-partitioned-0", "keyless-whole-0", "keyless-partitioned-0")
def test_events_replay_and_do_not_depend_on_batch_sizes(make_rig, monkeypatch, seed, partition_by, key):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 300)
    monkeypatch.setattr(writer, "FILE_BYTES", 1500)
    rig = make_rig(section("file", path="out"))
    chance = random.Random(seed)
    table = rig.create(key=key, partition_by=partition_by)
    for _ in range(12):
        table.change_at_random(chance)
        rig.publish()
        if found := rig.file_events():
            assert_replays(found, table)
    assert {event["op"] for event in found} == (set("cd") if partition_by and not key else set("cud"))

    monkeypatch.setattr(images, "CHUNK_BYTES", chance.choice([1, 700]))
    monkeypatch.setattr(images, "KEPT_BYTES", 0)
    monkeypatch.setattr(batches, "MAX_BATCH_ROWS", 5)
    monkeypatch.setattr(FileSink, "max_events", 13)
    make_rig(section("file", "other", path="other")).publish()
    assert rig.file_events("other") == found


def test_a_commit_can_be_resumed_at_every_event(rig):
    table = rig.create(partition_by=("region",))
    table.commit(insert=rows(range(8)))
    table.commit(insert=rows([10, 11]), update=[*rows([0, 1], region="south"), *rows([2, 3], note="x")], delete=[4, 5])
    whole = [value for part in slices(table, 2) for value in json_events.events(part).to_pylist()]
    assert len(whole) == 8
    for passed in range(8):
        parts = list(slices(table, 2, passed))
        assert [value for part in parts for value in json_events.events(part).to_pylist()] == whole[passed:]
        assert (parts[0].start[:2], parts[-1].end[:2]) == ((2, passed), (3, 0))


def test_memory_does_not_grow_with_a_commit(rig, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 2**18)
    monkeypatch.setattr(writer, "FILE_BYTES", 2**21)
    monkeypatch.setattr(images, "CHUNK_BYTES", 2**18)
    monkeypatch.setattr(images, "KEPT_BYTES", 2**20)
    table = rig.create(partition_by=("region",))
    merge = Merge(Transaction(table.delta, table.delta.log.snapshot()), ["id"])
    for start in range(0, 40_000, 500):
        ids = range(start, start + 500)
        old, new = (pa.Table.from_pylist(rows(ids, region=to, note="x" * 1000), SCHEMA) for to in ("north", "south"))
        merge.update([], old, new)
    merge.commit({}, "80 MB of images, each far from its twin")
    del merge, old, new
    baseline = pa.total_allocated_bytes()
    seen = [
        (len(part), pa.total_allocated_bytes() - baseline) for part in slices(table, 1) if part.operation == "update"
    ]
    assert sum(count for count, _ in seen) == 40_000
    assert max(memory for _, memory in seen) < 16 * 2**20


def test_each_event_is_encoded_once_however_its_batch_is_cut(make_rig, receiver, monkeypatch):
    envelopes = json_events._envelopes
    encoded = []
    monkeypatch.setattr(json_events, "_envelopes", lambda batch: encoded.append(len(batch)) or envelopes(batch))
    rig = make_rig(section("webhook", url=receiver.url, batch_events=20, batch_bytes=3000))
    receiver.answers.extend([413, 200, 500])
    table = rig.create()
    table.commit(insert=rows(range(100)))
    rig.publish()
    assert_replays(receiver.accepted(), table)
    assert encoded == [100]
