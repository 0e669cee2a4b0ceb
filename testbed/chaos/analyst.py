"""Queries across a source's tables, all through the faults. Each must show a state that the source had."""

import contextlib
import itertools
import threading
from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

from tailrace.base.cancellation import CancelScope
from tailrace.catalog.source_progress import SourceProgress, TableStatus
from tailrace.config.file import Config
from tailrace.connection import Connection
from tailrace.errors import TailraceError
from tailrace.stream.lifecycle import State
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.status.sources import is_ahead

_TABLES = ("accounts", "journal")
_PAUSE_SECONDS = 0.4
_ROUNDS_FOR_EACH_REPLAY = 5
"""A query of the history costs more than the others."""


class _Sighting(NamedTuple):
    statuses: list[TableStatus]
    """They change whenever a table has stopped streaming, if only for a moment."""
    moment: datetime


class Analyst:
    """Each transaction writes its last entry's number to both tables, so their highest numbers must be equal."""

    def __init__(self, config: Config, counts: Counter[str]) -> None:
        self._warehouse = Warehouse(config)
        self._connection = Connection(self._warehouse)
        self._counts = counts
        self._last: dict[str, _Sighting] = {}
        self._failure: BaseException | None = None
        self._stop = CancelScope()
        self._thread = threading.Thread(target=self._keep_asking, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._connection.close()

    def review(self) -> None:
        if self._failure:
            raise self._failure

    def _keep_asking(self) -> None:
        try:
            rounds = itertools.count(1)
            while not self._stop.wait(_PAUSE_SECONDS):
                may_replay = next(rounds) % _ROUNDS_FOR_EACH_REPLAY == 0
                for source, config in self._warehouse.config.sources.items():
                    # The storage may be down, and upkeep keeps old versions for only seconds.
                    with contextlib.suppress(TailraceError):
                        self._ask(source, replays=may_replay and config.history)
        except BaseException as failure:
            self._failure = failure

    def _ask(self, source: str, *, replays: bool) -> None:
        """For the present, and for the time of the question before, by the commits and by the source's clock."""
        if (before := self._streaming(source)) is None:
            return
        earlier = self._last.get(source)
        self._last[source] = _Sighting(before, datetime.now(UTC))
        self._check(source, "", before)
        if earlier and replays:
            self._check(source, f"FOR SYSTEM_TIME AS OF '{earlier.moment.isoformat()}'", earlier.statuses)
        if earlier:
            self._check(source, f"TIMESTAMP AS OF '{earlier.moment.isoformat()}'", earlier.statuses)

    def _check(self, source: str, clause: str, before: list[TableStatus]) -> None:
        query = f"""
            SELECT (SELECT max(last_entry) FROM {source}.accounts {clause}) AS accounts,
                   (SELECT max(entry) FROM {source}.journal {clause}) AS journal"""
        (found,) = self._connection.sql(query).to_pylist()
        if found["journal"] is not None and self._streaming(source) == before:  # A TRUNCATE leaves no number.
            assert found["accounts"] == found["journal"], f"a query saw {source} at two positions: {found} {clause}"
            self._counts["queries across tables"] += 1

    def _streaming(self, source: str) -> list[TableStatus] | None:
        """The tables' stored states, or None unless both stream."""
        progress = SourceProgress(self._warehouse.catalog, source)
        statuses = progress.statuses()
        checkpoint = progress.checkpoint()
        entries = {entry.name: entry for entry in self._warehouse.catalog.tables(source)}
        for name in _TABLES:
            status = statuses.get(name)
            if not (checkpoint and status and status.state is State.STREAMING) or is_ahead(entries[name], checkpoint):
                return None
        return [statuses[name] for name in _TABLES]
