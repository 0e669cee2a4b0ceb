"""SHOW CREATE TABLE and SHOW CREATE VIEW, whose output runs."""

from dataclasses import dataclass

import pyarrow as pa

from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.views import ViewEntry
from tailrace.crypto.table_encryption import is_encrypted
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.features import DELETION_VECTORS_PROPERTY
from tailrace.delta.schema.types import column_attribute
from tailrace.errors import AccessDenied, SqlError
from tailrace.sql.engine.context import Context, Relation
from tailrace.sql.engine.describe import type_name
from tailrace.sql.engine.metadata.shapes import key_of
from tailrace.sql.managed.properties import ENCRYPTION_CHOICE, with_properties
from tailrace.sql.syntax.names import TableName, spelled, string_literal


@dataclass(frozen=True)
class ShowCreate:
    name: TableName
    is_view: bool
    """Whether it must be a view. SHOW CREATE TABLE takes either."""

    def run(self, context: Context) -> pa.Table:
        relation = context.find_view(self.name) if self.is_view else context.find_relation(self.name)
        text = _of_view(context, relation) if isinstance(relation, ViewEntry) else _of_table(context, relation)
        return pa.table({"statement": [text]})


def _of_view(context: Context, view: ViewEntry) -> str:
    from tailrace.sql.engine.views.binding import visible_definition

    if (definition := visible_definition(context, view)) is None:
        raise AccessDenied(
            f"User {context.user} has no READ permission on all that the view {view.full_name} reads.",
            "DESCRIBE shows its columns. Ask its owner or an admin for its query.",
        )
    columns = ", ".join(map(spelled, definition.columns))
    return f"CREATE VIEW {_name_of(view)} ({columns}){_comment(definition.comment)} AS\n{definition.query}"


def _of_table(context: Context, entry: TableEntry) -> str:
    metadata = context.warehouse.open_table(entry).log.snapshot().metadata
    columns = [
        f"  {spelled(column.name)} {type_name(column.type)}{_comment(column_attribute(column, 'comment'))}"
        for column in metadata.stored_schema
    ]
    text = f"CREATE TABLE {_name_of(entry)}" + (" (\n" + ",\n".join(columns) + "\n)" if columns else "")
    if key := key_of(entry, metadata):  # CREATE TABLE takes no key.
        text += f" -- The source's key is ({' '.join(', '.join(map(spelled, key)).split())})."
    if metadata.partition_columns:
        text += f"\nPARTITIONED BY ({', '.join(map(spelled, metadata.partition_columns))})"
    if metadata.description is not None:
        text += f"\n{_comment(metadata.description).lstrip()}"
    given = {name: value for name, value in metadata.properties.items() if _can_be_set(metadata, name)}
    if (encrypted := is_encrypted(metadata.properties)) != context.warehouse.config.warehouse.encryption:
        given[ENCRYPTION_CHOICE] = str(encrypted).lower()
    given.setdefault(DELETION_VECTORS_PROPERTY, "false")  # A new table would have them.
    properties = [f"  {string_literal(name)} = {string_literal(value)}" for name, value in sorted(given.items())]
    return text + "\nTBLPROPERTIES (\n" + ",\n".join(properties) + "\n)"


def _can_be_set(metadata: Metadata, name: str) -> bool:
    try:
        with_properties(metadata, {name: metadata.properties[name]})
    except SqlError:
        return False
    return True


def _name_of(relation: Relation) -> str:
    return f"{spelled(relation.database)}.{spelled(relation.name)}"


def _comment(text: str | None) -> str:
    return "" if text is None else f" COMMENT {string_literal(text)}"
