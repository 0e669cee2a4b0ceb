"""Taking erased rows out of the latest version of a managed table or a history, where they are still live."""

import uuid
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from tailrace.crypto.table_encryption import file_suffix
from tailrace.delta.files import deletion_vectors
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.retention import REPLACEMENTS
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.maintenance.log_scrubbing import HIDDEN_CONDITION
from tailrace.delta.maintenance.replacements import ErasedRows, put_replacement
from tailrace.delta.schema.types import CHANGE_TYPE, ERASED
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import between_commits
from tailrace.delta.write.transaction import Transaction


def live_among(table: DeltaTable, snapshot: Snapshot, found: Mapping[str, ErasedRows]) -> dict[str, ErasedRows]:
    live = {}
    for path in found.keys() & snapshot.files.keys():
        deleted = deletion_vectors.read(table.storage, snapshot.files[path].deletion_vector)
        if (is_live := ~np.isin(found[path].numbers, deletion_vectors.to_rows(deleted))).any():
            live[path] = ErasedRows(found[path].numbers[is_live], found[path].marks[is_live])
    return live


def delete_live(
    table: DeltaTable,
    snapshot: Snapshot,
    live: Mapping[str, ErasedRows],
    user: str | None,
    prepare: Callable[[int], None],
) -> Snapshot | None:
    """Return the new version, or None if another writer has changed those files meanwhile.

    The commit's change files are stored only as replacements. So no sink can publish the rows' values, and other Delta
    readers refuse that version's changes rather than miss the deletes. `prepare` gets its number just before.
    """
    transaction = Transaction(table, snapshot)
    metadata = snapshot.metadata
    count = sum(len(rows.numbers) for rows in live.values())
    operation = Operation("DELETE", {"predicate": HIDDEN_CONDITION}, {"numDeletedRows": count}, "Erased rows", user)

    def commit(latest: Snapshot) -> Snapshot | None:
        twins = ((snapshot.files[path], latest.files.get(path)) for path in live)
        is_overtaken = not all(twin and twin.deletion_vector == file.deletion_vector for file, twin in twins)
        if is_overtaken or latest.metadata.schema_string != metadata.schema_string:
            table.storage.delete_all([REPLACEMENTS + file.path for file in transaction.changes.files])
            transaction.discard()
            return None
        prepare(latest.version + 1)
        transaction.rebase(latest, latest.metadata)
        return transaction.commit(operation, {}, has_read=True)

    with transaction.discarded_on_error():
        for path, rows in live.items():
            transaction.delete(snapshot.files[path], rows.numbers)
            name = f"_change_data/cdc-{uuid.uuid4()}{file_suffix(metadata.properties)}"
            deletes = pa.table({CHANGE_TYPE: pa.repeat("delete", len(rows.marks)), ERASED: rows.marks})
            size = put_replacement(table, metadata, name, deletes)
            transaction.changes.files.append(DataFile(name, snapshot.files[path].partition_values, size))
        transaction.finish_files()
        return between_commits(table, snapshot, commit, lambda: None)
