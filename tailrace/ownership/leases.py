"""Leases, by which processes agree on who does a piece of work. Every lease's name is made here.

A lease is a lock of the catalog's database, so it is freed however its holder ends. With a Postgres catalog it can also
be lost, with its connection, while the holder still runs. So a lease alone does not make a write safe; see `fencing`.
"""

import contextlib
import hashlib
import threading
from collections.abc import Iterator

from tailrace.base.cancellation import CancelScope
from tailrace.catalog.catalog import Catalog
from tailrace.errors import StorageError


class LeaseLost(StorageError):
    kind = "lease_lost"
    remedy = "Check the catalog's server and the network to it. Nothing is lost; a command can be run again."


class Lease:
    """Holders of a `shared` lease keep out only those who want it alone. No call waits for another holder."""

    def __init__(self, catalog: Catalog, name: str) -> None:
        self._database = catalog.database
        self._name = name

    def is_held(self) -> bool:
        """Whether any process holds the lease."""
        return self._database.is_locked(self._name)

    @contextlib.contextmanager
    def try_hold(self, stop: CancelScope, *, shared: bool = False) -> Iterator[CancelScope | None]:
        """Yield None if another process has the lease, and otherwise the scope in which the work must run.

        That is a child of `stop`, which is also cancelled if the lease is lost. Leaving the block then raises
        LeaseLost.
        """
        scope = stop.child()
        lost = threading.Event()

        def note_loss() -> None:
            lost.set()
            scope.set()

        with self._database.lock(self._name, note_loss, shared=shared) as acquired:
            try:
                yield scope if acquired else None
            finally:
                scope.set()
        if lost.is_set() and not stop.is_set():
            place = self._database.place
            raise LeaseLost(f"The lease on {self._name} was lost with the connection to the catalog {place}.")

    def try_lock(self, *, shared: bool = False) -> contextlib.AbstractContextManager[bool]:
        """Yield whether the lease was free. This is for work that stays correct if it loses the lease."""
        return self._database.lock(self._name, lambda: None, shared=shared)


def source_lease(catalog: Catalog, source: str) -> Lease:
    """Return the source's lease. Its name cannot clash, as no source's name has a dot and every other lease's does."""
    return Lease(catalog, source)


def role_lease(catalog: Catalog, source: str, role: str) -> Lease:
    """The daemons of one role share it, when Kafka stands between capture and process."""
    return Lease(catalog, f"{source}.{role}-role")


def sink_lease(catalog: Catalog, sink: str) -> Lease:
    return Lease(catalog, f"sink.{sink}")


def upkeep_lease(catalog: Catalog) -> Lease:
    """Return the lease for a maintenance pass. Its stored name says "round", but it has nothing to do with commits."""
    return Lease(catalog, "upkeep.round")


def key_rotation_lease(catalog: Catalog) -> Lease:
    return Lease(catalog, "keys.rotation")


def erasure_lease(catalog: Catalog, folder: str) -> Lease:
    """It goes by the table's folder, which is all that the daemon's compactor knows of a table."""
    return Lease(catalog, f"erasure.{hashlib.sha256(folder.encode()).hexdigest()[:32]}")


def storage_fault_lease(catalog: Catalog, source: str | None, sink: str | None) -> Lease:
    """It guards nothing. A daemon holds it as a flag, while it cannot write for that source or sink."""
    return Lease(catalog, f"{source}.cannot-write" if source else f"sink.{sink}.cannot-write")
