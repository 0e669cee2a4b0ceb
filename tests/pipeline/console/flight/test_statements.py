"""Queries, writes, metadata and bad requests."""

import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from pyarrow import flight

from tailrace_pipeline.console.flight import messages
from testbed.product import Product
from tests.pipeline.console.flight.rig import Raw, adbc, address_in, descriptor, flight_section, rows
from tests.pipeline.console.rig import PASSWORD, USERS, running_console

pytestmark = pytest.mark.slow


def versions(console, table):
    return len(console.product.sql(f"DESCRIBE HISTORY {table}"))


def test_a_result_has_the_types_and_values_of_the_python_api(console, cursor):
    query = f"""SELECT 1::TINYINT AS a, 2::UBIGINT AS a, 1.50 AS d, 'é' AS s, 'x'::BLOB AS b, DATE '2026-01-02' AS day,
        TIMESTAMP '2026-01-02 03:04:05.678901' AS t, TIMESTAMPTZ '2026-01-02 03:04:05+02' AS z, [1, NULL] AS l,
        {{'k': 1}} AS r, MAP {{'k': 1}} AS m, NULL AS nothing, INTERVAL 1 DAY AS i, '{uuid.uuid4()}'::UUID AS u"""
    found = cursor.execute(query).fetch_arrow_table()
    assert found.rename_columns(["a", "a_1", *found.column_names[2:]]).equals(console.product.sql(query))
    assert cursor.adbc_execute_schema(query).equals(found.schema)
    assert (
        cursor.execute("SELECT 'b'::ENUM('a', 'b') AS e, [e] AS l")
        .fetch_arrow_table()
        .equals(pa.table({"e": ["b"], "l": [["b"]]}))
    )
    assert cursor.execute("SELECT 1 AS n WHERE false").fetch_arrow_table().schema.names == ["n"]


def test_a_result_may_pass_the_consoles_limits_on_rows_and_a_clients_on_messages(cursor):
    batches = cursor.execute("SELECT range AS n, repeat('x', 4000 * (n < 20000)::INT) AS s FROM range(300000)")
    assert batches.fetch_arrow_table()["n"].to_pylist() == list(range(300_000))


def test_an_error_in_the_middle_of_a_result_is_not_taken_for_its_end(cursor):
    with pytest.raises(Exception, match="too far"):
        cursor.execute("SELECT if(range < 3000000, range, error('too far')) FROM range(4000000)").fetch_arrow_table()


def test_parameters_are_values(connection):
    values = (7, "'; DROP TABLE t; --", None, Decimal("1.50"), b"\0", date(2026, 1, 2), datetime.now(UTC), 0.1, [1, 2])
    assert rows(connection, f"SELECT {', '.join('?' * len(values))}", values) == [values]
    assert rows(connection, "SELECT $b - $a", pa.record_batch({"a": [1], "b": [3]})) == [(2,)]
    with connection.cursor() as cursor:
        assert [cursor.execute("SELECT ? + 1", (n,)).fetchone() for n in range(3)] == [(1,), (2,), (3,)]


@pytest.mark.long
def test_parameters_that_decide_the_columns_are_no_obstacle_to_preparing(console, store, connection):
    console.product.sql(f"CREATE TABLE {store}.t AS SELECT 1 AS n; CREATE VIEW {store}.v AS FROM {store}.t")
    assert rows(connection, "SELECT n FROM table_changes(?, ?)", (f"{store}.t", 0)) == [(1,)]
    assert rows(connection, f"FROM {store}.t VERSION AS OF ? - 1", (1,)) == [(1,)]
    assert rows(connection, f"SELECT COLUMNS(?) FROM {store}.v", ("n",)) == [(1,)]
    assert rows(connection, f"SELECT name FROM (SHOW TABLES IN {store}) WHERE name = ?", ("t",)) == [("t",)]
    query = "SELECT column_name FROM information_schema.columns WHERE table_schema = ? AND table_name = ?"
    assert rows(connection, query, (store, "v")) == [("n",)]
    assert rows(connection, f"WITH x AS (SELECT ? AS m) INSERT INTO {store}.t FROM x", (2,)) == [(1, 1)]


