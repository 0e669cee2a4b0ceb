"""Gauges whose values need a query. Background threads keep them current, and a scrape gets the latest values."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tailrace.base.cancellation import CancelScope
from tailrace.errors import TailraceError
from tailrace_pipeline.runtime.health import Component

logger = logging.getLogger(__name__)

_PAUSE_PER_SECOND_POLLED = 10
_PAUSE_PER_CPU_SECOND = 600
_CHEAP_CPU_SECONDS = 0.01
"""Beyond this cost, the pause keeps a poll of thousands of tables to a sixth of a percent of a core."""
_MAX_PAUSE_SECONDS = 60.0
_STANDBY_SECONDS = 0.5


class Sample(NamedTuple):
    gauge: "Gauge"
    labels: Mapping[str, str]
    value: float


@dataclass(frozen=True)
class Gauge:
    name: str
    meaning: str

    def at(self, value: float | None, **labels: str) -> Iterator[Sample]:
        """Yield one sample, or none if the value is unknown."""
        if value is not None:
            yield Sample(self, labels, float(value))

    def among(self, current: str, states: Iterable[str], **labels: str) -> Iterator[Sample]:
        for state in states:
            yield Sample(self, labels | {"state": str(state)}, float(state == current))


class Poll:
    """Refreshes some gauges at an interval, while this process does its component's work.

    A slow or costly query is repeated less often. After a failure the last values stay, and their timestamps show
    their age.
    """

    def __init__(self, component: Component, subject: str, seconds: float, ask: Callable[[], Iterable[Sample]]) -> None:
        self._component = component
        self._subject = subject
        self._seconds = seconds
        self._ask = ask
        self._samples: list[Sample] = []
        self._last_failure = ""

    @property
    def samples(self) -> list[Sample]:
        return self._samples if self._component.is_owner else []

    def start(self, stop: CancelScope) -> None:
        threading.Thread(target=self._run, args=[stop], name=f"poll of {self._subject}", daemon=True).start()

    def _run(self, stop: CancelScope) -> None:
        last_cost = 0.0
        while not stop.is_set():
            if not self._component.is_owner:
                self._samples = []
                stop.wait(_STANDBY_SECONDS)
                continue
            started = time.monotonic()
            used = time.thread_time()
            self._refresh()
            cost = time.thread_time() - used - _CHEAP_CPU_SECONDS
            # One costly poll, such as the first, does not count.
            pause = max(
                (time.monotonic() - started) * _PAUSE_PER_SECOND_POLLED, min(cost, last_cost) * _PAUSE_PER_CPU_SECOND
            )
            last_cost = cost
            stop.wait(max(self._seconds, min(pause, _MAX_PAUSE_SECONDS)))

    def _refresh(self) -> None:
        try:
            self._samples = list(self._ask())
            self._last_failure = ""
        except Exception as error:
            cause = error.cause if isinstance(error, TailraceError) else f"Unexpected {type(error).__name__}."
            if cause != self._last_failure:
                about = {"role": self._component.role, "source": self._component.source, "sink": self._component.sink}
                logger.warning("Cannot poll %s for metrics: %s", self._subject, cause, exc_info=True, extra=about)
            self._last_failure = cause


class Polls(Collector):
    def __init__(self, polls: Iterable[Poll]) -> None:
        self._polls = list(polls)

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families: dict[Gauge, GaugeMetricFamily] = {}
        for poll in self._polls:
            for gauge, labels, value in poll.samples:
                if gauge not in families:
                    families[gauge] = GaugeMetricFamily(gauge.name, gauge.meaning)
                families[gauge].add_sample(gauge.name, dict(labels), value)
        return families.values()
