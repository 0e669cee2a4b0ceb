"""Expressions after AS OF, in RESTORE and in table_changes."""

import pytest

import tailrace
from tailrace.errors import AccessDenied, NotFound, SqlError
from tailrace.warehouse.consistent_reads import ConsistentReads
from tests.tailrace.sql.store import rows_of


@pytest.fixture
def second(store, connection):
    """Version n of shop.t has the ids 1 to n. Returns the time of version 2."""
    store.make("shop", "t", {"id": [1]}, {"id": [2]}, {"id": [3]})
    return connection.sql("DESCRIBE HISTORY t")["timestamp"][1].as_py().replace(tzinfo=None)


def test_an_expression_ends_where_its_alias_or_the_next_clause_starts(connection, second):
    clauses = [
        "VERSION AS OF 1 + 1",
        "VERSION AS OF -(-4) // 2",
        "FOR VERSION AS OF '2'",
        "VERSION AS OF '2'::DECIMAL(5, 0)",
        "VERSION AS OF CASE WHEN 1 < 2 THEN 2 ELSE 3 END",
        "VERSION AS OF (SELECT sum(id) + 1 FROM t VERSION AS OF 3 - 2)",
        f"TIMESTAMP AS OF CAST('{second}' AS TIMESTAMP)",
        f"TIMESTAMP AS OF '{second}'::TIMESTAMP_NS",
        f"TIMESTAMP AS OF '{second}'::TIMESTAMP WITH TIME ZONE - INTERVAL 1 HOUR + INTERVAL '60 minutes'",
        f"FOR TIMESTAMP AS OF TIMESTAMP WITH TIME ZONE '{second}-02' - INTERVAL (1 + 1) HOURS",
        f"TIMESTAMP AS OF (TIMESTAMP '{second}' + 9 * INTERVAL 1 HOUR) AT TIME ZONE 'Asia/Tokyo'",
        f"TIMESTAMP AS OF '{second.date()}' || ' {second.time()}'",
        "TIMESTAMP AS OF (SELECT max(_commit_timestamp) FROM table_changes('t', 1, 1 + 1))",
    ]
    for clause in clauses:
        found = connection.sql(f"""
            SELECT (SELECT max(id) FROM t {clause}), (SELECT max(old.id) FROM t {clause} old WHERE true),
                   (SELECT max(n) FROM t {clause} AS old(n), t {clause} JOIN t AS new USING (id))""")
        assert rows_of(found) == [(2, 2, 2)], clause


def test_a_statement_reads_the_clock_once(connection, second, monkeypatch):
    times = []
    as_of = ConsistentReads.as_of
    monkeypatch.setattr(ConsistentReads, "as_of", lambda *given: times.append(given[-1]) or as_of(*given))
    clocks = ("now() + INTERVAL 1 HOUR", "current_timestamp + INTERVAL 60 MINUTE", "localtimestamp + INTERVAL '1h'")
    tables = ", ".join(f"t TIMESTAMP AS OF {clock} AS t{number}" for number, clock in enumerate(clocks))
    assert rows_of(connection.sql(f"SELECT count(*) FROM {tables}")) == [(27,)]
    assert len(set(times)) == 1
    assert len(connection.sql("FROM t TIMESTAMP AS OF current_date + 2")) == 3
    with pytest.raises(NotFound, match="no version as old"):
        connection.sql("FROM t TIMESTAMP AS OF current_timestamp() - INTERVAL 1 DAY")


def test_table_changes_restore_and_merge_take_expressions(connection, second):
    def ids(source):
        return connection.sql(f"SELECT id FROM {source} ORDER BY id")["id"].to_pylist()

    assert ids("table_changes('t', now() - INTERVAL 1 DAY)") == [1, 2, 3]
    assert ids("table_changes('t', 1 + 1, (SELECT max(id) FROM t VERSION AS OF 2)) c") == [2]
    connection.sql("CREATE DATABASE own; CREATE TABLE own.copy (id BIGINT)")
    connection.sql("MERGE INTO copy USING t VERSION AS OF abs(-2) ON copy.id = t.id WHEN NOT MATCHED THEN INSERT *")
    assert ids("copy") == [1, 2]
    connection.sql("RESTORE copy TO VERSION AS OF (SELECT min(id) FROM t) - 1")
    assert ids("copy") == []
    connection.sql(f"RESTORE t TO TIMESTAMP AS OF '{second}'::TIMESTAMP + INTERVAL 0 DAYS")
    assert ids("t") == [1, 2]


def test_an_expression_has_only_the_rights_of_its_user(store, connection, second):
    store.make("secret", "s", {"id": [1]})
    connection.sql("CREATE USER ada PASSWORD 'a long password'; GRANT WRITE ON DATABASE shop TO ada")
    with tailrace.connect(store.config_path, "ada") as ada:
        for statement in ("FROM t VERSION AS OF {}", "FROM table_changes('t', {})", "RESTORE t TO VERSION {}"):
            with pytest.raises(NotFound, match="secret"):
                ada.sql(statement.format("(SELECT id FROM secret.s)"))
            with pytest.raises(AccessDenied, match="current_setting"):
                ada.sql(statement.format("current_setting('threads')"))


def test_refusals(connection, second):
    for script, words in [
        ("FROM t VERSION AS OF 1 - 2", "Expected a version, but the expression gives a value"),
        ("FROM t VERSION AS OF 3 / 2", "Expected a version"),
        ("FROM t VERSION AS OF true", "Expected a version"),
        ("FROM t VERSION AS OF now()", "Expected a version"),
        ("FROM t TIMESTAMP AS OF 1", "Expected a timestamp"),
        ("FROM t TIMESTAMP AS OF NULL", "gives NULL"),
        ("FROM t TIMESTAMP AS OF 'infinity'::TIMESTAMP", "Expected a timestamp"),
        ("FROM t TIMESTAMP AS OF now() -", "the rest of the expression"),
        ("FROM t TIMESTAMP AS OF (now()", r"Expected \)"),
        ("FROM t VERSION AS OF WHERE id = 1", "Expected a version, but found WHERE"),
        ("FROM t VERSION AS OF id", r"(?s)\"id\".*\^"),
        ("FROM t VERSION AS OF (SELECT id FROM t)", "More than one row"),
        ("WITH t AS (SELECT 1) FROM shop.t VERSION AS OF (FROM t)", "cannot use the CTE t"),
        ("FROM t FOR SYSTEM_TIME BETWEEN 1 AND 2", "AS OF or ALL"),
    ]:
        with pytest.raises(SqlError, match=words):
            connection.sql(script)
