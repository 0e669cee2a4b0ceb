"""Turning the filter that DuckDB hands to a scan back into SQL, for the query of a view that runs apart.

The SQL only compares columns with constants, so it can tell nothing about the rows that the view leaves out. It keeps
at least the rows that the filter keeps: a part that is not understood is left to the scan, which filters once more.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.sql.engine.describe import type_name
from tailrace.sql.syntax.names import string_literal
from tailrace.sql.syntax.tokens import quoted

_STEP = re.compile(r"^(\w+): '(.*)'$", re.MULTILINE)
_COMPARISONS = {
    "equal": "=",
    "not_equal": "<>",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_COMPARABLE = re.compile(r"BOOLEAN|(TINY|SMALL|BIG)?INT|DECIMAL\(.*\)|STRING|DATE|TIMESTAMP(TZ)?")


@dataclass(frozen=True)
class _Call:
    function: str
    arguments: list[Any]
    """Each is a call, a column's name, a constant, or None before a struct's field. Any options come last."""


def as_sql(condition: pc.Expression | None, schema: pa.Schema) -> str:
    """Arrow shows an expression's parts only in its serialized form: a table of constants, with steps as metadata."""
    if condition is None or any("\n" in name for name in _names_in(schema)):
        return "TRUE"
    _, (serialized,) = condition.__reduce__()
    constants = pa.ipc.open_file(serialized).read_all()
    # The steps repeat their keys, which `schema.metadata` would merge.
    steps = _STEP.findall(constants.schema.to_string(truncate_metadata=False).partition("-- schema metadata --")[2])
    return _sql(_read(iter(steps), constants)[0], schema)


def _names_in(fields: pa.Schema | pa.StructType) -> Iterator[str]:
    for field in fields:
        yield field.name
        yield from _names_in(field.type) if pa.types.is_struct(field.type) else ()


def _read(steps: Iterator[tuple[str, str]], constants: pa.Table) -> list[Any]:
    """Read the nodes up to the end of the present call."""
    nodes: list[Any] = []
    for key, value in steps:
        match key:
            case "call":
                nodes.append(_Call(value, _read(steps, constants)))
            case "field_ref":
                nodes.append(value)
            case "literal" | "options":
                nodes.append(constants.column(int(value))[0])
            case "end":
                break
            case _:
                nodes.append(None)
    return nodes


def _sql(node: Any, schema: pa.Schema) -> str:
    match node:
        case _Call("and_kleene" | "or_kleene" as function, [left, right]):
            return f"({_sql(left, schema)} {'AND' if function == 'and_kleene' else 'OR'} {_sql(right, schema)})"
        case _Call("is_valid", [str(name)]):
            return f"{quoted(name)} IS NOT NULL"
        case _Call("is_null", [str(name), options]) if not options["nan_is_null"].as_py():
            return f"{quoted(name)} IS NULL"
        case _Call("if_else", [_, _Call("is_in", [str(name), options]), pa.Scalar(is_valid=False)]):
            return _compared(schema.field(name), "IN", options["value_set"].values)
        case _Call(function, [str(name), pa.Scalar() as constant]) if function in _COMPARISONS:
            return _compared(schema.field(name), _COMPARISONS[function], pa.repeat(constant, 1))
    return "TRUE"


def _compared(column: pa.Field, operator: str, values: pa.Array) -> str:
    kind = type_name(column.type)
    if values.type != column.type or not _COMPARABLE.fullmatch(kind):
        return "TRUE"
    texts = values.cast(pa.string()).to_pylist()
    # Arrow cannot spell every date as DuckDB reads it, and DuckDB takes a NUL for the end of the query.
    usable = r"(?!0000)\d{4}-.*" if pa.types.is_temporal(column.type) else r"[^\0]*"
    if not texts or not all(text is not None and re.fullmatch(usable, text) for text in texts):
        return "TRUE"
    constants = ", ".join(f"CAST({string_literal(text)} AS {kind})" for text in texts)
    # The query may know the column as an ENUM or a UUID. Otherwise DuckDB drops the cast.
    operand = f"TRY_CAST({quoted(column.name)} AS {kind})"
    # The filter compares bytes. By a collation of the view's own, it would lose rows.
    return f"{operand}{' COLLATE C' if kind == 'STRING' else ''} {operator} ({constants})"
