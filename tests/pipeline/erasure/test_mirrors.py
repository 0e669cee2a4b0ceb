"""ERASE on binlog tables leaves the other rows' past as it was: also if it is killed, or runs beside a daemon."""

import contextlib
import itertools
import random
import shutil
import threading

import deltalake
import pytest

import tailrace
from tailrace.errors import SqlError
from testbed import forks
from testbed.in_process import sync
from testbed.leaks.search import places_of
from testbed.product import Product
from testbed.relays.s3 import S3Relay
from testbed.relays.warehouse import S3Product
from testbed.servers.base import eventually
from tests.pipeline.erasure.rig import (
    ERASE,
    HISTORY,
    KILLED,
    LIFE,
    create,
    events,
    file_sink,
    kafka_section,
    live,
    notes_of,
    on_postgres,
    run_until_killed,
    was_read_again,
)

pytestmark = pytest.mark.long
NO_UPKEEP = "[upkeep]\nenabled = false\n"


def past(product, last_version, without=()):
    """Every way to read the table's past. The rows with those ids are left out."""
    versions = (f"shop.t VERSION AS OF {number}" for number in range(1, last_version + 1))
    tables = (f"table_changes('shop.t', 1, {last_version})", "table_history('shop.t')", "shop.t FOR SYSTEM_TIME ALL")
    with tailrace.connect(product.config) as warehouse:
        found = {table: warehouse.sql(f"FROM {table} ORDER BY ALL").to_pylist() for table in (*versions, *tables)}
    return {table: [row for row in rows if row["id"] not in without] for table, rows in found.items()}


def latest_version(product):
    return max(product.sql("DESCRIBE HISTORY shop.t")["version"].to_pylist())


def operations(product):
    return set(product.sql("DESCRIBE HISTORY shop.t")["operation"].to_pylist())


def emails_for_deltalake(product):
    reader = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(product.location("shop.t")))
    return sorted(reader.execute("SELECT email FROM t").read_all()["email"].to_pylist())


def test_an_erased_row_does_not_return_with_a_recovered_catalog(database, tmp_path):
    product = Product(tmp_path, database, source_options=HISTORY)
    create(product, database)
    live(product, database, LIFE[:2])
    with pytest.raises(SqlError, match="1 row that still exists"):
        product.sql(ERASE)
    live(product, database, LIFE[2:])
    product.sql(ERASE)
    (tmp_path / "warehouse/_tailrace/catalog.sqlite").unlink()
    product.run("catalog", "recover")
    product.run("sync")
    assert places_of(product, "zed-secret") == []
    assert product.rows("SELECT id, count(*) FROM table_history('shop.t') GROUP BY id ORDER BY id") == [(1, 3), (8, 2)]
    product.assert_mirrors(database)


