"""The clauses that define a table: its columns and their types, partitions, comment and properties."""

import pyarrow as pa

from tailrace.base.phrases import did_you_mean
from tailrace.delta.schema.types import nesting_of
from tailrace.errors import SqlError
from tailrace.imports.limits import COLUMNS, NESTING
from tailrace.sql.managed.columns import Column
from tailrace.sql.managed.tables import TableDefinition
from tailrace.sql.statements.clauses import read_if_not_exists
from tailrace.sql.syntax.names import read_table_name
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind

_SPELLINGS = {
    pa.bool_(): "BOOLEAN BOOL",
    pa.int8(): "TINYINT BYTE INT1",
    pa.int16(): "SMALLINT SHORT INT2",
    pa.int32(): "INT INTEGER INT4",
    pa.int64(): "BIGINT LONG INT8",
    pa.float32(): "FLOAT REAL FLOAT4",
    pa.float64(): "DOUBLE FLOAT8",
    pa.string(): "STRING TEXT VARCHAR CHAR",
    pa.binary(): "BINARY BLOB BYTEA VARBINARY",
    pa.date32(): "DATE",
    pa.timestamp("us"): "TIMESTAMP DATETIME TIMESTAMP_NTZ",
    pa.timestamp("us", "UTC"): "TIMESTAMPTZ TIMESTAMP_LTZ",
}
_TYPES = {name: kind for kind, names in _SPELLINGS.items() for name in names.split()}
_CONSTRAINTS = ("NOT", "PRIMARY", "UNIQUE", "CHECK", "DEFAULT", "REFERENCES", "GENERATED", "CONSTRAINT", "FOREIGN")


def read_definition(cursor: TokenCursor, *, or_replace: bool) -> TableDefinition:
    """Read what follows CREATE TABLE, up to any AS or FROM."""
    if_not_exists = read_if_not_exists(cursor, or_replace=or_replace)
    name = read_table_name(cursor)
    columns = read_columns(cursor) if cursor.sees("(") else None
    partition_by: list[str] = []
    properties: dict[str, str] = {}
    comment = None
    while True:
        if cursor.accept("PARTITIONED", "BY") or cursor.accept("PARTITION", "BY"):
            cursor.expect("(")
            while not partition_by or cursor.accept(","):
                partition_by.append(cursor.name("a column name"))
                if columns is not None and not (cursor.sees(",") or cursor.sees(")")):  # As Hive declares them.
                    columns.append(Column(partition_by[-1], read_type(cursor)))
            cursor.expect(")")
        elif cursor.accept("COMMENT"):
            cursor.accept("=")
            comment = cursor.take("a comment in single quotes", TokenKind.STRING)
        elif cursor.accept("TBLPROPERTIES"):
            properties |= read_properties(cursor)
        elif not cursor.accept("USING", "DELTA"):
            return TableDefinition(name, columns, partition_by, comment, properties, if_not_exists, or_replace)


def read_columns(cursor: TokenCursor) -> list[Column]:
    cursor.expect("(")
    columns = [read_column(cursor)]
    while cursor.accept(",") and not cursor.sees(")"):
        columns.append(read_column(cursor))
        _require_few(cursor, len(columns))
    cursor.expect(")")
    return columns


def read_column(cursor: TokenCursor) -> Column:
    if cursor.sees("PRIMARY", "KEY") or cursor.sees("FOREIGN", "KEY") or cursor.sees("UNIQUE", "("):
        raise _no_constraints()
    name = cursor.name("a column name")
    kind = read_type(cursor)
    cursor.accept("NULL")
    comment = cursor.take("a comment in single quotes", TokenKind.STRING) if cursor.accept("COMMENT") else None
    if any(map(cursor.sees, _CONSTRAINTS)):
        raise _no_constraints()
    return Column(name, kind, comment)


def read_type(cursor: TokenCursor, depth: int = 0) -> pa.DataType:
    """Read a type. `depth` counts the types around it."""
    _require_shallow(cursor, depth)
    kind = _read_plain_type(cursor, depth)
    while cursor.accept("[", "]"):
        kind = pa.list_(kind)
        _require_shallow(cursor, depth + nesting_of(kind))
    return kind


