"""The slot, the publication, positions, and the connection to them."""

import contextlib
import re
import subprocess
import sys
import threading

import pytest

from tailrace.errors import DifferentServer, PositionLost, Retry, SourceUnreachable, TailraceError
from tailrace.stream.messages import RowChanges, Truncate, UnloggedChange
from tailrace_connectors.postgres.schema.publication import Publication
from tailrace_connectors.postgres.server import slot, wal
from tailrace_connectors.postgres.server.names import object_name
from tailrace_connectors.source import BATCH_BYTES
from testbed.servers.base import eventually
from tests.connectors.postgres.mirror import ALL_VERSIONS, batches_until, confirmed


@pytest.fixture
def synced(database, mirror):
    database.execute("CREATE TABLE t (id int PRIMARY KEY, v text)")
    mirror.sync()
    return mirror


def leftovers(database):
    slots = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
    return [name for (name,) in database.execute(f"{slots} UNION ALL SELECT pubname FROM pg_publication")]


def read_all(mirror):
    head = mirror.source.head()
    with contextlib.closing(mirror.tail()) as reader:
        return list(batches_until(reader, head))


def read_for_ever(reader):
    for _ in batches_until(reader, wal.position(2**62)):
        pass


def test_names_are_valid_and_distinct():
    sources = ["shop", "Shop", "ü" * 99, "ö" * 99, "a'; --"]
    names = {object_name(warehouse * 32, source) for warehouse in "ab" for source in sources}
    assert len(names) == 10
    assert all(re.fullmatch("[a-z0-9_]{1,54}", name) for name in names)


def test_check_head_and_discover_do_not_load_numba(database):
    script = (
        "import sys; from tailrace_connectors.source import SourceSettings;"
        "from tailrace_connectors.postgres.source import PostgresSource;"
        "source = PostgresSource(SourceSettings('shop', sys.argv[1], bool, None));"
        "assert not source.check() and source.head() and source.discover({}) and 'numba' not in sys.modules"
    )
    database.execute("CREATE TABLE t (id int PRIMARY KEY)")
    subprocess.run([sys.executable, "-c", script, database.url], check=True)
    assert leftovers(database) == []


def test_start_replaces_and_teardown_removes_only_its_own(database, synced, mirrors):
    other = mirrors()
    other.start()
    database.execute("INSERT INTO t VALUES (1)")
    synced.source.start_stream()
    with pytest.raises(PositionLost, match="moved on"):
        synced.sync()
    assert synced.source.teardown() == [f"replication slot {synced.name}", f"publication {synced.name}"]
    assert synced.source.teardown() == []
    assert leftovers(database) == [other.name] * 2


@pytest.mark.parametrize("step", [(Publication, "prepare"), (slot.Slot, "create")])
def test_an_interrupted_start_is_recovered(database, synced, monkeypatch, step):
    with monkeypatch.context() as patch:
        patch.setattr(*step, lambda _: sys.exit())
        with pytest.raises(SystemExit):
            synced.start()
    synced.restart()
    with pytest.raises(PositionLost):
        synced.sync()
    database.execute("INSERT INTO t VALUES (1)")
    synced.start()
    synced.sync()
    synced.assert_equal()


@pytest.mark.parametrize(
    "damage",
    [
        "SELECT pg_drop_replication_slot('{}')",
        "SELECT pg_replication_slot_advance('{}', pg_current_wal_flush_lsn())",
        "DROP PUBLICATION {}",
    ],
    ids=["slot dropped", "slot advanced", "publication dropped"],
)
def test_a_lost_position_is_noticed_by_verify_and_by_the_reader(database, synced, damage):
    database.execute("INSERT INTO t VALUES (1)")
    eventually(lambda: database.execute(damage.format(synced.name)) is not None)
    database.execute("INSERT INTO t VALUES (2)")
    with pytest.raises(PositionLost):
        synced.source.verify_stream(synced.identity, synced.position)
    with pytest.raises(PositionLost):
        read_all(synced)


