"""`information_schema`, as far as a user may read the warehouse. A database is what the standard calls a schema.

Names come from the catalog. Whatever needs a table's log comes from a function that DuckDB calls for each table that
its filters on the names have left, so a query about one table opens one log.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tailrace.catalog.catalog import TableKind
from tailrace.catalog.views import ViewEntry
from tailrace.errors import DamagedData, MasterKeyError
from tailrace.sql.engine.context import Context, Relation
from tailrace.sql.engine.describe import type_name
from tailrace.sql.engine.metadata.shapes import Shape, shapes_of
from tailrace.sql.engine.views.binding import visible_definition
from tailrace.sql.syntax.names import CATALOG

if TYPE_CHECKING:
    from tailrace.sql.engine.engine import Engine

_Row = dict[str, Any]
_TEXT = pa.string()
_NUMBER = pa.int32()
_NAMES = dict.fromkeys(("table_catalog", "table_schema", "table_name"), _TEXT)
_CONSTRAINT_NAMES = dict.fromkeys(("constraint_catalog", "constraint_schema", "constraint_name"), _TEXT)


@dataclass(frozen=True)
class _Listing:
    names: pa.Schema
    """The columns that the catalog fills."""
    covers: Callable[[Relation], bool] = lambda _: True
    details: pa.Schema | None = None
    details_of: Callable[[Context, Sequence[Relation]], list[list[_Row]]] = lambda _, __: []
    """The rows of each relation, which may be none."""


def _by_shape(rows_of: Callable[[Shape], Iterator[_Row]]) -> Callable[[Context, Sequence[Relation]], list[list[_Row]]]:
    return lambda context, relations: [list(rows_of(it)) if it else [] for it in shapes_of(context, relations)]


def _columns(shape: Shape) -> Iterator[_Row]:
    for position, (column, comment) in enumerate(zip(shape.schema, shape.column_comments, strict=True), 1):
        is_decimal = pa.types.is_decimal(column.type)
        yield {
            "column_name": column.name,
            "ordinal_position": position,
            "is_nullable": "YES" if column.nullable else "NO",
            "data_type": type_name(column.type),
            "numeric_precision": column.type.precision if is_decimal else None,
            "numeric_scale": column.type.scale if is_decimal else None,
            "column_comment": comment,
        }


def _constraints(shape: Shape) -> Iterator[_Row]:
    if shape.key:
        yield {"constraint_type": "PRIMARY KEY"}


def _key_columns(shape: Shape) -> Iterator[_Row]:
    return ({"column_name": name, "ordinal_position": position} for position, name in enumerate(shape.key, 1))


def _definitions(context: Context, views: Sequence[Relation]) -> list[list[_Row]]:
    def query_of(view: Relation) -> str | None:
        with contextlib.suppress(DamagedData, MasterKeyError):
            if isinstance(view, ViewEntry) and (definition := visible_definition(context, view)):
                return definition.query
        return None

    return [[{"view_definition": query_of(view)}] for view in views]


def _may_have_key(relation: Relation) -> bool:
    return relation.kind == TableKind.BINLOG


_COLUMNS = {
    "column_name": _TEXT,
    "ordinal_position": _NUMBER,
    **dict.fromkeys(("column_default", "is_nullable", "data_type"), _TEXT),
    **dict.fromkeys(("character_maximum_length", "numeric_precision", "numeric_scale"), _NUMBER),
    "column_comment": _TEXT,
}
_LISTINGS = {
    "tables": _Listing(pa.schema(_NAMES | {"table_type": _TEXT, "kind": _TEXT})),
    "columns": _Listing(pa.schema(_NAMES), details=pa.schema(_COLUMNS), details_of=_by_shape(_columns)),
    "views": _Listing(
        pa.schema(_NAMES), lambda it: isinstance(it, ViewEntry), pa.schema({"view_definition": _TEXT}), _definitions
    ),
    "table_constraints": _Listing(
        pa.schema(_CONSTRAINT_NAMES | _NAMES),
        _may_have_key,
        pa.schema({"constraint_type": _TEXT}),
        _by_shape(_constraints),
    ),
    "key_column_usage": _Listing(
        pa.schema(_CONSTRAINT_NAMES | _NAMES),
        _may_have_key,
        pa.schema({"column_name": _TEXT, "ordinal_position": _NUMBER}),
        _by_shape(_key_columns),
    ),
}


def query_of(table: str, context: Context, engine: "Engine") -> str:
    """Return a query for one of its tables."""
    if table == "schemata":
        rows = [{"catalog_name": CATALOG, "schema_name": name} for name in context.visible_databases()]
        schema = pa.schema({"catalog_name": _TEXT, "schema_name": _TEXT})
        return f"FROM {engine.register(pa.Table.from_pylist(rows, schema))}"
    listing = _LISTINGS[table]
    relations = list(filter(listing.covers, context.relations()))
    names = pa.Table.from_pylist(list(map(_names_of, relations)), listing.names)
    if listing.details is None:
        return f"FROM {engine.register(names)}"
    kind = pa.list_(pa.struct(listing.details))

    def details_at(places: pa.ChunkedArray) -> pa.Array:
        return pa.array(listing.details_of(context, [relations[place] for place in places.to_pylist()]), kind)

    numbered = engine.register(names.append_column("place", pa.arange(0, len(names))))
    function = engine.register_function(details_at, type_name(kind))
    unnested = f"SELECT * EXCLUDE (place), unnest({function}(place)) AS details FROM {numbered}"
    return f"SELECT * EXCLUDE (details), details.* FROM ({unnested})"


def _names_of(relation: Relation) -> _Row:
    return {
        "constraint_catalog": CATALOG,
        "constraint_schema": relation.database,
        # Tools join on the schema and this name alone, so it differs between tables.
        "constraint_name": f"{relation.name}_pkey",
        "table_catalog": CATALOG,
        "table_schema": relation.database,
        "table_name": relation.name,
        "table_type": "VIEW" if isinstance(relation, ViewEntry) else "BASE TABLE",
        "kind": str(relation.kind),
    }
