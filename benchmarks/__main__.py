"""Run the benchmark and print a Markdown table. Exits 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import catch_up, csv_import, long_run, many_tables
from benchmarks.measure import HEADER, Result

SUITES = {"mysql": catch_up.mysql_runs, "postgres": catch_up.postgres_runs}
OTHERS = ["csv", "long-run", "many-tables"]
RATIOS = [
    (catch_up.MYSQL, catch_up.PYTHON_STACK, 20.0),
    (catch_up.KAFKA_MODE, catch_up.MYSQL, 0.5),
    (catch_up.FAUST_MODE, catch_up.MYSQL, 0.5),
    (catch_up.POSTGRES, catch_up.RECVLOGICAL, None),
]
MEMORY_TARGET = 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*SUITES, *OTHERS], action="append")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--changes", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--no-kafka", action="store_true")
    parser.add_argument("--one-transaction", action="store_true", help="write the whole backlog as one transaction")
    given = parser.parse_args()
    chosen = given.only or [*SUITES, *OTHERS]
    met = [_catch_up(given, suites)] if (suites := [suite for suite in chosen if suite in SUITES]) else []
    if "csv" in chosen:
        met.append(csv_import.run(1000, given.repeats))
    if "long-run" in chosen:
        met.append(long_run.run())
    if "many-tables" in chosen:
        met.append(many_tables.run())
    sys.exit(0 if all(met) else 1)


def _catch_up(given: argparse.Namespace, suites: list[str]) -> bool:
    print(f"{given.rows:,} rows, {given.changes:,} changes, {os.cpu_count()} cores\n\n{HEADER}", flush=True)
    results: dict[str, Result] = {}
    for suite in suites:
        with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
            sizes = given.rows, given.changes, given.repeats
            plan = catch_up.Plan(Path(folder), *sizes, not given.no_peers, not given.no_kafka, given.one_transaction)
            for result in SUITES[suite](plan):
                results[result.label] = result
                print(result.row(), flush=True)
    print()
    return _judge(results)


def _judge(results: dict[str, Result]) -> bool:
    met = []
    for ours, theirs, target in RATIOS:
        if ours in results and theirs in results:
            ratio = results[ours].rate / results[theirs].rate
            met.append(target is None or ratio >= target)
            print(f"{ours}: {ratio:.2f} times the rate of {theirs}" + (f" (target {target:g})" if target else ""))
    # The target is for one process of ours.
    others = catch_up.PYTHON_STACK, catch_up.RECVLOGICAL, catch_up.FAUST_MODE
    peak = max(result.peak_bytes for label, result in results.items() if label not in others)
    print(f"Peak memory: {peak / 2**20:.0f} MiB (target under {MEMORY_TARGET // 2**20})")
    return all(met) and peak < MEMORY_TARGET


main()