@pytest.mark.parametrize(
    ("database", "key", "encryption", "options"),
    [
        ("mysql", "PRIMARY KEY", True, 'partition_by = ["region"]'),
        ("postgres", "PRIMARY KEY", False, 'partition_by = ["region"]\ndeletion_vectors = true'),
        ("postgres", "PRIMARY KEY", False, "deletion_vectors = false"),
        ("mysql", "", True, ""),
    ],
    indirect=["database"],
)
def test_the_other_rows_keep_their_past(database, tmp_path, key, encryption, options):
    chance = random.Random(options)
    extra = f"[sources.shop.table.t]\n{options}\n{NO_UPKEEP}"
    product = Product(tmp_path, database, source_options=HISTORY, encryption=encryption, extra=extra)
    values = ", ".join(f"({id_}, 'person-{id_}-0', {id_ % 3})" for id_ in range(30))
    database.execute(f"CREATE TABLE t (id INT {key}, email VARCHAR(40), region INT)", f"INSERT INTO t VALUES {values}")
    sync(product)
    schema_changes = {3: "ALTER TABLE t ADD COLUMN n INT DEFAULT 5", 6: "ALTER TABLE t DROP COLUMN n"}
    for turn, erased in enumerate([(), (), (0, 29), (), (), (3,), (), (), (10, 11, 12)]):
        changed = ", ".join(map(str, (*chance.sample(range(30), 8), *erased)))
        database.execute(
            schema_changes.get(turn, "SELECT 1"),
            f"UPDATE t SET email = concat('person-', id, '-{turn + 1}'), region = {turn % 3} WHERE id IN ({changed})",
            f"DELETE FROM t WHERE id IN ({', '.join(map(str, (chance.randrange(13, 29), *erased)))})",
        )
        sync(product)
        if turn == 4:
            product.sql("OPTIMIZE shop.t")
        if erased:
            version = latest_version(product)
            expected = past(product, version, erased)
            first_emails = ", ".join(f"'person-{id_}-0'" for id_ in erased)
            product.sql(f"ERASE FROM shop.t WHERE {f'email IN ({first_emails})' if key else f'id IN {(*erased, -1)}'}")
            assert past(product, version) == expected
            assert places_of(product, *(f"person-{id_}-" for id_ in erased)) == []
    product.assert_mirrors(database, feeds=False)
    product.run("verify")
    assert not was_read_again(product)
    if not encryption:
        assert emails_for_deltalake(product) == sorted(product.table("t")["email"].to_pylist())


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_row_is_followed_across_a_change_of_the_key(database, tmp_path):
    product = Product(tmp_path, database, source_options=HISTORY)
    create(product, database)
    live(
        product,
        database,
        [
            "INSERT INTO t VALUES (7, 'zed-secret-1'), (8, 'bob'), (9, 'kim-secret-1')",
            "UPDATE t SET email = replace(email, '-1', '-2')",
            "ALTER TABLE t ADD tenant INT NOT NULL DEFAULT 1, DROP PRIMARY KEY, ADD PRIMARY KEY (tenant, id)",
            "INSERT INTO t VALUES (8, 'eve-secret', 2)",
            "DELETE FROM t WHERE tenant = 2 OR id = 9",
        ],
    )
    with pytest.raises(SqlError, match="still exists"):
        product.sql(ERASE)
    version = latest_version(product)
    expected = {
        table: [row for row in rows if row["email"] != "eve-secret"] for table, rows in past(product, version).items()
    }
    assert "other rows have come to share" in notes_of(product, "ERASE FROM shop.t WHERE tenant = 2")
    assert past(product, version) == expected
    product.sql("ERASE FROM shop.t WHERE tenant = 1 AND id = 9")
    live(product, database, ["UPDATE t SET email = 'zed-secret-3' WHERE id = 7", "DELETE FROM t WHERE id = 7"])
    product.sql(ERASE)
    assert places_of(product, "-secret") == []
    assert product.rows("SELECT DISTINCT email FROM table_history('shop.t')") == [("bob",)]


@on_postgres
def test_a_dropped_or_retyped_column_still_finds_the_row(database, tmp_path):
    product = Product(tmp_path, database, source_options=HISTORY)
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, email TEXT, phone TEXT, n TEXT)")
    rows = "(1, 'ann', 'none', '1'), (7, 'zed-secret', 'none', '77'), (8, 'bob-secret', '555', '8')"
    changes = [f"INSERT INTO t VALUES {rows}", "UPDATE t SET n = '0'", "ALTER TABLE t DROP phone"]
    live(product, database, [*changes, "ALTER TABLE t ALTER n TYPE INT USING n::INT", "DELETE FROM t WHERE id > 1"])
    product.sql("ERASE FROM shop.t WHERE n = 77 OR phone = '555'")
    assert places_of(product, "-secret") == []
    assert product.rows("SELECT DISTINCT email FROM table_history('shop.t')") == [("ann",)]


@on_postgres
def test_reorg_purges_a_mirror_and_its_history_for_every_reader(database, tmp_path):
    extra = f"[sources.shop.table.t]\ndeletion_vectors = true\n{NO_UPKEEP}"
    product = Product(tmp_path, database, source_options=HISTORY, encryption=False, extra=extra)
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, email TEXT, phone TEXT)")
    rows = "INSERT INTO t SELECT n, 'person-' || n || '.', 'phone-secret' FROM generate_series(1, 100) n"
    live(product, database, [rows, "DELETE FROM t WHERE id = 7", "ALTER TABLE t DROP phone"])
    version = latest_version(product)
    expected = past(product, version)
    product.sql("REORG TABLE shop.t APPLY (PURGE)")
    assert past(product, version) == expected
    assert product.rows(f"FROM table_changes('shop.t', {version + 1})") == []
    assert places_of(product, "phone-secret")
    live(product, database, ["UPDATE t SET email = 'later' WHERE id = 8"])
    product.sql("VACUUM shop.t RETAIN 0 HOURS")
    assert [place for place in places_of(product, "phone-secret") if "_delta_log" not in place] == []
    assert all("history" in place for place in places_of(product, "person-7.") if "_delta_log" not in place)
    assert emails_for_deltalake(product) == sorted(email for (email,) in database.execute("SELECT email FROM t"))
    assert not was_read_again(product)


