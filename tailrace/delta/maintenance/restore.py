"""Giving a table the files and metadata of an earlier version, as a new commit."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.crypto import table_encryption
from tailrace.delta.files.writer import FileWriter
from tailrace.delta.log import commit_times
from tailrace.delta.log.actions import DataFile, Metadata
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.features import MAPPING_PROPERTY, is_mapped, protocol_for, require_writable
from tailrace.delta.log.layout import HIGHEST_COLUMN_ID
from tailrace.delta.log.retention import REPLACEMENTS, RESTORE_APPLICATION, first_retained_version
from tailrace.delta.log.retention_properties import LOG_CLEAN_UP_PROPERTY, LOG_RETENTION_PROPERTY, RETENTION_PROPERTY
from tailrace.delta.log.snapshot import ERASED_SINCE_APPLICATION, ERASED_UNTIL_APPLICATION, Snapshot
from tailrace.delta.log.stored_schemas import keeping_schema_on_read
from tailrace.delta.maintenance.vacuum import paths_needed, paths_of
from tailrace.delta.schema.types import (
    column_id,
    inner_fields,
    physical_name,
    to_schema_string,
    with_inner_fields,
    with_mapping,
)
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.difference import Difference
from tailrace.errors import CommitConflict, DamagedData, NotFound, UnsupportedTable

_RETAINING = (RETENTION_PROPERTY, LOG_RETENTION_PROPERTY, LOG_CLEAN_UP_PROPERTY)


def restore(
    table: DeltaTable, current: Snapshot, earlier: Snapshot, operation: Operation, require_listed: Callable[[], None]
) -> Snapshot:
    """Commit the files and metadata of `earlier` as the version after `current`.

    No data file is written. Change files record the rows in which the two versions differ, so that the feed still
    replays to the table. `require_listed` raises if the table has been dropped.
    """
    require_writable(current.protocol, current.metadata, table.storage.location)
    _require_same_encryption(current, earlier)
    stored = {file.path for file in table.storage.walk()}
    _require_unerased(current, earlier, stored)
    _require_files(table, current, earlier, stored)
    earlier = replace(earlier, metadata=_carried_on(earlier.metadata, current.metadata))
    difference = Difference(table, current, earlier)
    changes = FileWriter(table, earlier.metadata, change_files=True)
    try:
        # A restore may be the cure for a lost file, whose rows cannot be compared.
        is_written = stored.issuperset(paths_of(difference.leaving)) and difference.write(changes)
        require_listed()
    except BaseException:
        changes.discard()
        raise
    changes_data = bool(changes.files) or not is_written
    timestamp, metadata = commit_times.for_next_commit(table.log, current, earlier.metadata, None)
    metrics = _metrics(difference.leaving, difference.arriving, list(earlier.files.values()))
    actions = [replace(operation, metrics=metrics).action(timestamp, metadata, current.version, is_blind_append=False)]
    in_feed = table.retained_schemas.since(first_retained_version(current), current)
    protocol = protocol_for(metadata, earlier.files.values(), current.protocol, in_feed)
    actions += [protocol.action()] if protocol != current.protocol else []
    actions += [metadata.action()] if metadata != current.metadata else []
    actions += [("txn", {"appId": RESTORE_APPLICATION, "version": current.version + 1})]
    actions += [file.remove(timestamp, data_change=changes_data) for file in difference.leaving]
    actions += [file.add(data_change=changes_data) for file in difference.arriving]
    actions += [file.cdc() for file in changes.files]
    try:
        return table.log.append(current, timestamp, actions)
    except CommitConflict:
        changes.discard()
        raise


def _require_same_encryption(current: Snapshot, earlier: Snapshot) -> None:
    """A restore brings files back as they are. So it could neither open nor encrypt the rows that it restores."""
    if table_encryption.has_changed(current.metadata.properties) and (
        table_encryption.file_suffix(earlier.metadata.properties)
        != table_encryption.file_suffix(current.metadata.properties)
    ):
        raise UnsupportedTable(
            f"Version {earlier.version} of {current.metadata.name} cannot be restored:"
            " the table's encryption has been changed since.",
            f"Copy its rows with a statement that selects from the table VERSION AS OF {earlier.version}.",
        )


def _require_unerased(current: Snapshot, earlier: Snapshot, stored: set[str]) -> None:
    """The latest version must not need a replaced file, which other readers cannot find.

    The last erasure may still be replacing its files, so for that one the log decides.
    """
    marks = current.applications
    is_closed = marks.get(ERASED_SINCE_APPLICATION, 0) <= earlier.version <= marks.get(ERASED_UNTIL_APPLICATION, -1)
    if is_closed or any(REPLACEMENTS + path in stored for path in earlier.files):
        raise NotFound(
            f"Version {earlier.version} of {current.metadata.name} cannot be restored: values have been erased from"
            " its files.",
            f"Restore a later version, or select the other rows with VERSION AS OF {earlier.version}.",
        )


def _require_files(table: DeltaTable, current: Snapshot, earlier: Snapshot, stored: set[str]) -> None:
    needed = set(paths_of(earlier.files.values()))
    first_retained = first_retained_version(current)
    # Go by the log and not by storage, as VACUUM may be deleting the files right now.
    if earlier.version < first_retained and not needed <= paths_needed(table.log, first_retained, current.version):
        raise NotFound(
            f"Version {earlier.version} of {current.metadata.name} cannot be restored: VACUUM has removed its files.",
            f"Restore version {first_retained} or later.",
        )
    if missing := sorted(needed - stored):
        more = f", and so are {len(missing) - 1} more of its files" if len(missing) > 1 else ""
        raise DamagedData(
            f"Version {earlier.version} of {current.metadata.name} cannot be restored:"
            f" {table.storage.location}/{missing[0]} is missing{more}.",
            "Put the files back from a backup, or restore another version.",
        )


def _carried_on(earlier: Metadata, current: Metadata) -> Metadata:
    """Return the restored metadata. The table keeps its name and retention, and never reuses a column's id."""
    restored = keeping_schema_on_read(earlier, current).properties
    properties = {key: value for key, value in restored.items() if key not in _RETAINING}
    properties |= {key: value for key, value in current.properties.items() if key in _RETAINING}
    carried = replace(earlier, name=current.name, properties=properties)
    highest = max(int(metadata.properties.get(HIGHEST_COLUMN_ID, 0)) for metadata in (earlier, current))
    return _mapped(carried, current, highest) if highest or is_mapped(current) else carried


