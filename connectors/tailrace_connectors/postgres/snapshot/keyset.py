"""Keyset pagination: each chunk selects the rows after the last key of the one before, along the key's index.

The queries use the index's own operators, collations and directions, so the server can walk it without sorting. The
rows after (x, y) take one query for each column: first `a = x AND b > y`, and then `a > x`.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

from tailrace_connectors.postgres.client.failures import quoted
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.snapshot.row_filter import row_filter

ONLY_BY_INDEX: Final = "; ".join(
    f"SET LOCAL {setting}"
    for setting in (
        "enable_indexscan = on",
        "enable_seqscan = off",
        "enable_bitmapscan = off",
        "enable_sort = off",
        "enable_incremental_sort = off",
        "max_parallel_workers_per_gather = 0",
    )
)
_PARTS: Final = """
SELECT attname, (
        WITH RECURSIVE under (oid) AS (
            SELECT atttypid UNION ALL SELECT typbasetype FROM under JOIN pg_type USING (oid) WHERE typbasetype <> 0)
        SELECT format_type(oid, -1) FROM under JOIN pg_type USING (oid) WHERE typbasetype = 0),
    coalesce(' COLLATE ' || nullif(indcollation[place], 0)::regcollation, ''), indoption[place], opcdefault, ARRAY(
        SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
        FROM pg_amop JOIN pg_operator o ON o.oid = amopopr
        WHERE amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype
        ORDER BY amopstrategy)
FROM pg_index, generate_series(0, indnkeyatts - 1) place, pg_attribute, pg_opclass class
WHERE indexrelid = $1::oid AND attrelid = indrelid AND attnum = indkey[place] AND class.oid = indclass[place]
ORDER BY place
"""
_DESCENDING = 1
_NULLS_FIRST = 2
_LESS = 0
_AT_MOST = 1
_EQUAL = 2
_AT_LEAST = 3
_GREATER = 4


class _Part(NamedTuple):
    name: str
    type: str
    """The base type under any domains.

    A stored value need not pass their checks, and enums have no operators for them.
    """
    collation: str
    options: int
    default_order: bool
    operators: list[str]

    @property
    def order(self) -> str:
        direction = "DESC" if self.options & _DESCENDING else "ASC"
        if not self.default_order:
            direction = f"USING {self.operators[_GREATER if self.options & _DESCENDING else _LESS]}"
        nulls = "FIRST" if self.options & _NULLS_FIRST else "LAST"
        return f"{quoted(self.name)}{self.collation} {direction} NULLS {nulls}"

    def after(self, literal: str) -> str:
        return self._compare(_LESS if self.options & _DESCENDING else _GREATER, literal)

    def at(self, literal: str) -> str:
        """Given `=`, the planner would drop the column from the order, and might go by another index."""
        return f"{self._compare(_AT_LEAST, literal)} AND {self._compare(_AT_MOST, literal)}"

    def equal_to(self, value: str) -> str:
        return self._compare(_EQUAL, value)

    def _compare(self, strategy: int, literal: str) -> str:
        return f"{quoted(self.name)}::{self.type}{self.collation} {self.operators[strategy]} {literal}::{self.type}"


class Keyset:
    def __init__(self, session: Session, root: Relation, index: int) -> None:
        """Also has the planner prefer index scans, until the session's transaction ends."""
        self._session = session
        self._parts = [_Part(*row) for row in session.rows(_PARTS, index)]
        self._filter = row_filter(session, root)
        session.rows(ONLY_BY_INDEX)
        self.columns = [part.name for part in self._parts]
        self._table = root.sql_rows
        self._selected = [column.name for column in root.attributes]

    def queries(self, after: Sequence[str] | None) -> list[str]:
        """Return queries that, run in order, give the rows after a printed key. The caller adds a LIMIT to each."""
        return self._ranges(self._selected, _literals(after))

    def query_for(self, keys: Sequence[Sequence[str]]) -> str:
        """Return a query for the rows with these printed keys."""
        rows = ", ".join(f"({', '.join(_literals(key) or ())})" for key in keys)
        same = " AND ".join(part.equal_to(f"sought.column{place}") for place, part in enumerate(self._parts, 1))
        select = f"SELECT {', '.join(map(quoted, self._selected))} FROM {self._table} WHERE {self._filter} AND {same}"
        return f"SELECT found.* FROM (VALUES {rows}) sought, LATERAL ({select} OFFSET 0) found"

    def key_after(self, after: Sequence[str] | None, rows: int) -> list[str] | None:
        """Return the printed key of the row that comes so many rows after another, or None if the table ends first."""
        ranges = " UNION ALL ".join(f"({query})" for query in self._ranges(self.columns, _literals(after)))
        printed = ", ".join(f"format('%s', {quoted(name)})" for name in self.columns)
        query = f"SELECT {printed} FROM ({ranges} OFFSET {rows - 1} LIMIT 1) found"
        return next(map(list, self._session.rows(query, may_take_long=True)), None)

    def goes_by_index(self) -> bool:
        """Tell whether the planner walks the index for every query."""
        if not self._parts or any(len(part.operators) <= _GREATER for part in self._parts):
            return False
        for query in self._ranges(self._selected, [f"(SELECT NULL::{part.type})" for part in self._parts]):
            for node in _nodes(self._session.rows(f"EXPLAIN (FORMAT JSON) {query} LIMIT 1")[0][0][0]["Plan"]):
                if "Sort" in node["Node Type"] or ("Relation Name" in node and "Index Cond" not in node):
                    return False
        return True

    def _ranges(self, columns: Sequence[str], literals: Sequence[str] | None) -> list[str]:
        """Build a query for each key column, as comparing whole rows would need one operator and direction for all."""
        order = f"ORDER BY {', '.join(part.order for part in self._parts)}"
        select = f"SELECT {', '.join(map(quoted, columns))} FROM {self._table} WHERE {self._filter}"
        if not literals:
            return [f"{select} {order}"]
        same = [part.at(literal) for part, literal in zip(self._parts, literals, strict=True)]
        return [
            f"{select} AND {' AND '.join([*same[:last], self._parts[last].after(literals[last])])} {order}"
            for last in reversed(range(len(self._parts)))
        ]


def _literals(key: Sequence[str] | None) -> list[str] | None:
    return ["'" + value.replace("'", "''") + "'" for value in key] if key else None


def _nodes(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from _nodes(child)
