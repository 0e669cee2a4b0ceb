"""INSERT and CREATE TABLE AS: the rows of a query, as a load."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import ROUND_HALF_UP, Context, Decimal

import pyarrow as pa

from tailrace.delta.log.snapshot import Snapshot
from tailrace.errors import SqlError
from tailrace.sql.managed.assignments import assigned_columns, fitted, whole_rows
from tailrace.sql.managed.columns import require_usable_name
from tailrace.sql.managed.loads import ColumnsChanged, Load
from tailrace.sql.managed.plans import Expression, Insertion, Subject
from tailrace.sql.managed.reports import counts
from tailrace.sql.managed.selections import Selection, joined, sql, value_of
from tailrace.sql.managed.targets import Target
from tailrace.sql.syntax.names import TableName
from tailrace.sql.syntax.tokens import TokenKind

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")


def insert(target: Target, subject: Subject, insertion: Insertion) -> pa.Table:
    schema = target.metadata.schema

    def require_same_columns(snapshot: Snapshot) -> None:
        if snapshot.metadata.schema != schema:
            raise ColumnsChanged("The table's columns changed.")

    with Selection(target, subject) as selection, Load(target) as load:
        if insertion.overwrites:
            load.replace_table()
        count = add_rows(load, selection.rows(_query_of(insertion, target)), insertion)
        description = f"{'Replaced all with' if insertion.overwrites else 'Inserted'} {_rows(count)}"
        report = load.commit("WRITE", description, recheck=require_same_columns, has_read=selection.has_read_target)
    return counts(" ".join([f"{description}.", *report.notes]), inserted=count)


def fill_new_table(load: Load, query: Expression) -> pa.Table:
    entry = load.target.entry
    with Selection(load.target, Subject(TableName(entry.database, entry.name))) as selection:
        count = add_rows(load, selection.rows(query), Insertion(query))
    verb = "Created" if load.target.is_new else "Replaced"
    report = load.commit("CREATE TABLE AS SELECT", f"{verb} the table with {_rows(count)}")
    return counts(" ".join([f"{verb} table {entry.name} with {_rows(count)}.", *report.notes]), inserted=count)


def add_rows(load: Load, parts: Iterable[pa.Table], insertion: Insertion) -> int:
    metadata = load.metadata
    count = 0
    for rows in parts:
        if metadata.schema.names:
            names = rows.column_names if insertion.by_name else insertion.columns
            load.add(
                whole_rows(fitted(rows.columns, assigned_columns(metadata, names, rows.num_columns)), metadata.schema)
            )
        else:
            load.add(rows.rename_columns(_first_names(rows, insertion)))
        count += len(rows)
    return count


def _first_names(rows: pa.Table, insertion: Insertion) -> Sequence[str]:
    names = insertion.columns or ([] if insertion.rows else rows.column_names)
    if len(names) != rows.num_columns:
        raise SqlError(
            "The table has no columns yet, and this statement does not name one for each value.",
            "Write INSERT INTO t (a, b) VALUES …, or add the columns with ALTER TABLE.",
        )
    for name in names:
        require_usable_name(name)
    return names


def _query_of(insertion: Insertion, target: Target) -> Expression:
    """DuckDB would give the values in one place of a VALUES list one type, which makes `'007'` beside `1` a number."""
    if not (insertion.rows and target.metadata.schema.names):
        return insertion.query
    for width in {len(row) for row in insertion.rows}:
        kinds = assigned_columns(target.metadata, insertion.columns, width).types
    rows = (sql("(", joined(map(_spelled_out, row, kinds)), ")") for row in insertion.rows)
    return sql("VALUES", joined(rows))


def _spelled_out(value: Expression, kind: pa.DataType) -> Expression:
    """Write a value as text, which keeps every digit, where that converts to the column's type."""
    first = value[0]
    text = "".join(token.text for token in value[:3])
    if len(value) == 1 and (first.text.startswith("'") or first.keyword == "NULL"):
        return value
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        return value_of(value)
    if len(value) == 1 + (first.keyword == "-") and _PLAIN_NUMBER.fullmatch(text):
        text = _rounded(text, kind.scale) if pa.types.is_decimal(kind) else text
        return [replace(first, kind=TokenKind.STRING, value=text, text=f"'{text}'")]
    if pa.types.is_decimal(kind):
        return sql(value_of(value), f"::DECIMAL(38, {kind.scale})::VARCHAR")
    is_truth = len(value) == 1 and first.keyword in ("TRUE", "FALSE") and pa.types.is_integer(kind)
    return sql(value_of(value), "::INT::VARCHAR" if is_truth else "::VARCHAR")


def _rounded(number: str, places: int) -> str:
    context = Context(prec=len(number) + places, rounding=ROUND_HALF_UP)
    return f"{context.quantize(Decimal(number), Decimal(1).scaleb(-places)):f}"


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
