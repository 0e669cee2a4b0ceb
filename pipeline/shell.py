"""The prompt of `tailrace sql`. It keeps no history file, which would hold values in clear."""

import contextlib
import importlib
import sys
from collections.abc import Iterator

from pipeline.output import OutputFormat, printable, write
from tailrace.connection import Connection
from tailrace.errors import TailraceError
from tailrace.sql.tokens import is_complete, split_statements, text_of

_PROMPT, _CONTINUATION = "tailrace> ", "       -> "
_FAREWELLS = ("exit", "quit", "\\q")


def run_shell(connection: Connection, format: OutputFormat) -> int:
    """Run statements from stdin until it ends, and return the exit status: 1 if a piped statement failed."""
    interactive = sys.stdin.isatty()
    if interactive:
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # Gives `input` line editing.
        print("End a statement with `;`. Ctrl-C cancels it, and Ctrl-D leaves.", file=sys.stderr)
    failed = False
    for script in _scripts(interactive):
        try:
            for tokens in split_statements(script):
                write(connection.stream(text_of(tokens)), format, sys.stdout.buffer)
        except TailraceError as error:
            failed = True
            print(*map(printable, f"Error: {error}".split("\n")), sep="\n", file=sys.stderr)
        except KeyboardInterrupt:
            if not interactive:
                raise
            print("Cancelled.", file=sys.stderr)
    return int(failed and not interactive)


def _scripts(interactive: bool) -> Iterator[str]:
    pending = ""
    while True:
        try:
            line = _read_line((_CONTINUATION if pending else _PROMPT) if interactive else "")
        except EOFError:
            yield pending
            return
        except KeyboardInterrupt:
            if not interactive:
                raise
            print(file=sys.stderr)
            pending = ""
            continue
        if not pending and line.strip().rstrip(";").lower() in _FAREWELLS:
            return
        pending += line + "\n"
        # Not after every line, which would take quadratic time on a long statement.
        may_be_complete = ";" in line or "*/" in line or pending.count("\n") == 1
        if may_be_complete and is_complete(pending):
            yield pending
            pending = ""


def _read_line(prompt: str) -> str:
    if sys.stdout.isatty():
        return input(prompt)
    print(prompt, end="", file=sys.stderr, flush=True)  # Not among the results.
    return input()