def test_a_prepared_statement_says_what_it_takes_and_runs_nothing(console, store, cursor):
    table = f"{store}.t"
    console.product.sql(f"CREATE TABLE {table} (n INT, d DECIMAL(9, 2), s STRING, t TIMESTAMP)")
    whole, exact, text, time = pa.int64(), pa.decimal128(38, 2), pa.string(), pa.timestamp("ms")
    expected = {
        f"SELECT ?, n FROM {table} WHERE d > ? AND s LIKE '%' || ? AND t < ? LIMIT ?": [text, exact, text, time, whole],
        f"FROM {table} VERSION AS OF ? WHERE n IN (?, ?)": [whole] * 3,
        "SELECT CAST(? AS DOUBLE), ?::DATE": [pa.float64(), pa.date32()],
        f"INSERT INTO {table} VALUES (?, ?, ?, ?)": [whole, exact, text, time],
        f"INSERT INTO {table} (t, n) VALUES (?, ?)": [time, whole],
        f"UPDATE {table} SET d = ?, n = n + ?::INT WHERE t.s = ?": [exact, whole, text],
        f"USE {store}; DELETE FROM t WHERE t.t < ?": [time],
        f"MERGE INTO {table} a USING range(3) r(i) ON n = i AND i > ? WHEN MATCHED THEN UPDATE SET d = ?": [
            whole,
            exact,
        ],
    }
    assert {statement: cursor.adbc_prepare(statement).types for statement in expected} == expected
    assert cursor.adbc_execute_schema(f"DROP TABLE {table}").names == []
    assert cursor.adbc_execute_schema("SELECT error('ran')::INT AS n FROM range(9)").types == [pa.int32()]
    assert cursor.adbc_execute_schema(f"SELECT d FROM {table} WHERE n = ?").types == [pa.decimal128(9, 2)]
    for query in ("SHOW DATABASES", f"DESCRIBE {table}", "EXPLAIN SELECT 1", f"SUMMARIZE {table}", "DESCRIBE SELECT 1"):
        assert cursor.adbc_execute_schema(query).equals(cursor.execute(query).fetch_arrow_table().schema)
    assert versions(console, table) == 1


def test_a_write_runs_once_however_often_it_is_fetched(console, store, raw, cursor):
    console.product.sql(f"CREATE TABLE {store}.t (n INT)")
    insert = f"INSERT INTO {store}.t VALUES (1)"
    info = raw.query(insert)
    assert [raw.get(info).read_all()["num_affected_rows"].to_pylist() for _ in range(2)] == [[1], [1]]
    info = raw.query(f"{insert}; USE {store}; SELECT count(*) AS c FROM t")
    assert [raw.get(info).read_all()["c"].to_pylist() for _ in range(2)] == [[2], [2]]
    cursor.execute(insert)
    assert console.product.rows(f"SELECT count(*) FROM {store}.t") == [(3,)]


def test_executemany(console, store, cursor):
    table = f"{store}.t"
    cursor.executescript(f"CREATE TABLE {table} (n INT, s STRING); INSERT INTO {table} VALUES (-1, '')")
    cursor.executemany(f"INSERT INTO {table} VALUES (?, ?)", [(n, f"0{n}'") for n in range(5001)])
    assert (cursor.rowcount, versions(console, table)) == (5001, 4)
    cursor.executemany(f"UPDATE {table} SET s = $2 WHERE n < $1", [(2, "a"), (1, None)])
    assert cursor.rowcount == 5
    found = console.product.rows(f"FROM {table} ORDER BY n")
    assert found == [(-1, None), (0, None), (1, "a"), *((n, f"0{n}'") for n in range(2, 5001))]
    with pytest.raises(dbapi.ProgrammingError, match="first 1 rows of parameters have taken effect"):
        cursor.executemany(f"DELETE FROM {table} WHERE n = ?::INT", [("2",), ("x",), ("3",)])
    assert console.product.rows(f"SELECT n FROM {table} WHERE n IN (2, 3)") == [(3,)]


