"""A deadline for the server's answer, which libpq lacks."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Final

from psycopg.pq.abc import PGconn

AT_WORK: Final = (
    "SELECT 1 FROM pg_stat_activity WHERE pid = $1 AND NOT starts_with(state, 'idle')"
    " AND wait_event_type IS DISTINCT FROM 'Client'"
)
"""Asked over a second connection, it gives a row if the server is working on the first one's statement."""


@contextlib.contextmanager
def cut_when_silent(pgconn: PGconn, seconds: float, is_at_work: Callable[[], bool]) -> Iterator[threading.Event]:
    """Cut the connection if the block takes too long. The event is set if that was done.

    Each time that `seconds` have passed, the connection is kept if `is_at_work`.
    """
    done = threading.Event()
    expired = threading.Event()

    def watch(line: socket.socket) -> None:
        with line:
            while not done.wait(seconds):
                if not is_at_work() and not done.is_set():
                    expired.set()
                    with contextlib.suppress(OSError):
                        line.shutdown(socket.SHUT_RDWR)
                    return

    threading.Thread(target=watch, args=[socket.socket(fileno=os.dup(pgconn.socket))], daemon=True).start()
    try:
        yield expired
    finally:
        done.set()
