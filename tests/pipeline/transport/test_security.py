"""TLS and SASL reach every client, and the ACLs that docs/guides/kafka.md lists are enough."""

import time

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from testbed.servers.base import eventually
from testbed.servers.certificates import Authority
from testbed.servers.kafka import Kafka
from tests.pipeline.transport.rig import KafkaRig
from tests.pipeline.transport.token_endpoint import CLIENT_SECRET, TokenEndpoint

pytestmark = pytest.mark.parametrize("database", ["mysql"], indirect=True)
PASSWORD = "s3cret-9d41"
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
GRANTS = {
    ResourceType.TOPIC: ("CREATE", "READ", "WRITE", "DESCRIBE_CONFIGS"),
    ResourceType.GROUP: ("READ",),
    ResourceType.TRANSACTIONAL_ID: ("WRITE",),
}


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def broker(authority):
    certificate, key = authority.issue("server")
    store = certificate.with_name("store.pem")
    store.write_text(key.read_text() + certificate.read_text())
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(store),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(authority.certificate),
        "ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
        "sasl.enabled.mechanisms": ",".join([*MECHANISMS, "OAUTHBEARER"]),
        "connections.max.reauth.ms": "600000",  # With this, a broker hangs up on a client whose token has expired.
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    for listener in ("sasl_ssl", "sasl_plaintext"):
        settings[f"listener.name.{listener}.oauthbearer.sasl.jaas.config"] = (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
            ' unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
        )
        for mechanism in MECHANISMS:
            plain = f'plain.PlainLoginModule required user_cdc="{PASSWORD}";'
            module = plain if mechanism == "PLAIN" else "scram.ScramLoginModule required;"
            name = f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"
            settings[name] = f"org.apache.kafka.common.security.{module}"
    users = [f"--add-scram={mechanism}=[name=cdc,password={PASSWORD}]" for mechanism in MECHANISMS[1:]]
    with Kafka(settings=settings, listeners=("SSL", "SASL_SSL", "SASL_PLAINTEXT"), format_flags=users) as kafka:
        allowed = AclPermissionType.ALLOW
        acls = [
            AclBinding(kind, "t", ResourcePatternType.PREFIXED, "User:cdc", "*", AclOperation[name], allowed)
            for kind, names in GRANTS.items()
            for name in names
        ]
        admin = AdminClient({"bootstrap.servers": kafka.address})
        for made in admin.create_acls(acls).values():
            made.result()
        yield kafka


def secured(home, database, broker, authority, protocol, mechanism=None, **options):
    extra = f'[kafka.tls]\nca_file = "{authority.certificate}"\n' if "SSL" in protocol else ""
    if mechanism:
        extra += f'[kafka.sasl]\nmechanism = "{mechanism}"\nusername = "cdc"\npassword = "{PASSWORD}"\n'
    else:
        extra += 'certificate_file = "{}"\nkey_file = "{}"\n'.format(*authority.issue("cdc"))
    return KafkaRig(home, database, broker, extra, address=broker.addresses[protocol], **options)


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [
        ("SSL", None),
        ("SASL_SSL", "PLAIN"),
        ("SASL_SSL", "SCRAM-SHA-512"),
        ("SASL_PLAINTEXT", "PLAIN"),
        ("SASL_PLAINTEXT", "SCRAM-SHA-256"),
    ],
)
@pytest.mark.sample("SASL_SSL-SCRAM-SHA-512-mysql")
def test_every_client_logs_in(tmp_path, database, broker, authority, orders, protocol, mechanism):
    rig = secured(tmp_path, database, broker, authority, protocol, mechanism)
    with rig.daemon("run", "--debug") as daemon:
        rig.await_mirror()
    assert PASSWORD not in daemon.log()


def test_refusals_are_explained(tmp_path, database, broker, authority, orders):
    wrong_password = secured(tmp_path / "a", database, broker, authority, "SASL_SSL", "SCRAM-SHA-512")
    wrong_password.reconfigure(PASSWORD, f"{PASSWORD}x")
    message = wrong_password.refusal("run")
    assert "[kafka.sasl]" in message
    assert PASSWORD not in message
    stranger = secured(tmp_path / "b", database, broker, Authority(tmp_path / "stranger"), "SASL_SSL", "PLAIN")
    assert "certificate verify failed" in stranger.problems()
    no_grant = secured(tmp_path / "c", database, broker, authority, "SASL_SSL", "PLAIN", prefix="forbidden")
    assert "ACLs" in no_grant.refusal("sync")


@pytest.fixture
def provider(authority):
    with TokenEndpoint(authority) as endpoint:
        yield endpoint


def with_oidc(home, database, broker, authority, provider, protocol="SASL_SSL"):
    extra = f'[kafka.tls]\nca_file = "{authority.certificate}"\n' if protocol == "SASL_SSL" else ""
    extra += f'[kafka.sasl]\nmechanism = "OAUTHBEARER"\n{provider.settings}'
    return KafkaRig(home, database, broker, extra, address=broker.addresses[protocol])


@pytest.mark.parametrize("protocol", ["SASL_SSL", "SASL_PLAINTEXT"])
@pytest.mark.long
def test_every_client_logs_in_with_oidc_and_outlives_its_token(
    tmp_path, database, broker, authority, orders, provider, protocol
):
    provider.lifetime = 6
    rig = with_oidc(tmp_path, database, broker, authority, provider, protocol)
    with rig.daemon("run", "--debug") as daemon:
        rig.await_mirror()
        last_expiry = max(provider.expiries)
        eventually(lambda: time.time() > last_expiry + 1)
        database.execute("CREATE TABLE later (id INT PRIMARY KEY)", "INSERT INTO later VALUES (1)")
        rig.await_mirror()
    assert CLIENT_SECRET not in daemon.log()


@pytest.mark.long
def test_a_provider_that_refuses_is_told_from_one_that_is_down(tmp_path, database, broker, authority, provider):
    rig = with_oidc(tmp_path, database, broker, authority, provider)
    provider.outage = 503
    assert "HTTP 503.\nFix: Check that the provider runs" in rig.refusal("check")
    provider.outage = None
    rig.reconfigure(CLIENT_SECRET, f"{CLIENT_SECRET}x")
    message = rig.refusal("check")
    assert "gave no token (HTTP 401)" in message
    assert CLIENT_SECRET not in message
