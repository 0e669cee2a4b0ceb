"""UPDATE and DELETE."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
from pyroaring import BitMap64

from tailrace.delta.files.deletion_vectors import to_bitmap, to_rows
from tailrace.delta.log.actions import DataFile
from tailrace.sql.engine.scans import ROW_BITS
from tailrace.sql.managed.assignments import assigned_columns, fitted
from tailrace.sql.managed.concurrency import always
from tailrace.sql.managed.edits import Edit, predicate_of
from tailrace.sql.managed.plans import Assignment, Expression, Subject
from tailrace.sql.managed.reports import counts
from tailrace.sql.managed.selections import Selection, joined, sql, value_of
from tailrace.sql.managed.targets import Target


def update(
    target: Target, subject: Subject, assignments: Sequence[Assignment], others: Expression, condition: Expression
) -> pa.Table:
    columns = assigned_columns(target.metadata, [each.column for each in assignments], len(assignments))
    source = partial(_source, others, condition)
    with Selection(target, subject) as selection, Edit(target) as edit:
        values = joined(value_of(each.value) for each in assignments)
        for rows in selection.rows(sql(f"SELECT {selection.row_id},", values, source(selection.numbered_target()))):
            ids = rows.column(0).to_numpy()
            edit.claim(ids)
            edit.update(ids, fitted(rows.columns[1:], columns))
        edit.commit("UPDATE", _parameters(condition), selection.overlap(source))
    return counts(f"{edit}.", updated=edit.updated)


def delete(target: Target, subject: Subject, others: Expression, condition: Expression, operation: str) -> pa.Table:
    source = partial(_source, others, condition)
    parameters = _parameters(condition) if operation == "DELETE" else {}
    with Edit(target) as edit:
        if others or condition:
            doomed = BitMap64()
            with Selection(target, subject) as selection:
                for rows in selection.rows(sql(f"SELECT {selection.row_id}", source(selection.numbered_target()))):
                    doomed |= to_bitmap(rows.column(0).to_numpy())
                edit.remove_files(_delete_or_find_partitions(edit, doomed))
                edit.commit(operation, parameters, selection.overlap(source))
        else:
            edit.remove_files(edit.files)
            edit.commit(operation, parameters, always)
    return counts(f"{edit}.", deleted=edit.deleted)


def _delete_or_find_partitions(edit: Edit, doomed: BitMap64) -> list[DataFile]:
    """Return the files if the rows make up whole partitions. Otherwise delete the rows one by one, and return none."""
    spans = [(number << ROW_BITS, (number + 1) << ROW_BITS) for number in range(len(edit.files))]
    hits = [doomed.range_cardinality(*span) for span in spans]
    touched = {frozenset(file.partition_values.items()) for file, hit in zip(edit.files, hits, strict=True) if hit}
    whole = [file for file in edit.files if frozenset(file.partition_values.items()) in touched]
    if sum(file.live_rows for file in whole) == len(doomed):
        return whole
    for (start, _), file, hit in zip(spans, edit.files, hits, strict=True):
        if hit:
            edit.delete(to_rows(doomed & BitMap64(range(start, start + file.stored_rows))))
    return []


def _source(others: Expression, condition: Expression, table: Expression) -> Expression:
    tables = joined(filter(None, (table, others)))
    return sql("FROM", tables, sql("WHERE (", condition, ")") if condition else "")


def _parameters(condition: Expression) -> dict[str, object]:
    return {"predicate": [predicate_of(condition)] if condition else []}
