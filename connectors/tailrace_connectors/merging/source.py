"""A source whose tables are merged ones. Its connector goes on seeing each shard as a table."""

import time
from collections.abc import Callable, Generator, Mapping, Sequence, Set
from typing import Final

from msgspec.structs import replace

from tailrace.config.sources import DatabaseSourceConfig
from tailrace.stream.conditions import Condition
from tailrace.stream.messages import (
    Blocked,
    ChunkMessage,
    IdentityChange,
    RereadRequired,
    SchemaChange,
    SnapshotEnd,
    SnapshotMessage,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    StreamStart,
    WholeTable,
)
from tailrace.stream.positions import Position
from tailrace.stream.shards import MergedTable, ShardState, is_merged
from tailrace.stream.state import StreamState
from tailrace_connectors.exclusion.source import ExcludingSource, Found
from tailrace_connectors.merging.cascades import Route
from tailrace_connectors.merging.discovery import ShardDiscovery
from tailrace_connectors.merging.reader import MergingReader, Shared, routes_of
from tailrace_connectors.merging.reads import Rests, ShardRead, SmallShards, whole_table
from tailrace_connectors.merging.revision import Revision
from tailrace_connectors.source import LogReader, PassedOver, TableGroups
from tailrace_connectors.wrapper import SourceWrapper

_SHARDS_AT_ONCE: Final = 1000
_FIRST_READ_SECONDS: Final = 30.0
"""A first read may take longer than others, as it is of no use unless it reaches all of a table's shards."""


