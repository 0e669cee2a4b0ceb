"""Searching all that is stored for the clear values of hashed columns, in one process and through Kafka."""

import logging

import pytest

from testbed.leaks.search import places_of
from tests.pipeline.hashing.shop import SECRET, SINK, HashingShop, hashing
from tests.sinks.feed.rig import section

PLANTED = "planted_value"


@pytest.fixture(params=["queue", "kafka"])
def transport(request, database):
    """The config's section for the transport."""
    if request.param == "queue":
        return ""
    address = request.getfixturevalue("broker").address
    return f'[kafka]\nbootstrap_servers = "{address}"\ntopic_prefix = "{database.name}"\n'


@pytest.mark.sample("postgres-kafka")
def test_no_file_topic_cache_or_log_has_a_clear_value(database, transport, tmp_path, caplog):
    """The column `note` is not hashed, and shows that the search finds a value in each of those places."""
    for package in ("tailrace", "tailrace_connectors", "tailrace_sinks", "tailrace_pipeline"):
        caplog.set_level(logging.DEBUG, package)
    database.execute(
        "CREATE TABLE t (id INT, email VARCHAR(40), note VARCHAR(40), PRIMARY KEY (email, note))",
        "CREATE TABLE bag (id INT, email VARCHAR(40))",
        "ALTER TABLE bag REPLICA IDENTITY FULL" if database.kind == "postgres" else "DO 0",
        "INSERT INTO t VALUES " + ", ".join(f"({n}, '{n}@{SECRET}', '{PLANTED}')" for n in range(1, 6)),
        f"INSERT INTO bag VALUES (1, '1@{SECRET}'), (1, '1@{SECRET}'), (2, '2@{SECRET}')",
    )
    sinks = SINK + (section("kafka", "events", format="debezium", topic=f"{database.name}.out") if transport else "")
    shop = HashingShop(
        tmp_path, database, "snapshot_chunk_rows = 2\nhistory = true", transport + sinks, encryption=True
    )
    shop.configure(hashing("email") + hashing("EMAIL", table="bag"))
    assert len(shop.synced("t")) == 5
    database.execute(
        f"UPDATE t SET email = 'new@{SECRET}' WHERE id = 1",
        "DELETE FROM t WHERE id > 2",
        "UPDATE bag SET email = NULL WHERE id = 2",
        "UPDATE t SET id = id + 70000",
    )
    assert shop.synced("t") == [(70001, shop.email("new"), PLANTED), (70002, shop.email(2), PLANTED)]
    assert shop.rows("FROM shop.bag ORDER BY id") == [(1, shop.email(1)), (1, shop.email(1)), (2, None)]
    verified = shop.attempt("verify", "--debug")
    assert verified.stdout.count(b"equal to the source") == 2
    assert not shop.rereads()

    logging.getLogger("tailrace.test").debug(PLANTED)
    shop.log.write_text(caplog.text + verified.stderr.decode())
    shop.sql(f"CREATE DATABASE {PLANTED}")
    found = "\n".join(places_of(shop, PLANTED)).replace(str(shop.location("shop.t").name), "t")
    kinds = ["t/part", "t/_change_data", "t/_delta_log", "history/part", "history/_delta_log", "cache/", "catalog "]
    kinds += ["out/", "daemon.log", *([".stream", f"topic {database.name}.out"] if transport else [])]
    assert [kind for kind in kinds if kind not in found] == [], found
    # MySQL's cursors spell a key in hexadecimal.
    assert places_of(shop, SECRET, SECRET.encode().hex()) == []


@pytest.mark.long
def test_hashed_columns_still_join(database, transport, tmp_path):
    database.execute(*(f"CREATE TABLE {name} (id INT PRIMARY KEY, email VARCHAR(40))" for name in "ab"))
    database.execute(f"INSERT INTO a VALUES (1, 'one@{SECRET}'), (2, NULL)")
    shop = HashingShop(tmp_path, database, extra=transport + hashing("email", table="a") + hashing("email", table="b"))
    shop.run("sync")
    database.execute(f"INSERT INTO b VALUES (7, 'one@{SECRET}'), (8, 'two@{SECRET}')")
    shop.run("sync")
    shop.run("verify")
    assert shop.rows("SELECT a.id, b.id FROM shop.a JOIN shop.b USING (email)") == [(1, 7)]
    assert shop.rows("SELECT id FROM shop.a WHERE email IS NULL") == [(2,)]
    assert places_of(shop, SECRET) == []


@pytest.mark.long
def test_reorg_leaves_no_clear_value_of_a_key_that_was_hashed_later(database, transport, tmp_path):
    database.execute("CREATE TABLE t (email VARCHAR(40) PRIMARY KEY, note VARCHAR(40))")
    database.execute("INSERT INTO t VALUES " + ", ".join(f"('{n}@{SECRET}', 'note-{n}')" for n in range(1, 6)))
    shop = HashingShop(tmp_path, database, "snapshot_chunk_rows = 2\nhistory = true", transport, encryption=True)
    shop.synced("t")
    database.execute("UPDATE t SET note = 'changed' WHERE note = 'note-1'", "DELETE FROM t WHERE note = 'changed'")
    shop.synced("t")
    shop.configure(hashing("email"))
    assert len(shop.synced("t")) == 4
    assert any(place.startswith("topic") for place in places_of(shop, SECRET)) == bool(transport)
    shop.sql("REORG TABLE shop.t APPLY (PURGE)")
    assert places_of(shop, SECRET, SECRET.encode().hex()) == []

    assert places_of(shop, "note-1")
    shop.sql(f"ERASE FROM shop.t WHERE email = hash_value('1@{SECRET}')")
    assert places_of(shop, "note-1", shop.email(1)) == []
    shop.run("verify")
