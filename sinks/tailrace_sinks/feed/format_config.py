"""The settings of the sinks that write JSON events."""

from typing import TYPE_CHECKING

from tailrace_sinks.feed.sink import SinkConfig

if TYPE_CHECKING:
    from tailrace_sinks.feed.event_format import EventFormat


class JsonSinkConfig(SinkConfig):
    def event_format(self) -> "EventFormat":
        from tailrace_sinks.feed.event_format import EventFormat

        return EventFormat()
