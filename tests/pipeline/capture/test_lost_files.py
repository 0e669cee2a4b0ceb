"""The cache has copies of a table's rows, but must not hide from `verify` or a re-read that their file is lost."""

import pytest

from testbed.product import Product


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize("chunk_rows", [1000, pytest.param(10, marks=pytest.mark.long)])
def test_verify_notices_and_resync_repairs(tmp_path, database, chunk_rows):
    database.execute("CREATE TABLE t (id int PRIMARY KEY, v int)", "INSERT INTO t SELECT generate_series(1, 50), 0")
    product = Product(tmp_path, database, source_options=f"snapshot_chunk_rows = {chunk_rows}")
    product.run("sync")
    lost = max(product.location("shop.t").glob("part-*"), key=lambda path: path.stat().st_mtime_ns)
    lost.unlink()
    assert f"{lost.name} is missing" in product.refusal("verify")
    product.run("resync", "shop.t")
    product.assert_mirrors(database, feeds=False)
