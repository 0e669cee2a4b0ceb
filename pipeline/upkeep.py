"""What `sync` and `run` do for the warehouse without being asked."""

import threading

from pipeline.roles import Role
from pipeline.supervisor import in_background
from tailrace.lifecycle import purge_expired
from tailrace.warehouse import Warehouse

_PURGE_SECONDS = 60.0


def start_upkeep(warehouse: Warehouse, roles: frozenset[Role], stop: threading.Event) -> None:
    def purge_now_and_then() -> None:
        while not stop.wait(min(warehouse.config.warehouse.keep_dropped, _PURGE_SECONDS)):
            purge_expired(warehouse)

    in_background(purge_now_and_then)


def upkeep_after_sync(warehouse: Warehouse, stop: threading.Event) -> None:
    purge_expired(warehouse)
