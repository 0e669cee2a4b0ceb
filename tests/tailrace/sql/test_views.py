"""Views: making them, reading them, and what their readers cannot reach."""

import datetime
import threading
from decimal import Decimal

import pytest

import tailrace
from tailrace.delta.files.reader import Reader
from tailrace.errors import AccessDenied, NotFound, SqlError, TailraceError
from tailrace.sql.completion import completions
from tailrace.sql.engine.context import message_of
from tailrace.sql.engine.views.binding import MAX_DEPTH
from tests.tailrace.sql.store import append, rows_of
from tests.tailrace.sql.test_streaming import python


@pytest.fixture
def owner(connection):
    connection.sql(
        """CREATE DATABASE hr; CREATE DATABASE pub; CREATE USER analyst; CREATE USER author;
        CREATE TABLE hr.staff AS
            FROM (VALUES (1, '7', 'hunter2'), (2, 'top-secret', 'swordfish')) t(id, code, password);
        CREATE TABLE hr.shown AS SELECT 1 AS id;
        CREATE VIEW pub.people AS SELECT id, code FROM hr.staff WHERE id + 0 IN (SELECT id FROM hr.shown);
        GRANT READ ON VIEW pub.people TO analyst"""
    )
    return connection


@pytest.fixture
def analyst(store, owner):
    with tailrace.connect(store.config_path, user="analyst") as opened:
        yield opened


@pytest.fixture
def author(store, owner):
    owner.sql("GRANT READ ON TABLE hr.staff TO author; GRANT WRITE ON DATABASE pub TO author")
    with tailrace.connect(store.config_path, user="author") as opened:
        yield opened


def refusal(connection, script, kind=TailraceError):
    with pytest.raises(kind) as caught:
        connection.sql(script)
    return f"{caught.value.cause} {caught.value.remedy}"


def test_only_its_owner_or_an_admin_moves_a_view_to_another_database(owner, author):
    owner.sql("CREATE DATABASE own; GRANT WRITE ON DATABASE own TO author")
    with pytest.raises(AccessDenied, match="another user's view"):
        author.sql("ALTER VIEW pub.people RENAME TO own.people")
    author.sql("CREATE VIEW pub.v AS SELECT current_role AS who; ALTER VIEW pub.v RENAME TO own.v")
    assert rows_of(author.sql("FROM own.v")) == [("author",)]


def test_following_ends_when_the_table_moves_out_of_reach(owner, author):
    owner.sql("CREATE TABLE pub.t AS SELECT 1 AS n")
    batches = author.follow("pub.t")
    assert len(next(batches).rows) == 1
    owner.sql("ALTER TABLE pub.t RENAME TO hr.t; INSERT INTO hr.t VALUES (2)")
    with pytest.raises(AccessDenied):
        next(batches)


def test_a_view_is_made_replaced_renamed_and_dropped(owner):
    owner.sql("USE hr; CREATE VIEW pub.v (n, twice) COMMENT 'It''s' AS SELECT staff.id, id * 2 FROM staff; USE pub")
    assert owner.sql("SELECT v.n, pub.v.twice FROM v WHERE n = 2").to_pylist() == [{"n": 2, "twice": 4}]
    assert "OR REPLACE" in refusal(owner, "CREATE VIEW V AS SELECT 1 AS a")
    owner.sql("CREATE VIEW IF NOT EXISTS v AS SELECT 1 AS a")
    (statement,) = owner.sql("SHOW CREATE VIEW v")["statement"].to_pylist()
    owner.sql(f"DROP VIEW v; DROP VIEW IF EXISTS v; {statement}")
    assert owner.sql("SHOW CREATE TABLE v")["statement"].to_pylist() == [statement]
    assert rows_of(owner.sql("DESCRIBE v")) == [("n", "INT", None, None), ("twice", "INT", None, None)]
    owner.sql("CREATE OR REPLACE VIEW v AS SELECT 'new' AS a; ALTER VIEW v RENAME TO hr.w")
    assert rows_of(owner.sql("FROM hr.w")) == [("new",)]
    assert rows_of(owner.sql("SHOW VIEWS IN hr"))[0][:3] == ("w", "hr", None)
    assert [row[:2] for row in rows_of(owner.sql("SHOW TABLES IN hr"))][1:] == [("staff", "managed"), ("w", "view")]
    assert "not empty" in refusal(owner, "DROP DATABASE pub")
    owner.sql("DROP DATABASE pub CASCADE; CREATE DATABASE pub")
    assert owner.sql("SHOW VIEWS")["name"].to_pylist() == ["w"]
    assert len(owner.sql("SHOW GRANTS")) == 0


