"""Showing what the capture waits for, in the log and in the catalog, where `status` finds it."""

import contextlib
import logging
import threading

from tailrace.base.timers import Deadline
from tailrace.base.waits import Wait
from tailrace.catalog.source_progress import SourceProgress
from tailrace.errors import StorageError

logger = logging.getLogger(__name__)

_EXPIRY_SECONDS = 10.0


class WaitRecorder:
    def __init__(self, progress: SourceProgress) -> None:
        self._progress = progress
        self._lock = threading.Lock()
        self._wait: Wait | None = None
        self._expiry = Deadline(_EXPIRY_SECONDS)
        self._save(None)  # An earlier capture may have been killed while it waited.

    def record(self, wait: Wait | None) -> None:
        with self._lock:
            self._expiry.restart()
            if wait and wait.subject != (self._wait and self._wait.subject):
                logger.warning("%s: %s\nFix: %s", self._progress.source, wait.reason, wait.remedy)
            if wait != self._wait:
                self._save(wait)

    def expire(self) -> None:
        """Forget a wait that is no longer being reported, as when its snapshot was given up."""
        if self._wait and self._expiry.has_passed:
            self.record(None)

    def close(self) -> None:
        self.record(None)

    def _save(self, wait: Wait | None) -> None:
        with contextlib.suppress(StorageError):  # The next report tries again.
            self._progress.save_wait(wait)
            self._wait = wait
