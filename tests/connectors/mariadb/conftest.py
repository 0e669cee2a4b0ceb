import re
import uuid

import pytest

from tests.connectors.mysql.conftest import follow  # noqa: F401

SHORT_RUN = (
    "test_access.py::test_the_documented_grants_are_enough",
    "test_access.py::test_each_wrong_setting",
    "test_as_on_mysql.py::test_a_virtual_column_is_no_constant",
    "test_as_on_mysql.py::test_changes_come_in_order_with_their_transactions",
    "test_as_on_mysql.py::test_chunks_under_writes_join_the_log",
    "test_as_on_mysql.py::test_declarations_lead_to_the_catalogs_keys",
    "test_as_on_mysql.py::test_housekeeping_that_is_logged_as_statements_concerns_no_table",
    "test_as_on_mysql.py::test_resuming_across_files_repeats_and_loses_nothing",
    "test_as_on_mysql.py::test_snapshots_under_writes_join_the_log",
    "test_ddl.py::",
    "test_end_to_end.py::test_a_snapshot_under_writes",
    "test_end_to_end.py::test_scenario[a-parent-without-its-index",
    "test_failover.py::test_failing_over_and_back_needs_no_reread",
    "test_failover.py::test_a_stranger_is_refused_at_the_same_address",
    "test_log.py::",
    "test_values.py::test_random_tables[0]",
    "test_values.py::test_every_pattern_of_zeros_in_an_inet6",
    "test_values.py::test_the_hash_columns_of_long_unique_keys_stay_hidden",
    "test_values.py::test_what_cannot_be_mirrored_is_blocked_until_its_remedy",
)
"""What `make test` runs: above all, where MariaDB differs from MySQL. `make test-mariadb` runs everything."""


@pytest.fixture(scope="session")
def server(servers):
    return servers("mariadb")


@pytest.fixture
def database(server):
    """Also for the tests that are taken over from MySQL's, whichever server those ask for."""
    with server.database() as fresh:
        yield fresh


@pytest.fixture
def user(database):
    """Make a user with these grants, in which `DB` stands for the database, and return its url."""

    def made(*grants, password="s3cret", options=""):
        name = "u_" + uuid.uuid4().hex[:8]
        database.execute(
            f"CREATE USER {name} IDENTIFIED BY '{password}' {options}",
            *(f"GRANT {grant.replace('DB', database.name)} TO {name}" for grant in grants),
        )
        return database.url.replace("root@", f"{name}:s3cret@")

    return made


@pytest.fixture
def set_globally(server):
    """Until the test ends."""
    undo = []

    def assign(name, value):
        ((earlier,),) = server.execute(f"SELECT @@GLOBAL.{name}")
        undo.append(f"SET GLOBAL {name} = {earlier}")
        server.execute(f"SET GLOBAL {name} = {value}")

    yield assign
    server.execute("DO 0", *reversed(undo))


def pytest_collection_modifyitems(items):
    """There is only one kind of MariaDB, so a test that is taken over runs once."""
    repeats = re.compile(r"/mariadb/.*\[.*mysql-(8\.0-offsets|9)")
    items[:] = [item for item in items if not repeats.search(item.nodeid)]
    for item in items:
        _, folder, name = item.nodeid.partition("/mariadb/")
        if folder and not name.startswith(SHORT_RUN):
            item.add_marker(pytest.mark.long)
