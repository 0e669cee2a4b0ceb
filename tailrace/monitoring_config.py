"""The `[monitoring]` section."""

from tailrace.config_values import Section


class MonitoringConfig(Section):
    listen: str | None = None
