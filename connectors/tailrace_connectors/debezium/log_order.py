"""The source's time and transaction of a batch's events, from the `source` field of each."""

import time
from collections.abc import Sequence

import numpy as np

from tailrace.stream.source_commits import UNKNOWN_TIME, SourceCommits
from tailrace_connectors.debezium.events import Event


def commits_of(events: Sequence[Event]) -> SourceCommits:
    """An event's `sequence` is its index. A tombstone whose delete was compacted away has no time or transaction."""
    times = np.array([event.source.time() if event.source else UNKNOWN_TIME for event in events], np.int64)
    are_snapshots = np.array([event.is_snapshot for event in events])
    texts: dict[str, int] = {}
    names = (event.source.transaction() if event.source and not event.is_snapshot else "" for event in events)
    indexes = np.array([texts.setdefault(name, len(texts)) for name in names], np.int64)
    starts = np.flatnonzero(np.diff([times, indexes, are_snapshots], prepend=-1).any(axis=0))
    indexes = indexes[starts]
    return SourceCommits(
        starts, len(events), times[starts], list(texts), indexes, indexes, "none", are_snapshots[starts]
    )


def found_now(count: int) -> SourceCommits:
    """Describe changes that replace a table with what its topic holds. Like a snapshot's, their time is a bound."""
    zero = np.zeros(1, np.int64)
    return SourceCommits(zero, count, zero + time.time_ns() // 1000, [""], zero, zero, "none", np.ones(1, np.bool_))
