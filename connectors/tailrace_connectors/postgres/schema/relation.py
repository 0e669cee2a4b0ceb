"""A table or a partition, as the system catalogs describe it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace_connectors.postgres.client.failures import quoted
from tailrace_connectors.postgres.schema.datatypes import Types
from tailrace_connectors.postgres.schema.membership import Route


class Expression(NamedTuple):
    oid: int
    sql: str
    inputs: list[int]
    """The attribute numbers of the columns that the expression reads."""
    built_in: bool


class Attribute(NamedTuple):
    number: int
    name: str
    type: int
    modifier: int
    version: str
    generated: str
    fills_old_rows: bool
    """Whether the column was added with a default, which older rows then show."""
    declaration: str | None
    """The type and collation in SQL. It is set only in a table where some column has an `expression`."""
    expression: Expression | None
    """It is set only for a generated column that pgoutput leaves out."""


class UniqueIndex(NamedTuple):
    columns: list[str]
    primary_key: int | None
    """The constraint's OID."""
    replica_identity: bool
    oid: int
    order: str
    """The index's operator classes, collations and directions."""


@dataclass(slots=True)
class Relation:
    oid: int
    schema: str
    name: str
    kind: str
    logged: bool
    identity: str
    file: int
    toast_table: int
    rows: float
    last_number: int
    dropped: list[tuple[int, int]]
    """For each dropped column, its number and the ID of the transaction that dropped it."""
    seen_at: int
    """An offset of the log past all the DDL that shows here."""
    attachment: str
    """Changes when a partition is detached and attached again."""
    parent: int
    bound: str
    """The OID of a partition's parent, and its bound as in CREATE TABLE."""
    strategy: str
    partition_key: list[tuple[str, str, bool, bool, bool]]
    """For each part, its column, its built-in operator class, whether text is equal and whether it is sorted by its
    bytes, and whether those are UTF-8 on a little-endian server."""
    version: str
    """Changes with the table's name, file, columns, grants or partitions."""
    was_truncated: bool
    """It is true only if the table got its present file from a TRUNCATE."""
    is_of_extension: bool
    route: Route
    is_listed: bool
    """Whether the publication names this very table."""
    publication: str | None
    """The publication's name in SQL, or None until one exists."""
    is_own_publication: bool
    may_publish: bool
    """Whether the publication is our own, and the role has the rights of the table's owner."""
    user: str
    schema_usable: bool
    readable: bool
    """Whether the role has SELECT on the whole table."""
    readable_columns: list[str]
    """If it has not, the columns on which it has SELECT."""
    rows_hidden: bool
    has_invalid_byte: bool
    """Whether a name or an expression is not valid UTF-8, so that no statement can use it."""
    indexes: list[UniqueIndex]
    """The unique indexes that are enforced after every row change, and not only at commit."""
    attributes: list[Attribute]
    """Under a column list, only the listed columns."""
    types: Types
    stream_name: str
    partitions: list["Relation"] = field(default_factory=list)

    @property
    def sql_name(self) -> str:
        return quoted(self.schema, self.name)

    @property
    def sql_rows(self) -> str:
        return sql_rows(self.kind, self.schema, self.name)

    @property
    def sql_lock(self) -> str:
        return sql_lock(self.sql_rows, is_readable=self.readable)

    @property
    def membership(self) -> str | None:
        return self.route.membership

    @property
    def may_have_been_unlogged(self) -> bool:
        """Whether SET UNLOGGED and then SET LOGGED may have given the table its file.

        Postgres refuses those only for a table that a publication names.
        """
        return not (self.is_listed or self.was_truncated)

    @property
    def estimated_rows(self) -> int | None:
        estimates = [leaf.rows for leaf in self.leaves if leaf.rows >= 0]
        return int(sum(estimates)) if estimates else None

    @property
    def leaves(self) -> Sequence["Relation"]:
        """The relations that hold the rows."""
        return [part for part in (self, *self.partitions) if part.kind != "p"]

    @property
    def carriers(self) -> Sequence["Relation"]:
        """The partitioned tables under whose OIDs the log has the rows of leaves."""
        oids = {leaf.route.carrier for leaf in self.leaves}
        return [part for part in (self, *self.partitions) if part.oid in oids]

    @property
    def primary_key(self) -> UniqueIndex | None:
        return next((index for index in self.indexes if index.primary_key), None)


def sql_rows(kind: str, schema: str, table: str) -> str:
    """Name the table for FROM and LOCK: with its partitions, and without tables that merely inherit from it."""
    return quoted(schema, table) if kind == "p" else f"ONLY {quoted(schema, table)}"


def sql_lock(rows: str, *, is_readable: bool) -> str:
    """Return a statement that locks a table against DDL. Grants on columns alone do not allow LOCK TABLE."""
    return f"LOCK TABLE {rows} IN ACCESS SHARE MODE" if is_readable else f"SELECT FROM {rows} LIMIT 0"
