"""Running statements against a warehouse. Every table that one names is found through `Session.find_table`."""

import weakref
from typing import TYPE_CHECKING, assert_never

import pyarrow as pa

from tailrace.catalog import TableEntry
from tailrace.errors import SqlError
from tailrace.sql import describe
from tailrace.sql.names import TableName
from tailrace.sql.statements import (
    DescribeColumns,
    DescribeDetail,
    DescribeHistory,
    Query,
    ShowDatabases,
    ShowTables,
    Statement,
    Use,
    parse_script,
)
from tailrace.warehouse import Warehouse

if TYPE_CHECKING:
    from tailrace.sql.engine import Engine


class Session:
    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._database: str | None = None
        self._engines: weakref.WeakSet[Engine] = weakref.WeakSet()

    def close(self) -> None:
        for engine in list(self._engines):
            engine.close()

    def find_table(self, name: TableName) -> TableEntry:
        return self._warehouse.catalog.find_table(name.database or self._database, name.table)

    def run(self, script: str) -> pa.RecordBatchReader:
        statements = parse_script(script)
        if not statements:
            raise SqlError("The script has no statement.", "Try SHOW TABLES.")
        for statement in statements[:-1]:
            for _ in self._execute(statement):  # To its end, so that its errors stop the script.
                pass
        return self._execute(statements[-1])

    def _execute(self, statement: Statement) -> pa.RecordBatchReader:
        warehouse, catalog = self._warehouse, self._warehouse.catalog
        match statement:
            case Query():
                return self._query(statement)
            case Use(database):
                self._database = catalog.find_database(database)
                result = pa.table({})
            case ShowDatabases():
                result = describe.databases(catalog.databases())
            case ShowTables(database, dropped):
                within = self._database if database is None else catalog.find_database(database)
                found = ((entry, warehouse.open_table(entry)) for entry in catalog.tables(within, dropped))
                result = describe.tables(found, dropped)
            case DescribeColumns(name):
                result = describe.columns(warehouse.open_table(self.find_table(name)))
            case DescribeDetail(name):
                entry = self.find_table(name)
                result = describe.detail(entry, warehouse.open_table(entry))
            case DescribeHistory(name, limit):
                result = describe.history(warehouse.open_table(self.find_table(name)), limit)
            case _:
                assert_never(statement)
        return result.to_reader()

    def _query(self, query: Query) -> pa.RecordBatchReader:
        # Here, so that only queries pay for loading DuckDB.
        from tailrace.sql.engine import Engine
        from tailrace.sql.query import run_query

        engine = Engine()
        self._engines.add(engine)
        try:
            return run_query(query.tokens, engine, self.find_table, self._warehouse.open_table)
        except BaseException:
            engine.close()
            raise
