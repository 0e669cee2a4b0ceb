"""`check`: every problem that would stop a sync, found without changing anything."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from tailrace.catalog.catalog import TableKind
from tailrace.catalog.migrations import is_set_up, known_version
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import Config
from tailrace.config.sources import DatabaseSourceConfig
from tailrace.config.values import matches_any, unset_variable
from tailrace.config.warehouse import WarehouseConfig
from tailrace.crypto.keys import find_master_key
from tailrace.errors import ConfigError, PositionLost, StorageError, TailraceError
from tailrace.storage.local import why_not_writable
from tailrace.stream.messages import Blocked, SchemaChange, SourceTable
from tailrace.warehouse.catalog_binding import inspect_pair, open_database
from tailrace.warehouse.keyring import Keyring
from tailrace.warehouse.manifest import PROBE_PATH, find_manifest, open_storage
from tailrace.warehouse.warehouse import Warehouse
from tailrace_connectors.source import BinlogRetention, Source
from tailrace_pipeline.capture.sources import open_source
from tailrace_sinks.mirror.schema.layouts import layout_for
from tailrace_sinks.mirror.schema.names import require_kept, require_own_database

logger = logging.getLogger(__name__)

_OWNS_TABLES = (
    "%s names no `publication`, so its role must own the tables. It is safer to name one that an administrator has"
    " made. The role then needs only LOGIN REPLICATION and SELECT"
)


def problems_of(config: Config) -> Iterator[tuple[str, TailraceError]]:
    """Yield each problem, with the name of the part that has it."""
    warehouse_id = None
    faults: dict[str, TailraceError] = {}
    for check in (_check_storage, _check_catalog, _check_key):
        try:
            warehouse_id = check(config.warehouse) or warehouse_id
        except TailraceError as error:
            faults[error.cause] = error
    yield from (("warehouse", error) for error in faults.values())
    for name, section in config.sources.items():
        if variables := section.unset_variables():
            yield from ((name, unset_variable(variable)) for variable in variables)
            continue
        try:
            yield from _problems_of_source(config, name, warehouse_id)
        except TailraceError as error:
            yield name, error
    if config.kafka:
        from tailrace_pipeline.transport.kafka.preflight import problems

        yield from (("kafka", problem) for problem in problems(config))
    if config.sinks:
        from tailrace_pipeline.publish.publisher import sink_problems

        yield from sink_problems(config)


def _check_storage(options: WarehouseConfig) -> None:
    storage = open_storage(options.path, options)
    manifest = find_manifest(options, storage)
    if isinstance(options.path, Path):
        _require_writable(options.path)
        return
    storage.require_put_if_absent(PROBE_PATH)
    if manifest is None:
        storage.delete(PROBE_PATH)


def _check_catalog(options: WarehouseConfig) -> str | None:
    """Return the warehouse's id if it can be opened."""
    with contextlib.closing(open_database(options)) as database:
        if is_there := is_set_up(database):
            known_version(database)
        manifest = inspect_pair(options, open_storage(options.path, options), database)
    return manifest.id if manifest and is_there else None


def _check_key(options: WarehouseConfig) -> None:
    storage = open_storage(options.path, options)
    manifest = find_manifest(options, storage)
    if manifest is None and find_master_key(options.key_file) is None:
        _require_writable(options.key_file.parent)
    if manifest and options.encryption:
        Keyring(storage, options.key_file).master_key()


def _require_writable(folder: Path) -> None:
    if cause := why_not_writable(folder):
        raise StorageError(cause, "Choose another path.")


def _problems_of_source(config: Config, name: str, warehouse_id: str | None) -> Iterator[tuple[str, TailraceError]]:
    options = config.sources[name]
    with contextlib.closing(open_source(config, name, warehouse_id)) as source:
        problems = source.check()
        yield from ((name, problem) for problem in problems)
        try:
            if warehouse_id and not problems:
                _verify_stream(config, name, source)
            if not problems and isinstance(options, DatabaseSourceConfig) and options.kind == "mysql":
                yield from _retention_problems(name, source)
            found = [table for table in source.discover({}) if not isinstance(table, SchemaChange)]
        except TailraceError:
            if problems:  # This error would only repeat the problems above.
                return
            raise
    for table in found:
        if isinstance(table, Blocked):
            yield f"{name}.{table.table}", TailraceError(table.reason, table.remedy)
            continue
        try:
            layout_for(options, table.name, table.schema).check()
        except TailraceError as error:
            yield f"{name}.{table.name}", error
    is_fine = not problems and not any(isinstance(table, Blocked) for table in found)
    if is_fine and isinstance(options, DatabaseSourceConfig) and options.kind == "postgres" and not options.publication:
        logger.info(_OWNS_TABLES, name)
    names = [table.name if isinstance(table, SourceTable) else table.table for table in found]
    # A section with a list of columns or a `where` that matches no table was reported above, as a blocked table.
    sections = [
        section for section, table in options.table.items() if not table.withheld_columns and table.where is None
    ]
    for pattern in (*options.tables, *sections) if not problems else ():
        if pattern != "*" and not any(
            matches_any(it, (pattern,)) for table in names for it in options.section_names(table)
        ):
            cause = f"The config names {pattern}, but no selected table of the source matches that."
            yield name, ConfigError(cause, "Check its spelling, and that the source's user may read it.")
    if isinstance(options, DatabaseSourceConfig) and options.followed_databases and not problems:
        yield from ((name, problem) for problem in _unmatched_databases(name, options, names))
        yield from _taken_names(config, name, names, warehouse_id) if options.keeps_databases else ()


def _unmatched_databases(source: str, options: DatabaseSourceConfig, tables: list[str]) -> Iterator[TailraceError]:
    """The names of merged tables do not say where their shards are, so all that shows is whether there is any."""
    databases = {options.place_of(source, table)[0] for table in tables}
    for pattern in options.followed_databases:
        if not any(options.merge or matches_any(database, (pattern,)) for database in databases):
            cause = f"The config follows {pattern}, but nothing of that name has a selected table."
            yield ConfigError(cause, "Check its spelling, and that the source's user has SELECT on it.")


def _taken_names(
    config: Config, source: str, tables: list[str], warehouse_id: str | None
) -> Iterator[tuple[str, TailraceError]]:
    with Warehouse(config) if warehouse_id else contextlib.nullcontext() as warehouse:
        holders = {(it.database, it.name): it for it in warehouse.catalog.tables()} if warehouse else {}
        for table in tables:
            holder = holders.get(config.sources[source].place_of(source, table))
            if holder and (holder.source, holder.kind) == (source, TableKind.BINLOG):
                continue
            try:
                require_own_database(config, source, table)
                if warehouse and holder:
                    require_kept(warehouse, source, holder)
            except TailraceError as error:
                yield f"{source}.{table}", error


def _retention_problems(name: str, source: Source) -> Iterator[tuple[str, TailraceError]]:
    match source.retention():
        case BinlogRetention(None, _, TailraceError() as doubt):
            logger.warning("%s: %s %s", name, doubt.cause, doubt.remedy)
        case BinlogRetention(_, _, TailraceError() as problem):
            yield name, problem


def _verify_stream(config: Config, name: str, source: Source) -> None:
    with Warehouse(config) as warehouse:
        checkpoint = SourceProgress(warehouse.catalog, name).checkpoint()
    # A lost position is no problem: the capture recovers by itself, and a running one is ahead of the checkpoint.
    with contextlib.suppress(PositionLost):
        if checkpoint:
            source.verify_stream(checkpoint.identity, checkpoint.position)
