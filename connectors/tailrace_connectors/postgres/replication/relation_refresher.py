"""Brings a reader's table definitions up to date before it decodes their rows.

Postgres describes a table again after any DDL, but a column that was dropped and added again looks as before. So the
catalog is consulted before the rows that follow each description. A new enum label brings no description, so the
labels are also counted before any rows of a table with enum columns.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final

from tailrace.base.timers import Deadline
from tailrace.stream.messages import SchemaChange, SourceTable
from tailrace.stream.reasons import redefined
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.replication.decoder import Framed
from tailrace_connectors.postgres.replication.relations import Refreshed, SchemaValidity
from tailrace_connectors.postgres.rows.defaults import read_defaults
from tailrace_connectors.postgres.rows.labels import Labels, outgrown, read_labels
from tailrace_connectors.postgres.rows.row_decoder import CatalogValues, RowDecoder
from tailrace_connectors.postgres.schema.catalog import SourceCatalog
from tailrace_connectors.postgres.schema.datatypes import DataType
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.schema.differ import columns_with_defaults
from tailrace_connectors.postgres.schema.discovery import Discovery
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.reread_causes import enum_columns
from tailrace_connectors.postgres.schema.tables import TableNotCapturable
from tailrace_connectors.postgres.server import wal, writers
from tailrace_connectors.postgres.server.names import Names

_VISIBLE_SECONDS: Final = 10.0
"""How long to wait for a logged commit to become visible. It may be waiting for an absent synchronous standby."""
_MANY_TABLES: Final = 100
_TABLES_FOR_ONE_READ: Final = 20
"""The catalog's digest for so many tables costs less than reading one of them."""


