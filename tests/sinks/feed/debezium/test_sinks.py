"""The envelope and the key in each type of sink."""

import json
import shutil
from importlib.metadata import version

import pyarrow as pa
import pytest

from tailrace.errors import ConfigError
from testbed.upgrade_fixture import FIXTURES
from tests.sinks.feed.debezium.samples import MANAGED, Publishing, as_text, fields_of, parsed
from tests.sinks.feed.rig import SCHEMA, row, rows, section
from tests.sinks.feed.topics import Topics

KEY = '{"schema":{"type":"struct","fields":[{"type":"int64","optional":%s,"field":"id"}],"optional":false,'
KEY += '"name":"shop.orders.Key"},"payload":{"id":%s}}'


def test_the_envelope(make_rig):
    rig = make_rig(
        section("file", path="out", format="debezium"),
        section("file", "bare", path="bare", format="debezium", schemas_enable=False),
        section("file", "own", path="own"),
    )
    table = rig.create('odd "name"')
    table.commit(insert=rows([1, 2]))
    table.commit(update=[row(2, note="changed")], delete=[1])
    rig.publish()
    typed, bare, own = map(rig.file_events, ("out", "bare", "own"))
    assert [list(event) for event in typed] == [["schema", "payload"]] * 4
    assert [event["payload"] for event in typed] == bare
    assert [(it["source"]["event_id"], it["op"], it["before"], it["after"]) for it in bare] == [
        (it["id"], it["op"], it["before"], it["after"]) for it in own
    ]
    time = table.delta.log.commit(2).timestamp
    times = {"ts_ms": time, "ts_us": time * 10**3, "ts_ns": time * 10**6}
    source = {
        "version": version("tailrace"),
        "connector": "tailrace",
        "name": "shop",
        "snapshot": "false",
        "db": "shop",
    }
    source |= {"table": 'odd "name"', "table_version": 2, "event_id": own[3]["id"], **times}
    source |= dict.fromkeys(("sequence", "position", "history_sequence"))
    images = {"before": row(2), "after": row(2, note="changed")}
    assert bare[3] == {**images, "source": source, "transaction": None, "op": "u", **times}
    schema = typed[3]["schema"]
    assert schema["name"] == 'shop.odd "name".Envelope'  # ExtractNewRecordState goes by the end of this name.
    assert [field["field"] for field in schema["fields"]] == list(bare[3])
    assert [field["field"] for field in schema["fields"][2]["fields"]] == list(bare[3]["source"])
    assert [field["optional"] for field in fields_of(typed[3]).values()] == [False, True, True]


def test_a_commit_that_adds_a_column_gives_both_images_its_schema(make_rig):
    rig = make_rig(section("file", path="out", format="debezium"))
    table = rig.create()
    table.commit(insert=rows([1]))
    table.commit(update=[row(1) | {"size": 5}], schema=SCHEMA.append(pa.field("size", pa.int32())))
    rig.publish()
    inserted, updated = rig.file_events()
    assert ("size" in fields_of(inserted), fields_of(updated)["size"]["type"]) == (False, "int32")
    assert (updated["payload"]["before"], updated["payload"]["after"]) == (
        row(1) | {"size": None},
        row(1) | {"size": 5},
    )


def test_a_managed_table(tmp_path):
    product = Publishing(tmp_path, out={"start": "snapshot"})
    product.sql(MANAGED)
    product.run("sync")
    product.sql("DELETE FROM shop.t WHERE id = 1")
    product.run("sync")
    events = product.events("out")
    assert [(it["payload"]["op"], it["payload"]["source"]["snapshot"]) for it in events] == [
        *[("r", "true")] * 2,
        ("d", "false"),
    ]
    nested = {"part": {"day": 1, "sizes": ["BQ==", None]}, "counts": {"7": "Cg=="}}
    assert events[2]["payload"]["before"] == {"id": 1, "price": "/2o=", "moment": 1_500_000, **nested}
    fields = fields_of(events[2])
    assert fields["part"]["fields"][0]["name"] == "io.debezium.time.Date"
    assert (fields["counts"]["keys"]["type"], fields["counts"]["values"]["parameters"]["scale"]) == ("string", "1")


def test_a_webhook_counts_the_schemas_towards_its_limit(make_rig, receiver):
    rig = make_rig(section("webhook", url=receiver.url, format="debezium", batch_bytes=10_000))
    rig.create().commit(insert=rows(range(20)))
    rig.publish()
    assert [event["payload"]["after"] for event in receiver.accepted()] == rows(range(20))
    assert 5000 < max(len(request.body) for request in receiver.requests) <= 10_000


@pytest.mark.parametrize(
    ("options", "key", "has_tombstone"),
    [
        ({}, KEY % ("false", 1), True),
        ({"key_schemas_enable": False, "tombstones": False}, '{"id":1}', False),
    ],
)
def test_keys_and_tombstones(make_rig, broker, options, key, has_tombstone):
    topics = Topics(broker)
    rig = make_rig(topics.sink(format="debezium", partitions=1, **options))
    table = rig.create()
    table.commit(insert=rows([1, None]))
    table.commit(update=[row(1, note="changed")])
    table.replace(pa.Table.from_pylist([], SCHEMA))
    rig.publish()
    messages = [(key, parsed(value)) for key, value in as_text(topics.messages())]
    ops = [value and value["payload"]["op"] for found, value in messages if found == key]
    assert ops == ["c", "u", "d", None][: 3 + has_tombstone]
    null_key, value = messages[1]
    assert null_key == (KEY % ("true", "null") if has_tombstone else json.dumps({"id": None}).replace(" ", ""))
    assert fields_of(value)["id"]["optional"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schemas_enable": False}, 'has schemas_enable, which needs format = "debezium"'),
        ({"format": "avro"}, "'tailrace' or 'debezium'"),
        ({"format": "debezium", "time_precision_mode": "nanoseconds"}, "time_precision_mode.*'isostring'"),
    ],
)
def test_wrong_settings(make_rig, options, message):
    with pytest.raises(ConfigError, match=message):
        make_rig(section("file", path="out", **options))


def test_a_table_of_the_last_release(make_rig, tmp_path):
    shutil.copytree(FIXTURES / "release-0.1.0", tmp_path, dirs_exist_ok=True)
    (tmp_path / "master-key.txt").rename(tmp_path / "tailrace.key")
    rig = make_rig(section("file", "new", path="new", format="debezium"))
    rig.publish()
    events = [event["payload"] for event in rig.file_events("new")]
    assert {(it["source"]["connector"], it["source"]["ts_ms"] - it["ts_ms"]) for it in events} == {("mysql", 0)}
    assert {event["op"] for event in events if event["source"]["table_version"] == 1} == {"r"}


def test_a_replaced_tables_rows_leave_with_the_columns_that_they_had(make_rig):
    rig = make_rig(section("file", path="out", format="debezium"))
    rig.sql("CREATE DATABASE shop; CREATE TABLE shop.t AS SELECT 1 AS id, 'a' AS s")
    rig.sql("CREATE OR REPLACE TABLE shop.t AS SELECT 'b' AS id, true AS other")
    rig.publish()
    _, deleted, inserted = rig.file_events()
    assert deleted["payload"]["before"] == {"id": 1, "s": "a"}
    assert inserted["payload"]["after"] == {"id": "b", "other": True}
    assert [[field["type"] for field in fields_of(it).values()] for it in (deleted, inserted)] == [
        ["int32", "string"],
        ["string", "boolean"],
    ]
