"""What operators and applications do meanwhile. Each takes the rig and the name of a source."""

import uuid
from collections.abc import Callable

from tailrace.ownership.generation import GenerationRecord
from testbed.chaos.fleet import FENCED
from testbed.chaos.rig import ChaosRig
from testbed.servers.base import eventually

Chore = Callable[[ChaosRig, str], None]


def compact(rig: ChaosRig, source: str) -> None:
    rig.command("sql", f"OPTIMIZE {source}.accounts; OPTIMIZE {source}.journal")


def vacuum(rig: ChaosRig, source: str) -> None:
    script = "; ".join(f"VACUUM {source}.{table} RETAIN 0 HOURS" for table in ("accounts", "journal"))
    rig.command("sql", script)


def rotate_keys(rig: ChaosRig, _: str) -> None:
    rig.command("keys", "rotate")


def resync(rig: ChaosRig, source: str) -> None:
    tables = f"{source}.accounts", f"{source}.journal"
    rig.rereads.expect_any(*tables)
    rig.fleet.excuses.add(FENCED)  # The command captures by itself if no daemon does just then.
    rig.command("resync", *tables)


def drop_and_purge(rig: ChaosRig, _: str) -> None:
    """The short life of a managed table, in a script that can be run again after any of its steps."""
    first, second = (f"scratch.t_{uuid.uuid4().hex[:8]}" for _ in range(2))
    rig.command(
        "sql",
        f"CREATE DATABASE IF NOT EXISTS scratch; DROP TABLE IF EXISTS {first} PURGE;"
        f" DROP TABLE IF EXISTS {second} PURGE; CREATE TABLE {first} AS SELECT 1 AS id;"
        f" DROP TABLE {first}; UNDROP TABLE {first}; ALTER TABLE {first} RENAME TO {second}; DROP TABLE {second} PURGE",
    )


def change_schema(rig: ChaosRig, source: str, kind: str = "add-column") -> None:
    with rig.world[source].uptime:
        rig.rereads.note_change(source, rig.banks[source].change(kind))


def end_generation(rig: ChaosRig, source: str) -> None:
    """As a processor does that finds messages missing in Kafka."""
    rig.rereads.expect_any(f"{source}.*")
    eventually(GenerationRecord(rig.auditor.warehouse.catalog, source).end)


def let_flow(rig: ChaosRig, source: str) -> None:
    """The workload alone gets there."""
