"""The Faust app of the process role, which hands each record to the buffer of its topic."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from typing import Any

import faust

from tailrace.config.kafka import KafkaCluster
from tailrace.errors import ConfigError
from tailrace.kafka.oidc import TokenProvider
from tailrace.kafka.plain_login import require_private_login
from tailrace_pipeline.transport.kafka.applier import Record
from tailrace_pipeline.transport.kafka.faust_internals import BareApp, FaustTransport
from tailrace_pipeline.transport.kafka.partition_buffer import PartitionBuffer

SESSION_SECONDS = 6.0
"""This is the shortest session that brokers allow by default. A dead processor's sources move after this long."""


class ProcessApp(BareApp):
    """The app must be created inside the event loop that runs it."""

    def __init__(
        self, cluster: KafkaCluster, group: str, topics: list[str], buffers: Mapping[str, PartitionBuffer]
    ) -> None:
        super().__init__(
            group,
            loop=asyncio.get_running_loop(),
            broker=[f"kafka://{server.strip().split('://')[-1]}" for server in cluster.bootstrap_servers.split(",")],
            broker_credentials=credentials(cluster),
            broker_client_id="tailrace",
            broker_session_timeout=SESSION_SECONDS,
            broker_heartbeat_interval=1.0,
            # This must exceed the rebalance timeout, because joining the group may take that long.
            broker_request_timeout=70.0,
            broker_check_crcs=False,  # Decrypting a frame already detects any damage.
            broker_max_poll_records=256,
            consumer_max_fetch_size=8 * 2**20,
            consumer_auto_offset_reset="earliest",
            # This is how the group learns that a topic was deleted and created again.
            consumer_metadata_max_age_ms=5000,
            stream_buffer_maxsize=16,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            table_standby_replicas=0,  # Selects round-robin assignment, which spreads one-partition topics.
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.transport = FaustTransport(self.conf.broker_consumer, self)
        self.buffers = buffers

        async def route(stream: Any) -> None:
            events: AsyncIterator[Any] = stream.events()
            async for event in events:
                if buffer := buffers.get(event.message.topic):
                    buffer.put(Record(event.message.offset, event.message.value or b""))

        self.agent(self.topic(*topics, key_serializer="raw", value_serializer="raw", acks=False), name="route")(route)

    def commit_offset(self, topic: str, offset: int) -> Future[bool]:
        outcome: Future[bool] = self.consumer.thread.commit_offset(topic, offset)
        return outcome


def credentials(cluster: KafkaCluster) -> Any:
    require_private_login(cluster, "kafka")
    context = None
    if tls := cluster.tls:
        try:
            context = ssl.create_default_context(cafile=tls.ca_file)
            if tls.certificate_file:
                context.load_cert_chain(tls.certificate_file, tls.key_file, password="")
        except OSError as error:
            raise ConfigError(f"Cannot use the files under [kafka.tls]: {error.strerror}.") from None
    if sasl := cluster.sasl:
        if sasl.is_oidc:
            return faust.OAuthCredentials(oauth_cb=TokenProvider(sasl, "kafka"), ssl_context=context)
        login = {"username": sasl.username, "password": sasl.password, "mechanism": sasl.mechanism}
        return faust.SASLCredentials(**login, ssl_context=context)
    return faust.SSLCredentials(context) if context else None
