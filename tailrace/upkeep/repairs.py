"""What release 0.1.0 wrote in a way that gives other readers wrong answers. Each table is looked at once."""

import pyarrow as pa

from tailrace.delta.files import nan_bounds, parquet, statistics
from tailrace.delta.files.reader import Reader
from tailrace.delta.log import commit_times
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.log.stored_schemas import has_schema_on_read, stored_types
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import CancelCheck
from tailrace.storage.local import LocalStorage


def set_file_times(table: DeltaTable, snapshot: Snapshot, check_cancelled: CancelCheck) -> None:
    """Set the log files' times for the commits that have no in-commit timestamp."""
    if isinstance(table.storage, LocalStorage):
        for version in commit_times.versions_without(table.log, snapshot):
            check_cancelled()
            table.log.folder.set_file_time(version, table.log.commit(version).timestamp)


def files_that_hide_nan(table: DeltaTable, snapshot: Snapshot, check_cancelled: CancelCheck) -> set[str]:
    reader = Reader(table, snapshot)
    found = set()
    for file in snapshot.files.values():
        check_cancelled()
        if _may_hold_nan(file, reader):
            with parquet.opened(table.storage, file.path, reader.key, file.size) as source:
                if nan_bounds.hides_nan(source):
                    found.add(file.path)
    return found


def _may_hold_nan(file: DataFile, reader: Reader) -> bool:
    """The log has bounds only for a column of finite numbers, so most files need not be opened."""
    metadata = reader.snapshot.metadata
    types = dict(zip(metadata.physical_names.values(), metadata.schema.types, strict=True))
    if has_schema_on_read(metadata):
        types = dict(stored_types(file, metadata))
    floats = {name: kind for name, kind in types.items() if _holds_floats(kind)}
    if not floats:
        return False
    known = statistics.bounds(file, floats, reader.key)
    return any(name not in known or known[name].highest is None for name in floats)


def _holds_floats(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or any(_holds_floats(kind.field(it).type) for it in range(kind.num_fields))
