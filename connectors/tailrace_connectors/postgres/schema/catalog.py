"""What the system catalogs say about tables. Read in one statement, so that it is consistent."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from tailrace_connectors.postgres.client.failures import quoted
from tailrace_connectors.postgres.client.session import INVALID_BYTE, Session
from tailrace_connectors.postgres.schema.datatypes import DataType, Types
from tailrace_connectors.postgres.server.names import Names

_ROOTS: Final = """
SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'
  AND nspname <> 'information_schema' AND NOT starts_with(nspname, 'pg_')
"""

# A catalog row's xmin changes whenever the row does, so it also shows a change that was undone since.
_DETAILS: Final = """
WITH RECURSIVE tree (root, oid, parent_oid, attachment) AS (
    SELECT root, root, 0::oid, '' FROM unnest($1::oid[]) root
    UNION ALL
    SELECT root, inhrelid, inhparent, attachment || '/' || i.xmin::text
    FROM tree JOIN pg_class parent ON parent.oid = tree.oid AND relkind = 'p'
    JOIN pg_inherits i ON inhparent = tree.oid AND NOT inhdetachpending
), generating (oid) AS (
    SELECT attrelid FROM pg_attribute WHERE attrelid = ANY($1::oid[]) AND attgenerated::text = $3
), used (whole, part) AS (
    SELECT DISTINCT 0::oid, atttypid FROM pg_attribute WHERE attrelid = ANY($1::oid[]) AND attnum > 0
    UNION
    SELECT t.oid, inside FROM used JOIN pg_type t ON t.oid = part, LATERAL (
        SELECT typelem UNION ALL SELECT typbasetype
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
    ) parts (inside) WHERE inside <> 0
)
SELECT (
    SELECT json_agg(json_build_object(
        'root', root::int8, 'oid', c.oid::int8, 'schema', nspname, 'name', relname, 'kind', relkind,
        'logged', relpersistence = 'p', 'identity', relreplident, 'file', relfilenode::int8, 'rows', reltuples,
        'toast_table', reltoastrelid::int8, 'last_number', relnatts,
        'seen_at', CASE WHEN pg_is_in_recovery() THEN 0 ELSE (pg_current_wal_insert_lsn() - '0/0')::int8 END,
        'dropped', ARRAY(SELECT json_build_array(attnum, xmin::text::int8) FROM pg_attribute
                         WHERE attrelid = c.oid AND attisdropped),
        'attachment', attachment, 'user', current_user,
        -- Given the table's OID, pg_get_expr would wait for its lock.
        'parent', parent_oid::int8, 'bound', coalesce(pg_get_expr(relpartbound, 0), ''),
        'strategy', coalesce((SELECT partstrat::text FROM pg_partitioned_table WHERE partrelid = c.oid), ''),
        'partition_key', ARRAY(
            SELECT json_build_array(
                coalesce((SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = partattrs[place]), ''),
                coalesce((SELECT opcname FROM pg_opclass
                          WHERE oid = partclass[place] AND opcnamespace = 'pg_catalog'::regnamespace), ''),
                collisdeterministic IS TRUE, (collname IN ('C', 'POSIX', 'ucs_basic')) IS TRUE,
                -- The hash is another on a big-endian server.
                getdatabaseencoding() = 'UTF8' AND hashtext('a') = 1075015857)
            FROM pg_partitioned_table CROSS JOIN generate_series(0, partnatts - 1) place
            LEFT JOIN pg_collation k ON k.oid = partcollation[place] WHERE partrelid = c.oid ORDER BY place),
        'may_publish', $2::text = $4::text AND pg_has_role(relowner, 'USAGE'),
        'rows_hidden', relrowsecurity AND row_security_active(c.oid),
        -- These two are NULL for what has just been dropped.
        'schema_usable', has_schema_privilege(n.oid, 'USAGE') IS NOT FALSE,
        'readable', has_table_privilege(c.oid, 'SELECT') IS NOT FALSE,
        'membership', (
            SELECT concat_ws('/', p.xmin, r.oid) FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
            WHERE pubname = $2 AND prrelid = c.oid AND prqual IS NULL AND prattrs IS NULL),
        'publication', (SELECT pubname FROM pg_publication WHERE pubname = $2),
        'in_administrators_publication', $2 <> $4 AND EXISTS (
            SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
            WHERE pubname = $2 AND prrelid = c.oid),
        'indexes', ARRAY(
            SELECT json_build_array(
                ARRAY(SELECT attname FROM generate_series(0, indnkeyatts - 1) place
                      JOIN pg_attribute ON attrelid = c.oid AND attnum = indkey[place] ORDER BY place),
                (SELECT oid::int8 FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND indisprimary),
                indisreplident, indexrelid::int8, concat_ws('/', indclass, indcollation, indoption))
            FROM pg_index WHERE indrelid = c.oid AND indisunique AND indimmediate AND indisvalid
                AND indpred IS NULL AND indexprs IS NULL ORDER BY indexrelid),
        'attributes', ARRAY(
            SELECT json_build_array(
                attnum, attname, atttypid::int8, atttypmod, a.xmin::text, attgenerated, atthasmissing,
                CASE WHEN c.oid IN (SELECT oid FROM generating) THEN concat(
                    format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, 0)::regcollation) END,
                CASE WHEN attgenerated::text = $3 THEN (
                    SELECT json_build_array(
                        d.oid::int8, pg_get_expr(adbin, adrelid),
                        ARRAY(SELECT DISTINCT refobjsubid FROM pg_depend
                              WHERE classid = d.tableoid AND objid = d.oid AND refclassid = c.tableoid
                                AND refobjid = c.oid AND refobjsubid NOT IN (0, attnum) ORDER BY 1),
                        NOT EXISTS (SELECT FROM pg_depend WHERE classid = d.tableoid AND objid = d.oid
                                    AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)))
                    FROM pg_attrdef d WHERE adrelid = c.oid AND adnum = attnum) END)
            FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
    ) ORDER BY c.oid)
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
), (
    SELECT json_agg(json_build_array(
        t.oid::int8, typbasetype::int8, typtypmod,
        CASE WHEN typoutput = 'array_out'::regproc THEN typelem::int8 ELSE 0 END, typdelim,
        ARRAY(SELECT part::int8 FROM used WHERE whole = t.oid ORDER BY 1),
        concat((SELECT string_agg(concat(e.oid, ':', e.xmin), ',' ORDER BY e.oid) FROM pg_enum e
                WHERE enumtypid = t.oid),
               (SELECT string_agg(concat(attnum, ':', atttypid), ',' ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = typrelid AND attnum > 0)),
        (SELECT count(*) = 0 OR (bool_and(made = t.xmin) AND count(DISTINCT command::text) = 1)
                OR min(age(made)) > (SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = $4::name)
         FROM (SELECT xmin, cmin FROM pg_enum WHERE enumtypid = t.oid UNION ALL
               SELECT xmin, cmin FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) parts (made, command)
        ) IS TRUE))
    FROM pg_type t WHERE t.oid IN (SELECT part FROM used)
)
"""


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


@dataclass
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
    membership: str | None
    """Changes when the table leaves our publication and joins it again, or the publication's options change."""
    publication: str | None
    """The publication's name, or None until one exists."""
    in_administrators_publication: bool
    """It is true even with a row filter or a column list, with which the table has no `membership`."""
    may_publish: bool
    """Whether the publication is our own, and the role has the rights of the table's owner."""
    user: str
    schema_usable: bool
    readable: bool
    rows_hidden: bool
    has_invalid_byte: bool
    """Whether a name or an expression is not valid UTF-8, so that no statement can use it."""
    indexes: list[UniqueIndex]
    """The unique indexes that are enforced after every row change, and not only at commit."""
    attributes: list[Attribute]
    types: Types
    partitions: list["Relation"] = field(default_factory=list)

    @property
    def sql_name(self) -> str:
        return quoted(self.schema, self.name)

    @property
    def sql_rows(self) -> str:
        return _sql_rows(self.kind, self.schema, self.name)

    @property
    def estimated_rows(self) -> int | None:
        estimates = [leaf.rows for leaf in self.leaves if leaf.rows >= 0]
        return int(sum(estimates)) if estimates else None

    @property
    def leaves(self) -> Sequence["Relation"]:
        """The relations that hold the rows."""
        return [part for part in (self, *self.partitions) if part.kind != "p"]

    @property
    def primary_key(self) -> UniqueIndex | None:
        return next((index for index in self.indexes if index.primary_key), None)


def _sql_rows(kind: str, schema: str, table: str) -> str:
    """Name the table for FROM and LOCK: with its partitions, and without tables that merely inherit from it."""
    return quoted(schema, table) if kind == "p" else f"ONLY {quoted(schema, table)}"


def warehouse_name(schema: str, table: str) -> str:
    return table if schema == "public" else f"{schema}__{table}"


class SourceCatalog:
    def __init__(self, session: Session, names: Names) -> None:
        self._session = session
        self._names = names

    def select(self, selects: Callable[[str], bool]) -> dict[str, list[Relation]]:
        """Return the source's tables by their selected names in the warehouse. Several under one name are a clash."""
        oids: dict[int, str] = {}
        roots: dict[int, Relation] | None = None
        # Start again if a table was dropped between the two statements, as another may have taken its name.
        while roots is None or len(roots) < len(oids):
            names = {oid: warehouse_name(schema, table) for oid, schema, table in self._session.rows_with_names(_ROOTS)}
            oids = {oid: name for oid, name in names.items() if selects(name)}
            roots = self.read(oids)
        found = defaultdict(list)
        for oid, root in roots.items():
            found[oids[oid]].append(root)
        return dict(sorted(found.items()))

    def look_up(self, names: Collection[str]) -> dict[str, list[Relation]]:
        found = self.select(set(names).__contains__)
        return {name: found.get(name, []) for name in names}

    def sql_rows(self, oid: int) -> str | None:
        query = "SELECT relkind, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
        found = self._session.rows_with_names(f"{query} WHERE c.oid = $1::oid", oid)
        return _sql_rows(*found[0]) if found else None

    def read(self, oids: Collection[int]) -> dict[int, Relation]:
        """Describe those of the tables that still exist."""
        left_out = "v" if self._session.pgconn.server_version >= 180000 else "s"
        found, used = self._session.rows_with_names(
            _DETAILS, list(oids), self._names.publication, left_out, self._names.slot
        )[0]
        types = Types(DataType(*row) for row in used or ())
        parts = [(row.pop("root"), _relation(row, types, self._session)) for row in found or ()]
        roots = {root: relation for root, relation in parts if root == relation.oid}
        for root, relation in parts:
            if root != relation.oid:
                roots[root].partitions.append(relation)
        return roots


def _relation(row: dict[str, Any], types: Types, session: Session) -> Relation:
    row["has_invalid_byte"] = session.is_sql_ascii and INVALID_BYTE in repr(row)
    row["indexes"] = [UniqueIndex(*index) for index in row["indexes"]]
    row["attributes"] = [Attribute._make([*plain, made and Expression(*made)]) for *plain, made in row["attributes"]]
    return Relation(**row, types=types)
