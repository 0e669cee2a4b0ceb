"""Writing rows to a copy. Inserts go by COPY, and other changes as one array for each column, which is a parameter."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

import pyarrow as pa

from tailrace_sinks.feed.batches import RowBatch
from tailrace_sinks.feed.postgres.records import Copy, Name
from tailrace_sinks.feed.postgres.session import Session, quoted
from tailrace_sinks.feed.postgres.shapes import Column, Shape
from tailrace_sinks.feed.postgres.values import as_array, as_csv

_HASHED_COLUMNS = 32
"""Postgres limits the size of an index's definition."""

Write = Callable[[], object]


class RowsMissing(Exception):
    """The copy lacks a row that the table had."""


class RowWriter:
    def __init__(self, session: Session, copy: Copy, shape: Shape, into: Name) -> None:
        self._session = session
        self._copy = copy
        self._shape = shape
        self._table = into.sql
        self._subject = str(copy.name)
        self._key = [column for column in shape.columns if column.name in shape.key]

    def write(self, batches: Iterable[RowBatch]) -> int:
        """Return the number of changed rows. The server works on each batch while the next is read and encoded."""
        count = 0
        with ThreadPoolExecutor(1, "postgres") as thread:
            sending: Future[object] | None = None
            for batch in batches:
                for write in self._writes(batch):
                    if sending:
                        sending.result()
                    sending = thread.submit(copy_context().run, write)
                count += len(batch)
            if sending:
                sending.result()
        return count

    def _writes(self, batch: RowBatch) -> list[Write]:
        before = batch.before
        after = batch.after
        if self._key and before is not None:
            return [self._delete_by_key(before) if after is None else self._upsert(after)]
        deletes = [] if before is None else [self._delete_equal_rows(before)]
        return deletes if after is None else [*deletes, self._insert(after)]

    def _insert(self, rows: pa.Table) -> Write:
        statement = f"COPY {self._table} ({self._shape.names}) FROM STDIN (FORMAT csv)"
        return partial(self._session.copy, statement, as_csv(rows, self._subject))

    def _upsert(self, rows: pa.Table) -> Write:
        """Unlike an UPDATE with a join, it has only one plan. The alias lets a table be named `excluded`."""
        shape = self._shape
        others = [quoted(column.name) for column in shape.columns if column.name not in shape.key]
        assignments = ", ".join(f"{name} = excluded.{name}" for name in others)
        action = f"UPDATE SET {assignments}" if others else "NOTHING"
        statement = (
            f"INSERT INTO {self._table} AS copy ({shape.names}) {_unnested(shape.columns)}"
            f" ON CONFLICT ON CONSTRAINT {self._copy.key_name} DO {action}"
        )
        return partial(self._session.run, statement, *self._arrays(rows, shape.columns))

    def _delete_by_key(self, rows: pa.Table) -> Write:
        found = (
            f"SELECT (SELECT ctid FROM {self._table} copy WHERE {_row('copy', self._key)} = {_row('gone', self._key)})"
            f" FROM ({_unnested(self._key)}) gone"
        )
        return partial(self._delete, found, self._arrays(rows, self._key), len(rows))

    def _delete_equal_rows(self, rows: pa.Table) -> Write:
        """For each distinct row, delete as many of its equals as the batch has.

        They are found by an index on a hash of the row, and compared as text, which tells -0 from 0 and NULL from ''.
        The index is made at the first delete, so that a table which only grows does not pay for it.
        """
        columns = self._shape.columns
        copy_hash, gone_hash, own_hash = (
            f"hash_record_extended({_row(alias, columns[:_HASHED_COLUMNS])}, 0)" for alias in ("copy", "gone", None)
        )
        found = f"""
            SELECT equal.ctid
            FROM (
                SELECT {gone_hash} AS hash, {_row("gone", columns)}::text AS text, count(*)
                FROM ({_unnested(columns)}) gone GROUP BY 1, 2
            ) wanted, LATERAL (
                SELECT ctid FROM {self._table} copy
                WHERE {copy_hash} = wanted.hash AND {_row("copy", columns)}::text = wanted.text LIMIT wanted.count
            ) equal
        """
        arrays = self._arrays(rows, columns)
        index = self._copy.row_index

        def delete() -> None:
            # IF NOT EXISTS would lock the table each time.
            if self._session.rows("SELECT to_regclass($1) IS NULL", quoted(self._copy.name.schema, index))[0][0]:
                self._session.run(f"CREATE INDEX {index} ON {self._table} ({own_hash})")
            self._delete(found, arrays, len(rows))

        return delete

    def _delete(self, found: str, arrays: Sequence[str], count: int) -> None:
        if self._session.run(f"DELETE FROM ONLY {self._table} WHERE ctid = ANY (ARRAY({found}))", *arrays) != count:
            raise RowsMissing

    def _arrays(self, rows: pa.Table, columns: Sequence[Column]) -> list[str]:
        return [as_array(rows[column.name], f"{self._subject}.{column.name}") for column in columns]


def _unnested(columns: Sequence[Column]) -> str:
    """A query that makes rows of the parameters. Postgres has no arrays of arrays, so an array travels as text."""

    def item(number: int, column: Column) -> str:
        sent = "text" if column.type.endswith("[]") else column.type
        return f"unnest(${number}::{sent}[])::{column.type} AS {quoted(column.name)}"

    return "SELECT " + ", ".join(item(number, column) for number, column in enumerate(columns, 1))


def _row(alias: str | None, columns: Sequence[Column]) -> str:
    return f"ROW({', '.join(quoted(alias, it.name) if alias else quoted(it.name) for it in columns)})"
