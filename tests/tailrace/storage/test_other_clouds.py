"""A whole warehouse on Azure's emulator, and on a stand-in for Google Cloud Storage."""

import base64

import pytest

from testbed.servers.azure import ACCESS_KEY
from tests.tailrace.deployments import deploy

pytestmark = pytest.mark.long
both = pytest.mark.parametrize("cloud", ["azure", "gcs"])


@both
@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_table_is_mirrored_compacted_and_purged(tmp_path, servers, database, cloud):
    product = deploy(f"{cloud}-postgres", tmp_path, servers, database=database)
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    assert product.run("check") == b"No problems found.\n"
    product.run("sync")
    database.execute("UPDATE t SET v = 'c' WHERE id = 1", "INSERT INTO t VALUES (3, 'd')")
    product.run("sync")
    product.sql("OPTIMIZE shop.t")
    product.assert_mirrors(database)
    location = product.sql("DESCRIBE DETAIL shop.t")["location"][0].as_py()
    assert location.startswith(product.bucket.url)
    assert b"update_postimage" in product.run("changes", location, "--from", "0")
    before = product.files(r"\.parquet$").keys()
    product.sql("CREATE DATABASE own; CREATE TABLE own.copy AS FROM shop.t")
    assert product.files(r"\.parquet$").keys() > before
    product.sql("DROP TABLE own.copy PURGE")
    assert product.files(r"\.parquet$").keys() == before


@both
def test_a_missing_bucket_is_named(tmp_path, servers, cloud):
    product = deploy(f"{cloud}-postgres", tmp_path, servers)
    product.reconfigure(product.bucket.url, f"{product.bucket.url}x")
    assert ("no such bucket" if cloud == "azure" else "[warehouse.gcs]") in product.refusal("check")


def test_a_wrong_key_is_named_but_not_quoted(tmp_path, servers):
    product = deploy("azure-postgres", tmp_path, servers)
    wrong = base64.b64encode(b"another secret").decode()
    product.reconfigure(ACCESS_KEY, wrong)
    message = product.refusal("check")
    assert "Check the keys under [warehouse.azure]" in message
    assert wrong not in message
