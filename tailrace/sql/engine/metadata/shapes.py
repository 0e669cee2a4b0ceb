"""The columns and the key of tables and views. `Context.relations` lists those that a user may read."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.base.thread_pools import STORAGE_THREADS, in_order
from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.catalog.views import ViewEntry
from tailrace.delta.log.actions import Metadata
from tailrace.delta.schema.types import column_attribute
from tailrace.errors import StorageError, TailraceError
from tailrace.sql.engine.context import Context, Relation
from tailrace.sql.engine.views.definition import Definition
from tailrace.sql.syntax.names import TableName
from tailrace.sql.syntax.tokens import quoted, tokenize
from tailrace.stream.source_metadata import SourceMetadata


@dataclass(frozen=True)
class Shape:
    schema: pa.Schema
    """The key's columns are not nullable."""
    key: tuple[str, ...]
    """The source's key, in its order. Managed tables and views have none."""
    comment: str | None
    column_comments: tuple[str | None, ...]


def shape_of(context: Context, relation: Relation) -> Shape:
    """Read a table's log, or bind a view's query, whose types follow those of its tables."""
    if isinstance(relation, ViewEntry):
        shape = shape_of_query(context, TableName(relation.database, relation.name))
        return replace(shape, comment=Definition.of(relation, context.warehouse).comment)
    metadata = context.warehouse.open_table(relation).log.snapshot().metadata
    key = key_of(relation, metadata)
    schema = pa.schema([column.with_nullable(column.name not in key) for column in metadata.schema])
    comments = tuple(column_attribute(column, "comment") for column in metadata.stored_schema)
    return Shape(schema, key, metadata.description, comments)


def key_of(entry: TableEntry, metadata: Metadata) -> tuple[str, ...]:
    """Nothing upholds the key of a table that has outlived its source."""
    source = SourceMetadata.of(metadata) if entry.kind == TableKind.BINLOG else None
    return source.key if source else ()


def shapes_of(context: Context, relations: Sequence[Relation]) -> list[Shape | None]:
    """Return the shape of each, read side by side. A damaged table or a view that does not work has None."""

    def find(relation: Relation) -> Shape | None:
        try:
            return shape_of(context, relation)
        except StorageError:  # An outage must not look like tables without columns.
            raise
        except TailraceError:
            return None

    tables = [relation for relation in relations if not isinstance(relation, ViewEntry)]
    found = {table.id: outcome.result() for table, outcome in in_order(find, tables, STORAGE_THREADS)}
    # Views go one by one, as each takes a DuckDB.
    return [found[relation.id] if relation.id in found else find(relation) for relation in relations]


def shape_of_query(context: Context, name: TableName) -> Shape:
    """Return the columns that a query of this name gives, without running it."""
    # Here, so that only views pay for loading DuckDB.
    from tailrace.sql.engine.query import Binder

    with contextlib.closing(context.engine()) as engine:
        query = tokenize(f"FROM {quoted(name.database or '')}.{quoted(name.table)}")
        schema = engine.schema_of(Binder(engine, context).bound(query))
    return Shape(schema, (), None, (None,) * len(schema))
