"""INSERT, UPDATE, DELETE, TRUNCATE and MERGE."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from tailrace.sql.engine.context import Context, Statement
from tailrace.sql.managed.plans import Expression, Insertion, MergePlan, Subject, Verb, When
from tailrace.sql.managed.targets import Target
from tailrace.sql.statements import clauses
from tailrace.sql.syntax.names import read_table_name
from tailrace.sql.syntax.time_travel import read_time_clause
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind

_QUERY_STARTS = ("SELECT", "WITH", "FROM", "VALUES", "(")


@dataclass(frozen=True)
class Write:
    subject: Subject
    change: "partial[pa.Table]"
    """It takes the target and the subject. Its keywords are the statement's other parts."""

    def run(self, context: Context) -> pa.Table:
        target = Target.find(context, self.subject.name)
        return target.replanning(lambda: self.change(target, self.subject))


def parse(cursor: TokenCursor) -> Statement | None:
    ctes = clauses.read_ctes(cursor)
    if not any(map(cursor.sees, ("INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE"))):
        return None
    # Here, so that only these statements pay for loading DuckDB.
    from tailrace.sql.managed import inserts, merges, updates

    if cursor.accept("INSERT"):
        subject, insertion = _insertion(cursor, ctes)
        return Write(subject, partial(inserts.insert, insertion=insertion))
    if cursor.accept("UPDATE"):
        subject = clauses.read_subject(cursor, ctes)
        cursor.expect("SET")
        assignments = clauses.read_assignments(cursor, subject, "FROM", "WHERE")
        others, condition = _others_and_condition(cursor, "FROM")
        return Write(subject, partial(updates.update, assignments=assignments, others=others, condition=condition))
    if cursor.accept("DELETE"):
        cursor.expect("FROM")
        subject = clauses.read_subject(cursor, ctes)
        others, condition = _others_and_condition(cursor, "USING")
        return Write(subject, partial(updates.delete, others=others, condition=condition, operation="DELETE"))
    if cursor.accept("MERGE"):
        cursor.expect("INTO")
        subject = clauses.read_subject(cursor, ctes)
        return Write(subject, partial(merges.merge, plan=_merge_plan(cursor, subject)))
    cursor.expect("TRUNCATE")
    cursor.accept("TABLE")
    subject = Subject(read_table_name(cursor))
    return Write(subject, partial(updates.delete, others=(), condition=(), operation="TRUNCATE"))


def _others_and_condition(cursor: TokenCursor, keyword: str) -> tuple[Expression, Expression]:
    others = clauses.read_expression(cursor, "a table", "WHERE") if cursor.accept(keyword) else ()
    return others, clauses.read_expression(cursor, "a condition", "ORDER", "LIMIT") if cursor.accept("WHERE") else ()


def _insertion(cursor: TokenCursor, ctes: Expression) -> tuple[Subject, Insertion]:
    if not (overwrites := cursor.accept("OVERWRITE")):
        cursor.expect("INTO")
    cursor.accept("TABLE")
    subject = Subject(read_table_name(cursor), ctes=ctes)
    by_name = not cursor.accept("BY", "POSITION") and cursor.accept("BY", "NAME")
    has_list = cursor.sees("(") and not by_name and not any(cursor.sees("(", word) for word in _QUERY_STARTS)
    columns = clauses.read_column_names(cursor) if has_list else None
    if not any(map(cursor.sees, _QUERY_STARTS)):
        raise cursor.unexpected("VALUES or a query")
    start = cursor.position
    rows: list[list[Expression]] = []
    if not by_name and cursor.accept("VALUES"):
        while (not rows or cursor.accept(",")) and not (rows and cursor.at_end):
            rows.append(clauses.read_row(cursor))
        if cursor.sees("ON"):
            raise cursor.error("Managed tables have no keys, and so no conflicts.", "Use MERGE to update or insert.")
    if not (rows and cursor.at_end):
        cursor.position = start
        rows = []
        clauses.read_query(cursor)
    return subject, Insertion(cursor.tokens[start : cursor.position], rows, columns, by_name, overwrites)


def _merge_plan(cursor: TokenCursor, subject: Subject) -> MergePlan:
    cursor.expect("USING")
    source = clauses.read_expression(cursor, "a table or a query in brackets", "ON", "WHEN")
    cursor.expect("ON")
    condition = clauses.read_expression(cursor, "a condition", "WHEN")
    matched: list[When] = []
    not_matched: list[When] = []
    by_source: list[When] = []
    while not (cursor.at_end and (matched or not_matched or by_source)):
        cursor.expect("WHEN")
        group = not_matched if cursor.accept("NOT") else matched
        cursor.expect("MATCHED")
        if group is not_matched and not cursor.accept("BY", "TARGET") and cursor.accept("BY", "SOURCE"):
            group = by_source
        if group and not group[-1].condition:
            raise cursor.error(
                "This clause can never apply, as an earlier one of its kind has no condition.",
                "Put the clause without a condition last.",
            )
        test = clauses.read_expression(cursor, "a condition", "THEN") if cursor.accept("AND") else ()
        cursor.expect("THEN")
        if cursor.accept("DO", "NOTHING"):
            group.append(When(test, Verb.NOTHING))
        elif group is not_matched:
            group.append(_insert_clause(cursor, test))
        else:
            group.append(_change_clause(cursor, subject, test, has_source=group is matched))
    return MergePlan(source, _alias_of(source), condition, matched, not_matched, by_source)


def _insert_clause(cursor: TokenCursor, condition: Expression) -> When:
    cursor.expect("INSERT")
    if cursor.accept("*") or cursor.accept("BY", "NAME"):
        return When(condition, Verb.INSERT, None, None)
    columns = clauses.read_column_names(cursor) if cursor.sees("(") else None
    cursor.expect("VALUES")
    return When(condition, Verb.INSERT, columns, clauses.read_row(cursor))


def _change_clause(cursor: TokenCursor, subject: Subject, condition: Expression, *, has_source: bool) -> When:
    if cursor.accept("DELETE"):
        return When(condition, Verb.DELETE)
    if not cursor.accept("UPDATE"):
        raise cursor.unexpected("UPDATE or DELETE")
    if has_source and (cursor.accept("SET", "*") or cursor.accept("BY", "NAME")):
        return When(condition, Verb.UPDATE, None, None)
    cursor.expect("SET")
    assignments = clauses.read_assignments(cursor, subject, "WHEN")
    return When(condition, Verb.UPDATE, [each.column for each in assignments], [each.value for each in assignments])


def _alias_of(source: Expression) -> str:
    """Return the last name outside brackets, as in `db.t`, `(…) AS s` and `range(3) r(i)`."""
    cursor = TokenCursor(source)
    alias = "source"
    while not cursor.at_end:
        if read_time_clause(cursor):
            continue
        token = source[cursor.position]
        cursor.position += 1
        if token.keyword == "(":
            clauses.skip_to(cursor)
        elif token.kind in (TokenKind.WORD, TokenKind.QUOTED_NAME) and token.keyword != "AS":
            alias = token.value
    return alias
