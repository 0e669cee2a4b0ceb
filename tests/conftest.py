import contextlib
import gc

import pytest

pytest.register_assert_rewrite("testbed", "tests.sinks.feed.rig")

from tailrace.crypto import passwords  # noqa: E402
from testbed.clients.no_pandas import pandas_hidden  # noqa: E402
from testbed.product import Product  # noqa: E402
from testbed.servers.azure import Azurite  # noqa: E402
from testbed.servers.base import Server  # noqa: E402
from testbed.servers.gcs import GcsStandIn  # noqa: E402
from testbed.servers.kafka import Kafka  # noqa: E402
from testbed.servers.mysql import MariaDB, MySQL  # noqa: E402
from testbed.servers.postgres import Postgres  # noqa: E402
from testbed.servers.s3 import S3Server  # noqa: E402

# They have make targets of their own.
collect_ignore = ["spark", "versions"]

SERVERS = {
    "kafka": Kafka,
    "mariadb": MariaDB,
    "mysql": lambda: MySQL("8.4"),
    "mysql-8.0-offsets": lambda: MySQL("8.0", gtids=False),
    "mysql-9": lambda: MySQL("9"),
    "postgres": lambda: Postgres("16"),
    "postgres-15": lambda: Postgres("15"),
    "postgres-18": lambda: Postgres("18"),
    "s3": S3Server,
    "azure": Azurite,
    "gcs": GcsStandIn,
}

# These start first, so that the run does not end with one worker alone in a long file.
LONGEST_FIRST = (
    "tests/reliability/",
    "tests/pipeline/transport/",
    "tests/pipeline/capture/",
    "tests/connectors/debezium/",
    "tests/pipeline/",
    "tests/deploy/",
    "tests/fuzz/",
    "tests/sinks/",
    "tests/connectors/",
)


@pytest.fixture(scope="session", autouse=True)
def shortcuts():
    """Leave out work that each test would repeat. The tests that use `COMMAND` still start the installed command."""
    with pytest.MonkeyPatch.context() as patch, pandas_hidden():
        patch.setattr(Product, "is_forked", True)
        patch.setattr(Server, "is_thrifty", True)
        # A hash names its own cost, so other processes check these as cheaply. Those that they make cost in full.
        patch.setattr(passwords, "_COST", (2**8, 8, 1))
        yield


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Keep a config that names no `cache_dir` out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def servers():
    """Start each server on first use."""
    started = {}
    with contextlib.ExitStack() as stack:

        def server(name):
            if name not in started:
                started[name] = stack.enter_context(SERVERS[name]())
            return started[name]

        yield server


@pytest.fixture(params=["mysql", "postgres"])
def database(request, servers):
    """A fresh database. Choose the servers with `parametrize("database", [...], indirect=True)`."""
    with servers(request.param).database() as fresh:
        yield fresh


@pytest.fixture(scope="session")
def broker(servers):
    """The shared Kafka broker. A test that crashes it starts it again."""
    return servers("kafka")


@pytest.fixture
def bucket(servers):
    """A fresh bucket on the shared S3 server, which is `servers("s3")`."""
    return servers("s3").bucket()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [item.nodeid.startswith(folder) for folder in LONGEST_FIRST], reverse=True)
    for item in items:
        if "servers" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
        if (sample := item.get_closest_marker("sample")) and item.callspec.id not in map(str, sample.args):
            item.add_marker(pytest.mark.long)


def pytest_collection_finish():
    gc.freeze()  # The modules and tests stay to the end, so the collector need not walk them again and again.
    gc.set_threshold(100_000)  # As the command does.
