"""A table as the catalog shows it, and its description for the stream."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

from msgspec import structs

from tailrace.stream.messages import SourceTable
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.schema.columns import Column
from tailrace_connectors.mysql.schema.definition import Definition, Field, constraints_of
from tailrace_connectors.mysql.schema.foreign_keys import Constraint
from tailrace_connectors.mysql.schema.partitions import CatalogPartition, before_reread, with_partitions

PRIMARY_INDEX = "PRIMARY"


@dataclass
class Table:
    name: str
    engine: str
    collation: str
    columns: list[Column] = field(default_factory=list)
    keys: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By name, the indexes that tell all rows apart."""
    foreign_keys: tuple[Constraint, ...] = ()
    readable: bool = True
    versioned: bool = False
    is_partitioned: bool = False
    partitions: list[CatalogPartition] = field(default_factory=list)

    @property
    def has_read_views(self) -> bool:
        return self.engine == "InnoDB"

    def recomputed_columns(self) -> set[str]:
        """Return the virtual columns that depend on the session. An index on one has the writers' values, not ours."""
        return {column.name for column in self.columns if column.is_virtual and column.depends_on_session(self.columns)}

    def possible_key_columns(self) -> set[str]:
        return {column.name for column in self.columns} - self.recomputed_columns()

    def needs_lock(self, session: Session) -> bool:
        """Whether only an exact snapshot will do, and the server cannot say where a read view stands in the log."""
        return not (self.has_read_views and (session.is_mariadb or (session.has_gtids and self.keys)))

    def described(self, known: SourceTable | None) -> SourceTable:
        """Describe the table for the stream. Return `known` itself if that still describes it."""
        fields = _fields(tuple(self.columns))
        indexes = (
            [PRIMARY_INDEX]
            if PRIMARY_INDEX in self.keys
            else sorted(self.keys, key=lambda index: len(self.keys[index]))
        )
        if known:  # Of several unique indexes, the one in use stays.
            in_use = Definition.of(known).key_index
            indexes.sort(key=lambda index: index.lower() != in_use)
        index = indexes[0] if indexes else ""
        definition = Definition(fields, self.collation, index.lower(), self.foreign_keys, self.engine != "InnoDB")
        described = with_partitions(definition.table(self.name, self.keys.get(index, ())), self.partitions, known)
        return known if known and known == described else described

    def for_snapshot(self, known: SourceTable) -> SourceTable:
        """Describe the table for a snapshot of all its rows, after which no part is stale."""
        return self.described(before_reread(known))

    def compared_with(self, known: SourceTable | None) -> SourceTable:
        """Like `described`, but a definition that lacks only the record of foreign keys still counts as right."""
        described = self.described(known)
        if known and constraints_of(known) is None:
            bare = replace(Definition.of(described), foreign_keys=None, ignores_foreign_keys=False)
            unrecorded = with_partitions(bare.table(self.name, described.key), self.partitions, known)
            if known == structs.replace(unrecorded, partitioning=known.partitioning):
                return known if known == unrecorded else unrecorded
        return described


@lru_cache(maxsize=1024)
def _fields(columns: tuple[Column, ...]) -> tuple[Field, ...]:
    return tuple(column.field(columns) for column in columns)
