"""The `[upkeep]` section."""

from tailrace.config_values import Section


class UpkeepConfig(Section):
    enabled: bool = True
