"""Runs seeds, and prints each one that fails as a scenario that can go into tests/scenarios."""

import argparse
import contextlib
import logging
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from testbed.generator.shaped import ShapedTrial
from testbed.generator.trial import Trial
from testbed.servers.base import Server
from testbed.servers.kafka import Kafka
from testbed.servers.mysql import MariaDB, MySQL
from testbed.servers.postgres import Postgres
from testbed.shards.trial import ShardTrial

SERVERS = {"mysql": MySQL, "postgres": Postgres, "mariadb": MariaDB}


def seed_range(text: str) -> range:
    first, _, last = text.rpartition("-")
    if not (seeds := range(int(first or 1), int(last) + 1)):
        raise ValueError(text)
    return seeds


def run_seeds(
    server: Server, seeds: range, broker: Kafka | None, *, verbose: bool, kind: type[Trial | ShardTrial] = Trial
) -> bool:
    """Whether all of them passed."""
    failed = []
    tally = Counter[str]()
    for seed in seeds:
        with server.database() as database, tempfile.TemporaryDirectory(prefix="tailrace-seed-") as home:
            trial = kind(seed, database, Path(home), broker)
            try:
                trial.run()
            except Exception as error:
                failed.append(seed)
                cause = str(error) if isinstance(error, AssertionError) and str(error) else traceback.format_exc()
                print(
                    f"{trial.script}\n-- Seed {seed} FAILED: " + cause.replace("\n", "\n--   "), end="\n\n", flush=True
                )
            else:
                if verbose:
                    print(trial.script, *(f"-- {reread}" for reread in trial.rereads), "", sep="\n", flush=True)
            tally += trial.tally
        outcome = "FAILED" if seed in failed else "ok"
        modes = f"{trial.mode}, {trial.history_mode}"
        print(f"-- {server.kind} {seed}, {modes}: {outcome}, {len(trial.rereads)} re-reads", file=sys.stderr)
    print(summary(server.kind, seeds, failed, tally), flush=True)
    return not failed


def summary(kind: str, seeds: range, failed: list[int], tally: Counter[str]) -> str:
    outcome = f"{len(failed)} FAILED {failed}" if failed else "no difference"
    rejected = tally["rejected"] / (tally["rejected"] + tally["writes"] + tally["DDL"])
    return (
        f"{kind}, seeds {seeds[0]}-{seeds[-1]}: {outcome}; {tally['writes']:,} writes to {tally['rows']:,} rows,"
        f" {tally['DDL']:,} DDL, {rejected:.0%} of statements rejected, {tally['syncs']:,} syncs,"
        f" {tally['re-reads']:,} re-reads, {tally['times compared']:,} past states compared and"
        f" {tally['times refused']:,} refused as in a gap"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m testbed.generator", description=__doc__)
    parser.add_argument("--database", choices=SERVERS, help="mysql and postgres by default")
    parser.add_argument("--seeds", type=seed_range, required=True, metavar="[FIRST-]LAST")
    parser.add_argument("--kafka", action="store_true", help="send the stream through a throwaway broker")
    parser.add_argument("--shards", action="store_true", help="change many tenants, whose tables are merged")
    parser.add_argument("--shaped", action="store_true", help="also compare a copy with filters and hashed columns")
    parser.add_argument("--verbose", action="store_true", help="print passing seeds and their re-reads too")
    options = parser.parse_args()
    # Seeds clamp values on purpose, and each would be warned of.
    logging.basicConfig(level=logging.ERROR, format="-- %(levelname)s %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    trial = ShardTrial if options.shards else ShapedTrial if options.shaped else Trial
    passed = True
    with Kafka() if options.kafka else contextlib.nullcontext() as broker:
        for kind in [options.database] if options.database else ["mysql", "postgres"]:
            with SERVERS[kind]() as server:
                passed &= run_seeds(server, options.seeds, broker, verbose=options.verbose, kind=trial)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
