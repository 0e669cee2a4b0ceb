"""Making a managed table. It enters the catalog only after its first commit, so a failed load leaves none."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from tailrace.base.phrases import Phrase
from tailrace.catalog.catalog import NameTaken, TableEntry, TableKind
from tailrace.crypto import table_encryption
from tailrace.crypto.keys import create_table_key
from tailrace.delta.log.actions import Metadata, Protocol, now_in_milliseconds
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.features import CHANGE_FEED_PROPERTY, DELETION_VECTORS_PROPERTY
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.schema import partitions
from tailrace.delta.schema.types import to_schema_string
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import SqlError, StorageError, TailraceError
from tailrace.sql.engine.context import Access, Context
from tailrace.sql.managed.columns import Column, as_managed, find_column, with_columns
from tailrace.sql.managed.conversions import is_new_table_encrypted
from tailrace.sql.managed.loads import Load
from tailrace.sql.managed.properties import with_properties
from tailrace.sql.managed.targets import Target
from tailrace.sql.syntax.names import TableName


@dataclass(frozen=True)
class TableDefinition:
    name: TableName
    columns: Sequence[Column] | None = None
    """If the columns are None, they come from the first load."""
    partition_by: Sequence[str] = ()
    comment: str | None = None
    properties: Mapping[str, str] = field(default_factory=dict)
    if_not_exists: bool = False
    or_replace: bool = False

    def require_partition_columns(self) -> None:
        """For a table that gets no rows to take its columns from."""
        if self.partition_by and not self.columns:
            raise SqlError("A table without columns cannot be partitioned.", "List its columns, or add AS or FROM.")


def create_table(context: Context, definition: TableDefinition) -> bool:
    """Create an empty table. Return False if IF NOT EXISTS found one."""
    definition.require_partition_columns()
    with _new_table(context, definition) as target:
        if target is not None:
            parameters = {"partitionBy": list(target.metadata.partition_columns)}
            operation = Operation("CREATE TABLE", parameters, description="Created the table")
            target.commit(Transaction(target.table, target.snapshot), operation)
    return target is not None


@contextlib.contextmanager
def create_table_with_load(context: Context, definition: TableDefinition) -> Iterator[Load | None]:
    """The table exists once the block has committed the load and ended. None if IF NOT EXISTS found one."""
    with _new_table(context, definition) as target:
        if target is None:
            yield None
            return
        with Load(target, () if definition.columns else definition.partition_by) as load:
            yield load


@contextlib.contextmanager
def _new_table(context: Context, definition: TableDefinition) -> Iterator[Target | None]:
    warehouse = context.warehouse
    database = context.find_database(definition.name.database, Access.WRITE)
    entry = TableEntry.new(database, definition.name.table, TableKind.MANAGED)
    if _is_taken(context, entry, may_be=definition.if_not_exists):
        yield None
        return
    table = warehouse.open_table(entry)
    encrypted = is_new_table_encrypted(context, definition.properties)
    blank = Snapshot(-1, 0, Protocol(1, 4), _first_metadata(entry, definition, encrypted=encrypted), {}, {}, {})
    target = Target(context, entry, table, blank)
    try:
        if encrypted:
            create_table_key(table.storage, warehouse.master_key())
        yield target
    except BaseException:
        with contextlib.suppress(StorageError):
            table.storage.delete_folder()
        raise
    if target.is_new or not _list(context, entry, if_not_exists=definition.if_not_exists):
        table.storage.delete_folder()


def _list(context: Context, entry: TableEntry, *, if_not_exists: bool) -> bool:
    """Enter the table in the catalog. Return False if another process has taken the name meanwhile."""
    catalog = context.warehouse.catalog
    try:
        catalog.add_table(entry)
    except TailraceError:
        if any(other.id == entry.id for other in catalog.tables()):  # Only the answer was lost.
            return True
        context.warehouse.storage.delete_folder(entry.folder)
        if _is_taken(context, entry, may_be=if_not_exists):
            return False
        raise
    return True


def _is_taken(context: Context, entry: TableEntry, *, may_be: bool) -> bool:
    others = context.relations(entry.database)
    namesake = next((other for other in others if other.name.casefold() == entry.name.casefold()), None)
    if namesake and not may_be:
        if not isinstance(namesake, TableEntry):
            raise NameTaken(f"There is already a view {namesake.full_name}.", "Choose another name.")
        raise NameTaken(
            Phrase("The table %(name)s already exists.", name=namesake.full_name),
            "Choose another name, or add IF NOT EXISTS.",
        )
    return namesake is not None


def _first_metadata(entry: TableEntry, definition: TableDefinition, *, encrypted: bool) -> Metadata:
    properties = {CHANGE_FEED_PROPERTY: "true", DELETION_VECTORS_PROPERTY: "true"}
    properties |= table_encryption.for_new_table(encrypted=encrypted)
    labels = entry.full_name, definition.comment, now_in_milliseconds()
    metadata = as_managed(Metadata(str(uuid.uuid4()), to_schema_string(pa.schema([])), (), properties, *labels))
    return with_definition(metadata, definition, partial(with_columns, may_be_hidden=False))


def with_definition(
    metadata: Metadata, definition: TableDefinition, add: Callable[[Metadata, Sequence[Column]], Metadata]
) -> Metadata:
    """Give metadata that has no columns the definition's properties, and any columns and partitions that it lists."""
    metadata = with_properties(metadata, definition.properties)
    if not definition.columns:
        return metadata
    metadata = add(metadata, definition.columns)
    partition_columns = tuple(find_column(metadata, name).name for name in definition.partition_by)
    partitions.check_columns(metadata.schema, partition_columns)
    return replace(metadata, partition_columns=partition_columns)
