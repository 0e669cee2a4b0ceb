"""The tables whose events matter: the mirrored ones, and those from which changes cascade to them."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np

from tailrace.stream.messages import SchemaChange, SourceTable
from tailrace_connectors.mysql.binlog.table_groups import LayoutGroups
from tailrace_connectors.mysql.client.table_names import server_name
from tailrace_connectors.mysql.client.wire import Buffer
from tailrace_connectors.mysql.ddl.statements import Effect
from tailrace_connectors.mysql.events.bodies import BodyCursor
from tailrace_connectors.mysql.events.event_parser import UNWATCHED, WATCHED, name_hash
from tailrace_connectors.mysql.rows.charsets import Charsets
from tailrace_connectors.mysql.rows.layout import RowLayout
from tailrace_connectors.mysql.rows.table_map import TableMap, spelling, take_name
from tailrace_connectors.mysql.schema.column_types import ColumnType
from tailrace_connectors.mysql.schema.definition import Definition
from tailrace_connectors.mysql.schema.foreign_keys import ForeignKeys, Name


class TableFilter:
    def __init__(
        self,
        database: str,
        tables: Iterable[SourceTable],
        foreign_keys: ForeignKeys,
        parent_columns: Mapping[Name, Mapping[str, ColumnType]],
        charsets: Charsets,
        *,
        is_mariadb: bool,
    ) -> None:
        self._database = database
        self._charsets = charsets
        self.is_mariadb = is_mariadb
        self._tables = {foreign_keys.canonical(server_name(database, table.name)): table for table in tables}
        self.layouts: list[RowLayout] = []
        self.groups = LayoutGroups()
        self._alike: dict[tuple[bytes, str], tuple[RowLayout, int]] = {}
        self._learned: dict[bytes, tuple[int, int, int, int]] = {}
        self.relink(foreign_keys, parent_columns)

        # The event parser reads these directly, as it does `watched`.
        self.known = Buffer(4096)
        self._known_size = 0
        self.touched = np.zeros(0, np.int64)
        """For each layout, the serial of the last transaction with rows in it. It has room for more layouts."""

    def learn(self, description: bytes) -> None:
        """Have the event parser recognise this TABLE_MAP from now on."""
        name = take_name(BodyCursor(description))
        if description not in self._learned:
            start = self._known_size
            self._known_size = self._known_size + len(description)
            self.known.reserve(self._known_size, keep=start)
            self.known.bytes[start : self._known_size] = np.frombuffer(description, np.uint8)
            self._learned[description] = (start, self._known_size, *self._add_layout(name, description))
        wanted = _hash(name)
        self.watched[bisect_left(self._hashes, wanted)] = (wanted, *self._learned[description])

    def revise(self, schema_changes: Iterable[SchemaChange]) -> None:
        """Take in new definitions. Call it between transactions, with no rows staged.

        If a table's name or a foreign key has changed, call `relink` next.
        """
        revised = set()
        for change in schema_changes:
            old, new = (server_name(self._database, table.name) for table in (change.earlier, change.table))
            del self._tables[self.foreign_keys.canonical(old)]
            self._tables[self.foreign_keys.canonical(new)] = change.table
            revised |= {self.foreign_keys.canonical(old), self.foreign_keys.canonical(new)}
        outdated = [index for index, layout in enumerate(self.layouts) if layout.name in revised]
        # The event parser leaves a TABLE_MAP to `learn` if its length is not that of the last one.
        forgotten = np.isin(self.watched["layout"], outdated)
        self.watched["end"][forgotten] = self.watched["start"][forgotten]
        dropped = {UNWATCHED, *outdated}
        self._learned = {key: learned for key, learned in self._learned.items() if learned[2] not in dropped}

    @property
    def tables(self) -> list[SourceTable]:
        return list(self._tables.values())

    def column_types(self, name: Name) -> Mapping[str, ColumnType]:
        """Return the columns of a mirrored table, or of one from which an action starts, by lower-case name."""
        if table := self.table(name):
            return {field.name.lower(): field.type for field in Definition.of(table).fields}
        return self._parent_columns.get(self.foreign_keys.canonical(name), {})

    def table(self, name: Name) -> SourceTable | None:
        return self._tables.get(self.foreign_keys.canonical(name))

    def named(self, name: str) -> SourceTable | None:
        """Return the table that has this name in the stream."""
        return self.table(server_name(self._database, name))

    def watches(self, name: Name) -> bool:
        return self.foreign_keys.canonical(name) in self._names

    def watches_database(self, database: str) -> bool:
        return self.foreign_keys.canonical((database, ""))[0] in self._databases

    def mirrored(self, names: Iterable[Name]) -> set[str]:
        """Return the stream's names of those of these tables that are mirrored."""
        return {table.name for table in map(self.table, names) if table}

    def downstream(self, names: Iterable[Name]) -> set[str]:
        """Return the mirrored tables that foreign-key actions reach from these."""
        keys = self.foreign_keys
        return self.mirrored(child for name in names for child in keys.descendants(keys.canonical(name)))

    def everything(self) -> set[str]:
        return self.mirrored(self._tables)

    def written_by(self, serial: int) -> set[str]:
        """Return the tables that a transaction's rows may have changed."""
        names = {self.layouts[index].name for index in np.flatnonzero(self.touched == serial)}
        return self.mirrored(names) | self.downstream(names)

    def changed_by(self, effect: Effect) -> set[str]:
        if effect.everything:
            return self.everything()
        database, _ = self.foreign_keys.canonical((effect.dropped_database, ""))
        dropped = {name for name in self._names if name[0] == database} if database in self._databases else set()
        return self.mirrored(dropped.union(effect.changed)) | self.downstream(dropped)

    def relink(self, foreign_keys: ForeignKeys, parent_columns: Mapping[Name, Mapping[str, ColumnType]]) -> None:
        self.foreign_keys = foreign_keys
        self._parent_columns = parent_columns
        self._names = set(self._tables).union(*map(foreign_keys.ancestors, self._tables))
        self._databases = {database for database, _ in self._names}
        spellings = self._names | {server_name(self._database, table.name) for table in self._tables.values()}
        self._hashes = sorted({_hash(name) for name in spellings})
        self.watched = np.array([(value, 0, 0, UNWATCHED, 0) for value in self._hashes], WATCHED)

    def _add_layout(self, spelled: Name, description: bytes) -> tuple[int, int]:
        """Return the layout's number, and that of its columns. Tables of many databases share the work."""
        name = self.foreign_keys.canonical(spelled)
        table = self._tables.get(name)
        columns = description[len(spelling(spelled)) :]
        if table and (alike := self._alike.get((columns, table.definition))):
            layout = alike[0].for_table(name, table)
            width = alike[1]
        else:
            table_map = TableMap.parse(description, is_mariadb=self.is_mariadb)
            width = table_map.width
            if name not in self._names:
                return UNWATCHED, width  # It is another table, whose name has the same hash.
            layout = RowLayout(name, table_map, table, self._charsets)
            self._alike |= {(columns, table.definition): (layout, width)} if table else {}
        self.layouts.append(layout)
        if len(self.layouts) > len(self.touched):
            self.touched = np.append(self.touched, np.full(len(self.layouts), -1))
        return len(self.layouts) - 1, width


@lru_cache(maxsize=2**16)
def _hash(name: Name) -> int:
    spelt = spelling(name)
    return name_hash(Buffer.of(spelt).words, 0, len(spelt))
