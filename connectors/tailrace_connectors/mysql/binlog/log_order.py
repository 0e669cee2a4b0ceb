"""The order of a batch's changes across its tables, and the transaction that each belongs to.

A change's `sequence` is twice the place of its event among the staged bytes, plus its number within that event. It is
doubled because an update has two images and may take only one byte. A TRUNCATE is given a byte of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.stream.source_commits import SourceCommits
from tailrace_connectors.mysql.events.event_parser import Records
from tailrace_connectors.mysql.server.positions import file_and_offset

Indexes = NDArray[np.int64]


def sequence_at(staged_byte: int) -> int:
    return 2 * staged_byte


class RowSequence:
    def __init__(self, entries: Records) -> None:
        self._next = 2 * entries["start"].astype(np.int64)

    def of(self, row_entries: Indexes) -> Indexes:
        """Number rows, given the entry of each. Each row must be asked for once, and in order."""
        firsts = np.flatnonzero(np.diff(row_entries, prepend=-1))
        counts = np.diff(firsts, append=len(row_entries))
        entries = row_entries[firsts]
        places: Indexes = np.repeat(self._next[entries] - firsts, counts) + np.arange(len(row_entries))
        self._next[entries] += counts
        return places


class Stamp(NamedTuple):
    """Says which transaction the staged bytes from `start` on belong to. The fields are those of an entry."""

    start: int
    origin: int
    number: int
    committed_at: int


class TransactionNames(NamedTuple):
    origins: Sequence[str]
    is_mariadb: bool
    file_stem: str | None
    """What the names of the binlog's files begin with. It is set only if the server has no GTIDs."""


def source_commits(entries: Records, others: Sequence[Stamp], size: int, names: TransactionNames) -> SourceCommits:
    """Describe the transactions of `size` staged bytes. `others` stand for the changes that have no rows."""
    is_first = (np.diff(entries["number"], prepend=-1) != 0) | (np.diff(entries["origin"], prepend=-1) != 0)
    stamps = np.array([entries[field][is_first] for field in Stamp._fields])
    if others:
        stamps = np.concatenate([stamps, np.array(others).T], axis=1)
        stamps = stamps[:, np.argsort(stamps[0])]
    starts, indexes, numbers, times = stamps
    if names.file_stem is None:
        prefixes = [origin + ("-" if names.is_mariadb else ":") for origin in names.origins]
    else:
        files, numbers = file_and_offset(numbers)
        distinct, indexes = np.unique(files, return_inverse=True)
        prefixes = [f"{names.file_stem}.{file:06}:" for file in distinct.tolist()]
    return SourceCommits(2 * starts, sequence_at(size), times, prefixes, indexes, numbers, "decimal")
