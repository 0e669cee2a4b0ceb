"""The recipes of docs/guides/clients.md as they are printed, and the JDBC driver as BI tools use it."""

import re
from pathlib import Path

import pytest

from tailrace.config.file import load_config
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.console.auth.credentials import ApiTokens
from testbed.clients.flight import run_with_jdbc
from testbed.product import Product
from testbed.servers.certificates import Authority
from tests.pipeline.console.flight.rig import address_in, flight_section
from tests.pipeline.console.rig import PASSWORD, USERS, running_console

pytestmark = pytest.mark.slow
PAGE = (Path(__file__).parents[4] / "docs/guides/clients.md").read_text()
ORDERS = "SELECT range AS id, range % 10 AS customer, (range * 0.01)::DECIMAL(12, 2) AS amount FROM range(1000)"
ANSWER = "100 502.00\n"


def recipe(heading, language):
    return re.search(rf"^#+ {heading}\n.*?^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


@pytest.fixture(scope="module")
def shop(console):
    """Returns the password of the page's user."""
    user = recipe("Reading from your own tools", "sql")
    console.product.sql(f"CREATE DATABASE shop; CREATE TABLE shop.orders AS {ORDERS}; {user}")
    return re.search("'(.*)'", user)[1]


@pytest.mark.parametrize("tool", ["pandas", "polars", "DuckDB"])
def test_a_python_recipe(tool, shop, address, monkeypatch, capsys):
    monkeypatch.setenv("PASSWORD", shop)
    program = recipe("Connecting from Python", "python") + recipe(tool, "python")
    names = {}
    exec(program.replace("127.0.0.1:32010", address), names)
    names["connection"].close()
    assert capsys.readouterr().out == ANSWER


@pytest.mark.long
def test_the_jdbc_recipe(shop, address, tmp_path):
    source = tmp_path / "Orders.java"
    source.write_text(recipe("JDBC", "java").replace("127.0.0.1:32010", address))
    assert run_with_jdbc(source, PASSWORD=shop) == ANSWER


@pytest.mark.long
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_jdbc_as_a_bi_tool_uses_it(database, tmp_path):
    database.execute("CREATE TABLE pairs (a INT, b TEXT, amount NUMERIC(9, 2), PRIMARY KEY (b, a))")
    authority = Authority(tmp_path)
    authority.issue("server")
    settings = flight_section() + 'tls = { certificate_file = "server.pem", key_file = "server.key" }\n'
    product = Product(tmp_path, database, extra=settings + '[console]\nmax_queries = 1\nquery_timeout = "1h"')
    product.run("sync")
    product.sql(
        f"""{USERS} CREATE DATABASE mine; CREATE DATABASE payroll; CREATE TABLE payroll.secret (n INT);
        CREATE VIEW shop.totals AS SELECT sum(amount) AS total FROM shop.pairs;
        GRANT READ ON DATABASE shop TO writer; GRANT WRITE ON DATABASE mine TO writer"""
    )
    with Warehouse(load_config(product.config)) as warehouse:
        token = ApiTokens(warehouse.catalog).issue("writer", "jdbc", None)
    with running_console(product):
        arguments = address_in(settings), str(authority.certificate)
        printed = run_with_jdbc(Path(__file__).with_name("BiTool.java"), *arguments, PASSWORD=PASSWORD, TOKEN=token)
    assert printed == Path(__file__).with_name("BiTool.txt").read_text()
