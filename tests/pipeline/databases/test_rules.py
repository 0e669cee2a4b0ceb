"""Hashed columns and filters in a source that follows many databases without merging them."""

import pytest

from testbed.in_process import sync
from tests.pipeline.databases.rig import TABLE, product_of
from tests.pipeline.merging.rig import blocked

HASHED = '[sources.shop.table.t]\nhash_columns = ["v"]\n'


def test_a_new_database_cannot_show_a_column_that_the_others_hide(tenants, tmp_path):
    product = product_of(tenants, tmp_path, extra=HASHED)
    sync(product)
    for name in "ab":
        tenants.execute(name, "ALTER TABLE @t RENAME COLUMN v TO was", "ALTER TABLE @t ADD COLUMN v INT")
    sync(product)
    tenants.add("c", TABLE.replace("v INT", "was INT, v INT"), "INSERT INTO @t VALUES (1, 1, 1)")
    assert "was is hashed in other tables" in product.refusal("sync")
    product_of(tenants, tmp_path, extra=HASHED.replace('"v"', '"v", "was"'))
    sync(product)
    assert product.rows(f"SELECT was = hash_value(1) FROM {tenants.label('c')}.t") == [(True,)]


@pytest.mark.long
def test_a_database_that_lacks_a_listed_column_blocks_no_other(tenants, tmp_path):
    other = TABLE.replace("@t", "@other")
    for name in "ab":
        tenants.execute(name, other)
    product = product_of(tenants, tmp_path, extra=HASHED)
    sync(product)
    tenants.add("c", "CREATE TABLE @t (id INT PRIMARY KEY)")
    tenants.add("d", TABLE, other, "INSERT INTO @other VALUES (1, 4)")
    product.refusal("sync")
    assert list(blocked(product)) == [f"{tenants.label('c')}.t"]
    assert product.rows(f"FROM {tenants.label('d')}.other") == [(1, 4)]


@pytest.mark.long
def test_a_shadow_table_has_the_filter_of_its_own_database(tenants, tmp_path):
    for name in "ab":
        tenants.execute(name, "CREATE TABLE @_t_gho LIKE @t", "INSERT INTO @_t_gho SELECT * FROM @t")
    rules = f'[sources.shop.table.t]\nwhere = "v = 1"\n[sources.shop.table."{tenants.label("b")}.t"]\nwhere = "v = 2"'
    product = product_of(tenants, tmp_path, extra=rules)
    sync(product)
    assert [product.rows(f"SELECT v FROM {tenants.label(name)}._t_gho") for name in "ab"] == [[(1,)], [(2,)]]
