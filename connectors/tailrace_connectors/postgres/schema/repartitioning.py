"""Following the partitions that have come or gone since a table's last definition.

Postgres does not log when that happened, so the change is made at once, wherever the stream is:

- The rows of a partition that has come are a stale part, which is read at the source.
- The rows of one that has gone are deleted from the copy by its old bounds. From then on, its changes in the log are
  passed over. The DEFAULT partition may take rows within those bounds by now, but none has been applied yet: the server
  describes that partition again before its next row, which is what brings the change to light at the latest.
- Where that does not hold, or the log does not say to which partition a row belongs, the old bounds become part of the
  stale part instead. The DEFAULT partition is then read too.

A partition of whose changes the log may lack some, as after a rewrite, counts as one that has gone and come again.

The stale part is always exactly what its partitions hold, plus ranges in which the source has no rows.
"""

from collections.abc import Mapping
from typing import Final

from msgspec.structs import replace

from tailrace.stream.conditions import NO_ROW, Condition, Not, all_of, any_of, renamed, why_unknown
from tailrace.stream.hidden_columns import PARTITIONED_BY_EXCLUDED
from tailrace.stream.messages import SchemaChange, SourceTable, StalePart
from tailrace_connectors.postgres.schema.definition import Definition, Leaf
from tailrace_connectors.postgres.schema.partition_tree import PartitionTree
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.reread_causes import rewrite_causes

PARTITIONS_CHANGED: Final = "its partitions changed"


class Repartitioning:
    def __init__(self, known: SourceTable, earlier: Definition, now: Definition, root: Relation) -> None:
        """`earlier` is the definition of `known`, and `now` that of `root`."""
        self._known = known
        self._earlier = earlier
        self._now = now
        self._root = root
        self._unread = set(map(int, known.stale.partitions if known.stale else ()))
        before = {leaf.oid: leaf for leaf in earlier.leaves}
        stayed = [
            (before[leaf.oid], leaf, relation)
            for leaf, relation in zip(now.leaves, root.leaves, strict=True)
            if leaf.oid in before and before[leaf.oid].attachment == leaf.attachment
        ]
        followed = {
            leaf.oid
            for then, leaf, relation in stayed
            if then.membership == leaf.membership and not any(rewrite_causes(then, leaf, relation))
        }
        # What has happened to every partition is better met by a re-read, which can go in chunks.
        is_whole = not followed and any(leaf.oid not in self._unread for _, leaf, _ in stayed)
        # Only a re-read waits for the transactions that may still bring rows under an earlier row filter.
        is_whole |= not root.is_own_publication and any(then.membership != leaf.membership for then, leaf, _ in stayed)
        applies = root.kind == "p" and earlier.oid == now.oid and not is_whole
        self._came = {leaf.oid for leaf in now.leaves} - followed if applies else set()
        self._gone = before.keys() - followed if applies else set()

    @property
    def moves_rows(self) -> bool:
        return bool(self._came or self._gone)

    def earlier_with_new_leaves(self) -> Definition:
        """Return the earlier definition as if it had had today's partitions, so that all else can be compared."""
        earlier = self._earlier
        now = self._now
        if not self.moves_rows:
            return earlier
        kept = {part.oid: part for part in earlier.logged_parts if part.oid not in self._gone}

        def adopted(parts: tuple[Leaf, ...]) -> tuple[Leaf, ...]:
            return tuple(kept.get(it.oid) or it._replace(layout=len(earlier.layouts) + it.layout) for it in parts)

        parts = {"leaves": adopted(now.leaves), "carriers": adopted(now.carriers)}
        layouts = earlier.layouts + now.layouts
        adopting = earlier.model_copy(update=parts)
        return adopting.with_layouts(layouts[part.layout] for part in adopting.logged_parts)

    def added_to(self, change: SchemaChange) -> SchemaChange | str:
        """Add the partitions to a change that knows only of columns, or return why the table must be re-read."""
        known = self._known
        if self._root.kind != "p":
            return change
        if known.partitioning and not known.partitioning.bounds:
            if self.moves_rows:
                return f"{PARTITIONS_CHANGED}, and {PARTITIONED_BY_EXCLUDED}"
            return replace(change, table=replace(change.table, partitioning=known.partitioning, stale=known.stale))
        old = PartitionTree.of(known)
        since = {oid: node.since for oid, node in old.nodes.items()} if old else {}
        new = PartitionTree.read(self._root, since | dict.fromkeys(self._came, self._root.seen_at))
        new_names = {earlier: name for name, earlier in change.columns.items()}
        stale = known.stale and replace(known.stale, rows=renamed(known.stale.rows, new_names))
        removed = None
        if self.moves_rows or stale:
            stale, removed = self._changed_rows(old, new, new_names, stale.rows if stale else NO_ROW)
            if cause := why_unknown(any_of([stale.rows, removed or NO_ROW])):
                return f"{PARTITIONS_CHANGED}, and {cause}"
        table = replace(change.table, partitioning=new.stored(), stale=stale)
        return replace(change, table=table, removed=removed and renamed(removed, change.columns))

    def _changed_rows(
        self, old: PartitionTree | None, new: PartitionTree, new_names: Mapping[str, str], already_stale: Condition
    ) -> tuple[StalePart, Condition | None]:
        """Return the stale part, and the rows to delete at once. Even an empty stale part keeps the table out of the
        consistent point until the stream has passed the change."""
        leaves = {leaf.oid for leaf in self._now.leaves}
        unread = (self._unread & leaves) | self._came
        vacated = [already_stale]
        removed = []
        if old:
            refilled = set(map(new.rows_of, self._came))
            for oid in sorted(self._gone):
                rows = renamed(old.rows_of(oid), new_names)
                heirs = new.default_leaves(old.ancestors(oid))
                if rows in refilled:
                    continue
                if self._earlier.carriers or oid in self._unread or not all(map(new.is_default, heirs)):
                    vacated.append(rows)
                    unread |= heirs
                else:
                    removed.append(rows)
        elif self._gone:  # Release 0.1.0 stored no bounds.
            unread |= new.default_leaves(list(new.nodes))
            vacated.append(Not(any_of(map(new.rows_of, sorted(leaves - unread)))))
        stale = any_of([*vacated, *map(new.rows_of, sorted(unread))])
        # Those that are gone stay listed, because the log may still name them.
        names = tuple(map(str, sorted(unread | self._unread | self._gone)))
        deleted = all_of([any_of(removed), Not(stale)]) if removed else None
        return StalePart(stale, names, PARTITIONS_CHANGED), deleted
