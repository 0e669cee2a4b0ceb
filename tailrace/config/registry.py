"""Every kind of sink and source. A new one is one line here; docs/internals/extending.md shows the rest.

Classes are named as "module:class", so that a process imports only those that its config uses.
"""

from typing import NamedTuple


class SourceKind(NamedTuple):
    """A section chooses it either by the scheme of its `url`, or by `type = "NAME"`."""

    connector: str
    """A class that is called with `SourceSettings`, and implements `Source`."""
    schemes: tuple[str, ...] = ()
    """For a source with a `url`. The kind's own name is accepted as a scheme too."""
    config: str | None = None
    """For a source with a `type`: the subclass of `SourceConfig` that describes its section."""


# By the section's `type`, the class that describes the section. For a sink of events it is a `SinkConfig`.
SINKS = {
    "file": "tailrace_sinks.feed.file_config:FileSinkConfig",
    "kafka": "tailrace_sinks.feed.kafka_config:KafkaSinkConfig",
    "postgres": "tailrace_sinks.feed.postgres.config:PostgresSinkConfig",
    "webhook": "tailrace_sinks.feed.webhook_config:WebhookSinkConfig",
}

SOURCES = {
    "mysql": SourceKind("tailrace_connectors.mysql.source:MySQLSource", schemes=("mysql", "mariadb")),
    "postgres": SourceKind("tailrace_connectors.postgres.source:PostgresSource", schemes=("postgresql",)),
    "debezium": SourceKind(
        "tailrace_connectors.debezium.source:DebeziumSource", config="tailrace.config.sources:DebeziumSourceConfig"
    ),
}

SOURCE_ROWS = "tailrace_pipeline.capture.source_rows:ConnectorRows"
"""The class through which ERASE asks a source of any of these kinds for its rows."""


def source_kind_of(scheme: str) -> str | None:
    """The name in `SOURCES` of the kind that takes URLs of this scheme."""
    return next((name for name, kind in SOURCES.items() if kind.schemes and scheme in (name, *kind.schemes)), None)
