"""The commands of `tailrace`. Each imports what it needs, so that the others start quickly."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from tailrace_pipeline.cli import pipeline_commands
from tailrace_pipeline.cli.options import DEFAULT_CONFIG, ConfigOption, FormatOption, UserOption, load
from tailrace_pipeline.cli.output import OutputFormat
from tailrace_pipeline.runtime.printable import printable_lines

app = typer.Typer(
    help="Mirrors MySQL and Postgres into encrypted Delta Lake tables, with a change feed.",
    epilog="Add --debug to any command for tracebacks and a log line for each commit.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
keys_app = typer.Typer(
    help="Rotate the master key, or export the keys of tables.", no_args_is_help=True, rich_markup_mode=None
)
catalog_app = typer.Typer(help="Recover a lost catalog.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(keys_app, name="keys")
app.add_typer(catalog_app, name="catalog")


@app.callback(invoke_without_command=True)
def options(
    context: typer.Context,
    config: Annotated[Path | None, typer.Option("--config", "-c", metavar="FILE", help="The config file.")] = None,
    *,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"tailrace {metadata.version('tailrace')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        context.fail("Missing command.")
    if config:
        given = {"config": config}
        context.default_map = {
            context.invoked_subcommand: given | dict.fromkeys(("rotate", "export", "recover"), given)
        }


@app.command()
def init(url: str, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Write a commented config for the database at URL."""
    from tailrace_pipeline.cli.starter_config import write_starter_config

    write_starter_config(config, url)
    print(f"Wrote {config}. Next: `tailrace check`, then `tailrace sync`.")


@app.command()
def check(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """List every problem with the config, storage, sources and sinks. Changes nothing."""
    from tailrace_pipeline.operations.preflight import problems_of

    exit_code = 0
    for subject, problem in problems_of(load(config)):
        print(printable_lines(f"{subject}: {problem}\n"))
        exit_code = max(exit_code, problem.exit_code)
    if exit_code:
        raise typer.Exit(exit_code)
    print("No problems found.")


for command in pipeline_commands.COMMANDS:
    app.command()(command)


@app.command()
def sql(
    script: Annotated[str | None, typer.Argument(help="Without it, a shell.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    output_format: FormatOption = OutputFormat.TABLE,
    user: UserOption = None,
) -> None:
    """Run SQL statements and print the last result."""
    from tailrace.connection import Connection
    from tailrace_pipeline.cli.shell import report, run_shell, show

    with Connection.open(config, user) as connection:
        if script is None:
            raise typer.Exit(run_shell(connection, output_format))
        show(connection.stream(script, report), output_format)


@app.command()
def changes(
    table: Annotated[str, typer.Argument(metavar="TABLE|PATH")],
    start: Annotated[
        str, typer.Option("--from", metavar="N", help="The first version, a timestamp, earliest, snapshot or latest.")
    ] = "earliest",
    end: Annotated[str | None, typer.Option("--to", metavar="N", help="The last; by default the latest.")] = None,
    *,
    follow: Annotated[bool, typer.Option("--follow", help="Go on printing new versions, until stopped.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    output_format: FormatOption = OutputFormat.TABLE,
    user: UserOption = None,
) -> None:
    """Print a table's change feed."""
    from tailrace_pipeline.runtime.supervisor import stop_on_signals

    stop = stop_on_signals() if follow else None

    from tailrace.config.clouds import is_object_url
    from tailrace.connection import Connection, open_folder
    from tailrace.delta.cdf.cursor import named_start
    from tailrace.sql.syntax.time_travel import parse_point
    from tailrace_pipeline.cli.feed_output import print_feed, print_growing_feed

    ends = named_start(start) or parse_point(start), None if end is None else parse_point(end)
    with contextlib.ExitStack() as stack:
        if user is None and not config.exists() and (is_object_url(table) or Path(table).is_dir()):
            found = open_folder(table)
        else:
            found = stack.enter_context(Connection.open(config, user)).open_table(table)
        if stop:
            print_growing_feed(found, *ends, output_format, sys.stdout.buffer, stop)
        else:
            print_feed(found, *ends, output_format, sys.stdout.buffer)


@app.command()
def teardown(source: str, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Remove the slot and publication that Tailrace made for SOURCE, or a Postgres sink's records. The tables stay."""
    from tailrace_pipeline.operations.teardown import tear_down

    removed = tear_down(load(config), source)
    print("\n".join(f"Removed {thing}." for thing in removed) or "There was nothing to remove from the server.")


@app.command()
def console(
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="By default, 127.0.0.1:8080.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Serve the web console and its API, until stopped."""
    from tailrace_pipeline.console.server import serve

    load(config)  # This sets the log format.
    serve(config, listen)


@keys_app.command()
def rotate(
    new_key_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Holds the new key; else TAILRACE_NEW_MASTER_KEY, or a random one."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Move every table to a new master key. Rewrites no data; if interrupted, run it again."""
    from tailrace_pipeline.operations.rotation import rotate_keys

    print("\n".join(rotate_keys(load(config), new_key_file)))


@keys_app.command()
def export(
    tables: Annotated[list[str], typer.Argument(metavar="TABLE...")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")] = Path("tailrace-tables.keys"),
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Write a file with the keys that open these tables alone, for Spark."""
    from tailrace_pipeline.operations.key_export import export_keys

    print(printable_lines("\n".join(export_keys(load(config), tables, output))))


@catalog_app.command()
def recover(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Make the catalog again from the tables in storage, or add those that it lacks."""
    from tailrace_pipeline.operations import recovery

    print(printable_lines("\n".join(recovery.recover(load(config)).lines())))
