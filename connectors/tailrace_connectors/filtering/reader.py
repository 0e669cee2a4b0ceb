"""A log's messages without the rows that do not match their table's `where`."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tailrace.stream.filter_marks import mark_of, unmarked
from tailrace.stream.messages import (
    Blocked,
    Cascade,
    ChangeBatch,
    LogMessage,
    RowChanges,
    SchemaChange,
    SchemaWidening,
    SourceTable,
    Truncate,
    UnloggedChange,
)
from tailrace.stream.positions import Position, TransactionId
from tailrace_connectors.filtering.cascades import followed_part
from tailrace_connectors.filtering.changes import Upserts, exact_changes, is_whole, only
from tailrace_connectors.filtering.condition import ConditionFault
from tailrace_connectors.filtering.discovery import Shared
from tailrace_connectors.filtering.filters import CHANGED, Filter, Filters
from tailrace_connectors.source import FindsRows, LogReader, SharedChanges

Event = RowChanges | Truncate | UnloggedChange | Cascade

_LOOKUP_KEYS = 1000
_MOST_LOOKED_UP_BYTES = 128 * 2**20


class _LookupFailed(Exception):
    pass


class FilteringReader:
    def __init__(
        self,
        reader: LogReader,
        tables: Sequence[SourceTable],
        filters: Filters,
        shared: Shared,
        finder: FindsRows | None,
        head: Callable[[], Position],
    ) -> None:
        self._reader = reader
        self._filters = filters
        self._shared = shared
        self._finder = finder
        self._head = head
        self._tables: dict[str, SourceTable] = {}
        self._rules: dict[str, Filter] = {}
        self._stopped: dict[str, Blocked] = {}
        """The tables whose rows cannot be filtered, and so do not pass at all."""
        self._ready = deque[LogMessage]()
        for table in tables:
            self._take(table)

    def read(self, timeout: float) -> LogMessage:
        if not self._ready:
            message = self._filtered(self._reader.read(timeout))
            self._ready.append(message)
        message = self._ready.popleft()
        if isinstance(message, ChangeBatch):
            self._shared.position = message.position or self._shared.position
        return message

    def acknowledge(self, position: Position) -> None:
        self._reader.acknowledge(position)

    def close(self) -> None:
        self._reader.close()

    def _filtered(self, message: LogMessage) -> LogMessage:
        match message:
            case ChangeBatch() if self._rules or self._stopped:
                # The cascades are taken last, as the lookups for the batch's rows decide whether they can be followed.
                events = [part for it in message.events if not isinstance(it, Cascade) for part in self._events(it)]
                actions = [part for it in message.events if isinstance(it, Cascade) for part in self._actions(it)]
                return replace(message, events=sorted(actions + events, key=lambda it: not isinstance(it, Cascade)))
            case SchemaChange(earlier, whole, columns) if earlier.name in self._tables:
                return replace(message, earlier=self._tables[earlier.name], table=self._alter(earlier, whole, columns))
            case SchemaWidening(whole) if whole.name in self._tables:
                return SchemaWidening(self._alter(whole, whole, {name: name for name in whole.schema.names}))
        return message

    def _alter(self, earlier: SourceTable, whole: SourceTable, columns: Mapping[str, str]) -> SourceTable:
        table = self._filters.after_schema_change(self._tables.pop(earlier.name), whole, columns)
        self._rules.pop(earlier.name, None)
        self._stopped.pop(earlier.name, None)
        if earlier.name in self._shared.looked_up:
            self._shared.looked_up[table.name] = self._shared.looked_up[earlier.name]
        self._shared.known[table.name] = table
        self._take(table)
        self._shared.needs_discovery |= table.name in self._stopped
        return table

    def _take(self, table: SourceTable) -> None:
        self._tables[table.name] = table
        rule = self._filters.in_force(table) if self._filters.by_section or mark_of(table) else None
        if isinstance(rule, Blocked):
            self._stop(rule)
        elif rule:
            self._rules[table.name] = rule

    def _stop(self, blocked: Blocked) -> None:
        self._stopped[blocked.table] = blocked
        if self._tables[blocked.table].changelog_prefix:
            self._ready.append(blocked)

    def _events(self, event: RowChanges | Truncate | UnloggedChange) -> Iterator[Event]:
        if isinstance(event, SharedChanges):
            yield from self._shared_changes(event)
        elif isinstance(event, RowChanges):
            yield from self._changes(event)
        else:
            if isinstance(event, UnloggedChange) and (section := self._filters.section_of(event.table)):
                self._shared.replacements.note(section)
                self._shared.needs_discovery = True
            yield event

    def _actions(self, event: Cascade) -> Iterator[Event]:
        followed, lost = followed_part(event, self._rules, self._stopped, self._shared.looked_up)
        yield from [followed] if followed else ()
        for name, reason in lost.items():
            yield from _unlogged(name, event, reason)

    def _shared_changes(self, event: SharedChanges) -> Iterator[Event]:
        """The shards of a merged table share one condition. They are taken apart unless that is all they need."""
        rule = self._rules.get(event.table)
        if all(name not in self._stopped and self._rules.get(name) == rule for name in event.tables):
            if rule is None:
                yield event
                return
            if is_whole(event) and self._shared.looked_up.keys().isdisjoint(event.tables):
                with contextlib.suppress(ConditionFault):
                    yield from _if_any(exact_changes(event, rule))
                    return
        owners = event.owners_of_rows()
        plain = RowChanges(**{name: getattr(event, name) for name in RowChanges.__struct_fields__})
        for owner in np.unique(owners).tolist():
            yield from self._changes(replace(only(plain, owners == owner), table=event.tables[owner]))

    def _changes(self, event: RowChanges) -> Iterable[Event]:
        """If the changes cannot be filtered, the table is re-read. That read blocks it, if the cause is still there."""
        name = event.table
        if name in self._stopped:
            return () if self._tables[name].changelog_prefix else _unlogged(name, event, CHANGED)
        if not (rule := self._rules.get(name)):
            return [event]
        table = self._tables[name]
        try:
            if table.key and (name in self._shared.looked_up or not is_whole(event)):
                look_up = None if table.changelog_prefix else partial(self._look_up, table, event)
                return _if_any(Upserts(event, table, rule, look_up).changes())
            return _if_any(exact_changes(event, rule))
        except ConditionFault as fault:
            if not table.changelog_prefix:
                return _unlogged(name, event, "its `where` failed on a row of the log")
            self._stop(self._filters.blocking(name, fault))
            return ()
        except _LookupFailed as failure:
            return _unlogged(name, event, f"the log left out values that its `where` needs, and {failure}")

    def _look_up(self, table: SourceTable, event: RowChanges, keys: pa.RecordBatch) -> pa.RecordBatch:
        if self._finder is None or any(map(event.adjusted.get, table.key)):
            raise _LookupFailed("its rows cannot be looked up by their key")
        found = [pa.RecordBatch.from_pylist([], table.schema)]
        for start in range(0, len(keys), _LOOKUP_KEYS):
            parts = self._finder.rows_by_key(unmarked(table), keys.slice(start, _LOOKUP_KEYS), _MOST_LOOKED_UP_BYTES)
            if parts is None:
                raise _LookupFailed("its rows could not be looked up just then")
            found += parts
            if sum(part.nbytes for part in found) > _MOST_LOOKED_UP_BYTES:
                raise _LookupFailed("they are too large to be looked up")
        self._shared.looked_up[table.name] = self._head() if event.has_parents else Position()
        return pa.concat_batches(found)


def _if_any(changes: RowChanges) -> list[RowChanges]:
    return [changes] if len(changes.rows) else []


def _unlogged(table: str, event: RowChanges | Cascade, reason: str) -> list[UnloggedChange]:
    """The first transaction may have begun in an earlier batch, and the copy may already have all but the last."""
    numbers = dict.fromkeys(event.transactions[[0, -1]].tolist())
    return [UnloggedChange(table, TransactionId(event.origin, number), reason) for number in numbers]
