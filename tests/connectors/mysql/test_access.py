"""Urls, logins, TLS, grants and settings: each problem is one error that names its fix."""

import contextlib
import re
import socket
import traceback
from urllib.parse import quote, urlsplit

import pytest

from tailrace.errors import ConfigError, SourceRefused, SourceUnreachable
from tailrace.stream.messages import Blocked, SourceTable
from tailrace_connectors.mysql.client import session
from tailrace_connectors.mysql.client.url import parse_url
from tailrace_connectors.mysql.source import MySQLSource
from tailrace_connectors.source import SourceSettings, TlsHistory
from testbed.servers.base import free_port
from testbed.servers.certificates import Authority
from tests.connectors.mysql.proxy import Proxy
from tests.connectors.mysql.rig import BOTH, BinlogRig, cascaded, read_until_error, source_at

SELECT = "SELECT ON DB.*"
LOCK = "LOCK TABLES ON DB.*"
REPLICATION = ("REPLICATION SLAVE ON *.*", "REPLICATION CLIENT ON *.*")
TABLES = (
    "CREATE TABLE parent (id INT PRIMARY KEY, secret INT INVISIBLE)",
    "CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)",
)


def only_problem(url, kind=SourceRefused):
    (problem,) = source_at(url).check()
    assert isinstance(problem, kind)
    assert "s3cret" not in "".join(traceback.format_exception(problem))
    return problem


def run_remedy(database, problem):
    database.execute(re.search(r"Run: (.*?);", problem.remedy)[1])


def test_url_parts_are_percent_decoded():
    address = parse_url("mysql://a%40b:p%2Fss+%C3%A9@[::1]/my%20db?SSL_Mode=verify-identity")
    assert (address.user, address.password(), address.database) == ("a@b", "p/ss+é".encode(), "my db")
    assert (str(address), address.ssl_mode) == ("[::1]:3306", "VERIFY_IDENTITY")
    assert "p/ss" not in repr(address)


@pytest.mark.parametrize(
    ("tail", "named"),
    [
        ("/x@127.0.0.1/db", "The password"),
        ("#x@127.0.0.1/db", "The password"),
        ("@x/s3cret@127.0.0.1/db", "The password"),
        ("@x?s3cret@127.0.0.1/db", "The password"),
        ("@127.0.0.1:99999/db", "The port"),
        ("@[::1/db", "bracket"),
        ("@127.0.0.1/d#b", "bare #"),
        ("@127.0.0.1", "database"),
        ("@127.0.0.1/db?sslmode=require", "`sslmode`"),
        ("@127.0.0.1/db?password=s3cret", "`password`"),
        ("@127.0.0.1/db?ssl-mode=strict", "VERIFY_IDENTITY"),
        ("@127.0.0.1/db?ssl-mode=REQUIRED&ssl_mode=DISABLED", "exactly one"),
        ("@127.0.0.1/db?ssl-mode=VERIFY_CA", "ssl-ca"),
        ("@127.0.0.1/db?ssl-mode=DISABLED&ssl-ca=ca.pem", "DISABLED"),
        ("@127.0.0.1/db?ssl-key=k.pem", "ssl-cert"),
        ("@127.0.0.1/db?ssl-ca=/no/such.pem", "/no/such.pem"),
    ],
)
def test_bad_urls(tail, named):
    assert named in str(only_problem(f"mysql://cdc:s3cret{tail}", ConfigError))


