"""A `[sinks.NAME]` section."""

from typing import Literal

from tailrace.config_values import Section


class SinkConfig(Section):
    type: Literal["kafka", "webhook", "file"]
    tables: tuple[str, ...]