def test_bad_views_and_misuse_are_refused(owner):
    owner.sql("CREATE TABLE pub.kept (a INT)")
    for script, words in {
        "CREATE VIEW hr.Staff AS SELECT 1 AS a": "table hr.staff already exists",
        "CREATE OR REPLACE VIEW hr.staff AS SELECT 1 AS a": "table hr.staff already exists",
        "CREATE OR REPLACE VIEW IF NOT EXISTS pub.v AS SELECT 1 AS a": "contradict",
        "CREATE TABLE pub.People (a INT)": "view pub.people",
        "CREATE OR REPLACE TABLE pub.people (a INT)": "is a view",
        "ALTER TABLE hr.shown RENAME TO pub.people": "view pub.people",
        "ALTER VIEW pub.people RENAME TO pub.Kept": "table pub.kept",
        "CREATE VIEW pub.v (a) AS SELECT 1, 2": "lists 1 columns, but its query has 2",
        "CREATE VIEW pub.v AS SELECT 1 AS a, 2 AS A": "more than one column",
        "CREATE VIEW pub.v AS SELECT nothing FROM hr.staff": "nothing",
        "CREATE VIEW pub.v AS FROM read_text('tailrace.toml')": "read_text",
        "CREATE VIEW pub.v AS FROM (SHOW USERS)": "cannot hold SHOW",
        "CREATE VIEW pub.v AS EXPLAIN SELECT 1": "cannot hold EXPLAIN",
        "CREATE VIEW pub.v AS DELETE FROM hr.staff": "DELETE",
        "CREATE VIEW pub.v AS PIVOT hr.staff ON code USING count(*)": "PIVOT",
        "INSERT INTO pub.people VALUES (3, 'x')": "is a view",
        "DROP TABLE IF EXISTS pub.people": "is a view",
        "DROP VIEW IF EXISTS hr.staff": "is a table",
        "GRANT WRITE ON VIEW pub.people TO analyst": "only be read",
    }.items():
        assert words in refusal(owner, script), script
    assert owner.sql("SHOW VIEWS")["name"].to_pylist() == ["people"]


def test_views_nest_to_a_limit_and_never_in_a_cycle(owner):
    owner.sql("USE pub; CREATE VIEW v1 AS SELECT id FROM hr.shown")
    for level in range(2, MAX_DEPTH + 1):
        owner.sql(f"CREATE VIEW v{level} AS SELECT id + 1 AS id FROM v{level - 1}")
    assert rows_of(owner.sql(f"FROM v{MAX_DEPTH}")) == [(MAX_DEPTH,)]
    assert f"more than {MAX_DEPTH} levels" in refusal(owner, f"CREATE VIEW deeper AS FROM v{MAX_DEPTH}")
    assert "cycle" in refusal(owner, "CREATE OR REPLACE VIEW v1 AS FROM v3")
    assert "cycle" in refusal(owner, "CREATE OR REPLACE VIEW v1 AS FROM v1")
    assert "cycle" in refusal(owner, "DROP VIEW v1; ALTER VIEW v3 RENAME TO v1")


def test_a_view_keeps_its_columns_and_says_when_its_table_has_changed(owner, analyst):
    owner.sql(
        "CREATE VIEW pub.every AS SELECT *, (SELECT count(*) FROM hr.staff) FROM hr.shown;"
        "GRANT ALL ON VIEW pub.every TO analyst; ALTER TABLE hr.shown ADD COLUMN pin INT;"
        "ALTER TABLE hr.shown ALTER COLUMN id TYPE STRING; DELETE FROM hr.staff WHERE id = 2"
    )
    for reader in (owner, analyst):
        assert reader.sql("FROM pub.every").to_pylist() == [{"id": "1", "subquery 1": 1}]
    for change, words in {
        "ALTER TABLE hr.shown DROP COLUMN id": "no longer has the column id",
        "DROP TABLE hr.shown": "no table shown",
    }.items():
        owner.sql(change)
        assert "view pub.every does not work" in refusal(owner, "FROM pub.every")
        assert words in refusal(owner, "FROM pub.every")
        told = refusal(analyst, "DESCRIBE pub.every")
        assert "view pub.every does not work" in told
        assert not any(word in told for word in ("shown", "pin", "hr"))
    assert len(analyst.sql("FROM information_schema.columns")) == 0
    owner.sql("CREATE TABLE hr.shown AS SELECT 5 AS pin, 6 AS id")
    assert rows_of(analyst.sql("FROM pub.every")) == [(6, 1)]


