"""Caps on the memory and time of a child process. Past them it gets a MemoryError, or a signal kills it."""

import contextlib
import os
import resource
import signal
from collections.abc import Iterator

MEMORY_BYTES = 2 * 2**30
CPU_SECONDS = 30
"""Leaves room to compile a kernel. Unlike the clock's time, it does not depend on the machine's load."""
_CLOCK_SECONDS = 400
_SETTINGS = {
    # Arrow's own allocator, and a thread for each core, would reserve much of the cap without using it.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TAILRACE_SQL_MEMORY": "256MB",
}


def child_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.endswith("_MASTER_KEY")} | _SETTINGS


def cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@contextlib.contextmanager
def capped_time() -> Iterator[None]:
    """The signals have no handler, so they also end a loop in compiled code."""
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.alarm(_CLOCK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)
