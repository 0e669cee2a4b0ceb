"""ERASE and REORG, which binlog tables take too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import DataFile, Metadata
from tailrace.delta.log.stored_schemas import has_schema_on_read
from tailrace.delta.maintenance.purge import has_remains, purge
from tailrace.erasure.copies import trim_stream_topic
from tailrace.erasure.plans import Erased
from tailrace.erasure.rows import erase_rows
from tailrace.erasure.withheld_columns import erase_columns
from tailrace.errors import SqlError, TailraceError
from tailrace.sql.engine.context import Access, Context, Statement, confirmation
from tailrace.sql.managed.columns import is_dropped
from tailrace.sql.managed.plans import Expression, Subject
from tailrace.sql.managed.targets import Target
from tailrace.sql.statements import clauses
from tailrace.sql.syntax.names import read_table_name
from tailrace.sql.syntax.redaction import MASK
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind
from tailrace.stream.source_metadata import has_source
from tailrace.upkeep.histories import history_of

_ERASED = pa.schema(
    {
        "files": pa.int64(),
        "first_version": pa.int64(),
        "last_version": pa.int64(),
        "sinks": pa.list_(pa.string()),
        "notes": pa.string(),
    }
)


@dataclass(frozen=True)
class Erase:
    subject: Subject
    condition: Expression = field(repr=False)

    def run(self, context: Context) -> pa.Table:
        entry = context.find_table(self.subject.name, Access.ADMIN)
        erased = self._erase(context, entry)
        notes = list(_notes_on(erased))
        for dropped in context.tables(entry.database, dropped=True):
            if dropped.name == entry.name:
                notes += self._erase_dropped(context, dropped)
        done = f"No file of {entry.full_name} holds such a row."
        if erased.files:
            done = f"Erased the rows from {_files(erased.files)} of {entry.full_name}."
        message = " ".join([done, *notes])
        _trim_kafka(context, entry, message)
        row = [erased.files, *(erased.versions or (None, None)), erased.sinks, " ".join(notes)]
        return confirmation(message, pa.Table.from_pylist([dict(zip(_ERASED.names, row, strict=True))], _ERASED))

    def _erase(self, context: Context, entry: TableEntry) -> Erased:
        from tailrace.sql.managed.stored_images import matching_ids  # Here, as it loads DuckDB.

        table = context.warehouse.open_table(entry)
        target = Target(context, entry, table, table.log.snapshot())
        condition = partial(matching_ids, target, self.subject, self.condition)
        return erase_rows(context.warehouse, entry, condition, context.user)

    def _erase_dropped(self, context: Context, entry: TableEntry) -> list[str]:
        """UNDROP could bring the rows back with an earlier table of the same name."""
        if not context.may(entry.database, Access.ADMIN):
            return ["A dropped table of that name was not searched, as that takes ADMIN on the database."]
        try:
            erased = self._erase(context, entry)
        except SqlError:
            return ["A dropped table of that name was not searched, as the condition does not fit it. Purge it."]
        done = f"They were also erased from {_files(erased.files)} of a dropped table of that name."
        return [done, *_notes_on_sinks(erased)] if erased.files else []


@dataclass(frozen=True)
class Reorg:
    subject: Subject
    condition: Expression

    def run(self, context: Context) -> pa.Table:
        target = Target.find(context, self.subject.name, allow_binlog=True)
        name = target.entry.full_name
        chosen = self._chosen_files(target) if self.condition else target.snapshot.files.values()
        tables = [(target.table, target.snapshot, chosen)]
        if not self.condition and (history := history_of(target.table, target.snapshot)):
            tables.append((history.table, history.snapshot, history.snapshot.files.values()))
        count = 0
        for table, snapshot, files in tables:
            has_left = partial(_has_left, snapshot.metadata)
            paths = {file.path for file in files if has_remains(table, snapshot, file, has_left)}
            purge(table, snapshot, paths, has_left, context.user, target.require_listed)
            count += len(paths)
        said = [f"Purged {_files(count)} of {name}. VACUUM frees the old ones."] if count else []
        if not self.condition and context.may(target.entry, Access.ADMIN):
            said += _erase_clear_values(context, target)
        return confirmation(" ".join(said) or f"{name} has no deleted rows or dropped columns to purge.")

    def _chosen_files(self, target: Target) -> list[DataFile]:
        from tailrace.sql.managed.stored_images import matching_ids  # Here, as it loads DuckDB.

        reader = Reader(target.table, target.snapshot)
        files = list(target.snapshot.files.values())
        schema = pa.schema(map(reader.schema.field, target.snapshot.metadata.partition_columns))

        def partitions(names: Sequence[str]) -> Iterator[tuple[NDArray[np.int64], dict[str, pa.ChunkedArray]]]:
            values = {name: [reader.partition_value(file, name) for file in files] for name in names}
            yield np.arange(len(files)), {it: pa.chunked_array([values[it]], schema.field(it).type) for it in names}

        try:
            return [files[it] for it in matching_ids(target, self.subject, self.condition, schema, partitions)]
        except SqlError as error:
            raise SqlError(error.cause, "The condition of REORG can use only the table's partition columns.") from None


def parse(cursor: TokenCursor) -> Statement | None:
    if cursor.accept("ERASE"):
        cursor.expect("FROM")
        subject = clauses.read_subject(cursor, ())
        cursor.expect("WHERE")
        condition = clauses.read_expression(cursor, "a condition", "ORDER", "LIMIT")
        # Run from the shell's history, `name <> '***'` would erase every row.
        if any(token.kind is TokenKind.STRING and token.value == MASK for token in condition):
            raise SqlError(
                f"The condition has {MASK} where a value belongs.", "Values are not saved. Type it in again."
            )
        return Erase(subject, condition)
    if cursor.accept("REORG"):
        cursor.accept("TABLE")
        subject = Subject(read_table_name(cursor))
        condition = clauses.read_expression(cursor, "a condition", "APPLY") if cursor.accept("WHERE") else ()
        for word in ("APPLY", "(", "PURGE", ")"):
            cursor.expect(word)
        return Reorg(subject, condition)
    return None


def _erase_clear_values(context: Context, target: Target) -> Iterator[str]:
    """Yield what there is to say about it."""
    if not (erased := erase_columns(context.warehouse, target.entry, context.user, target.require_listed)):
        return
    name = target.entry.full_name
    _trim_kafka(context, target.entry, f"The files of {name} no longer have the clear values.")
    if erased.files:
        yield f"Erased the clear values of hashed and excluded columns from {_files(erased.files)} of {name}."
    for column in erased.in_paths:
        yield (
            f"Earlier versions were partitioned by {column}, so its clear values stay in the names of their folders and"
            " in the Delta log. They go once the table has changed again and its retention has passed."
        )


def _has_left(metadata: Metadata, physical: str) -> bool:
    """A managed table's files may also hold columns that it has yet to declare."""
    return (
        is_dropped(metadata, physical)
        if has_schema_on_read(metadata)
        else physical not in metadata.physical_names.values()
    )


