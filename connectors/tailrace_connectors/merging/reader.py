"""A log's messages, with those of the shards turned into those of their merged tables."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from tailrace.stream.conditions import all_of
from tailrace.stream.hidden_columns import rules_in
from tailrace.stream.messages import (
    Blocked,
    Cascade,
    ChangeBatch,
    LogMessage,
    RowChanges,
    SchemaChange,
    SourceTable,
    Truncate,
    UnloggedChange,
)
from tailrace.stream.positions import Position, TransactionId
from tailrace.stream.shards import MergedTable, Shard, ShardState, is_merged
from tailrace_connectors.merging.cascades import Route, merged_cascades
from tailrace_connectors.merging.reads import ShardRead
from tailrace_connectors.merging.revision import Revision
from tailrace_connectors.merging.rows import merged_changes, selected
from tailrace_connectors.source import LogReader, SharedChanges, TableGroups


@dataclass
class Shared:
    """What a merging source and the reader of its log both keep up to date."""

    groups: TableGroups
    position: Position = field(default_factory=Position)
    """How far the stream has got."""
    read: ShardRead | None = None
    needs_discovery: bool = False
    _opened: dict[str, MergedTable] = field(default_factory=dict)

    def opened(self, table: SourceTable) -> MergedTable | None:
        """Return None for a table that was stored before `merge` was set."""
        last = self._opened.get(table.name)
        if last and last.table == table:
            return last
        return self.remember(MergedTable.of(table)) if is_merged(table) else None

    def remember(self, merged: MergedTable) -> MergedTable:
        self._opened[merged.table.name] = merged
        return merged

    def regroup(self, leaving: Iterable[str], routes: Iterable[Route] = ()) -> None:
        by_table = self.groups.by_table
        for name in leaving:
            by_table.pop(name, None)
        for merged, shard, _, read_until in routes:
            if read_until is None:
                by_table[shard.table.name] = merged.table.name, shard.shape, rules_in(shard.table)
        self.groups.revision += 1


def routes_of(merged: MergedTable, copied: Position, read: ShardRead | None) -> dict[str, Route]:
    routes = {shard.table.name: Route(merged, shard, copied) for shard in merged.having(ShardState.STREAMING)}
    if read and read.merged.table == merged.table:
        for name, (shard, position) in read.begun.items():
            end = read.ends.get(name)
            if name not in read.spoiled:
                routes[name] = Route(merged, shard, position, end.high_watermark if end else position)
    return routes


class MergingReader:
    """A shard that the log cannot follow becomes stale by a `SchemaChange`.

    That goes before the first batch whose position covers the cause, so that no checkpoint can pass the cause while the
    shard still counts as streaming.
    """

    def __init__(self, reader: LogReader, routes: dict[str, Route], shared: Shared) -> None:
        self._reader = reader
        self._routes = routes
        self._shared = shared
        self._ready = deque[LogMessage]()
        self._is_inside_transaction = False
        self._outdated_next: dict[str, str] = {}
        """The shards that the transaction after the last batch makes stale, each with the reason."""

    def read(self, timeout: float) -> LogMessage:
        if not self._ready:
            self._reread(self._outdated_next)
            self._outdated_next = {}
        while not self._ready:
            # Postgres tells of many shards at once after a migration, and one commit serves for all of them.
            altered: dict[str, SchemaChange] = {}
            while isinstance(message := self._reader.read(timeout), SchemaChange):
                self._shared.regroup([message.earlier.name])
                if message.earlier.name in altered:
                    self._alter(altered)
                    altered = {}
                altered[message.earlier.name] = message
            self._alter(altered)
            if isinstance(message, ChangeBatch):
                self._take_batch(message)
            elif isinstance(message, Blocked):
                self._shared.regroup([message.table])
                self._reread({message.table: message.reason})  # Schema discovery then finds the cause, and blocks it.
        message = self._ready.popleft()
        if isinstance(message, ChangeBatch):
            self._is_inside_transaction = message.position is None
            self._shared.position = message.position or self._shared.position
        return message

    def acknowledge(self, position: Position) -> None:
        self._reader.acknowledge(position)

    def close(self) -> None:
        self._reader.close()

    def _take_batch(self, batch: ChangeBatch) -> None:
        outdated: dict[str, UnloggedChange] = {}

        def outdate(name: str, transaction: TransactionId, reason: str) -> None:
            if not (route := self._routes.get(name)) or route.copied.covers(transaction):
                return
            if _stops_short_of(batch, transaction):  # Its rows are still applied. They may be a dropped shard's last.
                self._outdated_next.setdefault(name, reason)
            else:
                outdated.setdefault(name, UnloggedChange(route.merged.table.name, transaction, reason))

        if self._shared.read:
            self._shared.read.actions.note(batch, self._routes)
        others = [event for event in batch.events if not isinstance(event, RowChanges)]
        for event in others:
            if isinstance(event, UnloggedChange):
                outdate(event.table, event.transaction, event.reason)
        unlogged: list[UnloggedChange] = []
        while True:
            unlogged += self._give_up(outdated)
            outdated.clear()
            actions = (event for event in others if isinstance(event, Cascade))
            cascades = [merged for event in actions for merged in merged_cascades(event, self._routes, outdate)]
            if not outdated:  # Otherwise the actions that go through those shards are lost too.
                break
        self._ready.append(replace(batch, events=[*cascades, *unlogged, *self._rows(batch)]))

    def _give_up(self, outdated: Mapping[str, UnloggedChange]) -> list[UnloggedChange]:
        """No definition can change in the middle of a transaction, so there the whole table is re-read."""
        if not self._is_inside_transaction:
            self._reread({name: event.reason for name, event in outdated.items()})
            return []
        streaming = [event for name, event in outdated.items() if not self._spoil(name)]
        for name in outdated:
            self._routes.pop(name, None)
        return streaming

    def _rows(self, batch: ChangeBatch) -> Iterator[RowChanges | Truncate]:
        tables: dict[str, MergedTable] = {}
        changes = defaultdict[str, list[tuple[Shard, RowChanges]]](list)
        truncates = defaultdict[str, list[Truncate]](list)
        for event in batch.events:
            if isinstance(event, SharedChanges):
                event = self._without_stopped(event)
            if not (route := self._routes.get(event.table)):
                continue
            name = route.merged.table.name
            tables[name] = route.merged
            if isinstance(event, RowChanges):
                is_read = route.read_until is not None
                new = selected(event, ~route.copied.covers_each(event.origin, event.transactions)) if is_read else event
                changes[name].append((route.shard, new))
            elif isinstance(event, Truncate) and not route.copied.covers(event.transaction):
                part = all_of([route.merged.rows_of([route.shard]), *([event.part] if event.part else [])])
                truncates[name].append(replace(event, table=name, part=part))
        for name, merged in tables.items():
            yield from merged_changes(merged, changes[name], truncates[name])

    def _without_stopped(self, event: SharedChanges) -> RowChanges:
        if all(map(self._routes.__contains__, event.tables)):
            return event
        followed = [number for number, name in enumerate(event.tables) if name in self._routes]
        wanted = np.isin(event.owners_of_rows(), followed)
        return replace(selected(event, wanted), table=event.tables[followed[0]] if followed else event.table)

    def _alter(self, changes: Mapping[str, SchemaChange]) -> None:
        self._reread({name: "it was renamed" for name, change in changes.items() if change.table.name != name})
        for revision, names in self._revisions(changes):
            for name in names:
                revision.alter(changes[name])
            if not self._conclude(revision, [changes[name] for name in names]):
                self._reread(dict.fromkeys(names, "its key changed"))

    def _reread(self, reasons: Mapping[str, str]) -> None:
        for revision, names in self._revisions(reasons):
            for name in names:
                revision.reread(name, reasons[name])
            self._conclude(revision)

    def _revisions(self, shards: Iterable[str]) -> list[tuple[Revision, list[str]]]:
        """Begin a revision of each table that has some of these shards streaming, and return it with their names."""
        revisions: dict[str, tuple[Revision, list[str]]] = {}
        for name in shards:
            if name in self._routes and not self._spoil(name):
                merged = self._routes[name].merged
                if merged.table.name not in revisions:
                    revisions[merged.table.name] = Revision.of(merged), []
                revisions[merged.table.name][1].append(name)
        return list(revisions.values())

    def _spoil(self, name: str) -> bool:
        """If the shard is being read, leave it out of that read, so that it stays stale."""
        if self._routes[name].read_until is None:
            return False
        del self._routes[name]
        self._shared.needs_discovery = True
        if self._shared.read:
            self._shared.read.spoiled.add(name)
        return True

    def _conclude(self, revision: Revision, causes: Sequence[SchemaChange] = ()) -> bool:
        """Return False if the table would lose its key, which is left to schema discovery."""
        earlier = revision.earlier
        merged = revision.conclude()
        assert earlier
        assert merged
        if not (change := revision.change(merged)):
            return False
        if merged is earlier and not change.removed:
            return True
        self._shared.remember(merged)
        # The change cancels any read of the table's shards, so only the streaming ones go on.
        before = {name: route for name in earlier.shards if (route := self._routes.pop(name, None))}
        after = {it.table.name: it for it in merged.having(ShardState.STREAMING)}
        routes = {name: Route(merged, after[name], route.copied) for name, route in before.items() if name in after}
        self._routes |= routes
        self._shared.regroup(before, routes.values())
        self._shared.needs_discovery |= len(after) < len(earlier.having(ShardState.STREAMING))
        position = Position.of(span for cause in causes for span in cause.position.spans)
        self._ready.append(replace(change, position=position, commit=causes[-1].commit if causes else None))
        return True


def _stops_short_of(batch: ChangeBatch, transaction: TransactionId) -> bool:
    """Whether the batch ends just before this transaction, as MySQL's do before DDL. A made-up one never comes."""
    position = batch.position
    return bool(position and position.next_offset(transaction.origin) and not position.covers(transaction))
