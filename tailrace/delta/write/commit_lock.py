"""How upkeep commits beside a table's writer without either starving the other.

Put-if-absent on the log keeps any two writers correct, but a busy writer would win nearly every race, and lose its own
work in the others. So within one process the two take a lock. Across processes, upkeep retries after a random pause.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

from tailrace.base import liveness
from tailrace.base.retries import retrying
from tailrace.base.timers import Deadline
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.errors import CommitConflict

Result = TypeVar("Result")
CancelCheck = Callable[[], None]
"""Called between the steps of long work, which it can end by raising."""

listeners: list[Callable[[DeltaTable, Snapshot], None]] = []
"""These are called after each commit of a binlog table's writer, on its thread."""
_MAX_ATTEMPTS = 100
_MAX_REFRESHES = 3
_MAX_PAUSE_SECONDS = 0.2
_MAX_WAIT_SECONDS = 120.0
_locks: "weakref.WeakValueDictionary[str, threading.RLock]" = weakref.WeakValueDictionary()
_locks_guard = threading.Lock()


class _LostRace(Exception):
    pass


def commit_lock_of(table: DeltaTable) -> "threading.RLock":
    """Return the table's lock. The writer holds it for a whole commit, and upkeep only to add its log entry."""
    with _locks_guard:
        return _locks.setdefault(table.storage.location, threading.RLock())


def announce(table: DeltaTable, snapshot: Snapshot) -> None:
    for listener in listeners:
        listener(table, snapshot)


def between_commits(
    table: DeltaTable,
    known: Snapshot,
    commit: Callable[[Snapshot], Result],
    check_cancelled: CancelCheck,
    prepare: Callable[[Snapshot], None] = lambda _: None,
) -> Result:
    """Call `commit` with the latest version, under the lock, until it does not lose a race.

    The writer waits while the lock is held, so `prepare` is first given a recent version to do most of the work on.
    """

    def attempt() -> Result:
        nonlocal known
        for number in range(_MAX_REFRESHES):  # Each takes in what was committed during the one before.
            earlier = known
            known = table.log.refresh(known)
            prepare(known)
            if number and known.version == earlier.version:
                break
        with _locked(table, check_cancelled), contextlib.suppress(CommitConflict):
            return commit(table.log.refresh(known))
        raise _LostRace

    if table.log.presumed_latest():  # The table's writer commits through the same object.
        with _locked(table, check_cancelled), contextlib.suppress(CommitConflict):
            return commit(max(known, table.log.presumed_latest() or known, key=lambda it: it.version))
    retry = retrying(_LostRace, first_pause=0.005, max_pause=_MAX_PAUSE_SECONDS, jitter=True, attempts=_MAX_ATTEMPTS)
    with contextlib.suppress(_LostRace):
        return retry(attempt)
    raise CommitConflict(f"Other writers changed {known.metadata.name} during each of {_MAX_ATTEMPTS} attempts.")


@contextlib.contextmanager
def _locked(table: DeltaTable, check_cancelled: CancelCheck) -> Iterator[None]:
    lock = commit_lock_of(table)
    deadline = Deadline(_MAX_WAIT_SECONDS)
    check_cancelled()
    while not lock.acquire(timeout=_MAX_PAUSE_SECONDS):
        liveness.tick()
        check_cancelled()
        if deadline.has_passed:
            raise CommitConflict(f"The writer of {table.storage.location} is busy with one long commit.")
    try:
        yield
    finally:
        lock.release()
