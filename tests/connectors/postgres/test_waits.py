"""The log and `status` name the transaction that a start waits for, and never its query."""

import contextlib

import pytest

from testbed.product import Product
from testbed.servers.base import eventually
from testbed.servers.postgres import Postgres

OPEN = "BEGIN; INSERT INTO t VALUES (-31337)"


def waiting(product):
    """Return the source's row, once it shows a wait."""
    return eventually(lambda: [row for row in product.status() if "must wait" in (row["reason"] or "")])[0]


@pytest.mark.parametrize("transport", ["one-process", pytest.param("kafka", marks=pytest.mark.long)])
def test_making_the_slot_names_the_process(tmp_path, database, servers, transport):
    database.execute("CREATE TABLE t (id int PRIMARY KEY)")
    extra = ""
    if transport == "kafka":
        extra = f'[kafka]\nbootstrap_servers = "{servers("kafka").address}"\ntopic_prefix = "{database.name}"'
    product = Product(tmp_path, database, extra=extra)
    with database.connect() as writer:
        writer.execute("SET application_name = 'billing'")
        writer.execute(OPEN)
        with product.background("sync") as process:
            row = waiting(product)
            named = (
                f'process {writer.info.backend_pid} (user "postgres", application "billing", database "{database.name}"'
            )
            assert row["state"] == "pending"
            assert f"{named}, open for " in row["reason"]
            assert product.log.read_text().count(named) == 1
            writer.execute("COMMIT")
            assert process.wait(60) == 0
    assert "31337" not in product.log.read_text() + str(row)
    assert "must wait" not in str(product.status())
    product.assert_mirrors(database)


@pytest.mark.long
@pytest.mark.parametrize("is_visible", [True, False])
def test_a_prepared_transaction_is_named_as_far_as_the_role_may_see(tmp_path, servers, is_visible):
    with Postgres("16", "--max-prepared-transactions=1") as server, server.database() as database:
        database.execute(
            "CREATE TABLE t (id int PRIMARY KEY)",
            "CREATE ROLE reader LOGIN REPLICATION PASSWORD 'secret'",
            "GRANT SELECT ON t TO reader",
            "CREATE PUBLICATION theirs FOR TABLE t",
            *([] if is_visible else ["REVOKE SELECT ON pg_prepared_xacts, pg_stat_activity FROM PUBLIC"]),
            f"{OPEN}; PREPARE TRANSACTION 'order''s'",
        )
        url = database.url.replace("postgres@", "reader:secret@")
        product = Product(tmp_path, url=url, source_options='publication = "theirs"')
        with product.background("run"):
            row = waiting(product)
        assert ("prepared as 'order''s'" if is_visible else "prepared and has the ID") in row["reason"]
        assert ("ROLLBACK PREPARED 'order''s'" in row["remedy"]) == is_visible
        # The killed daemon leaves neither its wait nor a server process that goes on waiting.
        assert "must wait" not in str(product.status())
        eventually(lambda: not database.execute("SELECT 1 FROM pg_replication_slots"))


@pytest.mark.long
@pytest.mark.parametrize("key", ["", "PRIMARY KEY"], ids=["blocking", "incremental"])
def test_a_snapshot_names_the_process_and_the_other_tables_stream(tmp_path, database, key):
    database.execute("CREATE TABLE other (id int PRIMARY KEY)", f"CREATE TABLE t (id int {key})")
    database.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    product = Product(tmp_path, database)
    product.run("sync")
    with database.connect() as writer, product.background("run"), contextlib.ExitStack() as stack:
        writer.execute(OPEN)
        stack.enter_context(product.background("resync", "shop.t"))
        assert f"server process {writer.info.backend_pid} " in waiting(product)["reason"]
        assert [row["state"] for row in product.status() if row["table"] == "other"] == ["streaming"]
        writer.execute("COMMIT")
        eventually(lambda: {row["state"] for row in product.status()} == {"streaming"})
        eventually(lambda: product.assert_mirrors(database))