def test_unreachable_and_mute_hosts(monkeypatch):
    monkeypatch.setattr(session, "CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        for port in (free_port(), mute.getsockname()[1]):
            assert (
                f"127.0.0.1:{port}" in only_problem(f"mysql://cdc:s3cret@127.0.0.1:{port}/db", SourceUnreachable).cause
            )


@pytest.mark.parametrize("database", BOTH, indirect=True)
@pytest.mark.parametrize("mode", ["DISABLED", "REQUIRED"])
def test_passwords(user, mode):
    password = "p@:/?#%é"
    wrong = user(SELECT, LOCK, *REPLICATION, password=password) + f"?ssl-mode={mode}"
    assert "password" in only_problem(wrong).remedy
    for _ in ("the full exchange", "the cached one"):
        assert source_at(wrong.replace("s3cret", quote(password, safe=""))).check() == []


def test_unknown_database_and_unusable_accounts(database, user):
    assert "no database nowhere" in only_problem(database.server.url("nowhere")).cause
    with pytest.raises(SourceRefused, match="nowhere"):
        source_at(database.server.url("nowhere")).discover({})
    assert "UNLOCK" in only_problem(user(options="ACCOUNT LOCK")).remedy
    assert "new password" in only_problem(user(options="PASSWORD EXPIRE")).remedy


def test_certificate_checks(database, tmp_path):
    trusted = database.server.authority.certificate
    stranger = Authority(tmp_path).certificate
    by_name = database.url.replace("127.0.0.1", "localhost")
    assert source_at(f"{database.url}?ssl-mode=VERIFY_IDENTITY&ssl-ca={trusted}").check() == []
    assert source_at(f"{by_name}?ssl-mode=verify_ca&ssl-ca={trusted}").check() == []
    for url in (
        f"{by_name}?ssl-mode=VERIFY_IDENTITY&ssl-ca={trusted}",
        f"{database.url}?ssl-mode=VERIFY_CA&ssl-ca={stranger}",
        f"{database.url}?ssl-ca={stranger}",
        f"{database.url}?ssl-mode=VERIFY_IDENTITY",
    ):
        assert "certificate" in only_problem(url).cause


def test_client_certificates(database, user, follow, tmp_path):
    url = user(SELECT, *REPLICATION, options="REQUIRE X509")
    assert "TLS" in only_problem(url).remedy
    untrusted = "{}?ssl-cert={}&ssl-key={}".format(url, *Authority(tmp_path).issue("x"))
    for _ in range(5):  # The server's alert and its hang-up race each other.
        assert "ssl-cert" in only_problem(untrusted, (SourceRefused, SourceUnreachable)).remedy
    with Proxy(database) as proxy:
        proxy.alter = lambda data: data if data[3:5] == b"\0\x0a" else proxy.cut() or b""  # After the greeting.
        relayed = proxy.url.replace("ssl-mode=DISABLED", urlsplit(untrusted).query)
        assert "ssl-cert" in only_problem(relayed, SourceUnreachable).remedy
    rig = follow(*TABLES, url="{}?ssl-cert={}&ssl-key={}".format(url, *database.server.authority.issue("client")))
    assert len(rig.run("INSERT INTO parent VALUES (1)")) == 1


@pytest.mark.parametrize("database", BOTH, indirect=True)
@pytest.mark.parametrize("through_role", [False, True], ids=["direct", "role"])
def test_the_documented_grants_are_enough(database, user, follow, through_role):
    url = user(SELECT, *REPLICATION, *[LOCK] * ("--gtid-mode=ON" not in database.server.flags))
    if through_role:
        role = urlsplit(url).username
        url = user()
        database.execute(
            f"GRANT {role} TO {urlsplit(url).username}", f"SET DEFAULT ROLE ALL TO {urlsplit(url).username}"
        )
    assert source_at(url).check() == []
    rig = follow(*TABLES, "INSERT INTO parent VALUES (1)", url=url)
    rig.source.verify_stream(rig.identity, rig.position)
    assert rig.copies["parent"].snapshot.to_pydict() == {"id": [1], "secret": [None]}
    assert cascaded(rig.run("DELETE FROM parent")) == {"child"}


@pytest.mark.parametrize("database", ["mysql-8.0-offsets"], indirect=True)
@pytest.mark.parametrize("missing", [SELECT, LOCK, *REPLICATION])
def test_each_missing_grant(database, user, missing):
    database.execute(*TABLES)
    url = user(*{SELECT, LOCK, *REPLICATION} - {missing})
    problem = only_problem(url)
    assert missing.split(" ON ")[0] in problem.cause
    run_remedy(database, problem)
    assert source_at(url).check() == []


def test_all_missing_grants_are_listed_at_once(user):
    assert len(source_at(user()).check()) == 3


def test_a_refused_dump_names_the_grant(user):
    source = source_at(user(SELECT))
    assert "GRANT REPLICATION SLAVE" in read_until_error(source.tail(source.head(), [])).remedy


@pytest.mark.parametrize(
    ("grants", "table"),
    [
        (["SELECT (id) ON DB.parent"], "parent"),
        (["SELECT (id), INSERT ON DB.parent"], "parent"),
        (["SELECT ON DB.child"], "child"),
        ([SELECT], "keyless"),
    ],
    ids=["hidden column", "unreadable column", "hidden parent", "no lock"],
)
def test_a_grant_that_one_table_needs(database, user, grants, table):
    database.execute(*TABLES, "CREATE TABLE keyless (n INT)")
    source = source_at(user(*grants, *REPLICATION), selects=lambda name: name == table)
    assert source.check() == []
    (blocked,) = source.discover({})
    assert isinstance(blocked, Blocked)
    assert list(source.snapshot(source_at(database.url, lambda name: name == table).discover({}))) == [blocked]
    run_remedy(database, blocked)
    assert isinstance(source.discover({})[0], SourceTable)


def test_foreign_keys_show_through_table_grants(database, user, follow):
    database.execute(*TABLES, "INSERT INTO parent VALUES (1)")
    rig = follow(url=user("SELECT ON DB.parent", "SELECT ON DB.child", *REPLICATION))
    assert cascaded(rig.run("DELETE FROM parent")) == {"child"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("binlog_format", "MIXED"),
        ("binlog_format", "STATEMENT"),
        ("binlog_row_metadata", "MINIMAL"),
        ("server_id", 0),
    ],
)
def test_each_wrong_setting(spare_server, name, value):
    with spare_server.database() as database:
        database.execute(f"SET GLOBAL {name} = {value!r}")
        problem = only_problem(database.url)
        run_remedy(database, problem)
        assert f"{name} is {value}" in problem.cause
        assert source_at(database.url).check() == []
        database.execute("RESET PERSIST")


