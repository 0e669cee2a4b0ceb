"""Asks the server for virtual columns as our own session sees them: computed from given inputs, or read by key."""

import json
import re
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pymysql.converters import escape_string

from tailrace.stream.messages import SourceTable
from tailrace_connectors.mysql.client.session import Session, quoted
from tailrace_connectors.mysql.rows.resultset import stream_rows
from tailrace_connectors.mysql.schema.column_types import ADDRESSES, CHARACTERS, INTEGER_BITS, LABELLED
from tailrace_connectors.mysql.schema.columns import Column
from tailrace_connectors.mysql.schema.definition import Definition
from tailrace_connectors.mysql.schema.tokens import NotUnderstood

ZERO_TIMESTAMP = "0000-00-00 00:00:00"
_QUERY_CHARACTERS = 2**18
_ORDER = quoted("tailrace: row")
_QUOTED = r"'(?:[^'\\]|\\.)*+'|`[^`]*+`"
_LINE = re.compile(rf"(?:{_QUOTED}|[^'`\n])++", re.DOTALL)
_EXPRESSION = re.compile(rf"(?:{_QUOTED}|[^'`])*? GENERATED ALWAYS AS (\((?:{_QUOTED}|[^'`])*?\)) VIRTUAL\b", re.DOTALL)
_KEYS_IN_A_QUERY = 500


class Formulas:
    """The query that computes a table's virtual columns from given inputs.

    A reader may not make a temporary table, so the inputs get their types from JSON_TABLE, and the results from casts.
    That is the server's own result only for the outputs in `reproducible`.
    """

    def __init__(self, session: Session, table: str, columns: list[Column], wanted: Collection[str]) -> None:
        self.outputs = [column for column in columns if column.name in wanted]
        if len(self.outputs) != len(wanted):
            raise NotUnderstood
        self.inputs_of: dict[str, set[str]] = {}
        """By output, the other columns that it reads, also through earlier outputs."""
        for output in self.outputs:
            read = (self.inputs_of.get(column.name, {column.name}) for column in output.reads(columns))
            self.inputs_of[output.name] = set().union(*read)
        self.inputs = [column for column in columns if any(column.name in each for each in self.inputs_of.values())]
        self.reproducible = {column.name for column in self.outputs if column.is_reproducible(columns)}
        self.columns = {column.name: column for column in columns}
        self._definition: str = session.rows(f"SHOW CREATE TABLE {session.quoted_table(table)}")[0][1]
        self._max_query_bytes = int(session.value("SELECT @@max_allowed_packet")) - 1024

    def compute(self, session: Session, inputs: Sequence[pa.Array], count: int) -> tuple[pa.Table, dict[str, int]]:
        """Return the outputs and their counts of adjusted values, for `count` rows of inputs from `as_text`."""
        rows = list(zip(*(values.to_pylist() for values in inputs), strict=True)) if inputs else [()] * count
        schema = _schema_of(self.outputs)
        batches = []
        adjusted: dict[str, int] = {}
        for document in _documents(rows):
            query = self._query(document)
            if len(query.encode()) > self._max_query_bytes:  # The server would hang up.
                raise NotUnderstood
            for batch, counts in stream_rows(session, query, schema):
                batches.append(batch)
                adjusted |= {name: adjusted.get(name, 0) + number for name, number in counts.items()}
        results = pa.Table.from_batches(batches, schema)
        if len(results) != count:
            raise NotUnderstood
        return results, adjusted

    def _query(self, document: str) -> str:
        given = [f"{_ORDER} FOR ORDINALITY"]
        typed = [_ORDER]
        for number, column in enumerate(self.inputs):
            declared, value = _passed_as(column)
            given.append(f"{quoted(column.name)} {declared} PATH '$[{number}]'")
            typed.append(f"{value} AS {quoted(column.name)}")
        rows = f"JSON_TABLE('{escape_string(document)}', '$[*]' COLUMNS ({', '.join(given)}))"
        query = f"SELECT {', '.join(typed)} FROM {rows} AS t"
        for column in self.outputs:  # Each may read those before it.
            value = _stored_as(column, self._expression(column))
            query = f"SELECT t.*, {value} AS {quoted(column.name)} FROM ({query}) AS t"
        return f"SELECT {', '.join(it.selected for it in self.outputs)} FROM ({query}) AS t ORDER BY {_ORDER}"

    def _expression(self, column: Column) -> str:
        """Take a column's expression from SHOW CREATE TABLE, since information_schema garbles text that is not
        ASCII."""
        for line in _LINE.findall(self._definition):
            if line.startswith(f"  {quoted(column.name)} ") and (match := _EXPRESSION.match(line)):
                return match[1]
        raise NotUnderstood


