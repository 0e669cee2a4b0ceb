"""Keeping in memory the small files that this process has just written to object storage, or fetched ahead.

A commit's files are soon read again, by the sinks and by compaction, and each read would be a request.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable

import pyarrow as pa

_MAX_BYTES = 64 * 2**20
_MAX_FILE_BYTES = 256 * 2**10
_KEPT_SECONDS = 600.0
"""This bounds how long a file can be read here after another process has deleted it."""


class RecentFiles:
    """Holds files as they are stored, so those of an encrypted table stay encrypted. The oldest go first."""

    def __init__(self) -> None:
        self._files = OrderedDict[str, tuple[float, bytes]]()
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, key: str, content: bytes | pa.Buffer) -> None:
        with self._lock:
            self._remove(key)
            if len(content) <= _MAX_FILE_BYTES:
                self._files[key] = time.monotonic(), bytes(content)
                self._bytes += len(content)
            self._trim()

    def get(self, key: str) -> bytes | None:
        with self._lock:
            self._trim()
            return self._files[key][1] if key in self._files else None

    def forget(self, keys: Iterable[str]) -> None:
        with self._lock:
            for key in keys:
                self._remove(key)

    def clear(self) -> None:
        with self._lock:
            self._files.clear()
            self._bytes = 0

    def _trim(self) -> None:
        while self._files:
            key, (written_at, _) = next(iter(self._files.items()))
            if self._bytes <= _MAX_BYTES and time.monotonic() - written_at < _KEPT_SECONDS:
                return
            self._remove(key)

    def _remove(self, key: str) -> None:
        if found := self._files.pop(key, None):
            self._bytes -= len(found[1])
