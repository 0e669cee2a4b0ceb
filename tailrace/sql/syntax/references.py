"""Where a query names tables. DuckDB's own parser finds them, so all of its dialect is understood."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tailrace.errors import SqlError
from tailrace.sql.syntax.names import TableName, parse_table_name, read_table_name
from tailrace.sql.syntax.time_travel import Computed, Point, PointKind, TimeClause, read_point, read_time_clause
from tailrace.sql.syntax.tokens import Token, TokenCursor, TokenKind, text_of

Node = dict[str, Any]
_TIME_TRAVEL = (
    "Write `table VERSION AS OF n`, `table TIMESTAMP AS OF '…'` or `table FOR SYSTEM_TIME AS OF '…'`, and any alias"
    " after that."
)
_OWN_FUNCTIONS = ("table_changes", "table_history")
_WITHOUT_COLUMNS = (None, "CONSTANT", "FUNCTION", "CAST", "TYPE", "COMPARISON")
"""The classes of expression that name no column themselves. None stands for a node that is no expression."""


@dataclass(frozen=True)
class Rows:
    name: TableName
    at: TimeClause | None
    is_only_counted: bool = False
    """Whether the query uses none of its columns, as in `SELECT count(*) FROM t`."""


@dataclass(frozen=True)
class Changes:
    name: TableName
    start: Point | Computed
    end: Point | Computed | None


@dataclass(frozen=True)
class SourceChanges:
    """A call of `table_history`."""

    name: TableName


Reference = Rows | Changes | SourceChanges


def find_references(tokens: Sequence[Token], parse: Callable[[str], Node | None]) -> dict[range, Reference]:
    """Return the tables that a query reads, by the tokens that each reference takes up.

    DuckDB does not know `VERSION AS OF`, so those clauses are blanked out before it parses the query. Each table in its
    syntax tree has a byte offset, which leads back to a token. `parse` returns that tree, or None for what is not a
    query.
    """
    clauses = _time_travel_clauses(tokens)
    probe = _blanked(tokens, [_explain_prefix(tokens), *(span for span, _ in clauses.values())])
    tree = parse(text_of(probe))
    counted = set(_only_counted(tree))
    tree = tree or parse(text_of(probe := _without_pivots(probe)))
    if tree is None:
        raise not_a_query(f"This {text_of(probe).split()[0].upper()} statement")
    numbers = {offset: number for number, offset in enumerate(_byte_offsets(probe)) if probe[number].text}
    references: dict[range, Reference] = {}
    # Key them by position, as the parser copies some expressions.
    nodes = {start: (node, ctes) for node, ctes in _table_nodes(tree) for start in _starts(node, tokens, numbers)}
    end = 0
    for start, (node, ctes) in sorted(nodes.items()):
        if start < end:  # It is in an argument of `table_changes`, which is a query of its own.
            continue
        if TokenCursor(tokens, start + 1).sees(":"):  # As in `FROM alias: table`.
            start += 2
        cursor = TokenCursor(tokens, start)
        if node["type"] == "TABLE_FUNCTION" and node["function"]["function_name"].lower() == "table_history":
            history = _read_history(cursor)
            references[range(start, cursor.position)] = history
        elif node["type"] == "TABLE_FUNCTION":
            changes = _read_changes(cursor)
            end = cursor.position
            _require_no_ctes(ctes, changes.start, changes.end)
            references[range(start, end)] = changes
            clauses = {first: clause for first, clause in clauses.items() if not start < first < end}
        elif tokens[start].kind is not TokenKind.STRING:  # A string is a file's path.
            if node.get("at_clause"):
                raise SqlError("AT (…) is not supported.", _TIME_TRAVEL)
            name = read_table_name(cursor)
            span, clause = clauses.pop(cursor.position, (range(cursor.position), None))
            _require_no_ctes(ctes, clause.point if clause else None)
            references[range(start, span.stop)] = Rows(name, clause, node["query_location"] in counted)
    if clauses:
        raise SqlError("AS OF and FOR SYSTEM_TIME must come right after the name of a stored table.", _TIME_TRAVEL)
    return references


def not_a_query(what: str) -> SqlError:
    return SqlError(
        f"{what} is not supported here.", "Read with SELECT, and write with INSERT, UPDATE, DELETE or MERGE."
    )


def _starts(node: Node, tokens: Sequence[Token], numbers: Mapping[int, int]) -> Iterator[int]:
    """Yield the index of the node's first token. The parser gives no location for `TABLE t` and the like."""
    if node["query_location"] in numbers:
        yield numbers[node["query_location"]]
        return
    spelling = [word for part in node["qualified_name"]["path"] for word in (".", part)][1:]
    for start, before in enumerate(tokens, 1):
        following = [token.value for token in tokens[start : start + len(spelling)]]
        if before.keyword in ("TABLE", "SUMMARIZE", "DESCRIBE", "DESC", "SHOW") and following == spelling:
            yield start


