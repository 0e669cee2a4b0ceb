"""Making a topic as durable as the cluster allows, and letting it take large messages."""

import contextlib
from collections.abc import Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

_SAFE_REPLICAS = 3
_SAFE_IN_SYNC = 2
"""With three replicas, every acknowledged write is on two brokers, and one broker may be down."""
_CLUSTERS_CHOICE = -1
_MESSAGE_BYTES = "max.message.bytes"
_AGAINST_POLICY = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)


class TopicAdmin:
    """Its calls raise KafkaException. Of `message_limits`, the first that the cluster allows is taken."""

    def __init__(self, admin: AdminClient, timeout: float) -> None:
        self._admin = admin
        self._timeout = timeout

    def create(
        self,
        name: str,
        partitions: int | None,
        replicas: int | None,
        options: Mapping[str, str],
        message_limits: Sequence[int],
    ) -> None:
        """Without `replicas`, three or the cluster's default if that is more. A smaller cluster gets what it can hold.

        Asking is the only way to learn that: metadata leaves out the brokers that are down just now.
        """
        default_replicas, default_in_sync = self._cluster_defaults()
        counts = [replicas] if replicas else [max(default_replicas, _SAFE_REPLICAS), 2, _CLUSTERS_CHOICE]
        for count in counts:
            in_sync = count >= _SAFE_REPLICAS and default_in_sync < _SAFE_IN_SYNC
            durability = {"min.insync.replicas": str(_SAFE_IN_SYNC)} if in_sync else {}
            try:
                self._create(name, partitions or _CLUSTERS_CHOICE, count, {**options, **durability}, message_limits)
                return
            except KafkaException as failure:
                code = failure.args[0].code()
                if code == KafkaError.TOPIC_ALREADY_EXISTS:
                    return
                if count == counts[-1] or code not in (KafkaError.INVALID_REPLICATION_FACTOR, *_AGAINST_POLICY):
                    raise

    def raise_message_limit(self, name: str, message_limits: Sequence[int]) -> int | None:
        """Raise the limit, and return the new one if any.

        A limit set on the topic stays, as does one we may not alter.
        """
        with contextlib.suppress(KafkaException):
            current = self._settings(ConfigResource(ResourceType.TOPIC, name))[_MESSAGE_BYTES]
            if ConfigSource(current.source) is ConfigSource.DYNAMIC_TOPIC_CONFIG:
                return None
            for limit in (limit for limit in message_limits if limit > int(current.value or 0)):
                change = ConfigEntry(_MESSAGE_BYTES, str(limit), incremental_operation=AlterConfigOpType.SET)
                topic = ConfigResource(ResourceType.TOPIC, name, incremental_configs=[change])
                with contextlib.suppress(KafkaException):
                    self._admin.incremental_alter_configs([topic], request_timeout=self._timeout)[topic].result()
                    return limit
        return None

    def delete_records(self, name: str, before: int) -> None:
        """Delete the records before an offset, in a topic of one partition."""
        answers = self._admin.delete_records([TopicPartition(name, 0, before)], request_timeout=self._timeout)
        for answer in answers.values():
            answer.result()

    def _create(
        self, name: str, partitions: int, replicas: int, options: Mapping[str, str], message_limits: Sequence[int]
    ) -> None:
        for size in [*({_MESSAGE_BYTES: str(limit)} for limit in message_limits), {}]:
            topic = NewTopic(name, partitions, replicas, config={**options, **size})
            try:
                self._admin.create_topics([topic], request_timeout=self._timeout)[name].result()
                return
            except KafkaException as failure:
                if not size or failure.args[0].code() not in _AGAINST_POLICY:
                    raise

    def _cluster_defaults(self) -> tuple[int, int]:
        """Return the default replicas and in-sync minimum.

        Kafka's own defaults stand in if this user may not see them.
        """
        with contextlib.suppress(KafkaException, LookupError):
            broker = self._admin.describe_cluster(request_timeout=self._timeout).result().nodes[0]
            settings = self._settings(ConfigResource(ResourceType.BROKER, str(broker.id)))
            replicas = settings["default.replication.factor"].value
            in_sync = settings["min.insync.replicas"].value
            return int(replicas or 1), int(in_sync or 1)
        return 1, 1

    def _settings(self, resource: ConfigResource) -> dict[str, ConfigEntry]:
        answers = self._admin.describe_configs([resource], request_timeout=self._timeout)
        return dict(answers[resource].result())