def test_another_database_or_a_shorter_log_is_a_different_server(database, synced, mirrors):
    with database.server.database() as other, pytest.raises(DifferentServer, match="system identifier"):
        mirrors(of=other).source.verify_stream(synced.identity, synced.position)
    with pytest.raises(DifferentServer, match="log ends"):
        synced.source.verify_stream(synced.identity, wal.position(2**50))


def test_a_held_slot_is_awaited_and_then_retryable(database, synced, monkeypatch):
    holder = synced.tail()
    with monkeypatch.context() as patch:
        patch.setattr(slot, "RELEASE_SECONDS", 0.1)
        for attempt in (synced.tail, synced.source.teardown):
            with pytest.raises(TailraceError, match="in use") as caught:
                attempt()
            assert caught.value.retry == Retry.BACKOFF
    assert leftovers(database) == [synced.name] * 2
    threading.Timer(0.2, holder.close).start()
    synced.tail().close()


def test_only_what_was_acknowledged_is_confirmed(database, synced):
    before = confirmed(synced)
    database.execute("INSERT INTO t VALUES (1)")
    first = read_all(synced)[-1].position
    assert confirmed(synced) == before
    database.execute("INSERT INTO t VALUES (2)")
    head = synced.source.head()
    with contextlib.closing(synced.source.tail(first, list(synced.known.values()))) as reader:
        events = [event for batch in batches_until(reader, head) for event in batch.events]
        assert [event.rows["id"].to_pylist() for event in events] == [[2]]
        assert confirmed(synced) == before
        reader.acknowledge(first)
    assert confirmed(synced) == first


def test_an_idle_reader_advances_in_position_and_time(database, synced):
    with contextlib.closing(synced.tail()) as reader, database.server.database() as other:
        other.execute("CREATE TABLE elsewhere AS SELECT 1")
        ((lsn, now),) = other.execute("SELECT pg_current_wal_lsn()::text, extract(epoch FROM now())::float8")
        for batch in batches_until(reader, wal.position(2**62)):
            assert not batch.events
            if (batch.timestamp or 0) >= now:
                break
        reader.acknowledge(batch.position)
    assert confirmed(synced).includes(wal.position(wal.parse_lsn(lsn)))


@pytest.mark.parametrize("database", ALL_VERSIONS, indirect=True)
def test_head_covers_asynchronous_commits(database, synced):
    database.execute("SET synchronous_commit = off", "INSERT INTO t VALUES (1)")
    synced.sync()
    synced.assert_equal()


@pytest.mark.parametrize("size", [10, 30_000], ids=["in memory", "partly on disk"])
@pytest.mark.parametrize("database", ["postgres-15", "postgres-18"], indirect=True)
def test_head_is_the_end_of_a_record_on_disk_despite_an_open_transaction(database, synced, size):
    """Only such a position is reached without waiting for the server's next flush."""
    with database.connect() as idle, idle.transaction():
        database.execute("CREATE EXTENSION pg_walinspect", "INSERT INTO t VALUES (1)")
        idle.execute("SELECT pg_logical_emit_message(true, 'pad', repeat('x', %s))", [size])
        ((written,),) = database.execute("SELECT pg_current_wal_insert_lsn()::text")
        head = synced.source.head()
        start = wal.format_lsn(synced.position.next_offset(wal.ORIGIN))
        records = database.execute(
            f"SELECT end_lsn::text, record_type FROM pg_get_wal_records_info('{start}', pg_current_wal_flush_lsn())"
        )
    ends = {wal.position(wal.parse_lsn(end)): kind for end, kind in records}
    assert head in ends
    # Autovacuum or another database may have committed since.
    before = wal.position(wal.parse_lsn(written))
    assert {head.includes(end) for end, kind in ends.items() if kind == "COMMIT" and before.includes(end)} == {True}


