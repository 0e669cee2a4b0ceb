"""What the catalog costs with many tables, counted in statements and in the catalog's rows."""

import pytest

from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema import discovery
from tailrace_connectors.postgres.schema.catalog import SourceCatalog
from tailrace_connectors.postgres.schema.catalog_digest import catalog_digest
from tailrace_connectors.postgres.server.names import Names

ROWS_READ = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM unnest($1::oid[]) oid"


def create(database, numbers):
    database.execute("; ".join(f"CREATE TABLE t{n} (id int PRIMARY KEY, v int)" for n in numbers))


@pytest.fixture
def statements(monkeypatch):
    sent = []
    rows = Session.rows
    monkeypatch.setattr(Session, "rows", lambda self, text, *a, **k: sent.append(text) or rows(self, text, *a, **k))
    return sent


def test_discovery_and_following_take_as_many_statements_for_many_tables_as_for_few(database, mirror, statements):
    mirror.start()
    counts = []
    for numbers in (range(3), range(3, 60)):
        create(database, numbers)
        statements.clear()
        assert mirror.source.follow(mirror.source.discover({})) == []
        counts.append(len(statements))
    assert counts[0] == counts[1]


def test_an_unchanged_catalog_is_not_read_again(database, mirror, statements):
    create(database, range(3))
    mirror.sync()
    mirror.source.discover(mirror.known)
    with database.connect() as other:
        other.execute("INSERT INTO t0 VALUES (1); CREATE TEMPORARY TABLE scratch (id serial PRIMARY KEY, v text)")
        statements.clear()
        assert mirror.source.discover(mirror.known) == list(mirror.known.values())
    assert len(statements) == 1


def test_a_table_that_came_while_the_catalog_was_read_and_went_again_is_forgotten(database, mirror, monkeypatch):
    def digest_and_create(session):
        monkeypatch.undo()
        digest = catalog_digest(session)
        create(database, [1])
        return digest

    create(database, [0])
    monkeypatch.setattr(discovery, "catalog_digest", digest_and_create)
    mirror.source.discover({})
    database.execute("DROP TABLE t1")
    assert [table.name for table in mirror.source.discover({})] == ["t0"]


def test_looking_up_one_table_does_not_read_the_others(database, mirror):
    create(database, range(300))
    database.execute("CREATE PUBLICATION theirs FOR ALL TABLES")
    catalogs = "SELECT oid FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind IN ('r', 'i')"
    oids = [oid for (oid,) in database.execute(catalogs)]
    with Session(mirror.source._login) as session, session.transaction():
        catalog = SourceCatalog(session, Names("ours", named_publication="theirs"))
        catalog.look_up(["t1"])  # This fills the server's caches.
        before = session.rows(ROWS_READ, oids)[0][0]
        (root,) = catalog.look_up(["t2"])["t2"]
        assert catalog.has_same_version(root)
        assert 0 < session.rows(ROWS_READ, oids)[0][0] - before < 300


def test_the_digest_shows_each_kind_of_change(database, account, mirrors):
    database.execute("CREATE TYPE mood AS ENUM ('a'); CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY, m mood)")
    database.execute("CREATE PUBLICATION theirs")
    with Session(mirrors(account.url()).source._login) as session:
        digests = [catalog_digest(session)]
        for change in (
            "ALTER TYPE mood RENAME VALUE 'a' TO 'b'",
            "ALTER TABLE s.t RENAME m TO n; ALTER TABLE s.t RENAME n TO m",
            f"GRANT SELECT (m) ON s.t TO {account.user}",
            f"GRANT USAGE ON SCHEMA s TO {account.user}",
            f"GRANT pg_read_all_data TO {account.user}",
            f"ALTER ROLE {account.user} BYPASSRLS",
            "ALTER PUBLICATION theirs ADD TABLE s.t",
            "ALTER PUBLICATION theirs ADD TABLES IN SCHEMA public",
            "ALTER EXTENSION plpgsql ADD TABLE s.t",
            "TRUNCATE s.t",
        ):
            database.execute(change)
            digests.append(catalog_digest(session))
            assert digests[-1] not in digests[:-1], change
