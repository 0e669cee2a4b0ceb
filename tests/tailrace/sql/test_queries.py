from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import tailrace
from tailrace.errors import NotFound, SqlError, UsageError
from tailrace.sql.engine.context import Context
from tests.tailrace.sql.store import Store, append, delete, rows_of

ORDERS = pa.table({"id": [1, 2, 3], "user": [1, 1, 2], "state": ["new", "paid", None], "version": [7, 8, 9]})
USERS = pa.table({"id": [1, 2], "name": ["安", "Bo"]})
CRM_USERS = pa.table({"id": [2, 3], "score": [0.5, 1.5]})


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("shop")) as store:
        store.make("shop", "orders", ORDERS)
        store.make("shop", "users", USERS)
        store.make("crm", "users", CRM_USERS)
    with tailrace.connect(str(store.config_path)) as connection:
        yield connection


@pytest.fixture(scope="module")
def native():
    with duckdb.connect() as database:
        database.execute("CREATE SCHEMA shop; CREATE SCHEMA crm; SET search_path = 'shop'")
        for name, rows in {"shop.orders": ORDERS, "shop.users": USERS, "crm.users": CRM_USERS}.items():
            database.register("given", rows)
            database.execute(f"CREATE TABLE {name} AS FROM given")
        yield database


@pytest.mark.parametrize(
    "query",
    [
        "SELECT shop.orders.id, orders.id, id, sum(shop.orders.id) OVER () FROM orders",
        "FROM SHOP.Orders SELECT id // 2, state || '!', count(*) FILTER (id > 1) GROUP BY ALL",
        "SELECT * FROM shop.users JOIN crm.users ON shop.users.id = crm.users.id",
        "SELECT a.id, b.id FROM shop.orders a, shop.orders AS b WHERE a.id < b.id",
        "SELECT (SELECT max(id) FROM crm.users), '表;#' AS \"é\" FROM shop.orders",
        "WITH orders AS (SELECT id + 10 AS id FROM orders) SELECT * FROM orders, shop.orders AS stored",
        "SELECT * FROM (WITH orders AS (SELECT 5) FROM orders) AS inside, orders",
        "WITH a AS (FROM orders), orders AS (SELECT id FROM a WHERE id = 2) FROM orders",
        "WITH RECURSIVE orders AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM orders WHERE n < 4) FROM orders",
        "SELECT CASE (SELECT min(id) FROM orders) WHEN 1 THEN 'a' WHEN 2 THEN 'b' END AS kind",
        "SELECT o.id FROM o: shop.orders",
        "SELECT x FROM shop.orders AS o(x), LATERAL (FROM crm.users WHERE id = x)",
        "SELECT * EXCLUDE (state), COLUMNS('^id') + 1 FROM orders QUALIFY row_number() OVER (ORDER BY id) = 1",
        "SELECT version AS of FROM orders",
        "SELECT extract(year FROM DATE '2020-01-02'), id IS DISTINCT FROM 1 FROM orders USING SAMPLE 100%",
        "SELECT $$a;'#b$$, $x$ -- $x$, e'c\\'#;', 'd\\', {'e': {'f': 1_000}}, 1.e1 /* ; /* # */ */, [1, 2][2:]",
        "PIVOT shop.orders ON state USING count(*) GROUP BY user",
        "PIVOT shop.orders USING sum(id) GROUP BY user",
        "WITH p AS (PIVOT orders o JOIN shop.users u ON u.id = o.user ON name USING count(*) GROUP BY state) FROM p",
        "PIVOT (FROM orders) ON user IN (SELECT id FROM crm.users) USING max(id) GROUP BY state",
        "FROM orders PIVOT (max(id) FOR state IN ('new', 'paid'))",
        "UNPIVOT shop.orders ON id, user",
        "(TABLE shop.users) UNION BY NAME (TABLE crm.users)",
        "DESCRIBE SELECT id, state FROM orders",
        "SELECT column_name, min, count FROM (SUMMARIZE shop.users)",
        pytest.param(" UNION ALL ".join(["SELECT id FROM orders"] * 60), id="many references"),
    ],
)
def test_a_query_means_what_it_means_in_duckdb(shop, native, query):
    found = shop.stream(query).read_all()
    expected = native.sql(query).to_arrow_table()
    assert found.schema == expected.schema
    assert sorted(rows_of(found), key=repr) == sorted(rows_of(expected), key=repr)


