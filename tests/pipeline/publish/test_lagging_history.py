"""A sink with `changes = "all"` that falls behind while its table's history changes, or whose receiver has limits."""

import json
import shutil

import pytest

from testbed.in_process import sync
from tests.pipeline.publish.test_all_changes import ALL, HISTORY, count_up, counted, edit, started, summary
from tests.pipeline.publish.test_ddl import mirror_only
from tests.pipeline.publish.test_source_times import take
from tests.sinks.feed.rig import section

pytestmark = [pytest.mark.long, pytest.mark.parametrize("database", ["mysql"], indirect=True)]


def test_only_the_time_without_a_history_gives_net_changes(database, tmp_path):
    product = started(tmp_path, database)
    take(product)
    for option, values in (HISTORY, (1, 2)), ("history = false", (3, 4)), (HISTORY, (5, 6)):
        edit(product, HISTORY, option)
        mirror_only(product, ALL)
        count_up(database, *values)
        mirror_only(product, ALL)
        edit(product, option, HISTORY)
    assert summary(take(product)) == [*counted(1, 2), ("u", (1, 2), (1, 4)), *counted(5, 6)]


def test_changes_outlast_a_rewrite_for_encryption_or_an_exclusion(database, tmp_path):
    product = started(tmp_path, database)
    take(product)
    for first, option in (1, "encryption = false"), (3, "encryption = true"), (5, 'exclude_columns = ["n"]'):
        count_up(database, first, first + 1)
        mirror_only(product, ALL)
        text = product.config.read_text().partition("[sources.shop.table.orders]")[0]
        product.config.write_text(f"{text}[sources.shop.table.orders]\n{option}\n")
        mirror_only(product, ALL)
        product.sql("OPTIMIZE shop.orders; VACUUM shop.orders RETAIN 0 HOURS")
    database.execute("BEGIN", "INSERT INTO orders VALUES (2, 9)", "DELETE FROM orders WHERE id = 2", "COMMIT")
    assert summary(take(product)) == [*counted(*range(1, 7)), ("c", None, (2,)), ("d", (2,), None)]


def test_a_lost_history_blocks_its_table_until_the_sink_takes_net_changes(database, tmp_path):
    product = started(tmp_path, database)
    take(product)
    count_up(database, 1, 2)
    mirror_only(product, ALL)
    (folder,) = tmp_path.glob("warehouse/**/_tailrace/history")
    shutil.rmtree(folder)
    refusal = " ".join(product.refusal("sync").split())
    assert "is missing" in refusal
    assert 'set changes = "net"' in refusal
    edit(product, '"all"', '"net"')
    assert summary(take(product)) == [("u", (1, 0), (1, 2))]


@pytest.mark.parametrize("form", ["tailrace", "debezium"])
def test_a_webhook_with_a_small_limit_gets_each_change_once_and_in_order(database, tmp_path, receiver, form):
    options = {"format": form, "schemas_enable": False} if form == "debezium" else {}
    product = started(tmp_path, database, section("webhook", url=receiver.url, changes="all", **options))
    receiver.usual_answer = lambda body: 413 if len(body) > 3000 else 200
    rounds = [("INSERT INTO orders VALUES (2, 0)", "DELETE FROM orders WHERE id = 2")] * 20
    steps = [it for n, pair in enumerate(rounds, 1) for it in (f"UPDATE orders SET n = {n}", *pair)]
    database.execute("BEGIN", *steps, "COMMIT")
    sync(product)
    assert 413 in [request.status for request in receiver.requests]
    events = [event for request in receiver.requests if request.status == 200 for event in json.loads(request.body)]
    pair = [("c", None, (2, 0)), ("d", (2, 0), None)]
    assert summary(events[1:]) == [change for n in range(1, 21) for change in (*counted(n), *pair)]
