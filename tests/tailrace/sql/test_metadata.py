"""information_schema, the SHOW statements that other warehouses have, and the session's functions."""

import pyarrow as pa
import pytest

import tailrace
from tailrace.delta.log.commit_info import account_name
from tailrace.errors import NotFound, SqlError, StorageError
from tailrace.stream.messages import SourceTable
from tailrace.warehouse.warehouse import Warehouse
from tests.sinks.mirror.model import MirrorRig, Model
from tests.tailrace.sql.store import rows_of


@pytest.fixture
def shop(tmp_path):
    model = Model(0)
    schema = pa.schema({"line": pa.int32(), "price": pa.decimal128(9, 2), "order": pa.int32()})
    model.table = SourceTable("t", schema, ("order", "line"))
    model.rows = []
    MirrorRig(tmp_path).send(*model.snapshot())
    with tailrace.connect(tmp_path / "tailrace.toml") as opened:
        opened.sql("USE shop; CREATE TABLE notes (body STRING COMMENT 'Free'); CREATE VIEW v AS SELECT price FROM t")
        yield lambda script: rows_of(opened.sql(script))


def test_the_information_schema_has_tables_views_columns_and_keys(shop):
    assert shop("FROM information_schema.schemata") == [("tailrace", "shop")]
    assert shop("SELECT tables.table_name, table_type, kind FROM INFORMATION_SCHEMA.TABLES") == [
        ("notes", "BASE TABLE", "managed"),
        ("t", "BASE TABLE", "binlog"),
        ("v", "VIEW", "view"),
    ]
    assert shop(
        "SELECT table_name, column_name, ordinal_position, is_nullable, data_type, numeric_scale, column_comment"
        " FROM information_schema.columns WHERE table_schema = current_database() ORDER BY 1, 3"
    ) == [
        ("notes", "body", 1, "YES", "STRING", None, "Free"),
        ("t", "line", 1, "NO", "INT", None, None),
        ("t", "price", 2, "YES", "DECIMAL(9,2)", 2, None),
        ("t", "order", 3, "NO", "INT", None, None),
        ("v", "price", 1, "YES", "DECIMAL(9,2)", 2, None),
    ]
    assert shop("SELECT table_name, view_definition FROM information_schema.views") == [
        ("v", 'SELECT price FROM "shop".t')
    ]
    assert shop(
        "SELECT c.table_name, column_name FROM information_schema.table_constraints c"
        " JOIN information_schema.key_column_usage USING (constraint_schema, constraint_name)"
        " WHERE constraint_type = 'PRIMARY KEY' ORDER BY ordinal_position"
    ) == [("t", "order"), ("t", "line")]
    assert shop("SELECT count(*) FROM information_schema.columns") == [(5,)]
    assert shop("SELECT name FROM (DESCRIBE information_schema.schemata)") == [("catalog_name",), ("schema_name",)]
    with pytest.raises(SqlError, match="built in"):
        shop("CREATE DATABASE Information_Schema")
    with pytest.raises(NotFound, match="key_column_usage"):
        shop("FROM information_schema.routines")


def test_a_filter_on_names_opens_only_the_tables_that_it_keeps(shop, monkeypatch):
    shop(";".join(f"CREATE TABLE other{number} (a INT)" for number in range(5)))
    opened = []
    open_table = Warehouse.open_table
    monkeypatch.setattr(Warehouse, "open_table", lambda self, it: opened.append(it.name) or open_table(self, it))
    for script in (
        "FROM information_schema.columns WHERE table_name = 'notes' AND column_name <> 'x'",
        "FROM information_schema.columns WHERE table_name IN ('notes', 'absent') ORDER BY ordinal_position",
        "FROM information_schema.columns WHERE upper(table_schema || '.' || table_name) LIKE 'SHOP.N%'",
        "FROM information_schema.tables t JOIN information_schema.columns USING (table_schema, table_name)"
        " WHERE t.table_name = 'notes'",
        "SHOW TABLES LIKE 'NOT_s'",
    ):
        opened.clear()
        assert len(shop(script)) == 1
        assert opened == ["notes"], script
    opened.clear()
    assert (len(shop("FROM information_schema.tables")), opened) == (8, [])

    def unreachable(*_):
        raise StorageError("The bucket is away.")

    monkeypatch.setattr(Warehouse, "open_table", unreachable)
    with pytest.raises(StorageError, match="bucket is away"):
        shop("FROM information_schema.columns")


