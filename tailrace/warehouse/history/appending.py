"""Adding a record's files and columns to the history's own log. `tailrace.warehouse.history.records` has the design."""

from dataclasses import replace

import pyarrow as pa

from tailrace.base.conversions import delta_widens
from tailrace.base.retries import retrying
from tailrace.crypto.table_encryption import is_encrypted
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.features import WIDENING_PROPERTY
from tailrace.delta.log.layout import Layout
from tailrace.delta.log.log import Commit
from tailrace.delta.log.retention import Vacuumed
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.maintenance.conversion import Choices, Conversion
from tailrace.delta.schema.types import physical_name, to_schema_string, with_attributes, with_widening
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import commit_lock_of
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import CommitConflict, NotFound
from tailrace.warehouse.history.converting import ConvertingReader
from tailrace.warehouse.history.earlier_values import with_earlier_values
from tailrace.warehouse.history.layout import EARLIER_VALUES, FOLDER, OWN_COLUMNS, history_table, with_columns_of
from tailrace.warehouse.history.reading import History
from tailrace.warehouse.history.records import (
    CLOCK_APPLICATION,
    RECORDED_APPLICATION,
    SEQUENCE_APPLICATION,
    Record,
    recorded_version,
)
from tailrace.warehouse.history.withheld import noting_withheld


def latest_history(table: DeltaTable, snapshot: Snapshot) -> History | None:
    """Return the history's latest version, after adding what a crash has left out. Return None if there is none."""
    stored = history_table(table)
    try:
        history = History(stored, stored.log.snapshot())
    except NotFound:
        return None
    for commit, record in _missed(table, snapshot, history):
        metadata = (snapshot if commit.version == snapshot.version else table.log.snapshot(commit.version)).metadata
        history = append(history, commit, record, metadata)
    return history


def create_history(table: DeltaTable, metadata: Metadata) -> History:
    layout = Layout(OWN_COLUMNS, deletion_vectors=False)
    encrypted = is_encrypted(metadata.properties)
    stored = DeltaTable.create(
        table.storage.child(FOLDER), lambda: table.key, metadata.name or "", layout, encrypted=encrypted
    )
    stored.masking = table.masking
    return History(stored, stored.log.snapshot(0))


def encrypted_like(history: History, table_metadata: Metadata) -> History:
    """Rewrite the history if its table's encryption has been turned on or off."""
    choices = Choices(encryption=is_encrypted(table_metadata.properties))
    if not choices.unmet_by(history.snapshot):
        return history
    with Conversion(history.table, choices) as conversion:
        converted = retrying(_is_race)(lambda: conversion.commit(history.table.log.refresh(history.snapshot)))
    return History(history.table, converted)


def append(history: History, commit: Commit, record: Record, table_metadata: Metadata) -> History:
    """Take in the record of the binlog table's commit, unless another process has."""

    def attempt() -> History:
        nonlocal history
        log = history.table.log
        try:
            known = max(history.snapshot, log.presumed_latest() or history.snapshot, key=lambda it: it.version)
            history = History(history.table, known if log.presumed_latest() else log.refresh(known))
            if recorded_version(history.snapshot) != record.previous:
                return history
            return History(history.table, _appended(history, commit, record, table_metadata))
        except (CommitConflict, Vacuumed):
            history = History(history.table, log.refresh(history.snapshot))
            raise

    with commit_lock_of(history.table):
        return retrying(_is_race)(attempt)


def _is_race(error: BaseException) -> bool:
    return isinstance(error, CommitConflict | Vacuumed)


def _missed(table: DeltaTable, snapshot: Snapshot, history: History) -> list[tuple[Commit, Record]]:
    """Return the records that the history lacks, in order. There are none if the two logs do not fit together."""
    missed: list[tuple[Commit, Record]] = []
    version = recorded_version(snapshot)
    held = recorded_version(history.snapshot)
    while version >= 0 and version != held:
        commit = table.log.find_commit(version)
        record = commit and Record.of(commit)
        if not (commit and record and record.history_id == history.snapshot.metadata.id):
            break
        missed.append((commit, record))
        if record.previous == held:
            return missed[::-1]
        if not held < record.previous < version:
            break
        version = record.previous
    return []


def _appended(history: History, commit: Commit, record: Record, table_metadata: Metadata) -> Snapshot:
    snapshot = history.snapshot
    metadata = snapshot.metadata
    if commit.bodies("metaData") or record.state:
        metadata, rewrites = _altered(history, table_metadata, record)
        if rewrites and snapshot.files:
            snapshot = _rewritten(history, metadata, record)
    if record.state:
        metadata = replace(metadata, properties={**metadata.properties, **record.state.properties()})
    transaction = Transaction(history.table, snapshot, metadata)
    transaction.data.files = record.files
    transaction.data.row_count = sum(file.stored_rows for file in transaction.data.files)
    # Vacuum relies on this order of the two commits, even if the clock was set back.
    transaction.timestamp = max(commit.timestamp, snapshot.timestamp + 1)
    marks = {
        RECORDED_APPLICATION: commit.version,
        SEQUENCE_APPLICATION: record.sequence,
        CLOCK_APPLICATION: record.clock,
    }
    operation = transaction.as_write("WRITE", f"The changes of version {commit.version}", overwrites=False)
    return transaction.commit(operation, marks)


def _altered(history: History, table_metadata: Metadata, record: Record) -> tuple[Metadata, bool]:
    """Return the history's new metadata, and whether its files must be rewritten for that."""
    earlier = history.snapshot.metadata
    metadata = with_columns_of(table_metadata, earlier)
    twins = {physical_name(column): column for column in earlier.stored_schema}
    # A crash may have come after the rewrite, which leaves nothing to convert.
    retyped = [name for name in record.retyped if earlier.physical_names[name] != metadata.physical_names[name]]
    ends = [last + 1 for _, last in (record.state or history.state).periods if last is not None]
    stored = Reader(history.table, history.snapshot)
    heirs = {name: it for name, it in record.heirs.items() if metadata.physical_names[name] not in twins}
    converted = ConvertingReader(history, metadata, retyped, heirs)
    metadata = with_earlier_values(stored, converted, retyped, max([record.clock, *ends]))
    is_dropping = not twins.keys() <= set(metadata.physical_names.values())
    if is_dropping and record.purges:
        metadata = noting_withheld(metadata, history)
    rewrites = bool(retyped or converted.recoveries) or (is_dropping and record.purges)
    columns = []
    widening = {}
    for column in metadata.stored_schema:
        # After a RESTORE, a column of the table may be one that last held earlier values.
        twin = with_attributes(twins.get(physical_name(column), column), {EARLIER_VALUES: None})
        columns.append(column.with_metadata((twin.metadata or {}) | (column.metadata or {})))
        if twin.type == column.type:
            continue
        # As for the table itself: few other readers know Delta's type widening.
        if history.table.key_for(earlier) and delta_widens(twin.type, column.type):
            columns[-1] = with_widening(columns[-1], twin.type)
            widening[WIDENING_PROPERTY] = "true"
        else:
            rewrites = True
    schema = to_schema_string(pa.schema(columns))
    return replace(metadata, schema_string=schema, properties={**metadata.properties, **widening}), rewrites


def _rewritten(history: History, metadata: Metadata, record: Record) -> Snapshot:
    transaction = Transaction(history.table, history.snapshot, metadata)
    transaction.reader = ConvertingReader(history, metadata, record.retyped, record.heirs)
    with transaction.discarded_on_error():
        transaction.rewrite()
        return transaction.commit(Operation("CHANGE COLUMN", description="Followed the table's columns"), {})
