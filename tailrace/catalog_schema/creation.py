"""Making the tables of a new catalog."""

import sqlalchemy as sa

from tailrace.catalog_schema import accounts, contents, pipelines  # noqa: F401 - each adds its tables to the schema


def create_schema(connection: sa.Connection) -> None:
    contents.SCHEMA.create_all(connection)
