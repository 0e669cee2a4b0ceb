"""The foreign keys, triggers and views that the catalog shows now. The log may be far behind this state."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Self

from tailrace.stream.positions import Position
from tailrace_connectors.mysql.client.session import Session, text_of
from tailrace_connectors.mysql.ddl.dialect import Charset
from tailrace_connectors.mysql.mariadb.catalog import unindexed
from tailrace_connectors.mysql.schema.column_types import ColumnType, modern_name
from tailrace_connectors.mysql.schema.columns import type_of
from tailrace_connectors.mysql.schema.declared_keys import keys_from
from tailrace_connectors.mysql.schema.foreign_keys import ForeignKeys, Name
from tailrace_connectors.mysql.schema.scope import Scope
from tailrace_connectors.mysql.schema.triggers import with_visible_triggers
from tailrace_connectors.mysql.server import commit_visibility, positions


@dataclass(frozen=True)
class CatalogSnapshot:
    low_watermark: Position
    high_watermark: Position
    """The snapshot reflects every transaction of `low_watermark`, and none outside `high_watermark`."""
    foreign_keys: ForeignKeys
    parent_columns: dict[Name, dict[str, ColumnType]]
    """The columns of each table from which an action starts, by their names in lower case."""
    without_triggers: frozenset[Name]
    """The source's tables that have no trigger. It is empty if the user may not see triggers."""
    views: frozenset[str]
    """The names of the views, in lower case."""
    charsets: dict[str, Charset]
    system_zone: str
    lowers_names: bool

    @classmethod
    def load(cls, session: Session, parents: Set[Name]) -> Self:
        """`parents` are tables to cover even if no foreign key refers to them any longer."""
        low_watermark = positions.head(session)
        databases = Scope.followed(session).databases
        keys = keys_from(session, {*databases, *(other for other, _ in parents)})
        columns = _columns_of(session, {*parents, *(key.parent for key in keys)})
        tables, views = _plain_tables_and_views(session, Scope(with_visible_triggers(session, databases)))
        charsets = session.rows(
            "SELECT character_set_name, default_collate_name, maxlen FROM information_schema.character_sets"
        )
        ((system_zone, letter_case),) = session.rows("SELECT @@system_time_zone, @@lower_case_table_names")
        foreign_keys = ForeignKeys(
            keys, unindexed(session, keys) if session.is_mariadb else (), ignore_case=letter_case != 0
        )
        return cls(
            low_watermark,
            commit_visibility.high_watermark(session),
            foreign_keys,
            {foreign_keys.canonical(name): found for name, found in columns.items()},
            frozenset(map(foreign_keys.canonical, tables)),
            frozenset(name.lower() for name in views),
            {modern_name(name): Charset(modern_name(collation), max_bytes) for name, collation, max_bytes in charsets},
            system_zone,
            letter_case == 1,
        )

    def covers(self, parents: Set[Name]) -> bool:
        return all(self.foreign_keys.canonical(name) in self.parent_columns for name in parents)


def _columns_of(session: Session, tables: Set[Name]) -> dict[Name, dict[str, ColumnType]]:
    found: dict[Name, dict[str, ColumnType]] = {name: {} for name in tables}
    columns = "column_name, data_type, column_type, collation_name"
    for table, name, base, declared, collation in Scope.of(tables).rows(session, "columns", columns):
        found.get(table, {})[name.lower()] = type_of(text_of(base), text_of(declared), collation)
    return found


def _plain_tables_and_views(session: Session, scope: Scope) -> tuple[set[Name], set[str]]:
    engines = dict(scope.rows(session, "tables", "engine"))
    triggers = scope.rows(session, "triggers", "trigger_name", by=("event_object_schema", "event_object_table"))
    # A MERGE or FEDERATED table writes to others.
    plain = {name for name, engine in engines.items() if engine in ("InnoDB", "MyISAM")}
    views = {name for (_, name), engine in engines.items() if engine is None}
    return plain - {name for name, _ in triggers}, views
