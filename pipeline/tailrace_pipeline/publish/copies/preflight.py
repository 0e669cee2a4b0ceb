"""What must be true of a Postgres sink's database before anything is written to it.

Above all, no source may mirror the copies. Each mirror would be copied again, without end.
"""

import contextlib
from collections.abc import Collection, Iterable

from tailrace.base import formats
from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.table_manifest import OWN_FOLDER
from tailrace.config.file import Config
from tailrace.config.sources import DatabaseSourceConfig
from tailrace.errors import ConfigError
from tailrace.postgres.url import parse_url
from tailrace.warehouse.warehouse import Warehouse
from tailrace_connectors.postgres.server.names import Names, object_name
from tailrace_sinks.feed.postgres.config import PostgresSinkConfig
from tailrace_sinks.feed.postgres.failures import GRANT_REMEDY
from tailrace_sinks.feed.postgres.records import Name, records_table
from tailrace_sinks.feed.postgres.session import Session
from tailrace_sinks.feed.sink import SinkRefused

_MAY_WRITE = """
SELECT current_setting('transaction_read_only') = 'off', coalesce(
    (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE') FROM pg_namespace
     WHERE nspname = $1),
    has_database_privilege(current_database(), 'CREATE'))
"""


def section_of(config: Config, sink: str) -> PostgresSinkConfig:
    section = config.sinks[sink]
    assert isinstance(section, PostgresSinkConfig)
    return section


def open_session(warehouse: Warehouse, sink: str) -> Session:
    """As with a source, a server that was once reached over TLS is not reached without, unless the url says so."""
    record = f"{OWN_FOLDER}/tls/sinks/{sink}.json"
    used_tls_before = bool(warehouse.storage.existing([record]))
    with contextlib.ExitStack() as on_error:
        session = Session(section_of(warehouse.config, sink), used_tls_before=used_tls_before)
        on_error.callback(session.close)
        if session.uses_tls and not used_tls_before:
            warehouse.storage.put(record, formats.TLS_RECORD.dump())
        on_error.pop_all()
    return session


def check(config: Config, sink: str) -> None:
    """For `tailrace check`, which may come before the warehouse exists. So it knows a source only by its url."""
    section = section_of(config, sink)
    records = records_table("", sink)
    with contextlib.closing(Session(section, used_tls_before=False)) as session:
        require_fit(session, records)
        for name, source in _database_sources(config):
            with contextlib.suppress(ConfigError):  # The source's own check reports it.
                if source.kind == "postgres" and _place(source.url) == _place(section.url):
                    _require_unmirrored(session, name, source, [records], ())


def require_fit(session: Session, records: Name) -> None:
    if session.version < 140000:
        raise SinkRefused("The sink's server is older than Postgres 14.", "Upgrade it.")
    with session.transaction():
        ((is_writable, may_create),) = session.rows(_MAY_WRITE, records.schema)
    if not is_writable:
        raise SinkRefused(
            "The sink's role can only read.",
            "Use a primary server, and a role and a database without default_transaction_read_only.",
        )
    if not may_create:
        raise SinkRefused(f"The sink's role may not make tables in the schema {records.schema}.", GRANT_REMEDY)


def require_no_loop(
    session: Session, warehouse: Warehouse, records: Name, tables: Collection[TableEntry], copies: Iterable[Name]
) -> None:
    """A source is known by its slot. If that is on a standby, it is known once it has mirrored the sink's records."""
    with session.transaction():
        slots = session.rows("SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database()")
    names = [records, *copies]
    for name, source in _database_sources(warehouse.config):
        mirrored = {entry.stream_name for entry in tables if entry.source_name == name}
        if (source.slot or object_name(warehouse.id, name),) in slots or _mirror_of(source, records) in mirrored:
            _require_unmirrored(session, name, source, names, mirrored)


def _require_unmirrored(
    session: Session, name: str, source: DatabaseSourceConfig, made: Iterable[Name], mirrored: Collection[str]
) -> None:
    with session.transaction():
        lists_tables = session.rows(
            "SELECT 1 FROM pg_publication WHERE pubname = $1 AND NOT puballtables", source.publication
        )
    selects = source.selects_shard if source.schemas else source.selects
    schemas = {
        table.schema
        for table in made
        if selects(_name_in(source, *table)) and (not lists_tables or _mirror_of(source, table) in mirrored)
    }
    if schemas:
        patterns = ", ".join(f'"{_name_in(source, schema, "*")}"' for schema in sorted(schemas))
        raise SinkRefused(
            f"The sink's database is also the source {name}, which would mirror the sink's own tables.",
            f"Use another database, or add {patterns} to `exclude` under [sources.{name}].",
        )


def _name_in(source: DatabaseSourceConfig, schema: str, table: str) -> str:
    """Return the name that the source's patterns see."""
    return Names("", qualifies=bool(source.schemas)).of_table(schema, table)


def _mirror_of(source: DatabaseSourceConfig, table: Name) -> str:
    """Return the stream's name of the table that would get these rows."""
    name = _name_in(source, *table)
    return place.merged if source.merge and (place := source.place_of_shard(name)) else name


def _database_sources(config: Config) -> list[tuple[str, DatabaseSourceConfig]]:
    return [(name, source) for name, source in config.sources.items() if isinstance(source, DatabaseSourceConfig)]


def _place(url: str) -> tuple[str | None, ...]:
    options = parse_url(url)
    return options.get("host"), options.get("port", "5432"), options.get("dbname")