def test_ingest_in_every_mode(console, store, cursor):
    def ingest(table, mode, **columns):
        return cursor.adbc_ingest(table, pa.record_batch(columns), mode, db_schema_name=store)

    name = 'odd "name"; --'
    table = f'{store}."odd ""name""; --"'
    with pytest.raises(dbapi.Error, match="NOT_FOUND"):
        ingest(name, "append", n=[0])
    assert ingest(name, "create", n=[1, 2]) == 2
    with pytest.raises(dbapi.Error, match="already exists"):
        ingest(name, "create", n=[0])
    assert ingest(name, "append", n=[3]) == ingest(name, "create_append", n=[4]) == 1
    with pytest.raises(dbapi.ProgrammingError):
        ingest(name, "append", n=["not a number"])
    assert console.product.rows(f"FROM {table} ORDER BY n") == [(1,), (2,), (3,), (4,)]
    assert ingest(name, "replace", s=["a"]) == 1
    assert console.product.sql(f"FROM {table}").to_pylist() == [{"s": "a"}]
    assert versions(console, table) == 4
    assert ingest("a", "create_append", n=[1]) == ingest("b", "replace", n=[1]) == 1
    assert ingest("c", "create", n=pa.array([], pa.int8())) == 0
    assert console.product.sql(f"FROM {store}.c").schema.types == [pa.int8()]


@pytest.mark.long
def test_ingest_takes_large_streams_and_frames(console, store, connection, cursor):
    import pandas as pd

    cursor.execute(f"USE {store}")
    large = pa.table({"n": pa.arange(0, 1_000_000)})
    assert cursor.adbc_ingest("large", large.to_reader(100_000)) == 1_000_000
    assert console.product.sql(f"FROM {store}.large ORDER BY n").equals(large)
    assert versions(console, f"{store}.large") == 1
    frame = pl.DataFrame(
        {"s": ["a", None, "longer than twelve bytes"], "c": pl.Series(["x", "y", "x"], dtype=pl.Categorical)}
    )
    cursor.adbc_ingest("polars", frame)
    assert console.product.rows(f"FROM {store}.polars") == frame.rows()
    for _ in range(2):
        pd.DataFrame({"s": ["a", "b"]}).to_sql("pandas", connection, schema=store, index=False, if_exists="replace")
    assert console.product.rows(f"FROM {store}.pandas") == [("a",), ("b",)]


def test_the_current_database_belongs_to_one_connection(console, store, address):
    console.product.sql(f"CREATE TABLE {store}.only_here AS SELECT 1 AS n")
    with adbc(address) as first, adbc(address) as second:
        rows(first, f"USE {store}")
        assert (first.adbc_current_db_schema, second.adbc_current_db_schema) == (store, "")
        assert rows(first, "SELECT current_database(), n FROM only_here") == [(store, 1)]
        second.adbc_current_db_schema = store
        assert rows(second, "SELECT current_database()") == [(store,)]
        with pytest.raises(dbapi.Error, match="no database"):
            second.adbc_current_db_schema = "missing"
    with adbc(address, **{"adbc.flight.sql.rpc.call_header.database": store}) as third:
        assert rows(third, "SELECT current_database()") == [(store,)]


def test_the_db_api_works_with_its_default_of_no_autocommit(console, store, address):
    with pytest.warns(Warning, match="autocommit"):
        connection = dbapi.connect(f"grpc://{address}", db_kwargs={"username": "writer", "password": PASSWORD})
    with connection:
        rows(connection, f"CREATE TABLE {store}.t AS SELECT 1 AS n")
        connection.commit()
    assert console.product.rows(f"FROM {store}.t") == [(1,)]


