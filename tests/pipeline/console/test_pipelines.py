import pytest
from playwright.sync_api import expect

from testbed.orders import Orders
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.console.rig import USERS, running_console

SINK = '[sinks.audit]\ntype = "file"\ntables = ["shop.orders"]\npath = "events"\n'


@pytest.fixture(scope="module")
def source(servers):
    with servers("postgres").database() as database:
        database.orders = Orders(database, rows=500)
        database.execute("CREATE TABLE notes (body TEXT)")
        yield database


@pytest.fixture(scope="module")
def console(tmp_path_factory, source):
    product = Product(tmp_path_factory.mktemp("console"), source, extra=SINK)
    with product.background("run"):
        eventually(lambda: product.table("orders"), 300)
        product.sql(f"{USERS} GRANT READ ON DATABASE shop TO reader")
        with running_console(product) as started:
            yield started


def test_states_throughput_and_the_fix_for_a_blocked_table(visit, source):
    tab = visit("reader", "/pipelines")
    expect(tab.row("notes")).to_contain_text("blocked")
    tab.shows("REPLICA IDENTITY", ".remedy")
    for name in ("orders", "audit"):
        expect(tab.row(name).get_by_role("img")).to_have_accessible_name("500 rows in the last 15 minutes")
    source.execute("UPDATE orders SET status = 'seen' WHERE id <= 7")
    expect(tab.row("orders").get_by_role("img")).to_have_accessible_name("507 rows in the last 15 minutes")
    expect(tab.locator("main button")).to_have_count(0)

    tab.follow("orders")
    tab.follow("Changes")
    assert tab.locator("ins").all_inner_texts() == ["seen"] * 7
    stranger = visit("writer", "/pipelines")
    stranger.shows("No pipelines yet")


def test_verify_pause_resume_and_resync(console, visit, source):
    tab = visit("admin", "/pipelines")
    tab.press("Verify shop.orders")
    expect(tab.row("orders")).to_contain_text("Equal to the source")
    tab.look("pipelines")
    for name, row in {"shop.orders": "orders", "shop": "orders", "audit": "audit"}.items():
        tab.press(f"Pause {name}")
        expect(tab.row(row)).to_contain_text("paused")
        tab.shows("paused by admin")
        tab.look(f"pipelines-paused-{name}")
        source.orders.write(5)
        tab.press(f"Resume {name}")
        expect(tab.row(row)).to_contain_text("streaming")
    tab.press("Resync shop.orders")
    expect(tab.row("orders")).to_contain_text("Read again")
    console.product.run("verify", "shop.orders")


def test_a_mirrored_table_takes_only_descriptions(console, visit):
    tab = visit("admin", "/databases/shop/tables/orders")
    tab.follow("Edit amount")
    expect(tab.locator(".edited input:visible")).to_have_count(1)
    tab.enter({"Description": "Before tax"})
    tab.press("Save")
    assert ("amount", "DECIMAL(12,2)", "Before tax", None) in console.product.rows("DESCRIBE shop.orders")
    tab.look("columns")
    tab.follow("Delete")
    tab.press("Delete table")
    tab.shows("mirrors its source", "[role=alert]")


@pytest.mark.parametrize("user", ["reader", "writer"])
def test_steering_takes_rights(console, user):
    with console.client(user) as client:
        for path, name in {"table/resync": "shop.orders", "source/pause": "shop", "sink/pause": "audit"}.items():
            assert client.submit(f"/pipelines/{path}", name=name).status_code in (403, 404)
    assert "paused" not in {row["state"] for row in console.product.status()}
