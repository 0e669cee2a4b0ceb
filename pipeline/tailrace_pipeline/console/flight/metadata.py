"""Which metadata a command asks for."""

import pyarrow as pa

from tailrace.config.console import ConsoleConfig
from tailrace_pipeline.console.flight import listings, server_facts
from tailrace_pipeline.console.flight.messages import Message, name_of
from tailrace_pipeline.console.flight.statuses import misplaced
from tailrace_pipeline.console.jobs.scripts import require_short


def metadata_for(command: Message, config: ConsoleConfig) -> pa.Table | listings.Listing:
    """Return the answer if it is the same for every user, and otherwise the task that finds it."""

    def pattern(name: str) -> str | None:
        require_short(text := getattr(command, name))
        return text if command.HasField(name) else None

    match name_of(command):
        case "CommandGetSqlInfo":
            return server_facts.sql_info(list(command.info), config.query_timeout)
        case "CommandGetXdbcTypeInfo":
            return server_facts.type_info(command.data_type if command.HasField("data_type") else None)
        case "CommandGetCatalogs":
            return listings.CATALOGS.empty_table()
        case "CommandGetTableTypes":
            return listings.TABLE_TYPES
        case "CommandGetImportedKeys" | "CommandGetExportedKeys" | "CommandGetCrossReference":
            return listings.FOREIGN_KEYS.empty_table()
        case "CommandGetDbSchemas":
            return listings.Databases(command.catalog, pattern("db_schema_filter_pattern"))
        case "CommandGetTables":
            patterns = pattern("db_schema_filter_pattern"), pattern("table_name_filter_pattern")
            return listings.Tables(command.catalog, *patterns, list(command.table_types), command.include_schema)
        case "CommandGetPrimaryKeys":
            return listings.PrimaryKeys(command.catalog, command.db_schema, command.table)
    raise misplaced(name_of(command))