def test_metadata_shows_only_what_the_user_may_read(console, address):
    console.product.sql(
        """CREATE USER analyst PASSWORD 'a long test phrase'; CREATE DATABASE hr; CREATE DATABASE payroll;
        CREATE TABLE hr.a_b (n INT, d DECIMAL(9, 2)); CREATE TABLE hr.axb (n INT); CREATE TABLE hr.secret (n INT);
        CREATE TABLE payroll.secret (n INT); CREATE VIEW hr.shown AS SELECT n + 1 AS m FROM payroll.secret;
        GRANT READ ON TABLE hr.a_b TO analyst; GRANT READ ON TABLE hr.axb TO analyst;
        GRANT READ ON VIEW hr.shown TO analyst"""
    )
    with adbc(address, "analyst") as connection:

        def listed(**filters):
            (catalog,) = connection.adbc_get_objects(**filters).read_all().to_pylist()
            return {
                (schema["db_schema_name"], table["table_name"], table["table_type"]): [
                    column["column_name"] for column in table["table_columns"]
                ]
                for schema in catalog["catalog_db_schemas"]
                for table in schema["db_schema_tables"]
            }

        view = {("hr", "shown", "VIEW"): ["m"]}
        assert listed() == {("hr", "a_b", "TABLE"): ["n", "d"], ("hr", "axb", "TABLE"): ["n"], **view}
        assert listed(table_types_filter=["VIEW"]) == listed(table_name_filter="s%") == view
        assert "payroll" not in str(connection.adbc_get_objects(depth="db_schemas").read_all().to_pylist())
        assert connection.adbc_get_table_schema("a_b", db_schema_filter="hr").types[1] == pa.decimal128(9, 2)
        with pytest.raises(dbapi.Error, match="NOT_FOUND"):
            connection.adbc_get_table_schema("secret")
        assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
        assert connection.adbc_get_info()["vendor_name"] == "Tailrace"


def test_a_view_that_does_not_work_has_no_key(console, store, raw):
    console.product.sql(f"USE {store}; CREATE TABLE t (n INT); CREATE VIEW v AS FROM t; DROP TABLE t")
    assert raw.metadata("CommandGetPrimaryKeys", db_schema=store, table="v") == []


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("a_b", ["a*b", "a_b"]), (r"a\_b", ["a_b"]), ("a*b", ["a*b"]), ("[%", ["[a]"]), ("", []), ("%a" * 500 + "!", [])],
    ids=range(6),
)
def test_patterns(console, raw, pattern, expected):
    tables = (f'CREATE TABLE IF NOT EXISTS patterns."{name}" (n INT)' for name in ("a_b", "a*b", "[a]", "a" * 100))
    console.product.sql(
        f"CREATE DATABASE IF NOT EXISTS patterns; GRANT READ ON DATABASE patterns TO writer; {';'.join(tables)}"
    )
    found = raw.metadata("CommandGetTables", db_schema_filter_pattern="patterns", table_name_filter_pattern=pattern)
    assert [row["table_name"] for row in found] == expected


@pytest.mark.parametrize(
    ("statement", "status", "words"),
    [
        ("SELEC 1", "INVALID_ARGUMENT", "Did you mean SELECT"),
        ("SELECT ?", "INVALID_ARGUMENT", "takes 1 parameters"),
        ("FROM missing.t", "NOT_FOUND", "no database missing"),
        ("FROM read_text('tailrace.key')", "UNAUTHORIZED", "Only the owner"),
        ("CREATE DATABASE mine", "UNAUTHORIZED", "Only the owner and admins"),
        ("SELECT error(repeat('é', 100000))", "INVALID_ARGUMENT", "é…\nFix: "),
        (f"SELECT '{'x' * 1_000_000}'", "INVALID_ARGUMENT", "longer than 1,000,000"),
    ],
    ids=range(7),
)
def test_a_bad_statement_gets_its_status(connection, statement, status, words):
    with pytest.raises(dbapi.Error, match=f"(?s){status}.*{words}") as caught:
        rows(connection, statement)
    assert "Traceback" not in str(caught.value)
    assert ".py" not in str(caught.value)


