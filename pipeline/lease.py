"""One process at a time mirrors a source into a warehouse. The kernel frees the lock however that process ends."""

import contextlib
import fcntl
from collections.abc import Iterator

from tailrace.config import Config
from tailrace.errors import StorageError
from tailrace.home import OWN_FOLDER


@contextlib.contextmanager
def lease(config: Config, name: str) -> Iterator[bool]:
    """Yield whether this process got it."""
    path = config.warehouse.path / OWN_FOLDER / f"{name}.lock"
    try:
        file = path.open("a")
    except OSError as error:
        raise StorageError(f"Cannot open {path}: {error.strerror}.") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            acquired = True
        except BlockingIOError:
            acquired = False
        yield acquired