def _time_travel_clauses(tokens: Sequence[Token]) -> dict[int, tuple[range, TimeClause]]:
    clauses: dict[int, tuple[range, TimeClause]] = {}
    end = 0
    for start, token in enumerate(tokens):
        if start >= end and token.keyword in ("FOR", "VERSION", "TIMESTAMP"):
            cursor = TokenCursor(tokens, start)
            if clause := read_time_clause(cursor):
                end = cursor.position
                clauses[start] = range(start, end), clause
    return clauses


def _require_no_ctes(ctes: frozenset[str], *points: Point | Computed | None) -> None:
    """A point is computed by itself, where the name of a CTE would be taken for that of a stored table."""
    for tokens in (point.tokens for point in points if isinstance(point, Computed)):
        for before, token in itertools.pairwise(tokens):
            if before.keyword in ("FROM", "JOIN") and token.value.lower() in ctes:
                raise SqlError(
                    f"A version or a time is computed before its query runs, so it cannot use the CTE {token.value}.",
                    "Write that query out as a subquery, in brackets.",
                )


def _explain_prefix(tokens: Sequence[Token]) -> range:
    cursor = TokenCursor(tokens)
    if cursor.accept("EXPLAIN"):
        cursor.accept("ANALYZE")
        if cursor.sees("(", "FORMAT") or cursor.sees("(", "ANALYZE"):
            while not (cursor.at_end or cursor.accept(")")):
                cursor.position += 1
    return range(cursor.position)


def _blanked(tokens: Sequence[Token], spans: Sequence[range]) -> list[Token]:
    hidden = set(itertools.chain(*spans))
    return [replace(token, text="") if number in hidden else token for number, token in enumerate(tokens)]


def _without_pivots(tokens: Sequence[Token]) -> list[Token]:
    """`PIVOT t ON a USING b` has no syntax tree until it runs, but `FROM t SELECT a, b` names the same tables."""
    probe = list(tokens)
    for start, token in enumerate(tokens):
        if token.keyword not in ("PIVOT", "PIVOT_WIDER"):
            continue
        level = dict(_same_level(tokens, start))
        # The last one, as any other belongs to a join.
        on = max((number for number, keyword in level.items() if keyword == "ON"), default=None)
        if on is not None and not _is_standard_pivot(tokens, start):
            probe[start] = replace(token, text="FROM")
            probe[on] = replace(tokens[on], text="SELECT")
            for number in (number for number, keyword in level.items() if keyword == "USING" and number > on):
                probe[number] = replace(tokens[number], text=",")
    return probe


def _is_standard_pivot(tokens: Sequence[Token], start: int) -> bool:
    """Whether it has the standard form, `t PIVOT (sum(b) FOR a IN …)`."""
    return tokens[start + 1].keyword == "(" and "FOR" in dict(_same_level(tokens, start + 2)).values()


