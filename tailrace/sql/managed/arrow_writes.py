"""Writing a program's Arrow data to a managed table, as one commit and in bounded memory."""

import re
from collections.abc import Iterator

import pyarrow as pa

from tailrace.errors import NotFound, SqlError, UsageError
from tailrace.sql.engine.context import Access, Context
from tailrace.sql.engine.result_parts import in_parts
from tailrace.sql.managed.inserts import add_rows
from tailrace.sql.managed.loads import Load
from tailrace.sql.managed.plans import Insertion
from tailrace.sql.managed.replacements import replace_or_create
from tailrace.sql.managed.tables import TableDefinition, create_table_with_load
from tailrace.sql.syntax.names import TableName

_PANDAS_ROW_NUMBERS = re.compile(r"__index_level_\d+__")
"""pandas adds such a column to a frame whose rows were filtered or sorted."""


def write_rows(context: Context, name: TableName, rows: pa.RecordBatchReader, *, overwrites: bool) -> int:
    """Match columns by name, as INSERT … BY NAME does, and make a table that is missing. Return the number of rows."""
    try:
        context.find_table(name, Access.WRITE)
    except NotFound:
        return create_with_rows(context, TableDefinition(name), rows)
    with Load.into(context, name) as load:
        if overwrites:
            load.replace_table()
        count = add_rows(load, _parts(rows), Insertion((), by_name=True))
        load.commit("WRITE", f"{'Replaced all rows with' if overwrites else 'Inserted'} {count:,}")
    return count


def create_with_rows(context: Context, definition: TableDefinition, rows: pa.RecordBatchReader) -> int:
    is_spent = False

    def fill(load: Load) -> int:
        nonlocal is_spent
        if is_spent:  # The rows can be read only once, so a second attempt would empty the table.
            raise SqlError("Another writer changed the table meanwhile, so nothing was written.", "Send it again.")
        is_spent = True
        count = add_rows(load, _parts(rows), Insertion((), by_name=True))
        load.commit("CREATE TABLE AS SELECT", f"Created the table with {count:,} rows")
        return count

    def create() -> int:
        with create_table_with_load(context, definition) as load:
            return 0 if load is None else fill(load)

    return replace_or_create(context, definition, fill, create) if definition.or_replace else create()


def _parts(rows: pa.RecordBatchReader) -> Iterator[pa.Table]:
    kept = [place for place, name in enumerate(rows.schema.names) if not _PANDAS_ROW_NUMBERS.fullmatch(name)]
    if not kept:
        raise UsageError("The data has no columns.", "Pass a table that has at least one.")
    return (part.select(kept) for part in in_parts(rows))
