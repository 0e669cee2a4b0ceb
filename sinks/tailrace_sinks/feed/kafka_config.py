"""The section of a Kafka sink. It is apart from the sink so that loading a config does not import Kafka's client."""

import re
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from tailrace.config.kafka import KafkaCluster, KafkaConfig, SaslConfig, TlsConfig
from tailrace_sinks.feed.format_config import JsonSinkConfig
from tailrace_sinks.feed.outbox.options import DEFAULT_TOPIC, ROUTE, Outbox
from tailrace_sinks.feed.sink import Sink, SinkContext

if TYPE_CHECKING:
    from tailrace.kafka.cluster import Cluster


def _topic_template(template: str) -> str:
    if not re.fullmatch(r"([A-Za-z0-9._-]|\{database\}|\{table\}|\{aggregatetype\}){1,200}", template) or template in (
        ".",
        "..",
    ):
        raise ValueError("must be made of up to 200 letters, digits, . _ -, {database} and {table}")
    return template


class KafkaSinkConfig(JsonSinkConfig):
    topic: Annotated[str, AfterValidator(_topic_template)] = "changes.{database}.{table}"
    tombstones: bool | None = None
    outbox: Outbox = None
    partitions: int | None = Field(None, ge=1)
    """The number of partitions for topics that the sink creates. The default is the cluster's."""
    bootstrap_servers: str | None = None
    tls: TlsConfig | None = None
    sasl: SaslConfig | None = None
    replication_factor: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _logs_in_to_own_cluster(self) -> Self:
        if (self.tls or self.sasl) and not self.bootstrap_servers:
            raise ValueError("has tls or sasl but no bootstrap_servers; those of the shared cluster go under [kafka]")
        return self

    @model_validator(mode="after")
    def _fits_outbox(self) -> Self:
        if not self.outbox and ROUTE in self.topic:
            raise ValueError(f"has {ROUTE} in its topic, which needs outbox = true")
        if self.outbox and "changes" in self.model_fields_set and self.changes != "all":
            raise ValueError('has outbox, which needs changes = "all" to see a row that is deleted at once')
        if self.outbox and (self.format != "tailrace" or self.tombstones):
            raise ValueError(
                "has outbox, whose messages hold only the payload, and so can have no format or tombstones"
            )
        return self

    @property
    def publishes_history(self) -> bool:
        return self.outbox is not None or super().publishes_history

    @property
    def topic_template(self) -> str:
        return DEFAULT_TOPIC if self.outbox and "topic" not in self.model_fields_set else self.topic

    @property
    def has_tombstones(self) -> bool:
        return self.format == "debezium" if self.tombstones is None else self.tombstones

    def validate_with(self, kafka: KafkaConfig | None) -> None:
        self._cluster_settings(kafka)

    def open(self, context: SinkContext) -> Sink:
        from tailrace_sinks.feed.kafka import KafkaSink

        return KafkaSink(self, context)

    def check(self, context: SinkContext) -> None:
        self.cluster(context).partition_counts()

    def cluster(self, context: SinkContext) -> "Cluster":
        from tailrace.kafka.cluster import Cluster

        section = f"sinks.{context.name}" if self.bootstrap_servers else "kafka"
        return Cluster(self._cluster_settings(context.kafka), section)

    def _cluster_settings(self, shared: KafkaConfig | None) -> KafkaCluster:
        if self.bootstrap_servers:
            return KafkaCluster.model_construct(**{key: getattr(self, key) for key in KafkaCluster.model_fields})
        if shared is None:
            raise ValueError("needs bootstrap_servers, or a [kafka] section")
        return shared.model_copy(update={"replication_factor": self.replication_factor or shared.replication_factor})
