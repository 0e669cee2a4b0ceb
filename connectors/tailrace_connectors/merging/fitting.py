"""Deciding which shards fit their merged table, and saying why the others do not."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa
from msgspec.structs import replace

from tailrace.stream.filter_marks import mark_of
from tailrace.stream.hidden_columns import clear_columns, hashed_in, hidden_in, revealed
from tailrace.stream.messages import Blocked, SourceTable
from tailrace.stream.shards import MergedTable, Shape, Shard, ShardState
from tailrace_connectors.merging.union import Union

FOLLOWED = ShardState.STREAMING, ShardState.STALE
_AGREE = "Alter it or the other shards so that they agree. It is then read by itself, and its rows are kept."
_LIST = "Add {column} to hash_columns or exclude_columns, or set that list to [] to mirror the column in all shards."
_RELEASE = 'Undo that change, or add "{shard}" to the source\'s `exclude`, which deletes the kept rows.'


class Fitting:
    def __init__(
        self, name: str, labels: Sequence[str], earlier: MergedTable | None, shards: Collection[Shard]
    ) -> None:
        self._name = name
        self._labels = labels
        self._earlier = earlier
        self.union = Union(labels)
        """The columns of the shards that fit."""
        self.examples: list[SourceTable] = []
        """One of those shards for each of their shapes."""
        self.misfits: dict[str, Blocked] = {}
        followed = [shard for shard in shards if shard.state in FOLLOWED]
        hidden = {name.casefold() for shard in followed for name in hidden_in(shard.table)}
        self._refuse_clear(followed, hidden)
        self._protect([shard for shard in shards if shard.state is ShardState.KEPT], followed, hidden)
        self._unite(list(self._fitting(followed)))

    def _refuse_clear(self, shards: Iterable[Shard], hidden: Collection[str]) -> None:
        """A column stays hidden after a renaming, but a shard that was made with the new name knows nothing of that."""
        for shard in shards if hidden else ():
            if column := next((it for it in clear_columns(shard.table) if it.casefold() in hidden), None):
                objection = f"Its column {column} is hashed or excluded in other shards, and not in this one."
                self._refuse(shard, objection, _LIST.format(column=column))

    def _protect(self, kept: Sequence[Shard], followed: Sequence[Shard], hidden: Collection[str]) -> None:
        """Kept rows cannot be read again, so the table must go on holding their keys and their values."""
        if not (kept and self._earlier):
            return
        used = {name.casefold() for shape in {shard.shape for shard in kept} for name in shape.schema.names}
        hashed = used.intersection(map(str.casefold, hashed_in(self._earlier.table)))
        clear = used.difference(hidden, hashed)
        filters = {_filter_of(shard) for shard in kept}
        objections = {shape: self._against_stored(shape, clear) for shape in {shard.shape for shard in followed}}
        dropped = ".".join(kept[0].labels)
        for shard in self._fitting(followed):
            if objection := objections[shard.shape] or _against_rules(shard, hashed, filters):
                objection += f" The table keeps the rows of the dropped shard {dropped}."
                self._refuse(shard, objection, _RELEASE.format(shard=dropped))

    def _unite(self, shards: Sequence[Shard]) -> None:
        """The shapes that suit the stored rows come first, so that odd shards cannot push the others out."""
        counts = Counter(shard.shape for shard in shards)
        before = {it.table.name: it.shape for it in self._earlier.having(*FOLLOWED)} if self._earlier else {}
        settled = {shard.shape for shard in shards if before.get(shard.table.name) == shard.shape}
        ranked = sorted(counts, key=lambda it: (it not in settled, bool(self._against_stored(it)), -counts[it]))
        objections = {shape: self.union.add(shape) for shape in ranked}
        examples: dict[Shape, SourceTable] = {}
        for shard in shards:
            if objection := objections[shard.shape]:
                self._refuse(shard, objection, _AGREE)
            else:
                examples.setdefault(shard.shape, shard.table)
        self.examples = list(examples.values())

    def _against_stored(self, shape: Shape, only: Collection[str] | None = None) -> str | None:
        """Say why the shape does not suit the stored key and columns, or `only` those of these folded names."""
        if not (earlier := self._earlier):
            return None
        count = len(earlier.label_columns)
        columns = [it for it in list(earlier.table.schema)[count:] if only is None or it.name.casefold() in only]
        union = Union(self._labels)
        union.add(Shape.of(replace(earlier.table, schema=pa.schema(columns), key=earlier.table.key[count:])))
        return union.add(shape)

    def _fitting(self, shards: Iterable[Shard]) -> Iterator[Shard]:
        return (shard for shard in shards if shard.table.name not in self.misfits)

    def _refuse(self, shard: Shard, objection: str, remedy: str) -> None:
        reason = f"This shard does not fit the merged table {self._name}. {objection}"
        self.misfits[shard.table.name] = Blocked(shard.table.name, reason, remedy)


def against_labels(
    name: str, labels: tuple[str, ...], earlier: MergedTable | None, shards: Iterable[Shard]
) -> Blocked | None:
    """Block a table whose key the config has changed, if it has kept rows. They would be lost with the old key."""
    if not earlier or earlier.label_columns == labels:
        return None
    if not (kept := next((".".join(it.labels) for it in shards if it.state is ShardState.KEPT), None)):
        return None
    reason = f"Its `merge` patterns have changed its key. The table keeps the rows of the dropped shard {kept}."
    return Blocked(name, reason, _RELEASE.format(shard=kept))


def _against_rules(shard: Shard, hashed: Collection[str], filters: Collection[str | None]) -> str | None:
    """Say what the config now asks of the shard that kept rows with these hashed columns and filters cannot follow."""
    if column := next((it for it in clear_columns(shard.table) if it.casefold() in hashed), None):
        return f"Its column {column} is no longer hashed, and the values of kept rows cannot be found again."
    if (own := _filter_of(shard)) and any(other != own for other in filters):
        return "Its `where` has changed, and kept rows cannot be chosen again."
    return None


def _filter_of(shard: Shard) -> str | None:
    mark = mark_of(revealed(shard.table))
    return mark.digest if mark else None
