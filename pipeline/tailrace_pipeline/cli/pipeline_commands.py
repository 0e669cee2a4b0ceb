"""The commands that run the pipeline, steer it and look at it."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.base.cancellation import CancelScope
from tailrace.errors import ConfigError, NotFound, TailraceError
from tailrace_pipeline.cli.options import DEFAULT_CONFIG, ConfigOption, FormatOption, load
from tailrace_pipeline.cli.output import OutputFormat
from tailrace_pipeline.runtime.health import HealthRegistry
from tailrace_pipeline.runtime.printable import printable_lines
from tailrace_pipeline.runtime.roles import Role

if TYPE_CHECKING:
    from tailrace.config.file import Config
    from tailrace_pipeline.service import Service

logger = logging.getLogger(__name__)

NamesArgument = Annotated[list[str], typer.Argument(metavar="NAME...", help="SOURCE.TABLE, SOURCE or SINK.")]
ShardOption = Annotated[
    str | None, typer.Option(metavar="DATABASE[.TABLE]", help="Of a merged table, only the rows that come from there.")
]
KindOption = Annotated[
    str | None, typer.Option(metavar="table|source|sink", help="Needed only if a source and a sink share a name.")
]


def sync(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Bring the tables and sinks up to the sources' position as of now, and exit."""
    with _service(config) as service:
        _exit_for(service.sync())


def run(
    config: ConfigOption = DEFAULT_CONFIG,
    role: Annotated[list[Role] | None, typer.Option(help="May be given more than once; all by default.")] = None,
) -> None:
    """Keep the tables and sinks current until stopped."""
    from tailrace_pipeline.runtime.supervisor import stop_on_signals

    stop = stop_on_signals()
    loaded = _with_work(config)
    health = HealthRegistry()

    from tailrace_pipeline.monitoring.server import serving

    try:
        with serving(loaded.monitoring, health, stop), _service_of(loaded, stop, health) as service:
            errors = service.run(frozenset(role or Role), config)
    except TailraceError as error:
        if not stop.was_signalled:
            raise
        logger.warning("%s", error)
    if not stop.was_signalled:
        _exit_for(errors)


def status(
    config: ConfigOption = DEFAULT_CONFIG,
    output_format: FormatOption = OutputFormat.TABLE,
    *,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if anything is blocked or not running.")] = False,
) -> None:
    """Show each table's state, freshness and rows, and each sink's lag."""
    from tailrace_pipeline.cli.output import write
    from tailrace_pipeline.status.report import needs_attention, status_of, without_gaps

    found = status_of(load(config))
    shown = without_gaps(found) if output_format is OutputFormat.TABLE else found
    write(shown.to_reader(), output_format, sys.stdout.buffer)
    if check and needs_attention(found):
        raise typer.Exit(1)


def verify(
    tables: Annotated[list[str] | None, typer.Argument(metavar="[TABLE]...", help="By default, all.")] = None,
    *,
    repair: Annotated[bool, typer.Option("--repair", help="Re-read the tables that differ.")] = False,
    shard: ShardOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Compare every row with the source, and print the keys that differ."""
    with _service(config) as service:
        from tailrace_pipeline.operations.verification import Verification

        verification = Verification(service, shard)
        findings = verification.verify(tables or [], repair=repair)
    for finding in findings:
        print(printable_lines("\n".join(finding.lines())))
    _exit_for(verification.errors)
    raise typer.Exit(0 if all(finding.is_good for finding in findings) else 1)


def resync(
    tables: Annotated[list[str], typer.Argument(metavar="TABLE...")],
    shard: ShardOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Re-read tables from the source, and commit the difference."""
    with _service(config) as service:
        from tailrace_pipeline.operations.verification import Verification

        verification = Verification(service, shard)
        obstacles = verification.resync(tables)
    for table, obstacle in obstacles.items():
        print(printable_lines(f"{table}: not re-read: {obstacle}" if obstacle else f"{table}: re-read"))
    _exit_for([*verification.errors, *filter(None, obstacles.values())])


def pause(names: NamesArgument, kind: KindOption = None, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Stop mirroring tables or sources, or publishing to sinks, until they are resumed."""
    _steer(config, kind, names, pauses=True)


def resume(names: NamesArgument, kind: KindOption = None, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """End a pause. A table catches up by a re-read; a source or sink goes on from where it stopped."""
    _steer(config, kind, names, pauses=False)


COMMANDS = (sync, run, status, pause, resume, verify, resync)


def _steer(path: Path, kind: str | None, names: list[str], *, pauses: bool) -> None:
    from tailrace.warehouse.manifest import find_manifest
    from tailrace.warehouse.warehouse import Warehouse
    from tailrace_pipeline.operations import pausing

    config = load(path)
    if find_manifest(config.warehouse) is None:
        raise NotFound(f"There is no warehouse at {config.warehouse.path}.", "Run `tailrace sync`, or correct `path`.")
    with Warehouse(config) as warehouse:
        # Look up all the names first, so that one wrong name changes nothing.
        for found, name in [pausing.identify(warehouse, kind, name) for name in names]:
            if pauses:
                outcome = "is paused" if pausing.pause(warehouse, found, name) else "was paused already"
                outcome += f". {pausing.COSTS[found]}"
            else:
                outcome = "is resumed." if pausing.resume(warehouse, found, name) else "was not paused."
            print(printable_lines(f"The {found} {name} {outcome}"))


def _with_work(path: Path) -> "Config":
    config = load(path)
    if not (config.sources or config.sinks):
        raise _no_work(path)
    return config


def _no_work(path: Path) -> ConfigError:
    return ConfigError(f"{path} has no source and no sink.", "Add a [sources.NAME] section with a url.")


def _service(path: Path) -> contextlib.AbstractContextManager["Service"]:
    """Open the service for a command that should exit with an error if SIGTERM or SIGINT cuts it short."""
    from tailrace_pipeline.runtime.supervisor import stop_on_signals

    stop = stop_on_signals(exit_code_if_cut_short=1)

    from tailrace.warehouse.manifest import find_manifest

    config = load(path)
    # A warehouse of managed tables alone still needs its upkeep.
    if not (config.sources or config.sinks or find_manifest(config.warehouse)):
        raise _no_work(path)
    return _service_of(config, stop, HealthRegistry())


@contextlib.contextmanager
def _service_of(config: "Config", stop: CancelScope, health: HealthRegistry) -> Iterator["Service"]:
    from tailrace.warehouse.warehouse import Warehouse
    from tailrace_pipeline.cli.progress_bars import ProgressBars
    from tailrace_pipeline.service import Service

    with Warehouse(config) as warehouse, ProgressBars() as bars:
        yield Service(warehouse, stop, bars.watch, health)


def _exit_for(errors: list[TailraceError]) -> None:
    if errors:
        raise typer.Exit(max(error.exit_code for error in errors))
