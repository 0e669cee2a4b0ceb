"""Asking a binlog table's source for the rows that an erasure has found, where the table cannot answer for it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pkgutil import resolve_name
from typing import NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base import casts
from tailrace.config.registry import SOURCE_ROWS
from tailrace.crypto.value_hashes import Hasher
from tailrace.erasure.search import Search
from tailrace.stream.filter_marks import unmarked
from tailrace.stream.hidden_columns import hashed_in, revealed
from tailrace.stream.messages import SourceTable
from tailrace.stream.shards import MergedTable, ShardState, is_merged
from tailrace.warehouse.warehouse import Warehouse


class SourceRows(Protocol):
    """It is made from the warehouse and the source's name."""

    def read(self, table: SourceTable, keys: pa.Table | None) -> Iterator[pa.RecordBatch]:
        """Yield at least the rows with these keys, or all rows, as the source has them now. No `where` applies."""

    def close(self) -> None: ...


class _Origin(NamedTuple):
    """A table of the source, and the values that its rows get in a merged table."""

    table: SourceTable
    labels: Mapping[str, str]


def count_at_source(warehouse: Warehouse, source: str, table: SourceTable, hasher: Hasher, search: Search) -> int:
    """Count the source's rows that have a matched key, or that match the condition if the table has no key."""
    rows: SourceRows = resolve_name(SOURCE_ROWS)(warehouse, source)
    keys = search.present_keys()
    origins = _origins(table, search)

    def images(names: Sequence[str]) -> Iterator[dict[str, pa.ChunkedArray]]:
        schema = pa.schema(map(search.columns.schema.field, names))
        for origin in origins:
            own = None if keys is None else _keys_in(origin, keys)
            if own is None or len(own):
                # A hash cannot be looked up, so all the keys are read and hashed.
                wanted = own if own is None or hashed_in(origin.table).isdisjoint(origin.table.key) else None
                whole = unmarked(revealed(origin.table))
                for part in rows.read(whole, None if wanted is None else _as_in_source(wanted, whole)):
                    yield _as_stored(part, origin, schema, hasher)

    with contextlib.closing(rows):
        return search.count_among(images)


def _origins(table: SourceTable, search: Search) -> list[_Origin]:
    if not is_merged(table):
        return [_Origin(table, {})]
    merged = MergedTable.of(table)
    shards = search.shards_with(merged, merged.having(ShardState.STREAMING), search.found)
    return [_Origin(it.table, dict(zip(merged.label_columns, it.labels, strict=False))) for it in shards]


def _keys_in(origin: _Origin, keys: pa.Table) -> pa.Table:
    for name, label in origin.labels.items():
        keys = keys.filter(pc.equal(keys[name], label))
    return keys


def _as_in_source(keys: pa.Table, table: SourceTable) -> pa.Table:
    """A shard may spell its columns in another case, and have narrower types."""
    columns = {name.casefold(): keys[name] for name in keys.column_names}
    own = {name: casts.converted(columns[name.casefold()], table.schema.field(name).type) for name in table.key}
    return pa.table(own).drop_null()


def _as_stored(rows: pa.RecordBatch, origin: _Origin, schema: pa.Schema, hasher: Hasher) -> dict[str, pa.ChunkedArray]:
    spellings = {name.casefold(): name for name in rows.schema.names}
    hashed = hashed_in(origin.table)
    columns = {}
    for column in schema:
        if column.name in origin.labels:
            values = pa.repeat(origin.labels[column.name], len(rows))
        elif name := spellings.get(column.name.casefold()):
            values = hasher.hashes(rows[name]) if name in hashed else rows[name]
        else:
            values = pa.nulls(len(rows), column.type)
        columns[column.name] = casts.converted(pa.chunked_array([values]), column.type)
    return columns
