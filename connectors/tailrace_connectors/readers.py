"""The further connections over which a first snapshot reads rows side by side."""

import contextlib
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Generic, Protocol, TypeVar

from tailrace.base.thread_pools import in_order
from tailrace.errors import TailraceError
from tailrace_connectors.source import BATCH_BYTES

log = logging.getLogger(__name__)

GROUP_TABLES = 50
"""How many tables or partitions a group locks at most. All sessions of Postgres share one table of locks."""
_FIRST_RANGE_ROWS = 2000
"""A range that is cut off voids those after it, so they are short until the size of a row is known."""
_FILL = 0.8
"""A range aims at this share of its bytes, so that slightly wider rows than the last do not cut it off."""


class Connection(Protocol):
    def close(self) -> None: ...


Session = TypeVar("Session", bound=Connection)
Item = TypeVar("Item")
Result = TypeVar("Result")


class Readers(Generic[Session]):
    """Opens connections that a snapshot can do without.

    It asks for one more than it wants and gives that back. So it never takes the last connection that the server or
    the role's limit allows, which the capture or someone else may need.
    """

    def __init__(self, connect: Callable[[], Session], is_open: Callable[[Session], bool]) -> None:
        self._connect = connect
        self._is_open = is_open
        self._sessions: list[Session] = []
        self._was_refused = False

    def take(self, count: int) -> Sequence[Session]:
        """Return up to `count` connections. After a refusal, no new one is asked for until `close`."""
        self._sessions = list(filter(self._is_open, self._sessions))
        missing = count - len(self._sessions)
        if missing > 0 and not self._was_refused:
            refusal = None
            for _, outcome in in_order(lambda _: self._connect(), range(missing + 1), missing + 1):
                try:
                    self._sessions.append(outcome.result())
                except TailraceError as error:
                    refusal = error
            if self._sessions:
                self._sessions.pop().close()
            if refusal:
                self._was_refused = True
                log.info(
                    "A snapshot reads over %s of %s connections. %s", len(self._sessions) + 1, count + 1, refusal.cause
                )
        return self._sessions[:count]

    def close(self) -> None:
        while self._sessions:
            self._sessions.pop().close()
        self._was_refused = False


def side_by_side(
    sessions: Sequence[Session], read: Callable[[Session, Item], Result], items: Iterable[Item]
) -> Generator[Result]:
    """Read each item over one of the connections, and yield the results in order."""

    def run(numbered: tuple[int, Item]) -> Result:
        number, item = numbered
        return read(sessions[number % len(sessions)], item)

    with contextlib.closing(in_order(run, enumerate(items), len(sessions))) as outcomes:
        for _, outcome in outcomes:
            yield outcome.result()


def range_limits(rows: int, chunk_bytes: int, row_bytes: float | None, ranges: int) -> tuple[int, int]:
    """Return the rows for each range of a chunk, and the bytes at which a range is cut off.

    The ranges share the bytes of one chunk, so memory does not grow with their number. `row_bytes` is the mean size of
    a row in the table's last chunk.
    """
    share = chunk_bytes // ranges
    first_rows = rows if ranges == 1 else _FIRST_RANGE_ROWS
    fitting = int(_FILL * share / row_bytes) if row_bytes else first_rows
    return max(1, min(rows, fitting)), min(2 * share, chunk_bytes)


def in_groups(
    sizes: Sequence[tuple[Item, int]], connections: int, partitions: Callable[[Item], int] = lambda _: 0
) -> Iterator[list[Item]]:
    """Divide small tables, each with its bytes, into groups that one connection reads in one transaction."""
    most_tables = -(-len(sizes) // connections)
    group: list[Item] = []
    total = 0
    locks = 0
    for table, size in sizes:
        own_locks = max(1, partitions(table))
        if group and (len(group) == most_tables or total + size > BATCH_BYTES or locks + own_locks > GROUP_TABLES):
            yield group
            group = []
            total = 0
            locks = 0
        group.append(table)
        total += size
        locks += own_locks
    if group:
        yield group
