"""A source that follows the tenants without merging them."""

from testbed.compare import assert_feed_replays, assert_same_rows, bag, rows_of
from testbed.product import quoted

TABLE = "CREATE TABLE @t (id INT PRIMARY KEY, v INT)"


def product_of(tenants, home, options="", extra="", broker=None):
    product = tenants.product(home, options, extra, broker)
    edit(product, "merge = true\n", "")
    return product


def edit(product, old, new):
    text = product.config.read_text()
    assert old in text
    product.config.write_text(text.replace(old, new))


def listed(product):
    return {(row["database"], row["name"]) for row in product.sql("SHOW TABLES").to_pylist()}


def assert_mirrored(tenants, product):
    """The warehouse has just the tenants' tables, with their rows, and their change feeds replay to them."""
    found = tenants.database.execute("SELECT table_schema, table_name FROM information_schema.tables")
    expected = {(database, table) for database, table in found if database in map(tenants.label, tenants.present)}
    assert listed(product) == expected
    for database, table in expected:
        name = f"{quoted(database)}.{quoted(table)}"
        copy = product.sql(f"SELECT * FROM {name}")
        rows = tenants.execute(database.removeprefix(tenants.prefix), f"SELECT * FROM @{table}")
        assert_same_rows(*(bag(map(str, row) for row in side) for side in (rows, rows_of(copy))), name)
        assert_feed_replays(product.changes(name), copy)


def rereads(product, name):
    return [it for it in map(str, product.sql(f"DESCRIBE HISTORY {name}").to_pylist()) if "Re-read" in it]
