import contextlib
import uuid

import pytest

pytest.register_assert_rewrite("tests.connectors.mysql.rig")

from testbed.servers.mysql import MySQL  # noqa: E402
from tests.connectors.mysql.rig import BinlogRig  # noqa: E402


@pytest.fixture
def database(request, servers):
    """On MySQL 8.4 with GTIDs, unless the test chooses."""
    with servers(getattr(request, "param", "mysql")).database() as fresh:
        yield fresh


@pytest.fixture
def follow(database):
    """Run the statements, then snapshot the database and open its log."""
    with contextlib.ExitStack() as stack:

        def started(*statements, **options):
            database.execute(*statements or ["DO 0"])
            return stack.enter_context(contextlib.closing(BinlogRig(database, **options))).start()

        yield started


@pytest.fixture
def user(database):
    """Make a user with these grants, in which `DB` stands for the database, and return its url."""

    def made(*grants, password="s3cret", options=""):
        name = "u_" + uuid.uuid4().hex[:8]
        database.execute(
            f"CREATE USER {name} IDENTIFIED WITH caching_sha2_password BY '{password}' {options}",
            *(f"GRANT {grant.replace('DB', database.name)} TO {name}" for grant in grants),
        )
        return database.url.replace("root@", f"{name}:s3cret@")

    return made


@pytest.fixture(scope="session")
def spare_server(servers):
    """A server that tests may restart and reset. Asking for `servers` marks them as slow."""
    with MySQL("8.4") as server:
        yield server
