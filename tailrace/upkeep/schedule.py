"""When each table last had its upkeep, so that a maintenance pass need not open those that have none due.

It is only a hint: without it, every table is looked at once.
"""

import contextlib
import hashlib
from dataclasses import dataclass

from tailrace.base import formats
from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.catalog.table_manifest import OWN_FOLDER
from tailrace.config.file import Config
from tailrace.errors import DamagedData
from tailrace.warehouse.warehouse import Warehouse

_PATH = f"{OWN_FOLDER}/upkeep.json"


@stored_as(
    "version",
    "due_at",
    "vacuumed_at",
    "swept_at",
    "oldest_at",
    "repaired",
    "work_at",
    "orphan_age",
    "retention",
    ran_at="visited_at",
)
@dataclass(frozen=True)
class LastRun:
    version: int | None = None
    """The table's version at that run, or None if the run failed or left a repair undone."""
    due_at: float = 0.0
    """When to look again, even if there is no new version."""
    vacuumed_at: float = 0.0
    swept_at: float = 0.0
    """When its folder was last searched for orphans."""
    ran_at: float | None = None
    oldest_at: float = 0.0
    """No commit that has yet to expire is older."""
    repaired: int = -1
    """The version of its last RESTORE, or 0, when it was checked for repairs. A RESTORE brings back old files."""
    work_at: float = 0.0
    """When a task other than a sweep is due, if there is no new version."""
    orphan_age: float = 0.0
    """How old a file must be for a sweep to delete it."""
    retention: float = 0.0
    """The table's retention. No later commit expires sooner than this after the run."""


class Schedule:
    def __init__(self, warehouse: Warehouse) -> None:
        self._storage = warehouse.storage
        self._settings = hashlib.sha256(_settings_of(warehouse.config).encode()).hexdigest()
        self.last_runs: dict[str, LastRun] = {}
        """The last run of each table, by table id."""
        with contextlib.suppress(FileNotFoundError, DamagedData, KeyError, TypeError, AttributeError):
            found = formats.UPKEEP_SCHEDULE.load(self._storage.get(_PATH), f"{self._storage.location}/{_PATH}")
            changes = {} if found["settings"] == self._settings else {"due_at": 0.0, "work_at": 0.0}
            self.last_runs = {id_: from_stored(LastRun, last, **changes) for id_, last in found["visits"].items()}

    def save(self) -> None:
        last_runs = {id_: to_stored(last) for id_, last in self.last_runs.items()}
        self._storage.put(_PATH, formats.UPKEEP_SCHEDULE.dump(settings=self._settings, visits=last_runs))


def _settings_of(config: Config) -> str:
    """Return all that decides when a table is due."""
    settings = config.upkeep.model_dump_json()
    for name, source in config.sources.items():
        retentions = {table: options.history_retention for table, options in source.table.items()}
        settings += "".join(str((name, *it)) for it in {"": source.history_retention, **retentions}.items() if it[1])
    return settings
