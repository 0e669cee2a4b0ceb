"""The queries behind a statement that writes. They run in the same engine, and under the same checks, as any other."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.delta.cdf.feed import changes_of
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.log import Commit
from tailrace.errors import SqlError
from tailrace.sql.engine.query import Binder
from tailrace.sql.engine.result_parts import in_parts
from tailrace.sql.engine.scans import ROW_ID, NumberedScan, Scan
from tailrace.sql.managed.concurrency import Overlap
from tailrace.sql.managed.plans import Expression, Subject
from tailrace.sql.managed.targets import Target
from tailrace.sql.syntax.tokens import Token, quoted, tokenize

Part = str | Expression
"""Text of our own, or what the user typed."""


def sql(*parts: Part) -> list[Token]:
    tokens: list[Token] = []
    for part in parts:
        if more := _own_tokens(part) if isinstance(part, str) else part:
            tokens += [replace(more[0], space=" "), *more[1:]]
    return tokens


def joined(expressions: Iterable[Expression]) -> list[Token]:
    comma = _own_tokens(",")
    return [token for expression in expressions for token in (*comma, *expression)][1:]


def value_of(expression: Expression) -> list[Token]:
    """Return the SQL for a value. DEFAULT becomes NULL, as no column has another default."""
    return sql("NULL") if [token.keyword for token in expression] == ["DEFAULT"] else sql("(", expression, ")")


class _ChangedRows(Scan):
    """The old and new images of the rows that `commits` changed, as a table. Set `commits` before each query."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader.schema, expected_rows=0)
        self._reader = reader
        self.commits: Sequence[Commit] = ()

    def _parts(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        for commit in self.commits:
            yield from changes_of(commit, self._reader)


class Selection:
    """Wherever a query names the target, it sees the version that the statement started from."""

    row_id = quoted(ROW_ID)

    def __init__(self, target: Target, subject: Subject) -> None:
        context = target.context
        self._target = target
        self._subject = subject
        self._engine = context.engine()
        self._binder = Binder(self._engine, context)
        self._binder.pin(target.entry, target.snapshot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.close()

    @property
    def has_read_target(self) -> bool:
        return self._target.entry.id in self._binder.tables_read

    def numbered_target(self) -> list[Token]:
        """The target with one more column, `row_id`, as an item of FROM."""
        target = self._target
        if not target.metadata.schema.names:
            raise SqlError(f"The table {target.entry.full_name} has no columns yet.", "Load rows, or add a column.")
        return self.as_target(NumberedScan(Reader(target.table, target.snapshot)))

    def overlap(self, *sources: Callable[[Expression], Expression]) -> Overlap:
        """Return a test of whether other writers changed rows that the statement depends on.

        Each source makes a FROM clause, with its conditions, around an item that stands for the target. It must yield
        a row for any row of the target that matters. A statement that reads the target elsewhere too depends on all.
        """
        changed = _ChangedRows(Reader(self._target.table, self._target.snapshot))

        def overlaps(commits: Sequence[Commit]) -> bool:
            if self.has_read_target:
                return True
            changed.commits = commits
            queries = (sql("SELECT 1", source(self.as_target(changed)), "LIMIT 1") for source in sources)
            try:
                return any(len(rows) for query in queries for rows in self.rows(query))
            except SqlError:  # A condition may fail on the new values, which the next run will report.
                return True

        return overlaps

    def stored(self, query: Expression) -> tuple[list[Token], Sequence[str], int]:
        """Run the query once, into memory. Return a table that holds the result, its columns and its number of rows."""
        table, columns, count = self._engine.store(self._bound(query))
        return self._binder.stand_in(table), columns, count

    def rows(self, query: Expression) -> Iterator[pa.Table]:
        """Yield the result in parts of bounded size. There is at least one, which may be empty."""
        try:
            result = self._engine.run(self._bound(query), closes=False)
        except SqlError as error:
            raise _without_row_id(error) from None
        yield from in_parts(result)

    def as_target(self, scan: Scan) -> list[Token]:
        name = self._subject.name
        view = self._engine.expose(scan, name.database or self._target.entry.database, name.table)
        return sql(self._binder.stand_in(view), f"AS {quoted(self._subject.alias)}" if self._subject.alias else "")

    def _bound(self, query: Expression) -> str:
        ctes = self._subject.ctes
        return self._binder.bound(sql(ctes, "FROM (", query, ")") if ctes else query)


def _without_row_id(error: SqlError) -> SqlError:
    row_id = Selection.row_id
    if f"column {row_id} must appear in the GROUP BY" in error.cause:
        return SqlError("An aggregate cannot give each row its value.", "Put it in a subquery: (SELECT max(a) FROM t).")
    cause = re.sub(rf'(, )?"([^"\n]*\.)?{ROW_ID}"', "", error.cause).replace("bindings: , ", "bindings: ")
    return SqlError(re.sub(r"(?m)\nCandidate bindings: $", "", cause), error.remedy)


@lru_cache(256)
def _own_tokens(text: str) -> Sequence[Token]:
    """Tokenize text of our own. These tokens have no place in the script for an error to point at."""
    return [replace(token, script="") for token in tokenize(text)]
