"""Hosted services, as real servers that are dressed up with their objects, variables and events."""

import contextlib
import struct
from types import SimpleNamespace

import pytest

from tailrace.config.file import load_config
from tailrace.errors import PositionLost, UnreadableLog
from tailrace.stream.messages import INSERT
from tailrace_connectors.mysql.events import bodies
from tailrace_connectors.source import TlsHistory
from tailrace_pipeline.monitoring.source_gauges import BINLOG_RETENTION, SourceGauges
from testbed.product import Product
from tests.connectors.mysql.proxy import Proxy
from tests.connectors.mysql.recording import sealed
from tests.connectors.mysql.rig import BOTH, images, read_until_error, source_at, unexplained

TABLE = "CREATE TABLE t (id INT PRIMARY KEY)"
READER = ("REPLICATION SLAVE, REPLICATION CLIENT ON *.*", "SELECT ON DB.*")
HOUSEKEEPING = (
    "INSERT INTO mysql.rds_heartbeat2(id, value) values (1,1585112070) ON DUPLICATE KEY UPDATE value = 1585112070",
    "DELETE FROM mysql.rds_sysinfo where name = 'innodb_txn_key'",
    "INSERT INTO mysql.rds_sysinfo(name, value) values ('innodb_txn_key','Thu Sep 19 19:38:23 UTC 2019')",
    "CALL mysql.rds_set_configuration('binlog retention hours', 24)",
    "USE mysql",
    "insert into rds_heartbeat2(id, value) values (1, 2) ON DUPLICATE KEY UPDATE value = 2",
    "/*M! SET STATEMENT max_statement_time = 60 FOR */ DELETE FROM rds_sysinfo",
    "FLUSH RELAY LOGS",
)
DISGUISES = {
    "Aurora": (b"\x0fversion_comment", b"\x0eaurora_version"),
    "Azure": (b"\x0fversion_comment", b"\x0daad_auth_only"),
    "Cloud SQL": (b"\x0fversion_comment", b"\x1bcloudsql_iam_authentication"),
}


@pytest.fixture
def rds(database):
    tables = "mysql.rds_configuration, mysql.rds_heartbeat2, mysql.rds_sysinfo"
    database.execute(
        "CREATE TABLE mysql.rds_configuration (name VARCHAR(100) PRIMARY KEY, value VARCHAR(100), description TEXT)",
        "INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL, '')",
        "CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT)",
        "CREATE TABLE mysql.rds_sysinfo (name VARCHAR(25), value VARCHAR(100))",
        "CREATE PROCEDURE mysql.rds_show_configuration() SELECT name, value, description FROM mysql.rds_configuration",
        "CREATE PROCEDURE mysql.rds_set_configuration(n VARCHAR(30), v INT)"
        " UPDATE mysql.rds_configuration SET value = v WHERE name = BINARY n",
    )
    yield
    procedures = (f"DROP PROCEDURE mysql.rds_{verb}_configuration" for verb in ("show", "set"))
    database.execute(f"DROP TABLE {tables}", *procedures)


@contextlib.contextmanager
def setting(database, name, value):
    ((earlier,),) = database.execute(f"SELECT @@GLOBAL.{name}")
    database.execute(f"SET GLOBAL {name} = {value}")
    try:
        yield
    finally:
        database.execute(f"SET GLOBAL {name} = {earlier}")


def with_packets(change):
    """Return an `alter` for a Proxy, which passes each packet's payload through `change`."""

    def alter(data):
        packets = []
        at = 0
        while at < len(data):
            size = int.from_bytes(data[at : at + 3], "little")
            payload = change(data[at + 4 : at + 4 + size])
            assert at + 4 + size <= len(data), "a packet was split"
            packets.append(len(payload).to_bytes(3, "little") + data[at + 3 : at + 4] + payload)
            at += 4 + size
        return b"".join(packets)

    return alter


@contextlib.contextmanager
def disguised(database, service):
    """Lead to the server by way of a relay, which gives one of its variables the name of one of the service's."""
    old, new = DISGUISES[service]
    with Proxy(database) as proxy:
        proxy.alter = with_packets(lambda payload: new + payload[len(old) :] if payload.startswith(old) else payload)
        with contextlib.closing(source_at(proxy.url)) as source:
            yield source


@pytest.mark.parametrize("is_late", [True, False], ids=["late", "live"])
def test_housekeeping_that_is_logged_as_statements_concerns_no_table(database, follow, user, rds, is_late):
    rig = follow(TABLE, url=user(*READER))
    database.execute("SET binlog_format = STATEMENT", *HOUSEKEEPING)
    if is_late:
        rig.reopen()
    assert rig.drain() == []
    through = "CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN INSERT INTO t VALUES (1); RETURN 1; END"
    events = rig.run(through, "SET binlog_format = STATEMENT", "UPDATE mysql.rds_heartbeat2 SET value = f()")
    assert unexplained(events) == {"t"}


