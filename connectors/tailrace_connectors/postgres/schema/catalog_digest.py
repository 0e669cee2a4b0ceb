"""One cheap query that tells whether anything has changed in the catalogs that describe tables."""

from typing import Final

from tailrace_connectors.postgres.client.session import Session

_LASTING: Final = "NOT IN (SELECT oid FROM temporary)"
# Every catalog that a table's description is read from must be here. Temporary tables come and go all the time.
_ROWS: Final = (
    "pg_class WHERE relpersistence <> 't'",
    f"pg_attribute WHERE attnum > 0 AND attrelid {_LASTING}",
    f"pg_attrdef WHERE adrelid {_LASTING}",
    f"pg_constraint WHERE conrelid {_LASTING}",
    f"pg_index WHERE indrelid {_LASTING}",
    f"pg_inherits WHERE inhrelid {_LASTING}",
    "pg_type WHERE typnamespace NOT IN (SELECT oid FROM pg_namespace WHERE starts_with(nspname, 'pg_temp_'))",
    "pg_enum",
    "pg_collation",
    "pg_namespace WHERE NOT starts_with(nspname, 'pg_')",
    "pg_depend WHERE deptype = 'e'",
    "pg_publication",
    "pg_publication_rel",
    "pg_auth_members",
    "pg_database WHERE datname = current_database()",
)


def catalog_digest(session: Session) -> str:
    """Return a sum over the xmin of the catalogs' rows, which changes whenever a row does."""
    sources = [*_ROWS, "pg_publication_namespace"] if session.pgconn.server_version >= 150000 else _ROWS
    versions = " UNION ALL ".join(f"SELECT xmin::text FROM {rows}" for rows in sources)
    query = f"""
        WITH temporary AS (SELECT oid FROM pg_class WHERE relpersistence = 't')
        SELECT sum(hashtextextended(version COLLATE "C", 0))::text FROM (
            {versions} UNION ALL SELECT concat(oid, rolsuper, rolinherit, rolbypassrls) FROM pg_roles
        ) versions (version)"""
    return str(session.rows(query)[0][0])
