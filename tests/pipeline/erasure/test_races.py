"""Another writer comes between any two steps of an erasure, or an erasure between two of theirs. Nothing is timed."""

import contextlib
import itertools
import shutil
import threading

import pytest

from tailrace.base import failpoints
from tailrace.config.file import load_config
from tailrace.delta.log.retention import first_retained_version
from tailrace.delta.maintenance.inventory import Inventory
from tailrace.delta.maintenance.log_clean_up import clean_up_log
from tailrace.errors import SqlError, StorageError
from tailrace.upkeep.maintenance_pass import MaintenancePass
from tailrace.warehouse.warehouse import Warehouse
from testbed.compare import assert_feed_replays
from testbed.in_process import sync
from testbed.leaks.search import places_of
from testbed.product import Product
from tests.pipeline.erasure.rig import ERASE, HISTORY, create, live, on_postgres

UPKEEP = "OPTIMIZE crm.t; VACUUM crm.t RETAIN 0 HOURS"
ERASE_7 = "ERASE FROM crm.t WHERE id = 7"


@contextlib.contextmanager
def interrupted(step, action):
    """Run the action at this thread's failpoint of that number or name. The list that it yields says whether it ran."""
    passed = itertools.count(1)
    thread = threading.current_thread()
    ran = []

    def observe(name):
        if threading.current_thread() is thread and not ran and step in (name, next(passed)):
            ran.append(name)
            action()

    failpoints.observer = observe
    try:
        yield ran
    finally:
        failpoints.observer = None


def managed(home):
    product = Product(home)
    product.sql("""
        CREATE DATABASE crm; CREATE TABLE crm.t (id INT, email STRING, n INT);
        INSERT INTO crm.t VALUES (1, 'ann', 0), (7, 'zed-secret', 0), (8, 'bob', 0);
        INSERT INTO crm.t VALUES (9, 'kim', 0)
    """)
    return product


@pytest.mark.long
@pytest.mark.parametrize("upkeep", ["OPTIMIZE crm.t", UPKEEP], ids=["compaction", "vacuum"])
def test_a_writer_at_each_step_loses_nothing(tmp_path, upkeep):
    managed(tmp_path / "start")
    for step in itertools.count(1):
        shutil.copytree(tmp_path / "start", tmp_path / str(step))
        product = Product(tmp_path / str(step))
        script = f"UPDATE crm.t SET n = 1 WHERE id IN (7, 8); INSERT INTO crm.t VALUES (10, 'new', 0); {upkeep}"
        with interrupted(step, lambda product=product, script=script: product.sql(script)) as ran:
            product.sql(ERASE_7)
        if not ran:
            break
        assert product.rows("SELECT id, n FROM crm.t ORDER BY id") == [(1, 0), (8, 1), (9, 0), (10, 0)], ran
        assert places_of(product, "zed-secret") == [], ran
        if "VACUUM" not in upkeep:
            assert_feed_replays(product.changes("crm.t"), product.sql("FROM crm.t"))
    assert step > 8


@pytest.mark.parametrize(
    ("statement", "step", "changed"),
    [("OPTIMIZE crm.t", "compaction-files", 0), ("UPDATE crm.t SET n = 1", "all-files", 1)],
)
def test_a_writer_that_has_read_the_row_does_not_bring_it_back(tmp_path, statement, step, changed):
    product = managed(tmp_path)
    with interrupted(step, lambda: product.sql(ERASE_7)) as ran:
        product.sql(statement)
    assert ran
    assert product.rows("SELECT id, n FROM crm.t ORDER BY id") == [(1, changed), (8, changed), (9, changed)]
    assert places_of(product, "zed-secret") == []
    assert_feed_replays(product.changes("crm.t"), product.sql("FROM crm.t"))


def test_an_insert_of_the_row_that_is_under_way_is_refused(tmp_path):
    product = managed(tmp_path)
    with interrupted("all-files", lambda: product.sql(ERASE_7)), pytest.raises(StorageError, match="An erasure from"):
        product.sql("INSERT INTO crm.t VALUES (7, 'zed-secret-2', 0), (10, 'new', 0)")
    assert product.rows("SELECT id FROM crm.t ORDER BY id") == [(1,), (8,), (9,)]
    assert places_of(product, "zed-secret") == []


def test_upkeep_starts_no_compaction_during_an_erasure(tmp_path):
    managed(tmp_path)
    product = Product(tmp_path, extra="[upkeep]\nsmall_files = 2\n")
    product.sql("INSERT INTO crm.t VALUES (10, 'a', 0); INSERT INTO crm.t VALUES (11, 'b', 0)")

    def has_compacted():
        with Warehouse(load_config(product.config)) as warehouse:
            MaintenancePass(warehouse, lambda: None, beside_writers=False).run()
        return "OPTIMIZE" in product.sql("DESCRIBE HISTORY crm.t")["operation"].to_pylist()

    during = []
    with interrupted(1, lambda: during.append(has_compacted())):
        product.sql(ERASE_7)
    assert (during, has_compacted()) == ([False], True)


def test_a_clean_up_of_the_log_while_it_is_read(tmp_path, monkeypatch):
    product = managed(tmp_path)
    product.sql(f"UPDATE crm.t SET n = 1; {UPKEEP}; UPDATE crm.t SET n = 2")
    take_in = Inventory._take_in
    cleaned = []

    def clean_up_first(inventory, commit):
        log = inventory.table.log
        cleaned.append(clean_up_log(log, 0, 3600, first_retained_version(log.snapshot()), lambda: None))
        monkeypatch.undo()
        take_in(inventory, commit)

    monkeypatch.setattr(Inventory, "_take_in", clean_up_first)
    product.sql(ERASE_7)
    assert cleaned[0] > 2
    assert product.rows("SELECT id, n FROM crm.t ORDER BY id") == [(1, 2), (8, 2), (9, 2)]
    assert places_of(product, "zed-secret") == []


def test_a_condition_that_reads_its_own_table_is_decided_once(tmp_path):
    product = managed(tmp_path)
    product.sql("ERASE FROM crm.t WHERE id = (SELECT min(id) FROM crm.t)")
    assert product.rows("SELECT id FROM crm.t ORDER BY id") == [(7,), (8,), (9,)]
    assert product.rows("SELECT count(*), min(id) FROM crm.t VERSION AS OF 1") == [(2, 7)]
    assert product.rows("SELECT count(*) FROM crm.t VERSION AS OF 1") == [(2,)]


@pytest.mark.long
@on_postgres
def test_a_row_that_returns_during_the_erasure_stays(database, tmp_path):
    product = Product(tmp_path, database, source_options=HISTORY)
    create(product, database)
    live(product, database)

    def insert_again():
        database.execute("INSERT INTO t VALUES (7, 'again')")
        product.run("sync")

    with interrupted("all-files", insert_again), pytest.raises(SqlError, match=r"still exists.*left unfinished"):
        product.sql(ERASE)
    product.assert_mirrors(database)
    assert product.rows("SELECT email FROM shop.t FOR SYSTEM_TIME ALL WHERE id = 7") == [("again",)]
    database.execute("DELETE FROM t WHERE id = 7")
    sync(product)
    product.sql(ERASE)
    assert places_of(product, "zed-secret", "again") == []