@pytest.mark.parametrize("database", BOTH, indirect=True)
@pytest.mark.parametrize("flags", [bodies.IGNORABLE, 0], ids=["ignorable", "needed"])
def test_an_unknown_event_is_skipped_only_with_the_servers_leave(database, follow, flags):
    """Aurora pads its binlog with events of type 100. Here they take the place of those with a statement's text."""
    padded = []

    def pad(payload):
        if len(payload) < bodies.HEADER or b"marker" not in payload or payload[0] != 0:
            return payload
        event = bytearray(payload[1:-4])
        event[bodies.TYPE_AT] = 100
        struct.pack_into("<H", event, bodies.FLAGS_AT, flags)
        padded.append(event)
        return b"\0" + sealed(event)

    with Proxy(database) as proxy:
        rig = follow(TABLE, url=proxy.url)
        proxy.alter = with_packets(pad)
        database.execute("SET binlog_rows_query_log_events = ON", "INSERT /* marker */ INTO t VALUES (1)")
        if flags:
            assert images(rig.drain()) == [(INSERT, 1)]
        else:
            assert isinstance(error := read_until_error(rig.reader), UnreadableLog)
            assert "unknown type 100" in error.cause
    assert len(padded) == 1


@pytest.mark.parametrize(
    "grant", ["SELECT ON mysql.rds_configuration", "EXECUTE ON PROCEDURE mysql.rds_show_configuration"]
)
def test_rds_keeps_binlogs_by_its_own_setting(database, user, rds, grant):
    with contextlib.closing(source_at(user(*READER, grant))) as source:
        retention = source.retention()
        assert (retention.seconds, source.check()) == (0, [])
        database.execute(retention.problem.remedy.partition("run: ")[2])
        assert source.retention()[::2] == (168 * 3600, None)


def test_a_retention_that_is_hidden_is_not_made_up(database, user, rds):
    with Proxy(database) as proxy:
        proxy.alter = with_packets(
            lambda payload: b"\7basedir\x0a/rdsdbbin/" if payload[1:8] == b"basedir" else payload
        )
        account = user(*READER).split("//")[1].split("@")[0]
        with contextlib.closing(source_at(proxy.url.replace("root@", f"{account}@"))) as source:
            retention = source.retention()
            assert retention.seconds is None
            database.execute(retention.problem.remedy.removeprefix("Run: "))
            assert source.retention().seconds == 0


def test_zero_means_for_ever_except_on_azure(database):
    with setting(database, "binlog_expire_logs_seconds", 0):
        with contextlib.closing(source_at(database.url)) as source:
            assert source.retention()[::2] == (None, None)
        with disguised(database, "Azure") as source:
            retention = source.retention()
    assert retention.seconds == 0
    assert "az mysql flexible-server parameter set" in retention.problem.remedy
    with setting(database, "binlog_expire_logs_seconds", 7_000_000), disguised(database, "Azure") as source:
        assert source.retention()[::2] == (7_000_000, None)


@pytest.mark.parametrize(
    ("service", "command"),
    [
        ("Aurora", "modify-db-cluster-parameter-group"),
        ("Azure", "--name binlog_row_metadata --value FULL"),
        ("Cloud SQL", "--database-flags=binlog_row_metadata=full"),
    ],
)
def test_a_remedy_is_in_the_services_own_terms(database, service, command):
    with setting(database, "binlog_row_metadata", "MINIMAL"), disguised(database, service) as source:
        (problem,) = source.check()
    assert command in problem.remedy
    assert "SET " not in problem.remedy


def test_check_reports_rds_in_its_own_terms(database, rds, tmp_path):
    database.execute(TABLE)
    product = Product(tmp_path, database)

    def printed(command):
        result = product.attempt(command)
        return result.returncode, " ".join((result.stdout + result.stderr).decode().split())

    with setting(database, "binlog_row_metadata", "MINIMAL"):
        _, text = printed("check")
    assert ("aws rds modify-db-parameter-group" in text, "SET " in text, "my.cnf" in text) == (True, False, False)
    code, text = printed("check")
    assert (code, "CALL mysql.rds_set_configuration" in text) == (1, True)
    code, text = printed("sync")
    assert (code, "RDS deletes each binlog" in text) == (0, True)
    database.execute(HOUSEKEEPING[3])
    assert printed("check")[0] == 0


def test_the_metric_shows_what_rds_keeps(database, rds, tmp_path):
    product = Product(tmp_path, database)
    config = load_config(product.config)
    task = SimpleNamespace(name="shop", warehouse=SimpleNamespace(config=config, id=None), tls=TlsHistory())
    task.producer = SimpleNamespace(sent=None)

    def retention():
        return [sample.value for sample in SourceGauges(task).from_server() if sample.gauge is BINLOG_RETENTION]

    assert retention() == [0]
    database.execute(HOUSEKEEPING[3])
    assert retention() == [24 * 3600]


def test_a_purged_binlog_has_the_services_remedy(spare_server):
    with spare_server.database() as database, disguised(database, "Aurora") as source:
        stream = source.start_stream()
        database.execute(TABLE, "FLUSH BINARY LOGS")
        database.execute(f"PURGE BINARY LOGS TO '{database.execute('SHOW BINARY LOGS')[-1][0]}'")
        with pytest.raises(PositionLost) as lost:
            source.verify_stream(stream.identity, stream.position)
    assert "rds_set_configuration" in lost.value.remedy