def test_bad_requests_get_a_clear_status(console, store, raw, address):
    def info_of(command):
        return raw.client.get_flight_info(flight.FlightDescriptor.for_command(command), raw.options)

    def ingest(batch, **fields):
        with raw.ingest(store, "t", batch.schema, **fields) as writer:
            writer.write_batch(batch)

    one = pa.record_batch({"n": [1]})
    not_text = pa.record_batch({"s": pa.array([b"\xff"]).view(pa.string())})
    ticket = messages.unpack(raw.query("SELECT 1").endpoints[0].ticket.ticket).statement_handle
    wrong, unsupported = pa.ArrowInvalid, pa.ArrowNotImplementedError
    requests = [
        (lambda: info_of(b"SELECT 1"), wrong, "not a message of Flight SQL"),
        (lambda: info_of(b""), wrong, "not a message of Flight SQL"),
        (lambda: raw.query(" ; "), wrong, "no statement"),
        (lambda: raw.info("CommandStatementUpdate", query="SELECT 1"), wrong, "does not take"),
        (lambda: raw.info("CommandStatementQuery", query="SELECT 1", transaction_id=b"1"), unsupported, "autocommit"),
        (lambda: raw.info("CommandPreparedStatementQuery", prepared_statement_handle=b"1"), wrong, "no ticket"),
        (lambda: raw.info("CommandPreparedStatementQuery", prepared_statement_handle=ticket), wrong, "no ticket"),
        (lambda: raw.client.do_get(flight.Ticket(b"\xff"), raw.options), wrong, "not a message of Flight SQL"),
        (lambda: list(raw.client.list_flights(options=raw.options)), unsupported, "not a part of Flight SQL"),
        (lambda: raw.act("BeginTransaction"), unsupported, "no transactions"),
        (lambda: raw.act("Shutdown"), unsupported, "no action Shutdown"),
        (lambda: raw.act("CreatePreparedStatement", messages.pack("CommandGetCatalogs")), wrong, "does not take"),
        (lambda: raw.act("CancelFlightInfo"), wrong, "names no query"),
        (lambda: ingest(one, temporary=True), unsupported, "no temporary tables"),
        (lambda: ingest(one, catalog="other"), wrong, "no catalogs"),
        (lambda: ingest(one, table_definition_options={}), wrong, "no mode"),
        (lambda: ingest(not_text), wrong, "not valid Arrow data"),
    ]
    for request, kind, words in requests:
        with pytest.raises(kind, match=f"{words}.*\nFix: |Fix: .*{words}"):
            request()
    assert console.product.rows(f"SHOW TABLES IN {store}") == []
    with adbc(address, "reader") as reader, reader.cursor() as cursor:
        with pytest.raises(dbapi.Error, match="UNAUTHORIZED"):
            cursor.adbc_ingest("t", one, db_schema_name=store)
        with pytest.raises(dbapi.Error, match="one row of parameters"):
            cursor.execute("SELECT ?", pa.record_batch({"n": [1, 2]}))
    schema = raw.client.get_schema(descriptor("CommandStatementQuery", query="SELECT 1 AS n"), raw.options).schema
    assert schema.names == ["n"]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.long
def test_a_mirrored_table_shows_its_key_and_takes_no_ingest(database, tmp_path):
    database.execute("CREATE TABLE pairs (a INT, b INT, c INT, PRIMARY KEY (b, a))")
    product = Product(tmp_path, database, extra=(settings := flight_section()))
    product.run("sync")
    product.sql(f"{USERS} GRANT WRITE ON DATABASE shop TO writer")
    with running_console(product), adbc(address := address_in(settings)) as connection, connection.cursor() as cursor:
        keys = Raw(address).metadata("CommandGetPrimaryKeys", db_schema="shop", table="pairs")
        assert [(row["column_name"], row["key_sequence"]) for row in keys] == [("b", 1), ("a", 2)]
        assert Raw(address, "reader").metadata("CommandGetPrimaryKeys", db_schema="shop", table="pairs") == []
        for mode in ("append", "replace"):
            with pytest.raises(dbapi.Error, match="mirrors"):
                cursor.adbc_ingest("pairs", pa.table({"a": [1]}), mode, db_schema_name="shop")
