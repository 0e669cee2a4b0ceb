"""`tailrace keys export`. The tests in tests/spark/ give its files to Spark."""

import base64
import shutil
from pathlib import Path

import pytest

from tailrace.crypto.keys import Key
from tailrace.delta.files import parquet
from tailrace.storage.local import LocalStorage
from testbed.product import Product

RELEASED = Path(__file__).parents[2] / "upgrades" / "release-0.1.0"


@pytest.fixture
def product(tmp_path):
    product = Product(tmp_path)
    product.sql(
        "CREATE DATABASE db; CREATE TABLE db.a AS SELECT 1 AS n; CREATE TABLE db.b AS SELECT 2 AS n;"
        " CREATE TABLE db.open TBLPROPERTIES ('tailrace.encryption' = false) AS SELECT 3 AS n"
    )
    return product


def test_the_file_opens_only_the_named_tables_and_outlasts_a_rotation(product):
    folder = product.location("db.a")
    printed = product.run("keys", "export", "db.a", "A", "db.open").decode()
    file = product.home / "tailrace-tables.keys"
    exported = file.read_text()
    ((name, _, secret),) = (line.partition("=") for line in exported.splitlines()[1:])
    assert (name, file.stat().st_mode & 0o777) == (folder.name, 0o600)
    assert f"db.a: {folder}\ndb.open is not encrypted" in printed
    assert secret not in printed + (product.home / "tailrace.key").read_text()
    (data,) = folder.glob("*.parquet")
    with parquet.opened(LocalStorage(folder), data.name, Key(base64.b64decode(secret))) as source:
        assert source.read().to_pylist() == [{"n": 1}]
    product.run("keys", "rotate")
    product.sql("ALTER TABLE db.a RENAME TO db.c")
    product.run("--config", "tailrace.toml", "keys", "export", "db.c")
    assert file.read_text() == exported


def test_a_mistake_writes_nothing(product):
    master = (product.home / "tailrace.key").read_bytes()
    assert "not an earlier export" in product.refusal("keys", "export", "db.a", "--output", "tailrace.key")
    assert "Cannot replace" in product.refusal("keys", "export", "db.a", "--output", "warehouse")
    assert "nope" in product.refusal("keys", "export", "db.a", "db.nope")
    assert (product.home / "tailrace.key").read_bytes() == master
    assert not (product.home / "tailrace-tables.keys").exists()


def test_a_table_of_the_last_release_is_closed_to_other_writers(tmp_path):
    product = Product(shutil.copytree(RELEASED, tmp_path / "copy"))
    product.config.write_text('[warehouse]\npath = "warehouse"\nkey_file = "master-key.txt"\n')
    rows = product.rows("FROM example.sealed ORDER BY ALL")
    product.run("keys", "export", "example.sealed")
    assert "tailraceSignedLog" in product.sql("DESCRIBE DETAIL example.sealed")["table_features"][0].as_py()
    assert product.rows("FROM example.sealed ORDER BY ALL") == rows


@pytest.mark.long
def test_a_table_of_the_last_release_can_be_opened_and_recovered(tmp_path):
    product = Product(shutil.copytree(RELEASED, tmp_path / "copy"))
    product.config.write_text('[warehouse]\npath = "warehouse"\nkey_file = "master-key.txt"\n')
    rows = product.rows("FROM example.sealed ORDER BY ALL")
    for choice in ("false", "true"):
        product.sql(f"ALTER TABLE example.sealed SET TBLPROPERTIES ('tailrace.encryption' = {choice})")
        for path in (product.home / "warehouse/_tailrace").glob("catalog.sqlite*"):
            path.unlink()
        product.run("catalog", "recover")
        assert product.rows("FROM example.sealed ORDER BY ALL") == rows
