"""A slot that the config names, and a source whose `slot` or `publication` changes."""

import contextlib

import pytest

from tailrace.errors import PositionLost, SourceRefused
from tailrace_connectors.postgres.server import slot as slots
from testbed.in_process import sync
from testbed.product import Product

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)"
PUBLICATION = "CREATE PUBLICATION theirs FOR ALL TABLES"
BUMP = "UPDATE t SET n = n + 1"


def slots_of(database):
    query = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database() ORDER BY 1"
    return [name for (name,) in database.execute(query)]


def test_a_slot_made_beforehand_is_taken_over_even_if_the_publication_is_younger(database, follower, caplog):
    name = database.name.ljust(63, "x")
    database.execute(f"SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')", TABLE, PUBLICATION)
    mirror = follower(slot=name)
    assert mirror.source.check() == []
    for _ in range(2):
        database.execute(BUMP)
        mirror.sync()
        mirror.assert_equal()
    assert (slots_of(database), mirror.snapshots["t"]) == ([name], 1)
    assert caplog.text.count(f"Dropped the existing slot {name}") == 1
    assert mirror.source.teardown() == [f"replication slot {name}"]


@pytest.mark.parametrize(
    ("making", "is_elsewhere", "cause"),
    [
        ("pg_create_logical_replication_slot('{}', 'test_decoding')", False, "plugin test_decoding"),
        ("pg_create_logical_replication_slot('{}', 'pgoutput')", True, 'the database "postgres"'),
        ("pg_create_physical_replication_slot('{}')", False, "physical"),
    ],
)
def test_a_slot_of_another_kind_is_refused_and_left_alone(database, follower, making, is_elsewhere, cause):
    database.execute(TABLE, PUBLICATION)
    mirror = follower(slot=database.name)
    with database.server.connect(None if is_elsewhere else database.name) as administrator:
        administrator.execute(f"SELECT {making.format(database.name)}")
        assert [cause in problem.cause for problem in mirror.source.check()] == [True]
        for attempt in (mirror.start, mirror.source.teardown):
            with pytest.raises(SourceRefused, match=cause):
                attempt()
        administrator.execute(f"SELECT pg_drop_replication_slot('{database.name}')")


def test_a_slot_in_use_is_refused_and_one_that_was_taken_meanwhile_is_a_lost_position(database, follower, monkeypatch):
    monkeypatch.setattr(slots, "RELEASE_SECONDS", 0.3)
    database.execute(TABLE, PUBLICATION)
    first, second = follower(slot=database.name), follower(slot=database.name)
    first.sync()
    assert first.source.check() == []
    with pytest.raises(SourceRefused, match="another source or warehouse"):
        second.sync()
    with contextlib.closing(first.tail()):
        first.restart()  # What is left looks like any other program that reads a slot.
        with pytest.raises(SourceRefused, match="in use by"):
            second.sync()
    database.execute(BUMP)
    second.sync()
    second.restart()
    with pytest.raises(PositionLost, match="has moved on"):
        first.sync()


def test_a_change_of_either_key_re_reads_once_and_leaves_nothing_behind(database, tmp_path):
    def publications():
        return len(database.execute("SELECT 1 FROM pg_publication"))

    database.execute(TABLE, PUBLICATION)
    one, two = f"{database.name}_one", f"{database.name}_two"
    for options, slot, is_own in (
        ("", "tailrace_shop_", True),
        (f'publication = "theirs"\nslot = "{one}"', one, False),
        (f'publication = "theirs"\nslot = "{two}"', two, False),
        ("", "tailrace_shop_", True),
    ):
        product = Product(tmp_path, database, source_options=options)
        database.execute(BUMP)
        sync(product)
        product.assert_mirrors(database)
        assert [name.startswith(slot) for name in slots_of(database)] == [True]
        assert publications() == 1 + is_own
    database.execute(BUMP)
    sync(product)
    history = product.sql("DESCRIBE HISTORY shop.t")["description"].to_pylist()
    assert sum("another slot or publication" in (line or "") for line in history) == 3


@pytest.mark.long
@pytest.mark.parametrize("later", ["", 'slot = "another"'], ids=["removed", "changed"])
def test_teardown_also_drops_the_slot_that_the_config_named_before(database, tmp_path, later):
    database.execute(TABLE)
    sync(Product(tmp_path, database, source_options=f'slot = "{database.name}_one"'))
    product = Product(tmp_path, database, source_options=later)
    assert f"Removed replication slot {database.name}_one.".encode() in product.run("teardown", "shop")
    assert slots_of(database) == []
