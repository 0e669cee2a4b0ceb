"""A Kafka sink with `outbox`, which routes a table's inserts by their columns."""

import pyarrow as pa
import pytest

from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.config.file import load_config
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.errors import ConfigError
from tailrace_sinks.feed.batches import RowBatch
from tailrace_sinks.feed.outbox.options import OutboxOptions
from tailrace_sinks.feed.outbox.router import OutboxRouter
from tailrace_sinks.feed.sink import EventsRefused
from testbed.in_process import sync
from testbed.product import Product
from tests.sinks.feed.rig import section
from tests.sinks.feed.topics import Topics

OUTBOX = "CREATE TABLE outbox (id INT PRIMARY KEY, aggregatetype TEXT, aggregateid TEXT, type TEXT, payload JSON)"


def insert(id_, route, payload="'[1]'"):
    return f"INSERT INTO outbox VALUES ({id_}, '{route}', 'k{id_ % 2}', 'Made', {payload})"


def sent(topics):
    messages = sorted(topics.messages(), key=lambda message: message.topic())
    return [(it.topic().removeprefix(topics.prefix), it.key(), it.value(), dict(it.headers())) for it in messages]


def routed(columns, template="outbox.event.{aggregatetype}", existing=(), **options):
    defaults = dict.fromkeys(("id", "aggregateid", "payload"), ["x"] * len(next(iter(columns.values()))))
    rows = pa.table({name: values for name, values in (defaults | columns).items() if values is not None})
    batch = RowBatch(TableEntry.new("shop", "outbox", TableKind.BINLOG), None, rows, (), FeedPosition(3))
    return list(OutboxRouter(OutboxOptions(**options), template, "tailrace").messages(batch, existing))


@pytest.mark.sample("mysql")
def test_inserts_go_to_debeziums_topics_even_if_they_are_deleted_at_once(database, broker, tmp_path):
    topics = Topics(broker)
    order, customer = (f"{topics.prefix}-{name}" for name in ("Order", "customer.v2"))
    topics.prefix = f"outbox.event.{topics.prefix}"
    database.execute(OUTBOX, insert(1, order))
    sink = section("kafka", bootstrap_servers=broker.address, outbox=True, partitions=1)
    product = Product(tmp_path, database, source_options="history = true", extra=sink)
    sync(product)
    database.execute(
        "BEGIN", insert(2, customer, "NULL"), insert(3, order, "'[\"é\"]'"), "DELETE FROM outbox", "COMMIT"
    )
    database.execute(insert(4, order), "UPDATE outbox SET type = 'Sent'")
    sync(product)
    database.execute("DELETE FROM outbox")
    sync(product)
    assert sent(topics) == [
        ("-Order", b"k1", b"[1]", {"id": b"1"}),
        ("-Order", b"k1", '["é"]'.encode(), {"id": b"3"}),
        ("-Order", b"k0", b"[1]", {"id": b"4"}),
        ("-customer.v2", b"k0", None, {"id": b"2"}),
    ]


@pytest.mark.long
@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_bad_topic_blocks_at_its_row_until_there_is_a_fallback(database, broker, tmp_path):
    topics = Topics(broker)
    database.execute(OUTBOX)
    sink = section("kafka", bootstrap_servers=broker.address, topic=topics.prefix + ".{aggregatetype}", partitions=1)
    sink += 'outbox.headers = { eventType = "type" }\n'
    product = Product(tmp_path, database, source_options="history = true", extra=sink)
    sync(product)
    database.execute("BEGIN", insert(1, "a"), insert(2, "a"), insert(3, "canary {table}"), insert(4, "a"), "COMMIT")
    message = " ".join(product.refusal("sync").split())
    ((sequence,),) = product.rows("SELECT _sequence FROM table_history('shop.outbox') WHERE id = 3")
    assert f"The aggregatetype of the row with _sequence = {sequence} in the history of shop.outbox makes no" in message
    assert "canary" not in message + str(product.status())
    assert [headers for *_, headers in sent(topics)] == [{"id": id_, "eventType": b"Made"} for id_ in (b"1", b"2")]
    product.config.write_text(product.config.read_text() + f'outbox.fallback_topic = "{topics.prefix}.rest"\n')
    sync(product)
    found = [(topic, headers["id"]) for topic, *_, headers in sent(topics)]
    assert found == [(".a", b"1"), (".a", b"2"), (".a", b"4"), (".rest", b"3")]


@pytest.mark.parametrize(
    ("route", "fault"),
    [
        (None, "is NULL or empty"),
        ("", "is NULL or empty"),
        *((name, "makes no name") for name in ("a b", "é", "a\n", "a\0", "{table}", "..", "x" * 250)),
        *((name, "is kept for") for name in ("__consumer_offsets", "tailrace.sink.out")),
        ("a_b", "differs only in"),
    ],
)
def test_a_value_that_makes_no_good_topic(route, fault):
    columns = {"aggregatetype": ["a.b", route, "a.b", "c"]}
    with pytest.raises(EventsRefused, match=fault):
        routed(columns, "{aggregatetype}", ["a.b"])
    messages = routed(columns, "{aggregatetype}", ["a.b"], fallback_topic="c")
    assert [(it.topic, len(it.values)) for it in messages] == [("a.b", 2), ("c", 2)]


def test_columns_of_other_names_and_types():
    columns = {"Kind": [7], "id": [b"\xff"], "aggregateid": [b"\xfe"], "body": [b"\0\xfd"], "payload": None}
    (messages,) = routed(columns, "tailrace.{table}.{aggregatetype}", aggregatetype="kind", payload="body")
    found = [column.to_pylist() for column in (messages.keys, messages.values, messages.headers["id"])]
    assert (messages.topic, found) == ("tailrace.outbox.7", [[b"\xfe"], [b"\0\xfd"], ["/w=="]])
    with pytest.raises(EventsRefused, match=r"shop\.outbox has no column payload"):
        routed(columns, aggregatetype="kind")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ('outbox = true\nchanges = "net"', "changes"),
        ('outbox = true\nformat = "debezium"', "format"),
        ("outbox = true\ntombstones = true", "tombstones"),
        ('outbox = "yes"', "must be true, false or a table"),
        ('outbox.fallback_topic = "a b"', "letters"),
        ('outbox.headers = { id = "type" }', "header id"),
        ('topic = "a.{aggregatetype}"', "needs outbox"),
    ],
)
def test_settings_that_do_not_fit(tmp_path, settings, complaint):
    product = Product(tmp_path, extra=section("kafka", bootstrap_servers="127.0.0.1:1") + settings)
    with pytest.raises(ConfigError, match=complaint):
        load_config(product.config)