def test_a_column_that_a_table_gains_never_takes_the_place_of_another(owner):
    owner.sql("CREATE VIEW pub.v (a, b, code, word) AS FROM hr.shown, hr.staff WHERE staff.id = 2")
    query = "WITH staff AS (SELECT 0 AS id), shown AS (SELECT 0 AS id) FROM pub.v"
    assert rows_of(owner.sql(f"ALTER TABLE hr.shown ADD other INT; {query}")) == [(1, 2, "top-secret", "swordfish")]
    assert "column code" in refusal(owner, "ALTER TABLE hr.shown ADD code STRING; FROM pub.v")


def test_the_reader_of_a_view_reaches_nothing_beneath_it(owner, analyst):
    for script in (
        "FROM pub.people",
        "WITH staff AS (SELECT 9 AS id), shown AS (SELECT 2 AS id) FROM pub.people",
        "FROM pub.people WHERE code::INT = 7",
        "FROM people WHERE CASE WHEN id = 2 THEN error(code) ELSE true END",
        "WITH p AS NOT MATERIALIZED (FROM people) SELECT a.* FROM p a JOIN p b USING (id)",
    ):
        assert rows_of(analyst.sql(script)) == [(1, "7")], script
    assert rows_of(analyst.sql("SELECT count(*) FROM people")) == [(1,)]
    said = [
        refusal(analyst, script)
        for script in (
            "SELECT passwor FROM pub.people",
            "FROM pub.people, staf",
            "FROM pub.people, 'tailrace_scan_1'",
            "FROM pub.people VERSION AS OF 0",
            "FROM table_changes('pub.people', 0)",
            "DESCRIBE HISTORY pub.people",
            "DESCRIBE DETAIL pub.people",
            "SHOW CREATE VIEW pub.people",
            "FROM pub.people, (SHOW ALL TABLES)",
            "CREATE OR REPLACE VIEW pub.people AS SELECT 1 AS a",
            "DROP VIEW people",
        )
    ]
    said += [
        str(analyst.sql(script).to_pylist())
        for script in (
            "EXPLAIN FROM pub.people",
            "EXPLAIN ANALYZE FROM pub.people WHERE id = 2",
            "SUMMARIZE pub.people",
            "SHOW TABLES",
            "FROM information_schema.views",
            "FROM information_schema.columns",
        )
    ]
    for text in said:
        assert not any(word in text for word in ("password", "staff", "shown", "top-secret", "swordfish")), text
    for script in ("FROM pub.people, hr.staff", "FROM memory.hr.staff, pub.people", "FROM table_changes('staff', 0)"):
        refusal(analyst, script)
    with pytest.raises(SqlError, match="is a view"):
        analyst.changes("pub.people", 0)
    assert completions(analyst.context, "", "FROM ") == ["people", "pub."]
    assert completions(analyst.context, "p.", "SELECT ", " FROM pub.people p") == ["p.code", "p.id"]


def test_an_error_inside_a_view_quotes_no_row_to_its_reader(owner, analyst):
    owner.sql("CREATE OR REPLACE VIEW pub.people AS SELECT id FROM hr.staff WHERE code::INT > 0")
    assert "top-secret" in refusal(owner, "FROM pub.people")
    assert "top-secret" not in refusal(analyst, "FROM pub.people")