def _same_level(tokens: Sequence[Token], start: int) -> Iterator[tuple[int, str]]:
    """The keywords from `start` to the end of its query, but not those in brackets."""
    depth = 0
    for number in range(start, len(tokens)):
        keyword = tokens[number].keyword
        depth += (keyword == "(") - (keyword == ")")
        if depth < 0 or (depth == 0 and keyword in ("UNION", "EXCEPT", "INTERSECT")):
            return
        if depth == 0:
            yield number, keyword


def _byte_offsets(tokens: Sequence[Token]) -> Iterator[int]:
    offset = 0
    for token in tokens:
        offset += len(token.space.encode())
        yield offset
        offset += len(token.text.encode())


def _table_nodes(tree: Node) -> Iterator[tuple[Node, frozenset[str]]]:
    """Yield each node that names a stored table and not a CTE, with the CTEs that are in scope there."""
    waiting: list[tuple[Any, frozenset[str]]] = [(tree, frozenset())]
    while waiting:
        node, ctes = waiting.pop()
        if isinstance(node, list):
            waiting += [(item, ctes) for item in node]
        if not isinstance(node, dict):
            continue
        for cte in node.pop("cte_map", {}).get("map", ()):
            waiting.append((cte["value"], ctes))
            ctes |= {cte["key"].lower()}
        match node:
            case {"type": "RECURSIVE_CTE_NODE", "cte_name": name}:
                waiting.append((node.pop("right"), ctes | {name.lower()}))
            case {"type": "BASE_TABLE", "qualified_name": {"path": [*database, name]}}:
                if name.lower() not in ctes or database not in ([], ["recurring"]):
                    yield node, ctes
            case {"type": "TABLE_FUNCTION", "function": {"function_name": name}} if name.lower() in _OWN_FUNCTIONS:
                yield node, ctes
            case {"type": str(kind)} if kind.endswith("_QUERY_NODE"):
                raise not_a_query(kind.removesuffix("_QUERY_NODE"))
        waiting.append((list(node.values()), ctes))


def _only_counted(tree: Node | None) -> Iterator[int]:
    """Yield the location of each table that is all the FROM of a SELECT in which no column appears."""
    for node in _nodes(tree):
        match node:
            case {"type": "SELECT_NODE", "from_table": {"type": "BASE_TABLE", "column_name_alias": []} as table}:
                if not any(map(_may_name_column, _nodes(node))):
                    yield table["query_location"]


def _may_name_column(node: Node) -> bool:
    # In `name.upper()`, the parser takes the column for the function's schema.
    return node.get("class") not in _WITHOUT_COLUMNS or bool(node.get("class") == "FUNCTION" and node["schema"])


def _nodes(tree: Node | None) -> Iterator[Node]:
    waiting: list[Any] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting += node
        elif isinstance(node, dict):
            yield node
            waiting += node.values()


def _read_changes(cursor: TokenCursor) -> Changes:
    try:
        cursor.name("table_changes")
        cursor.expect("(")
        table = cursor.take("a table name in single quotes", TokenKind.STRING)
        cursor.expect(",")
        start = read_point(cursor, PointKind.EITHER)
        end = read_point(cursor, PointKind.EITHER) if cursor.accept(",") else None
        cursor.expect(")")
    except SqlError as error:
        remedy = "Write table_changes('db.table', from[, to]), with versions or timestamps such as '2024-05-01 12:00'."
        raise SqlError(error.cause, remedy) from None
    return Changes(parse_table_name(table), start, end)


def _read_history(cursor: TokenCursor) -> SourceChanges:
    try:
        cursor.name("table_history")
        cursor.expect("(")
        table = cursor.take("a table name in single quotes", TokenKind.STRING)
        cursor.expect(")")
    except SqlError as error:
        raise SqlError(error.cause, "Write table_history('db.table'), and filter on _source_time.") from None
    return SourceChanges(parse_table_name(table))
