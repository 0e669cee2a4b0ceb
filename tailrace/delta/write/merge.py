"""Row changes as one commit, in the shape that Spark would give it: MERGE, or without change files WRITE or DELETE."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.base.metrics import ROWS
from tailrace.delta.files.reader import RowNumbers
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.write.row_edits import RowEdits
from tailrace.delta.write.transaction import Transaction

Places = Iterable[tuple[DataFile, RowNumbers]]
"""Where stored rows lie: each file, with their numbers in it."""


class Merge(RowEdits):
    """Applies a source's net changes, whose old and new rows the caller has at hand.

    Within a change file, the nth pre-image belongs to the nth post-image, unless a row changed its partition.
    """

    def __init__(self, transaction: Transaction, key: Sequence[str]) -> None:
        super().__init__(transaction)
        self._key = key

    def __str__(self) -> str:
        return f"{self.inserted:,} rows inserted, {self.updated:,} updated, {self.deleted:,} deleted"

    def update(self, places: Places, before: pa.Table, after: pa.Table) -> None:
        self._take_away(places)
        self.transaction.insert(after)
        self.transaction.changes.write(pa.concat_tables(self._count_updates(before, after)))

    def delete(self, places: Places, before: pa.Table) -> None:
        self._take_away(places)
        self.transaction.changes.write(self._count_deletes(before))

    def commit(self, applications: Mapping[str, int], description: str, tags: Mapping[str, str] = {}) -> Snapshot:
        transaction = self.transaction
        times = self._finish_files()
        if transaction.changes.files:
            metrics = self._merge_metrics(self.inserted + self.updated + self.deleted)
            operation = Operation("MERGE", self._merge_parameters(), metrics | times, description)
        elif transaction.removed and not self.inserted:
            metrics = {"numRemovedFiles": len(transaction.removed), "numDeletedRows": self.deleted}
            metrics |= {"numAddedFiles": 0, "numAddedChangeFiles": 0}
            operation = Operation("DELETE", {"predicate": [self._predicate()]}, metrics | times, description)
        else:
            operation = transaction.as_write("WRITE", description, overwrites=bool(transaction.removed))
        snapshot = transaction.commit(replace(operation, tags=tags), applications)
        source, table = transaction.table.mirrored_as
        for name, count in (("insert", self.inserted), ("update", self.updated), ("delete", self.deleted)):
            ROWS.labels(source=source, table=table, operation=name).inc(count)
        return snapshot

    def _take_away(self, places: Places) -> None:
        for file, numbers in places:
            self.transaction.delete(file, numbers)

    def _predicate(self) -> str:
        quoted = ("`" + name.replace("`", "``") + "`" for name in self._key or self.transaction.metadata.schema.names)
        return " AND ".join(f"target.{name} <=> source.{name}" for name in quoted)

    def _merge_parameters(self) -> dict[str, object]:
        return {
            "predicate": [self._predicate()],
            "matchedPredicates": [{"predicate": "source.deleted", "actionType": "delete"}, {"actionType": "update"}],
            "notMatchedPredicates": [{"predicate": "NOT source.deleted", "actionType": "insert"}],
        }
