"""Logins, TLS, limits, and clients that cancel, stall or vanish. With one worker, an answer shows that it is free."""

import base64
import socket
import subprocess
import sys

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from pyarrow import flight

from tailrace.config.file import load_config
from tailrace.errors import ConfigError
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.console.auth.authenticator import FAILURES_OF_PAIR
from tailrace_pipeline.console.auth.credentials import ApiTokens
from tailrace_pipeline.console.flight import messages
from testbed.clients.flight import connect
from testbed.product import Product
from testbed.servers.base import eventually, free_port
from testbed.servers.certificates import Authority
from tests.pipeline.console.flight.rig import ENDLESS, STALLS, Raw, adbc, address_in, descriptor, flight_section, rows
from tests.pipeline.console.rig import PASSWORD, USERS, running_console

pytestmark = pytest.mark.slow
VANISHING = """
import sys, pyarrow as pa
from adbc_driver_flightsql import dbapi
address, password, database, query = sys.argv[1:]
cursor = dbapi.connect(address, db_kwargs={"username": "writer", "password": password}, autocommit=True).cursor()
def batches():
    yield from [pa.record_batch({"n": pa.arange(0, 500_000)})] * 20  # More than the buffers on the way can hold.
    print("under way", flush=True)
    sys.stdin.read()
if query:
    cursor.execute(query).fetchone()
    print("under way", flush=True)
    sys.stdin.read()
rows = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches())
cursor.adbc_ingest("t", rows, db_schema_name=database)
"""


@pytest.fixture(scope="module")
def settings():
    return flight_section() + '[console]\nmax_queries = 1\nquery_timeout = "1h"\nquery_memory = "400MiB"'


@pytest.fixture
def user(console, store):
    console.product.sql(f"CREATE USER {store} PASSWORD '{PASSWORD}'")
    return store


@pytest.fixture
def tokens(console):
    with Warehouse(load_config(console.product.config)) as warehouse:
        yield ApiTokens(warehouse.catalog)


def with_token(address, token):
    login = {"adbc.flight.sql.authorization_header": f"Bearer {token}"}
    return dbapi.connect(f"grpc://{address}", db_kwargs=login, autocommit=True)


def drain(stream):
    for _ in stream:
        pass


def test_no_call_is_answered_without_a_login(address):
    command = descriptor("CommandGetSqlInfo")
    with flight.connect(f"grpc://{address}") as client:
        for header in (None, b"Bearer wrong", b"Bearer ", b"Basic !", b"Basic " + base64.b64encode(b"nobody:x")):
            options = flight.FlightCallOptions(headers=[(b"authorization", header)] if header else [])
            calls = [
                lambda it: client.get_flight_info(command, it),
                lambda it: client.do_get(flight.Ticket(command.command), it),
                lambda it: client.do_put(command, pa.schema([]), it)[0].close(),
                lambda it: list(client.do_action("GetSessionOptions", it)),
                lambda it: client.list_actions(it),
            ]
            for call in calls:
                with pytest.raises(flight.FlightUnauthenticatedError, match="Fix: "):
                    call(options)
            with pytest.raises(pa.ArrowException, match="Fix: ") as caught:
                client.get_schema(command, options)
            assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize("change", ["ALTER USER {} PASSWORD 'another long phrase'", "DROP USER {}"])
def test_a_login_ends_with_its_password_or_user(console, address, user, change):
    with adbc(address, user) as connection:
        assert rows(connection, "SELECT current_user") == [(user,)]
        console.product.sql(change.format(user))
        with pytest.raises(dbapi.Error, match=r"UNAUTHENTICATED.*login has ended"):
            rows(connection, "SELECT 1")


def test_revoking_a_token_ends_its_calls_and_its_running_query(address, user, tokens):
    with with_token(address, tokens.issue(user, "notebook", None)) as connection, connection.cursor() as cursor:
        running = cursor.execute(STALLS).fetch_record_batch()
        running.read_next_batch()
        tokens.revoke(user, tokens.of(user)[0].id)
        with pytest.raises(Exception, match="revoked"):
            drain(running)
        with pytest.raises(dbapi.Error, match="UNAUTHENTICATED"):
            rows(connection, "SELECT 1")


