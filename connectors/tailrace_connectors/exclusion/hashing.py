"""Putting hashes in the place of a hashed column's values, wherever a message has any."""

from collections.abc import Collection, Sequence
from typing import TypeVar

import pyarrow as pa
from msgspec.structs import replace

from tailrace.crypto.value_hashes import Hasher
from tailrace.stream.conditions import Condition, Unknown, terms_in
from tailrace.stream.hidden_columns import PARTITIONED_BY_EXCLUDED, hashed_in, hidden_in, revealed
from tailrace.stream.messages import (
    Cascade,
    ChunkEnd,
    ForeignKeyLink,
    RowChanges,
    SchemaChange,
    SnapshotRows,
    SourceTable,
)

Rows = TypeVar("Rows", RowChanges, SnapshotRows)
_CURSOR_PURPOSE = "cursor of a hashed key"


class Hashing:
    """Each `table` is as the stream has it. The messages already lack its excluded columns."""

    def __init__(self, hasher: Hasher) -> None:
        self._hasher = hasher

    def rows(self, message: Rows, table: SourceTable) -> Rows:
        hashed = hashed_in(table)
        return (
            replace(message, rows=self._hashed(message.rows, message.rows.schema.names, hashed)) if hashed else message
        )

    def schema_change(self, change: SchemaChange) -> SchemaChange:
        defaults = change.defaults
        if defaults is not None:
            defaults = self._hashed(defaults, defaults.schema.names, hashed_in(change.table))
        removed = change.removed and without_values(change.removed, change.earlier, change.table)
        return replace(change, defaults=defaults, removed=removed)

    def cascade(self, event: Cascade, child: SourceTable) -> Cascade:
        old = self._hashed(event.old, event.link.columns, hashed_in(child))
        new = None if event.new is None else self._hashed(event.new, event.link.columns, hashed_in(child))
        return replace(event, old=old, new=new)

    def chunk_end(self, end: ChunkEnd, table: SourceTable) -> ChunkEnd:
        """The source needs the clear key to go on from, so the cursor is encrypted and not hashed."""
        if end.cursor is None or hashed_in(table).isdisjoint(table.key):
            return end
        return replace(end, cursor=self._hasher.key.encrypt_to_text(end.cursor.encode(), _CURSOR_PURPOSE))

    def opened_cursor(self, cursor: str | None, table: SourceTable) -> str | None:
        if cursor is None or hashed_in(table).isdisjoint(table.key):
            return cursor
        return self._hasher.key.decrypt_text(cursor, _CURSOR_PURPOSE).decode()

    def _hashed(self, rows: pa.RecordBatch, names: Sequence[str], hashed: Collection[str]) -> pa.RecordBatch:
        for place, name in enumerate(names):
            if name in hashed:
                rows = rows.set_column(place, rows.schema.names[place], self._hasher.hashes(rows.column(place)))
        return rows


def without_values(condition: Condition, *tables: SourceTable) -> Condition:
    """Give up a condition on a hidden column. It quotes clear values, and the copy has none to compare them with."""
    hidden = {name for table in tables for name in hidden_in(table)}
    is_hidden = hidden and any(term.column in hidden for term in terms_in(condition))
    return Unknown(PARTITIONED_BY_EXCLUDED) if is_hidden else condition


def why_unmatched(link: ForeignKeyLink, child: SourceTable, parent: SourceTable | None) -> str | None:
    """Say why the copy cannot find the rows of a foreign key's action by their hashes, if so."""
    hashed = [name in hashed_in(child) for name in link.columns]
    if parent and hashed != [name in hashed_in(parent) for name in link.referenced]:
        return "a foreign-key action went by a column that is hashed in only one of its two tables"
    if link.equality != "exact" and any(hashed):
        types = (revealed(child).schema.field(name).type for name in link.columns if name in hashed_in(child))
        if pa.string() in types:
            return "a foreign-key action went by hashed text, which the server may match in another spelling"
    return None
