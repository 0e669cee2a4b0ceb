"""CREATE [OR REPLACE] TABLE, empty, from a query or from files."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from tailrace.base.phrases import Phrase
from tailrace.sql.engine.context import Context, Statement, confirmation
from tailrace.sql.managed.loads import Load
from tailrace.sql.managed.plans import Expression
from tailrace.sql.managed.replacements import replace_or_create
from tailrace.sql.managed.tables import TableDefinition, create_table, create_table_with_load
from tailrace.sql.statements.clauses import read_query
from tailrace.sql.statements.definitions import read_definition
from tailrace.sql.statements.imports import CreateTableFrom, read_source
from tailrace.sql.syntax.tokens import TokenCursor


@dataclass(frozen=True)
class CreateTable:
    definition: TableDefinition
    query: Expression

    def run(self, context: Context) -> pa.Table:
        if self.definition.or_replace:
            return replace_or_create(context, self.definition, self._fill, partial(self._create, context))
        return self._create(context)

    def _create(self, context: Context) -> pa.Table:
        name = self.definition.name.table
        if self.query:
            with create_table_with_load(context, self.definition) as load:
                if load is not None:
                    return self._fill(load)
        elif create_table(context, self.definition):
            return confirmation(Phrase("Created table %(name)s.", name=name))
        return confirmation(Phrase("The table %(name)s already exists.", name=name))

    def _fill(self, load: Load) -> pa.Table:
        if self.query:
            from tailrace.sql.managed.inserts import fill_new_table

            return fill_new_table(load, self.query)
        self.definition.require_partition_columns()
        load.commit("CREATE TABLE", "Replaced the table")
        return confirmation(f"Replaced table {load.target.entry.name}.")


def parse(cursor: TokenCursor) -> Statement | None:
    if not ((or_replace := cursor.accept("CREATE", "OR", "REPLACE", "TABLE")) or cursor.accept("CREATE", "TABLE")):
        return None
    definition = read_definition(cursor, or_replace=or_replace)
    if cursor.accept("FROM"):
        return CreateTableFrom(definition, read_source(cursor))
    return CreateTable(definition, read_query(cursor) if cursor.accept("AS") else ())
