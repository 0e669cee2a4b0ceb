"""Finding the tables whose rows can be decoded in one go, as the shards of a merged table can."""

from collections.abc import Hashable, Sequence

import numpy as np

from tailrace_connectors.mysql.rows.layout import RowLayout
from tailrace_connectors.mysql.schema.foreign_keys import ForeignKeys
from tailrace_connectors.source import TableGroups

ALONE = -1


class LayoutGroups:
    """What a batch must know of each layout, in arrays, so that it takes no step for each of thousands of tables."""

    def __init__(self) -> None:
        self.allowed = TableGroups()
        self._made_for: tuple[int, ForeignKeys] | None = None
        self._groups: dict[Hashable, int] = {}
        self._rows = np.empty((0, 3), np.int64)
        self.table_numbers: dict[str, int] = {}
        self.groups = np.empty(0, np.int64)
        self.tables = np.empty(0, np.int64)
        self.has_children = np.empty(0, np.bool_)
        self.names = np.empty(0, object)

    def update(self, layouts: Sequence[RowLayout], keys: ForeignKeys) -> None:
        if not self._made_for or self._made_for[0] != self.allowed.revision or self._made_for[1] is not keys:
            self._made_for = self.allowed.revision, keys
            self._rows = self._rows[:0]
        if len(self._rows) == len(layouts):
            return
        new = []
        for layout in layouts[len(self._rows) :]:
            name = layout.table.name if layout.table else ""
            group = ALONE
            if (allowed := self.allowed.by_table.get(name)) and layout.kind:
                alike = allowed, layout.kind, bool(keys.to_parents(layout.name))
                group = self._groups.setdefault(alike, len(self._groups))
            table = self.table_numbers.setdefault(name, len(self.table_numbers))
            new.append((group, table, bool(keys.to_children(layout.name))))
        self._rows = np.concatenate([self._rows, np.array(new, np.int64)])
        self.groups, self.tables, has_children = self._rows.T
        self.has_children = has_children == 1
        self.names = np.array(list(self.table_numbers), object)
