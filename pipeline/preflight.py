"""`check`: every problem that would stop a sync, found without changing anything."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from connectors.source import Source
from pipeline.sources import open_source
from sinks.binlog.layouts import layout_for
from tailrace.changes import Alteration, Blocked, SourceTable
from tailrace.config import Config
from tailrace.config_values import matches_any
from tailrace.errors import ConfigError, PositionLost, StorageError, TailraceError
from tailrace.home import find_home
from tailrace.keys import find_master_key
from tailrace.progress import SourceProgress
from tailrace.storage import why_not_writable
from tailrace.warehouse import Warehouse


def problems_of(config: Config) -> Iterator[tuple[str, TailraceError]]:
    """Each problem, with the name of what has it."""
    home, options = None, config.warehouse
    try:
        home = find_home(options)
        _require_writable(options.path)
        if home is None and find_master_key(options.key_file) is None:
            _require_writable(options.key_file.parent)
        if home and options.encryption:
            home.master_key(options.key_file)
    except TailraceError as error:
        yield "warehouse", error
    for name in config.sources:
        try:
            yield from _problems_of_source(config, name, home.id if home else None)
        except TailraceError as error:
            yield name, error
    if config.kafka:
        from pipeline.kafka.preflight import problems

        yield from (("kafka", problem) for problem in problems(config))
    if config.sinks:
        from pipeline.publisher import sink_problems

        yield from sink_problems(config)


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
            found = [table for table in source.discover({}) if not isinstance(table, Alteration)]
        except TailraceError:
            if problems:  # It would only say the same again.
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
    names = [table.name if isinstance(table, SourceTable) else table.table for table in found]
    for pattern in (*options.tables, *options.table) if not problems else ():
        if pattern != "*" and not any(matches_any(table, (pattern,)) for table in names):
            cause = f"The config names {pattern}, but no selected table of the source matches that."
            yield name, ConfigError(cause, "Check its spelling, and that the source's user may read it.")


def _verify_stream(config: Config, name: str, source: Source) -> None:
    with Warehouse(config) as warehouse:
        checkpoint = SourceProgress(warehouse.catalog, name).checkpoint()
    # A lost position mends itself; and a running capture is always ahead of the checkpoint.
    with contextlib.suppress(PositionLost):
        if checkpoint:
            source.verify_stream(checkpoint.identity, checkpoint.position)