@pytest.mark.long
def test_connections_with_one_token_have_databases_of_their_own(address, store, tokens):
    token = tokens.issue("reader", "notebook", None)
    with with_token(address, token) as first, with_token(address, token) as second:
        rows(first, f"USE {store}")
        assert [rows(it, "SELECT current_database()") for it in (first, second)] == [[(store,)], [(None,)]]


def test_a_ticket_serves_only_its_user_and_only_while_they_may_read(console, address, store, raw):
    console.product.sql(f"CREATE TABLE {store}.t AS SELECT 1 AS n")
    info = raw.query(f"FROM {store}.t")
    with pytest.raises(pa.ArrowInvalid, match="no ticket"):
        Raw(address, "reader").get(info)
    console.product.sql(f"REVOKE READ ON DATABASE {store} FROM writer")
    with pytest.raises(pa.ArrowKeyError, match="no database"):
        raw.get(info)


def test_failed_logins_count_together_with_the_consoles(console, address, user):
    for _ in range(FAILURES_OF_PAIR):
        with pytest.raises(dbapi.Error, match=r"UNAUTHENTICATED.*password is wrong"):
            adbc(address, user, "wrong")
    with pytest.raises(dbapi.Error, match="too many failed logins"):
        adbc(address, user)
    assert console.api("SELECT 1", user).status_code == 429

    # Through a proxy, each client has its own limit, which a call after the handshake applies.
    def through_proxy(client, password):
        with adbc(address, user, password, **{"adbc.flight.sql.rpc.call_header.x-forwarded-for": client}) as proxied:
            return rows(proxied, "SELECT 1")

    for words in ["password is wrong"] + ["password is wrong|too many"] * FAILURES_OF_PAIR:
        with pytest.raises(dbapi.Error, match=words):
            through_proxy("192.0.2.1", "wrong")
    with pytest.raises(dbapi.Error, match="too many failed logins"):
        through_proxy("192.0.2.1", PASSWORD)
    assert through_proxy("192.0.2.2", PASSWORD) == [(1,)]


@pytest.mark.long
def test_adbc_cancels_a_query(connection, cursor):
    running = cursor.execute(STALLS).fetch_record_batch()
    running.read_next_batch()
    cursor.adbc_cancel()
    assert rows(connection, "SELECT 1") == [(1,)]


def test_a_query_is_cancelled_by_its_flight_info(raw):
    info = raw.query(STALLS)
    running = raw.get(info)
    (answer,) = raw.act("CancelFlightInfo", messages.encode("CancelFlightInfoRequest", info=info.serialize()))
    assert messages.decode("CancelFlightInfoResult", answer).status == 2
    with pytest.raises(flight.FlightCancelledError, match="was cancelled"):
        drain(running)
    with pytest.raises(flight.FlightCancelledError):
        raw.get(info)
    assert raw.get(raw.query("SELECT 1 AS n")).read_all()["n"].to_pylist() == [1]


@pytest.mark.parametrize("query", [STALLS, ENDLESS, ""], ids=["waiting", "not reading", "ingesting"])
@pytest.mark.sample("ingesting")
def test_a_client_that_vanishes_frees_its_worker_and_commits_nothing(console, address, store, connection, query):
    command = [sys.executable, "-c", VANISHING, f"grpc://{address}", PASSWORD, store, query]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        line = client.stdout.readline()
        client.kill()
    assert line == b"under way\n"
    assert rows(connection, f"SHOW TABLES IN {store}") == []


def test_an_ingest_whose_source_fails_commits_nothing(address, store, connection):
    def batches():
        yield from [pa.record_batch({"n": pa.arange(0, 500_000)})] * 20
        raise OSError("The disk is gone.")

    source = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches())
    with adbc(address) as failing, failing.cursor() as cursor, pytest.raises(dbapi.Error, match="disk is gone"):
        cursor.adbc_ingest("t", source, db_schema_name=store)
    assert rows(connection, f"SHOW TABLES IN {store}") == []


