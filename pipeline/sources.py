"""The connector for each kind of source. A new kind is one more line here."""

from importlib import import_module

from connectors.source import Source, SourceSettings
from tailrace.config import Config

# By name, so that a command imports only the drivers it needs.
_CONNECTORS = {
    "mysql": ("connectors.mysql.source", "MySQLSource"),
    "postgres": ("connectors.postgres.source", "PostgresSource"),
}


def open_source(config: Config, name: str, warehouse_id: str | None) -> Source:
    options = config.sources[name]
    module, class_name = _CONNECTORS[options.kind]
    source: Source = getattr(import_module(module), class_name)(
        SourceSettings(name, options.url, options.selects, warehouse_id)
    )
    return source
