import pytest

from testbed.shards.tenants import Tenants


@pytest.fixture
def database(request, servers):
    """On MySQL 8.4 with GTIDs, unless the test chooses."""
    with servers(getattr(request, "param", "mysql")).database() as fresh:
        yield fresh


@pytest.fixture
def tenants(database):
    """Two tenants, each with a table t of two rows."""
    tenants = Tenants(database)
    for name in "ab":
        tenants.add(name, "CREATE TABLE @t (id INT PRIMARY KEY, v INT)", "INSERT INTO @t VALUES (1, 1), (2, 2)")
    return tenants
