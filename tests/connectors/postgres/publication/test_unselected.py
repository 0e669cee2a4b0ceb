"""What becomes of the copy of a table that leaves the publication."""

import pytest

from testbed.compare import assert_equals_source
from testbed.in_process import sync
from testbed.product import Product
from testbed.servers.base import eventually

TABLES = """
CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1);
CREATE PUBLICATION theirs FOR TABLE a, b
"""


def test_the_copy_is_kept_and_goes_on_with_its_history_when_the_table_returns(database, follower, tmp_path, caplog):
    database.execute(TABLES)
    product = Product(tmp_path, url=follower.url, source_options='publication = "theirs"')
    sync(product)
    folder = product.location("shop.b")
    database.execute("ALTER PUBLICATION theirs DROP TABLE b", "INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)")
    for _ in range(2):
        sync(product)
        assert (product.states(), product.rows("SELECT * FROM shop.b")) == ({"a": "streaming"}, [(1,)])
    assert "b is not in the publication" in caplog.text
    database.execute("ALTER PUBLICATION theirs ADD TABLE b")
    sync(product)
    product.assert_mirrors(database)
    assert product.location("shop.b") == folder


@pytest.mark.long
def test_a_daemon_follows_the_publication_and_outlasts_a_refusal(database, follower, tmp_path):
    def holds(name):
        eventually(lambda: assert_equals_source(product.table(name), database, name), 120)

    database.execute(TABLES)
    product = Product(tmp_path, url=follower.url, source_options='publication = "theirs"\ncommit_interval = "100ms"')
    with product.background("run"):
        holds("b")
        database.execute(
            "ALTER PUBLICATION theirs DROP TABLE b; DELETE FROM b",
            "CREATE TABLE c (id int PRIMARY KEY); INSERT INTO c VALUES (1)",
            "ALTER PUBLICATION theirs ADD TABLE b, c",
        )
        holds("b")
        holds("c")
        database.execute("ALTER PUBLICATION theirs SET (publish = 'insert')", "DELETE FROM c")
        eventually(lambda: "leaves out update and delete" in product.log.read_text())
        database.execute(
            "DROP PUBLICATION theirs", "INSERT INTO a VALUES (5)", "CREATE PUBLICATION theirs FOR ALL TABLES"
        )
        holds("a")
        holds("c")
        product.assert_mirrors(database)
