"""What the system catalogs say about tables. Each is read in one statement, so that it is consistent."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Final

from tailrace_connectors.postgres.client.session import INVALID_BYTE, Session
from tailrace_connectors.postgres.schema.datatypes import DataType, Types
from tailrace_connectors.postgres.schema.membership import Level, Listing, PublicationRow, route
from tailrace_connectors.postgres.schema.relation import (
    Attribute,
    Expression,
    Relation,
    UniqueIndex,
    sql_rows,
)
from tailrace_connectors.postgres.server import wal
from tailrace_connectors.postgres.server.names import Names

_READ_AT_ONCE: Final = 1000
"""The answer is one JSON document, which takes several times the memory of the tables that are made from it."""
_ROOTS: Final = """
SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'
  AND nspname <> 'information_schema' AND NOT starts_with(nspname, 'pg_')
"""

# A catalog row's xmin changes whenever the row does, so it also shows a change that was undone since.
_VERSION: Final = """concat_ws('/', c.xmin, c.relfilenode, (SELECT xmin FROM pg_namespace WHERE oid = c.relnamespace),
    ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
    ARRAY(SELECT xmin FROM pg_inherits WHERE inhparent = c.oid ORDER BY inhrelid))"""
_LISTINGS: Final = """
    listing AS NOT MATERIALIZED (SELECT oid, prpubid, prrelid, prqual, prattrs FROM pg_publication_rel),
    schema_listing AS NOT MATERIALIZED (SELECT oid, pnpubid, pnnspid FROM pg_publication_namespace)"""
_LISTINGS_BEFORE_15: Final = """
    listing AS NOT MATERIALIZED (
        SELECT oid, prpubid, prrelid, NULL AS prqual, NULL::int2vector AS prattrs FROM pg_publication_rel),
    schema_listing (oid, pnpubid, pnnspid) AS (SELECT 0::oid, 0::oid, 0::oid)"""

# OFFSET 0 keeps a subquery from becoming a join, for which the planner might read a whole catalog to find one table.
_DETAILS: Final = """
WITH RECURSIVE {listings}, tree (root, oid, parent, attachment) AS (
    SELECT root, root, 0::oid, '' FROM unnest($1::oid[]) root
    UNION ALL
    SELECT root, inhrelid, tree.oid, attachment || '/' || version FROM tree, LATERAL (
        SELECT inhrelid, xmin::text AS version FROM pg_inherits WHERE inhparent = tree.oid AND NOT inhdetachpending
            AND (SELECT relkind FROM pg_class WHERE oid = tree.oid) = 'p' OFFSET 0) child
), publication AS (
    SELECT oid, xmin::text AS version, puballtables, pubviaroot, to_jsonb(p) ->> 'pubgencols' AS generated
    FROM pg_publication p WHERE pubname = $2
), left_out (kind) AS (
    -- The kinds of generated column that pgoutput does not send.
    SELECT 'v' UNION ALL SELECT 's' WHERE NOT $3::bool AND NOT EXISTS (SELECT FROM publication WHERE generated = 's')
), generating (oid) AS (
    SELECT attrelid FROM pg_attribute
    WHERE attrelid = ANY($1::oid[]) AND attgenerated::text = ANY(ARRAY(SELECT kind FROM left_out))
), used (whole, part) AS (
    SELECT DISTINCT 0::oid, atttypid FROM pg_attribute WHERE attrelid = ANY($1::oid[]) AND attnum > 0
    UNION
    SELECT t.oid, inside FROM used, LATERAL (SELECT * FROM pg_type WHERE oid = part OFFSET 0) t, LATERAL (
        SELECT typelem UNION ALL SELECT typbasetype
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
    ) parts (inside) WHERE inside <> 0
)
SELECT (
    SELECT json_agg(json_build_object(
        'root', root::int8, 'oid', c.oid::int8, 'name', relname, 'kind', relkind,
        'schema', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace),
        'logged', relpersistence = 'p', 'identity', relreplident, 'file', relfilenode::int8, 'rows', reltuples,
        'toast_table', reltoastrelid::int8, 'last_number', relnatts,
        'seen_at', {seen_at},
        'dropped', ARRAY(SELECT json_build_array(attnum, xmin::text::int8) FROM pg_attribute
                         WHERE attrelid = c.oid AND attisdropped),
        'attachment', attachment, 'user', current_user,
        -- Given the table's OID, pg_get_expr would wait for its lock.
        'parent', parent::int8, 'bound', coalesce(pg_get_expr(relpartbound, 0), ''),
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
        'version', {version}, 'may_publish', pg_has_role(relowner, 'USAGE'),
        -- TRUNCATE numbers an index's new file right after the table's. Any rewrite spends that number on a type.
        'was_truncated', relfilenode::int8 + 1 = ANY(ARRAY(
            SELECT (SELECT relfilenode::int8 FROM pg_class WHERE oid = indexrelid)
            FROM pg_index WHERE indrelid = c.oid)),
        'is_of_extension', EXISTS (
            SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e' OFFSET 0),
        'rows_hidden', relrowsecurity AND row_security_active(c.oid),
        -- These two are NULL for what has just been dropped.
        'schema_usable', has_schema_privilege(relnamespace, 'USAGE') IS NOT FALSE,
        'readable', has_table_privilege(c.oid, 'SELECT') IS NOT FALSE,
        'readable_columns', CASE WHEN has_table_privilege(c.oid, 'SELECT') THEN '{{}}' ELSE ARRAY(
            SELECT attname FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND has_column_privilege(c.oid, attnum, 'SELECT')) END,
        'listing', (
            SELECT json_build_array(oid::int8, prqual IS NOT NULL, ARRAY(
                SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY(prattrs)))
            FROM listing WHERE prrelid = c.oid AND prpubid = (SELECT oid FROM publication)),
        'schema_listing', (
            SELECT concat(oid, ':', (SELECT min(xmin::text) FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid
                                     AND objsubid = 0 AND refclassid = 'pg_namespace'::regclass))
            FROM schema_listing WHERE pnnspid = relnamespace AND pnpubid = (SELECT oid FROM publication)),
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
                CASE WHEN attgenerated::text IN (SELECT kind FROM left_out) THEN (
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
    FROM tree, LATERAL (SELECT *, xmin, tableoid FROM pg_class WHERE oid = tree.oid OFFSET 0) c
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
        ) IS TRUE,
        CASE typtype WHEN 'e' THEN 'enum' WHEN 'b' THEN typname::text ELSE '' END))
    FROM pg_type t WHERE t.oid = ANY(ARRAY(SELECT part FROM used))
), (SELECT json_build_array(version, puballtables, pubviaroot) FROM publication)
"""


class SourceCatalog:
    def __init__(self, session: Session, names: Names) -> None:
        self._session = session
        self._names = names

    def select(self, selects: Callable[[str], bool]) -> dict[str, list[Relation]]:
        """Return the source's tables by their selected names in the warehouse. Several under one name are a clash."""
        return self._select(selects, _ROOTS)

    def look_up(self, names: Collection[str]) -> dict[str, list[Relation]]:
        """Like `select`, at a cost that does not grow with the source's other tables."""
        # Any __ or dot may be the one that follows the schema's name.
        ends = [name[mark.end() :] for name in names for mark in re.finditer(r"^|(?<=__)|(?<=\.)", name)]
        found = self._select(set(names).__contains__, f"{_ROOTS} AND relname = ANY($1::name[])", ends)
        return {name: found.get(name, []) for name in names}

    def locate(self, oid: int) -> tuple[str, bool] | None:
        """Return the table's `sql_rows`, and whether it is `readable`."""
        found = self._session.rows_with_names(
            "SELECT has_table_privilege(c.oid, 'SELECT') IS TRUE, relkind, nspname, relname"
            " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1::oid",
            oid,
        )
        return (sql_rows(*found[0][1:]), found[0][0]) if found else None

    def has_same_version(self, root: Relation) -> bool:
        return not self.changed([root])

    def changed(self, roots: Sequence[Relation]) -> set[int]:
        """Return the tables of which a part no longer has its `version`. This is far cheaper than `read`."""
        parts = [(root.oid, part) for root in roots for part in (root, *root.partitions)]
        query = f"SELECT oid, {_VERSION} FROM pg_class c WHERE oid = ANY($1::oid[])"
        versions = dict(self._session.rows(query, [part.oid for _, part in parts]))
        return {root for root, part in parts if versions.get(part.oid) != part.version}

    def read(self, oids: Collection[int]) -> dict[int, Relation]:
        """Describe those of the tables that still exist."""
        wanted = sorted(oids)
        batches = (wanted[start : start + _READ_AT_ONCE] for start in range(0, len(wanted), _READ_AT_ONCE))
        return {oid: root for batch in batches for oid, root in self._read(batch).items()}

    def _read(self, oids: list[int]) -> dict[int, Relation]:
        names = self._names
        release = self._session.pgconn.server_version
        query = _DETAILS.format(
            version=_VERSION,
            seen_at=wal.past_visible_in_sql(self._session),
            listings=_LISTINGS if release >= 150000 else _LISTINGS_BEFORE_15,
        )
        will_send_stored = names.is_own_publication and release >= 180000
        found, used, published = self._session.rows_with_names(
            query, oids, names.publication, will_send_stored, names.slot
        )[0]
        types = Types(DataType(*row) for row in used or ())
        publication = PublicationRow(*published) if published else None
        trees: defaultdict[int, dict[int, dict[str, Any]]] = defaultdict(dict)
        for row in found or ():
            trees[row.pop("root")][row["oid"]] = row
        return {oid: self._root(oid, rows, types, publication) for oid, rows in trees.items()}

    def _select(self, selects: Callable[[str], bool], query: str, *parameters: object) -> dict[str, list[Relation]]:
        oids: dict[int, str] = {}
        roots: dict[int, Relation] | None = None
        # Start again if a table was dropped between the two statements, as another may have taken its name.
        while roots is None or len(roots) < len(oids):
            listed = self._session.rows_with_names(query, *parameters)
            names = {oid: self._names.of_table(schema, table) for oid, schema, table in listed}
            oids = {oid: name for oid, name in names.items() if selects(name)}
            roots = self.read(oids)
        found = defaultdict(list)
        for oid, root in roots.items():
            found[oids[oid]].append(root)
        return dict(sorted(found.items()))

    def _root(
        self, oid: int, rows: Mapping[int, dict[str, Any]], types: Types, publication: PublicationRow | None
    ) -> Relation:
        """Build a table from its own row and those of its partitions."""
        names = self._names
        levels = {part: _level(row) for part, row in rows.items()}

        def upwards(part: int) -> Iterator[Level]:
            while part:
                yield levels[part]
                part = rows[part]["parent"]

        parts = {}
        for part, row in rows.items():
            row["has_invalid_byte"] = self._session.is_sql_ascii and INVALID_BYTE in repr(row)
            row["may_publish"] &= names.is_own_publication
            row["indexes"] = [UniqueIndex(*index) for index in row["indexes"]]
            row["attributes"] = [
                Attribute._make([*map(_shared, plain), made and Expression(*made)])
                for *plain, made in row["attributes"]
            ]
            parts[part] = Relation(
                **{field: _shared(value) for field, value in row.items()},
                types=types,
                stream_name=names.of_table(row["schema"], row["name"]),
                route=route(publication, list(upwards(part)), is_own=names.is_own_publication),
                is_listed=levels[part].listing is not None,
                publication=names.sql_publication if publication else None,
                is_own_publication=names.is_own_publication,
            )
        root = parts.pop(oid)
        root.partitions = list(parts.values())
        _keep_listed_columns(root)
        return root


def _shared(value: Any) -> Any:
    """Thousands of tables may repeat the same names."""
    return sys.intern(value) if isinstance(value, str) else value


def _level(row: dict[str, Any]) -> Level:
    listing = row.pop("listing")
    return Level(row["oid"], listing and Listing(*listing), row.pop("schema_listing"))


def _keep_listed_columns(root: Relation) -> None:
    """Narrow the table to its column list. The log has every listed column, even a generated one."""
    if listed := (root.leaves or [root])[0].route.columns:
        for part in (root, *root.partitions):
            part.attributes = [column._replace(expression=None) for column in part.attributes if column.name in listed]
