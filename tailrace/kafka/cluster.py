"""What every user of confluent-kafka shares: settings, errors with remedies, and making topics."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tailrace.base import liveness
from tailrace.base.retries import retrying
from tailrace.base.timers import Deadline
from tailrace.config.kafka import KafkaCluster
from tailrace.errors import ConfigError, KafkaFenced, KafkaRefused, KafkaUnreachable, TailraceError
from tailrace.kafka.plain_login import require_private_login
from tailrace.kafka.topics import TopicAdmin

REQUEST_SECONDS = 15.0
_LOGIN_ERRORS = {KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED, KafkaError._SSL}
_NO_TOKEN = "Failed to acquire SASL OAUTHBEARER token"
_FENCED_ERRORS = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED}
_REFUSALS = (
    "AUTHORIZATION",
    "INVALID_CONFIG",
    "INVALID_ARG",
    "INVALID_REPLICA",
    "POLICY",
    "TOO_LARGE",
    "TOPIC_EXCEPTION",
)
_PRODUCER_SETTINGS = {
    "acks": "all",
    # A partition that does not know a producer yet takes its second batch after refusing the first (KAFKA-15591), and
    # librdkafka then counts both as delivered. The transaction would commit without the first.
    "max.in.flight": 1,
    "allow.auto.create.topics": False,  # A stock broker would make a deleted topic again, with one replica.
    "topic.metadata.propagation.max.ms": 3000,  # A topic that stays unknown for this long was deleted.
    "reconnect.backoff.max.ms": 1000,
}


class Cluster:
    """Make each client with `settings` or `producer`, and use it inside `reporting`."""

    def __init__(self, config: KafkaCluster, section: str = "kafka") -> None:
        """`section` is where the config has these settings."""
        self.config = config
        self._section = section
        self._login_error: KafkaError | None = None

    def settings(self, own: Mapping[str, Any]) -> dict[str, Any]:
        for key, path in self.config.tls or ():
            if path and not os.access(path, os.R_OK):
                raise ConfigError(f"Cannot read {path}.", f"Correct {key} under [{self._section}.tls].")
        require_private_login(self.config, self._section)
        hooks = {"error_cb": self._note_error, "logger": logging.getLogger(__name__), "log_level": 0}
        return {**self.config.client_settings(), "client.id": "tailrace", **hooks, **own}

    def producer(self, own: Mapping[str, Any]) -> Producer:
        return Producer(self.settings({**_PRODUCER_SETTINGS, **own}))

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            with liveness.waiting(2 * REQUEST_SECONDS):  # The longest timeout that any call is given.
                yield
        except KafkaException as failure:
            raise self.explained(failure.args[0]) from failure

    def explained(self, error: KafkaError) -> TailraceError:
        # A call that could not log in only times out; the reason came through the callback.
        error = self._login_error or error
        self._login_error = None
        cause = f"Kafka at {self.config.bootstrap_servers}: {error.str()}"
        if error.code() in _FENCED_ERRORS:
            return KafkaFenced(cause)
        if any(word in error.name() for word in _REFUSALS):
            return KafkaRefused(cause)
        if problem := self._token_problem(error):
            return problem
        if error.code() in _LOGIN_ERRORS:
            return KafkaRefused(cause, f"Check the settings under [{self._section}.tls] and [{self._section}.sasl].")
        return KafkaUnreachable(cause, KafkaUnreachable.remedy.replace("[kafka]", f"[{self._section}]"))

    def partition_counts(self) -> dict[str, int]:
        """Return the number of partitions of every topic that this user may see."""
        deadline = Deadline(REQUEST_SECONDS)
        # The timeouts grow, so that a refused login is reported without waiting out the whole time.
        timeouts = (min(2**number, deadline.remaining) for number in itertools.count())

        def ask() -> dict[str, int]:
            topics = admin.list_topics(timeout=next(timeouts)).topics
            return {name: len(topic.partitions) for name, topic in topics.items()}

        def may_pass(error: BaseException) -> bool:
            admin.poll(0)  # Runs the callback that notes a refused login.
            return isinstance(error, KafkaException) and not self._login_error and deadline.remaining >= 1

        with self.reporting():
            admin = AdminClient(self.settings({}))
            return retrying(may_pass)(ask)

    def ensure_topic(
        self, name: str, partitions: int | None, options: Mapping[str, str], message_limits: Sequence[int] = ()
    ) -> None:
        """An existing topic is left as it is. Without `partitions`, the cluster's default applies."""
        if name not in self.partition_counts():
            with self.reporting():
                self.topic_admin().create(name, partitions, self.config.replication_factor, options, message_limits)

    def topic_admin(self) -> TopicAdmin:
        return TopicAdmin(AdminClient(self.settings({})), REQUEST_SECONDS)

    def _token_problem(self, error: KafkaError) -> TailraceError | None:
        """Ask the OIDC provider ourselves. librdkafka reports its outage as a refused login, or as a silent broker."""
        sasl = self.config.sasl
        if not (sasl and sasl.is_oidc):
            return None
        from tailrace.kafka.oidc import fetch_token

        try:
            fetch_token(sasl, self._section)
        except TailraceError as problem:
            return problem
        if _NO_TOKEN not in error.str():
            return None
        return KafkaUnreachable(
            "The token endpoint gave Kafka's client no token that it can use.",
            "If this lasts, check that the provider issues JWTs with the claims sub and exp.",
        )

    def _note_error(self, error: KafkaError) -> None:
        if error.code() in _LOGIN_ERRORS:
            self._login_error = error
