"""What sinks and queries of the past make of many databases."""

import json

import pytest

from testbed.product import Product
from tests.pipeline.merging.rig import TABLE


def file_sink(name, options=""):
    return f'[sinks.{name}]\ntype = "file"\npath = "{name}"\ntables = ["*"]\n{options}\n'


def events_in(folder):
    events = [json.loads(line) for file in sorted(folder.rglob("*.jsonl")) for line in file.read_text().splitlines()]
    return [event.get("payload", event) for event in events if "op" in event.get("payload", event)]


def replayed(events):
    rows = {}
    for event in events:
        if before := event["before"]:
            del rows[before["_database"], before["id"]]
        if after := event["after"]:
            rows[after["_database"], after["id"]] = after["v"]
    return sorted((*key, value) for key, value in rows.items())


@pytest.mark.sample("postgres")
def test_every_sink_and_the_history_follow_a_merged_table(tenants, tmp_path, sync, servers):
    with servers("postgres").database() as copy:
        sinks = file_sink("net") + file_sink("all", 'changes = "all"') + file_sink("connect", 'format = "debezium"')
        sinks += f'[sinks.copy]\ntype = "postgres"\nurl = "{copy.url}"\ntables = ["shop.*"]'
        product = tenants.product(tmp_path, "history = true", sinks)
        sync(product)
        tenants.execute("a", "UPDATE @t SET v = 7", "TRUNCATE TABLE @t", "INSERT INTO @t VALUES (2, 9)")
        tenants.execute("b", "ALTER TABLE @t ADD COLUMN w INT DEFAULT 3", "UPDATE @t SET v = 8 WHERE id = 1")
        tenants.add("c", TABLE, "INSERT INTO @t VALUES (1, 5)")
        sync(product)
        tenants.drop("a")
        tenants.execute("c", "UPDATE @t SET v = 6")
        sync(product)
        expected = [(tenants.label("b"), 1, 8), (tenants.label("b"), 2, 2), (tenants.label("c"), 1, 6)]
        select = "SELECT _database, id, v FROM shop.t {} ORDER BY 1, 2"
        assert copy.execute(select.format("")) == expected
    for sink in ("net", "all", "connect"):
        assert replayed(events_in(tmp_path / sink)) == expected
    assert {event["source"].get("schema") for event in events_in(tmp_path / "connect")} == {None}
    assert product.rows(select.format("")) == expected
    assert product.rows(select.format("FOR SYSTEM_TIME ALL WHERE _valid_to IS NULL")) == expected


@pytest.mark.long
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_debeziums_format_names_the_schema_of_a_table_that_is_not_merged(tenants, tmp_path, sync):
    sink = file_sink("connect", 'format = "debezium"')
    sync(Product(tmp_path, tenants.database, source_options='schemas = ["tenant_*"]', extra=sink))
    assert {event["source"]["schema"] for event in events_in(tmp_path / "connect")} == {"tenant_a", "tenant_b"}


@pytest.mark.long
@pytest.mark.parametrize("merge", ["true", "false"])
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_postgres_sink_may_not_write_to_schemas_that_a_source_follows(tenants, merge, tmp_path):
    sink = f'[sinks.copy]\ntype = "postgres"\nurl = "{tenants.database.url}"\ntables = ["shop.*"]'

    def following(pattern, exclude=()):
        options = f'schemas = ["{pattern}"]\nmerge = {merge}\nexclude = {list(exclude)}'
        return Product(tmp_path, tenants.database, source_options=options, extra=sink)

    assert 'add "_tailrace_copy.*" to `exclude`' in following("*").refusal("check")
    following("*", ["_tailrace_copy.*"]).run("check")
    following("tenant_*").run("sync")
