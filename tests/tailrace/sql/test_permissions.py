"""Users, and what each may do through every entry point."""

import pytest

import tailrace
from tailrace.catalog.users import Users
from tailrace.errors import AccessDenied, NotFound, TailraceError
from tailrace.sql.completion import completions
from tests.tailrace.sql.store import rows_of

READS = (
    "FROM {0}.t",
    "FROM {0}.t VERSION AS OF 1",
    "FROM table_changes('{0}.t', 0)",
    "WITH x AS (SELECT (SELECT max(id) FROM {0}.t)) FROM x",
    "SUMMARIZE {0}.t",
    "DESCRIBE {0}.t",
    "DESCRIBE DETAIL {0}.t",
    "DESCRIBE HISTORY {0}.t",
    "SHOW TABLES IN {0}",
    "SHOW TABLES DROPPED IN {0}",
    "SHOW GRANTS ON DATABASE {0}",
    "USE {0}",
)
WRITES = (
    "CREATE TABLE {0}.new (id INT)",
    "INSERT INTO {0}.t VALUES (2)",
    "UPDATE {0}.t SET id = 3",
    "DELETE FROM {0}.t",
    "ALTER TABLE {0}.t ADD COLUMN more INT",
    "RESTORE TABLE {0}.t TO VERSION 1",
    "OPTIMIZE {0}.t",
    "VACUUM {0}.t",
    "ALTER TABLE {0}.t RENAME TO u",
    "UNDROP TABLE {0}.gone",
    "DROP TABLE IF EXISTS {0}.u PURGE",
)


@pytest.fixture
def analyst(store, connection):
    for name in ("open", "secret"):
        connection.sql(f"CREATE DATABASE {name}; CREATE TABLE {name}.t (id INT); INSERT INTO {name}.t VALUES (1)")
        connection.sql(f"CREATE TABLE {name}.gone (id INT); DROP TABLE {name}.gone")
    connection.sql("CREATE TABLE secret.salaries (pay INT); CREATE USER analyst; CREATE USER other")
    connection.sql("GRANT READ ON DATABASE open TO analyst; GRANT READ ON DATABASE secret TO other")
    with tailrace.connect(store.config_path, user="analyst") as opened:
        yield opened


def refusal(call, *arguments):
    with pytest.raises((AccessDenied, NotFound)) as caught:
        call(*arguments)
    return str(caught.value)


def test_a_database_without_rights_looks_like_one_that_does_not_exist(analyst):
    for statement in READS:
        analyst.sql(statement.format("open"))
    for statement in (*READS, *WRITES, "DROP DATABASE {0}", "GRANT READ ON DATABASE {0} TO analyst"):
        hidden, absent = (refusal(analyst.sql, statement.format(name)) for name in ("secret", "secrex"))
        assert hidden == absent.replace("secrex", "secret")
    for call in (analyst.open_table, analyst.follow, lambda table: analyst.changes(table, 0)):
        call("open.t")
        refusal(call, "secret.t")


def test_lists_suggestions_and_completion_leave_out_what_the_user_cannot_see(analyst):
    for statement in ("SHOW TABLES", "SHOW TABLES DROPPED", "SHOW GRANTS"):
        assert analyst.sql(statement)["database"].to_pylist() == ["open"]
    assert rows_of(analyst.sql("SHOW DATABASES")) == [("open",)]
    assert analyst.sql("SHOW USERS")["name"].to_pylist() == ["analyst"]
    assert len(analyst.sql("FROM t")) == 1
    assert "salaries" not in refusal(analyst.sql, "FROM salarie")
    assert completions(analyst.context, "", "FROM ") == ["open.", "t"]
    assert completions(analyst.context, "secret.", "FROM ") == []
    assert completions(analyst.context, "pay", "SELECT ", " FROM secret.salaries") == []


def test_writing_needs_write_and_rights_change_at_once(analyst, connection):
    for statement in WRITES:
        assert "no WRITE permission" in refusal(analyst.sql, statement.format("open"))
    connection.sql("GRANT WRITE ON DATABASE open TO analyst")
    refusal(analyst.sql, "ALTER TABLE open.t RENAME TO secret.mine")
    refusal(analyst.sql, "INSERT INTO open.t FROM secret.t")
    for statement in WRITES[:-1]:
        analyst.sql(statement.format("open"))
    assert set(analyst.sql("DESCRIBE HISTORY u")["user"].to_pylist()[:-2]) == {"analyst"}
    connection.sql("REVOKE WRITE ON DATABASE open FROM analyst")
    refusal(analyst.sql, "DROP TABLE u")
    analyst.sql("FROM u")
    connection.sql("GRANT ADMIN ON DATABASE open TO analyst; REVOKE READ ON DATABASE open FROM analyst")
    refusal(analyst.sql, "FROM u")


