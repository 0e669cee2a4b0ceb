"""A sink's own cluster, behind TLS and SASL, with only the ACLs that docs/guides/sinks.md lists."""

import contextlib
import select
import socket
import socketserver
import threading

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from tailrace.catalog.sink_progress import SinkProgress
from tailrace.errors import ConfigError
from tailrace_connectors.debezium.topics import Topics as DebeziumTopics
from tailrace_pipeline.publish import sink_tables
from tailrace_pipeline.publish.publisher import sink_problems
from tailrace_pipeline.transport.kafka.faust_app import credentials
from tailrace_pipeline.transport.kafka.preflight import problems
from testbed.servers.base import eventually
from testbed.servers.certificates import Authority
from testbed.servers.kafka import Kafka
from tests.sinks.feed.rig import assert_replays, rows, section
from tests.sinks.feed.topics import Topics

pytestmark = pytest.mark.slow
PASSWORD = "canary-password"


class Relay(socketserver.ThreadingTCPServer):
    """Stands for a broker on another host. It passes connections on to `target`, and keeps what clients send."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        # It leads to loopback, but is not spelled like this machine.
        self.address = f"127.1:{self.server_address[1]}"
        self.target = None
        self.received = bytearray()

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), socket.create_connection(self.target) as broker:
            while data := (sender := select.select([client, broker], [], [])[0][0]).recv(65536):
                if sender is client:
                    self.received += data
                (broker if sender is client else client).sendall(data)


@pytest.fixture(scope="module")
def relay():
    with Relay() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def broker(authority, relay):
    certificate, key = authority.issue("broker")
    store = certificate.with_name("store.pem")
    store.write_text(key.read_text() + certificate.read_text())
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(store),
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{module} required user_cdc="{PASSWORD}";',
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": f'{module} required user_cdc="{PASSWORD}";',
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    listeners = ["SASL_SSL", "SASL_PLAINTEXT"]
    with Kafka(settings=settings, listeners=listeners, advertised={"SASL_PLAINTEXT": relay.address}) as kafka:
        relay.target = "127.0.0.1", int(kafka.addresses["SASL_PLAINTEXT"].partition(":")[2])
        yield kafka


def grant(admin, kind, prefix, *operations):
    to_whom = (ResourcePatternType.PREFIXED, "User:cdc", "*")
    allowed = AclPermissionType.ALLOW
    acls = [AclBinding(kind, prefix, *to_whom, AclOperation[name], allowed) for name in operations]
    for made in admin.create_acls(acls).values():
        made.result()


def test_login_and_acls(make_rig, broker, authority, monkeypatch):
    monkeypatch.setattr(sink_tables, "BLOCKED_SECONDS", 0.2)
    topics = Topics(broker)

    def logging_in_with(password):
        login = {"sasl.mechanism": "PLAIN", "sasl.username": "cdc", "sasl.password": password}
        login |= {"tls.ca_file": str(authority.certificate), "bootstrap_servers": broker.addresses["SASL_SSL"]}
        return make_rig(section("kafka", topic=topics.prefix + ".{table}", **login))

    ((_, problem),) = sink_problems(logging_in_with(PASSWORD + "x").warehouse.config)
    assert "[sinks.out.sasl]" in problem.remedy
    assert PASSWORD not in str(problem)

    grant(topics.admin, ResourceType.TOPIC, "tailrace.sink.", "CREATE", "READ", "WRITE")
    grant(topics.admin, ResourceType.GROUP, "tailrace.sink.", "READ")
    grant(topics.admin, ResourceType.TRANSACTIONAL_ID, "tailrace.sink.", "WRITE")
    grant(topics.admin, ResourceType.TOPIC, f"{topics.prefix}.allowed", "CREATE", "WRITE")
    grant(topics.admin, ResourceType.TOPIC, f"{topics.prefix}.unwritable", "CREATE", "DESCRIBE")
    rig = logging_in_with(PASSWORD)
    allowed, *forbidden = tables = [rig.create(name) for name in ("allowed", "unmade", "unwritable")]
    for table in tables:
        table.commit(insert=rows([1, 2]))
    (error,) = rig.catch_up()
    assert "ACLs" in error.remedy
    assert_replays(topics.events(), allowed)
    progress = SinkProgress(rig.warehouse.catalog, "out")
    assert progress.read().table_faults.keys() == {table.entry.id for table in forbidden}

    allowed.commit(delete=[1])
    rig.start_publishing()
    eventually(lambda: len(topics.events()) == 3 and len(progress.read().table_faults) == 2)
    grant(topics.admin, ResourceType.TOPIC, topics.prefix, "CREATE", "WRITE")
    eventually(lambda: rig.sink_status()["lag_versions"] == 0)
    assert_replays(topics.events(), *tables)


@pytest.mark.parametrize("other_host", ["bootstrap", "advertised"])
def test_a_plain_password_goes_to_another_host_in_clear_only_on_request(make_rig, broker, relay, other_host):
    address = relay.address if other_host == "bootstrap" else broker.addresses["SASL_PLAINTEXT"]

    def configured(wish=""):
        sasl = f'sasl = {{mechanism = "PLAIN", username = "cdc", password = "{PASSWORD}"{wish}}}\n'
        cluster = f'bootstrap_servers = "{address}"\n{sasl}'
        source = f'[sources.feed]\ntype = "debezium"\ntopic_prefix = "feed"\n{cluster}'
        return make_rig(f"[kafka]\n{cluster}", source, section("kafka") + cluster)

    relay.received.clear()
    rig = configured()
    config = rig.warehouse.config
    with pytest.raises(ConfigError) as of_faust:
        credentials(config.kafka)
    with pytest.raises(ConfigError) as of_source:
        DebeziumTopics(config.sources["feed"].cluster(config.kafka), "sources.feed").names()
    (of_transport,) = problems(config)
    (of_sink,) = rig.catch_up()
    errors = [of_faust.value, of_source.value, of_transport, of_sink]
    for error, name in zip(errors, ["kafka", "sources.feed", "kafka", "sinks.out"], strict=True):
        assert "in clear to the Kafka broker 127.1" in error.cause
        assert f"allow_plaintext = true under [{name}.sasl]" in error.remedy
    assert not relay.received

    configured(", allow_plaintext = true").catch_up()
    assert PASSWORD.encode() in relay.received
