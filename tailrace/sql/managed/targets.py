"""The table that a statement writes to, and trying again when another writer commits first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self, TypeVar

from tailrace.base.retries import retrying
from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import CommitConflict, NotFound, SqlError
from tailrace.sql.engine.context import Access, Context
from tailrace.sql.managed.columns import Column, as_managed, with_columns
from tailrace.sql.managed.concurrency import Overlap, rebase
from tailrace.sql.syntax.names import TableName

Result = TypeVar("Result")
_MAX_ATTEMPTS = 100


class Target:
    def __init__(self, context: Context, entry: TableEntry, table: DeltaTable, snapshot: Snapshot) -> None:
        self.context = context
        self.entry = entry
        self.table = table
        self.snapshot = snapshot
        self._read_version: int | None = None

    @classmethod
    def find(cls, context: Context, name: TableName, *, allow_binlog: bool = False) -> Self:
        entry = context.find_table(name, Access.WRITE)
        if entry.kind == TableKind.BINLOG and not allow_binlog:
            raise SqlError(
                f"{entry.full_name} is a binlog table: it mirrors its source, which alone may change it.",
                "Make the change at the source, or take a managed copy with CREATE TABLE … AS SELECT.",
            )
        table = context.warehouse.open_table(entry)
        return cls(context, entry, table, table.log.snapshot())

    @property
    def is_new(self) -> bool:
        """Whether it has yet to make its first commit."""
        return self.snapshot.version < 0

    @property
    def is_being_defined(self) -> bool:
        """Whether the statement creates or replaces it, and so commits even without a row."""
        return self.is_new

    @property
    def metadata(self) -> Metadata:
        metadata = self.snapshot.metadata
        return metadata if self.entry.kind == TableKind.BINLOG else as_managed(metadata)

    def with_first_columns(self, metadata: Metadata, added: Sequence[Column]) -> Metadata:
        """Add columns while the table takes them from a load."""
        return with_columns(metadata, added, may_be_hidden=False)

    def commit(
        self,
        transaction: Transaction,
        operation: Operation,
        applications: Mapping[str, int] | None = None,
        *,
        has_read: bool = False,
    ) -> None:
        """After a CommitConflict nothing was committed, and the transaction's files are the caller's to discard."""
        with transaction.discarded_on_error():
            transaction.finish_files()
            if not self.is_new:
                self.require_listed()
        operation = replace(operation, user=self.context.user, read_version=self._read_version)
        self.snapshot = transaction.commit(operation, applications or {}, has_read=has_read)

    def replanning(self, statement: Callable[[], Result], *, unless: tuple[type[CommitConflict], ...] = ()) -> Result:
        """Run the statement from its start, on the latest version, until no other commit comes before its own.

        A conflict of the kinds in `unless` is left to the caller.
        """

        def is_lost_race(error: BaseException) -> bool:
            return isinstance(error, CommitConflict) and not isinstance(error, unless)

        attempts = retrying(is_lost_race, first_pause=0.005, max_pause=0.5, jitter=True, attempts=_MAX_ATTEMPTS)
        try:
            for attempt in attempts:
                with attempt:
                    if attempt.retry_state.attempt_number > 1:
                        self.snapshot = self.table.log.refresh(self.snapshot)
                    result = statement()
        except unless:
            raise
        except CommitConflict:
            cause = f"Other writers changed {self.entry.full_name} during each of {_MAX_ATTEMPTS} attempts."
            raise CommitConflict(cause) from None
        return result

    def rebasing(self, transaction: Transaction, commit: Callable[[], Result], overlaps: Overlap) -> Result:
        """Call `commit`, and again after each lost race, as long as the other writers' commits leave its work valid."""
        self._read_version = self.snapshot.version
        try:
            for _ in range(_MAX_ATTEMPTS):
                try:
                    return commit()
                except CommitConflict:
                    if not rebase(transaction, overlaps):
                        raise
                    self.snapshot = transaction.snapshot
            return commit()
        finally:
            self._read_version = None

    def require_listed(self) -> None:
        if all(entry.id != self.entry.id for entry in self.context.warehouse.catalog.tables()):
            raise NotFound(
                f"The table {self.entry.full_name} was dropped while this statement ran.", "UNDROP it first."
            )
