"""Bulk ingest: a client's rows become one commit of a managed table."""

from dataclasses import dataclass
from enum import IntEnum

import pyarrow as pa

from tailrace.sql.engine.context import Access, Context
from tailrace.sql.managed.arrow_writes import create_with_rows, write_rows
from tailrace.sql.managed.tables import TableDefinition
from tailrace.sql.syntax.names import TableName
from tailrace_pipeline.console.flight.statements import enter


class IfMissing(IntEnum):
    CREATE = 1
    FAIL = 2


class IfExists(IntEnum):
    FAIL = 1
    APPEND = 2
    REPLACE = 3


@dataclass(frozen=True)
class Ingest:
    name: TableName
    if_missing: IfMissing
    if_exists: IfExists
    database: str | None

    def run(self, context: Context, rows: pa.RecordBatchReader) -> int:
        enter(context, self.database)
        if self.if_missing is IfMissing.FAIL:
            context.find_table(self.name, Access.WRITE)
        if self.if_exists is IfExists.APPEND:
            count = write_rows(context, self.name, rows, overwrites=False)
        else:
            definition = TableDefinition(self.name, or_replace=self.if_exists is IfExists.REPLACE)
            count = create_with_rows(context, definition, rows)
        context.tidy_up()
        return count