def as_text(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_binary(kind):
        return pa.array([None if value is None else value.hex() for value in values.to_pylist()], pa.string())
    if pa.types.is_timestamp(kind):
        values = values.cast(pa.timestamp("us"))
    elif pa.types.is_boolean(kind):
        values = values.cast(pa.int8())
    elif pa.types.is_floating(kind):
        values = values.cast(pa.float64())
    return pc.cast(values, pa.string())


def _schema_of(columns: Sequence[Column]) -> pa.Schema:
    return pa.schema([(column.name, column.arrow_type) for column in columns])


def _documents(rows: Sequence[tuple[str | None, ...]]) -> Iterator[str]:
    """Yield the rows as JSON arrays, each short enough for one query."""
    start = 0
    size = 0
    for number, row in enumerate(rows, 1):
        size += 3 + sum(len(value or "") + 5 for value in row)
        if size >= _QUERY_CHARACTERS or number == len(rows):
            yield json.dumps(rows[start:number], ensure_ascii=False, separators=(",", ":"))
            start = number
            size = 0


def _passed_as(column: Column) -> tuple[str, str]:
    """Return the input's type in JSON_TABLE, and the expression that converts it to the column's own type."""
    name = quoted(column.name)
    if column.arrow_type == pa.binary():
        return "LONGTEXT CHARACTER SET ascii", f"UNHEX({name})"
    if column.base == "json":
        return "LONGTEXT CHARACTER SET utf8mb4", f"CAST({name} AS JSON)"
    if column.base in ("bit", "year"):
        return "BIGINT UNSIGNED", name
    if column.base in ADDRESSES:
        return "VARCHAR(64)", f"CAST({name} AS {column.base})"
    if column.collation:
        declared = f"{column.base}({column.type.size})" if column.base in ("char", "varchar") else "LONGTEXT"
        return f"{declared} CHARACTER SET {column.charset} COLLATE {column.collation}", name
    return column.declared, name


def _stored_as(column: Column, value: str) -> str:
    kind = column.type
    if kind.base in (*INTEGER_BITS, "bit", "year"):
        return f"CAST(ROUND({value}) AS {'UNSIGNED' if kind.unsigned or kind.base == 'bit' else 'SIGNED'})"
    if kind.base in (*CHARACTERS, *LABELLED):
        length = f"({kind.size})" if kind.base in ("char", "varchar") else ""
        if kind.charset == "binary":
            return f"CAST({value} AS BINARY{length if kind.base == 'char' else ''})"
        text = f"CAST({value} AS CHAR{length} CHARACTER SET {column.charset}) COLLATE {column.collation}"
        return f"RTRIM({text})" if kind.base == "char" else text
    match kind.base:
        case "decimal":
            return f"CAST({value} AS DECIMAL({kind.size}, {kind.scale}))"
        case "float" | "double":
            rounded = f"ROUND({value}, {kind.scale})" if kind.size else value
            return f"CAST({rounded} AS {kind.base})"
        case "datetime" | "timestamp":
            return f"CAST({value} AS DATETIME({kind.size}))"
        case "time":
            return f"CAST({value} AS TIME({kind.size}))"
        case "date" | "json":
            return f"CAST({value} AS {kind.base})"
    return value


def current_rows(session: Session, table: SourceTable, columns: Sequence[Column], keys: pa.RecordBatch) -> pa.Table:
    """Read each key's current row, in order, with NULLs where there is none. The columns must include the key's."""
    wanted = as_tuples(keys)
    distinct = list(dict.fromkeys(wanted))
    schema = _schema_of(columns)
    # Another index could hold a virtual column as its writer computed it.
    select = (
        f"SELECT {', '.join(column.selected for column in columns)} FROM {session.quoted_table(table.name)}"
        f" FORCE INDEX ({quoted(Definition.of(table).key_index)}) WHERE ({', '.join(map(quoted, table.key))}) IN "
    )
    kinds = keys.schema.types
    batches = []
    for start in range(0, len(distinct), _KEYS_IN_A_QUERY):
        listed = (f"({', '.join(map(_literal, key, kinds))})" for key in distinct[start : start + _KEYS_IN_A_QUERY])
        batches += [batch for batch, _ in stream_rows(session, f"{select}({', '.join(listed)})", schema)]
    found = [key for batch in batches for key in as_tuples(batch.select(list(table.key)))]
    places = {key: place for place, key in enumerate(found)}
    return pa.Table.from_batches(batches, schema).take(pa.array([places.get(key) for key in wanted], pa.int64()))


def as_tuples(keys: pa.RecordBatch) -> list[tuple[str | None, ...]]:
    return list(zip(*(as_text(values).to_pylist() for values in keys.columns), strict=True))


def _literal(text: str | None, kind: pa.DataType) -> str:
    if text is None:
        return "NULL"
    if pa.types.is_binary(kind):
        return f"X'{text}'"
    return f"'{escape_string(text)}'" if pa.types.is_string(kind) or pa.types.is_temporal(kind) else text
