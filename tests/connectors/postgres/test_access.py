"""Logins, grants and server settings: each problem gets one message, whose statement fixes it."""

import contextlib
import re
import shutil
import signal
import socket
import subprocess
import traceback

import pytest

from tailrace.errors import ConfigError, DifferentServer, PositionLost, SourceRefused, SourceUnreachable
from tailrace_connectors.postgres.server import wal
from tailrace_connectors.postgres.server.preflight import Facts, setting_problems
from tailrace_connectors.postgres.server.services import Service
from testbed.servers.base import eventually, free_port
from testbed.servers.certificates import Authority
from testbed.servers.postgres import Postgres
from tests.connectors.postgres.mirror import ALL_VERSIONS, Mirror, batches_until

TABLE = "CREATE TABLE t (id int PRIMARY KEY, f float8, at timestamptz, gap interval, raw bytea, word text, c regclass)"
ROW = "INSERT INTO t VALUES ({}, 0.1::float8 + 0.2, '2024-02-03 04:05+00', '1 day 2 hours', '\\xff', '漢', 'pg_class')"


def only_problem(mirror, kind=SourceRefused):
    (problem,) = mirror.source.check()
    assert type(problem) is kind, problem
    assert "s3cret" not in "".join(traceback.format_exception(problem))
    return problem


def statements(remedy):
    return re.search(r"[Rr]un: (.*;)", remedy)[1]


@pytest.mark.parametrize("database", ALL_VERSIONS, indirect=True)
def test_the_documented_grants_suffice_over_tls_whatever_the_roles_settings(database, account, mirrors):
    settings = (
        "DateStyle = 'SQL, DMY'; TimeZone = 'Asia/Kathmandu'; IntervalStyle = iso_8601; extra_float_digits = -3;"
        " bytea_output = escape; client_encoding = LATIN1; quote_all_identifiers = on; statement_timeout = 1;"
        " idle_in_transaction_session_timeout = 1; default_transaction_read_only = on; wal_sender_timeout = 1;"
        " default_transaction_isolation = serializable"
    )
    database.execute(*(f"ALTER ROLE {account.user} SET {setting}" for setting in settings.split(";")))
    account.as_owner(TABLE, "ALTER TABLE t ENABLE ROW LEVEL SECURITY", ROW.format(1))
    mirror = mirrors(account.url())
    assert mirror.source.check() == []
    mirror.sync()
    account.as_owner(ROW.format(2))
    mirror.sync()
    mirror.assert_equal()
    assert len(mirror.source.teardown()) == 2


@pytest.mark.parametrize(
    ("revoke", "found"),
    [
        ("ALTER ROLE {user} NOREPLICATION", "NOREPLICATION"),
        ("ALTER ROLE {user} NOLOGIN", "NOLOGIN"),
        ("REVOKE CONNECT ON DATABASE {name} FROM PUBLIC", "lacks CONNECT"),
    ],
)
@pytest.mark.parametrize("database", ["postgres-15", "postgres-18"], indirect=True)
def test_a_missing_grant_names_its_statement(database, account, mirrors, revoke, found):
    database.execute(revoke.format(user=account.user, name=database.name))
    mirror = mirrors(account.url())
    problem = only_problem(mirror)
    assert found in problem.cause
    database.execute(statements(problem.remedy))
    assert mirror.source.check() == []


