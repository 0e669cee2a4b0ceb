"""Stand-ins for hosted services: a server with the service's roles, and without what it or an administrator revokes."""

import contextlib

import pytest

from testbed.servers.postgres import Postgres
from tests.connectors.postgres.mirror import Mirror


@pytest.fixture(scope="module")
def unfit_server(servers):
    with Postgres("16", "--wal-level=replica", "--max-replication-slots=1") as server:
        server.execute("CREATE ROLE cdc LOGIN PASSWORD 'secret'", "GRANT CREATE ON DATABASE postgres TO cdc")
        yield server


def remedies(server):
    mirror = Mirror(None, server.url("postgres").replace("postgres@", "cdc:secret@"))
    with contextlib.closing(mirror.source):
        return [problem.remedy for problem in mirror.source.check()]


@pytest.mark.parametrize(
    ("role", "logical", "slots", "replication"),
    [
        ("rds_superuser", "rds.logical_replication to 1", "RDS parameter group", 'GRANT rds_replication TO "cdc";'),
        ("cloudsqlsuperuser", "cloudsql.logical_decoding to on", "database flag", 'ALTER ROLE "cdc" REPLICATION;'),
        ("azure_pg_admin", "server parameter wal_level to logical", "Azure", 'ALTER ROLE "cdc" REPLICATION;'),
        ("supabase_admin", "wal_level=logical", "--config max_replication_slots=2", 'ALTER ROLE "cdc" REPLICATION;'),
        ("neon_superuser", "settings of the Neon project", "Neon's support", "created in Neon's console"),
    ],
)
def test_check_gives_the_services_own_way(unfit_server, role, logical, slots, replication):
    unfit_server.execute(f"CREATE ROLE {role}")
    try:
        found = remedies(unfit_server)
    finally:
        unfit_server.execute(f"DROP ROLE {role}")
    assert [words in remedy for words, remedy in zip((logical, slots, replication), found, strict=True)] == [True] * 3
    assert "ALTER SYSTEM" not in str(found)
    assert ("ALTER ROLE" in str(found)) == ("ALTER ROLE" in replication)


@pytest.mark.long
def test_a_server_that_forbids_alter_system_is_not_told_to_run_it(servers):
    with Postgres("18", "--wal-level=replica", "--allow-alter-system=off") as server:
        server.execute("CREATE ROLE cdc SUPERUSER LOGIN PASSWORD 'secret'")
        (remedy,) = remedies(server)
    assert "Set wal_level to logical in the configuration" in remedy


def test_what_is_not_needed_may_be_revoked(database, account, mirrors):
    database.execute(
        "REVOKE EXECUTE ON FUNCTION pg_walfile_name, pg_control_system, pg_control_checkpoint, pg_logical_emit_message"
        "(boolean, text, text), pg_last_wal_replay_lsn, pg_last_wal_receive_lsn, pg_stat_get_activity FROM PUBLIC",
        "REVOKE SELECT ON pg_stat_activity, pg_stat_replication, pg_prepared_xacts FROM PUBLIC",
    )
    account.as_owner("CREATE TABLE t (id int PRIMARY KEY)")
    mirror = mirrors(account.url())
    assert mirror.source.check() == []
    for number in range(2):
        database.execute(f"INSERT INTO t VALUES ({number})")
        mirror.sync()
    mirror.assert_equal()
    assert not mirror.source.retention().is_lost
    assert mirror.source.is_busy(0)


@pytest.mark.parametrize(
    "right",
    [
        "EXECUTE ON FUNCTION pg_create_logical_replication_slot",
        "EXECUTE ON FUNCTION pg_current_wal_insert_lsn",
        "EXECUTE ON FUNCTION pg_replication_slot_advance",
        "EXECUTE ON FUNCTION pg_postmaster_start_time",
        "EXECUTE ON FUNCTION pg_export_snapshot",
        "SELECT ON pg_locks",
        "SELECT ON pg_replication_slots",
    ],
)
def test_check_names_what_is_needed_and_was_revoked(database, account, mirrors, right):
    database.execute(f"REVOKE {right} FROM PUBLIC")
    (problem,) = mirrors(account.url()).source.check()
    assert right in problem.remedy


def test_check_tries_the_functions_that_a_service_may_have_disabled(database, account, mirrors):
    database.execute("ALTER FUNCTION pg_current_wal_insert_lsn RENAME TO disabled")
    assert "pg_current_wal_insert_lsn" in mirrors(account.url()).source.check()[0].cause