def read_properties(cursor: TokenCursor) -> dict[str, str]:
    def read_property() -> tuple[str, str]:
        name = read_property_name(cursor)
        cursor.accept("=")
        return name, cursor.value("the property's value")

    return dict(cursor.bracketed(read_property))


def read_property_name(cursor: TokenCursor) -> str:
    name = cursor.take("a property's name", TokenKind.STRING, TokenKind.WORD, TokenKind.QUOTED_NAME)
    while cursor.accept("."):
        name += "." + cursor.name("the rest of the property's name")
    return name


def _read_plain_type(cursor: TokenCursor, depth: int) -> pa.DataType:
    name = cursor.take("a type", TokenKind.WORD).upper()
    if name in ("ARRAY", "MAP", "STRUCT"):
        return _read_nested_type(cursor, name, depth + 1)
    if name in ("DECIMAL", "NUMERIC", "DEC"):
        return _read_decimal(cursor)
    if name not in _TYPES:
        remedy = "Use a type such as STRING, BIGINT, DECIMAL(12, 2), DOUBLE, BOOLEAN, DATE, TIMESTAMP or BINARY."
        raise SqlError(f"There is no column type {name}.", did_you_mean(name, [*_TYPES, "DECIMAL"], 0.75) or remedy)
    if name in ("VARCHAR", "CHAR", "VARBINARY", "TIMESTAMP", "DATETIME") and cursor.accept("("):
        cursor.whole_number("a length")
        cursor.expect(")")
    if name == "TIMESTAMP" and cursor.accept("WITH", "TIME", "ZONE"):
        return _TYPES["TIMESTAMPTZ"]
    _ = cursor.accept("WITHOUT", "TIME", "ZONE") or cursor.accept("PRECISION")
    return _TYPES[name]


def _read_decimal(cursor: TokenCursor) -> pa.DataType:
    if not cursor.accept("("):
        return pa.decimal128(18, 3)  # As in a query's casts.
    digits = cursor.whole_number("a number of digits")
    scale = cursor.whole_number("a number of decimal places") if cursor.accept(",") else 0
    cursor.expect(")")
    if not max(scale, 1) <= digits <= 38:
        raise SqlError(f"There is no DECIMAL({digits},{scale}).", "Give 1 to 38 digits, and no more places than that.")
    return pa.decimal128(digits, scale)


def _read_nested_type(cursor: TokenCursor, name: str, depth: int) -> pa.DataType:
    """Read a nested type in Spark's or DuckDB's syntax."""
    closing = ">" if cursor.accept("<") else ")"
    if closing == ")":
        cursor.expect("(")
    if name == "ARRAY":
        kind = pa.list_(read_type(cursor, depth))
    elif name == "MAP":
        key = read_type(cursor, depth)
        cursor.expect(",")
        kind = pa.map_(key, read_type(cursor, depth))
    else:
        fields: list[pa.Field] = []
        while not fields or cursor.accept(","):
            field = cursor.name("a field name")
            if any(other.name.lower() == field.lower() for other in fields):
                raise SqlError(f"The struct has more than one field {field}.", "Give each a name of its own.")
            cursor.accept(":")
            fields.append(pa.field(field, read_type(cursor, depth)))
            _require_few(cursor, len(fields))
        kind = pa.struct(fields)
    cursor.expect(closing)
    return kind


def _require_shallow(cursor: TokenCursor, depth: int) -> None:
    if depth > NESTING:
        raise cursor.error(f"The type is nested more than {NESTING} levels deep.", "Keep such values as JSON text.")


def _require_few(cursor: TokenCursor, count: int) -> None:
    if count > COLUMNS:
        raise cursor.error(f"There are more than {COLUMNS:,} columns or fields.", "Keep some of them in a MAP.")


def _no_constraints() -> SqlError:
    return SqlError(
        "NOT NULL, keys, checks and defaults are not supported: a load may lack any column, which then reads as NULL.",
        "Leave the constraint out. MERGE keeps a key unique.",
    )
