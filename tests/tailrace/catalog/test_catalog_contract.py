"""What every catalog promises, with every storage."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import sqlalchemy as sa

from tailrace.base.cancellation import CancelScope
from tailrace.catalog import migrations
from tailrace.catalog.catalog import NameTaken, TableEntry, TableKind
from tailrace.catalog.schema.pipelines import CHECKPOINTS
from tailrace.catalog.sink_progress import Fault, SinkProgress
from tailrace.catalog.source_progress import SourceCheckpoint, SourceProgress, TableStatus
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.errors import CommitConflict, ConfigError, StorageError, UnsupportedTable
from tailrace.ownership.fencing import take_apply_token
from tailrace.ownership.leases import LeaseLost, source_lease
from tailrace.stream.lifecycle import State
from tailrace.stream.positions import Position
from tailrace.stream.reasons import Cause
from tailrace_pipeline.runtime.standby import keep_trying_under_leases
from tailrace_pipeline.runtime.supervisor import in_background
from testbed.servers.base import eventually
from tests.tailrace.deployments import Deployment

both_catalogs = pytest.mark.parametrize("deployment", ["local-sqlite", "local-postgres"], indirect=True)
postgres_only = pytest.mark.parametrize("deployment", ["local-postgres"], indirect=True)
NEVER = CancelScope()


def together(task, count=6):
    """Each call's result or error."""
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        return task(number)

    with ThreadPoolExecutor(count) as pool:
        return [future.exception() or future.result() for future in [pool.submit(run, n) for n in range(count)]]


def test_racing_starts_make_one_warehouse(deployment):
    def start(_):
        with deployment.open() as warehouse:
            return warehouse.id, warehouse.message_key.id

    assert set(together(start)) == {start(0)}


def test_statements(deployment):
    deployment.sql(
        "CREATE DATABASE a; USE a; CREATE TABLE t (id INT, part STRING) PARTITIONED BY (part);"
        "INSERT INTO t VALUES (1, 'x/y'), (2, 'é %'), (3, NULL); UPDATE t SET id = 4 WHERE id = 2;"
        "DELETE FROM t WHERE id = 1; RESTORE TABLE t TO VERSION 2; OPTIMIZE t; VACUUM t; ALTER TABLE t RENAME TO u;"
        "DROP TABLE u; UNDROP TABLE u; CREATE USER ann; GRANT READ ON DATABASE a TO ann"
    )
    assert deployment.rows("SELECT * FROM a.u ORDER BY id") == [(1, "x/y"), (3, None), (4, "é %")]
    (deployment.home / "n.csv").write_text("n\n5\n")
    loading = f"CREATE VOLUME a.v; PUT '{deployment.home}/n.csv' @a.v; CREATE TABLE a.n FROM @a.v; SELECT * FROM a.n"
    assert deployment.rows(loading) == [(5,)]
    deployment.sql("DROP TABLE a.u PURGE; DROP TABLE a.n PURGE")
    assert deployment.files("^a/") == {}


def test_racing_writers_get_contiguous_versions(deployment):
    deployment.sql("CREATE DATABASE a; CREATE TABLE a.t (n INT)")
    together(lambda number: deployment.sql(f"INSERT INTO a.t VALUES ({number})"), 4)
    feed = deployment.changes("a.t")
    assert (sorted(feed["n"].to_pylist()), feed["_commit_version"].to_pylist()) == ([0, 1, 2, 3], [1, 2, 3, 4])


@both_catalogs
def test_a_name_belongs_to_one_table_until_that_is_dropped(deployment):
    with deployment.open() as warehouse:
        catalog = warehouse.catalog

        def create(_, name="t"):
            catalog.ensure_database("a")
            catalog.add_table(TableEntry.new("a", name, TableKind.MANAGED))

        for _ in range(2):
            outcomes = together(create)
            assert sorted(isinstance(outcome, NameTaken) for outcome in outcomes) == [False] + [True] * 5
            assert outcomes.count(None) == 1
            catalog.update_table(replace(catalog.find_table("a", "t"), dropped_at=1.5))
        for name in ("t", "_x", "U"):
            create(0, name)
        assert [entry.name for entry in catalog.tables()] == ["U", "_x", "t"]
        dropped = catalog.tables(dropped=True)[0]
        assert not catalog.swap_table(dropped, replace(dropped, dropped_at=None))
        assert len(deployment.files("table.json")) == 5


@both_catalogs
def test_progress_comes_back_as_saved(deployment):
    checkpoint = SourceCheckpoint("s", "i", Position(), 1e9 + 0.123456, {"offset": 2**60}, {"é": 1})
    status = TableStatus(State.SNAPSHOTTING, "why", incremental={"cursor": ["\0"]}, cause=Cause.RESYNC)
    with deployment.open() as warehouse:
        source = SourceProgress(warehouse.catalog, "shop")
        sink = SinkProgress(warehouse.catalog, "out")
        assert together(lambda _: source.save_checkpoint(checkpoint)) == [None] * 6
        source.save_status("t", status)
        assert (source.checkpoint(), source.statuses()) == (checkpoint, {"t": status})
        sink.enrol({"a": FeedPosition(1, 2**40, 2**50, in_snapshot=True), "b": None})
        sink.save_table_fault("a", Fault("cause", "fix", True))
        assert sink.read().positions == {"a": (1, 2**40, 2**50, True, False), "b": None}
        assert sink.read().table_faults == {"a": Fault("cause", "fix", True)}


