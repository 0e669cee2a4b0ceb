"""SASL PLAIN and OAUTHBEARER send the secret itself. Without TLS it stays on this machine, unless allowed to leave."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from tailrace.base.plaintext import is_this_machine
from tailrace.config.kafka import KafkaCluster, SaslConfig
from tailrace.errors import ConfigError, KafkaRefused, KafkaUnreachable

_DEFAULT_PORT = 9092
_ANSWER_SECONDS = 15


def require_private_login(config: KafkaCluster, section: str) -> None:
    """Call it before making a client, which logs in to every broker that the cluster names, and cannot be asked first.

    `section` is where the config has these settings.
    """
    sasl = config.sasl
    if config.tls or not sasl or sasl.mechanism.startswith("SCRAM") or sasl.allow_plaintext:
        return
    servers = [_address(server, section) for server in config.bootstrap_servers.split(",") if server.strip()]
    _require_this_machine([host for host, _ in servers], sasl, section)
    with ThreadPoolExecutor(1) as thread:  # This one may be running an event loop already.
        advertised = thread.submit(asyncio.run, _advertised_hosts(servers, sasl, section)).result()
    _require_this_machine(advertised, sasl, section)


def _require_this_machine(hosts: list[str], sasl: SaslConfig, section: str) -> None:
    if others := [host for host in hosts if not is_this_machine(host)]:
        secret = "token" if sasl.is_oidc else "password"
        raise ConfigError(
            f"SASL {sasl.mechanism} without TLS would send the {secret} in clear to the Kafka broker {others[0]}.",
            f"Add a [{section}.tls] section, or use a SCRAM mechanism."
            f" If you trust the network, set allow_plaintext = true under [{section}.sasl].",
        )


def _address(server: str, section: str) -> tuple[str, int]:
    address = server.strip().rpartition("://")[2]
    host, colon, port = address.rpartition(":")
    if not colon or address.endswith("]"):
        return address.strip("[]"), _DEFAULT_PORT
    if not port.isdecimal() or int(port) > 65535:
        raise ConfigError(f"bootstrap_servers under [{section}] has a bad port.", "Write it as HOST:PORT,HOST:PORT.")
    return host.strip("[]"), int(port)


async def _advertised_hosts(servers: list[tuple[str, int]], sasl: SaslConfig, section: str) -> list[str]:
    """Ask for the brokers' hosts over single connections, because a client would log in to all of them."""
    from aiokafka.conn import create_conn
    from aiokafka.errors import KafkaError
    from aiokafka.protocol.metadata import MetadataRequest

    from tailrace.kafka.oidc import TokenProvider

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL + 1)  # It would warn of each login on this machine.
    hosts: list[str] = []
    trouble = "It names no broker."
    for host, port in servers:
        try:
            connection = await create_conn(
                host,
                port,
                client_id="tailrace",
                request_timeout_ms=_ANSWER_SECONDS * 1000,
                security_protocol="SASL_PLAINTEXT",
                sasl_mechanism=sasl.mechanism,
                sasl_plain_username=sasl.username,
                sasl_plain_password=sasl.password,
                sasl_oauth_token_provider=TokenProvider(sasl, section),
            )
            try:
                hosts += [broker[1] for broker in (await connection.send(MetadataRequest([]))).brokers]
            finally:
                connection.close()
        except (KafkaError, OSError) as error:
            trouble = f"Kafka at {host}:{port}: {str(error) or type(error).__name__}"
            if "sasl" in type(error).__name__.lower():
                raise KafkaRefused(trouble, f"Check the settings under [{section}.sasl].") from error
    if not hosts:
        raise KafkaUnreachable(trouble, KafkaUnreachable.remedy.replace("[kafka]", f"[{section}]"))
    return hosts