@pytest.mark.parametrize(
    ("revoke", "found"),
    [
        ("REVOKE {owner} FROM {user}", "may not add it"),
        ("REVOKE SELECT ON t FROM {owner}", "SELECT on"),
        ("REVOKE USAGE ON SCHEMA public FROM PUBLIC", "USAGE on"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", "row-level security"),
    ],
)
def test_a_missing_table_grant_blocks_that_table(database, account, mirrors, revoke, found):
    account.as_owner(TABLE, ROW.format(1))
    database.execute(revoke.format(user=account.user, owner=account.owner))
    mirror = mirrors(account.url())
    mirror.sync()
    assert found in mirror.blocked["t"].reason
    database.execute(statements(mirror.blocked["t"].remedy))
    mirror.sync()
    mirror.assert_equal()


def test_row_security_turned_on_after_discovery_hides_nothing(account, mirrors):
    account.as_owner(TABLE, ROW.format(1))
    mirror = mirrors(account.url())
    mirror.sync()
    account.as_owner("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    (blocked,) = mirror.source.snapshot(list(mirror.known.values()))
    assert "BYPASSRLS" in blocked.remedy


def test_failed_logins(account, mirrors, tmp_path):
    for options, words in (
        ({"password": "s3cret-wrong"}, "refused the password"),
        ({"name": "absent"}, 'no database "absent"'),
        ({"host": "localhost"}, "does not match host name"),
        ({"authority": Authority(tmp_path).certificate}, "certificate verify failed"),
        ({"authority": tmp_path / "absent.pem"}, "absent.pem"),
    ):
        assert words in only_problem(mirrors(account.url(**options))).cause


@pytest.mark.parametrize(
    ("tail", "named"),
    [
        ("u:p@s3cret@127.0.0.1/db", "bare @ or /"),
        ("127.0.0.1:s3cret/x@127.0.0.1/db", "bare @ or /"),
        ("127.0.0.1:1/s3cret@127.0.0.1/db", "bare @ or /"),
        ("u:s3cret%zz@127.0.0.1/db", "The password in the source's url holds a %"),
        ("u:s3cret%ff@127.0.0.1/db", "The password in the source's url holds a %"),
        ("u:s3cret@127.0.0.1/d%b", "The database in the source's url holds a %"),
        ("u:s3cret@127.0.0.1:54x2/db", "The port"),
        ("u:s3cret@127.0.0.1:99999/db", "The port"),
        ("u:s3cret@127.0.0.1/db?ssl_mode=require", "`ssl_mode`.\nFix: Did you mean sslmode?"),
        ("u:s3cret@127.0.0.1/db?sslmode", "The options"),
        ("127.0.0.1:1/x?s3cret=y@127.0.0.1/db", "The options"),
        ("u@127.0.0.1/db?password=x&s3cret=y", "The options"),
        ("u:s3cret@[::1/db", "The host"),
    ],
)
def test_a_malformed_url_is_not_quoted_but_its_wrong_part_is_named(tail, named):
    assert named in str(only_problem(Mirror(None, f"postgresql://{tail}"), ConfigError))


def test_a_closed_or_mute_port_is_unreachable():
    url = "postgresql://u:s3cret@127.0.0.1:{}/db?connect_timeout=2"
    assert "refused" in only_problem(Mirror(None, url.format(free_port())), SourceUnreachable).cause
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "timeout" in only_problem(Mirror(None, url.format(mute.getsockname()[1])), SourceUnreachable).cause


def test_an_old_version_is_refused():
    (problem,) = setting_problems(Facts(13, False, "logical", 10, 0, 10, "cdc"), Service())
    assert re.search("13.*14", problem.cause)


@pytest.fixture(scope="module")
def own_server(servers):
    """A server whose settings and life are this module's to change."""
    with Postgres("16", "--fsync=off") as server:
        yield server


@contextlib.contextmanager
def restarted(server, *flags):
    def restart(flags):
        server.process.send_signal(signal.SIGINT)
        server.process.wait()
        server.flags = flags
        server.start()

    usual = server.flags
    restart((*usual, *flags))
    try:
        yield
    finally:
        restart(usual)


@pytest.fixture
def own(own_server):
    with own_server.database() as database:
        mirror = Mirror(database)
        yield mirror
        mirror.source.close()


def test_every_wrong_setting_is_listed(own_server, own):
    with restarted(own_server, "--wal-level=replica", "--max-replication-slots=2", "--max-wal-senders=0"):
        own.database.execute("SELECT pg_create_physical_replication_slot('other')")
        problems = own.source.check()
        own.database.execute("SELECT pg_drop_replication_slot('other')")
    assert [(re.search(r" is (\w+)", problem.cause)[1], statements(problem.remedy)) for problem in problems] == [
        ("replica", "ALTER SYSTEM SET wal_level = logical;"),
        ("2", "ALTER SYSTEM SET max_replication_slots = 3;"),
        ("0", "ALTER SYSTEM SET max_wal_senders = 2;"),
    ]


def test_the_least_settings_that_pass_the_check_suffice(own_server, own):
    with restarted(own_server, "--max-replication-slots=2", "--max-wal-senders=2"):
        own.database.execute(TABLE, ROW.format(1))
        own.sync()
        own.assert_equal()
        with contextlib.closing(own.tail()):
            assert own.source.check() == []
            own.load(own.source.snapshot(list(own.known.values())))


def test_a_standby_is_refused(own_server, own):
    marker = own_server.home / "data" / "standby.signal"
    marker.touch()
    with restarted(own_server):
        try:
            assert "standby" in only_problem(own).cause
        finally:
            marker.unlink()


def test_a_source_once_reached_over_tls_is_not_reached_without_unless_the_user_says_so(own, monkeypatch, tmp_path):
    def with_history(query=""):
        return Mirror(own.database, own.database.url + query, tls=own.settings.tls)

    def set_tls(value):
        own.database.execute(f"ALTER SYSTEM SET ssl = {value}", "SELECT pg_reload_conf()")
        eventually(lambda: (value,) in own.database.execute("SHOW ssl"))

    assert own.source.check() == []
    assert own.settings.tls.was_used
    # A stricter mode that the url does not spell out stays in force.
    (tmp_path / "services").write_text(
        f"[strict]\nsslmode=verify-full\nsslrootcert={Authority(tmp_path).certificate}\n"
    )
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    assert "certificate verify failed" in only_problem(with_history("?service=strict")).cause
    assert "certificate verify failed" in only_problem(with_history("?sslrootcert=system")).cause
    set_tls("off")
    try:
        problem = only_problem(with_history())
        assert "over TLS before" in problem.cause
        assert "sslmode=disable" in problem.remedy
        with pytest.raises(SourceRefused, match="over TLS before"):
            own.source.tail(wal.position(1), [])
        newcomer = Mirror(own.database)
        assert newcomer.source.check() == with_history("?sslmode=disable").source.check() == []
        assert not newcomer.settings.tls.was_used
        monkeypatch.setenv("PGSSLMODE", "prefer")
        assert with_history().source.check() == []
    finally:
        set_tls("on")


def test_pg_hba_is_named(own):
    rules = own.database.server.home / "data" / "pg_hba.conf"
    rules.write_text(rules.read_text().splitlines()[0] + "\n")
    own.database.execute("SELECT pg_reload_conf()")
    stranger = Mirror(own.database, own.database.url.replace("postgres@", "cdc:s3cret@"))
    line = f"host {own.database.name} cdc 127.0.0.1/32"
    eventually(lambda: line in only_problem(stranger).remedy)


def test_a_server_that_is_shutting_down_is_unreachable(own_server, own):
    with own.database.connect():
        own_server.process.send_signal(signal.SIGTERM)
        try:
            problem = eventually(lambda: only_problem(Mirror(own.database), SourceUnreachable))
        finally:
            own_server.crash()
    own_server.start()
    assert "shutting down" in problem.cause


def test_the_stream_survives_a_server_crash(own_server, own):
    own.database.execute(TABLE)
    own.sync()
    own.database.execute(ROW.format(1))
    own.sync()
    own_server.crash()
    with pytest.raises(SourceUnreachable):
        own.sync()
    own_server.start()
    own.database.execute(ROW.format(2))
    own.sync()
    own.assert_equal()
    assert own.snapshots["t"] == 1


def fill_log(database):
    database.execute(*["CREATE TABLE pad (); DROP TABLE pad; SELECT pg_switch_wal()", "CHECKPOINT"] * 2)


def test_an_invalidated_slot_is_a_lost_position(own_server, own):
    own.sync()
    with restarted(own_server, "--max-slot-wal-keep-size=0"):
        fill_log(own.database)
        own.restart()
        with pytest.raises(PositionLost, match="max_slot_wal_keep_size"):
            own.sync()
        own.start()
        with contextlib.closing(own.tail()) as reader:
            fill_log(own.database)
            with pytest.raises(PositionLost, match="max_slot_wal_keep_size"):
                list(batches_until(reader, wal.position(2**62)))
        own.start()
        own.sync()


def test_a_restored_backup_is_a_different_server_even_once_its_log_has_grown(own_server, own):
    data = own_server.home / "data"
    backup = own_server.home / "backup"
    own.database.execute(TABLE)
    own.sync()
    own_server.crash()
    subprocess.run(["cp", "-a", data, backup], check=True)
    own_server.start()
    own.restart()
    own.database.execute(ROW.format(1), "SELECT pg_switch_wal()")
    own.sync()
    own_server.crash()
    shutil.rmtree(data)
    backup.rename(data)
    (data / "standby.signal").touch()
    own_server.start()
    own.database.execute("SELECT pg_promote()")
    own.restart()
    for _ in range(2):
        with pytest.raises(DifferentServer, match="restored"):
            own.sync()
        fill_log(own.database)
