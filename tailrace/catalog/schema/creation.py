"""Making the tables of a new catalog, and those that an older one lacks."""

import sqlalchemy as sa

from tailrace.catalog.schema import accounts, contents, notices, pipelines, sinks  # noqa: F401 - each adds to the schema


def create_schema(connection: sa.Connection) -> None:
    contents.SCHEMA.create_all(connection)


def extend_schema(connection: sa.Connection) -> None:
    """Add the tables, columns and indexes that are missing. A column that is added this way must allow NULL."""
    create_schema(connection)
    for table in contents.SCHEMA.sorted_tables:
        present = {column["name"] for column in sa.inspect(connection).get_columns(table.name)}
        for column in table.columns:
            if column.name not in present:
                definition = sa.schema.CreateColumn(column).compile(connection)
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {definition}")
        for index in table.indexes:
            connection.execute(sa.schema.CreateIndex(index, if_not_exists=True))
