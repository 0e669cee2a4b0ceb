"""Numbering a source's changes across all its tables, and keeping a clock of the source that never goes back."""

import dataclasses
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from tailrace.catalog.source_progress import SourceCheckpoint
from tailrace.stream.messages import Cascade, ChangeBatch, RowChanges, Truncate, UnloggedChange
from tailrace.stream.source_commits import Numbers, SourceCommits
from tailrace_sinks.mirror.merge.stamps import Stamps

Event = RowChanges | Truncate | UnloggedChange | Cascade
_CASCADE_ROOM = 2**20


class Sequencer:
    """Hands out the values of `_sequence`.

    A batch numbers its own changes, so a change's number in the stream follows from the ends of the batches before it.
    The checkpoint has the count, and a replay after a crash therefore gives the same numbers again. That keeps the
    order across tables even if only some of them had committed.

    Each image of the log gets two numbers, as the history may have to add the row's old values. A TRUNCATE and a
    foreign-key action get room for the rows that they turn out to change.
    """

    def __init__(self, checkpoint: SourceCheckpoint | None) -> None:
        self.next = (checkpoint and checkpoint.sequence) or 1
        self.clock = (checkpoint and checkpoint.clock) or 0
        self.is_needed = bool(checkpoint and checkpoint.sequence)
        """Whether any table of the source keeps a history, or ever has."""
        self._is_restored = self.is_needed
        self.complete_at = checkpoint.complete_at if checkpoint else None
        self._caused: Counter[int] = Counter()
        self._lock = threading.Lock()

    def now(self) -> int:
        """Return a time by which the source had committed all that the stream has carried."""
        return max(round((self.complete_at or time.time()) * 1e6), self.clock)

    def reserve(self, count: int) -> int:
        """Return the first of so many new numbers."""
        with self._lock:
            self.next += count
            return self.next - count

    def pass_over(self, number: int) -> None:
        with self._lock:
            self.next = max(self.next, number + 1)

    def pass_time(self, moment: int | None) -> None:
        """Move the clock on for a change that comes outside any batch."""
        self.clock = max(self.clock, moment or 0)

    def note_history(self, last_number: int) -> None:
        """Note a history that is written to. If the checkpoint has lost the count, the histories have it."""
        self.is_needed = True
        if not self._is_restored:
            self.pass_over(last_number)

    def number(self, batch: ChangeBatch, most_rows: Callable[[str], int]) -> tuple[Sequence[Event], Stamps | None]:
        """Return the batch's events with their numbers in the stream. `most_rows` bounds a table's rows before it."""
        events, commits = (batch.events, batch.commits) if batch.commits else self._ordered(batch)
        rooms = _rooms(events, most_rows)
        cuts = np.array([cut for cut, _, _ in rooms], np.int64)
        shifts = np.cumsum([0, *(size for _, size, _ in rooms)])
        first = self.reserve(2 * commits.end + int(shifts[-1]))
        truncates = {id(event): first + cut + int(shift) for (cut, _, event), shift in zip(rooms, shifts, strict=False)}

        def numbered(event: Event) -> Event:
            if isinstance(event, Truncate):
                return replace(event, sequence=truncates[id(event)])
            if isinstance(event, UnloggedChange) or event.sequence is None:
                return event
            doubled = 2 * event.sequence
            return replace(
                event, sequence=first + doubled + (shifts[cuts.searchsorted(doubled, "right")] if rooms else 0)
            )

        if not len(commits.starts):
            return events, None
        clocks = np.maximum.accumulate(np.maximum(commits.times, self.clock))
        self.clock = int(clocks[-1])
        starts = first + 2 * commits.starts + shifts[cuts.searchsorted(2 * commits.starts)]
        return list(map(numbered, events)), Stamps(commits, starts, clocks)

    def place_caused(self, ordinals: Sequence[int]) -> Numbers:
        """Return the numbers of row images that foreign-key actions caused, given those of their actions."""
        numbers = []
        for ordinal in ordinals:
            self._caused[ordinal] += 2
            numbers.append(ordinal + min(self._caused[ordinal], _CASCADE_ROOM))
        return np.array(numbers, np.int64)

    def end_round(self, checkpoint: SourceCheckpoint) -> SourceCheckpoint:
        """Return the checkpoint with the count and the clock."""
        self._caused.clear()
        return dataclasses.replace(checkpoint, sequence=self.next, clock=self.clock) if self.is_needed else checkpoint

    def _ordered(self, batch: ChangeBatch) -> tuple[list[Event], SourceCommits]:
        """A message of release 0.1.0 orders only each table's own changes, and has only the time of its end."""
        given = (it.sequence for it in batch.events if isinstance(it, RowChanges | Cascade))
        end = max((int(sequence[-1]) + 1 for sequence in given if sequence is not None), default=0)
        following: Counter[str] = Counter()
        events: list[Event] = []
        for event in batch.events:
            events.append(event)
            if isinstance(event, Truncate):
                events[-1] = replace(event, sequence=following[event.table])
            elif isinstance(event, RowChanges):
                sequence = np.arange(end, end + len(event.rows)) if event.sequence is None else event.sequence
                events[-1] = replace(event, sequence=sequence)
                following[event.table] = int(sequence[-1]) + 1
                end = max(end, following[event.table])
        zero = np.zeros(1 if events else 0, np.int64)
        ended_at = round(batch.timestamp * 1e6) if batch.timestamp else self.now()
        return events, SourceCommits(zero, end + len(zero), zero + ended_at, [""], zero, zero, "none")


def _rooms(events: Sequence[Event], most_rows: Callable[[str], int]) -> list[tuple[int, int, Truncate | None]]:
    """Return in order where numbers must be left free, as twice a `sequence`, how many, and for which TRUNCATE."""
    acting = [event.sequence for event in events if isinstance(event, Cascade)]
    after = np.unique(np.concatenate(acting)).tolist() if acting else []
    rooms: list[tuple[int, int, Truncate | None]] = [(2 * sequence + 1, _CASCADE_ROOM, None) for sequence in after]
    added: Counter[str] = Counter()
    for event in events:
        if isinstance(event, RowChanges):
            added[event.table] += len(event.rows)
        elif isinstance(event, Truncate):
            rooms.append((2 * event.sequence, most_rows(event.table) + added[event.table] + 1, event))
    return sorted(rooms, key=lambda room: room[0])