def _trim_kafka(context: Context, entry: TableEntry, done: str) -> None:
    if not has_source(context.warehouse.open_table(entry).log.snapshot().metadata):
        return
    try:
        trim_stream_topic(context.warehouse, entry.source_name)
    except TailraceError as error:
        error.cause = f"{done} But the source's stream topic still has its old messages. {error.cause}"
        error.remedy = f"{error.remedy} Kafka's user needs Delete on that topic. Then run the statement again."
        raise


def _notes_on(erased: Erased) -> Iterator[str]:
    if erased.versions:
        first, last = erased.versions
        which = f"versions {first} to {last}" if first < last else f"version {first}"
        yield f"Other Delta readers can no longer read {which}. Tailrace shows the other rows, but cannot restore them."
    yield from _notes_on_sinks(erased)
    yield from erased.notes


def _notes_on_sinks(erased: Erased) -> Iterator[str]:
    if erased.sinks:
        yield f"These sinks have published versions with the rows, and may keep them: {', '.join(erased.sinks)}."
    elif erased.files:
        yield "No sink had received them."
    if erased.owed_sinks:
        yield f"The rows' keys stay until these sinks have published the deletes: {', '.join(erased.owed_sinks)}."
    if erased.untold_sinks:
        yield f"The table has no key, so these get no delete for them: {', '.join(erased.untold_sinks)}."


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"
