"""A copy against its table. The driver reads the one and Arrow the other, so none of the sink's code is trusted."""

import pyarrow as pa
from psycopg.sql import Identifier

from testbed.compare import assert_same_rows, bag, rows_of
from testbed.databases import Database

PASSWORD = "throwaway"


def writer_url(database: Database) -> str:
    """Return the url of a new role that has only what the guide asks for."""
    role = f"writer_{database.name}"
    database.execute(
        f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'",
        f"REVOKE ALL ON DATABASE {database.name} FROM PUBLIC",
        f"GRANT CONNECT, CREATE ON DATABASE {database.name} TO {role}",
    )
    return database.url.replace("//postgres@", f"//{role}:{PASSWORD}@")


def copied_tables(target: Database) -> list[str]:
    found = target.execute(
        "SELECT schemaname || '.' || tablename FROM pg_tables"
        " WHERE schemaname NOT IN ('pg_catalog', 'information_schema') AND NOT starts_with(schemaname, '_tailrace_')"
    )
    return sorted(name for (name,) in found)


def assert_copy_equals(table: pa.Table, target: Database, schema: str, name: str) -> None:
    """The order of the columns may differ, as Postgres adds a column only at the end."""
    with target.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        cursor = connection.cursor(binary=True).execute(f"TABLE {Identifier(schema, name).as_string()}")
        columns = [column.name for column in cursor.description]
        assert sorted(columns) == sorted(table.column_names), f"the copy of {name} has the columns {columns}"
        assert_same_rows(bag(rows_of(table.select(columns))), bag(cursor.fetchall()), f"the copy of {schema}.{name}")
