"""Changing a managed table's columns, which touches only its metadata, and the names that files give them."""

import itertools
import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.base import formats
from tailrace.base.conversions import delta_widens
from tailrace.base.phrases import did_you_mean
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.features import MAPPING_PROPERTY, WIDENING_PROPERTY
from tailrace.delta.log.layout import HIGHEST_COLUMN_ID
from tailrace.delta.log.stored_schemas import SCHEMA_ON_READ_PROPERTY, has_schema_on_read
from tailrace.delta.schema.types import (
    FEED_COLUMNS,
    UPDATE_NUMBER,
    arrow_depth,
    column_id,
    first_type,
    inner_fields,
    needs_mapping,
    physical_name,
    to_schema_string,
    widened_types,
    with_attributes,
    with_inner_fields,
    with_mapping,
    with_other_type,
    with_widening,
)
from tailrace.errors import NotFound, SqlError

RESERVED_NAMES = frozenset({*FEED_COLUMNS, UPDATE_NUMBER})
_RETIRED_PROPERTY = "tailrace.retiredColumns"
"""The physical names of dropped columns, which no other may take."""
_ANY_PLAIN_NAME = "*"
_CODED_NAME = re.compile(r"col-.{14}5.{21}")
"""It has a UUID of version 5."""
_ORIGIN_PROPERTY = "tailrace.origin"
_MAX_ARROW_NESTING = 62
"""Arrow takes no deeper column from a query. It counts a map as two levels."""


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    comment: str | None = None


def as_managed(metadata: Metadata) -> Metadata:
    """A table that outlived its source gives up that source's key with its first write, as nothing upholds it."""
    properties = {name: value for name, value in metadata.properties.items() if name != _ORIGIN_PROPERTY}
    if not has_schema_on_read(metadata):
        properties[SCHEMA_ON_READ_PROPERTY] = str(formats.SCHEMA_ON_READ.version)
    if _ORIGIN_PROPERTY in metadata.properties and MAPPING_PROPERTY in properties:
        # Its files may hold columns that the source dropped, under names that nobody noted.
        properties[_RETIRED_PROPERTY] = json.dumps([_ANY_PLAIN_NAME])
    return metadata if properties == metadata.properties else replace(metadata, properties=properties)


def column_named(metadata: Metadata, name: str) -> pa.Field | None:
    """Find a column without regard to letter case."""
    names = list(map(str.lower, metadata.physical_names))
    return metadata.stored_schema.field(names.index(name.lower())) if name.lower() in names else None


def find_column(metadata: Metadata, name: str) -> pa.Field:
    if (column := column_named(metadata, name)) is None:
        remedy = did_you_mean(name, metadata.schema.names) or "DESCRIBE lists its columns, and ALTER TABLE adds one."
        raise NotFound(f"The table {metadata.name} has no column {name}.", remedy)
    return column


def hidden_name(metadata: Metadata, name: str) -> str:
    """Return the physical name under which files hold a column that the table lacks.

    Every load derives the same name, and so does ADD COLUMN, which thereby reveals the values that were stored earlier.
    """
    retired = _retired(metadata)
    taken = {other.lower() for other in (*metadata.physical_names.values(), *retired, *RESERVED_NAMES)}
    plain = [] if _ANY_PLAIN_NAME in retired or needs_mapping(pa.schema({name: pa.null()})) else [name.lower()]
    coded = (f"col-{uuid.uuid5(uuid.UUID(metadata.id), f'{attempt} {name.lower()}')}" for attempt in itertools.count())
    return next(candidate for candidate in itertools.chain(plain, coded) if candidate not in taken)


def is_dropped(metadata: Metadata, physical: str) -> bool:
    """Whether no column can ever show the values that files hold under this name. Compare `hidden_name`."""
    if physical in metadata.physical_names.values():
        return False
    retired = _retired(metadata)
    return physical in retired or (_ANY_PLAIN_NAME in retired and not _CODED_NAME.fullmatch(physical))


