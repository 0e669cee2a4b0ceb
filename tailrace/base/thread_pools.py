"""Doing work that mostly waits, such as requests to storage or to a source, on several threads."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

STORAGE_THREADS = 32
"""How many tables are made or opened at once. On object storage each takes several round trips, and little else."""


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[tuple[Item, Future[Result]]]:
    """Yield each item with its finished work, in order.

    `items` is drawn on the caller's thread. An item is drawn only once the one `threads` places before it has been
    yielded, which bounds the memory of the results. Closing the generator waits for the work that is under way.
    """
    begun = deque[tuple[Item, Future[Result]]]()

    def oldest() -> tuple[Item, Future[Result]]:
        wait([begun[0][1]])
        return begun.popleft()

    with ThreadPoolExecutor(threads, "worker") as pool:
        for item in items:
            # In the caller's context, each step of the work counts as the caller's progress.
            begun.append((item, pool.submit(copy_context().run, work, item)))
            if len(begun) == threads:
                yield oldest()
        while begun:
            yield oldest()


def for_each(work: Callable[[Item], object], items: Iterable[Item], threads: int = STORAGE_THREADS) -> None:
    """Do work on storage for each item, side by side. The first error is raised once no work is under way."""
    with contextlib.closing(in_order(work, items, threads)) as outcomes:
        for _, outcome in outcomes:
            outcome.result()
