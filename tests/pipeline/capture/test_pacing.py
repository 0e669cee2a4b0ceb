"""A re-read gives way to the source's other clients."""

import contextlib
import threading
import uuid
from types import SimpleNamespace

import pyarrow as pa
import pytest

from tailrace.config.file import load_config
from tailrace.config.sources import SourceConfig
from tailrace.stream.messages import IncrementalStart, SnapshotRows, SourceTable
from tailrace.stream.positions import Position
from tailrace.stream.reasons import Cause
from tailrace.stream.state import StreamState
from tailrace_pipeline.capture import pacing
from tailrace_pipeline.capture.sources import open_source
from testbed.product import Product
from testbed.servers import eventually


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
        assert max(pauses.ends_at - clock[0], 0) == pause
        clock[0] += 60  # The time that the stream takes over the rows does not count.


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
