"""The `[console]` section."""

from tailrace.config_values import Section


class ConsoleConfig(Section):
    listen: str = "127.0.0.1:8080"