class MergingSource(SourceWrapper[ExcludingSource]):
    """Every read of a shard is a read of the merged table's stale part, except for first snapshots that are small."""

    def __init__(
        self,
        source: ExcludingSource,
        config: DatabaseSourceConfig,
        groups: TableGroups,
        stored: Callable[[], dict[str, SourceTable]],
    ) -> None:
        """`stored` gives the warehouse's tables as their Delta logs describe them."""
        super().__init__(source)
        self._stored = stored
        self._only_stored: dict[str, SourceTable] = {}
        self._shared = Shared(groups)
        self._discovery = ShardDiscovery(source, config, self._shared)
        self._small = SmallShards(source, config)
        self._rests = Rests()
        self._followed: Sequence[SourceTable] | None = None
        self._openings = 0
        """How often the log's reader has been opened."""

    def start_stream(self) -> StreamStart:
        start = self._source.start_stream()
        self._join(start.position)
        self._only_stored = self._stored()
        return start

    def verify_stream(self, identity: str, position: Position) -> None:
        self._source.verify_stream(identity, position)
        self._join(position)

    def rejoin(self, state: StreamState) -> Sequence[RereadRequired | IdentityChange]:
        shards = {}
        owners = {}
        for name, known in state.tables.items():
            for shard in merged.having(ShardState.STREAMING) if (merged := self._shared.opened(known.table)) else ():
                shards[shard.table.name] = replace(known, table=shard.table)
                owners[shard.table.name] = name
        found = self._source.rejoin(replace(state, tables=shards))
        rereads = {
            owners[it.table]: replace(it, table=owners[it.table]) for it in found if isinstance(it, RereadRequired)
        }
        return [*rereads.values(), *(it for it in found if isinstance(it, IdentityChange))]

    def discover(self, known: Mapping[str, SourceTable]) -> list[Found]:
        self._only_stored = {name: table for name, table in self._only_stored.items() if name not in known}
        return self._discovery.run(known, self._only_stored)

    @property
    def awaited(self) -> Set[Position]:
        """Schema discovery must run again when the stream has passed any of these."""
        return {Position()} if self._shared.needs_discovery else self._discovery.awaited | self._source.awaited

    @property
    def unselected(self) -> Set[str]:
        return self._discovery.unselected

    @property
    def shard_count(self) -> int:
        return len(self._discovery.fit)

    def reread_cause(self, _: str) -> str:
        return "the key of its shards changed, or the config merges it differently"

    def follow(self, _: Sequence[SourceTable] = ()) -> list[Blocked]:
        """A shard that the log cannot carry is blocked by the next discovery."""
        if self._followed is not self._discovery.fit:
            self._followed = self._discovery.fit
            for blocked in self._source.follow(self._followed):
                self._discovery.refuse(blocked)
        return []

    def small_tables(self, tables: Sequence[SourceTable], *_: int) -> Generator[WholeTable | PassedOver]:
        """Read the new tables whose shards together fit in a chunk, each for one commit."""
        waiting = list(map(self._merged, tables))[::-1]
        while waiting:
            group = [waiting.pop()]
            while waiting and sum(len(it.shards) for it in (*group, waiting[-1])) <= _SHARDS_AT_ONCE:
                group.append(waiting.pop())
            shards = [shard.table for merged in group for shard in merged.having(ShardState.STALE)]
            read = {whole.end.table: whole for whole in self._small.read(shards, _FIRST_READ_SECONDS)}
            for merged in group:
                is_new = merged.table.name not in self._only_stored
                yield (whole_table(merged, read) if is_new else None) or PassedOver(merged.table.name)

    def snapshot(self, tables: Sequence[SourceTable]) -> Generator[SnapshotMessage]:
        """Read no rows, and leave every shard stale."""
        position = self._shared.position | self.head()
        for table in tables:
            revision = Revision.of(self._merged(table))
            for shard in revision.shards.copy().values():
                self._rests.end(shard.table.name)
                if shard.state is ShardState.STREAMING:
                    revision.reread(shard.table.name, "the whole table is re-read")
            merged = revision.conclude()
            assert merged
            yield SnapshotStart(merged.table, position=position, keeps=merged.rows_of(merged.shards.values()))
            yield SnapshotEnd(table.name, position, position)

    def has_due_shards(self, table: SourceTable) -> bool:
        merged = self._shared.opened(table)
        return bool(merged and self._rests.due(merged))

    def snapshot_part(self, table: SourceTable) -> Generator[SnapshotMessage]:
        """Read some of the stale shards. The capture closes the log's reader at the start, and calls `end_part`."""
        merged = self._merged(table)
        position = self._shared.position
        read = ShardRead(merged, self._rests.due(merged))
        self._shared.read = read
        yield SnapshotStart(table, position=position)
        self.follow()
        yield from read.rows(self._source, self._small, self._watch_log())
        yield read.end(position)

    def end_part(self) -> tuple[Condition, SchemaChange | None]:
        """Return the shards that were read, and the change that lets them stream. The log has passed their end."""
        read = self._shared.read
        assert read
        self._shared.read = None
        self._rests.note_read(read.complete, time.monotonic() - read.started_at)
        revision = Revision.of(read.merged)
        for shard in read.complete:
            revision.describe(shard.table)
            revision.set_state(shard.table.name, ShardState.STREAMING)
        for table in read.misfits:
            revision.describe(table)
        for blocked in read.refused:
            revision.set_state(blocked.table, ShardState.BLOCKED)
            self._discovery.refuse(blocked)
        self._shared.needs_discovery |= bool(read.misfits)
        return read.merged.rows_of(read.complete), self._concluded(revision)

    def reread(self, table: SourceTable, shard: str, reason: str) -> SchemaChange | None:
        """Return the change that has the named shards read again, unless they wait for that already."""
        merged = self._merged(table)
        revision = Revision.of(merged)
        for each in merged.named(shard):
            self._discovery.end_refusal(each.table.name)
            self._rests.end(each.table.name)
            if each.state is not ShardState.KEPT:
                revision.reread(each.table.name, reason)
        return self._concluded(revision)

    def compared(self, table: SourceTable, shards: Sequence[str]) -> tuple[ShardRead, Generator[SnapshotRows]]:
        """Begin to read some of these shards for `verify`. The log's reader must be closed."""
        merged = self._merged(table)
        # Without a key, a change cannot be replayed over rows that have it already.
        read = ShardRead(merged, [merged.shards[name] for name in shards], at_one_position=not table.key)
        return read, read.rows(self._source, self._small, self._watch_log())

    def begin_incremental_snapshot(self, *_: object) -> None:
        return None

    def chunk(self, *_: object) -> Generator[ChunkMessage]:
        """Only a table from before `merge` was set can be in an incremental snapshot, and discovery ends that."""
        yield from ()

    split_chunk = chunk

    def tail(
        self, position: Position, tables: Sequence[SourceTable], copied: Mapping[str, Position] | None = None
    ) -> LogReader:
        shared = self._shared
        routes: dict[str, Route] = {}
        for merged in filter(None, map(shared.opened, tables)):
            routes |= routes_of(merged, (copied or {}).get(merged.table.name, Position()), shared.read)
        shared.position = position
        shared.regroup(list(shared.groups.by_table), routes.values())
        self._openings += 1
        shards = [route.shard.table for route in routes.values()]
        reader = self._source.tail(position, shards, {name: route.copied for name, route in routes.items()})
        return MergingReader(reader, routes, shared)

    def _join(self, position: Position) -> None:
        self._shared.position = position
        self._shared.read = None
        self._followed = None
        self._discovery.forget_doubts()

    def _merged(self, table: SourceTable) -> MergedTable:
        merged = self._shared.opened(table)
        assert merged, "discovery has described the table"
        return merged

    def _watch_log(self) -> Callable[[], bool]:
        openings = self._openings
        return lambda: self._openings != openings

    def _concluded(self, revision: Revision) -> SchemaChange | None:
        merged = revision.conclude()
        return revision.change(self._shared.remember(merged)) if merged and merged is not revision.earlier else None


def shards_in(tables: Mapping[str, SourceTable]) -> dict[str, SourceTable]:
    """Return the shards of the merged ones among these tables."""
    merged = (MergedTable.of(table) for table in tables.values() if is_merged(table))
    return {name: shard.table for each in merged for name, shard in each.shards.items()}
