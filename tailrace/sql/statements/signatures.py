"""What a script takes and gives, for clients that ask before they run it. Nothing here writes or changes anything."""

import contextlib
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tailrace.errors import SqlError, TailraceError
from tailrace.sql.engine.context import Context
from tailrace.sql.engine.planner import ParameterPlanner
from tailrace.sql.engine.query import Binder
from tailrace.sql.managed.plans import Assignment, Expression, Insertion, MergePlan, Subject
from tailrace.sql.managed.selections import joined, sql, value_of
from tailrace.sql.statements.creations import CreateTable
from tailrace.sql.statements.databases import Use
from tailrace.sql.statements.parsing import Query, parse_statement
from tailrace.sql.statements.writes import Write
from tailrace.sql.syntax.error_mapping import explain
from tailrace.sql.syntax.parameters import bind, parameters_in
from tailrace.sql.syntax.tokens import Token, TokenCursor, quoted, split_statements

_LISTINGS = ("SHOW", "DESCRIBE", "DESC", "LIST")
_EXPLANATION = pa.schema({"explain_key": pa.string(), "explain_value": pa.string()})
_POINT_TYPES = {"VERSION": pa.int64(), "TIMESTAMP": pa.timestamp("ms", "UTC"), "SYSTEM_TIME": pa.timestamp("ms", "UTC")}
_MAX_SEPARATE_PLANS = 100


@dataclass(frozen=True)
class Signature:
    parameters: pa.Schema
    """Each has the type of what it is compared with, assigned to or cast to. Any other is text."""
    result: pa.Schema | None
    """It has no columns unless the last statement only reads. It is None if only running the script can tell."""


def only_reads(tokens: Sequence[Token]) -> bool:
    """Whether the statement can run twice, or not at all, and nothing is changed."""
    try:
        return isinstance(parse_statement(tokens), Query) or tokens[0].keyword in _LISTINGS
    except TailraceError:
        return False


def signature_of(script: str, context: Context) -> Signature:
    """Raise if the script cannot run, unless its parameters or its earlier statements might put that right."""
    keys = parameters_in(script)
    # Each parameter stands in the statements as a string that no user can guess.
    marker = uuid.uuid4().hex
    numbers = {f"{marker}{number}": number for number in range(1, len(keys) + 1)}
    is_named = any(isinstance(key, str) for key in keys)
    texts = bind(split_statements(script), dict(zip(map(str, keys), numbers, strict=True)) if is_named else [*numbers])
    if not texts:
        raise SqlError("The script has no statement.", "Try SHOW TABLES.")
    types: dict[int, pa.DataType] = {}
    result = None
    for place, typed in enumerate(texts, 1):
        tokens = _without_points(typed, numbers, types)
        try:
            statement = parse_statement(_spelled(tokens, numbers, ()))
            if isinstance(statement, Use):
                statement.run(context)
            if any(token.value in numbers for token in tokens):
                types |= _parameter_types(tokens, numbers, context)
            if place == len(texts):
                result = _result_of(_spelled(tokens, numbers, ()), context) if only_reads(tokens) else pa.schema([])
        except TailraceError as error:
            if len(texts) == 1 and not (keys and isinstance(error, SqlError)):
                explain(error, typed, 1, 1, is_running=True)
                raise
    if result is None and not only_reads(texts[-1]):
        result = pa.schema([])
    fields = [(str(key), types.get(number, pa.string())) for number, key in enumerate(keys, 1)]
    return Signature(pa.schema(fields), result)


def _spelled(tokens: Sequence[Token], numbers: Mapping[str, int], kept: Collection[int]) -> list[Token]:
    """Spell the `kept` parameters as DuckDB does, and the others as NULL."""
    return [
        replace(token, text=f"${number}" if number in kept else "NULL")
        if (number := numbers.get(token.value))
        else token
        for token in tokens
    ]


def _without_points(tokens: Sequence[Token], numbers: Mapping[str, int], types: dict[int, pa.DataType]) -> list[Token]:
    """Leave out each `… AS OF ?`, so that the table's latest columns stand in, and note the parameter's type."""
    kept: list[Token] = []
    for token in tokens:
        match [each.keyword for each in kept[-3:]]:
            case [axis, "AS", "OF"] if token.value in numbers and axis in _POINT_TYPES:
                types[numbers[token.value]] = _POINT_TYPES[axis]
                del kept[-4 if TokenCursor(kept[-4:]).sees("FOR") else -3 :]
            case _:
                kept.append(token)
    return kept


def _result_of(tokens: Sequence[Token], context: Context) -> pa.Schema:
    statement = parse_statement(tokens)
    if not isinstance(statement, Query):
        return statement.run(context).schema
    with contextlib.closing(context.engine()) as engine:
        text = Binder(engine, context).bound(statement.tokens)
        return _EXPLANATION if tokens[0].keyword == "EXPLAIN" else engine.schema_of(text)


def _parameter_types(tokens: Sequence[Token], numbers: Mapping[str, int], context: Context) -> dict[int, pa.DataType]:
    types: dict[int, pa.DataType] = {}
    with contextlib.closing(ParameterPlanner(sandboxed=not context.is_owner)) as planner:
        binder = Binder(planner, context)
        for query in _queries_in(tokens, context):
            own = sorted({numbers[token.value] for token in query if token.value in numbers})
            if not own:
                continue
            found = planner.types_in(binder.bound(_spelled(query, numbers, set(own))))
            types |= found or {}
            if found is None and len(own) > 1:  # One parameter of unknown type hides the types of all.
                for number in own[:_MAX_SEPARATE_PLANS]:
                    types |= planner.types_in(binder.bound(_spelled(query, numbers, [number]))) or {}
    return types


def _queries_in(tokens: Sequence[Token], context: Context) -> Iterator[Expression]:
    """Yield queries that use the statement's parameters as it does. An assignment becomes a comparison."""
    match statement := parse_statement(tokens):
        case Query(query) | CreateTable(_, query):
            yield query
        case Write(subject):
            for query in _queries_of_write(subject, statement.change.keywords, context):
                yield sql(subject.ctes, "FROM (", query, ")") if subject.ctes else query


def _queries_of_write(subject: Subject, parts: Mapping[str, Any], context: Context) -> Iterator[Expression]:
    entry = context.find_table(subject.name)
    alias = quoted(subject.alias or subject.name.table)
    target = sql(f"{quoted(entry.database)}.{quoted(entry.name)} AS {alias}")
    all_columns = _result_of(sql("FROM", target), context).names

    def compared(columns: Sequence[str] | None, values: Sequence[Expression]) -> list[Expression]:
        pairs = zip(columns or all_columns, values, strict=False)
        return [sql(f"{alias}.{quoted(column)} =", value_of(value)) for column, value in pairs]

    def select(expressions: Sequence[Expression], others: Expression = ()) -> Expression:
        listed = joined([sql("1"), *filter(None, expressions)])
        return sql("SELECT", listed, "FROM", joined(filter(None, [target, others])))

    match parts:
        case {"insertion": Insertion(query, rows, columns)}:
            yield select([each for row in rows for each in compared(columns, row)]) if rows else query
        case {"plan": MergePlan() as plan}:
            expressions = [plan.condition]
            for when in (*plan.matched, *plan.not_matched, *plan.not_matched_by_source):
                expressions += [when.condition, *compared(when.columns, when.values or ())]
            yield select(expressions, plan.source)
        case {"others": others, "condition": condition}:
            assignments: Sequence[Assignment] = parts.get("assignments", ())
            changes = compared([each.column for each in assignments], [each.value for each in assignments])
            yield select([*changes, condition], others)
