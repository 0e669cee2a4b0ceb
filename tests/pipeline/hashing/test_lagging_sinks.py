"""Sinks that have yet to publish the versions from before a column was hashed or excluded."""

import pytest

from tailrace_sinks.feed.postgres.copier import DIVERGED
from testbed.copies.compare import assert_copy_equals, writer_url
from testbed.leaks.search import places_of
from tests.pipeline.capture.test_exclusion import excluding
from tests.pipeline.hashing.shop import SECRET, HashingShop, hashing
from tests.sinks.feed.rig import section

pytestmark = [pytest.mark.long, pytest.mark.parametrize("database", ["postgres"], indirect=True)]
SINKS = {"net": {}, "every": {"changes": "all"}, "debezium": {"format": "debezium"}}
REORG = "REORG TABLE shop.t APPLY (PURGE)"


@pytest.mark.parametrize("steps", ["erase hash", "hash erase", "erase hash reorg", "hash reorg erase"])
def test_events_and_the_delete_of_an_erased_row_have_hashed_keys(database, tmp_path, steps):
    database.execute("CREATE TABLE t (email text PRIMARY KEY, v int)")
    database.execute(f"INSERT INTO t VALUES ('1@{SECRET}', 1), ('2@{SECRET}', 2), ('3@{SECRET}', 3)")
    sinks = "".join(section("file", name, path=name, **options) for name, options in SINKS.items())
    shop = HashingShop(tmp_path, database, "history = true", sinks, encryption=True)
    shop.synced("t")
    for name in SINKS:
        assert len(shop.events(name)) == 3
        shop.run("pause", name)
        for file in (tmp_path / name).rglob("*.jsonl"):
            file.unlink()
    for statement in ("DELETE FROM t WHERE v = 1", "UPDATE t SET v = v * 10"):
        database.execute(statement)
        shop.synced("t")
    for step in steps.split():
        if step == "hash":
            shop.configure(hashing("email"))
            shop.synced("t")
        else:
            shop.sql(REORG if step == "reorg" else "ERASE FROM shop.t WHERE v = 1")
    if "reorg" in steps:
        assert places_of(shop, SECRET) == []
    for name in SINKS:
        shop.run("resume", name)
    shop.synced("t")

    def row(number, v):
        return {"email": shop.email(number), "v": v}

    expected = [("d", row(1, None), None), ("u", row(2, 2), row(2, 20)), ("u", row(3, 3), row(3, 30))]
    for name in SINKS:
        events = shop.events(name)
        assert SECRET not in str(events)
        changes = [event.get("payload", event) for event in events]
        assert sorted(((it["op"], it["before"], it["after"]) for it in changes[:3]), key=str) == sorted(
            expected, key=str
        )


@pytest.mark.parametrize("column", ["email", "id"])
def test_a_sink_that_keeps_up_gets_an_update_or_for_a_key_a_delete_and_an_insert(database, tmp_path, column):
    database.execute("CREATE TABLE t (id int PRIMARY KEY, email text, card text)")
    database.execute(f"INSERT INTO t VALUES (1, '1@{SECRET}', '{SECRET}')")
    shop = HashingShop(tmp_path, database, extra=section("file", path="out"))
    shop.synced("t")
    shop.configure(hashing(column, "card") + 'exclude_columns = ["card"]\n')
    ((id_, email),) = shop.synced("t")
    assert (id_, email) == ((1, shop.email(1)) if column == "email" else (shop.hash_of(1), f"1@{SECRET}"))
    events = shop.events()[1:]
    assert [event["op"] for event in events] == (["u"] if column == "email" else ["d", "c"])
    assert events[-1]["after"] == {"id": id_, "email": email}
    assert events[0]["before"][column] in (None, events[-1]["after"][column])
    assert not events[0]["before"].get("card")
    assert shop.rows(f"SELECT {column} FROM table_changes('shop.t', 0) WHERE _commit_version = 1") == [(None,)]


@pytest.mark.parametrize("lists", [hashing("email"), excluding("email", table="t")], ids=["hashed", "excluded"])
def test_a_copy_without_a_key_is_loaded_again(database, servers, tmp_path, caplog, lists):
    database.execute("CREATE TABLE t (id int, email text)", "ALTER TABLE t REPLICA IDENTITY FULL")
    database.execute(f"INSERT INTO t VALUES (1, '1@{SECRET}'), (2, '2@{SECRET}')")
    with servers("postgres").database() as target:
        shop = HashingShop(tmp_path, database, extra=section("postgres", url=writer_url(target)))
        shop.synced("t")
        shop.run("pause", "out")
        database.execute("DELETE FROM t WHERE id = 1")
        shop.synced("t")
        shop.configure(lists)
        shop.run("resume", "out")
        assert len(shop.synced("t")) == 1
        assert_copy_equals(shop.table("t"), target, "shop", "t")
    assert DIVERGED not in [record.msg for record in caplog.records]