def test_a_view_runs_with_its_owners_present_rights(owner, author, analyst):
    refusal(author, "CREATE VIEW pub.v AS FROM hr.shown", NotFound)
    author.sql("CREATE VIEW pub.v AS SELECT s.id, current_user AS reader FROM hr.staff s JOIN pub.people USING (id)")
    owner.sql("GRANT READ ON VIEW pub.v TO analyst")
    assert rows_of(analyst.sql("FROM pub.v")) == [(1, "analyst")]
    assert rows_of(author.sql("FROM pub.v")) == [(1, "author")]
    assert len(owner.sql("FROM pub.v")) == 1
    owner.sql("REVOKE READ ON TABLE hr.staff FROM author")
    for reader in (owner, author, analyst):
        assert "view pub.v does not work" in refusal(reader, "FROM pub.v")
    assert "pub.v" in message_of(owner.sql("DROP USER author").schema)
    owner.sql("CREATE USER author ADMIN")
    assert "that user is gone" in refusal(analyst, "FROM pub.v", AccessDenied)
    (statement,) = owner.sql("SHOW CREATE VIEW pub.v")["statement"].to_pylist()
    owner.sql(statement.replace("CREATE", "CREATE OR REPLACE"))
    assert rows_of(analyst.sql("FROM pub.v")) == [(1, "analyst")]


def test_whoever_replaces_a_view_lends_it_their_own_rights(owner, author, analyst):
    author.sql("CREATE OR REPLACE VIEW pub.people AS SELECT id FROM hr.staff")
    assert owner.sql("SHOW VIEWS")["owner"].to_pylist() == ["author"]
    assert len(analyst.sql("FROM pub.people")) == 2
    author.sql("CREATE TABLE pub.copy AS FROM pub.people; DELETE FROM pub.copy WHERE id IN (FROM pub.people)")
    assert len(author.sql("FROM pub.copy")) == 0


def test_a_view_can_read_versions_changes_and_the_information_schema(owner, analyst):
    owner.sql(
        """USE hr; DELETE FROM staff WHERE id = 2; CREATE OR REPLACE VIEW pub.people AS SELECT
        (SELECT count(id) FROM staff VERSION AS OF (SELECT min(id) - 1 FROM shown)) AS before,
        (SELECT count(id) FROM staff) AS now, (SELECT count(*) FROM table_changes('staff', 0)) AS changes,
        (SELECT count(*) FROM information_schema.tables) AS listed; CREATE TABLE pub.staff (a INT);
        CREATE TABLE pub.shown (a INT); USE pub"""
    )
    for reader in (owner, analyst):
        assert rows_of(reader.sql("FROM people")) == [(2, 1, 3, 5)]


def test_a_view_sees_the_version_that_the_rest_of_the_query_sees(store, owner, analyst, monkeypatch):
    table = store.make("shop", "t", {"id": [1]})
    owner.sql(
        "CREATE VIEW pub.a AS FROM shop.t; CREATE VIEW pub.b AS FROM shop.t;GRANT READ ON DATABASE pub TO analyst"
    )
    begin = Reader.__init__
    busy = threading.Lock()

    def begin_and_commit(*arguments):
        begin(*arguments)
        if busy.acquire(blocking=False):
            append(table, {"id": [1]})
            busy.release()

    monkeypatch.setattr(Reader, "__init__", begin_and_commit)
    for reader, last in ((analyst, "pub.a"), (owner, "shop.t")):
        sums = ", ".join(f"(SELECT sum(id) FROM {name})" for name in ("pub.a", "pub.b", last))
        assert len(set(rows_of(reader.sql(f"SELECT {sums}"))[0])) == 1


def test_filters_skip_files_through_views_and_keep_every_matching_row(store, owner, analyst, monkeypatch):
    loads = [
        {
            "id": [n, n, None],
            "it's": [f"o'{n}", "\\", None],
            "day": [datetime.date(2020 + n, 1, 1)] * 3,
            "at": [datetime.datetime(2020 + n, 1, 1, 1, 2, 3, 4, datetime.UTC)] * 3,
            "price": [Decimal(f"{n + 1}.50")] * 3,
            "s": [{"x": n}] * 3,
        }
        for n in range(4)
    ]
    store.make("shop", "t", *loads)
    owner.sql(
        "CREATE VIEW pub.inner AS FROM shop.t; CREATE VIEW pub.v AS SELECT id AS n, * EXCLUDE (id) FROM pub.inner;"
        "GRANT READ ON VIEW pub.v TO analyst"
    )
    opened = []
    read = Reader.live_rows
    monkeypatch.setattr(Reader, "live_rows", lambda self, file, *rest: opened.append(file) or read(self, file, *rest))
    for condition, files in {
        "n = 2": 1,
        "n IN (0, 3)": 2,
        "n < 1 OR n > 2": 2,
        "n BETWEEN 1 AND 2 AND n NOT IN (0, 2)": 2,
        "n IS NULL": 4,
        "n IS NOT NULL AND n <> 1": 4,
        "\"it's\" > 'o''3'": 1,
        "\"it's\" = '\\'": 4,
        "day >= '2023-01-01'": 1,
        "day < 'infinity' AND day > '0001-01-01 (BC)'": 4,
        "\"at\" = '2021-01-01 01:02:03.000004+00'": 1,
        "price = 2.5 AND s.x = 1": 1,
    }.items():
        expected = rows_of(owner.sql(f"FROM (SELECT id AS n, * EXCLUDE (id) FROM shop.t) WHERE {condition}"))
        for reader in (owner, analyst):
            opened.clear()
            assert sorted(rows_of(reader.sql(f"FROM pub.v WHERE {condition}")), key=str) == sorted(expected, key=str)
            assert len(opened) <= files, condition


