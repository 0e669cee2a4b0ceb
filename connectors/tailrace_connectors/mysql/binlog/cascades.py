"""The foreign-key actions that a parent's rows set off.

InnoDB runs ON DELETE and ON UPDATE actions without logging the child rows. For each logged delete of a parent row, and
each update that changes a referenced column, this module emits a `Cascade`: the foreign key, the parent's old and new
values, and the further keys that the action may set off in turn. The apply side finds the children in its own copy.

That works only if the copy's values show which rows the server matched. Where they may not, as with a collation that we
cannot imitate, a table in between that is not mirrored, or a cycle of tables, the tables concerned are re-read.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.stream.messages import DELETE, UPDATE, Cascade, ForeignKeyLink
from tailrace_connectors.decoding.cells import UNCHANGED
from tailrace_connectors.mysql.binlog.log_order import RowSequence
from tailrace_connectors.mysql.binlog.table_filter import TableFilter
from tailrace_connectors.mysql.client.wire import Buffer
from tailrace_connectors.mysql.events.event_parser import Records
from tailrace_connectors.mysql.rows.layout import DecodedImages, RowLayout
from tailrace_connectors.mysql.schema.definition import Definition
from tailrace_connectors.mysql.schema.foreign_keys import Change, ForeignKey
from tailrace_connectors.mysql.schema.key_equality import equality_of

Indexes = NDArray[np.int64]


class CascadeBuilder:
    def __init__(
        self,
        table_filter: TableFilter,
        parent: RowLayout,
        entries: Records,
        origins: Sequence[str],
        doubt: Callable[[Iterable[str], Indexes, str], None],
    ) -> None:
        """`doubt` is called with the tables that must be re-read, the entries that are the cause, and the reason."""
        self._table_filter = table_filter
        self._keys = table_filter.foreign_keys
        self._parent = parent
        self._entries = entries
        self._origins = origins
        self._doubt = doubt
        self._names = [name.lower() for name in parent.names]

    def of(self, staged: Buffer, indexes: Indexes) -> Iterator[Cascade]:
        indexes = indexes[self._entries["cascades"][indexes] == 1]
        row_sequence = RowSequence(self._entries)
        for operation in (DELETE, UPDATE):
            causes = indexes[self._entries["operation"][indexes] == operation]
            keys = []
            for key in self._keys.to_children(self._parent.name) if len(causes) else ():
                for effect in key.caused_by(None if operation == DELETE else frozenset(key.parent_columns)):
                    if set(self._names).issuperset(key.parent_columns):
                        keys.append((key, effect))
                    else:
                        self._doubt(self._reached(key, effect), causes, "which was logged under other column names")
            for decoded in self._parent.decode(staged, self._entries.take(causes)) if keys else ():
                row_entries = causes[decoded.entries]
                sequence = row_sequence.of(row_entries)
                for key, effect in keys:
                    yield from self._follow(key, effect, decoded, row_entries, sequence)

    def _follow(
        self, key: ForeignKey, effect: Change, decoded: DecodedImages, row_entries: Indexes, sequence: Indexes
    ) -> Iterator[Cascade]:
        columns = [self._names.index(name) for name in key.parent_columns]
        updates = decoded.operations[0] != DELETE
        rows = np.arange(len(row_entries))
        if updates:
            rows = np.unique(np.concatenate([self._parent.rows_that_change(column, decoded) for column in columns]))
        if not len(rows):
            return
        causes = np.unique(row_entries[rows])
        values = self._parent.columns(decoded, columns)
        link = self._link(key, effect, values.schema)
        if any(decoded.cells.marked(column, UNCHANGED)[rows].any() for column in columns):
            link = "which was logged without the values that are referred to (binlog_row_image)"
        elif self._parent.adjusted(decoded.cells, values.schema.names).keys() & set(values.schema.names):
            link = "by text that Unicode cannot tell from other text"
        if isinstance(link, str):
            self._doubt(self._reached(key, effect), causes, link)
            return
        onward = self._onward(key, effect, causes)
        origins = self._entries["origin"][row_entries]
        numbers = self._entries["number"][row_entries]
        for origin in np.unique(origins[rows]).tolist():
            part = rows[origins[rows] == origin]
            old = values.take(part)
            new = values.take(part + 1) if updates else None
            yield Cascade(link, onward, old, new, self._origins[origin], numbers[part], sequence[part + updates])

    def _onward(self, key: ForeignKey, effect: Change, causes: Indexes) -> tuple[ForeignKeyLink, ...]:
        """Return the keys whose actions may follow from this one's, at any distance."""
        links = set()
        for further, its_effect in self._keys.set_off(self._keys.canonical(key.child), effect):
            parent = self._table_filter.table(further.parent)
            link = self._link(further, its_effect, parent.schema) if parent else "through a table that is not mirrored"
            if isinstance(link, str):
                self._doubt(self._reached(further, its_effect), causes, link)
            else:
                links.add(link)
        return tuple(sorted(links, key=repr))

    def _link(self, key: ForeignKey, effect: Change, parent_schema: pa.Schema) -> ForeignKeyLink | str:
        """Describe a key for the apply side, or return why the copy cannot follow it."""
        keys = self._keys
        child = self._table_filter.table(key.child)
        parent = self._table_filter.table(key.parent)
        if child is None:
            return "through a table that is not mirrored"
        if keys.is_unindexed(key):
            return "by a foreign key whose parent has lost the index that it refers to"
        own = _fields(child.schema, key.child_columns)
        referenced = _fields(parent_schema, key.parent_columns)
        equality = equality_of(
            zip(
                map(self._table_filter.column_types(key.child).get, key.child_columns),
                map(self._table_filter.column_types(key.parent).get, key.parent_columns),
                strict=True,
            )
        )
        if equality is None or not (own and referenced) or [f.type for f in own] != [f.type for f in referenced]:
            return "by columns whose values do not show which rows match"
        if effect is not None and any(it.may_read(field.name) for it in Definition.of(child).fields for field in own):
            return "and changed a generated column"
        if keys.canonical(key.child) != keys.canonical(key.parent) and keys.canonical(key.child) in keys.ancestors(
            key.parent
        ):
            return "through tables that refer to each other"
        names = tuple(field.name for field in referenced), child.name, tuple(field.name for field in own)
        return ForeignKeyLink(parent.name if parent else "", *names, key.on_delete, key.on_update, equality)

    def _reached(self, key: ForeignKey, effect: Change) -> set[str]:
        further = self._keys.set_off(self._keys.canonical(key.child), effect)
        return self._table_filter.mirrored([key.child, *(each.child for each, _ in further)])


def _fields(schema: pa.Schema, names: Sequence[str]) -> list[pa.Field] | None:
    by_name = {field.name.lower(): field for field in schema}
    return [by_name[name] for name in names] if by_name.keys() >= set(names) else None