def test_head_on_a_fresh_page_needs_no_wait_for_a_flush(database, synced, monkeypatch):
    def head_after_switch():
        database.execute("SELECT pg_switch_wal()")
        head = synced.source.head()
        assert head.next_offset(wal.ORIGIN) % 2**24 == 0  # Fails if the server happened to write meanwhile.
        return head

    monkeypatch.delattr(wal, "_whole_records_end")
    synced.catch_up(eventually(head_after_switch, seconds=10))


def test_only_a_huge_transaction_is_split(database, synced):
    insert = "INSERT INTO t SELECT n, repeat('x', 1900) FROM generate_series({}, {}) n"
    database.execute(*(insert.format(n * 500, n * 500 + 499) for n in range(6)))
    assert all(batch.position for batch in read_all(synced))
    database.execute("SET synchronous_commit = on", insert.format(10_000, 16_999))
    batches = [batch for batch in read_all(synced) if batch.events]
    assert sum(batch.position is None for batch in batches) >= 2
    assert max(event.rows.nbytes for batch in batches for event in batch.events) < 1.1 * BATCH_BYTES
    assert sum(len(event.rows) for batch in batches for event in batch.events) == 10_000
    for batch in (batch for batch in batches if batch.position):
        assert all(batch.position.covers_each(event.origin, event.transactions).all() for event in batch.events)


def test_rows_go_on_around_those_that_do_not_fit(database, mirror):
    database.execute("CREATE TABLE t (id int PRIMARY KEY, a int[])")
    mirror.sync()
    database.execute(
        "INSERT INTO t VALUES (1)",
        "ALTER TABLE t ALTER id TYPE text",
        "INSERT INTO t VALUES (2), (3)",
        "INSERT INTO t VALUES (4)",
        "ALTER TABLE t ALTER id TYPE int USING id::int",
        "INSERT INTO t VALUES (5, '{5}'), (6, '{{6}}'), (7, '{7}')",
        "TRUNCATE t",
        "INSERT INTO t VALUES (8)",
    )
    events = [event for batch in read_all(mirror) for event in batch.events]
    told = [event.rows["id"].to_pylist() if isinstance(event, RowChanges) else type(event) for event in events]
    assert told == [[1], UnloggedChange, UnloggedChange, [5], UnloggedChange, [7], Truncate, [8]]


@pytest.mark.parametrize("database", ["postgres", "postgres-18"], indirect=True)
def test_a_publication_dropped_while_streaming_is_noticed_and_replaced(database, synced):
    """From 18 on, the stream just goes quiet."""

    def go_on(reader):
        synced.read(reader, synced.source.head())
        synced.refresh()

    with contextlib.closing(synced.tail()) as reader:
        database.execute(f"DROP PUBLICATION {synced.name}", "INSERT INTO t VALUES (1)")
        with pytest.raises(PositionLost, match="publication"):
            go_on(reader)
    synced.start()
    synced.sync()
    synced.assert_equal()


def test_a_killed_sender_is_not_hidden(database, synced):
    with contextlib.closing(synced.tail()) as reader:
        database.execute(
            f"SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = '{synced.name}'"
        )
        with pytest.raises(SourceUnreachable):
            read_for_ever(reader)


def test_each_stretch_of_rows_counts_its_own_adjusted_keys_old_ones_included(database, mirror):
    database.execute("CREATE TABLE t (d date, n numeric(4), a timestamptz[], PRIMARY KEY (d, n, a))")
    mirror.sync()
    database.execute(
        "INSERT INTO t VALUES ('2000-01-01', 1, '{}')",
        "TRUNCATE t",
        "INSERT INTO t VALUES ('infinity', 'NaN', '{-infinity}')",
        "UPDATE t SET d = '2000-01-01', n = 1, a = '{}'",
        "TRUNCATE t",
        "INSERT INTO t VALUES ('0001-12-31 BC', 1, '{10000-01-01}')",
        "DELETE FROM t",
    )
    events = [event for batch in read_all(mirror) for event in batch.events if isinstance(event, RowChanges)]
    assert [event.adjusted for event in events] == [{}, {"d": 2, "n": 2, "a": 2}, {"d": 2, "a": 2}]
