"""Every failpoint of the product, with what makes a process get there."""

import time

from testbed.chaos import chores
from testbed.chaos.chores import Chore
from testbed.chaos.rig import ChaosRig
from testbed.chaos.setup import Setup

_OF_THE_TRANSPORT = ("kafka-records", "kafka-transaction", "before-kafka-offset", "kafka-offset")
_OF_UPKEEP = ("vacuum-commit", "vacuum-file", "log-start", "log-clean-up")
"""They wait for the checks, which hold versions back."""
_BY_CHORE: dict[Chore, tuple[str, ...]] = {
    chores.let_flow: (
        *(
            "data-file",
            "all-files",
            "log-entry-unchecked",
            "log-entry",
            "delta-checkpoint",
            "table-commit",
            "catalog-transaction",
        ),
        *("log-start", "log-clean-up"),
        *("source-checkpoint", "source-acknowledgement", *_OF_THE_TRANSPORT),
        *("file-sink-staged", "file-sink-journal", "kafka-sink-records", "sink-delivery", "sink-progress"),
        *("postgres-sink-rows", "postgres-sink-commit"),
    ),
    chores.end_generation: ("kafka-first-state",),
    chores.resync: ("snapshot-chunk", "incremental-snapshot-end", "snapshot-end"),
    chores.change_schema: ("schema-change",),
    chores.compact: ("compaction-files",),
    chores.vacuum: ("vacuum-commit", "vacuum-file"),
    chores.rotate_keys: ("rotation-former-key", "rotation-key-file", "rotation-record", "rotation-table-key"),
    chores.drop_and_purge: ("drop", "move", "purge-mark", "purge-key", "purge-log", "purge-files"),
}
CHORES = {name: chore for chore, names in _BY_CHORE.items() for name in names}


def failpoints_of(setup: Setup) -> list[str]:
    """Those that this setup can get to."""
    absent = [] if setup.mode == "kafka" else [*_OF_THE_TRANSPORT, "kafka-first-state"]
    absent += [name for name in CHORES if "-sink-" in name and name.partition("-")[0] not in setup.sinks]
    return [name for name in CHORES if name not in absent]


def kill_at(rig: ChaosRig, name: str, source: str, hit: int, timeout: float) -> bool:
    """Kill the first process that gets there `hit` times. Return whether one did in time."""
    rig.traps.arm(name, hit)
    CHORES[name](rig, source)
    deadline = time.monotonic() + timeout
    while rig.traps.is_armed(name) and time.monotonic() < deadline:
        time.sleep(0.2 if name in _OF_UPKEEP else 0.02)
        if name in _OF_UPKEEP:
            rig.auditor.follow()
    return rig.traps.disarm(name)