@pytest.mark.long
def test_a_result_may_be_larger_than_the_workers_memory_but_a_query_may_not(cursor):
    batches = cursor.execute("SELECT repeat('x', 500) || range FROM range(1000000)").fetch_record_batch()
    assert sum(map(len, batches)) == 1_000_000
    with pytest.raises(Exception, match="more than its 400 MiB"):
        cursor.execute("SELECT list(range) FROM range(1000000000)").fetchall()


@pytest.mark.long
def test_a_client_that_stalls_holds_a_worker_only_until_the_time_limit_and_does_not_hold_up_the_stop(tmp_path):
    settings = flight_section() + '[console]\nmax_queries = 1\nquery_timeout = "2s"'
    product = Product(tmp_path, extra=settings)
    product.sql(f"{USERS} CREATE DATABASE d")
    with running_console(product) as console:
        raw = Raw(address_in(settings), "admin")

        def await_worker():
            eventually(lambda: raw.get(raw.query("SELECT 1")).read_all())

        unread = [eventually(lambda: raw.get(raw.query(ENDLESS))) for _ in range(2)]
        with pytest.raises(flight.FlightTimedOutError, match="longer than its 2 s"):
            drain(unread[0])
        await_worker()

        def stall_an_ingest():
            batch = pa.record_batch({"n": pa.arange(0, 500_000)})
            with raw.ingest("d", "t", batch.schema) as writer:
                for _ in range(20):  # More than the buffers on the way can hold, so it has the worker.
                    writer.write_batch(batch)
                await_worker()

        with pytest.raises(flight.FlightTimedOutError):
            stall_an_ingest()
        assert product.rows("SHOW TABLES IN d") == []
        unread.append(eventually(lambda: raw.get(raw.query(ENDLESS))))
        console.process.terminate()
        assert console.process.wait(60) == 0


def test_tls(tmp_path):
    authority = Authority(tmp_path)
    authority.issue("server")
    settings = flight_section() + 'tls = { certificate_file = "server.pem", key_file = "server.key" }'
    product = Product(tmp_path, extra=settings)
    product.sql(USERS)
    address = address_in(settings)
    trust = {"adbc.flight.sql.client_option.tls_root_certs": authority.certificate.read_text()}
    with running_console(product):
        with connect(f"grpc+tls://{address}", "reader", PASSWORD, **trust) as connection:
            assert rows(connection, "SELECT 1") == [(1,)]
        with pytest.raises(dbapi.Error):
            adbc(address)


@pytest.mark.long
def test_a_config_that_cannot_serve_is_refused(tmp_path):
    def refusal(section):
        product = Product(tmp_path, extra=f"[flight]\n{section}")
        return product.refusal("console", "--listen", f"127.0.0.1:{free_port()}")

    authority = Authority(tmp_path)
    for name in ("a", "b"):
        authority.issue(name)
    listen = f'listen = "127.0.0.1:{free_port()}"\n'
    assert "must be HOST:PORT" in refusal('listen = "32010"')
    assert "No such file" in refusal(listen + 'tls = { certificate_file = "a.pem", key_file = "missing" }')
    assert "not a certificate and its key" in refusal(
        listen + 'tls = { certificate_file = "a.pem", key_file = "b.key" }'
    )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "listen under [flight]" in refusal(f'listen = "127.0.0.1:{taken.getsockname()[1]}"')


def test_beyond_loopback_the_config_must_choose_tls_or_plaintext(tmp_path):
    def load(section):
        return load_config(Product(tmp_path, extra=f'[flight]\nlisten = "0.0.0.0:32010"\n{section}').config).flight

    with pytest.raises(ConfigError, match="flight would let other machines send passwords"):
        load("")
    assert load("allow_plaintext = true").tls is None
    assert load('tls = { certificate_file = "a.pem", key_file = "a.key" }').tls.key_file == tmp_path / "a.key"
