"""A commit's changed rows with their old and new images side by side: deletes, then updates, then inserts.

Event ids and stored progress count along this order, so it depends on nothing but the order of rows in the commit.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.base.json_rows import json_rows
from tailrace.delta.cdf.backfills import backfilled_rows, is_backfill
from tailrace.delta.cdf.cursor import Step
from tailrace.delta.cdf.feed import changes_of
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.stored_schemas import has_schema_on_read
from tailrace.delta.schema.types import CHANGE_TYPE, ERASED, UPDATE_NUMBER
from tailrace.errors import DamagedData
from tailrace.stream.source_metadata import SourceMetadata

_PRE = "update_preimage"
_POST = "update_postimage"
CHUNK_BYTES = 8 * 2**20
KEPT_BYTES = 32 * 2**20
"""Change files that take more memory than this are read again for each kind of change."""

RowNumbers = NDArray[np.int64]


@dataclass(frozen=True)
class Images:
    """Some changed rows, before and after the change. Inserts have no `before`, and deletes no `after`."""

    before: pa.Table | None
    after: pa.Table | None
    key: tuple[str, ...]

    @property
    def latest(self) -> pa.Table:
        return self.before if self.after is None else self.after

    def __len__(self) -> int:
        return len(self.latest)

    def slice(self, start: int, length: int) -> "Images":
        before, after = (None if rows is None else rows.slice(start, length) for rows in (self.before, self.after))
        return Images(before, after, self.key)


def images_of(step: Step) -> Iterator[Images]:
    if step.commit.bodies("cdc"):
        return _ChangeFiles(step).images()
    if is_backfill(step.commit):
        key = key_of(step.after.snapshot.metadata)
        return (Images(before, after, key) for before, after in backfilled_rows(step.commit, step.after))
    return _added_and_removed(step)


def snapshot_images(step: Step, passed: int) -> Iterator[Images]:
    """The version's rows after the first `passed`, as inserts."""
    key = key_of(step.after.snapshot.metadata)
    return (Images(None, rows, key) for rows in step.snapshot_rows(passed))


def key_of(metadata: Metadata) -> tuple[str, ...]:
    source = SourceMetadata.of(metadata)
    return source.key if source else ()


def _added_and_removed(step: Step) -> Iterator[Images]:
    for rows in changes_of(step.commit, step.after, step.before):
        if len(rows) and rows[CHANGE_TYPE][0].as_py() == "delete":
            yield Images(rows.drop_columns(CHANGE_TYPE), None, key_of(step.before.snapshot.metadata))
        elif len(rows):
            yield Images(None, rows.drop_columns(CHANGE_TYPE), key_of(step.after.snapshot.metadata))


