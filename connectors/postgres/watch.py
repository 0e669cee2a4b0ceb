"""Compares the catalog with what is remembered of each table."""

from collections import defaultdict
from collections.abc import Collection

from connectors.postgres.catalog import Relation, warehouse_name
from connectors.postgres.definition import Definition
from connectors.postgres.tables import define, source_table
from tailrace.changes import SourceTable


class Watch:
    def __init__(self) -> None:
        self._last_seen: dict[str, tuple[SourceTable, Definition]] = {}
        self._misshapen: defaultdict[int, set[str]] = defaultdict(set)

    def note_misshapen(self, root: Relation, columns: Collection[str]) -> None:
        """These array columns are strings from now on."""
        self._misshapen[root.oid].update(columns)

    def describe(self, name: str, root: Relation, known: SourceTable | None) -> SourceTable:
        """For a table that is about to be read."""
        printed_arrays = Definition.of(known).printed_arrays if known else ()
        return source_table(name, root, define(root, {*printed_arrays, *self._misshapen[root.oid]}))

    def compare(self, name: str, root: Relation, known: SourceTable) -> SourceTable:
        # Comparing with the last look keeps a new default today and a TRUNCATE tomorrow from passing for a rewrite.
        seen, earlier = self._last_seen.get(name, (None, None))
        if earlier is None or seen != known:
            earlier = Definition.of(known)
        table = self.describe(name, root, known)
        if not (definition := Definition.of(table)).continues(earlier):
            return table
        self._last_seen[name] = known, definition
        return known

    def is_as_described(self, root: Relation, table: SourceTable) -> bool:
        return warehouse_name(root.schema, root.name) == table.name and self.compare(table.name, root, table) == table