def test_admin_grants_on_one_database_and_the_rest_is_the_owners(analyst, connection):
    assert "ADMIN" in refusal(analyst.sql, "GRANT WRITE ON DATABASE open TO analyst")
    connection.sql("GRANT ADMIN ON DATABASE open TO analyst")
    analyst.sql("GRANT WRITE ON DATABASE open TO other")
    assert rows_of(analyst.sql("SHOW GRANTS FOR other")) == [("other", "open", "WRITE", None)]
    for statement in ("CREATE DATABASE mine", "CREATE USER friend", "DROP USER other", "ALTER USER other PASSWORD 'x'"):
        assert "Only the owner" in refusal(analyst.sql, statement)
    analyst.sql("DROP DATABASE open CASCADE")
    connection.sql("CREATE DATABASE open; DROP USER other; CREATE USER other")
    assert rows_of(connection.sql("SHOW GRANTS")) == []


def test_a_user_reaches_no_file_or_setting(analyst, connection, tmp_path):
    connection.sql("GRANT WRITE ON DATABASE open TO analyst")
    (file := tmp_path / "private.csv").write_text("id\n1\n")
    for query in (
        f"FROM read_csv('{file}')",
        f"FROM '{file}'",
        f"SELECT count(*) FROM glob('{tmp_path}/*')",
        "SELECT length(current_setting('home_directory'))",
        "SELECT count(*) FROM duckdb_settings()",
        "SELECT count(*) FROM 'duckdb_databases'",
        "SELECT count(*) FROM duckdb_extensions()",
        "FROM query('SELECT 1')",
    ):
        connection.sql(query)
        for statement in ("{}", "INSERT INTO open.t {}", "UPDATE open.t SET id = ({})", "CREATE TABLE open.x AS {}"):
            refusal(analyst.sql, statement.format(query))
    for statement in ("INSTALL httpfs", "SET enable_external_access = true", f"ATTACH '{tmp_path}/other.db'"):
        with pytest.raises(TailraceError, match="Expected a statement"):
            analyst.sql(statement)
    location = connection.sql("DESCRIBE DETAIL secret.t")["location"][0].as_py()
    for path in (location, tmp_path / location):
        assert "by its path" in refusal(analyst.changes, path, 0)


def test_a_mistyped_statement_shows_no_password(analyst):
    for script in (
        'USE open\nALTER USER analyst PASSWORD "hunter2"',
        "USE open ALTER USER analyst PASSWORD hunter2",
        "ALTER USER analyst PASSWORD 'it's;hunter2'",
        "ALTER USER analyst PASSWORD 'it's#hunter2'",
    ):
        with pytest.raises(TailraceError) as caught:
            analyst.sql(script)
        assert "hunter2" not in str(caught.value)


def test_passwords_are_hashed_and_checked(analyst, connection, store):
    users = Users(store.catalog)
    assert users.authenticate("analyst", "") is None
    analyst.sql("ALTER USER analyst PASSWORD 'it''s mine'")
    assert users.authenticate("Analyst", "it's mine") == "analyst"
    assert users.authenticate("analyst", "It's mine") is None
    assert not any(b"s mine" in store.storage.get(file.path) for file in store.storage.walk())
    assert "Did you mean analyst" in refusal(tailrace.connect, store.config_path, "analist")
    connection.sql("DROP USER analyst")
    refusal(analyst.sql, "FROM open.t")


def test_a_new_database_gives_no_right_to_the_dropped_tables_of_its_namesake(connection, analyst):
    connection.sql("DROP DATABASE secret CASCADE; CREATE DATABASE secret; GRANT WRITE ON DATABASE secret TO analyst")
    assert analyst.sql("SHOW TABLES DROPPED IN secret").num_rows == 0
    with pytest.raises(NotFound):
        analyst.sql("UNDROP TABLE secret.salaries")
    connection.sql("UNDROP TABLE secret.salaries")
