"""`sync` succeeds beside a daemon only if the daemon keeps what the sync's own config asks for."""

import time

import pytest

from tailrace.errors import TailraceError
from tailrace.warehouse.signals import Signals
from tailrace_pipeline.tasks.catch_up_waiter import CatchUpWaiter
from testbed.in_process import sync
from testbed.product import Product
from tests.pipeline.service.shop import Shop, postgres_only


@pytest.mark.sample("mysql")
def test_sync_vouches_only_for_its_own_config(tmp_path, database):
    tables = [f"CREATE TABLE {name} (id INT PRIMARY KEY, note TEXT)" for name in "ab"]
    database.execute(*tables)
    sync(Product(tmp_path, database))
    daemon = Shop(tmp_path, database, 'exclude = ["b"]')

    def sync_with(source, options):
        sync(Product(tmp_path, source, source_options=options))

    with daemon.warehouse, daemon.running(), database.server.database() as other:
        daemon.port.await_readiness(200, "capture shop: working")
        other.execute(*tables)
        with pytest.raises(AssertionError, match="its config leaves out the table b"):
            sync_with(database, "")
        with pytest.raises(AssertionError, match="teardown"):
            sync_with(other, 'exclude = ["b"]')
        with pytest.raises(AssertionError, match="other columns of a than id"):
            sync_with(database, 'tables = ["a"]\n[sources.shop.table.a]\nexclude_columns = ["note"]')
        database.execute("CREATE TABLE c (id INT PRIMARY KEY)", "INSERT INTO c VALUES (1)", "ALTER TABLE a ADD n INT")
        sync_with(database, 'tables = ["a", "c"]')
        assert (daemon.ids("c"), daemon.table("a").column_names) == ([1], ["id", "note", "n"])
        assert Signals(daemon.warehouse, "shop").unanswered() == []


@postgres_only
def test_a_daemon_that_has_just_started_has_yet_to_drop_what_it_leaves_out(shop, database, tmp_path):
    daemon = Shop(tmp_path, database, 'exclude = ["b"]')

    def wait_for_it():
        while not (bystander.is_working() and bystander.has_caught_up()):
            time.sleep(0.05)

    bystander = CatchUpWaiter(shop.warehouse, "shop")
    with daemon.warehouse, daemon.running(), pytest.raises(TailraceError, match="leaves out the table b"):
        wait_for_it()
