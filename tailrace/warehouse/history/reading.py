"""Reading a table's history: as of one of the table's versions for a query, or commit by commit for a sink."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.crypto.table_encryption import for_new_table
from tailrace.delta.files import statistics
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import DataFile, Metadata
from tailrace.delta.log.log import Commit, Log
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.errors import DamagedData, NotFound
from tailrace.warehouse.history.layout import OWN_COLUMNS, history_table, table_columns, with_columns_of
from tailrace.warehouse.history.records import (
    EXPIRED_APPLICATION,
    RECORDED_APPLICATION,
    Period,
    Record,
    State,
    recorded_version,
)


@dataclass(frozen=True)
class History:
    """One version of a history. Read it like any Delta table. `layout.py` explains its rows."""

    table: DeltaTable
    snapshot: Snapshot

    @property
    def state(self) -> State:
        return State.of(self.snapshot.metadata)

    @property
    def columns(self) -> list[str]:
        return table_columns(self.snapshot.metadata)

    @property
    def key(self) -> tuple[str, ...]:
        """The key to replay by. It is empty if the table has none or has changed it: then compare whole rows."""
        names = {physical: name for name, physical in self.snapshot.metadata.physical_names.items()}
        key = self.state.key or ()
        return tuple(map(names.__getitem__, key)) if names.keys() >= set(key) else ()

    @property
    def periods(self) -> list[Period]:
        """The times, in order, for which a replay up to that `_tailrace_clock` gives what the source held.

        There are none until the first snapshot has ended. The last one goes on until a re-read begins or the history is
        turned off. So for a table that has stopped, as a blocked one has, its status says how far it really reaches.
        """
        expired = self.snapshot.applications.get(EXPIRED_APPLICATION, 0)
        return [(max(first, expired), last) for first, last in self.state.periods if last is None or last >= expired]


def open_history(table: DeltaTable, snapshot: Snapshot) -> History | None:
    """Return the history up to this version of its binlog table, or None if that had none.

    A history that was turned off can still be read.
    """
    if (wanted := recorded_version(snapshot)) < 0:
        return None
    history = history_table(table)
    try:
        latest = history.log.snapshot()
    except NotFound as error:
        raise DamagedData(
            f"The history of {snapshot.metadata.name} is missing from {history.storage.location}.",
            "Restore that folder from a backup. Otherwise the history begins anew when its source is next started.",
        ) from error
    if recorded_version(latest) > wanted:
        latest = history.log.snapshot(_last_version_up_to(history.log, latest.version, wanted))
    return History(history, latest) if recorded_version(latest) >= 0 else None


def recorded_changes(
    table: DeltaTable, snapshot: Snapshot, commit: Commit, kind: type[Reader] = Reader
) -> Iterator[pa.Table] | None:
    """Return the history's rows for one commit of its binlog table, or None if the commit has no record.

    They come in the order of `_sequence`, a row group at a time, with the columns that go with `snapshot`. The files
    stay for as long as the commit's change feed does, whatever the history's own retention.
    """
    if (record := Record.of(commit)) is None:
        return None
    blank = Metadata(record.history_id, "", properties=for_new_table(encrypted=record.is_encrypted))
    metadata = with_columns_of(snapshot.metadata, blank)
    reader = kind(history_table(table), replace(snapshot, metadata=metadata))
    return (rows for file in record.files for rows in reader.live_rows(file))


def _last_version_up_to(log: Log, latest: int, recorded: int) -> int:
    """Return the history's last version before it took in a later record than that."""
    found = latest
    for version in range(latest, log.versions().start, -1):
        marks = [it["version"] for it in log.commit(version).bodies("txn") if it["appId"] == RECORDED_APPLICATION]
        if marks and marks[0] <= recorded:
            break
        if marks:
            found = version - 1
    return found


def bounds_of(reader: Reader, file: DataFile, own_column: str) -> statistics.Bounds:
    return statistics.bounds(file, {own_column: OWN_COLUMNS.field(own_column).type}, reader.key)[own_column]