@both_catalogs
def test_nothing_of_an_earlier_writer_lands_after_a_takeover(deployment):
    with deployment.open() as warehouse:
        old = take_apply_token(warehouse.catalog, "shop")
        seen = []

        @sa.event.listens_for(warehouse.catalog.database._engine, "before_execute")
        def take_over_after_the_check(_, statement, *__):
            if getattr(statement, "is_insert", False) and statement.table is CHECKPOINTS:
                seen.append(in_background(lambda: take_apply_token(warehouse.catalog, "shop").checkpoint()))
                NEVER.wait(0.3)  # Time for the takeover to get through, if it wrongly could.

        old.save_checkpoint(SourceCheckpoint("old", "", Position()))
        assert seen[0].result().stream == "old"
        with pytest.raises(CommitConflict):
            old.save_checkpoint(None)
        assert old.checkpoint().stream == "old"


@both_catalogs
def test_a_migration_runs_once_and_whole(deployment, monkeypatch):
    deployment.sql("CREATE DATABASE a")
    runs = []

    def third(connection):
        connection.execute(sa.text("ALTER TABLE databases ADD COLUMN note TEXT"))
        connection.execute(sa.text("UPDATE databases SET note = 'migrated'"))
        runs.append(3)
        if len(runs) == 1:
            connection.execute(sa.text("SELECT broken"))

    monkeypatch.setitem(migrations.MIGRATIONS, 3, third)
    with pytest.raises(StorageError, match="broken"):
        deployment.open()
    assert together(lambda _: deployment.open().close()) == [None] * 6
    assert runs == [3, 3]
    with deployment.open() as warehouse, warehouse.catalog.transaction() as connection:
        assert connection.execute(sa.text("SELECT name, note FROM databases")).all() == [("a", "migrated")]
    monkeypatch.undo()
    with pytest.raises(UnsupportedTable, match="format version 3, and this release reads version 2"):
        deployment.open()


@both_catalogs
def test_leases(deployment):
    def is_free(name, shared=False):
        with source_lease(other.catalog, name).try_hold(NEVER, shared=shared) as ended:
            return ended is not None

    with deployment.open() as one, deployment.open() as other:
        with (
            source_lease(one.catalog, "alone").try_hold(NEVER),
            source_lease(one.catalog, "shared").try_hold(NEVER, shared=True),
        ):
            assert [is_free("alone"), is_free("alone", True), is_free("shared")] == [False] * 3
            assert [is_free("shared", True), is_free("third")] == [True] * 2
            assert [source_lease(other.catalog, name).is_held() for name in ("alone", "shared", "third", "new")] == [
                True,
                True,
                False,
                False,
            ]
        assert [is_free("alone"), is_free("shared")] == [True] * 2
        assert together(lambda _: any(source_lease(other.catalog, "alone").is_held() for _ in range(50))) == [False] * 6


@postgres_only
def test_a_lost_connection_ends_a_lease_but_not_the_catalog(deployment):
    def hold():
        with source_lease(warehouse.catalog, "shop").try_hold(NEVER) as ended:
            assert warehouse.catalog.databases() == []
            deployment.cut_connections()
            assert ended.wait(60)

    with deployment.open() as warehouse:
        with pytest.raises(LeaseLost):
            hold()
        assert warehouse.catalog.databases() == []


@postgres_only
def test_a_daemon_that_lost_its_lease_stands_by(deployment, caplog):
    stop = CancelScope()
    may_end = threading.Event()
    turns = []

    def work(ended):
        turns.append(ended)
        assert ended.wait(120)
        assert may_end.wait(120)

    with deployment.open() as one, deployment.open() as other:
        daemon = in_background(
            lambda: keep_trying_under_leases("shop", [source_lease(one.catalog, name) for name in "ab"], work, stop)
        )
        eventually(lambda: turns[0])
        deployment.cut_connections()
        with source_lease(other.catalog, "b").try_hold(NEVER) as ended:
            assert ended
            may_end.set()
            eventually(lambda: "standing by" in caplog.text)
            assert len(turns) == 1
        eventually(lambda: turns[1])
        stop.set()
        daemon.result(60)


@postgres_only
def test_a_catalog_and_a_warehouse_keep_to_each_other(deployment, tmp_path):
    deployment.sql("CREATE DATABASE a")
    stranger = Deployment(tmp_path / "stranger", catalog=deployment.catalog)
    with pytest.raises(ConfigError, match="belongs to another warehouse"):
        stranger.open()
    assert list(stranger.home.iterdir()) == [stranger.config]
    Deployment(stranger.home).open().close()
    with pytest.raises(ConfigError, match="belongs to another warehouse"):
        Deployment(stranger.home, catalog=deployment.catalog).open()


@postgres_only
@pytest.mark.parametrize("login", ["nobody:hunter2@", "a:hunter2%zz@", "a:hun/ter2@", "a:hun@ter2@", "a:hun?ter2@"])
def test_the_password_is_never_shown(deployment, login):
    deployment.reconfigure("postgres@", login)
    with pytest.raises((ConfigError, StorageError), match="catalog") as caught:
        deployment.open()
    assert not any(part in str(caught.value) for part in ("hun", "ter2"))


@postgres_only
def test_a_schema_of_its_own_is_enough(deployment):
    user = deployment.catalog.name
    deployment.catalog.execute(f"CREATE USER {user} PASSWORD 'p@ss'")
    deployment.reconfigure("postgres@", f"{user}:p%40ss@")
    with pytest.raises(StorageError, match="owner of the database"):
        deployment.open()
    deployment.catalog.execute(f"CREATE SCHEMA tailrace AUTHORIZATION {user}")
    assert deployment.rows("CREATE DATABASE a; SHOW DATABASES")[0][0] == "a"
