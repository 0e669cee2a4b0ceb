"""A sink's own cluster, behind TLS and SASL, with only the ACLs that docs/sinks.md lists."""

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from pipeline.publisher import sink_problems
from testbed.certificates import Authority
from testbed.kafka import Kafka
from tests.publish.rig import assert_replays, rows, section
from tests.publish.topics import Topics

pytestmark = pytest.mark.slow
PASSWORD = "canary-password"


def secured_broker(authority):
    certificate, key = authority.issue("broker")
    store = certificate.with_name("store.pem")
    store.write_text(key.read_text() + certificate.read_text())
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(store),
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{module} required user_cdc="{PASSWORD}";',
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    return Kafka(settings=settings, listeners=["SASL_SSL"])


def grant(admin, kind, prefix, *operations):
    to_whom, allowed = (ResourcePatternType.PREFIXED, "User:cdc", "*"), AclPermissionType.ALLOW
    acls = [AclBinding(kind, prefix, *to_whom, AclOperation[name], allowed) for name in operations]
    for made in admin.create_acls(acls).values():
        made.result()


def test_login_and_acls(make_rig, tmp_path):
    authority = Authority(tmp_path / "certificates")
    with secured_broker(authority) as broker:
        topics = Topics(broker)

        def logging_in_with(password):
            login = {"sasl.mechanism": "PLAIN", "sasl.username": "cdc", "sasl.password": password}
            login |= {"tls.ca_file": "certificates/ca.pem", "bootstrap_servers": broker.addresses["SASL_SSL"]}
            return make_rig(section("kafka", topic=topics.orders, **login))

        ((_, problem),) = sink_problems(logging_in_with(PASSWORD + "x").warehouse.config)
        assert "[sinks.out.sasl]" in problem.remedy
        assert PASSWORD not in str(problem)

        grant(topics.admin, ResourceType.TOPIC, "tailrace.sink.", "CREATE", "READ", "WRITE")
        grant(topics.admin, ResourceType.GROUP, "tailrace.sink.", "READ")
        grant(topics.admin, ResourceType.TRANSACTIONAL_ID, "tailrace.sink.", "WRITE")
        rig = logging_in_with(PASSWORD)
        table = rig.create()
        table.commit(insert=rows([1]))
        (error,) = rig.catch_up()
        assert "ACLs" in error.remedy

        grant(topics.admin, ResourceType.TOPIC, topics.prefix, "CREATE", "WRITE")
        rig.publish()
        assert_replays(topics.events(), table)