def _mapped(metadata: Metadata, current: Metadata, highest: int) -> Metadata:
    """Column mapping stays on. A column from before it takes the id that it was given, unless it has been dropped."""
    unused = itertools.count(highest + 1)

    def mapped(fields: Iterable[pa.Field], later: Iterable[pa.Field]) -> list[pa.Field]:
        twins = {physical_name(field): field for field in later}
        result = []
        for field in fields:
            twin = twins.get(physical_name(field), pa.field("", pa.null()))
            field = with_mapping(field, column_id(field) or column_id(twin) or next(unused), physical_name(field))
            inside = mapped(inner_fields(field.type), inner_fields(twin.type))
            result.append(field.with_type(with_inner_fields(field.type, iter(inside))))
        return result

    schema = pa.schema(mapped(metadata.stored_schema, current.stored_schema))
    properties = {**metadata.properties, MAPPING_PROPERTY: "name", HIGHEST_COLUMN_ID: str(next(unused) - 1)}
    return replace(metadata, schema_string=to_schema_string(schema), properties=properties)


def _metrics(removed: Sequence[DataFile], restored: Sequence[DataFile], after: Sequence[DataFile]) -> dict[str, int]:
    return {
        "numRemovedFiles": len(removed),
        "removedFilesSize": sum(file.size for file in removed),
        "numRestoredFiles": len(restored),
        "restoredFilesSize": sum(file.size for file in restored),
        "numOfFilesAfterRestore": len(after),
        "tableSizeAfterRestore": sum(file.size for file in after),
    }
