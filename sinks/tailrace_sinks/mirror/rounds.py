"""Moving a source's consistent point on after each round of commits.

`tailrace.warehouse.consistent_reads` has the design.
"""

from collections.abc import Iterable, Mapping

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
    """

    def __init__(self, tables: TableSet, checkpoint: SourceCheckpoint | None) -> None:
        self._set = tables
        self._point = checkpoint.point if checkpoint and checkpoint.point else ConsistentPoint({})
        self._altered_at = Position()
        self._ahead: set[str] = set()
        """The ids of the tables that have changed since the version that the point names for them."""
        for table_id, table in self._streaming().items():
            version = self._point.versions.get(table_id)
            latest = table.snapshot.version
            with tables.isolating_errors(table.name):
                if version is not None and version < latest != last_version_alike(table.table.log, version, latest):
                    self._ahead.add(table_id)

    def next_timestamp(self) -> int:
        """Return the timestamp for the next round. Rounds keep their order even if the clock is set back."""
        latest = max((table.snapshot.timestamp for table in self._set.tables.values()), default=0)
        return max(now_in_milliseconds(), latest + 1, self._point.timestamp + 1)

    def note_schema_change(self, position: Position) -> None:
        """Note the position of a DDL statement. DDL changes no row, so having applied it does not put a table ahead."""
        self._altered_at = position

    def conclude(self, position: Position, timestamp: int) -> ConsistentPoint:
        """Return the consistent point after a round that has brought the tables up to `position`."""
        earlier = self._point
        streaming = self._streaming()
        position |= self._altered_at
        latest = {table_id: table.snapshot.version for table_id, table in streaming.items()}
        level = {table_id for table_id, table in streaming.items() if table.stands_at(position)}
        staying = earlier.versions.keys() & streaming.keys()
        is_held = not staying <= level
        if is_held:
            versions = _of(staying, earlier.versions)
            self._ahead |= {table_id for table_id in staying if latest[table_id] != versions[table_id]}
            released = self._ahead - staying
        else:
            versions = _of(level, latest)
            released = set(self._ahead)
        if released:
            self._set.progress.save_held_versions(_of(released, earlier.versions), timestamp)
            self._ahead -= released
        if is_held or earlier.is_held or versions != earlier.versions:
            self._point = ConsistentPoint(versions, timestamp, is_held)
        return self._point

    def _streaming(self) -> dict[str, TableWriter]:
        """Return the streaming tables, by id. One with a stale part stands at no position, and is left out."""
        tables = self._set.tables
        states = self._set.states
        registry = self._set.registry
        return {registry.id_of(name): it for name, it in tables.items() if states.is_streaming(name) and not it.stale}


def _of(table_ids: Iterable[str], versions: Mapping[str, int]) -> dict[str, int]:
    return {table_id: versions[table_id] for table_id in table_ids}
