"""One process at a time mirrors a source into a warehouse. The kernel frees the lock however that process ends."""

import contextlib
import fcntl
import logging
import threading
from collections.abc import Iterator

from tailrace.config import Config
from tailrace.errors import StorageError
from tailrace.home import OWN_FOLDER

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25


@contextlib.contextmanager
def lease(config: Config, name: str, shared: bool = False) -> Iterator[bool]:
    """Yield whether this process got it. Holders of a `shared` lease keep out only those who want it alone."""
    path = config.warehouse.path / OWN_FOLDER / f"{name}.lock"
    try:
        file = path.open("a")
    except OSError as error:
        raise StorageError(f"Cannot open {path}: {error.strerror}.") from error
    with file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            acquired = True
        except BlockingIOError:
            acquired = False
        yield acquired


@contextlib.contextmanager
def awaited_lease(config: Config, name: str, stop: threading.Event, shared: bool = False) -> Iterator[bool]:
    """Yield False only if stopped first."""
    announced = False
    while not stop.is_set():
        with lease(config, name, shared) as acquired:
            if acquired:
                yield True
                return
        if not announced:
            source = name.partition(".")[0]
            logger.warning("%s: another process mirrors this source; standing by to take over", source)
        announced = True
        stop.wait(POLL_SECONDS)
    yield False
