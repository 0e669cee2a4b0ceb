"""Defaults and widenings from a real database to the table, and what users are told of a re-read that remains."""

import logging

import pytest

from tailrace_sinks.mirror.states import TableStates
from tests.pipeline.capture.test_exclusion import CANARY, Shop, assert_no_canary, excluding

postgres_only = pytest.mark.parametrize("database", ["postgres"], indirect=True)


@pytest.fixture
def shop(tmp_path, database):
    database.execute("CREATE TABLE orders (id INT PRIMARY KEY, n INT)", "INSERT INTO orders VALUES (1, 1), (2, 2)")
    made = Shop(tmp_path, database)
    made.synced()
    return made


@pytest.mark.parametrize("database", ["mysql", "postgres"], indirect=True)
def test_the_default_of_an_excluded_column_stays_at_the_source(tmp_path, database, shop):
    database.execute(
        "INSERT INTO orders VALUES (3, 3)",
        f"ALTER TABLE orders ADD card VARCHAR(40) DEFAULT '{CANARY}', ADD state VARCHAR(9) DEFAULT 'new'",
    )
    shop.configure(excluding("card"))
    assert shop.synced() == [(1, 1, "new"), (2, 2, "new"), (3, 3, "new")]
    assert not shop.rereads()
    assert_no_canary(tmp_path)


@postgres_only
@pytest.mark.parametrize("write", ["SELECT", "UPDATE orders SET n = n"], ids=["discovery", "log"])
def test_the_log_the_status_and_the_history_name_the_column(database, shop, caplog, monkeypatch, write):
    statuses = []
    save = TableStates._save
    monkeypatch.setattr(TableStates, "_save", lambda *given: statuses.append(given[2].reason) or save(*given))
    database.execute("ALTER TABLE orders ALTER n TYPE bigint USING n + 4711", write)
    with caplog.at_level(logging.WARNING):
        assert shop.synced() == [(1, 4712), (2, 4713)]
    reason = 'its definition changed at the source: the type of the column "n" changed'
    assert f"shop.orders will be re-read: {reason}" in caplog.messages
    assert reason in statuses
    assert set(shop.rereads()) == {f"Re-read: {reason}"}


@postgres_only
def test_a_column_that_is_no_longer_excluded_is_named(shop):
    for text in (excluding("n"), excluding()):
        shop.configure(text)
        shop.synced()
    assert set(shop.rereads()) == {"Re-read: exclude_columns no longer leaves out n"}


@postgres_only
def test_the_log_does_not_show_what_a_rewrite_did_so_a_widening_reads_once_and_publishes_nothing(database, shop):
    database.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    sent = database.execute(
        "SELECT pg_create_logical_replication_slot('look', 'pgoutput', true)",
        "ALTER TABLE orders ALTER id TYPE bigint, ALTER n TYPE numeric(20, 2)",
        "SELECT data FROM pg_logical_slot_peek_binary_changes("
        "'look', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything')",
    )
    assert sent == []
    assert shop.synced() == [(1, 1), (2, 2)]
    assert shop.changes("shop.orders")["_change_type"].to_pylist() == ["insert", "insert"]


@postgres_only
def test_rows_that_are_published_under_their_root_get_defaults_and_new_labels(tmp_path, database):
    database.execute(
        "CREATE TYPE state AS ENUM ('new')",
        "CREATE TABLE orders (id int PRIMARY KEY, state state) PARTITION BY HASH (id)",
        *(f"CREATE TABLE p{n} PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER {n})" for n in (0, 1)),
        "INSERT INTO orders VALUES (1, 'new')",
        "CREATE PUBLICATION theirs FOR ALL TABLES WITH (publish_via_partition_root)",
    )
    shop = Shop(tmp_path, database, 'publication = "theirs"')
    shop.synced()
    database.execute(
        "ALTER TYPE state ADD VALUE 'paid'",
        "INSERT INTO orders VALUES (2, 'paid'), (3, 'new')",
        "ALTER TABLE orders ADD n int DEFAULT 5",
        "INSERT INTO orders VALUES (4, 'paid', NULL)",
    )
    assert shop.synced() == [(1, "new", 5), (2, "paid", 5), (3, "new", 5), (4, "paid", None)]
    assert not shop.rereads()