def with_columns(metadata: Metadata, columns: Sequence[Column], *, may_be_hidden: bool) -> Metadata:
    """Add all at once, as one by one takes quadratic time. `may_be_hidden` says that a file may already hold them."""
    added: dict[str, tuple[pa.Field, str]] = {}
    for column in columns:
        _require_free(metadata, column.name)
        _require_readable(column.name, column.type)
        if twin := added.get(column.name.lower()):
            _require_free(_with_schema(metadata, pa.schema([twin[0]])), column.name)
        physical = hidden_name(metadata, column.name)
        if not may_be_hidden and physical == column.name.lower():
            physical = column.name
        field = with_attributes(pa.field(column.name, column.type), {"comment": column.comment})
        added[column.name.lower()] = field, physical
    if MAPPING_PROPERTY not in metadata.properties and all(field.name == name for field, name in added.values()):
        fields = [field for field, _ in added.values()]
    else:
        metadata = with_mapping_on(metadata)
        fields = [with_mapping(field, 0, name) for field, name in added.values()]
    return _with_schema(metadata, pa.schema([*metadata.stored_schema, *fields]))


def without_columns(metadata: Metadata) -> Metadata:
    """Retire every column, for a table that is being replaced."""
    emptied = _with_retired(metadata, [*_retired(metadata), *metadata.physical_names.values()])
    return _with_schema(replace(emptied, partition_columns=()), pa.schema([]))


def with_columns_carried_on(metadata: Metadata, columns: Sequence[Column], earlier: Metadata) -> Metadata:
    """Add the columns of a table that is being replaced, whose feed still reads the files of `earlier`.

    A column goes on from the one of its name if Delta can read that one's values in its type. Any other is new.
    """
    before = {field.name: field for field in earlier.stored_schema}
    kinds = dict(zip(earlier.schema.names, earlier.schema.types, strict=True))
    carried: list[tuple[pa.Field, Column]] = []
    new = []
    for column in columns:
        field = before.pop(column.name, None)
        is_alike = field is not None and kinds[column.name] == column.type
        may_widen = field is not None and column.name not in earlier.partition_columns and not widened_types(field)
        if is_alike or (may_widen and delta_widens(kinds[column.name], column.type)):
            carried.append((with_attributes(field, {"comment": column.comment}), column))
        else:
            new.append(column)
    names = [*metadata.schema.names, *(column.name for column in columns)]
    revived = {physical_name(field) for field, _ in carried}
    metadata = _with_retired(metadata, [name for name in _retired(metadata) if name not in revived])
    metadata = _with_schema(metadata, pa.schema([*metadata.stored_schema, *(field for field, _ in carried)]))
    for _, column in carried:
        if kinds[column.name] != column.type:
            metadata = with_column_retyped(metadata, column.name, column.type, has_files=True)
    metadata = with_columns(metadata, new, may_be_hidden=False)
    return _with_schema(metadata, pa.schema(map(metadata.stored_schema.field, names)))


def without_column(metadata: Metadata, name: str) -> Metadata:
    column = find_column(metadata, name)
    _require_unpartitioned(metadata, column, "dropped")
    if len(metadata.schema) - len(metadata.partition_columns) == 1:
        raise SqlError(f"{column.name} is the last column that {metadata.name} stores.", "Add another one first.")
    metadata = with_mapping_on(metadata)
    metadata = _with_retired(metadata, [*_retired(metadata), physical_name(column)])
    return _with_schema(metadata, metadata.stored_schema.remove(metadata.schema.get_field_index(column.name)))


def with_column_renamed(metadata: Metadata, name: str, new_name: str) -> Metadata:
    name = find_column(metadata, name).name
    if name.lower() != new_name.lower():
        _require_free(metadata, new_name)
    metadata = with_mapping_on(metadata)
    partition_columns = tuple(new_name if other == name else other for other in metadata.partition_columns)
    metadata = _with_replaced(metadata, name, find_column(metadata, name).with_name(new_name))
    return replace(metadata, partition_columns=partition_columns)