class RelationRefresher:
    def __init__(self, session: Session, names: Names, discovery: Discovery) -> None:
        self._session = session
        self._catalog = SourceCatalog(session, names)
        self._discovery = discovery
        self._differ = discovery.differ
        self._fresh_until: dict[int, int] = {}
        """By table number, the offset before which its definition reflects all DDL."""
        self._due_count = 0
        """How many tables were due since all were last looked at together."""
        self._visible_by: Deadline | None = None
        self._labels: dict[tuple[int, str], Labels | None] = {}
        """By an enum's OID and version, because many tables may share one."""

    def refresh(self, tables: Sequence[RowDecoder], framed: Framed, offset: int) -> list[Refreshed] | None:
        """Compare the described tables with the catalog, for the log from `offset` on.

        Return None while their DDL is logged but not yet visible.
        """
        commits = framed.described | self._with_new_labels(tables, framed)
        due = {number: tables[number] for number, at in commits.items() if at >= self._fresh_until.get(number, 0)}
        if not due:
            return []
        self._due_count += len(due)
        if is_many := self._due_count >= max(_MANY_TABLES, len(tables) // _TABLES_FOR_ONE_READ):
            self._due_count = 0
        unchanged = self._unchanged(tables, commits) if is_many else {}
        others = {number: table for number, table in due.items() if number not in unchanged}
        if (refreshed := self._compared(others, commits, framed, offset) if others else []) is None:
            return None
        for number, (root, fresh_until) in unchanged.items():
            self._fresh_until[number] = fresh_until
            values = self._values(root, tables[number].table, tables[number].definition, offset)
            refreshed.append(Refreshed(number, SchemaValidity.CURRENT, None, values))
        return refreshed

    def _unchanged(self, tables: Sequence[RowDecoder], commits: Mapping[int, int]) -> dict[int, tuple[Relation, int]]:
        """Take schema discovery's word for all tables at once, if the catalog is still as it saw it.

        Each table comes with the offset before which that holds.
        """
        end = wal.flushed(self._session).offset
        if writers.alterers_of(self._session, [leaf.oid for table in tables for leaf in table.definition.leaves]):
            return {}
        seen = self._discovery.unchanged(self._session)
        unchanged = {}
        for number, known in enumerate(tables):
            table, root = seen.get(known.table.name, (None, None))
            if root and table == known.table:
                unchanged[number] = root, max(end, commits.get(number, 0) + 1)
        return unchanged

    def _compared(
        self, due: Mapping[int, RowDecoder], commits: Mapping[int, int], framed: Framed, offset: int
    ) -> list[Refreshed] | None:
        # DDL keeps its lock until it is visible. Without such a lock, the catalog shows all DDL up to the log's end.
        end = wal.flushed(self._session).offset
        leaves = [leaf.oid for table in due.values() for leaf in table.definition.leaves]
        altering = writers.alterers_of(self._session, leaves)
        is_invisible = not altering.isdisjoint(framed.xids)
        if is_invisible:
            self._visible_by = self._visible_by or Deadline(_VISIBLE_SECONDS)
            if not self._visible_by.has_passed:
                return None
        self._visible_by = None
        self._fresh_until |= {number: max(0 if altering else end, commits[number] + 1) for number in due}
        if is_invisible:
            return [Refreshed(number, SchemaValidity.NONE) for number in due]
        roots = self._catalog.read([table.definition.oid for table in due.values()])
        return [self._compare(number, table, roots.get(table.definition.oid), offset) for number, table in due.items()]

    def _with_new_labels(self, tables: Sequence[RowDecoder], framed: Framed) -> dict[int, int]:
        unchecked = (number for number, at in framed.with_labels.items() if at >= self._fresh_until[number])
        known = [(number, labels) for number in unchecked for labels in tables[number].catalog_values.labels.values()]
        grown = outgrown(self._session, [labels for _, labels in known]) if known else set()
        return {number: framed.with_labels[number] for number, labels in known if labels.enum in grown}

    def _compare(self, number: int, known: RowDecoder, root: Relation | None, offset: int) -> Refreshed:
        """A new name for the table, and any difference that calls for a re-read, are left to schema discovery."""
        if root is None:
            return Refreshed(number, SchemaValidity.SAME_COLUMNS)
        name = known.table.name
        try:
            found = self._differ.compare(name, root, known.table, partial(read_defaults, self._session))
        except TableNotCapturable as problem:
            doubt = redefined(problem.cause.removesuffix("."))
        else:
            if isinstance(found, SchemaChange):
                values = self._values(root, found.table, Definition.of(found.table), offset)
                return Refreshed(number, SchemaValidity.CURRENT, found, values)
            if found is known.table:
                return Refreshed(
                    number, SchemaValidity.CURRENT, None, self._values(root, found, known.definition, offset)
                )
            doubt = redefined(self._differ.reread_causes[name])
        last_numbers = {leaf.oid: leaf.last_number for leaf in known.definition.leaves}
        has_grown = any(leaf.last_number > last_numbers.get(leaf.oid, leaf.last_number) for leaf in root.leaves)
        # A partition that was detached may have any rows by now, and those of the DEFAULT one may take its place.
        attached = {(leaf.oid, leaf.attachment) for leaf in root.leaves}
        has_lost = any((leaf.oid, leaf.attachment) not in attached for leaf in known.definition.leaves)
        return Refreshed(
            number, SchemaValidity.NONE if has_grown or has_lost else SchemaValidity.SAME_COLUMNS, doubt=doubt
        )

    def _values(self, root: Relation, table: SourceTable, definition: Definition, offset: int) -> CatalogValues:
        defaults = read_defaults(self._session, root, table, columns_with_defaults(definition, offset))
        found = {name: self._labels_of(enum) for name, enum in enum_columns(definition, root).items()}
        return CatalogValues(defaults, {name: labels for name, labels in found.items() if labels})

    def _labels_of(self, enum: DataType) -> Labels | None:
        if (enum.oid, enum.version) not in self._labels:
            self._labels[enum.oid, enum.version] = read_labels(self._session, enum)
        return self._labels[enum.oid, enum.version]
