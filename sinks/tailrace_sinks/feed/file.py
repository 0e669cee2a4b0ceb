"""JSON Lines files, each written exactly once.

A delivery has three steps. Its files are staged in a hidden folder. Then the journal is replaced by one that holds the
new progress and where each staged file belongs, which is the moment of commit. Last, the files are renamed into place.
Opening the sink finishes the renames that the journal lists, and deletes any other staged file. It looks only at the
hidden folder, so consumers may move or delete finished files at any time.

A publisher that has lost its lease may not know it yet. So opening and delivering both lock the hidden folder, and a
delivery goes ahead only if the journal is still as this publisher left it.
"""

import contextlib
import fcntl
import os
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tailrace.base import formats
from tailrace.base.failpoints import failpoint
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.errors import StorageError
from tailrace.storage.local import LocalStorage, why_not_writable
from tailrace_sinks.feed.batches import RowBatch
from tailrace_sinks.feed.event_format import EventFormat
from tailrace_sinks.feed.sink import EventsRefused, Sink, SinkContext, SinkUnreachable

_JOURNAL = "journal"
_LOCK = "lock"
_RIVAL_REMEDY = "None is needed if this passes. Otherwise end the publisher that is frozen."
_REMEDY = "Check the free space and permissions of the sink's path."


class FileSink(Sink):
    max_events = 1_000_000
    max_bytes = 32 * 2**20

    def __init__(self, path: Path, event_format: EventFormat, context: SinkContext) -> None:
        self._path = path
        self._format = event_format
        self._storage = LocalStorage(path)
        self._hidden_folder = f".tailrace/{context.warehouse_id}-{context.name}"
        self._hidden = self._storage.child(self._hidden_folder)
        with _reporting(), self._locked():
            names = self._hidden.list("")
            self._journal = self._stored_journal()
            journal: dict[str, Any] = {"positions": {}, "moves": {}}
            if self._journal is not None:
                journal = formats.FILE_SINK_JOURNAL.load(self._journal, f"{self._hidden.location}/{_JOURNAL}")
            for name in names:
                if name in journal["moves"]:
                    self._move_into_place(name, journal["moves"][name])
                elif name not in (_JOURNAL, _LOCK):
                    self._hidden.delete(name)
        self._positions = {table: FeedPosition(*position) for table, position in journal["positions"].items()}

    def progress(self) -> Mapping[str, FeedPosition]:
        return self._positions

    def size_of(self, batch: RowBatch) -> int:
        return self._format.size_of(batch)

    def deliver(self, batches: Sequence[RowBatch]) -> None:
        by_table = defaultdict(list)
        for batch in batches:
            by_table[batch.table.id].append(batch)
        with _reporting(), self._locked():
            if self._stored_journal() != self._journal:
                raise SinkUnreachable(f"Another process has written to {self._path}.", _RIVAL_REMEDY)
            targets = [self._target_of(same[0]) for same in by_table.values()]
            moves = dict(zip(map(self._stage, by_table.values()), targets, strict=True))
            failpoint("file-sink-staged")
            self._positions = self._positions | {batch.table.id: batch.end for batch in batches}
            self._journal = formats.FILE_SINK_JOURNAL.dump(positions=self._positions, moves=moves)
            self._hidden.put(_JOURNAL, self._journal)
            failpoint("file-sink-journal")
            for staged, target in moves.items():
                self._move_into_place(staged, target)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        path = self._path / self._hidden_folder / _LOCK
        with contextlib.ExitStack() as held:
            try:
                if not path.exists():
                    self._hidden.put_if_absent(_LOCK, b"")
                fcntl.flock(held.enter_context(path.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SinkUnreachable(f"Another process is writing to {self._path}.", _RIVAL_REMEDY) from None
            except OSError as error:
                raise SinkUnreachable(f"Cannot lock {path}: {error.strerror}.", _REMEDY) from error
            yield

    def _stored_journal(self) -> bytes | None:
        try:
            return self._hidden.get(_JOURNAL)
        except FileNotFoundError:
            return None

    def _target_of(self, first: RowBatch) -> str:
        # The table's folder in the warehouse has a name that is safe, unique, and outlives a rename.
        target = f"{first.table.folder}/{first.version:020}-{first.start.passed:012}.jsonl"
        if os.path.exists(self._path / target):  # noqa: PTH110 - never raises
            raise EventsRefused(
                f"{self._path / target} exists, but this sink has no record of writing it.",
                "Give each sink a path of its own, or move the files of the earlier one away.",
                [first.table.id],
            )
        # Check the folder now. Once the journal names a file, no other delivery can be made until that file is in
        # place.
        if cause := why_not_writable(self._path / first.table.folder):
            raise EventsRefused(cause, "Correct its permissions, or move it away.", [first.table.id])
        return target

    def _stage(self, batches: Sequence[RowBatch]) -> str:
        staged = uuid.uuid4().hex
        self._hidden.put(staged, b"".join(self._format.terminated(batch, "\n") for batch in batches))
        return staged

    def _move_into_place(self, staged: str, target: str) -> None:
        self._storage.move(f"{self._hidden_folder}/{staged}", target)


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise SinkUnreachable(error.cause, _REMEDY) from error
