"""A source whose messages lack the rows that do not match their table's `where`. Its connector sees all rows."""

import contextlib
from collections.abc import Generator, Mapping, Sequence, Set

from msgspec.structs import replace

from tailrace.stream.filter_marks import mark_of, unmarked
from tailrace.stream.messages import (
    Blocked,
    ChunkMessage,
    IdentityChange,
    IncrementalStart,
    RereadRequired,
    Resume,
    SnapshotMessage,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    StreamStart,
    WholeTable,
)
from tailrace.stream.positions import Position
from tailrace.stream.state import StreamState
from tailrace_connectors.exclusion.source import ExplainsRereads, Found, Inheriting
from tailrace_connectors.filtering.condition import ConditionFault
from tailrace_connectors.filtering.discovery import FilterDiscovery, Shared
from tailrace_connectors.filtering.filters import CHANGED, Filters
from tailrace_connectors.filtering.replacements import Replacements
from tailrace_connectors.source import (
    FindsRows,
    Forking,
    LogReader,
    Partitioned,
    PassedOver,
    ReadsSideBySide,
    Selecting,
    Source,
)
from tailrace_connectors.wrapper import SourceWrapper


class FilteringSource(SourceWrapper[Source]):
    """Wraps a connector. Tables go into it without their marks, and come out of it marked by `Filters`."""

    def __init__(self, source: Source, filters: Filters, replacements: Replacements) -> None:
        super().__init__(source)
        self._filters = filters
        self._shared = Shared(replacements)
        self._discovery = FilterDiscovery(filters, self._shared, source.head)

    def start_stream(self) -> StreamStart:
        start = self._source.start_stream()
        self._discovery.join(start.position)
        return start

    def verify_stream(self, identity: str, position: Position) -> None:
        self._source.verify_stream(identity, position)
        self._discovery.join(position)

    def rejoin(self, state: StreamState) -> Sequence[RereadRequired | IdentityChange]:
        if not isinstance(self._source, Forking):
            return ()
        whole = {name: replace(known, table=unmarked(known.table)) for name, known in state.tables.items()}
        return self._source.rejoin(replace(state, tables=whole))

    def discover(self, known: Mapping[str, SourceTable]) -> Sequence[Found]:
        found = self._source.discover(self._discovery.asked(known))
        self._filters.ancestors = self.ancestors
        return self._discovery.filtered(found)

    @property
    def awaited(self) -> Set[Position]:
        return self._discovery.awaited

    @property
    def ancestors(self) -> Mapping[str, Sequence[str]]:
        return self._source.ancestors if isinstance(self._source, Inheriting) else {}

    @property
    def unselected(self) -> Set[str]:
        return self._source.unselected if isinstance(self._source, Selecting) else frozenset()

    def reread_cause(self, table: str) -> str | None:
        if table in self._discovery.refiltered:
            return CHANGED
        return self._source.reread_cause(table) if isinstance(self._source, ExplainsRereads) else None

    def follow(self, tables: Sequence[SourceTable]) -> list[Blocked]:
        return self._source.follow(list(map(unmarked, tables)))

    def snapshot(self, tables: Sequence[SourceTable]) -> Generator[SnapshotMessage]:
        unread = {table.name: unmarked(table) for table in tables}
        started: dict[str, SourceTable] = {}
        refused = None
        with contextlib.closing(self._source.snapshot(list(unread.values()))) as messages:
            for message in messages:
                if isinstance(message, SnapshotStart | Resume):
                    unread.pop(message.table.name, None)
                    if isinstance(table := self._discovery.described(message.table), Blocked):
                        refused = table
                        break
                    started[table.name] = table
                    yield replace(message, table=table)
                elif isinstance(message, SnapshotRows):
                    if isinstance(rows := self._matching(message, started[message.table]), Blocked):
                        refused = rows
                        break
                    yield rows
                else:
                    unread.pop(message.table, None)
                    yield message
        if refused:
            yield refused
            yield from self.snapshot(list(unread.values())) if unread else ()

    def snapshot_part(self, table: SourceTable) -> Generator[SnapshotMessage]:
        assert isinstance(self._source, Partitioned)
        if isinstance(self._filters.in_force(table), Blocked):
            return
        with contextlib.closing(self._source.snapshot_part(unmarked(table))) as messages:
            for message in messages:
                if isinstance(message, SnapshotRows):
                    yield (rows := self._matching(message, table))
                    if isinstance(rows, Blocked):
                        return
                else:
                    yield replace(message, table=table) if isinstance(message, SnapshotStart) else message

    def begin_incremental_snapshot(self, table: SourceTable, rows: int) -> IncrementalStart | Blocked | None:
        start = self._source.begin_incremental_snapshot(unmarked(table), rows)
        if not isinstance(start, IncrementalStart):
            return start
        described = self._discovery.described(start.table)
        return described if isinstance(described, Blocked) else replace(start, table=described)

    def chunk(self, table: SourceTable, after: str | None, rows: int) -> Generator[ChunkMessage]:
        return self._chunk(self._source.chunk(unmarked(table), after, rows), table)

    def split_chunk(
        self, table: SourceTable, after: str | None, rows: int, connections: int
    ) -> Generator[ChunkMessage]:
        if not isinstance(self._source, ReadsSideBySide):
            return self.chunk(table, after, rows)
        return self._chunk(self._source.split_chunk(unmarked(table), after, rows, connections), table)

    def small_tables(
        self, tables: Sequence[SourceTable], rows: int, connections: int
    ) -> Generator[WholeTable | PassedOver]:
        if not isinstance(self._source, ReadsSideBySide):
            yield from (PassedOver(table.name) for table in tables)
            return
        with contextlib.closing(self._source.small_tables(list(map(unmarked, tables)), rows, connections)) as found:
            yield from (whole if isinstance(whole, PassedOver) else self._small_table(whole) for whole in found)

    def tail(
        self, position: Position, tables: Sequence[SourceTable], copied: Mapping[str, Position] | None = None
    ) -> LogReader:
        from tailrace_connectors.filtering.reader import FilteringReader  # Here, as it loads numba.

        reader = self._source.tail(position, list(map(unmarked, tables)), copied)
        finder = self._source if isinstance(self._source, FindsRows) else None
        return FilteringReader(reader, tables, self._filters, self._shared, finder, self.head)

    def _chunk(self, messages: Generator[ChunkMessage], table: SourceTable) -> Generator[ChunkMessage]:
        """A snapshot that was begun under another condition gets no chunk. Schema discovery then begins it again."""
        with contextlib.closing(messages):
            for message in () if isinstance(self._filters.in_force(table), Blocked) else messages:
                yield (passed := self._matching(message, table) if isinstance(message, SnapshotRows) else message)
                if isinstance(passed, Blocked):
                    return

    def _small_table(self, whole: WholeTable) -> WholeTable | PassedOver:
        """A table that cannot be filtered is passed over, and its own snapshot then blocks it."""
        if isinstance(table := self._discovery.described(whole.start.table), Blocked):
            return PassedOver(table.table)
        parts = [self._matching(part, table) for part in whole.rows]
        rows = [part for part in parts if isinstance(part, SnapshotRows)]
        if len(rows) < len(parts):
            return PassedOver(table.name)
        return WholeTable(replace(whole.start, table=table), [part for part in rows if len(part.rows)], whole.end)

    def _matching(self, message: SnapshotRows, table: SourceTable) -> SnapshotRows | Blocked:
        """A message that is left without rows is still passed on, since the capture reads the log between messages."""
        rule = self._filters.in_force(table) if mark_of(table) else None
        if rule is None or isinstance(rule, Blocked):
            return rule or message
        try:
            rows = message.rows.filter(rule.condition.matches(message.rows.select(rule.columns)))
        except ConditionFault as fault:
            return self._filters.blocking(table.name, fault)
        return replace(message, rows=rows, filtered_out=len(message.rows) - len(rows))
