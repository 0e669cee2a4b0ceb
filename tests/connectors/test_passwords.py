"""A source's `password` and `password_file`."""

import contextlib
import json
import uuid
from urllib.parse import urlsplit

import pymysql
import pytest

from tailrace.config.sources import DatabaseSourceConfig
from tailrace.errors import SourceRefused
from tailrace_connectors.passwords import separate_password
from testbed.product import Product
from testbed.servers.base import eventually

FIRST = "s3cret @/%zz?#: é"
SECOND = "s3cret-rotated"
both = pytest.mark.parametrize("database", ["mysql", "postgres"], indirect=True)


class Account:
    def __init__(self, database):
        self.database = database
        self.name = f"cdc_{uuid.uuid4().hex[:8]}"
        parts = urlsplit(database.url)
        self.url = f"{parts.scheme}://{self.name}@127.0.0.1:{parts.port}{parts.path}"
        database.execute("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
        if database.kind == "postgres":
            database.execute(f"CREATE ROLE {self.name} LOGIN SUPERUSER PASSWORD '{FIRST}'")
        else:
            database.execute(f"CREATE USER {self.name} IDENTIFIED BY '{FIRST}'", f"GRANT ALL ON *.* TO {self.name}")

    def rotate_and_disconnect(self):
        execute = self.database.execute
        if self.database.kind == "postgres":
            sessions = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{self.name}'"
            execute(f"ALTER ROLE {self.name} PASSWORD '{SECOND}'", sessions)
        else:
            execute(f"ALTER USER {self.name} IDENTIFIED BY '{SECOND}'")
            sessions = execute(f"SELECT id FROM information_schema.processlist WHERE user = '{self.name}'")
            for (number,) in sessions:
                with contextlib.suppress(pymysql.OperationalError):  # The daemon may have closed it meanwhile.
                    execute(f"KILL {number}")


@both
@pytest.mark.parametrize("key", ["password_file", pytest.param("password", marks=pytest.mark.long)])
def test_a_rotated_password_needs_no_restart(tmp_path, database, key):
    account = Account(database)

    def configure(password):
        (tmp_path / "secret").write_text(f"{password}\n")
        value = json.dumps(password if key == "password" else "secret")
        return Product(tmp_path, url=account.url, source_options=f'commit_interval = "100ms"\n{key} = {value}')

    product = configure(FIRST)
    with product.background("run"):
        eventually(lambda: product.rows("SELECT * FROM shop.t") == [(1,)])
        account.rotate_and_disconnect()
        eventually(lambda: "refused" in product.log.read_text())
        configure(SECOND)
        database.execute("INSERT INTO t VALUES (2)")
        eventually(lambda: len(product.rows("SELECT * FROM shop.t")) == 2)
    assert "s3cret" not in product.log.read_text()


@pytest.mark.parametrize("scheme", ["mysql", "postgresql"])
def test_a_second_password_in_the_url_is_refused(tmp_path, scheme):
    product = Product(tmp_path, url=f"{scheme}://cdc:s3cret@127.0.0.1:1/shop", source_options='password = "s3cret"')
    message = product.refusal("check")
    assert "Take the password out of the url" in message
    assert "s3cret" not in message


def password_in(path):
    return separate_password(DatabaseSourceConfig(url="mysql://", password_file=str(path)))()


@pytest.mark.parametrize("form", ["{}", "{}\n", "{}\r\n", "\ufeff{}\r\n\r\n"])
def test_the_file_may_be_saved_by_any_editor(tmp_path, form):
    (tmp_path / "secret").write_bytes(form.format(f" {FIRST} ").encode())
    assert password_in(tmp_path / "secret") == f" {FIRST} "


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"\n", "is empty"),
        ("s3cret".encode("utf-16"), "not in UTF-8"),
        (b"s3cret\ns3cret", "more than one"),
        (b"s3cret" * 20_000, "more than one"),
    ],
    ids=["missing", "empty", "utf-16", "two lines", "huge"],
)
def test_a_file_without_one_password_is_refused_by_name(tmp_path, content, words):
    path = tmp_path / "secret"
    if content:
        path.write_bytes(content)
    with pytest.raises(SourceRefused, match=words) as caught:
        password_in(path)
    assert str(path) in caught.value.cause
    assert "s3cret" not in str(caught.value)
