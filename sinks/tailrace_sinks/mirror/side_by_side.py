"""Committing several tables at once, within a bound on memory. Most of a small commit's time is spent on storage."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context

from tailrace.delta.files.parquet import ROW_GROUP_BYTES
from tailrace.delta.files.writer import FILE_BYTES
from tailrace.delta.log.features import DELETION_VECTORS_PROPERTY
from tailrace_sinks.mirror.commit_timer import COMMIT_BYTES
from tailrace_sinks.mirror.table_writer import TableWriter

_MAX_TABLES = 32
_MAX_BYTES = 2 * COMMIT_BYTES
"""The commits that are under way together get the memory that one table with a full buffer needs."""
_EXPANSION = 4
"""About how much larger rows are in memory than in their file."""
_HEAP_PER_BYTE = 10
_MAX_HEAP_BYTES = 24 * 2**20
"""Each thread allocates from heaps of its own, which keep several times what a small commit holds at any moment."""

Outcome = Callable[[], None]
"""It returns if the table has committed, and otherwise raises the commit's error."""


def commit_side_by_side(
    tables: Iterable[TableWriter],
    commit: Callable[[TableWriter], None],
    conclude: Callable[[TableWriter, Outcome], None],
) -> None:
    """Call `commit` for each table on a thread, and then `conclude` on the caller's.

    `commit` must touch nothing but its table. If `conclude` raises, no further commit is begun, and the error is passed
    on once those under way have ended.
    """
    queue = deque((table, _memory_for(table)) for table in tables)
    if len(queue) == 1:
        only = queue[0][0]
        conclude(only, lambda: commit(only))
        return
    running: dict[Future[None], tuple[TableWriter, int]] = {}

    def has_room_for(size: int) -> bool:
        taken = sum(other for _, other in running.values())
        return not running or (len(running) < _MAX_TABLES and taken + size <= _MAX_BYTES)

    with ThreadPoolExecutor(_MAX_TABLES, "committer") as threads:
        while queue or running:
            while queue and has_room_for(queue[0][1]):
                table, size = queue.popleft()
                # In the caller's context, each request that a commit makes counts as the caller's progress.
                running[threads.submit(copy_context().run, commit, table)] = table, size
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                conclude(running.pop(done)[0], done.result)


def _memory_for(table: TableWriter) -> int:
    """Estimate a commit's memory: two copies of its changes, the stored rows that it holds at once, and its heaps."""
    buffer = table.pending.buffer
    if buffer is None:
        return 0
    if buffer.has_spilled:
        return _MAX_BYTES
    stored = _EXPANSION * sum(file.size for file in table.snapshot.files.values())
    # Building the key index, like rewriting a file, holds whole files.
    deletion_vectors = table.snapshot.metadata.is_set(DELETION_VECTORS_PROPERTY)
    most = ROW_GROUP_BYTES if deletion_vectors and table.has_index else 2 * FILE_BYTES
    heaps = min(_HEAP_PER_BYTE * buffer.bytes_in_memory, _MAX_HEAP_BYTES)
    return 2 * buffer.bytes_in_memory + min(stored, most) + heaps