def test_columns_that_share_a_name_all_reach_python(shop):
    assert shop.sql("SELECT 1 AS id, 2 AS id, 3 AS id").to_pylist() == [{"id": 1, "id_1": 2, "id_2": 3}]


@pytest.mark.parametrize("prefix", ["EXPLAIN", "EXPLAIN ANALYZE", "EXPLAIN (FORMAT json)"])
def test_explain(shop, prefix):
    assert "SCAN" in shop.sql(f"{prefix} SELECT id FROM orders WHERE id = 1")["explain_value"][0].as_py().upper()


def test_select_star_has_the_types_and_values_of_the_table(store, connection):
    columns = [
        pa.array([True, None]),
        *(pa.array([-128, None], kind) for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32())),
        *(pa.array([Decimal(7), None], pa.decimal128(*digits)) for digits in ((4, 2), (18, 0), (20, 0), (38, 30))),
        pa.array([5e-324, float("inf")]),
        pa.array(["a\0b", ""]),
        pa.array([b"\xff\0", b""]),
        pa.array([date.min, date.max]),
        *(pa.array([datetime.min, datetime.max], pa.timestamp("us", zone)) for zone in (None, "UTC")),
        pa.array([[[1, None]], None]),
        pa.array([{"a": "x"}, None]),
    ]
    rows = pa.table(columns, names=[f"c.{number}" for number in range(len(columns))])
    store.make("shop", "everything", rows)
    assert connection.sql("SELECT * FROM everything") == rows
    assert connection.sql("SELECT * FROM everything VERSION AS OF 0") == rows.schema.empty_table()


def test_scripts_comments_and_use(store, connection):
    store.make("shop", "users", USERS)
    store.make("crm", "users", CRM_USERS)
    with pytest.raises(NotFound, match=r"crm\.users or shop\.users"):
        connection.sql("FROM users")
    script = "\ufeff# it's 空; really\nUSE DATABASE CRM;; -- \"\nSELECT 1; SELECT max(`id`) FROM users; # done"
    assert rows_of(connection.sql(script)) == [(3,)]
    assert rows_of(connection.sql("SELECT min(id) FROM users")) == [(2,)]
    assert rows_of(connection.sql("USE shop; SELECT min(id) FROM users")) == [(1,)]


def test_names_that_differ_only_in_case_are_told_apart(store, connection):
    store.make("shop", "Users", {"id": [1]})
    store.make("shop", "users", {"id": [2]})
    store.make("Shop", "users", {"id": [3]})
    query = "SELECT a.id, b.id, (SELECT users.id FROM Shop.users) FROM shop.Users a, shop.users b"
    assert rows_of(connection.sql(query)) == [(1, 2, 3)]
    with pytest.raises(NotFound, match="Users or users"):
        connection.sql("FROM shop.USERS")


@pytest.mark.parametrize(
    ("database", "name"),
    [
        ("my-db", 'a "b".c/d'),
        ("商店", "订单"),
        ("temp", "x`y"),
        ("memory", "#1;"),
        ("main", "pg_class"),
        ("data", "csv"),
    ],
)
def test_odd_names(store, connection, database, name):
    store.make(database, name, {"id": [1]})
    for mark in '"`':
        table = mark + name.replace(mark, mark * 2) + mark
        full = f"{mark}{database}{mark}.{table}"
        assert rows_of(connection.sql(f"SELECT '安', {full}.id, {table}.id FROM {full}")) == [("安", 1, 1)]
        assert connection.changes(full, 0).read_all()["id"].to_pylist() == [1]


def test_time_travel_and_table_changes(store, connection):
    table = store.make("shop", "t", {"id": [1, 2]}, {"id": [3]})
    delete(table, [1])
    second = connection.sql("DESCRIBE HISTORY t")["timestamp"][1].as_py()
    plain = second.replace(tzinfo=None)
    eastern = second.astimezone(timezone(timedelta(hours=8)))

    def ids(source):
        return connection.sql(f"SELECT id FROM {source} ORDER BY id")["id"].to_pylist()

    assert ids("t") == [2, 3]
    assert ids("shop.t VERSION AS OF 1") == [1, 2]
    assert ids(f"t TIMESTAMP AS OF '{plain}'") == ids(f"t timestamp as of TIMESTAMP '{eastern}' AS x") == [1, 2, 3]
    assert ids("t VERSION AS OF 2 old ANTI JOIN t USING (id)") == [1]
    assert ids("table_changes('shop.t', 2, 2)") == ids(f"TABLE_CHANGES('t', '{plain}', '{eastern}')") == [3]
    assert ids("table_changes('t', 0) AS c WHERE c._change_type = 'delete' AND _commit_version = 3") == [1]
    assert ids("table_changes('t', 1, 1) a ANTI JOIN table_changes('t', 3) b USING (id)") == [2]
    assert ids("table_changes('t', 4)") == ids("table_changes('t', '2999-01-01')") == []


