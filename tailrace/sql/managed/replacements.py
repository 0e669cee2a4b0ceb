"""CREATE OR REPLACE TABLE: one commit that gives an existing table a new definition and new rows.

The commit removes every file and adds the new ones, so its feed deletes the old rows and inserts the new. The table
keeps its id, and with that its history, its grants and its place in each sink.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from tailrace.catalog.catalog import NameTaken
from tailrace.crypto.table_encryption import is_encrypted
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import SqlError
from tailrace.sql.engine.context import Access, Context
from tailrace.sql.managed import columns
from tailrace.sql.managed.loads import LOADED_FILE_PREFIX, Load
from tailrace.sql.managed.properties import ENCRYPTION_CHOICE, choices_in, is_users_own
from tailrace.sql.managed.tables import TableDefinition, with_definition
from tailrace.sql.managed.targets import Target
from tailrace.sql.syntax.names import TableName

Result = TypeVar("Result")


def replace_or_create(
    context: Context, definition: TableDefinition, fill: Callable[[Load], Result], create: Callable[[], Result]
) -> Result:
    """`fill` commits the load that replaces the table, and runs again if it loses a race."""
    name = definition.name
    database = context.find_visible_database(name.database, Access.WRITE)

    def exists() -> bool:
        return any(other.name.casefold() == name.table.casefold() for other in context.relations(database))

    if not exists():
        try:
            return create()
        except NameTaken:
            if not exists():
                raise
    target = _Replacement.find(context, TableName(database, name.table))
    target.definition = definition

    def attempt() -> Result:
        with Load(target, () if definition.columns else definition.partition_by) as load:
            load.replace_table()
            return fill(load)

    return target.replanning(attempt)


class _Replacement(Target):
    """To its load it looks like a new table."""

    definition: TableDefinition

    @property
    def is_being_defined(self) -> bool:
        return True

    @property
    def metadata(self) -> Metadata:
        """The table keeps how it is stored and retained, unless the definition says otherwise."""
        earlier = super().metadata
        if choices_in(self.definition.properties).encryption not in (None, is_encrypted(earlier.properties)):
            raise SqlError(
                f"CREATE OR REPLACE cannot change the encryption of {self.entry.full_name}.",
                f"First run ALTER TABLE … SET TBLPROPERTIES with '{ENCRYPTION_CHOICE}'.",
            )
        kept = {name: value for name, value in earlier.properties.items() if not is_users_own(name)}
        blank = columns.without_columns(replace(earlier, properties=kept, description=self.definition.comment))
        return with_definition(blank, self.definition, self.with_first_columns)

    def with_first_columns(self, metadata: Metadata, added: Sequence[columns.Column]) -> Metadata:
        return columns.with_columns_carried_on(metadata, added, super().metadata)

    def commit(
        self,
        transaction: Transaction,
        operation: Operation,
        applications: Mapping[str, int] | None = None,
        *,
        has_read: bool = False,
    ) -> None:
        """The rows of the files that COPY INTO has loaded are gone, so it may load those again."""
        loaded = (name for name, version in self.snapshot.applications.items() if version)
        forgotten = {name: 0 for name in loaded if name.startswith(LOADED_FILE_PREFIX)}
        operation = replace(operation, name=operation.name.replace("CREATE", "CREATE OR REPLACE"))
        super().commit(transaction, operation, {**forgotten, **(applications or {})}, has_read=has_read)
