"""The metadata calls that list databases, tables and keys. They run in a worker, with the user's rights.

A database is what Flight SQL calls a schema. There are no catalogs, so that tools write names of two parts.
"""

import fnmatch
import glob
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tailrace.catalog.views import ViewEntry
from tailrace.sql.engine.context import Context, Relation
from tailrace.sql.engine.metadata.shapes import shape_of, shapes_of
from tailrace.sql.syntax.names import CATALOG
from tailrace_pipeline.console.flight.columns import for_clients

_TABLES_PER_BATCH = 256


def _required(name: str, kind: pa.DataType | None = None) -> pa.Field:
    return pa.field(name, kind or pa.string(), nullable=False)


def _column_of_table(prefix: str = "") -> list[pa.Field]:
    place = [pa.field(f"{prefix}{name}_name", pa.string()) for name in ("catalog", "db_schema")]
    return [*place, _required(f"{prefix}table_name"), _required(f"{prefix}column_name")]


CATALOGS = pa.schema([_required("catalog_name")])
TABLE_TYPES = pa.table([["TABLE", "VIEW"]], schema=pa.schema([_required("table_type")]))
FOREIGN_KEYS = pa.schema(
    [
        *_column_of_table("pk_"),
        *_column_of_table("fk_"),
        _required("key_sequence", pa.int32()),
        pa.field("fk_key_name", pa.string()),
        pa.field("pk_key_name", pa.string()),
        _required("update_rule", pa.uint8()),
        _required("delete_rule", pa.uint8()),
    ]
)
"""The warehouse has none: it keeps a source's rows, and not its constraints."""


@dataclass(frozen=True)
class Databases:
    catalog: str
    pattern: str | None

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([pa.field("catalog_name", pa.string()), _required("db_schema_name")])

    def run(self, context: Context) -> pa.RecordBatchReader:
        names = filter(_like(self.pattern), context.visible_databases() if is_our_catalog(self.catalog) else ())
        return pa.Table.from_pylist([{"db_schema_name": name} for name in sorted(names)], self.schema).to_reader()


@dataclass(frozen=True)
class Tables:
    catalog: str
    database_pattern: str | None
    pattern: str | None
    types: Sequence[str]
    with_columns: bool

    @property
    def schema(self) -> pa.Schema:
        columns = [_required("table_schema", pa.binary())] if self.with_columns else []
        return pa.schema([*_column_of_table()[:3], _required("table_type"), *columns])

    def run(self, context: Context) -> pa.RecordBatchReader:
        is_database = _like(self.database_pattern)
        is_table = _like(self.pattern)
        types = {kind.upper().removeprefix("BASE ") for kind in self.types}
        found = [
            relation
            for relation in _relations(context, self.catalog)
            if is_database(relation.database) and is_table(relation.name) and (not types or _type_of(relation) in types)
        ]
        return pa.RecordBatchReader.from_batches(self.schema, self._batches(context, found))

    def _batches(self, context: Context, found: Sequence[Relation]) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(found), _TABLES_PER_BATCH):
            relations = found[start : start + _TABLES_PER_BATCH]
            rows = [_names_of(relation) | {"table_type": _type_of(relation)} for relation in relations]
            if self.with_columns:
                for row, shape in zip(rows, shapes_of(context, relations), strict=True):
                    # One damaged table, or one view that does not work, must not hide the others.
                    columns = for_clients(shape.schema.remove_metadata() if shape else pa.schema([]))
                    row["table_schema"] = columns.serialize().to_pybytes()
            yield pa.RecordBatch.from_pylist(rows, self.schema)


@dataclass(frozen=True)
class PrimaryKeys:
    catalog: str
    database: str
    table: str

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            [*_column_of_table(), _required("key_sequence", pa.int32()), pa.field("key_name", pa.string())]
        )

    def run(self, context: Context) -> pa.RecordBatchReader:
        rows = [
            _names_of(relation) | {"column_name": column, "key_sequence": place, "key_name": f"{relation.name}_pkey"}
            for relation in _relations(context, self.catalog)
            if relation.name == self.table and self.database in ("", relation.database)
            if not isinstance(relation, ViewEntry)  # It has no key, and finding its shape could fail.
            for place, column in enumerate(shape_of(context, relation).key, 1)
        ]
        return pa.Table.from_pylist(rows, self.schema).to_reader()


Listing = Databases | Tables | PrimaryKeys


def is_our_catalog(name: str) -> bool:
    """The empty name means none. `information_schema` must name one, so tools may pass that on."""
    return name in ("", CATALOG)


def _relations(context: Context, catalog: str) -> list[Relation]:
    return context.relations() if is_our_catalog(catalog) else []


def _names_of(relation: Relation) -> dict[str, Any]:
    return {"db_schema_name": relation.database, "table_name": relation.name}


def _type_of(relation: Relation) -> str:
    return "VIEW" if isinstance(relation, ViewEntry) else "TABLE"


def _like(pattern: str | None) -> Callable[[str], object]:
    """Return a test for a pattern of LIKE. It goes through `fnmatch`, whose expressions never take exponential time."""
    wildcards = {"%": "*", "_": "?"}
    parts = re.findall(r"\\?.", "%" if pattern is None else pattern, re.DOTALL)
    return re.compile(fnmatch.translate("".join(wildcards.get(part) or glob.escape(part[-1]) for part in parts))).match
