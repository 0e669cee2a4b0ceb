"""MERGE, as one join for each kind of clause, so that a clause sees only the tables that it has rows of."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tailrace.errors import SqlError
from tailrace.sql.managed.assignments import assigned_columns, fitted, whole_rows
from tailrace.sql.managed.edits import Edit, predicate_of
from tailrace.sql.managed.plans import Expression, MergePlan, Subject, Verb, When
from tailrace.sql.managed.reports import counts
from tailrace.sql.managed.selections import Selection, joined, sql, value_of
from tailrace.sql.managed.targets import Target
from tailrace.sql.syntax.tokens import TokenKind, quoted


def merge(target: Target, subject: Subject, plan: MergePlan) -> pa.Table:
    with Selection(target, subject) as selection, Edit(target) as edit:
        table = selection.numbered_target()
        source, source_columns, source_rows = _steady_source(selection, subject, plan)
        on = sql("ON (", plan.condition, ")")
        joins = _Joins(selection, edit, plan.source_alias, source_columns)
        joins.change(plan.matched, sql(table, "JOIN", source, on))
        joins.change(plan.not_matched_by_source, sql(table, "ANTI JOIN", source, on))
        joins.insert(plan.not_matched, sql(source, "ANTI JOIN", table, on))
        parameters = {
            "predicate": [predicate_of(plan.condition)],
            "matchedPredicates": list(map(_described, plan.matched)),
            "notMatchedPredicates": list(map(_described, plan.not_matched)),
            "notMatchedBySourcePredicates": list(map(_described, plan.not_matched_by_source)),
        }
        matter = [lambda changed: sql("FROM", changed, "JOIN", source, on)]
        if tests := joined(sql("(", it.condition or "true", ")::BOOLEAN") for it in plan.not_matched_by_source):
            matter.append(lambda changed: sql("FROM", changed, "ANTI JOIN", source, on, "WHERE true IN (", tests, ")"))
        edit.commit("MERGE", parameters, selection.overlap(*matter), source_rows)
    return counts(f"{edit}.", updated=edit.updated, deleted=edit.deleted, inserted=edit.inserted)


def _steady_source(selection: Selection, subject: Subject, plan: MergePlan) -> tuple[Expression, Sequence[str], int]:
    """Return the source as an item of FROM, with its columns and its number of rows.

    Every join must see the same rows, so anything but a plain table is run once and kept in memory.
    """
    if subject.ctes or any(
        token.kind is TokenKind.STRING or token.keyword in ("(", ",", "JOIN", "TABLESAMPLE", "SAMPLE")
        for token in plan.source
    ):
        stored, columns, count = selection.stored(sql("FROM", plan.source))
        return sql(stored, f"AS {quoted(plan.source_alias)}"), columns, count
    (empty,) = selection.rows(sql("FROM", plan.source, "LIMIT 0"))
    (counted,) = selection.rows(sql("SELECT count(*) FROM", plan.source))
    return plan.source, empty.column_names, counted.column(0)[0].as_py()


class _Joins:
    """A join has a struct for each clause, with its values in the rows that it applies to and NULL in the others."""

    def __init__(self, selection: Selection, edit: Edit, source_alias: str, source_columns: Sequence[str]) -> None:
        self._selection = selection
        self._edit = edit
        self._metadata = edit.transaction.metadata
        self._source_alias = source_alias
        self._source_columns = {name.lower() for name in source_columns}

    def change(self, clauses: Sequence[When], join: Expression) -> None:
        for rows in self._rows(clauses, self._selection.row_id, join):
            self._edit.claim(rows.column(0).to_numpy())
            for clause, ids, values in self._outcomes(clauses, rows):
                if clause.verb is Verb.UPDATE:
                    self._edit.update(ids.to_numpy(), values)
                elif clause.verb is Verb.DELETE:
                    self._edit.delete(ids.to_numpy())

    def insert(self, clauses: Sequence[When], join: Expression) -> None:
        for rows in self._rows(clauses, "0", join):
            for clause, _, values in self._outcomes(clauses, rows):
                if clause.verb is Verb.INSERT:
                    self._edit.insert(whole_rows(values, self._metadata.schema))

    def _rows(self, clauses: Sequence[When], row_id: str, join: Expression) -> Iterator[pa.Table]:
        structs: list[Expression] = []
        earlier: Expression = ()
        for clause in clauses:
            values = self._values(clause) or [sql("true")]
            fields = joined(sql(f"v{number} :=", value_of(value)) for number, value in enumerate(values))
            test = sql("WHEN (", clause.condition or "true", ") THEN")
            structs.append(sql("CASE", earlier, test, "struct_pack(", fields, ") END"))
            earlier = sql(earlier, test, "NULL")
        if clauses:
            yield from self._selection.rows(sql(f"SELECT {row_id},", joined(structs), "FROM", join))

    def _outcomes(self, clauses: Sequence[When], rows: pa.Table) -> Iterator[tuple[When, pa.ChunkedArray, pa.Table]]:
        """Each clause, with the ids and new values of the rows that it is the first to apply to."""
        if rows.num_columns != 1 + len(clauses):
            raise SqlError("A clause gives several values for one column.", "Name a column in place of COLUMNS.")
        for number, clause in enumerate(clauses, 1):
            applies = rows.column(number).is_valid()
            chosen = rows.select([0, number]).filter(applies)
            rows = rows.filter(rows.column(number).is_null())
            columns = assigned_columns(self._metadata, clause.columns, len(self._values(clause)))
            yield clause, chosen.column(0), fitted(chosen.column(1).flatten() if columns else [], columns)

    def _values(self, clause: When) -> Sequence[Expression]:
        if clause.values is not None:
            return clause.values
        names = self._metadata.schema.names
        if lacking := [name for name in names if name.lower() not in self._source_columns]:
            raise SqlError(
                f"`*` takes every column of {self._metadata.name} from the source, which lacks {', '.join(lacking)}.",
                "Add them to the source, or list the columns to set.",
            )
        return [sql(f"{quoted(self._source_alias)}.{quoted(name)}") for name in names]


def _described(clause: When) -> dict[str, str]:
    return ({"predicate": predicate_of(clause.condition)} if clause.condition else {}) | {"actionType": clause.verb}
