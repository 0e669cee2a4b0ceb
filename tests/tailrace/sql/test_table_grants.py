"""Grants on one table."""

import pytest

import tailrace
from tailrace.errors import AccessDenied, NotFound
from tailrace.sql.completion import completions
from tailrace.sql.engine.context import message_of
from tests.tailrace.sql.store import rows_of
from tests.tailrace.sql.test_permissions import READS, refusal


@pytest.fixture
def analyst(store, connection):
    connection.sql(
        """CREATE DATABASE shop; CREATE DATABASE own; USE shop; CREATE USER analyst; CREATE USER other;
        CREATE TABLE t (id INT); INSERT INTO t VALUES (1); CREATE TABLE staff (password STRING);
        CREATE TABLE gone (id INT); GRANT READ ON TABLE gone TO analyst; DROP TABLE gone; CREATE VOLUME files;
        GRANT READ ON TABLE t TO analyst; GRANT READ ON TABLE staff TO other"""
    )
    with tailrace.connect(store.config_path, user="analyst") as opened:
        yield opened


def test_the_rest_of_the_database_looks_as_if_it_did_not_exist(analyst):
    for statement in READS:
        analyst.sql(statement.format("shop"))
    for statement in ("FROM shop.{}", "DESCRIBE {}", "SHOW CREATE TABLE {}", "FROM (SHOW COLUMNS FROM {})"):
        hidden, absent = (refusal(analyst.sql, statement.format(name)) for name in ("staff", "stafx"))
        assert hidden == absent.replace("stafx", "staff")
    assert rows_of(analyst.sql("SHOW SCHEMAS")) == [("shop",)]
    assert rows_of(analyst.sql("SHOW GRANTS")) == [("analyst", "shop", "READ", "t")]
    assert analyst.sql("SHOW TABLES")["name"].to_pylist() == ["t"]
    assert rows_of(analyst.sql("SELECT table_name, column_name FROM information_schema.columns")) == [("t", "id")]
    assert len(analyst.sql("SHOW TABLES DROPPED")) == len(analyst.sql("SHOW VOLUMES")) == 0
    assert completions(analyst.context, "shop.", "FROM ") == ["shop.t"]
    for statement in ("LIST @shop.files", "UNDROP TABLE gone", "DELETE FROM t", "GRANT READ ON TABLE t TO other"):
        refusal(analyst.sql, statement)
    refusal(analyst.changes, "shop.staff", 0)


def test_a_grant_stays_with_its_table_and_not_with_the_name(analyst, connection):
    connection.sql("ALTER TABLE t RENAME TO own.u; CREATE TABLE t (id INT)")
    assert rows_of(analyst.sql("FROM own.u")) == [(1,)]
    refusal(analyst.sql, "FROM shop.t")
    connection.sql("DROP TABLE own.u; CREATE TABLE own.u (id INT)")
    refusal(analyst.sql, "FROM own.u")
    assert len(analyst.sql("SHOW DATABASES")) == len(analyst.sql("SHOW GRANTS")) == 0
    connection.sql("UNDROP TABLE own.u AS back")
    assert rows_of(analyst.sql("FROM own.back")) == [(1,)]
    table_id = connection.sql("DESCRIBE DETAIL own.back")["id"][0].as_py()
    connection.sql("DROP TABLE own.back PURGE; DROP USER other; CREATE USER other")
    assert table_id not in connection.context.users.table_rights("analyst")
    assert len(connection.sql("SHOW GRANTS")) == 0


def test_write_changes_the_table_and_admin_shares_it_but_neither_moves_it(analyst, connection):
    connection.sql("GRANT ALL ON TABLE t TO analyst; GRANT WRITE ON DATABASE own TO analyst")
    analyst.sql(
        "INSERT INTO t VALUES (2); ALTER TABLE t ADD more INT; OPTIMIZE t; CREATE OR REPLACE TABLE shop.t AS FROM t;"
        "GRANT READ ON TABLE t TO other"
    )
    assert rows_of(analyst.sql("SHOW GRANTS ON TABLE t")) == [
        ("analyst", "shop", "ADMIN", "t"),
        ("other", "shop", "READ", "t"),
    ]
    for statement in (
        "DROP TABLE t",
        "DROP TABLE shop.t PURGE",
        "ALTER TABLE t RENAME TO own.mine",
        "CREATE TABLE shop.new (id INT)",
        "CREATE OR REPLACE TABLE shop.staff (id INT)",
        "CREATE VIEW shop.v AS FROM t",
    ):
        with pytest.raises(AccessDenied, match="no WRITE permission on database shop"):
            analyst.sql(statement)
    connection.sql("REVOKE WRITE ON TABLE t FROM analyst")
    assert analyst.sql("SHOW GRANTS ON TABLE t")["access"].to_pylist() == ["READ"]


def test_a_revoke_says_what_it_leaves_and_ends_a_running_follow(analyst, connection):
    def said(statement):
        return message_of(connection.sql(statement).schema)

    batches = analyst.follow("shop.t")
    next(batches)
    assert "single tables and views stay" in said("REVOKE ALL ON DATABASE shop FROM analyst")
    assert "no access on table shop.t" in said("REVOKE READ ON TABLE t FROM analyst")
    connection.sql("INSERT INTO t VALUES (2)")
    with pytest.raises((AccessDenied, NotFound)):
        next(batches)
    connection.sql("GRANT READ ON DATABASE shop TO analyst")
    assert "through a grant on database shop" in said("REVOKE READ ON TABLE t FROM analyst")
