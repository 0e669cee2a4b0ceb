"""How work says what it is waiting for, so that the log and `status` can name it."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Wait(NamedTuple):
    subject: str
    """Stays the same while the same thing is waited for, whereas the reason may count the seconds."""
    reason: str
    remedy: str


Listener = Callable[[Wait | None], None]
_listener = ContextVar[Listener | None]("waits", default=None)


@contextlib.contextmanager
def reported_to(listener: Listener) -> Iterator[None]:
    """Pass on the waits of the calling thread, and of any helper thread that runs in a copy of its context."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(wait: Wait | None) -> None:
    """Repeat this every few seconds for as long as the wait lasts. None says that it is over."""
    if listener := _listener.get():
        listener(wait)
