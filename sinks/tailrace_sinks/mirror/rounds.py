"""Moving a source's consistent point on after each round of commits.

`tailrace.warehouse.consistent_reads` has the design.
"""

from collections.abc import Collection, Iterable, Mapping

from tailrace.catalog.source_progress import ConsistentPoint, SourceCheckpoint
from tailrace.delta.log.actions import now_in_milliseconds
from tailrace.stream.positions import Position
from tailrace.warehouse.consistent_reads import last_version_alike
from tailrace_sinks.mirror.table_set import TableSet
from tailrace_sinks.mirror.table_writer import TableWriter


class Rounds:
    """Keeps the source's consistent point.

    A table joins the point once the stream has passed every transaction that the table holds. It leaves the point when
    it stops streaming. After a crash, a table of the point may be ahead of the stream. The point then stays where it
    is, until the replay has brought the other tables as far.

    A round looks only at the unsettled tables. A table is settled once it is in the point at its latest version, or
    does not apply the log. It stays so, and costs nothing, until something is done to it.
    """

    def __init__(self, tables: TableSet, checkpoint: SourceCheckpoint | None) -> None:
        self._set = tables
        self._point = checkpoint.point if checkpoint and checkpoint.point else ConsistentPoint({})
        self._versions: Mapping[str, int] = {}
        self._latest_timestamp = 0
        self._altered_at = Position()
        self._ahead: set[str] = set()
        """The ids of the tables that have changed since the version that the point names for them."""
        self._ids: dict[str, str] = {}
        """The id of each table that streamed in the last round, by name."""
        self._unclaimed = set(self._point.versions)
        """The ids in the stored point, until the first round has found out which of them still stream."""
        for table_id, table in self._streaming().items():
            version = self._point.versions.get(table_id)
            latest = table.snapshot.version
            with tables.isolating_errors(table.name):
                if version is not None and version < latest != last_version_alike(table.table.log, version, latest):
                    self._ahead.add(table_id)

    def next_timestamp(self) -> int:
        """Return the timestamp for the next round. Rounds keep their order even if the clock is set back."""
        self._note_timestamps()
        return max(now_in_milliseconds(), self._latest_timestamp + 1, self._point.timestamp + 1)

    def note_schema_change(self, position: Position) -> None:
        """Note the position of a DDL statement. DDL changes no row, so having applied it does not put a table ahead."""
        self._altered_at = position

    def conclude(self, position: Position, timestamp: int) -> tuple[Mapping[str, int], ConsistentPoint]:
        """Return each table's version, and the consistent point, after a round that has led up to `position`.

        Each is the same object as after the last round if it has not changed.
        """
        unsettled = self._set.unsettled
        earlier = self._point
        streaming = self._streaming()
        left = {*self._unclaimed, *(self._ids.pop(name) for name in unsettled if name in self._ids)} - streaming.keys()
        self._unclaimed = set()
        self._ids |= {table.name: table_id for table_id, table in streaming.items()}
        position |= self._altered_at
        latest = {table_id: table.snapshot.version for table_id, table in streaming.items()}
        level = {table_id for table_id, table in streaming.items() if table.stands_at(position)}
        staying = {table_id for table_id in streaming if table_id in earlier.versions}
        is_held = not staying <= level
        joining = set() if is_held else level
        if is_held:
            self._ahead |= {table_id for table_id in staying if latest[table_id] != earlier.versions[table_id]}
        if released := self._ahead - staying if is_held else set(self._ahead):
            self._set.progress.save_held_versions(_of(released, earlier.versions), timestamp)
            self._ahead -= released
        in_point = _updated(earlier.versions, _of(joining, latest), left)
        if is_held or earlier.is_held or in_point is not earlier.versions:
            self._point = ConsistentPoint(in_point, timestamp, is_held)
        self._settle(streaming[table_id] for table_id in joining)
        return self._versions, self._point

    def _settle(self, joined: Iterable[TableWriter]) -> None:
        tables = self._set.tables
        unsettled = self._set.unsettled
        self._note_timestamps()
        versions = {table.name: table.snapshot.version for table in self._set.unsettled_writers()}
        self._versions = _updated(self._versions, versions, unsettled - versions.keys())
        # A changelog-only table commits each new position of its own, so every round must ask it.
        unsettled -= {table.name for table in joined if not table.is_changelog_only}
        unsettled -= {name for name in unsettled if not (name in tables and self._set.states.applies_log(name))}

    def _note_timestamps(self) -> None:
        timestamps = (table.snapshot.timestamp for table in self._set.unsettled_writers())
        self._latest_timestamp = max([self._latest_timestamp, *timestamps])

    def _streaming(self) -> dict[str, TableWriter]:
        """Return the unsettled tables that stream, by id. One with a stale part stands at no position."""
        tables = (table for table in self._set.unsettled_writers() if not table.stale)
        return {self._set.registry.id_of(it.name): it for it in tables if self._set.states.is_streaming(it.name)}


def _of(table_ids: Iterable[str], versions: Mapping[str, int]) -> dict[str, int]:
    return {table_id: versions[table_id] for table_id in table_ids}


def _updated(versions: Mapping[str, int], new: Mapping[str, int], gone: Collection[str]) -> Mapping[str, int]:
    """Return a copy with these changes, or `versions` itself if they change nothing."""
    if new.items() <= versions.items() and versions.keys().isdisjoint(gone):
        return versions
    updated = {**versions, **new}
    for key in gone:
        updated.pop(key, None)
    return updated