def test_every_reader_gets_the_same_types(owner, analyst):
    owner.sql(
        """CREATE OR REPLACE VIEW pub.people AS SELECT sum(id) AS total, '[10, 20]'::JSON AS doc, [sum(id)] AS sums,
        'low'::ENUM('low', 'high') AS level, md5('a')::UUID AS token, (sum(id), 1) AS pair FROM hr.staff"""
    )
    query = "SELECT total // 2, doc[1], sums[1] // 2, enum_code(level), typeof(token) FROM pub.people WHERE total = 3"
    for reader in (owner, analyst):
        assert rows_of(reader.sql(query)) == [(1, "20", 1, 0, "UUID")]


def test_a_collation_inside_a_view_loses_no_row_of_a_join(owner, analyst):
    owner.sql(
        """CREATE TABLE hr.words AS FROM (VALUES ('a'), ('B'), ('c')) t(word);
        CREATE OR REPLACE VIEW pub.people AS SELECT word COLLATE NOCASE AS word FROM hr.words"""
    )
    # DuckDB makes such a filter from the smallest and the largest value on a join's other side.
    assert sorted(rows_of(analyst.sql("FROM pub.people WHERE word >= 'B' AND word <= 'a'"))) == [("B",), ("a",)]


def test_a_view_keeps_the_parameters_that_it_was_made_with(owner, analyst):
    text = "it's ? $1 # -- \\"
    script = "CREATE OR REPLACE VIEW pub.people AS SELECT id, ? AS said FROM hr.staff VERSION AS OF ? WHERE id IN ?"
    owner.sql(script, [text, 0, [2, 3]])
    assert rows_of(analyst.sql("FROM pub.people")) == [(2, text)]


def test_a_view_that_runs_apart_streams_and_stops_with_its_reader(owner, analyst):
    owner.sql("CREATE OR REPLACE VIEW pub.people AS SELECT range AS n FROM hr.shown, range(10_000_000_000_000)")
    assert len(analyst.sql("FROM pub.people LIMIT 3")) == 3
    rows = analyst.stream("FROM pub.people")
    assert len(rows.read_next_batch())
    analyst.close()
    with pytest.raises(SqlError, match="closed"):
        rows.read_all()


def test_a_views_query_is_not_stored_in_clear(store, owner, tmp_path):
    owner.sql("CREATE VIEW pub.v AS SELECT id FROM hr.staff WHERE password = 'swordfish'")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"swordfish" in path.read_bytes()]


def test_ctrl_c_stops_a_view_that_runs_apart(store, owner):
    owner.sql(
        "CREATE OR REPLACE VIEW pub.people AS SELECT max(hash(id, range)) AS n FROM hr.shown, range(1000000000000000)"
    )
    code = """
import os, signal, sys, tailrace
from tailrace.delta.files.reader import Reader
signal.signal(signal.SIGINT, signal.default_int_handler)
scan = Reader.scan
Reader.scan = lambda *arguments: os.kill(os.getpid(), signal.SIGINT) or scan(*arguments)
try:
    tailrace.connect(sys.argv[1], "analyst").sql("FROM pub.people")
except KeyboardInterrupt:
    print("stopped")
"""
    assert python(code, store.config_path) == "stopped\n"
