"""The chaos run's faults of the cache."""

import random
import time
from pathlib import Path
from unittest.mock import patch

from tailrace.index import key_store
from tailrace.index.budget import Budget
from testbed.caches import damage

FAULTS = ("damaged cache", "stale cache", "foreign cache")


def spoil(cache: Path, kind: str, seconds: float) -> bool:
    """Return whether there was anything to spoil. A stale cache is the one of so many seconds before."""
    draw = random.Random(seconds)
    if kind == "damaged cache":
        return damage.damage(cache, draw) > 0
    if kind == "foreign cache":
        return damage.make_foreign(cache, draw) > 0
    earlier = damage.contents(cache)
    time.sleep(seconds)
    damage.put_back(cache, earlier)
    return bool(earlier)


def put_keys_on_disk() -> None:
    """Have this process treat the run's small tables as large ones, whose lookups go to the cache."""
    patch.multiple(key_store, KEYS_IN_MEMORY=Budget(0), FEW_ROWS=50).start()
