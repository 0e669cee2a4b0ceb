"""Keyed tables in chunks."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.stream.messages import Blocked, ChunkEnd, IncrementalStart, SnapshotRows
from tailrace_connectors.postgres.server import wal
from tailrace_connectors.postgres.snapshot import incremental
from testbed.servers.base import eventually
from testbed.servers.postgres import Postgres
from tests.connectors.postgres.mirror import ALL_VERSIONS, Copy, Mirror, batches_until

TYPES = """
CREATE EXTENSION citext; CREATE TYPE size AS ENUM ('s', 'm', 'l'); CREATE DOMAIN fit AS size;
CREATE DOMAIN positive AS int; CREATE TYPE pair AS (x int, y text);
DO $$ BEGIN CREATE COLLATION numbers (provider = icu, locale = 'en-u-kn');
EXCEPTION WHEN feature_not_supported THEN CREATE COLLATION numbers FROM "POSIX"; END $$;
"""
SIZE = "(enum_range(NULL::size))[n % 3 + 1]"
KEYS = {
    "integer": ("a int PRIMARY KEY", "-n"),
    "words": ("a varchar(40) COLLATE numbers PRIMARY KEY", r"E'it''s\\\t漢%$1' || n"),
    "padded": ("a char(5), b bit(3), PRIMARY KEY (a, b)", "n / 8, n::bit(3)"),
    "uuid": ("a uuid PRIMARY KEY", "md5(n::text)::uuid"),
    "numbers": ("a numeric, b float4, PRIMARY KEY (a, b)", "CASE WHEN n < 9 THEN 'NaN' ELSE n / 9 / 7.0 END, n / 3.0"),
    "enums": ("a fit, b size, c positive, PRIMARY KEY (a, b, c)", f"{SIZE}, 'm', -n"),
    "extension": ("a int, b citext, PRIMARY KEY (a, b)", "n % 2, chr(65 + n / 2 + n / 2 % 2 * 32)"),
    "containers": ("a int[], b pair, c bytea, PRIMARY KEY (a, b, c)", "ARRAY[n % 2], (n % 3, ',')::pair, int4send(n)"),
    "times": ("a timestamptz PRIMARY KEY", "'2024-01-01'::timestamptz + n * interval '1 microsecond'"),
    "odd_index": ("a text NOT NULL, b int NOT NULL, c text NOT NULL", "n % 2, n % 5, n"),
    "parted": ("a int, b text, PRIMARY KEY (b, a)) PARTITION BY HASH (a", "n, n % 2"),
}
AFTER_CREATION = """
CREATE UNIQUE INDEX odd ON odd_index (a text_pattern_ops, b DESC, c COLLATE numbers NULLS FIRST);
ALTER TABLE odd_index REPLICA IDENTITY USING INDEX odd;
CREATE TABLE part0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE part1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
"""
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 10)"


def follow(mirror):
    mirror.start()
    tables = mirror.source.discover({})
    assert mirror.source.follow(tables) == []
    return tables


def begin(mirror):
    (table,) = follow(mirror)
    return mirror.source.begin_incremental_snapshot(table, 3).table


def chunks(mirror, table, rows):
    cursor = None
    while True:
        *parts, end = mirror.source.chunk(table, cursor, rows)
        yield [part.rows for part in parts]
        if (cursor := end.cursor) is None:
            return


def values(messages, column="v"):
    assert isinstance(messages[-1], ChunkEnd)
    return [value for part in messages if isinstance(part, SnapshotRows) for value in part.rows[column].to_pylist()]


@pytest.mark.parametrize("database", ALL_VERSIONS, indirect=True)
@pytest.mark.sample("postgres")
def test_every_kind_of_key_gives_each_row_once(database, mirror):
    database.execute(
        TYPES,
        *(f'CREATE TABLE "{name}" ({columns})' for name, (columns, _) in KEYS.items()),
        AFTER_CREATION,
        *(f'INSERT INTO "{name}" SELECT {row} FROM generate_series(1, 40) n' for name, (_, row) in KEYS.items()),
        "ALTER DOMAIN positive ADD CHECK (VALUE > 0) NOT VALID",
    )
    for table in follow(mirror):
        start = mirror.source.begin_incremental_snapshot(table, 7)
        assert start, table.name
        copy = mirror.copies[table.name] = Copy(start.table)
        sizes = []
        for batches in chunks(mirror, start.table, 7):
            sizes.append(sum(map(len, batches)))
            for batch in batches:
                copy.add_all(batch)
        assert sizes == [7] * 5 + [5], table.name
    mirror.assert_equal(*KEYS)


@pytest.mark.parametrize("database", ["postgres-15", "postgres-18"], indirect=True)
def test_a_chunk_reads_only_its_own_stretch_of_the_index(database, mirror):
    database.execute(
        "CREATE TABLE t (a int, b int, v text, PRIMARY KEY (a, b)) WITH (autovacuum_enabled = off)",
        "INSERT INTO t SELECT n / 50000, n FROM generate_series(1, 60000) n; SELECT pg_stat_force_next_flush()",
    )
    table = begin(mirror)

    def pages_read():
        mirror.source._session.rows("SELECT pg_stat_force_next_flush()")
        pages = "heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit"
        return database.execute(f"SELECT {pages} FROM pg_statio_user_tables")[0][0]

    before = pages_read()
    assert values(list(mirror.source.chunk(table, '["0", "49998"]', 3)), "b") == [49999, 50000, 50001]
    assert 0 < pages_read() - before < 40


def test_small_and_keyless_tables_are_read_whole_whatever_the_statistics_say(database, mirror):
    database.execute(TABLE, "ANALYZE t", "CREATE TABLE u AS TABLE t; ALTER TABLE u REPLICA IDENTITY FULL")
    keyed, keyless = follow(mirror)
    eventually(lambda: assert_none(mirror.source.begin_incremental_snapshot(keyed, 10)))
    assert mirror.source.begin_incremental_snapshot(keyless, 1) is None
    database.execute("INSERT INTO t VALUES (11)")
    assert isinstance(mirror.source.begin_incremental_snapshot(keyed, 10), IncrementalStart)


def assert_none(value):
    assert value is None


def test_an_unrelated_open_transaction_holds_up_no_keyed_table(database, mirror):
    database.execute(TABLE)
    (table,) = follow(mirror)
    with database.connect() as other, other.transaction():
        other.execute("CREATE TABLE elsewhere AS SELECT 1")
        start = mirror.source.begin_incremental_snapshot(table, 1000)
        messages = list(mirror.source.chunk(start.table, None, 1000))
        assert len(values(messages)) == 10
        mirror.catch_up(messages[-1].high_watermark)


def test_wide_rows_end_a_chunk_early(database, mirror, monkeypatch):
    monkeypatch.setattr(incremental, "CHUNK_BYTES", 250_000)
    database.execute(TABLE, "UPDATE t SET v = repeat('x', 100000)")
    sizes = [sum(map(len, batches)) for batches in chunks(mirror, begin(mirror), 1000)]
    assert sum(sizes) == 10
    assert max(sizes) == 3


@pytest.mark.parametrize("restart", [False, True])
def test_a_writer_from_before_the_table_was_published_is_awaited(database, mirror, restart):
    database.execute(TABLE)
    mirror.start()
    with database.connect() as early, early.transaction():
        early.execute("UPDATE t SET v = 'early' WHERE id = 1")
        (table,) = mirror.source.discover({})
        mirror.source.follow([table])
        table = mirror.source.begin_incremental_snapshot(table, 3).table
        if restart:
            mirror.restart()
        assert list(mirror.source.chunk(table, None, 1)) == []
    assert values(list(mirror.source.chunk(table, None, 1))) == ["early"]


def test_a_later_writer_is_not_awaited_and_an_asynchronous_commit_is_under_the_high_watermark(database, mirror):
    database.execute(TABLE)
    table = begin(mirror)
    with database.connect() as late, late.transaction():
        late.execute("UPDATE t SET v = 'open' WHERE id = 1")
        database.execute("SET synchronous_commit = off", "UPDATE t SET v = 'quick' WHERE id = 2")
        messages = list(mirror.source.chunk(table, None, 2))
        assert values(messages) == [None, "quick"]
        with contextlib.closing(mirror.source.tail(mirror.position, [table])) as reader:
            (event,) = [event for batch in batches_until(reader, messages[-1].high_watermark) for event in batch.events]
        assert messages[-1].high_watermark.covers_each(wal.ORIGIN, event.transactions).all()


def test_a_commit_that_was_streamed_but_is_not_yet_visible_is_awaited(servers):
    flags = ("--fsync=off", "--synchronous-standby-names=absent", "--synchronous-commit=local")
    with Postgres("16", *flags) as server, server.database() as database, ThreadPoolExecutor() as pool:
        database.execute(TABLE)
        mirror = Mirror(database)
        table = begin(mirror)
        with contextlib.closing(mirror.source), contextlib.closing(mirror.source.tail(mirror.position, [table])) as log:
            commit = pool.submit(database.execute, "SET synchronous_commit = on", "UPDATE t SET v = 'new'")
            try:
                next(batch for batch in batches_until(log, wal.position(2**62)) if batch.events)
                assert list(mirror.source.chunk(table, None, 1)) == []
            finally:
                eventually(lambda: database.execute(RELEASE)[0])
            commit.result()
            assert values(list(mirror.source.chunk(table, None, 1))) == ["new"]


RELEASE = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def test_a_locked_table_gives_nothing_and_a_chunk_leaves_nothing_behind(database, mirror):
    database.execute(TABLE)
    table = begin(mirror)
    with database.connect() as other, other.transaction():
        other.execute("LOCK TABLE t")
        assert list(mirror.source.chunk(table, None, 3)) == []
        assert isinstance(mirror.source.begin_incremental_snapshot(table, 1000), IncrementalStart)
    suspended = mirror.source.chunk(table, None, 3)
    next(suspended)
    database.execute("BEGIN; LOCK TABLE t NOWAIT; COMMIT")


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ALTER v TYPE text USING 'other'",
        "ALTER TABLE t RENAME v TO w",
        "DROP TABLE t",
        f"ALTER TABLE t RENAME TO old; {TABLE}",
    ],
)
def test_a_changed_table_gives_nothing_and_discover_tells(database, mirror, change):
    database.execute(TABLE)
    table = begin(mirror)
    database.execute(change)
    assert list(mirror.source.chunk(table, None, 3)) == []
    assert table not in mirror.source.discover({"t": table})


def test_a_chunk_that_meets_a_nested_array_has_the_scan_begin_again(database, mirror):
    database.execute(TABLE, "ALTER TABLE t ADD a int[]")
    table = begin(mirror)
    database.execute("UPDATE t SET a = '{{1}}'")
    assert list(mirror.source.chunk(table, None, 1)) == []
    (changed,) = mirror.source.discover({"t": table})
    assert values(
        list(mirror.source.chunk(mirror.source.begin_incremental_snapshot(changed, 1).table, None, 1)), "a"
    ) == ["{{1}}"]


def test_a_table_that_became_unreadable_is_blocked(account, mirrors):
    account.as_owner(TABLE)
    mirror = mirrors(account.url())
    table = begin(mirror)
    account.as_owner("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    (blocked,) = mirror.source.chunk(table, None, 3)
    assert isinstance(blocked, Blocked)
    assert mirror.source.discover({"t": table}) == [blocked] == [mirror.source.begin_incremental_snapshot(table, 3)]