def test_times_without_a_zone_are_utc(shop):
    assert rows_of(shop.sql("SELECT TIMESTAMPTZ '2020-06-01 12:00', current_setting('TimeZone')")) == [
        (datetime(2020, 6, 1, 12, tzinfo=UTC), "UTC")
    ]


def test_a_statement_sees_one_version_of_a_table(store, connection, monkeypatch):
    table = store.make("shop", "t", {"id": [1]})
    find_table = Context.find_table

    def commit_first(*arguments):
        append(table, {"id": [2]})
        return find_table(*arguments)

    monkeypatch.setattr(Context, "find_table", commit_first)
    sources = ("t", "shop.T", "table_changes('t', 0)")
    counts = connection.sql("SELECT " + ", ".join(f"(SELECT count(*) FROM {source})" for source in sources))
    assert rows_of(counts) == [(2, 2, 2)]


def test_local_files_can_be_joined(shop, tmp_path):
    (tmp_path / "ids.csv").write_text("id\n2\n")
    assert rows_of(shop.sql(f"SELECT state FROM orders JOIN '{tmp_path}/ids.csv' USING (id)")) == [("paid",)]


def test_extensions_are_never_fetched(shop):
    settings = ("autoinstall_known_extensions", "autoload_known_extensions")
    assert [rows_of(shop.sql(f"SELECT current_setting('{name}')")) for name in settings] == [[(False,)]] * 2


@pytest.mark.parametrize(
    ("script", "kind", "words"),
    [
        ("FROM shop.order", NotFound, "Did you mean orders"),
        ("USE shops", NotFound, "Did you mean shop"),
        ("FROM orders VERSION AS OF 9", NotFound, "versions 0 to 1"),
        ("FROM orders TIMESTAMP AS OF '2001-01-01'", NotFound, "no version as old"),
        ("FROM orders TIMESTAMP AS OF 'noon'", SqlError, "not a timestamp"),
        ("FROM orders VERSION AS OF 1.5", SqlError, "Expected a version"),
        ("FROM orders o VERSION AS OF 1", SqlError, "right after the name"),
        ("WITH c AS (SELECT 1) FROM c VERSION AS OF 1", SqlError, "stored table"),
        ("FROM orders AT (VERSION => 0)", SqlError, "VERSION AS OF n"),
        ("FROM table_changes('orders')", SqlError, r"from\[, to\]"),
        ("FROM a.b.c", SqlError, "more than two parts"),
        ("SELECT 1 +* FROM orders", SqlError, r"(?s)syntax error.*\^"),
        ("SELECT 'open", SqlError, "never closed"),
        ("SELECT '\udcff'", SqlError, "UTF-8"),
        ("SELECT 'a\0'", SqlError, "chr"),
        ("SELECT nope FROM orders", SqlError, "nope"),
        ("SELECT state::INT FROM orders; SELECT 1", SqlError, "Conversion"),
        ("# nothing", SqlError, "no statement"),
        ("EXPLAIN", SqlError, "Fix"),
        ("PIVOT", SqlError, "syntax error"),
        ("SHOW TABLES shop", SqlError, "end of the statement"),
        ("DESCRIBE", SqlError, "a table name"),
        ("DELETE FROM shop.orders", SqlError, "binlog table"),
        ("WITH a AS (SELECT 1) INSERT INTO orders FROM a", SqlError, "binlog table"),
        ("WITH a AS (DELETE FROM orders RETURNING *) FROM a", SqlError, "not supported"),
        ("EXPLAIN ANALYZE CREATE TABLE t AS PIVOT orders ON state", SqlError, "not supported"),
        ("SET threads = 1", SqlError, "Expected a statement"),
    ],
)
def test_refusals(shop, script, kind, words):
    with pytest.raises(kind, match=words):
        shop.sql(script)


def test_a_closed_connection_says_so(connection):
    connection.close()
    with pytest.raises(UsageError, match="closed"):
        connection.sql("SELECT 1")
