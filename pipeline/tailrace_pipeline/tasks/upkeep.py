"""Running the warehouse's upkeep as part of `sync` and `run`."""

import atexit
import contextlib
import threading
from collections.abc import Callable

from tailrace.base import liveness
from tailrace.base.cancellation import CancelScope
from tailrace.base.timers import Deadline
from tailrace.erasure.copies import clear_erased_caches
from tailrace.upkeep.compactor import Compactor
from tailrace.upkeep.maintenance_pass import MaintenancePass
from tailrace.upkeep.schedule import LastRun
from tailrace.upkeep.stale_caches import trim_stale_caches
from tailrace.upkeep.tasks import Stopped, attempting
from tailrace.warehouse.table_moves import purge_expired
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.runtime.health import HealthRegistry
from tailrace_pipeline.runtime.roles import Role

_SYNC_SECONDS = 30.0
"""After this long, a sync leaves all upkeep that can wait to the next sync."""
_POLL_SECONDS = 1.0
_EXIT_SECONDS = 3.0


class Upkeep:
    """Compaction has a thread of its own, so that a long vacuum does not let small files pile up."""

    def __init__(self, warehouse: Warehouse, stop: CancelScope, health: HealthRegistry | None = None) -> None:
        self._warehouse = warehouse
        self._stop = stop.child()
        self._health = health or HealthRegistry()
        self._threads: list[threading.Thread] = []
        self._listening = contextlib.ExitStack()

    def start(self, *, keeps_tables: bool) -> None:
        warehouse = self._warehouse
        config = warehouse.config
        if keeps_tables:
            compactor = Compactor(warehouse, self.check_cancelled)
            self._listening.enter_context(compactor.listening())
            self._repeat("compaction", 0, lambda: compactor.compact_next(_POLL_SECONDS))
            last_runs: dict[str, LastRun] = {}
            self._repeat(
                "round",  # This is what the metrics and logs call a maintenance pass.
                config.upkeep.interval,
                lambda: MaintenancePass(warehouse, self.check_cancelled, beside_writers=True).run(last_runs),
            )
        self._repeat("purge", min(config.warehouse.keep_dropped, config.upkeep.interval), self._purge)

    def close(self) -> None:
        """Stop the threads, and wait briefly. A thread that is still inside Arrow can crash the interpreter's exit."""
        self._stop.set()
        self._listening.close()
        deadline = Deadline(_EXIT_SECONDS)
        for thread in self._threads:
            thread.join(deadline.remaining)

    def check_cancelled(self) -> None:
        """Upkeep calls this between its steps, so it is also where upkeep shows progress."""
        if self._stop.is_set():
            raise Stopped
        liveness.tick()

    def _purge(self) -> None:
        purge_expired(self._warehouse)
        trim_stale_caches(self._warehouse)
        clear_erased_caches(self._warehouse)

    def _repeat(self, name: str, pause: float, step: Callable[[], None]) -> None:
        def run() -> None:
            with contextlib.suppress(Stopped), self._health.watching(f"upkeep ({name})"):
                while not self._stop.wait(pause):
                    with attempting(name, "the warehouse", counts_success=False):
                        step()
                    liveness.tick()

        self._threads.append(threading.Thread(target=run, name=name, daemon=True))
        self._threads[-1].start()


def start_upkeep(
    warehouse: Warehouse, roles: frozenset[Role], stop: CancelScope, health: HealthRegistry | None = None
) -> None:
    config = warehouse.config
    upkeep = Upkeep(warehouse, stop, health)
    atexit.register(upkeep.close)
    # A warehouse without sources may be run by a publisher alone.
    upkeep.start(keeps_tables=config.upkeep.enabled and (Role.PROCESS in roles or not config.sources))


def upkeep_after_sync(warehouse: Warehouse, stop: CancelScope) -> None:
    purge_expired(warehouse)
    clear_erased_caches(warehouse)
    if warehouse.config.upkeep.enabled and not stop.is_set():
        with contextlib.suppress(Stopped):
            MaintenancePass(
                warehouse, Upkeep(warehouse, stop).check_cancelled, beside_writers=False, seconds=_SYNC_SECONDS
            ).run()
