"""Reading several files of a remote storage at a time, so that their round trips overlap."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

from tailrace.storage.base import Storage

Part = TypeVar("Part")
_MOST_AHEAD = 4
"""Each of these reads holds some tens of megabytes."""
_READERS = ThreadPoolExecutor(16, "reader")


def read_ahead(storage: Storage, reads: Iterable[Iterator[Part]]) -> Iterator[Part]:
    """Chain the reads, which are generators. Other threads take the next few of them as far as their first part.

    The first read runs alone, so that a caller who wants only a few rows fetches no other file.
    The reads must not call this function themselves, as they could then wait for each other's threads.
    """
    waiting = iter(reads)
    if not storage.is_remote:
        yield from chain.from_iterable(waiting)
        return
    yield from next(waiting, ())
    begun = deque[Future[Iterator[Part]]]()
    try:
        while True:
            more = islice(waiting, _MOST_AHEAD - len(begun))
            begun.extend(_READERS.submit(copy_context().run, _begin, read) for read in more)
            if not begun:
                return
            yield from begun.popleft().result()
    finally:
        for future in begun:
            future.cancel()


def _begin(read: Iterator[Part]) -> Iterator[Part]:
    return chain(list(islice(read, 1)), read)