class _ChangeFiles:
    """Sorts the rows of a commit's change files by kind, and pairs each update's old image with its new one.

    Delta stores the two images as separate rows, perhaps in different files, and mixes them with inserts and deletes.
    A commit may not fit in memory, so its files are read in chunks, in up to three passes: for deletes, for updates
    and for inserts. The first pass notes which kinds occur, and keeps a small commit in memory for the other two.

    Images are paired by the table's key, or by the update number that a managed table stores. With neither, the n-th
    old image belongs to the n-th new one.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._key = key_of(step.after.snapshot.metadata)
        # Change files have the new schema. Old images keep their old columns only if the new schema still has all of
        # them.
        earlier = step.before if all(column in step.after.schema for column in step.before.schema) else step.after
        self._old_columns = earlier.schema.names
        self._old_key = key_of(earlier.snapshot.metadata)
        # A managed table has no key, so its images are paired by the update number that it stores with them.
        self._numbers = [UPDATE_NUMBER] if has_schema_on_read(step.after.snapshot.metadata) and not self._key else []
        self._columns = step.after.schema.names
        self._pairing_columns = self._key or self._numbers
        self._kinds: set[str] = set()
        self._kept: list[pa.Table] | None = None

    def images(self) -> Iterator[Images]:
        # With no column to pair by, an update may have moved its row to another partition's file. So in a partitioned
        # table it becomes a delete and an insert.
        can_pair = self._pairing_columns or not self._step.after.snapshot.metadata.partition_columns
        leaving, arriving = (["delete"], ["insert"]) if can_pair else (["delete", _PRE], ["insert", _POST])
        yield from map(self._deleted, _of_kinds(self._first_pass(), leaving))
        if can_pair:
            yield from self._updates()
        yield from map(self._inserted, self._read_again(arriving))

    def _first_pass(self) -> Iterator[pa.Table]:
        kept: list[pa.Table] = []
        size = 0
        for rows in self._chunks():
            self._kinds.update(pc.unique(rows[CHANGE_TYPE]).to_pylist())
            if not self._kinds <= {"insert", "delete", _PRE, _POST}:
                raise DamagedData(f"A change file of version {self._step.commit.version} has an unknown {CHANGE_TYPE}.")
            size += rows.nbytes
            kept = [*kept, rows] if size <= KEPT_BYTES else []
            yield rows
        self._kept = kept if size <= KEPT_BYTES else None

    def _read_again(self, kinds: Sequence[str]) -> Iterator[pa.Table]:
        if self._kinds.intersection(kinds):
            yield from _of_kinds(self._chunks() if self._kept is None else self._kept, kinds)

    def _chunks(self) -> Iterator[pa.Table]:
        """Yield the rows of the change files in chunks.

        Small files are joined, as a commit may have one per partition.
        """
        gathered = []
        size = 0
        for rows in changes_of(self._step.commit, self._step.after, extra=self._numbers):
            gathered.append(rows)
            size += rows.nbytes
            if size >= CHUNK_BYTES:
                yield pa.concat_tables(gathered)
                gathered = []
                size = 0
        if gathered:
            yield pa.concat_tables(gathered)

    def _updates(self) -> Iterator[Images]:
        """Yield the updates. An image whose partner has not been read yet is carried into the next chunk.

        The writer flushes both images of a row together, so only a bounded number are ever carried.
        """
        waiting = None
        for rows in self._read_again([_PRE, _POST]):
            rows = rows if waiting is None else pa.concat_tables([waiting, rows])
            pre, post = self._pairs(rows)
            if len(pre):
                after = rows.select(self._columns).take(post)
                yield Images(rows.select(self._old_columns).take(pre), after, self._key)
            single = np.ones(len(rows), np.bool_)
            single[pre] = False
            single[post] = False
            waiting = rows.filter(single)
        if waiting is not None:
            # An update that changes the key is a delete and an insert, as in Debezium.
            yield from map(self._deleted, _of_kinds([waiting], [_PRE]))
            yield from map(self._inserted, _of_kinds([waiting], [_POST]))

    def _pairs(self, rows: pa.Table) -> tuple[RowNumbers, RowNumbers]:
        """Return the row numbers of the old and the new image of each pair.

        Pairs are ordered by whichever image comes later, so that the order does not depend on where the chunks end.
        """
        is_pre = np.asarray(pc.equal(rows[CHANGE_TYPE], _PRE))
        pre = np.flatnonzero(is_pre)
        post = np.flatnonzero(~is_pre)
        if self._pairing_columns:
            # An erased row has a mark in place of its key.
            has_marks = self._key and ERASED in self._columns and rows[ERASED].null_count < len(rows)
            keys = json_rows(rows.select([*self._pairing_columns, *([ERASED] if has_marks else [])]))
            partners = pc.index_in(keys.take(post), keys.take(pre))
            pre = pre[partners.drop_null().to_numpy()]
            post = post[np.asarray(partners.is_valid())]
        else:
            pre = pre[: len(post)]
        post = post[: len(pre)]
        order = np.argsort(np.maximum(pre, post), kind="stable")
        return pre[order], post[order]

    def _deleted(self, rows: pa.Table) -> Images:
        return Images(rows.select(self._old_columns), None, self._old_key)

    def _inserted(self, rows: pa.Table) -> Images:
        return Images(None, rows.select(self._columns), self._key)


def _of_kinds(chunks: Iterable[pa.Table], kinds: Sequence[str]) -> Iterator[pa.Table]:
    for rows in chunks:
        if len(chosen := rows.filter(pc.is_in(rows[CHANGE_TYPE], pa.array(kinds)))):
            yield chosen
