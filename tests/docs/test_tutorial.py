"""The tutorial works as it is written, and prints what it says.

Its blocks run in order, against a Postgres of their own. A `sql` block goes to `psql shop`, and a `toml` block is added
to the config. Each command of a `console` block must print the lines below it, apart from times and ids. The `sh` block
that installs Tailrace is left to tests/test_packaging.py. A word after `console` changes how a block runs:

- `fails`: the command must exit with 1.
- `daemon`: it keeps running until the next plain `console` block, before which it gets Ctrl-C.
- `repeated`: it runs again and again, until the daemon has got far enough.
"""

import os
import re
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

from testbed.product import COMMAND
from testbed.servers.base import eventually
from testbed.servers.postgres import Postgres

PAGE = Path(__file__).parents[2] / "docs/guides/tutorial.md"
BLOCK = re.compile(r"^```([^\n]+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND_AND_OUTPUT = re.compile(r"^\$ ([^\n]+)\n(.*?)(?=^\$ |\Z)", re.MULTILINE | re.DOTALL)
TIME_ID_OR_LAG = re.compile(r"\d{4}-\d\d-\d\d[ T][\d:.]+|[0-9a-f]{12,}|0/[0-9A-F]+|\b\d+\.\d\b")


def comparable(output):
    return [line.split() for line in TIME_ID_OR_LAG.sub("*", output).rstrip().splitlines()]


class Terminal:
    """Starts a shell for each command, and repeats the earlier `cd` and `export` commands in it."""

    def __init__(self, home, server):
        path = os.pathsep.join([str(Path(COMMAND).parent), str(server.bin), os.defpath])
        self._environment = {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8"}
        self._setup = []

    def start(self, command):
        return subprocess.Popen(
            ["bash", "-ec", "\n".join([*self._setup, command])],
            cwd=self._environment["HOME"],
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def expect(self, command, expected="", *, typed="", exit_code=0):
        expect_end(self.start(command), expected, typed=typed, exit_code=exit_code)
        if command.startswith(("cd ", "export ")):
            self._setup.append(command)


def expect_end(process, expected="", *, typed="", exit_code=0):
    try:
        output, _ = process.communicate(typed, timeout=500)
    finally:
        process.kill()
    assert (process.returncode, comparable(output)) == (exit_code, comparable(expected)), output


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path, request):
    server = Postgres("16")
    request.addfinalizer(server.__exit__)
    terminal = Terminal(tmp_path, server)
    daemon = None
    for fence, content in BLOCK.findall(PAGE.read_text().replace("5432", str(server.port))):
        commands = COMMAND_AND_OUTPUT.findall(content)
        match fence:
            case "sql":
                terminal.expect("psql --quiet --set ON_ERROR_STOP=1 shop", typed=content)
            case "toml":
                terminal.expect("cat >> tailrace.toml", typed=content)
            case "console fails":
                terminal.expect(*commands[0], exit_code=1)
            case "console daemon":
                daemon = terminal.start(f"exec {commands[0][0]}")
                request.addfinalizer(daemon.kill)
            case "console repeated":
                eventually(partial(terminal.expect, *commands[0]), 180)
            case "console":
                if daemon and daemon.returncode is None:
                    daemon.send_signal(signal.SIGINT)
                    expect_end(daemon)
                for command, output in commands:
                    terminal.expect(command, output)
            case _:
                assert fence == "sh"
    assert daemon.returncode == 0
