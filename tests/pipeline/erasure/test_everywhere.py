"""After ERASE, no file, topic, cache or log has a value of the row."""

import re

import pyarrow.parquet as pq
import pytest

from tailrace.config.file import load_config
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.cli.shell_history import History
from testbed.in_process import sync
from testbed.leaks.search import places_of
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.console.flight.rig import adbc, address_in, flight_section, rows
from tests.pipeline.console.rig import USERS, running_console
from tests.pipeline.erasure.rig import (
    ERASE,
    HISTORY,
    LIFE,
    create,
    file_sink,
    kafka_section,
    live,
    on_postgres,
    was_read_again,
)

_PLACES = (
    r"shop/t-\w+/part-",
    r"shop/t-\w+/_change_data/",
    r"shop/t-\w+/_delta_log/\d+\.json",
    r"shop/t-\w+/_delta_log/\d+\.checkpoint",
    r"history/part-",
    r"history/_delta_log/\d+\.json",
    r"cache/.*\.rows",
)


def logged(product, *words):
    with product.background(*words, "--debug") as process:
        assert process.wait() == 0, product.log.read_text()


def type_into_shell(product, script):
    with Warehouse(load_config(product.config)) as warehouse:
        History(warehouse, None).add(script)


@pytest.fixture(autouse=True)
def own_shell_history(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@on_postgres
@pytest.mark.parametrize("through_kafka", [False, True])
def test_no_value_is_left_anywhere(database, servers, tmp_path, through_kafka):
    extra = file_sink("net", path="net") + file_sink("every", "all", "every") + "[upkeep]\nenabled = false\n"
    extra += kafka_section(servers("kafka")) if through_kafka else ""
    product = Product(tmp_path, database, source_options=HISTORY, extra=extra)
    create(product, database)
    for sink in ("net", "every"):
        product.run("pause", sink)
    live(product, database, LIFE[:2])
    # The comments lead to a checkpoint. Only a compaction gives a history's files the statistics of all columns.
    product.sql("OPTIMIZE shop.t;" + "".join(f"COMMENT ON TABLE shop.t IS '{number}';" for number in range(8)))
    database.execute("UPDATE t SET email = 'zed-secret-3' WHERE id = 7", "INSERT INTO t VALUES (20, 'other')")
    logged(product, "sync")
    live(product, database, ["DELETE FROM t WHERE id = 7"])
    found = " ".join(places_of(product, "zed-secret"))
    expected = (*_PLACES, *([r"topic \w+\.shop\.stream"] if through_kafka else []))
    assert [place for place in expected if not re.search(place, found)] == [], found
    logged(product, "sql", ERASE)
    type_into_shell(product, ERASE)
    assert places_of(product, "zed-secret") == []
    for sink in ("net", "every"):
        product.run("resume", sink)
    live(product, database, ["UPDATE t SET email = 'later' WHERE id = 8"])
    assert places_of(product, "zed-secret") == []
    assert {place.split("/")[0] for place in places_of(product, "later")} >= {"net", "every"}
    assert "Erased the rows" in product.log.read_text()
    assert not was_read_again(product)
    product.assert_mirrors(database)


@pytest.mark.long
@on_postgres
@pytest.mark.parametrize("through_kafka", [False, True])
def test_a_row_leaves_the_open_files_of_a_large_table(database, servers, tmp_path, through_kafka):
    database.execute(
        "CREATE TABLE t (id int PRIMARY KEY, email text)",
        "INSERT INTO t SELECT n, 'person-' || n || '@example.test' FROM generate_series(1, 50000) n",
    )
    extra = kafka_section(servers("kafka")) if through_kafka else ""
    product = Product(tmp_path, database, encryption=False, source_options="history = true", extra=extra)
    changes = "UPDATE t SET email = 'moved@example.test' WHERE id IN (7, 8)", "UPDATE t SET email = 'kept' WHERE id = 8"
    live(product, database, ["SELECT 1", *changes, "DELETE FROM t WHERE id = 7"])
    product.sql("ERASE FROM shop.t WHERE id = 7")
    stored = "".join(
        str(pq.read_table(file)) + str(pq.read_table(file).to_pydict()) for file in tmp_path.rglob("*.parquet")
    )
    assert ("person-7@" in stored, "person-8@" in stored) == (False, True)
    assert places_of(product, "person-7@") == []
    assert product.rows("SELECT id, count(*) FROM table_history('shop.t') WHERE id IN (7, 8) GROUP BY id") == [(8, 3)]
    product.run("verify")
    product.assert_mirrors(database)


@pytest.mark.long
@on_postgres
def test_the_cache_of_another_machine_is_cleared_by_its_next_sync(database, tmp_path):
    product = Product(tmp_path, database)
    create(product, database)
    live(product, database, [LIFE[0], "DELETE FROM t WHERE id = 7"])
    config = product.config.read_text()
    product.config.write_text(config.replace('"cache"', '"other-cache"'))
    product.sql(ERASE)
    product.config.write_text(config)
    assert {place.split("/")[0] for place in places_of(product, "zed-secret")} == {"cache"}
    sync(product)
    assert places_of(product, "zed-secret") == []


@pytest.mark.long
def test_it_takes_admin_and_keeps_no_condition_through_each_door(tmp_path):
    settings = flight_section()
    product = Product(tmp_path, extra=settings)
    product.sql(f"""{USERS}
        CREATE DATABASE crm; GRANT WRITE ON DATABASE crm TO writer;
        CREATE TABLE crm.people AS SELECT range AS id, 'secret-' || range AS email FROM range(4)
    """)
    erase = "ERASE FROM crm.people WHERE email = 'secret-{}'".format

    def run_in_worksheet(user, script):
        with console.client(user) as client:
            page = client.submit("/worksheets").headers["location"]
            client.submit(page, script=script, action="run")
            return eventually(lambda: "data-refresh" not in (text := client.get(page).text) and text)

    with running_console(product) as console:
        assert "no ADMIN permission" in console.api(erase(0), "writer").text
        assert "no ADMIN permission" in run_in_worksheet("writer", erase(0))
        with adbc(address_in(settings)) as connection, pytest.raises(Exception, match="no ADMIN permission"):
            rows(connection, erase(0))
        assert product.rows("SELECT count(*) FROM crm.people") == [(4,)]

        run_in_worksheet("writer", "FROM crm.people")
        assert "console results" in places_of(product, "secret-0")
        assert console.api(erase(0)).status_code == 200
        assert "Erased the rows" in run_in_worksheet("admin", erase(1))
        with adbc(address_in(settings), "admin") as connection:
            assert rows(connection, "ERASE FROM crm.people WHERE email = ?", ["secret-2"])[0][0] > 0
        for mistake in ("id = 'secret-0'", "email = 'secret-0' AND", "mail = 'secret-0'"):
            assert "secret-0" not in console.api(f"ERASE FROM crm.people WHERE {mistake}").text
            run_in_worksheet("admin", f"ERASE FROM crm.people WHERE {mistake}")
        assert product.rows("FROM crm.people") == [(3, "secret-3")]
        assert places_of(product, "secret-0", "secret-1", "secret-2") == []

        # The search would have found other text in those places.
        run_in_worksheet("admin", "SELECT 'planted'::INT")
        type_into_shell(product, "SELECT 'planted'")
        with product.log.open("a") as log:
            log.write("planted")
        assert places_of(product, "planted") == ["daemon.log", "shell history", "worksheet runs", "worksheets"]
