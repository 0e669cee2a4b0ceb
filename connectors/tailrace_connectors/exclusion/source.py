"""A source whose messages lack the clear values of hidden columns. Its connector goes on seeing whole tables."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Generator, Mapping, Sequence, Set
from typing import NamedTuple, Protocol, runtime_checkable

from msgspec.structs import replace

from tailrace.stream.hidden_columns import revealed
from tailrace.stream.messages import (
    Blocked,
    ChunkEnd,
    ChunkMessage,
    IdentityChange,
    IncrementalStart,
    RereadRequired,
    Resume,
    SchemaChange,
    SnapshotMessage,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    StreamStart,
    WholeTable,
)
from tailrace.stream.positions import Position
from tailrace.stream.shards import is_merged
from tailrace.stream.state import StreamState
from tailrace_connectors.exclusion.reader import ExcludingReader, narrowed_rows
from tailrace_connectors.exclusion.rules import Rules, schema_change_between
from tailrace_connectors.source import (
    AwaitsLog,
    Forking,
    LogReader,
    Partitioned,
    PassedOver,
    ReadsSideBySide,
    Selecting,
    Source,
)
from tailrace_connectors.wrapper import SourceWrapper

Found = SourceTable | SchemaChange | Blocked


@runtime_checkable
class Inheriting(Protocol):
    """A source whose tables can inherit columns from others."""

    ancestors: Mapping[str, Sequence[str]]
    """The ancestors of each table that has any, as of the last `discover`."""


@runtime_checkable
class ExplainsRereads(Protocol):
    """A source that can say more of a changed table than its two descriptions show."""

    def reread_cause(self, table: str) -> str | None:
        """Say why the last `discover` found that the table needs a re-read. Name columns, and never a value."""


class _Discovery(NamedTuple):
    """What a discovery went by, and its answer. Most discoveries find just what the last one did."""

    known: Mapping[str, SourceTable]
    asked: Mapping[str, SourceTable]
    found: Sequence[Found]
    ancestors: Mapping[str, Sequence[str]]
    answer: Sequence[Found]


class ExcludingSource(SourceWrapper[Source]):
    """Wraps a source. Tables go into it with their hidden columns revealed, and come out of it narrowed by `Rules`."""

    def __init__(self, source: Source, rules: Rules, stored: Callable[[], dict[str, SourceTable]]) -> None:
        """`stored` gives the warehouse's tables as their Delta logs describe them."""
        self._stored = stored
        self._only_stored: dict[str, SourceTable] | None = None
        """Stored tables that the stream does not know, as after a lost catalog. What they left out stays out."""
        super().__init__(source)
        self._rules = rules
        self._known: dict[str, SourceTable] = {}
        """The stream's tables, as of the last discovery and the log since."""
        self._reader: ExcludingReader | None = None
        self._last_discovery: _Discovery | None = None
        self._joined_at = Position()
        self._missed_at: dict[str, Position] = {}
        """For each known table that the source lacks, the source's position when that was first seen."""

    def start_stream(self) -> StreamStart:
        start = self._source.start_stream()
        self._join(start.position)
        self._only_stored = self._stored()
        return start

    def verify_stream(self, identity: str, position: Position) -> None:
        self._source.verify_stream(identity, position)
        self._join(position)

    def rejoin(self, state: StreamState) -> Sequence[RereadRequired | IdentityChange]:
        if not isinstance(self._source, Forking):
            return ()
        whole = {name: replace(known, table=revealed(known.table)) for name, known in state.tables.items()}
        return self._source.rejoin(replace(state, tables=whole))

    def discover(self, known: Mapping[str, SourceTable]) -> list[Found]:
        """Describe the tables. One may come twice: as a SchemaChange that hides newly listed columns, then as found."""
        last = self._last_discovery if self._last_discovery and self._last_discovery.known == known else None
        # A table that was merged under an earlier config means nothing to the connector.
        asked = last.asked if last else {name: revealed(it) for name, it in known.items() if not is_merged(it)}
        found = list(self._source.discover(asked))
        ancestors = self._source.ancestors if isinstance(self._source, Inheriting) else {}
        # While a table is missing, the answer also depends on how far the log has been read.
        if last and (found, ancestors, known) == (last.found, last.ancestors, self._known) and not self._missed_at:
            return list(last.answer)
        self._rules.lists.ancestors = ancestors
        answer = self._narrowed(found, known)
        self._last_discovery = _Discovery(dict(known), asked, found, ancestors, answer)
        return list(answer)

    def reread_cause(self, table: str) -> str | None:
        return self._source.reread_cause(table) if isinstance(self._source, ExplainsRereads) else None

    def suspected_rename(self, table: SourceTable, earlier: SourceTable | None) -> Blocked | None:
        """For a caller that stores a discovered table before reading it, when its snapshot can no longer tell."""
        return self._rules.suspected_rename(table, earlier)

    @property
    def awaited(self) -> Set[Position]:
        return self._source.awaited if isinstance(self._source, AwaitsLog) else frozenset()

    @property
    def unselected(self) -> Set[str]:
        return self._source.unselected if isinstance(self._source, Selecting) else frozenset()

    def follow(self, tables: Sequence[SourceTable]) -> list[Blocked]:
        return self._source.follow(list({table.name: revealed(table) for table in tables}.values()))

    def snapshot(self, tables: Sequence[SourceTable]) -> Generator[SnapshotMessage]:
        unread = {table.name: revealed(table) for table in tables}
        refused = None
        started: dict[str, SourceTable] = {}
        with contextlib.closing(self._source.snapshot(list(unread.values()))) as messages:
            for message in messages:
                if isinstance(message, SnapshotStart | Resume):
                    unread.pop(message.table.name, None)
                    table = self._rules.for_snapshot(message.table, self._earlier())
                    if isinstance(table, Blocked):
                        refused = table
                        break
                    started[table.name] = table
                    yield replace(message, table=table)
                elif isinstance(message, SnapshotRows):
                    yield self._rows(message, started[message.table])
                else:
                    unread.pop(message.table, None)
                    yield message
        if refused:
            yield refused
            yield from self.snapshot(list(unread.values())) if unread else ()

    def snapshot_part(self, table: SourceTable) -> Generator[SnapshotMessage]:
        assert isinstance(self._source, Partitioned)
        with contextlib.closing(self._source.snapshot_part(revealed(table))) as messages:
            for message in messages:
                if isinstance(message, SnapshotStart):
                    yield replace(message, table=table)
                else:
                    yield self._rows(message, table) if isinstance(message, SnapshotRows) else message

    def begin_incremental_snapshot(self, table: SourceTable, rows: int) -> IncrementalStart | Blocked | None:
        start = self._source.begin_incremental_snapshot(revealed(table), rows)
        if not isinstance(start, IncrementalStart):
            return start
        described = self._rules.for_snapshot(start.table, self._earlier())
        return described if isinstance(described, Blocked) else replace(start, table=described)

    def chunk(self, table: SourceTable, after: str | None, rows: int) -> Generator[ChunkMessage]:
        after = self._rules.hashing.opened_cursor(after, table)
        return self._narrowed_chunk(self._source.chunk(revealed(table), after, rows), table)

    def split_chunk(
        self, table: SourceTable, after: str | None, rows: int, connections: int
    ) -> Generator[ChunkMessage]:
        if not isinstance(self._source, ReadsSideBySide):
            return self.chunk(table, after, rows)
        after = self._rules.hashing.opened_cursor(after, table)
        return self._narrowed_chunk(self._source.split_chunk(revealed(table), after, rows, connections), table)

    def small_tables(
        self, tables: Sequence[SourceTable], rows: int, connections: int
    ) -> Generator[WholeTable | PassedOver]:
        if not isinstance(self._source, ReadsSideBySide):
            yield from (PassedOver(table.name) for table in tables)
            return
        with contextlib.closing(self._source.small_tables(list(map(revealed, tables)), rows, connections)) as found:
            for whole in found:
                if isinstance(whole, PassedOver):
                    yield whole
                elif isinstance(table := self._rules.for_snapshot(whole.start.table, self._earlier()), Blocked):
                    yield PassedOver(table.table)  # Its own snapshot then blocks it.
                else:
                    narrowed = [self._rows(part, table) for part in whole.rows]
                    yield WholeTable(replace(whole.start, table=table), narrowed, whole.end)

    def tail(
        self, position: Position, tables: Sequence[SourceTable], copied: Mapping[str, Position] | None = None
    ) -> LogReader:
        tables = [table for table in tables if not is_merged(table)]
        reader = self._source.tail(position, list(map(revealed, tables)), copied)
        self._reader = ExcludingReader(reader, position, tables, self._rules, self._known)
        return self._reader

    def _rows(self, message: SnapshotRows, table: SourceTable) -> SnapshotRows:
        return self._rules.hashing.rows(narrowed_rows(message, table), table)

    def _narrowed_chunk(self, messages: Generator[ChunkMessage], table: SourceTable) -> Generator[ChunkMessage]:
        with contextlib.closing(messages):
            for message in messages:
                if isinstance(message, ChunkEnd):
                    yield self._rules.hashing.chunk_end(message, table)
                else:
                    yield self._rows(message, table) if isinstance(message, SnapshotRows) else message

    def _narrowed(self, found: Sequence[Found], known: Mapping[str, SourceTable]) -> list[Found]:
        self._known.clear()
        self._known.update(known)
        # `check` starts no stream, and knows no tables.
        if self._only_stored is None and not known and self._rules.lists.by_section:
            self._only_stored = self._stored()
        if self._only_stored:
            self._only_stored = {name: table for name, table in self._only_stored.items() if name not in known}
        present = {_name_of(item): None if isinstance(item, Blocked) else _table_of(item) for item in found}
        unexplained = self._unexplained(found)
        self._rules.guard.observe(self._earlier(), present | dict.fromkeys(unexplained))
        ready = [item for item in found if not self._awaits_log(item, unexplained)]
        return [*(step for item in ready for step in self._steps(item)), *self._rules.guard.unmatched(known)]

    def _earlier(self) -> Mapping[str, SourceTable]:
        return ChainMap(self._known, self._only_stored) if self._only_stored else self._known

    def _join(self, position: Position) -> None:
        self._joined_at = position
        self._reader = None
        self._missed_at = {}
        self._last_discovery = None

    def _unexplained(self, found: Sequence[Found]) -> list[str]:
        """Return the known tables that the source lacks, for as long as the log may yet show that they were renamed."""
        if not self._rules.lists.by_section:
            return []
        accounted = {*map(_name_of, found), *(item.earlier.name for item in found if isinstance(item, SchemaChange))}
        absent = (
            name for name in self._known.keys() - accounted - self.unselected if not self._known[name].changelog_prefix
        )
        missed = set(filter(self._rules.lists.config.selects, absent))
        head = self._source.head() if missed - self._missed_at.keys() else Position()
        self._missed_at = {name: self._missed_at.get(name, head) for name in missed}
        reached = self._reader.position if self._reader else self._joined_at
        return [name for name, position in self._missed_at.items() if not reached.includes(position)]

    def _awaits_log(self, item: Found, unexplained: Sequence[str]) -> bool:
        """Whether a new table must wait, as the log may yet show that it is a missing one under another name."""
        if not unexplained or not isinstance(item, SourceTable) or item.name in self._known:
            return False
        return any(map(self._rules.lists.of, unexplained)) or isinstance(self._steps(item)[0], Blocked)

    def _steps(self, item: Found) -> list[Found]:
        """Return the steps from the known table to the one that was found."""
        if isinstance(item, Blocked):
            return [item]
        whole = _table_of(item)
        rules = self._rules
        known = self._known.get(item.earlier.name if isinstance(item, SchemaChange) else whole.name)
        if known is None:
            stored = self._earlier().get(whole.name)
            return [rules.guarded(rules.applied(whole, stored), stored)]
        # Hide newly listed columns at once, as the log may have far to go before any other change is settled.
        table = rules.with_newly_listed(known)
        if isinstance(table, Blocked):
            return [table]
        steps: list[Found] = [] if table == known else [schema_change_between(known, table)]
        if isinstance(item, SchemaChange):
            table = rules.after_schema_change(table, whole, item.columns)
            if isinstance(table, Blocked):
                return [replace(table, table=known.name)]
            steps = [rules.hashing.schema_change(schema_change_between(known, table, item))]
        final = rules.guarded(rules.applied(whole, table), known)
        if isinstance(final, Blocked):
            return [replace(final, table=known.name)]
        if final != table:
            # A changelog-only table cannot be re-read, so a column that is no longer hidden starts out as NULL.
            steps.append(schema_change_between(table, final) if whole.changelog_prefix else final)
        self._known[table.name] = table
        return steps or [known]


def _table_of(item: SourceTable | SchemaChange) -> SourceTable:
    return item.table if isinstance(item, SchemaChange) else item


def _name_of(item: Found) -> str:
    return item.table if isinstance(item, Blocked) else _table_of(item).name
