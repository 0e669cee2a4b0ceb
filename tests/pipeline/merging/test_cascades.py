"""Foreign-key actions, which MySQL does not log, reach only the rows of their own shard."""

import pytest

from tailrace_connectors.mysql.server import positions
from tailrace_connectors.mysql.snapshot.read_views import ReadViews
from tailrace_pipeline.capture.part_reader import PartReader
from tests.pipeline.merging.rig import reads

pytestmark = pytest.mark.parametrize("database", ["mysql"], indirect=True)


def add_child(tenants, tenant, table, parent, rules):
    foreign_key = f"FOREIGN KEY (up) REFERENCES @{parent} (id) {rules}"
    create = f"CREATE TABLE @{table} (id INT PRIMARY KEY, up INT, {foreign_key})"
    tenants.execute(tenant, create, f"INSERT INTO @{table} VALUES (1, 1), (2, 2)")


def assert_followed(tenants, product, *tables):
    for table in tables:
        tenants.assert_merged(product, table)
        assert not reads(product, table)


@pytest.mark.parametrize("last_rule", ["CASCADE", "SET NULL"])
@pytest.mark.sample("CASCADE-mysql")
def test_deletes_cascade_within_their_shard(tenants, last_rule, tmp_path, sync):
    for name in "ab":
        add_child(tenants, name, "child", "t", "ON DELETE CASCADE")
        add_child(tenants, name, "leaf", "child", f"ON DELETE {last_rule}")
    product = tenants.product(tmp_path)
    sync(product)
    tenants.execute(
        "b", "TRUNCATE TABLE @leaf", "INSERT INTO @leaf VALUES (5, 1), (6, 2)", "DELETE FROM @t WHERE id = 2"
    )
    tenants.execute("a", "DELETE FROM @t WHERE id = 1")
    sync(product)
    assert_followed(tenants, product, "t", "child", "leaf")


@pytest.mark.long
@pytest.mark.parametrize("image", ["FULL", "MINIMAL"])
def test_a_row_that_an_action_changes_stays_in_its_shard(tenants, image, tmp_path, sync):
    for name in "ab":
        add_child(tenants, name, "child", "t", "ON DELETE SET NULL ON UPDATE CASCADE")
    product = tenants.product(tmp_path)
    sync(product)
    setting = f"SET binlog_row_image = {image}"
    tenants.execute("a", setting, "DELETE FROM @child WHERE id = 2", "DELETE FROM @t WHERE id = 1")
    tenants.execute("b", setting, "UPDATE @t SET id = 7 WHERE id = 1")
    sync(product)
    rows = product.rows("SELECT right(_database, 1), id, up FROM shop.child ORDER BY ALL")
    assert rows == [("a", 1, None), ("b", 1, 7), ("b", 2, 2)]
    assert_followed(tenants, product, "t", "child")


@pytest.mark.long
def test_actions_reach_numbered_tables_and_other_tenants(tenants, tmp_path, sync):
    for name in "ab":
        add_child(tenants, name, "orders_1", "t", "ON DELETE SET NULL")
        add_child(tenants, name, "orders_2", "t", "ON DELETE CASCADE")
        add_child(tenants, name, "orders_3", "orders_2", "ON DELETE CASCADE")
    foreign_key = f"FOREIGN KEY (up) REFERENCES {tenants.label('a')}.t (id) ON DELETE CASCADE"
    tenants.execute(
        "b", f"CREATE TABLE @far (id INT PRIMARY KEY, up INT, {foreign_key})", "INSERT INTO @far VALUES (1, 1), (2, 2)"
    )
    product = tenants.product(tmp_path, extra='[sources.shop.table.orders]\nmerge = ["orders_*"]')
    sync(product)
    tenants.execute("a", "DELETE FROM @t WHERE id = 1")
    sync(product)
    first = product.rows("SELECT right(_database, 1), right(_table, 1), up FROM shop.orders WHERE id = 1 ORDER BY ALL")
    assert first == [("a", "1", None), ("b", "1", 1), ("b", "2", 1), ("b", "3", 1)]
    assert product.rows("SELECT id FROM shop.far") == [(2,)]
    product.run("verify")


def test_an_action_is_not_repeated_over_rows_that_were_read_after_it(tenants, tmp_path, sync, monkeypatch):
    add_child(tenants, "a", "child", "t", "ON UPDATE CASCADE")
    product = tenants.product(tmp_path)
    sync(product)
    tenants.execute("a", "ALTER TABLE @child ADD COLUMN w INT DEFAULT 1")
    moves = ["UPDATE @t SET id = 9 WHERE id = 1", "UPDATE @t SET id = 1 WHERE id = 2"]
    open_view = ReadViews._open_view

    def open_after_moves(views, reading, tables):
        low_watermark = positions.head(views._control)
        while moves:
            tenants.execute("a", moves.pop(0))
        open_view(views, reading, tables)
        return low_watermark

    monkeypatch.setattr(ReadViews, "_open_view", open_after_moves)
    monkeypatch.setattr("tailrace_pipeline.capture.part_reader._SLICE_SECONDS", 0)
    monkeypatch.setattr(PartReader, "_catch_up", read_the_log_to_its_end)
    sync(product)
    assert product.rows("SELECT id, up FROM shop.child ORDER BY id") == [(1, 9), (2, 1)]


def read_the_log_to_its_end(parts):
    head = parts._stream.source.head()
    while not parts._stream.has_passed(head):
        parts._stream.read_log(0.02)
