"""Schema discovery for merged tables: each shard goes through what the capture does for a whole table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import Final, NamedTuple

from msgspec.structs import replace

from tailrace.base.timers import Deadline
from tailrace.config.sources import DatabaseSourceConfig
from tailrace.stream.differences import differences
from tailrace.stream.hidden_columns import revealed
from tailrace.stream.messages import Blocked, SchemaChange, SourceTable
from tailrace.stream.positions import Position
from tailrace.stream.reasons import redefined
from tailrace.stream.shards import DATABASE_COLUMN, TABLE_COLUMN, MergedTable, ShardState
from tailrace_connectors.exclusion.source import ExcludingSource, Found
from tailrace_connectors.merging.fitting import against_labels
from tailrace_connectors.merging.reader import Shared
from tailrace_connectors.merging.revision import Revision

_REFUSAL_SECONDS: Final = 60.0


class _Doubt(NamedTuple):
    found: SourceTable | None
    head: Position


class ShardDiscovery:
    """A streaming shard that looks different or gone is only in doubt, until the log has passed that moment.

    A blocked shard is also given as a blocked table of its own name, so that `status` and the metrics show it.
    """

    def __init__(self, source: ExcludingSource, config: DatabaseSourceConfig, shared: Shared) -> None:
        self._source = source
        self._config = config
        self._shared = shared
        self.fit: list[SourceTable] = []
        """The shards that the log must carry."""
        self.unselected: Set[str] = frozenset()
        self.awaited: Set[Position] = frozenset()
        """The positions at which the doubts will be settled."""
        self._doubts: dict[str, _Doubt] = {}
        self._new_doubts: dict[str, _Doubt] = {}
        self._head: Position | None = None
        self._refused: dict[str, tuple[Blocked, Deadline]] = {}
        self._last: tuple[object, list[Found]] | None = None

    def refuse(self, blocked: Blocked) -> None:
        """Block a shard that looked fit, for a while."""
        self._refused[blocked.table] = blocked, Deadline(_REFUSAL_SECONDS)
        self._shared.needs_discovery = True

    def end_refusal(self, name: str) -> None:
        self._refused.pop(name, None)

    def forget_doubts(self) -> None:
        self._doubts = {}
        self.awaited = frozenset()
        self._last = None

    def run(self, known: Mapping[str, SourceTable], stored: Mapping[str, SourceTable]) -> list[Found]:
        """`stored` has tables that the stream does not know, as after a lost catalog."""
        shared = self._shared
        tables = {name: merged for name, table in {**stored, **known}.items() if (merged := shared.opened(table))}
        asked = {
            name: shard.table
            for table in known.keys() & tables.keys()
            for name, shard in tables[table].shards.items()
            if shard.state is not ShardState.KEPT
        }
        read = shared.read if shared.read and shared.read.merged.table in known.values() else None
        being_read = {name: shard.table for name, (shard, _) in read.begun.items()} if read else {}
        found = self._source.discover(asked | being_read)
        shared.needs_discovery = False
        self._refused = {name: refusal for name, refusal in self._refused.items() if not refusal[1].has_passed}
        inputs = dict(known), found, self._source.unselected, dict(self._refused)
        if self._last and self._last[0] == inputs and not self.awaited:
            return list(self._last[1])
        self._new_doubts = {}
        self._head = None
        answer = self._compare(known, tables, found, being_read)
        self._doubts = self._new_doubts
        self.awaited = {
            head for head in {it.head for it in self._doubts.values()} if not shared.position.includes(head)
        }
        self._last = inputs, answer
        return list(answer)

    def _compare(
        self,
        known: Mapping[str, SourceTable],
        tables: Mapping[str, MergedTable],
        found: Sequence[Found],
        being_read: Mapping[str, SourceTable],
    ) -> list[Found]:
        items = defaultdict[str, list[Found]](list)
        others: list[Found] = []
        for item in found:
            if place := self._config.place_of_shard(_name_of(item)):
                items[place.merged].append(item)
            else:
                others.append(item)
        renamed = {it.earlier.name for it in found if isinstance(it, SchemaChange) and it.earlier.name != it.table.name}
        self.fit = []
        unselected = set(known.keys() - tables.keys())
        answer: list[Found] = []
        for name in sorted({*items, *filter(self._config.selects, known.keys() & tables.keys())}):
            labels = (DATABASE_COLUMN, TABLE_COLUMN) if self._config.options_of(name).merge else (DATABASE_COLUMN,)
            revision = Revision(name, labels, tables.get(name))
            present, blocked = self._take_items(revision, items[name], being_read)
            missing = [it for it in revision.shards if it not in present]
            is_deselected = not present and not any(map(self._config.selects_shard, missing))
            blocked += self._take_missing(revision, missing, renamed)
            if objection := against_labels(name, labels, revision.earlier, revision.shards.values()):
                answer.append(objection)
                continue
            merged = revision.conclude()
            answer += [*blocked, *revision.misfits]
            if is_deselected:
                unselected.add(name)
            elif merged and len(merged.having(ShardState.KEPT)) < len(merged.shards):
                unselected.discard(name)
                self._shared.remember(merged)
                self.fit += [it.table for it in merged.having(ShardState.STREAMING, ShardState.STALE)]
                is_changed = name in known and revision.earlier and merged is not revision.earlier
                answer.append((revision.change(merged) if is_changed else None) or merged.table)
        self.unselected = unselected
        refused = {item.table for item in others if isinstance(item, Blocked)}
        return [*(item for item in answer if _name_of(item) not in refused), *others]

    def _take_items(
        self, revision: Revision, items: Sequence[Found], being_read: Mapping[str, SourceTable]
    ) -> tuple[set[str], list[Blocked]]:
        """Return the names of the shards that the source has, and why any of them are blocked."""
        blocked = {}
        for item in items:
            name = _name_of(item)
            if refusal := item if isinstance(item, Blocked) else self._refused.get(name, (None,))[0]:
                blocked[name] = refusal
            if isinstance(item, Blocked) or item == being_read.get(name):
                continue
            if suspicion := self._take_table(revision, item):
                blocked[name] = suspicion
        for name in blocked.keys() & revision.shards.keys():
            revision.set_state(name, ShardState.BLOCKED)
        return set(map(_name_of, items)), list(blocked.values())

    def _take_table(self, revision: Revision, item: SourceTable | SchemaChange) -> Blocked | None:
        """A shard that may show a hidden column is not taken. It keeps its description, by which it stays blocked."""
        table = item.table if isinstance(item, SchemaChange) else item
        name = table.name
        shard = revision.shards.get(name)
        if shard and shard.state is ShardState.STREAMING:
            if isinstance(item, SchemaChange) and item.earlier.name == name:
                revision.alter(item)
                return None
            if table is shard.table or table == shard.table or not self._is_settled(name, table):
                return None
        if item is table and (suspicion := self._source.suspected_rename(table, shard.table if shard else None)):
            return suspicion
        if not shard:
            place = self._config.place_of_shard(name)
            assert place
            revision.add(table, (place.database, place.table))
        elif shard.state is not ShardState.STREAMING:
            revision.describe(table)
            revision.reread(name, "it can be followed again")
        else:
            revision.describe(table)
            if replace(table, partitioning=shard.table.partitioning) != shard.table:
                cause = self._source.reread_cause(name) or differences(revealed(shard.table), revealed(table))
                revision.reread(name, redefined(cause))
        return None

    def _take_missing(self, revision: Revision, names: Sequence[str], renamed: Set[str]) -> list[Blocked]:
        blocked = []
        for name in names:
            if name in self._source.unselected:
                revision.set_state(name, ShardState.BLOCKED)
                remedy = "Add it to the publication, or leave it out in the source's config, which deletes its rows."
                blocked.append(Blocked(name, "This shard is no longer in the publication.", remedy))
            elif name in renamed or not self._config.selects_shard(name) or self._has_moved(revision, name):
                revision.remove(name)
            elif revision.shards[name].state is not ShardState.KEPT and self._is_settled(name, None):
                if self._config.on_drop == "keep":
                    revision.set_state(name, ShardState.KEPT)
                else:
                    revision.remove(name)
        return blocked

    def _has_moved(self, revision: Revision, name: str) -> bool:
        """Whether the config now gives the shard to another merged table."""
        place = self._config.place_of_shard(name)
        return not place or place.merged != revision.name

    def _is_settled(self, name: str, found: SourceTable | None) -> bool:
        doubt = self._doubts.get(name)
        if not doubt or doubt.found != found:
            self._head = self._head or self._source.head()
            doubt = _Doubt(found, self._head)
        self._new_doubts[name] = doubt
        return self._shared.position.includes(doubt.head)


def _name_of(item: Found) -> str:
    table = item.table if isinstance(item, SchemaChange) else item
    return table.table if isinstance(table, Blocked) else table.name