def with_column_retyped(metadata: Metadata, name: str, kind: pa.DataType, *, has_files: bool) -> Metadata:
    column = find_column(metadata, name)
    if column.type == kind:
        return metadata
    _require_unpartitioned(metadata, column, "given another type")
    _require_readable(column.name, kind)
    if has_files and first_type(column) == column.type and delta_widens(column.type, kind):
        metadata = _with_replaced(metadata, column.name, with_widening(column.with_type(kind), column.type))
    else:
        metadata = _with_replaced(metadata, column.name, with_other_type(column, kind))
    properties = {name: value for name, value in metadata.properties.items() if name != WIDENING_PROPERTY}
    widening = {WIDENING_PROPERTY: "true"} if any(map(widened_types, metadata.stored_schema)) else {}
    return replace(metadata, properties=properties | widening)


def with_column_comment(metadata: Metadata, name: str, comment: str | None) -> Metadata:
    column = find_column(metadata, name)
    return _with_replaced(metadata, column.name, with_attributes(column, {"comment": comment}))


def with_mapping_on(metadata: Metadata) -> Metadata:
    return _with_schema(
        replace(metadata, properties={**metadata.properties, MAPPING_PROPERTY: "name"}), metadata.stored_schema
    )


def _with_replaced(metadata: Metadata, name: str, column: pa.Field) -> Metadata:
    return _with_schema(metadata, metadata.stored_schema.set(metadata.schema.get_field_index(name), column))


def _with_schema(metadata: Metadata, schema: pa.Schema) -> Metadata:
    """With column mapping, each column and each field of a struct that has no id gets one."""
    if MAPPING_PROPERTY not in metadata.properties:
        return replace(metadata, schema_string=to_schema_string(schema))
    numbers = itertools.count(int(metadata.properties.get(HIGHEST_COLUMN_ID, 0)) + 1)

    def mapped(field: pa.Field) -> pa.Field:
        field = field if column_id(field) else with_mapping(field, next(numbers), physical_name(field))
        return field.with_type(with_inner_fields(field.type, map(mapped, inner_fields(field.type))))

    text = to_schema_string(pa.schema(map(mapped, schema)))
    properties = {**metadata.properties, HIGHEST_COLUMN_ID: str(next(numbers) - 1)}
    return replace(metadata, schema_string=text, properties=properties)


def _retired(metadata: Metadata) -> list[str]:
    return list(json.loads(metadata.properties.get(_RETIRED_PROPERTY, "[]")))


def _with_retired(metadata: Metadata, names: Sequence[str]) -> Metadata:
    others = {name: value for name, value in metadata.properties.items() if name != _RETIRED_PROPERTY}
    return replace(metadata, properties=others | ({_RETIRED_PROPERTY: json.dumps(names)} if names else {}))


def _require_readable(name: str, kind: pa.DataType) -> None:
    if arrow_depth(kind) > _MAX_ARROW_NESTING:
        raise SqlError(
            f"The column {name} is nested more than {_MAX_ARROW_NESTING} levels deep, counting each MAP as two.",
            "Keep such values as JSON text.",
        )


def require_usable_name(name: str) -> None:
    if not name or name.lower() in RESERVED_NAMES:
        raise SqlError(f"A column cannot be called `{name}`: the change feed uses such names.", "Choose another name.")


def _require_free(metadata: Metadata, name: str) -> None:
    require_usable_name(name)
    if (other := column_named(metadata, name)) is not None:
        raise SqlError(
            f"The table {metadata.name} already has a column {other.name}.",
            "Choose a name that differs in more than letter case.",
        )


def _require_unpartitioned(metadata: Metadata, column: pa.Field, fate: str) -> None:
    if column.name in metadata.partition_columns:
        raise SqlError(
            f"{column.name} cannot be {fate}, as {metadata.name} is partitioned by it.",
            "Copy the rows into another table with CREATE TABLE … AS SELECT.",
        )
