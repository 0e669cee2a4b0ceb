"""An engine that finds the types of a query's parameters, and does not run it."""

import json
import uuid
from typing import Any

import pyarrow as pa

from tailrace.sql.engine.engine import Engine
from tailrace.sql.engine.scans import Scan

_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
_PARAMETER_TYPES = {
    **{f"{sign}{name}": pa.int64() for name in _INTEGERS for sign in ("", "U")},
    "BOOLEAN": pa.bool_(),
    "FLOAT": pa.float64(),
    "DOUBLE": pa.float64(),
    "BLOB": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time32("ms"),
    "TIMESTAMP": pa.timestamp("ms"),
    "TIMESTAMP WITH TIME ZONE": pa.timestamp("ms", "UTC"),
}
"""Arrow's JDBC driver cuts a number to the width that it is told, and writes milliseconds whatever the unit."""


class ParameterPlanner(Engine):
    """Its tables have no rows, because DuckDB shows no plan that reads Arrow data."""

    def types_in(self, text: str) -> dict[int, pa.DataType] | None:
        """Return the types of `$1` and so on, by number, or None unless the query settles all of them."""
        plan = json.loads(self._interruptibly(lambda: self._value("json_serialize_plan(?)", text)))
        types = {}
        waiting: list[Any] = [plan]
        while waiting:
            match node := waiting.pop():
                case {"expression_class": "BOUND_PARAMETER", "identifier": number, "return_type": kind}:
                    types[int(number)] = _arrow_type(kind)
                case dict():
                    waiting += node.values()
                case list():
                    waiting += node
        return None if plan["error"] else types

    def _rows_of(self, scan: Scan) -> str:
        if not scan.schema.names:
            return super()._rows_of(scan)
        name = f"tailrace_{uuid.uuid4().hex}"
        self._database.execute(f"CREATE TEMP TABLE {name} AS FROM {self.register(scan.schema.empty_table())}")
        return f"FROM temp.main.{name}"


def _arrow_type(kind: dict[str, Any]) -> pa.DataType:
    if kind["id"] == "DECIMAL":
        return pa.decimal128(38, kind["type_info"]["scale"])
    if kind["id"] == "LIST":
        return pa.list_(_arrow_type(kind["type_info"]["child_type"]))
    return _PARAMETER_TYPES.get(kind["id"], pa.string())
