"""The settings of the sinks that write JSON events."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import model_validator

from tailrace_sinks.feed.debezium.options import DebeziumOptions
from tailrace_sinks.feed.sink import SinkConfig

if TYPE_CHECKING:
    from tailrace_sinks.feed.event_format import EventFormat


class JsonSinkConfig(DebeziumOptions, SinkConfig):
    format: Literal["tailrace", "debezium"] = "tailrace"
    changes: Literal["net", "all"] = "net"

    @property
    def publishes_history(self) -> bool:
        return self.changes == "all"

    @model_validator(mode="after")
    def _has_no_unused_option(self) -> Self:
        if self.format != "debezium" and (unused := sorted(self.model_fields_set & set(DebeziumOptions.model_fields))):
            raise ValueError(f'has {unused[0]}, which needs format = "debezium"')
        return self

    def event_format(self) -> "EventFormat":
        from tailrace_sinks.feed.debezium.envelope import DebeziumFormat
        from tailrace_sinks.feed.event_format import EventFormat

        return DebeziumFormat(self) if self.format == "debezium" else EventFormat()