def test_show_and_describe(shop):
    columns = [("line", "INT", None, 2), ("price", "DECIMAL(9,2)", None, None), ("order", "INT", None, 1)]
    assert shop("DESCRIBE t") == shop("SHOW COLUMNS FROM shop.t") == shop("SHOW COLUMNS IN t FROM shop") == columns
    assert shop("SHOW COLUMNS FROM t LIKE '%e'") == columns[:2]
    assert shop("SHOW SCHEMAS") == shop("SHOW DATABASES LIKE 's%'") == [("shop",)]
    assert shop("SHOW TABLES IN shop LIKE 'n.*'") == shop("SHOW VIEWS LIKE 't\\'") == []
    assert [row[0] for row in shop("SHOW TABLES LIKE '_'")] == ["t", "v"]


def test_any_show_or_describe_is_a_subquery(shop):
    shop("CREATE USER ann; GRANT READ ON VIEW v TO ann; CREATE VOLUME files; CREATE TABLE gone; DROP TABLE gone")
    for statement in (
        *("SHOW DATABASES", "SHOW TABLES", "SHOW VIEWS", "SHOW USERS", "SHOW GRANTS", "SHOW VOLUMES"),
        *("SHOW COLUMNS FROM v", "SHOW CREATE TABLE t", "DESC t", "DESCRIBE DETAIL t", "DESCRIBE HISTORY t LIMIT 1"),
        "DESCRIBE SELECT * FROM t",
    ):
        assert shop(f"WITH listed AS ({statement}) FROM listed") == shop(statement) != []
    assert shop("SELECT d.name, s.name FROM (SHOW TABLES DROPPED) d, (SHOW SCHEMAS) AS s") == [("gone", "shop")]
    shop("CREATE TABLE words (desc STRING, show INT); INSERT INTO words (desc, show) SELECT name, 1 FROM (SHOW USERS)")
    assert shop("CREATE TABLE listed AS SHOW SCHEMAS; FROM words, listed") == [("ann", 1, "shop")]
    assert shop("FROM words VERSION AS OF (SELECT min(version) FROM (DESCRIBE HISTORY words))") == []


def test_what_show_create_table_gives_makes_the_same_table(shop):
    shop(
        """CREATE TABLE "odd ""one" ("a b" STRUCT("x y" INT[], "order" MAP(STRING, DATE)) COMMENT 'it''s',
        k TIMESTAMPTZ,
        "unique" BINARY) PARTITIONED BY (k) COMMENT 'two\nlines' TBLPROPERTIES ('mine' = 'a''b',
        'delta.enableDeletionVectors' = 'false', 'tailrace.encryption' = 'false'); CREATE TABLE bare"""
    )
    for name in ('"odd ""one"', "bare"):
        questions = f"SHOW CREATE TABLE {name}", f"DESCRIBE {name}", f"SELECT encrypted FROM (DESCRIBE DETAIL {name})"
        before = list(map(shop, questions))
        shop(f"DROP TABLE {name}; {before[0][0][0]}")
        assert list(map(shop, questions)) == before
    ((statement,),) = shop("SHOW CREATE TABLE t")
    assert "key is (order, line)" in statement
    shop(statement.replace("shop.t", "shop.copy"))
    assert [row[:3] for row in shop("DESCRIBE copy")] == [row[:3] for row in shop("DESCRIBE t")]


def test_the_session_knows_its_user_and_database(store, connection):
    connection.sql("""CREATE DATABASE a; CREATE USER "o'neil"; GRANT WRITE ON DATABASE a TO "o'neil" """)
    assert rows_of(connection.sql("SELECT current_user, current_database()")) == [(account_name(), None)]
    with tailrace.connect(store.config_path, user="O'Neil") as user:
        user.sql("USE a; CREATE TABLE t (user STRING); INSERT INTO t VALUES ('x'), (current_user)")
        found = user.sql("SELECT user, CURRENT_USER(), current_database(), current_schema() FROM t ORDER BY 1")
        assert rows_of(found) == [("o'neil", "o'neil", "a", "a"), ("x", "o'neil", "a", "a")]
