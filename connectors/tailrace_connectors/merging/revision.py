"""Working out what becomes of a merged table when some of its shards change."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import pyarrow as pa
from msgspec.structs import replace

from tailrace.base.conversions import keeps_values
from tailrace.crypto.value_hashes import hashed_type
from tailrace.stream.conditions import Condition, all_of, any_of
from tailrace.stream.hidden_columns import hashed_in, hidden_in, narrowed, revealed
from tailrace.stream.messages import Blocked, SchemaChange, SourceTable, StalePart
from tailrace.stream.shards import MergedTable, Shape, Shard, ShardState, stored_form
from tailrace_connectors.merging.fitting import FOLLOWED, Fitting
from tailrace_connectors.merging.union import Union, holding_both


class Revision:
    """Collects changes to the shards of one table. `conclude` then gives the table, and `change` the way to it."""

    def __init__(self, name: str, label_columns: tuple[str, ...], earlier: MergedTable | None) -> None:
        self.name = name
        self._labels = label_columns
        self.earlier = earlier
        self.shards = dict(earlier.shards) if earlier else {}
        self.misfits: list[Blocked] = []
        self._removed: list[Condition] = []
        self._gone: list[Shard] = []
        self._reasons: dict[str, str] = {}

    @classmethod
    def of(cls, merged: MergedTable) -> Self:
        return cls(merged.table.name, merged.label_columns, merged)

    def add(self, table: SourceTable, labels: tuple[str, str]) -> None:
        self.shards[table.name] = Shard(replace(table, stale=None), labels, Shape.of(table), ShardState.STALE)
        self._reasons[table.name] = "it is new"

    def describe(self, table: SourceTable) -> None:
        self.shards[table.name] = self.shards[table.name].described(table)

    def set_state(self, name: str, state: ShardState) -> None:
        self.shards[name] = self.shards[name]._replace(state=state)

    def reread(self, name: str, reason: str) -> None:
        if self.shards[name].state is not ShardState.STALE:
            self.set_state(name, ShardState.STALE)
            self._reasons[name] = reason

    def remove(self, name: str) -> None:
        self._gone.append(self.shards.pop(name))

    def alter(self, change: SchemaChange) -> None:
        """Follow a change of one shard. A commit can alter only all rows of a table, so other values are read."""
        name = change.table.name
        shard = self.shards[name]
        self.describe(change.table)
        if shard.state is not ShardState.STREAMING:
            return
        is_new = set(change.table.schema.names) - change.columns.keys()
        if any(new != old for new, old in change.columns.items()) or is_new & set(change.earlier.schema.names):
            self.reread(name, "a column was renamed or replaced")
        elif change.defaults and any(not column.null_count for column in change.defaults.columns):
            self.reread(name, "a column was added with a default")
        elif change.table.stale:
            self.reread(name, change.table.stale.reason)
        elif change.removed and self.earlier:
            self._removed.append(all_of([self.earlier.rows_of([shard]), change.removed]))

    def conclude(self) -> MergedTable | None:
        """Return the table. A new table exists only once one of its shards can be followed."""
        earlier = self.earlier
        if earlier and (self.shards, self._labels) == (earlier.shards, earlier.label_columns):
            return earlier
        fitting = Fitting(self.name, self._labels, earlier, self.shards.values())
        union = fitting.union
        examples = fitting.examples
        self.misfits = list(fitting.misfits.values())
        for name in fitting.misfits:
            self.set_state(name, ShardState.BLOCKED)
        if earlier and (self.shards, self._labels) == (earlier.shards, earlier.label_columns):
            return earlier
        if union.key is not None:
            key = union.key
        elif earlier:
            key = tuple(name.casefold() for name in earlier.table.key[len(earlier.label_columns) :])
        else:
            return None
        hidden = {name: mark for table in examples for name, mark in hidden_in(table).items()}
        hidden = {name: mark for name, mark in hidden.items() if name.casefold() not in union.columns}
        columns = self._columns(union, key, {name.casefold() for name in hidden})
        was_hashed = _folded_hashed(earlier.table) if earlier else set()
        hashed_now = (was_hashed - union.columns.keys()).union(*map(_folded_hashed, examples))
        hashed = {column.name: False for name, column in columns.items() if name in hashed_now}
        concealed = {it.name: it for table in examples for it in revealed(table).schema if it.name in hidden}
        schema = pa.schema([*((name, pa.string()) for name in self._labels), *columns.values(), *concealed.values()])
        whole_key = (*self._labels, *(columns[name].name for name in key)) if key else ()
        if earlier and set(whole_key) == set(earlier.table.key):
            whole_key = earlier.table.key
        if earlier:
            self._reread_outdated(earlier, columns, hashed)
        shards = dict(sorted(self.shards.items()))
        definition, partitioning = stored_form(self._labels, shards.values())
        table = narrowed(
            SourceTable(self.name, schema, whole_key, definition, partitioning=partitioning), hidden | hashed, hashed
        )
        merged = MergedTable(table, self._labels, shards)
        return merged._replace(table=replace(table, stale=self._stale_part(merged)))

    def change(self, merged: MergedTable) -> SchemaChange | None:
        """Return the change to what `conclude` gave. There is none if the stored rows lose their key."""
        earlier = self.earlier
        assert earlier
        kept = _kept(earlier.table, merged.table.schema, hashed_in(merged.table))
        is_same = (merged.table.key, merged.label_columns) == (earlier.table.key, earlier.label_columns)
        if not (is_same and set(kept) >= set(merged.table.key)):
            return None
        removed = [*self._removed, *([earlier.rows_of(self._gone)] if self._gone else [])]
        return SchemaChange(
            earlier.table,
            merged.table,
            {name: name for name in kept},
            removed=any_of(removed) if removed else None,
            keeps_columns=merged.table.schema == earlier.table.schema
            and hashed_in(merged.table) == hashed_in(earlier.table),
        )

    def _columns(self, union: Union, key: Sequence[str], hidden: set[str]) -> dict[str, pa.Field]:
        """Stored columns keep their place and spelling, and never narrow. They stay while any shard's rows use them."""
        stopped = {shard.shape for shard in self.shards.values() if shard.state not in FOLLOWED}
        still_used = {*key, *(name.casefold() for shape in stopped for name in shape.schema.names)} - hidden
        columns = {}
        for column in list(self.earlier.table.schema)[len(self.earlier.label_columns) :] if self.earlier else ():
            name = column.name.casefold()
            if needed := union.columns.get(name):
                columns[name] = column.with_type(holding_both(column.type, needed.type) or needed.type)
            elif name in still_used:
                columns[name] = column
        return columns | {name: column for name, column in union.columns.items() if name not in columns}

    def _reread_outdated(self, earlier: MergedTable, columns: Mapping[str, pa.Field], hashed: Collection[str]) -> None:
        """Have the shards read whose stored values the table's new columns do not put right."""
        stored = set(earlier.table.schema.names).difference(_kept(earlier.table, columns.values(), hashed))
        emptied = {name for name, column in columns.items() if column.name in stored}
        for name, shard in list(self.shards.items()):
            before = earlier.shards.get(name)
            was_streaming = before and before.state is shard.state is ShardState.STREAMING
            if before and was_streaming and (emptied or before.shape != shard.shape):
                has = {column.casefold() for column in shard.shape.schema.names}
                lost = {column.casefold() for column in before.shape.schema.names} - has
                if lost & columns.keys():
                    self.reread(name, "it dropped a column that other shards still have")
                elif has & emptied:
                    self.reread(name, "a column of the merged table changed its type")

    def _stale_part(self, merged: MergedTable) -> StalePart | None:
        if not (stale := merged.having(ShardState.STALE)):
            return None
        new = [name for shard in stale if (name := shard.table.name) in self._reasons]
        earlier = self.earlier.table.stale if self.earlier else None
        if new:
            others = f" and {len(new) - 1:,} more" if new[1:] else ""
            reason = f"{'.'.join(merged.shards[new[0]].labels)}{others}: {self._reasons[new[0]]}"
        else:
            reason = earlier.reason if earlier else ""
        return StalePart(merged.rows_of(stale), (), reason)


def _folded_hashed(table: SourceTable) -> set[str]:
    return {name.casefold() for name in hashed_in(table)}


def _kept(earlier: SourceTable, columns: Iterable[pa.Field], hashed: Collection[str]) -> list[str]:
    """Return the columns whose stored values a commit can convert. It can hash them, but cannot undo that."""

    def converts(old: pa.Field, new: pa.Field) -> bool:
        if new.name in hashed:
            return bool(hashed_type(old.type) == new.type)
        return old.name not in hashed_in(earlier) and keeps_values(old.type, new.type)

    stored = earlier.schema
    return [it.name for it in columns if it.name in stored.names and converts(stored.field(it.name), it)]
