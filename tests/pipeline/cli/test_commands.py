import json
import os
import pty
import stat
import subprocess

import pytest

from testbed.orders import Orders
from testbed.product import COMMAND, Product
from testbed.servers.base import free_port

PASSWORD = "pw-51d0c7"


def test_from_init_to_the_change_feed(database, tmp_path):
    orders = Orders(database, rows=7)
    product = Product(tmp_path)
    product.config.unlink()
    product.run("init", database.url)
    assert stat.S_IMODE(product.config.stat().st_mode) == 0o600
    assert "already exists" in product.refusal("init", database.url)
    assert product.run("check") == b"No problems found.\n"
    assert [path.name for path in tmp_path.iterdir()] == ["tailrace.toml"]
    assert product.run("sync") == b""
    assert product.run("sql", f"SELECT count(*) AS n FROM {database.name}.orders", "--format", "csv").split() == [
        b"n",
        b"7",
    ]
    source, status = product.status()
    assert (source["table"], source["state"]) == (None, "not running")
    assert (status["table"], status["state"], status["rows"]) == ("orders", "not running", 7)
    assert status["complete_at"]
    orders.write(20)
    product.run("sync")
    feed = product.run("changes", "orders", "--from", "1", "--to", "1", "--format", "jsonl").splitlines()
    assert [json.loads(line)["_change_type"] for line in feed] == ["insert"] * 7


@pytest.mark.sample("postgres")
def test_a_terminal_gets_a_progress_bar(database, tmp_path):
    Orders(database)
    Product(tmp_path, database)
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([COMMAND, "sync"], cwd=tmp_path, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"), os.fdopen(screen, "rb", 0) as output:  # noqa: PT012
            while True:
                shown += output.read(4096)
    assert process.returncode == 0
    assert b"Reading shop.orders" in shown


@pytest.mark.parametrize("command", ["check", "sync", "run"])
def test_a_wrong_password_gets_one_message_without_the_password(database, tmp_path, command):
    url = f"{database.url.partition('://')[0]}://nobody:{PASSWORD}@{database.url.partition('@')[2]}"
    product = Product(tmp_path, url=url)
    message = product.refusal(command)
    assert message.count("Fix:") == 1
    assert "password" in message
    assert PASSWORD not in message + product.run("status").decode()


@pytest.mark.parametrize("scheme", ["mysql", "postgresql"])
@pytest.mark.parametrize("command", ["check", "sync"])
def test_an_unreachable_host_gets_one_message(tmp_path, scheme, command):
    port = free_port()
    message = Product(tmp_path, url=f"{scheme}://cdc:{PASSWORD}@127.0.0.1:{port}/shop").refusal(command)
    assert message.count("Fix:") == 1
    assert str(port) in message
    assert PASSWORD not in message


def test_check_lists_every_problem_with_the_tables(database, tmp_path):
    Orders(database, rows=1)
    options = 'tables = ["orders", "custmers"]\n[sources.shop.table.orders]\npartition_by = ["weight"]'
    message = Product(tmp_path, database, source_options=options).refusal("check")
    assert "custmers" in message
    assert "cannot name a partition" in message


@pytest.mark.parametrize(
    "words",
    [
        ["nonsense"],
        ["sync"],
        ["sync", "-c", "none.toml"],
        ["-c", "none.toml", "status"],
        ["init", "db:3306"],
        ["init", "mysql://cdc:pass/word@db/shop", "-c", "new.toml"],
        ["teardown", "x"],
    ],
)
def test_bad_usage_exits_with_2(tmp_path, words):
    done = Product(tmp_path).attempt(*words)
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"Traceback" not in done.stderr


def test_sync_keeps_up_a_warehouse_of_managed_tables_alone(tmp_path):
    product = Product(tmp_path, extra="[upkeep]\nsmall_files = 2")
    product.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT);" + "INSERT INTO d.t VALUES (1);" * 3)
    product.run("sync")
    assert "OPTIMIZE" in product.sql("DESCRIBE HISTORY d.t")["operation"].to_pylist()


def test_only_debug_shows_a_traceback(tmp_path):
    product = Product(tmp_path)
    assert "no table" in product.refusal("sql", "SELECT * FROM nothing")
    assert b"Traceback" in product.attempt("sql", "SELECT * FROM nothing", "--debug").stderr


def test_help_imports_nothing_heavy():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([COMMAND, "--help"], env=environment, capture_output=True)
    assert b"teardown" in done.stdout
    assert [name for name in (b"pyarrow", b"numba", b"pydantic", b"sqlalchemy") if name in done.stderr] == []
