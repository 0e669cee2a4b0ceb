"""Writing to a table that is compacted and vacuumed meanwhile, by this process or any other."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from tailrace.base.retries import retrying
from tailrace.delta.log.retention import Vacuumed
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import commit_lock_of
from tailrace.errors import CommitConflict

Result = TypeVar("Result")


@contextlib.contextmanager
def table_lock(table: DeltaTable) -> Iterator[None]:
    """Keep this process's upkeep away from the table.

    Another process may still vacuum a file that is read here. That is reported as a conflict, and not as damage.
    """
    try:
        with commit_lock_of(table):
            yield
    except Vacuumed as error:
        raise CommitConflict(f"{table.storage.location} was rewritten and vacuumed while it was read.") from error


def retry_after_compaction(
    table: DeltaTable, catch_up: Callable[[], bool], attempt: Callable[[], Result], known: Snapshot | None = None
) -> Result:
    """Run `attempt`, and repeat it for as long as it conflicts only with commits of upkeep.

    `catch_up` must move the caller past such commits, and return whether there were any. `known` is the caller's
    version. If it is presumed to be the latest, the first attempt is made without a look at the log.
    """
    with table_lock(table):
        if known is None or table.log.presumed_latest() is not known:
            catch_up()
        return retrying(lambda error: isinstance(error, CommitConflict | Vacuumed) and catch_up())(attempt)