@on_postgres
def test_it_is_killed_at_each_step_and_run_again(database, tmp_path):
    start = tmp_path / "start"
    product = Product(start / "home", database, source_options=HISTORY, extra=file_sink("out", "all") + NO_UPKEEP)
    create(product, database)
    live(product, database, LIFE[:1])
    product.run("pause", "out")
    live(product, database, LIFE[1:])
    product.run("resume", "out")
    version = latest_version(product)
    expected = past(product, version, [7])
    for last in itertools.count(1):
        shutil.copytree(start, tmp_path / str(last))
        product = Product(tmp_path / f"{last}/home", extra=file_sink("out", "all") + NO_UPKEEP)
        erasure = forks.fork(run_until_killed, product.config, ERASE, last)
        erasure.join()
        assert erasure.exitcode in (0, KILLED)
        assert past(product, version, [7]) == expected
        assert product.sql(ERASE)["sinks"].to_pylist() == [["out"] if erasure.exitcode else []]
        assert past(product, version) == expected
        assert places_of(product, "zed-secret") == []
        sync(product)
        sent = [(it["op"], (it["before"] or it["after"])["id"]) for it in events(tmp_path / f"{last}/out")[3:]]
        assert sent == [("u", 1), ("u", 8), ("d", 1), ("d", 7)]
        if not erasure.exitcode:
            break
    assert last > 15


@on_postgres
@pytest.mark.parametrize("is_remote", [False, True])
def test_beside_a_busy_daemon_that_compacts_and_vacuums(database, servers, tmp_path, is_remote):
    """The remote one has its tables on S3, and its stream in Kafka."""
    extra = f'{file_sink("out", "all")}[upkeep]\ninterval = "1s"\nsmall_files = 2\nretention = "3s"\n'
    stop = threading.Event()
    connection_lock = threading.Lock()
    turns = []

    def update():
        while not stop.wait(0.05):
            with connection_lock:
                database.execute(f"UPDATE t SET email = 'turn {len(turns)}' WHERE id = {100 + len(turns) % 20}")
            turns.append(None)

    with servers("postgres").database() as catalog, contextlib.ExitStack() as stack:
        if is_remote:
            relay = stack.enter_context(S3Relay(servers("s3").port))
            extra += kafka_section(servers("kafka"))
            bucket = servers("s3").bucket()
            product = S3Product(
                tmp_path / "home", database, bucket, relay, catalog, source_options=HISTORY, extra=extra
            )
        else:
            product = Product(tmp_path / "home", database, source_options=HISTORY, extra=extra)
        create(product, database)
        people = "SELECT n, 'hidden-' || n || '.' FROM generate_series(1, 4) n"
        live(product, database, [f"INSERT INTO t {people} UNION SELECT generate_series(100, 119), 'other'"])
        with product.background("run", "--debug") as daemon:
            eventually(lambda: product.status()[0]["state"] == "streaming")
            writer = threading.Thread(target=update)
            writer.start()
            try:
                for id_ in range(1, 5):
                    with connection_lock:
                        database.execute(f"DELETE FROM t WHERE id = {id_}")
                    product.sql(f"ERASE FROM shop.t WHERE email = 'hidden-{id_}.'")
                eventually(lambda: operations(product) >= {"OPTIMIZE", "VACUUM", "ERASE"})
            finally:
                stop.set()
                writer.join()
            product.run("sync")
            daemon.terminate()
            assert daemon.wait() == 0
        sync(product)
        assert places_of(product, "hidden-") == []
        assert product.rows("SELECT count(*), min(id) FROM table_history('shop.t')") == [(20 + len(turns), 100)]
        sent = events(tmp_path / "out")
        assert [it["after"]["email"] for it in sent if it["op"] == "u"] == [f"turn {n}" for n in range(len(turns))]
        assert [it["before"]["id"] for it in sent if it["op"] == "d"] == [1, 2, 3, 4]
        assert "re-read" not in product.log.read_text()
        product.assert_mirrors(database, feeds=False)
