"""A connector that follows many databases, and names each table DATABASE.TABLE."""

import contextlib

import pytest

from tailrace.config.sources import DatabaseSourceConfig
from tailrace.stream.messages import Blocked
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.client.url import parse_url
from tailrace_connectors.mysql.schema.scope import Scope
from tailrace_connectors.mysql.source import MySQLSource
from tailrace_connectors.source import SourceSettings
from testbed.servers.mysql import MariaDB, MySQL
from testbed.shards.tenants import Tenants
from tests.connectors.mysql.rig import BinlogRig, assert_followed

TABLE = "CREATE TABLE @t (id INT PRIMARY KEY, v INT)"
CHILD = "CREATE TABLE @c (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES @t (id) ON DELETE CASCADE)"


@pytest.fixture
def tenants(database):
    return Tenants(database)


def source_of(tenants, user="root"):
    url = tenants.database.server.url("").replace("root@", f"{user}@")
    section = DatabaseSourceConfig.model_construct(url=url, databases=(f"{tenants.prefix}*",))
    return MySQLSource(SourceSettings("shop", url, section.selects, "0" * 32, section=section))


def blocked(tenants, found):
    return {it.table.removeprefix(tenants.prefix): it.remedy for it in found if isinstance(it, Blocked)}


def test_system_databases_are_never_followed(database):
    with Session(parse_url(database.server.url(""), databases=("*",))) as session:
        followed = Scope.followed(session).databases
    assert database.name in followed
    assert followed.isdisjoint(("mysql", "sys", "information_schema", "performance_schema"))


def test_more_databases_take_no_more_statements(tenants, monkeypatch):
    statements = []
    rows = Session.rows
    monkeypatch.setattr(Session, "rows", lambda session, *words: statements.append(words) or rows(session, *words))
    counts = []
    for names in ("ab", "cde"):
        for name in names:
            tenants.add(name, TABLE, CHILD, "CREATE TABLE @keyless (v INT) PARTITION BY HASH (v)")
        with contextlib.closing(source_of(tenants)) as source:
            position = source.start_stream().position
            statements.clear()
            tables = source.discover({})
            source.tail(position, tables).close()
        assert len(tables) == 3 * len(tenants.present)
        counts.append(len(statements))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("database", ["mysql", "mariadb"], indirect=True)
@pytest.mark.sample("mysql")
def test_a_missing_grant_blocks_only_its_own_tables(tenants, database):
    user = database.name
    database.execute(f"CREATE USER {user}", f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}")
    grants = {"a": "SELECT, LOCK TABLES ON @*", "b": "SELECT ON @*", "c": "SELECT (id) ON @t", "d": None}
    for name, grant in grants.items():
        tenants.add(name, TABLE, "CREATE TABLE @locked (v INT) ENGINE = MyISAM")
        tenants.execute(name, f"GRANT {grant} TO {user}" if grant else "DO 0")
    with contextlib.closing(source_of(tenants, user)) as source:
        assert source.check() == []
        found = source.discover({})
        assert len(found) == 5
        assert blocked(tenants, found) == {
            "b.locked": f"Run: GRANT LOCK TABLES ON `{tenants.label('b')}`.* TO '{user}'@'%';",
            "c.t": f"Run: GRANT SELECT ON `{tenants.label('c')}`.`t` TO '{user}'@'%';",
        }
        known = {it.name: it for it in found if not isinstance(it, Blocked)}
        tenants.drop("a")
        tenants.execute("b", f"REVOKE SELECT ON @* FROM {user}")
        found = source.discover(known)
    assert len(found) == 2
    assert blocked(tenants, found).keys() == {"b.t", "c.t"}


@pytest.mark.long
@pytest.mark.parametrize("database", ["mysql", "mariadb"], indirect=True)
def test_tables_of_one_name_are_told_apart(tenants, database):
    """The url names no database, so the queries for defaults and virtual columns run without one."""
    virtual = "w DATE AS (DATE(at)) VIRTUAL, at TIMESTAMP NULL DEFAULT '2020-01-02 03:04:05'"
    tenants.add("a", f"CREATE TABLE @t (id INT PRIMARY KEY, v INT DEFAULT 4, {virtual})")
    tenants.add("A", "CREATE TABLE @t (id INT PRIMARY KEY, v VARCHAR(9) DEFAULT 'x')", "CREATE TABLE @T (id INT)")
    with contextlib.closing(BinlogRig(database)) as rig:
        rig.source = source_of(tenants)
        rig.start()
        assert len(rig.copies) == 3
        image = "FULL" if isinstance(database.server, MariaDB) else "MINIMAL"
        inserts = [tenants.spelled(name, "INSERT INTO @t (id) VALUES (1)") for name in "aA"]
        assert len(assert_followed(rig, f"SET time_zone = '+02:00', binlog_row_image = {image}", *inserts)) == 2
        tenants.execute("A", "ALTER TABLE @t ADD n INT DEFAULT 2", "INSERT INTO @t (id) VALUES (2)")
        rig.assert_followed()


@pytest.mark.long
def test_a_database_that_the_binlog_leaves_out_is_blocked(servers):
    with MySQL("8.4", "--binlog-do-db=logged_a") as server, server.database() as database:
        tenants = Tenants(database)
        tenants.prefix = "logged_"
        for name in "ab":
            tenants.add(name, TABLE)
        with contextlib.closing(source_of(tenants)) as source:
            assert source.check() == []
            assert blocked(tenants, source.discover({})).keys() == {"b.t"}
