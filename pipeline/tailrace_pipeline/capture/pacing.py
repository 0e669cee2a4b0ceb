"""Holding reads of tables back, so that they leave the source room for its own work."""

import time
from collections.abc import Iterator
from typing import Final, TypeVar

from tailrace.base.timers import Every
from tailrace.config.sources import SourceConfig
from tailrace.stream.lifecycle import Streaming
from tailrace.stream.messages import SnapshotRows
from tailrace.stream.reasons import Cause
from tailrace.stream.state import StreamState
from tailrace_connectors.source import ShowsLoad, Source

Item = TypeVar("Item")
_LOOK_SECONDS: Final = 0.025
_LOOK_EVERY_SECONDS: Final = 1.0
_MIN_WORK_SECONDS: Final = 0.1
"""A re-read that is over within this time does not even look at the source's load."""
_MAX_PAUSE_SECONDS: Final = 10.0


class LoadPauses:
    """Pauses a re-read while the source is busy, for `reread_pause_ratio` times as long as the reading took.

    A pause comes only between two transactions at the source, because an open one holds locks and old row versions.
    It depends only on the work before it, so a re-read ends however busy the source stays.
    """

    def __init__(self, source: Source, config: SourceConfig, state: StreamState) -> None:
        self._source = source
        self._state = state
        self._ratio = config.reread_pause_ratio
        self._looks = Every(_LOOK_EVERY_SECONDS)
        self._is_busy = False
        self._worked = 0.0
        self.ends_at = 0.0
        """When the last pause ends, by the monotonic clock. The caller reads the log until then."""

    def timing(self, messages: Iterator[Item]) -> Iterator[Item]:
        """Pass a snapshot's messages on, and note how long its rows took. Those of a first snapshot do not count."""
        started_at = time.monotonic()
        for message in messages:
            if isinstance(message, SnapshotRows) and not self._is_first(message.table):
                self._worked += time.monotonic() - started_at
            yield message
            started_at = time.monotonic()

    def begin_if_busy(self) -> None:
        """Begin a pause for the work so far, if one is due. Call this once the source's transaction has ended."""
        if self._worked < _MIN_WORK_SECONDS or not (self._ratio and isinstance(self._source, ShowsLoad)):
            return
        if self._looks.is_due:
            self._is_busy = self._source.is_busy(_LOOK_SECONDS)
            self._looks.done()
        if self._is_busy:
            self.ends_at = time.monotonic() + min(self._ratio * self._worked, _MAX_PAUSE_SECONDS)
        self._worked = 0.0

    def _is_first(self, name: str) -> bool:
        phase = self._state.phase_of(name)
        return not isinstance(phase, Streaming) and phase.reason.cause is Cause.NEW
