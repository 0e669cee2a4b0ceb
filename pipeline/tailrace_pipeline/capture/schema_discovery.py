"""Comparing the source's catalog with what the stream knows of it."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.base.timers import Every
from tailrace.config.sources import SourceConfig
from tailrace.stream.lifecycle import follows_log
from tailrace.stream.messages import Blocked, CapturedTables, RereadRequired, SchemaChange, SourceTable
from tailrace.stream.positions import Position
from tailrace_connectors.source import AwaitsLog, Selecting
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.capture.redefinitions import reason_for

DISCOVERY_SECONDS = 10.0
_Differences = dict[str, SourceTable | None]
"""The tables that the source's catalog describes differently from the stream, by name. None means that one is gone."""


class _Doubt(NamedTuple):
    found: SourceTable | None
    head: Position
    """The source's position when the difference was first seen."""


class _Run(NamedTuple):
    """All that a run goes by. One that equals the last has nothing to do, unless there are doubts."""

    revision: int
    asked: Mapping[str, SourceTable]
    found: Sequence[SourceTable | SchemaChange | Blocked]
    paused: Set[str]
    unselected: Set[str]


class SchemaDiscovery:
    """Finds the tables that are new, altered or dropped, and tells the stream.

    The source's catalog shows the present, while the stream is somewhere in the past. A table that looks different may
    be explained by DDL that the log has yet to bring, which needs no re-read. So a difference is only a doubt at first.
    It is acted on once the stream has passed the position at which it was seen, and it is still there.
    """

    def __init__(self, stream: StreamEmitter, config: SourceConfig) -> None:
        self._stream = stream
        self._config = config
        self.readable: dict[str, SourceTable] = {}
        """The tables that are fit for a snapshot and not in doubt, as of the last run."""
        self._fit: list[SourceTable] = []
        self._runs = Every(DISCOVERY_SECONDS)
        self._doubts: dict[str, _Doubt] = {}
        self._announced: tuple[str, ...] | None = None
        self._followed: set[str] | None = None
        self._last_run: _Run | None = None

    @property
    def has_doubts(self) -> bool:
        return bool(self._doubts or self._awaited)

    def is_due(self) -> bool:
        heads = [*(doubt.head for doubt in self._doubts.values()), *self._awaited]
        return self._runs.is_due or any(map(self._stream.has_passed, heads))

    @property
    def _awaited(self) -> Set[Position]:
        """A source that merges or filters tables has doubts of its own."""
        source = self._stream.source
        return source.awaited if isinstance(source, AwaitsLog) else frozenset()

    def note_new_stream(self) -> None:
        self._runs = Every(DISCOVERY_SECONDS)
        self._doubts = {}
        self._announced = None
        self._followed = None
        self._last_run = None

    def run(self, paused: Set[str]) -> None:
        """Discover the tables once, and send what has changed. The `paused` tables are neither altered nor dropped."""
        stream = self._stream
        last = self._last_run if self._last_run and self._last_run.revision == stream.revision else None
        asked = last.asked if last else {name: it.table for name, it in stream.state.tables.items()}
        found = stream.source.discover(asked)
        unselected = stream.source.unselected if isinstance(stream.source, Selecting) else frozenset()
        this_run = _Run(stream.revision, asked, found, frozenset(paused), unselected)
        if self._doubts or this_run != last:
            self._compare(found, paused, unselected)
        self._last_run = this_run
        self._runs.done()

    def _compare(
        self, found: Sequence[SourceTable | SchemaChange | Blocked], paused: Set[str], unselected: Set[str]
    ) -> None:
        stream = self._stream
        known = stream.state.tables
        blocked = [item for item in found if isinstance(item, Blocked)]
        self._fit = [it.table if isinstance(it, SchemaChange) else it for it in found if not isinstance(it, Blocked)]
        paused = paused & known.keys()
        for item in found:
            if isinstance(item, SchemaChange) and item.earlier.name not in paused:
                stream.send(item)

        present = {table.name: table for table in self._fit}
        blocked_names = {item.table for item in blocked}
        settled = self._settled(self._differences(present, paused | blocked_names | unselected))
        self.readable = {name: table for name, table in present.items() if name not in self._doubts}
        for name, table in settled.items():
            if (
                table
                and name in known
                and replace(table, partitioning=known[name].table.partitioning) == known[name].table
            ):
                # The log did not tell the partitions' bounds, and has now passed the catalog that does.
                same = {column: column for column in table.schema.names}
                stream.send(SchemaChange(known[name].table, table, same, keeps_columns=True))
            elif table and name in known:
                stream.send(RereadRequired(name, reason_for(stream.source, known[name].table, table)))

        staying = {*(self._doubts.keys() & known.keys()), *filter(self._config.selects, paused), *blocked_names}
        names = tuple(sorted({*self.readable, *staying}))
        dropped = tuple(sorted(name for name, table in settled.items() if table is None))
        if dropped or names != self._announced:
            self._announced = names
            excluded = (name for name in known if not self._config.selects(name))
            stream.send(CapturedTables(names, dropped, (*excluded, *sorted(unselected))))
        for item in blocked:
            stream.send(item)
        if present.keys() != self._followed:
            self.follow()

    def follow(self) -> None:
        """Have the log carry the tables that the last run found."""
        self._followed = {table.name for table in self._fit}
        self._stream.follow(self._fit)

    def _differences(self, present: dict[str, SourceTable], set_aside: Set[str]) -> _Differences:
        tables = self._stream.state.tables
        differences: _Differences = {}
        for name, known in tables.items():
            if name in present:
                if follows_log(known.phase) and present[name] != known.table:
                    differences[name] = present[name]
            elif name not in set_aside and self._config.selects(name) and not known.table.changelog_prefix:
                differences[name] = None
        # While a known table differs, treat the new tables as doubts too, because one may be that table under a new
        # name.
        return differences | {name: present[name] for name in present.keys() - tables.keys() if differences}

    def _settled(self, differences: _Differences) -> _Differences:
        """Return the differences that remain after the log has passed them. Keep the newer ones as doubts."""
        earlier = {name: old for name, old in self._doubts.items() if differences.get(name, ...) == old.found}
        head = self._stream.source.head() if differences.keys() - earlier.keys() else Position()
        doubts = {name: earlier.get(name) or _Doubt(found, head) for name, found in differences.items()}
        self._doubts = {name: doubt for name, doubt in doubts.items() if not self._stream.has_passed(doubt.head)}
        return {name: found for name, found in differences.items() if name not in self._doubts}
