"""`python -m testbed.chaos --seed 1-10 --actions 200`. See docs/internals/reliability.md."""

import argparse
import shutil
import signal
import statistics
import sys
import tempfile
import time
import traceback
from dataclasses import replace
from pathlib import Path

from testbed.chaos.run import Figures, run
from testbed.chaos.sabotage import SABOTAGES
from testbed.chaos.setup import CATALOGS, MODES, SINKS, SOURCES, STORAGES, Setup
from testbed.chaos.world import World

_END_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    if not (seeds := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return seeds


def _options(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m testbed.chaos", description="Faults against real servers.")
    parser.add_argument("--seed", type=seed_range, default="1", help="a number, or a range such as 1-10")
    parser.add_argument("--actions", type=int, default=200, help="for each seed; its last burst may add a few")
    parser.add_argument("--recovery-limit", type=float, default=30, metavar="SECONDS")
    for name, choices in {"mode": MODES, "storage": STORAGES, "catalog": CATALOGS}.items():
        parser.add_argument(f"--{name}", choices=choices, help="by default, the seed decides")
    for name, kinds in {"source": SOURCES, "sink": SINKS}.items():
        parser.add_argument(f"--{name}", choices=kinds, help="only this one; by default, all")
    parser.add_argument("--sabotage", choices=SABOTAGES, help="take a safeguard out, so that the run must fail")
    parser.add_argument("--no-mount", action="store_true", help="use no tmpfs, even where that is permitted")
    options = parser.parse_args(words)
    if (options.storage, options.catalog) == ("s3", "sqlite"):
        parser.error("a warehouse on S3 needs a Postgres catalog")
    if options.actions < 1:
        parser.error("--actions must be 1 or more")
    return options


def _setup(seed: int, options: argparse.Namespace) -> Setup:
    drawn = Setup.of(seed)
    storage = options.storage or ("local" if options.catalog == "sqlite" else drawn.storage)
    return replace(
        drawn,
        mode=options.mode or drawn.mode,
        storage=storage,
        catalog=options.catalog or ("postgres" if storage == "s3" else drawn.catalog),
        sources=(options.source,) if options.source else drawn.sources,
        sinks=(options.sink,) if options.sink else drawn.sinks,
        sabotage=options.sabotage,
        may_mount=not options.no_mount,
    )


def main(words: list[str], world: World) -> int:
    options = _options(words)
    figures = Figures()
    failed = []
    started = time.monotonic()
    for seed in options.seed:
        setup = _setup(seed, options)
        home = Path(tempfile.mkdtemp(prefix=f"tailrace-chaos-{seed}-"))
        print(f"seed {seed}: {setup}; logs in {home}/logs", flush=True)
        try:
            run(home, world, setup, seed, options.actions, options.recovery_limit, figures)
        except Exception as error:
            cause = error if isinstance(error, AssertionError) else traceback.format_exc()
            print(f"seed {seed} FAILED: {cause}\nIts logs and files are kept in {home}", flush=True)
            failed.append(str(seed))
        finally:
            if str(seed) not in failed:
                shutil.rmtree(home)
    verify_result = f"FAILED with seed {', '.join(failed)}" if failed else "no difference"
    seeds = options.seed
    times = figures.recoveries or [0]
    print(*figures.lines(), sep="\n")
    print(
        f"chaos: {verify_result}; {figures.actions:,} actions of seed {seeds[0]}{f'-{seeds[-1]}' if seeds[1:] else ''}"
        f" in {time.monotonic() - started:.0f} s; recovery median {statistics.median(times):.1f} s,"
        f" at most {max(times):.1f} s"
    )
    return 1 if failed else 0


def _end(received: int, _: object) -> None:
    """Further signals must not cut short the clean-up of servers and mounts."""
    for number in _END_SIGNALS:
        signal.signal(number, lambda *_: None)
    sys.exit(128 + received)


if __name__ == "__main__":
    for end_signal in _END_SIGNALS:
        signal.signal(end_signal, _end)
    # The links are threads of this process, and each of their hops would wait this long behind the checks.
    sys.setswitchinterval(0.0005)
    with World() as servers:
        exit_code = main(sys.argv[1:], servers)
    sys.exit(exit_code)
