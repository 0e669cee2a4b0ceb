"""A role that only reads is given statements for an administrator, and they are enough."""

import re

import pytest

from tailrace.config.file import load_config
from tailrace_pipeline.operations.preflight import problems_of
from testbed.in_process import sync
from testbed.product import Product

TABLES = """
CREATE TABLE plain (id int PRIMARY KEY, v int, twice int GENERATED ALWAYS AS (2 * v) STORED);
CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE "Low""est" PARTITION OF parted FOR VALUES FROM (0) TO (10);
INSERT INTO plain VALUES (1, 1); INSERT INTO parted VALUES (1)
"""


def follow(database, remedies):
    """Run the statements as the administrator, in the order in which they were printed."""
    statements = [found[1] for remedy in remedies if (found := re.search(r"[Rr]un: (.*;)", remedy))]
    assert "PUBLICATION" in statements[0]
    assert not re.search(r"GRANT (?!SELECT|USAGE)|SUPERUSER", " ".join(remedies))
    database.execute(*statements)


@pytest.fixture
def reader(database, account):
    """The administrator owns the tables."""
    database.execute(f"REVOKE CREATE ON DATABASE {database.name} FROM {account.user}", TABLES)
    return account


@pytest.mark.parametrize(
    ("database", "may_create"), [("postgres-15", True), ("postgres-18", False)], indirect=["database"]
)
def test_the_advice_of_check_is_enough_before_the_warehouse_exists(database, reader, tmp_path, may_create):
    def advice():
        return [problem.remedy for _, problem in problems_of(load_config(product.config))]

    database.execute(f"GRANT SELECT ON plain, parted TO {reader.user}")
    if may_create:
        database.execute(f"GRANT CREATE ON DATABASE {database.name} TO {reader.user}")
    product = Product(tmp_path, url=reader.url())
    assert 'Set publication = "tailrace_shop" under [sources.shop]' in advice()[0]
    if not may_create:
        product = Product(tmp_path, url=reader.url(), source_options='publication = "tailrace_shop"')
    follow(database, advice())
    product = Product(
        tmp_path, url=reader.url(), source_options='publication = "tailrace_shop"\ntables = ["*", "late"]'
    )
    database.execute("CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1)")
    follow(database, advice())
    assert advice() == []
    sync(product)
    database.execute(
        "UPDATE plain SET v = 2",
        "CREATE TABLE high PARTITION OF parted DEFAULT; INSERT INTO parted VALUES (11)",
    )
    sync(product)
    product.assert_mirrors(database)


def test_the_advised_publication_breaks_no_updates(database, reader, mirrors):
    database.execute("CREATE TABLE keyless AS SELECT 1 v")
    follow(database, [problem.remedy for problem in mirrors(reader.url()).source.check()])
    assert database.execute("UPDATE keyless SET v = 2 RETURNING v") == [(2,)]


def test_a_named_publication_is_not_changed_even_by_a_role_that_could(database, tmp_path):
    published = "SELECT p.xmin::text, prrelid::regclass::text FROM pg_publication p, pg_publication_rel ORDER BY 2"
    before = database.execute(TABLES, "CREATE PUBLICATION theirs FOR TABLE parted", published)
    product = Product(tmp_path, database, source_options='publication = "theirs"\ntables = ["plain"]')
    assert "may not add it" in product.refusal("sync")
    product.run("teardown", "shop")
    assert database.execute(published) == before


def test_tables_that_an_administrator_adds_to_our_publication_outlast_a_lost_slot(database, account, mirrors):
    database.execute(TABLES)
    mirror = mirrors(account.url())
    mirror.sync()
    follow(database, [blocked.remedy for blocked in mirror.blocked.values()])
    mirror.start()
    mirror.sync()
    mirror.assert_equal()
