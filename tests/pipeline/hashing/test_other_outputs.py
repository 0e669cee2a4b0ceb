"""The ways out of a warehouse other than a plain query: its console, Flight SQL, exports, `verify` and errors."""

import pytest

from testbed.leaks.search import places_of
from tests.pipeline.console.flight.rig import adbc, address_in, flight_section, rows
from tests.pipeline.console.rig import USERS, running_console
from tests.pipeline.hashing.shop import LISTS, SECRET, HashingShop, hashing, with_past

pytestmark = pytest.mark.long
QUERIES = ["FROM shop.t VERSION AS OF 1", "FROM table_changes('shop.t', 0, 1)", "FROM table_history('shop.t')"]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize("treatment", LISTS)
def test_the_console_flight_and_exports_show_no_value(database, tmp_path, treatment):
    flight = flight_section()
    shop = with_past(tmp_path, database)
    shop.sql(USERS)

    def answers():
        with running_console(shop) as console, console.client("admin") as client:
            found = [client.get(f"/databases/shop/tables/t/{page}").text for page in ("preview", "changes?version=1")]
            with adbc(address_in(flight), "admin") as connection:
                found += [str(rows(connection, query)) for query in QUERIES]
            found += [console.api(query).raise_for_status().text for query in QUERIES]
        for query in QUERIES:
            shop.sql(f"COPY ({query}) TO '{tmp_path}/export.csv'")
            found.append((tmp_path / "export.csv").read_text())
            found.append(str(shop.rows(f"SUMMARIZE {query}")))
        return [SECRET in answer for answer in found]

    shop.configure(flight)
    assert all(answers())
    shop.configure(flight + LISTS[treatment])
    assert not any(answers())
    shop.synced("t")
    assert not any(answers())
    shop.sql(f"CREATE TABLE shop.copy AS {QUERIES[0]}")
    assert SECRET not in str(shop.rows("FROM shop.copy"))
    assert shop.rows(f"{QUERIES[0]} WHERE mail = '1@{SECRET}'") == []


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_verify_and_errors_quote_no_value(database, tmp_path):
    database.execute("CREATE TABLE t (email VARCHAR(40) PRIMARY KEY, v INT)", "CREATE TABLE bag (email TEXT)")
    database.execute(f"INSERT INTO t VALUES ('1@{SECRET}', 1)")
    shop = HashingShop(tmp_path, database)
    lists = hashing("email", table="bag") + hashing("email")
    shop.configure(lists)
    shop.synced("t")
    database.execute(
        "SET sql_log_bin = 0",
        "UPDATE t SET v = 2",
        f"INSERT INTO t VALUES ('2@{SECRET}', 2)",
        f"INSERT INTO bag VALUES ('3@{SECRET}')",
    )
    said = shop.refusal("verify", "--debug")
    assert [name for name in (1, 2, 3) if f'email="{shop.email(name)}"' not in said] == []
    shop.configure(lists + 'where = "CAST(email AS INT) > 0"\n')
    said += shop.refusal("sync", "--debug") + shop.attempt("status").stdout.decode()
    assert "It fails on a value of email" in said
    assert SECRET not in said
    assert places_of(shop, SECRET) == []
