"""What the source's catalog costs to read, as the server counts it."""

import contextlib

import pytest

from tailrace.stream.messages import Blocked, SnapshotEnd
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.schema import catalog_cache
from tests.connectors.mysql.rig import source_at


@pytest.fixture
def queries(monkeypatch):
    """The statements that read the catalog, each with the number of rows that the server went through for it."""
    noted = []
    rows = Session.rows

    def reads(session):
        return sum(int(count) for _, count in rows(session, "SHOW SESSION STATUS LIKE 'Handler_read%'"))

    def counted(session, statement, *parameters):
        if "information_schema." not in statement and not statement.startswith("SHOW CREATE"):
            return rows(session, statement, *parameters)
        before = reads(session)
        found = rows(session, statement, *parameters)
        noted.append((statement, reads(session) - before))
        return found

    monkeypatch.setattr(Session, "rows", counted)
    return noted


def create(database, numbers):
    key = "up INT, FOREIGN KEY (up) REFERENCES t0 (id) ON DELETE CASCADE"
    database.execute(*(f"CREATE TABLE t{n} (id INT PRIMARY KEY, {key if n % 20 == 1 else 'v INT'})" for n in numbers))


def test_the_cost_follows_the_tables_asked_for(database, queries):
    def cost(action):
        queries.clear()
        action()
        return len(queries), sum(rows for _, rows in queries)

    def costs(source):
        source.start_stream()
        discovery = cost(lambda: source.discover({}))
        tables = source.discover({})
        whole = cost(lambda: list(source.snapshot(tables)))
        single = cost(lambda: list(source.snapshot(tables[1:2])))
        return discovery, whole, single, cost(lambda: source.begin_incremental_snapshot(tables[1], 10))

    with contextlib.closing(source_at(database.url)) as source:
        create(database, range(5))
        few = costs(source)
        create(database, range(5, 20))
        many = costs(source)
    assert [count for count, _ in many] == [count for count, _ in few]
    assert all(more < 1.5 * fewer for (_, more), (_, fewer) in zip(many[2:], few[2:], strict=True)), (few, many)


def test_an_unchanged_catalog_is_not_read_again(database, follow, queries):
    create(database, range(3))
    rig = follow()
    known = {name: copy.table for name, copy in rig.copies.items()}
    queries.clear()
    rig.apply(rig.run("INSERT INTO t0 VALUES (1, 1)"))
    queries.clear()
    assert all(table is known[table.name] for table in rig.source.discover(known))
    rig.reopen()
    assert not queries


def test_each_kind_of_change_is_still_found(database, follow, user, monkeypatch):
    create(database, [0, 2])
    url = user("REPLICATION SLAVE, REPLICATION CLIENT ON *.*", "SELECT ON DB.t0", "SELECT ON DB.t2")
    account = url.split("//")[1].split(":")[0]
    rig = follow(url=url)
    known = {name: copy.table for name, copy in rig.copies.items()}
    rig.source.discover(known)
    database.execute("SET sql_log_bin = 0", "ALTER TABLE t0 ADD unlogged INT")
    assert "unlogged" in rig.source.discover(known)[0].schema.names
    database.execute(f"REVOKE SELECT ON t2 FROM {account}")
    assert isinstance(rig.source.discover(known)[1], Blocked)

    # A statement that was counted before the last read, and ends after it, shows in the log.
    monkeypatch.setattr(catalog_cache, "statement_counts", lambda session: [])
    rig.source.discover(known)
    database.execute("ALTER TABLE t0 ADD slow INT")
    assert "slow" not in rig.source.discover(known)[0].schema.names
    rig.drain()
    assert "slow" in rig.source.discover(known)[0].schema.names


@pytest.mark.parametrize("logged", [0, 1])
def test_a_table_that_changes_before_its_turn_is_read_as_it_is(database, logged):
    create(database, [0, 2])
    database.execute("INSERT INTO t2 VALUES (1, 2)")
    with contextlib.closing(source_at(database.url)) as source:
        messages = source.snapshot(source.discover({}))
        next(message for message in messages if isinstance(message, SnapshotEnd))
        database.execute(f"SET sql_log_bin = {logged}", "ALTER TABLE t2 ADD w INT DEFAULT 3")
        _, part, _ = messages
    assert part.rows.to_pylist() == [{"id": 1, "v": 2, "w": 3}]
