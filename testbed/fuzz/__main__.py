"""`python -m testbed.fuzz --seed N [--scale X] [PARSER ...]`, or `--replay FILE` for an input that failed."""

import argparse
import ast
import contextlib
import signal
import sys
import tempfile
from pathlib import Path

from testbed.fuzz.parsers import PARSERS
from testbed.fuzz.runner import run
from testbed.fuzz.worker import Job, Tally
from testbed.servers.base import Server
from testbed.servers.mysql import MySQL
from testbed.servers.postgres import Postgres

_SHOWN_CHARACTERS = 300


def main() -> int:
    command = argparse.ArgumentParser(prog="python -m testbed.fuzz", description=__doc__)
    command.add_argument("parsers", nargs="*", metavar="PARSER", help=f"By default all: {', '.join(PARSERS)}")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--scale", type=float, default=1, help="Multiplies the number of inputs")
    command.add_argument("--replay", type=Path, metavar="FILE")
    options = command.parse_args()
    names = options.parsers or list(PARSERS)
    replayed = []
    if options.replay:
        name, given = ast.literal_eval(options.replay.read_text())
        names = [name]
        replayed = [given]
    if unknown := set(names) - set(PARSERS):
        command.error(f"there is no parser {', '.join(sorted(unknown))}")
    parsers = {name: PARSERS[name] for name in names}
    inputs = 0
    failed = 0
    with contextlib.ExitStack() as stack:
        urls = {}
        for kind in {parser.server for parser in parsers.values()} - {""}:
            server: Server = stack.enter_context(MySQL("8.4") if kind == "mysql" else Postgres("16"))
            urls[kind] = stack.enter_context(server.database()).url
        for tally in run(Job(parsers, options.seed, options.scale, urls, replayed)):
            _report(tally)
            inputs = inputs + tally.inputs
            failed = failed + tally.failed
    print(f"seed {options.seed}: {inputs:,} inputs, {failed:,} failed")
    return 1 if failed else 0


def _report(tally: Tally) -> None:
    counts = f"{tally.accepted:,} accepted, {tally.refused:,} refused, {tally.failed:,} failed"
    print(f"{tally.parser:18} {tally.inputs:9,} inputs: {counts}", flush=True)
    for given, account in tally.failures.values():
        with tempfile.NamedTemporaryFile("w", prefix=f"fuzz-{tally.parser}-", suffix=".txt", delete=False) as file:
            file.write(ascii((tally.parser, given)))
        print(f"{account}Input: {ascii(given)[:_SHOWN_CHARACTERS]}\nReplay: make fuzz ARGS='--replay {file.name}'\n")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the servers are stopped.
    sys.exit(main())