def test_settings_that_need_a_restart(spare_server):
    usual = spare_server.flags

    def restart(*flags):
        spare_server.crash()
        spare_server.flags = (*usual, *flags)
        spare_server.start()

    with spare_server.database() as database:
        try:
            restart("--skip-log-bin", "--tls-version=")
            assert "log_bin is OFF" in only_problem(database.url).cause
            assert "does not offer" in only_problem(database.url + "?ssl-mode=REQUIRED").cause
            restart("--binlog-do-db=other", "--binlog-do-db=mysql", "--log-replica-updates=OFF")
            assert "binlog_do_db is other,mysql" in only_problem(database.url).cause
            # Configured and never started, so it connects to nothing.
            database.execute(
                f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {spare_server.port}"
            )
            assert "log_replica_updates is OFF" in only_problem(spare_server.url("mysql")).cause
            database.execute("RESET REPLICA ALL")
        finally:
            restart(f"--binlog-ignore-db={database.name}")
        assert "binlog_ignore_db" in only_problem(database.url).cause


@pytest.mark.parametrize(
    ("version", "complaint"), [("5.5.5-10.6.4-MariaDB", "10.11 or newer"), ("5.7.44-log", "8.0.17 or newer")]
)
def test_unsupported_servers(database, version, complaint):
    def greet(data):
        if data[3:5] != b"\0\x0a":
            return data
        payload = b"\x0a" + version.encode() + data[data.index(b"\0", 5) :]
        return len(payload).to_bytes(4, "little") + payload

    with Proxy(database) as proxy:
        proxy.alter = greet
        assert complaint in only_problem(proxy.url).cause


def test_a_source_once_reached_over_tls_is_not_reached_without(database, user):
    def without_tls(data):
        if data[3:5] != b"\0\x0a":
            answers.append(data)
            return data
        flags = data.index(0, 5) + 15  # In the greeting, the byte of the server's capabilities that offers TLS.
        return data[:flags] + bytes([data[flags] & ~0x08]) + data[flags + 1 :]

    def problems(options=""):
        return MySQLSource(SourceSettings("shop", url + options, lambda _: True, None, history)).check()

    history = TlsHistory()
    answers = []
    with Proxy(database) as proxy:
        login = urlsplit(user(SELECT, *REPLICATION)).netloc.partition("@")[0]
        url = proxy.url.partition("?")[0].replace("root", login)
        proxy.alter = without_tls
        assert (problems(), history.was_used) == ([], False)
        proxy.alter = bytes
        assert (problems(), history.was_used) == ([], True)
        proxy.alter = without_tls
        answers.clear()
        (problem,) = problems()
        assert "was reached over TLS before" in problem.cause
        assert not any(b"Access denied" in answer or answer[4] < 2 for answer in answers), "a login was tried"
        for option in re.findall(r"ssl-mode=\w+", problem.remedy):
            assert problems(f"?{option}") == []


def test_no_error_advises_a_superusers_rights(user):
    url = user()
    problems = source_at(url).check()
    with pytest.raises(SourceRefused) as refusal:
        source_at(url).start_stream()
    assert "REPLICATION CLIENT" in refusal.value.cause
    assert len(problems) == 3
    assert not re.search(r"SUPER|\bALL\b", " ".join(map(str, [*problems, refusal.value])))


def test_the_reader_is_no_semi_synchronous_replica(spare_server):
    spare_server.execute(
        "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'",
        "SET GLOBAL rpl_semi_sync_source_timeout = 1, GLOBAL rpl_semi_sync_source_enabled = ON",
    )
    try:
        with spare_server.database() as database, contextlib.closing(BinlogRig(database)) as rig:
            database.execute(*TABLES)
            assert len(rig.start().run("INSERT INTO parent VALUES (1)")) == 1
            assert database.execute("SHOW STATUS LIKE 'Rpl_semi_sync_source_clients'")[0][1] == "0"
    finally:
        spare_server.execute("SET GLOBAL rpl_semi_sync_source_enabled = OFF")
