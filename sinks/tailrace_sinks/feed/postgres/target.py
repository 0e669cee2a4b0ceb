"""The database that holds the copies. Each method that changes it is one transaction, on one copy and its record."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace_sinks.feed.batches import RowBatch
from tailrace_sinks.feed.postgres.failures import HAS_DEPENDENTS, OR_LEAVE_IT_OUT, TableRefused
from tailrace_sinks.feed.postgres.records import Copy, Name, Records
from tailrace_sinks.feed.postgres.rows import RowWriter
from tailrace_sinks.feed.postgres.session import Session, quoted
from tailrace_sinks.feed.postgres.shapes import Column, Shape, alterations, matched_by_id, matched_by_name, name_problem

logger = logging.getLogger(__name__)


class Target:
    def __init__(self, session: Session, records: Records) -> None:
        self._session = session
        self._records = records

    @property
    def copies(self) -> Mapping[Name, Copy]:
        return self._records.copies

    def position_of(self, entry: TableEntry) -> FeedPosition | None:
        """Return None if there is no copy of that name, or if it has the rows of another table."""
        copy = self.copies.get(Name.of(entry))
        return copy.position if copy and copy.table_id == entry.id else None

    def apply(
        self,
        entry: TableEntry,
        shape: Shape,
        defaults: Mapping[str, str],
        batches: Iterable[RowBatch],
        end: FeedPosition,
    ) -> int:
        """Apply one whole version, and return the number of changed rows."""
        copy = self.copies[Name.of(entry)]
        with self._records.changing(copy, entry.full_name) as change:
            self._run(_altering(copy, shape, matched_by_id(copy.shape, shape), defaults))
            change.copy = replace(copy, shape=shape, position=end)
            return RowWriter(self._session, copy, shape, copy.name).write(batches)

    def load(self, entry: TableEntry, shape: Shape, start: FeedPosition, batches: Iterator[RowBatch]) -> int:
        """Write a piece of a version's rows, which begins at `start`, and return their number.

        A load begins with a piece that has passed no row, and ends with one that is empty or has the version's last
        row. If the copy has rows for its readers, the pieces gather in a staging table, and replace those at the end.
        """
        name = _checked(Name.of(entry))
        copy = self.copies.get(name) or Copy(name)
        finished = FeedPosition(start.version + 1, 0, start.stamp)
        end = finished

        def noted() -> Iterator[RowBatch]:
            nonlocal end
            for batch in batches:
                end = batch.end
                yield batch

        with self._records.changing(copy, entry.full_name) as change:
            if not start.passed:
                copy = self._begin_load(copy, entry, shape)
            into = self._records.staging_table(copy) if copy.is_staged else name
            count = RowWriter(self._session, copy, shape, into).write(noted())
            if end == finished:
                copy = self._finish_load(copy, shape)
            change.copy = replace(copy, position=end)
        return count

    def rename(self, copy: Copy, entry: TableEntry) -> None:
        name = _checked(Name.of(entry))
        with self._records.changing(copy, entry.full_name) as change:
            self._records.ensure_schema(name.schema)
            # By way of a name that is free in both schemas.
            passing = f"tailrace_{copy.id}"
            self._session.run(
                f"ALTER TABLE {copy.name.sql} RENAME TO {passing};"
                f"ALTER TABLE {quoted(copy.name.schema, passing)} SET SCHEMA {quoted(name.schema)};"
                f"ALTER TABLE {quoted(name.schema, passing)} RENAME TO {quoted(name.table)}"
            )
            change.copy = replace(copy, name=name)

    def drop(self, copy: Copy) -> None:
        """If a view depends on the copy, empty it instead. A later table of its name then takes it over."""
        staging = self._records.staging_table(copy).sql
        try:
            with self._records.changing(copy, str(copy.name)) as change:
                self._session.run(f"DROP TABLE IF EXISTS {copy.name.sql}, {staging}")
                change.copy = None
        except TableRefused as refusal:
            if refusal.sqlstate != HAS_DEPENDENTS:
                raise
            if copy.table_id:
                with self._records.changing(copy, str(copy.name)) as change:
                    self._session.run(f"DELETE FROM ONLY {copy.name.sql}; DROP TABLE IF EXISTS {staging}")
                    change.copy = replace(copy, table_id="", position=None, is_staged=False)
                logger.warning("%s is gone. Its copy is emptied and kept, as something depends on it.", copy.name)

    def _begin_load(self, copy: Copy, entry: TableEntry, shape: Shape) -> Copy:
        session = self._session
        table = copy.name.sql
        if not copy.revision:
            self._records.ensure_schema(copy.name.schema)
            # The key comes at the end, which is faster. Without one, a publication would refuse deletes.
            session.run(f"CREATE TABLE {table} ({shape.definitions}); ALTER TABLE {table} REPLICA IDENTITY FULL")
            return replace(copy, table_id=entry.id, shape=replace(shape, key=()))
        if copy.table_id != entry.id:
            # Equal ids in two tables mean nothing.
            columns = tuple(column._replace(id="") for column in copy.shape.columns)
            copy = replace(copy, table_id=entry.id, shape=replace(copy.shape, columns=columns))
        staging = self._records.staging_table(copy).sql
        session.run(f"DROP TABLE IF EXISTS {staging}")
        is_partial = copy.position and copy.position.in_snapshot and not copy.is_staged
        if is_partial or not shape.columns or not session.rows(f"SELECT 1 FROM ONLY {table} LIMIT 1"):
            return self._emptied(copy, shape)
        session.run(f"CREATE TABLE {staging} ({shape.definitions})")
        return replace(copy, is_staged=True)

    def _finish_load(self, copy: Copy, shape: Shape) -> Copy:
        if not copy.is_staged:
            self._run(_altering(copy, shape, matched_by_id(copy.shape, shape), {}))
            return replace(copy, shape=shape)
        staging = self._records.staging_table(copy).sql
        copy = self._emptied(copy, shape)
        self._session.run(f"INSERT INTO {copy.name.sql} ({shape.names}) TABLE {staging}; DROP TABLE {staging}")
        return copy

    def _emptied(self, copy: Copy, shape: Shape) -> Copy:
        """Unlike TRUNCATE, DELETE neither waits for readers nor shows an empty table to one with an older snapshot."""
        table = copy.name.sql
        kept = matched_by_name(copy.shape, shape, matched_by_id(copy.shape, shape))
        altering = _altering(copy, shape, kept, None)
        # If a reader is in the way of ALTER TABLE, find that out before the rows are deleted.
        locking = [f"LOCK ONLY {table}"] if altering else []
        self._run([*locking, f"DELETE FROM ONLY {table}", *altering])
        return replace(copy, shape=shape, is_staged=False)

    def _run(self, statements: Sequence[str]) -> None:
        if statements:
            self._session.run(";".join(statements))


def _altering(copy: Copy, shape: Shape, kept: Mapping[Column, Column], defaults: Mapping[str, str] | None) -> list[str]:
    old = copy.shape
    statements = [f"ALTER TABLE {copy.name.sql} {it}" for it in alterations(old, shape, kept, copy.key_name, defaults)]
    if not old.key and (shape.key or tuple(map(kept.get, old.columns)) != shape.columns):
        statements.insert(0, f"DROP INDEX IF EXISTS {quoted(copy.name.schema, copy.row_index)}")
    return statements


def _checked(name: Name) -> Name:
    for part in name:
        if problem := name_problem(part):
            raise TableRefused(f"The name {part!r} in {name} {problem}.", f"Rename it. {OR_LEAVE_IT_OUT}")
    if name.schema.startswith("pg_"):
        raise TableRefused(
            f"The schema of {name} would start with pg_, which Postgres keeps for itself.",
            f"Give the source or the database another name. {OR_LEAVE_IT_OUT}",
        )
    return name
