"""A re-read gives way to the source's other clients."""

import contextlib
import threading
import uuid
from types import SimpleNamespace

import pyarrow as pa
import pymysql
import pytest

from tailrace.config.file import load_config
from tailrace.config.sources import SourceConfig
from tailrace.stream.messages import IncrementalStart, SnapshotRows, SourceTable
from tailrace.stream.positions import Position
from tailrace.stream.reasons import Cause
from tailrace.stream.state import StreamState
from tailrace_connectors.mysql.server import load
from tailrace_pipeline.capture import pacing
from tailrace_pipeline.capture.sources import open_source
from testbed.in_process import sync
from testbed.product import Product
from testbed.servers.base import eventually


@pytest.mark.parametrize(
    ("is_busy", "cause", "options", "pause"),
    [
        (True, Cause.RESYNC, {}, 1.0),
        (True, Cause.OTHER, {"reread_pause_ratio": 0.5}, 0.25),
        (True, Cause.OTHER, {"reread_pause_ratio": 1000}, 10),
        (True, Cause.OTHER, {"reread_pause_ratio": 0}, 0),
        (True, Cause.NEW, {}, 0),
        (False, Cause.OTHER, {}, 0),
    ],
)
def test_a_pause_is_in_proportion_to_the_reading(monkeypatch, is_busy, cause, options, pause):
    clock = [100.0]
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    rows = pa.record_batch({"id": [1]})
    state = StreamState()
    state.observe(IncrementalStart(SourceTable("t", rows.schema, ("id",)), Position(), cause=cause))
    pauses = pacing.LoadPauses(SimpleNamespace(is_busy=lambda _: is_busy), SourceConfig(**options), state)

    def chunks():
        for _ in range(3):
            clock[0] += 0.5
            yield SnapshotRows("t", rows)

    for _ in pauses.timing(chunks()):
        assert pauses.ends_at < clock[0]  # The transaction is still open.
        pauses.begin_if_busy()
        assert max(pauses.ends_at - clock[0], 0) == pause
        clock[0] += 60  # The time that the stream takes over the rows does not count.


@pytest.mark.long
@pytest.mark.parametrize("database", ["mysql"], indirect=True)
@pytest.mark.parametrize("table", ["(id INT) ENGINE MyISAM", "(id INT)", "(id INT PRIMARY KEY)"])
def test_no_pause_begins_while_the_table_is_held(database, table, monkeypatch, tmp_path):
    database.execute(f"CREATE TABLE t {table}", "INSERT INTO t VALUES (1), (2), (3), (4), (5)")
    product = Product(tmp_path, database, source_options="snapshot_chunk_rows = 2")
    sync(product)
    was_held = []

    def is_busy(*_):
        try:
            database.execute("SET lock_wait_timeout = 1", "LOCK TABLES t WRITE", "UNLOCK TABLES")
            was_held.append(False)
        except pymysql.OperationalError:
            was_held.append(True)
        return True

    monkeypatch.setattr(load, "is_busy", is_busy)
    monkeypatch.setattr(pacing, "_MIN_WORK_SECONDS", 1e-9)
    database.execute("ALTER TABLE t ADD c DOUBLE AS (id * 2) STORED")
    sync(product)
    product.assert_mirrors(database)
    assert was_held
    assert not any(was_held)


@pytest.mark.parametrize("database", ["mysql", "mariadb", "postgres"], indirect=True)
def test_a_user_without_privileges_sees_whether_the_source_is_busy(database, tmp_path):
    user = f"u_{uuid.uuid4().hex[:8]}"
    if is_postgres := database.kind == "postgres":
        database.execute(f"CREATE ROLE {user} LOGIN REPLICATION PASSWORD 'p'")
    else:
        database.execute(f"CREATE USER {user}", f"GRANT SELECT ON {database.name}.* TO {user}")
    url = database.url.replace("postgres@", f"{user}:p@").replace("root@", f"{user}@")
    stop = threading.Event()

    def work():
        with database.connect() as connection:
            while not stop.is_set():
                connection.cursor().execute("SELECT pg_sleep(0.002)" if is_postgres else "SELECT SLEEP(0.002)")

    def is_idle():
        assert not source.is_busy(0.025)

    config = load_config(Product(tmp_path, url=url).config)
    with contextlib.closing(open_source(config, "shop", None)) as source, database.connect():
        eventually(is_idle)
        worker = threading.Thread(target=work)
        worker.start()
        try:
            assert source.is_busy(1)
        finally:
            stop.set()
            worker.join()
        eventually(is_idle)
