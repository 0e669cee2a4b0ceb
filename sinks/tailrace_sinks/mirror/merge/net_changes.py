"""Reducing buffered row images to one change for each row of the table.

Each image is first linked to the previous image with the same key, which gives every key a chain. The chain's first
image says whether the row existed before, and its last says whether it remains and with which values. An update that
changes a key ends one chain with its old image, and adds its new image to another.

The log may leave a value out of an update because it did not change. That value comes from the nearest earlier image of
the row that has it, or else from the stored row. In a table without a key, equal images are only counted: one that
arrives and one that goes cancel each other.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.base.fingerprints import Keys, same_rows
from tailrace.base.kernels import BYTES, FLAGS, INTS, called_with, inlined, kernel
from tailrace.index.key_map import NONE, Ids, earlier_twins
from tailrace.stream.messages import INSERT, UPDATE, UPDATE_BEFORE
from tailrace_sinks.mirror.merge.row_buffer import RowBuffer

Mask = NDArray[np.bool_]
Operations = NDArray[np.uint8]


class ReplicaDiverged(Exception):
    """The log and the table contradict each other, which only a re-read can settle."""


class DuplicateKey(ReplicaDiverged):
    def __init__(self) -> None:
        super().__init__("two rows have the same key")


class AdjustedKey(ReplicaDiverged):
    """A key was adjusted to fit its type, and may now equal another row's key. An upsert cannot tell the two apart."""

    def __init__(self) -> None:
        super().__init__("some of its keys do not fit their type, so that two may have become one")


@dataclass(frozen=True)
class NetChanges:
    """One entry for each row that was touched. `first` and `last` are ids in the buffer."""

    first: Ids
    """The row's first image. If the row `existed`, this is the first change to the stored row."""
    last: Ids
    existed: Mask
    remains: Mask
    value_sources: dict[str, Ids] = field(default_factory=dict)
    """Where each left-out value comes from, by column and then by the image's id in the buffer.

    An entry is the id of the image that has the value. A negative entry, ~id, means that the value is in the stored row
    with the key of image `id`.
    """


def reduce(buffer: RowBuffer) -> NetChanges:
    operations = buffer.operations()
    earlier = earlier_images(buffer)
    if not buffer.key:
        last = _ids_of(_uncancelled(operations, earlier))
        remains = _is_new_image(operations[last])
        return NetChanges(last, last, ~remains, remains)
    sources = _by_column(buffer.unchanged(), lambda mask: _value_sources(operations, earlier, mask))
    first, last, existed, has_duplicate = _histories(operations, earlier)
    if has_duplicate:
        raise DuplicateKey
    return NetChanges(first, last, existed, _is_new_image(operations[last]), sources)


def reduce_upserts(buffer: RowBuffer, is_stored: Callable[[Keys], Mask], replaced: Mask | None = None) -> NetChanges:
    """Like `reduce`, for a log that may repeat itself or lack its start. `is_stored` says which keys the table has.

    A left-out value stays NULL if no earlier image and no stored row has it. `replaced` marks the images in a part
    that the buffer replaces, whose stored rows are out of date.
    """
    operations = buffer.operations()
    earlier = earlier_images(buffer)
    unchanged = buffer.unchanged()
    stored = np.zeros(buffer.count, np.bool_)
    for ids, keys in buffer.key_groups() if unchanged and not buffer.replaces_table else ():
        stored[ids] = is_stored(keys)
    if replaced is not None:
        stored &= ~replaced
    sources = _by_column(unchanged, lambda mask: _upsert_sources(operations, earlier, mask, stored))
    first, last, _, _ = _histories(operations, earlier)
    return NetChanges(first, last, np.ones(len(last), np.bool_), _is_new_image(operations[last]), sources)


def partial_key_changes(
    rows: pa.RecordBatch, operations: Operations, unchanged: Mapping[str, Mask], key: Sequence[str]
) -> Mask:
    """Mark the updates that both change a row's key and leave out some of its values."""
    moves = np.zeros(len(rows), np.bool_)
    if unchanged:
        is_partial = np.logical_or.reduce(list(unchanged.values()))
        after = np.flatnonzero(is_partial[1:] & (operations[:-1] == UPDATE_BEFORE)) + 1
        keys = pa.table(rows.select(key))
        moves[after] = ~same_rows(keys.take(after - 1), keys.take(after))
    return moves


def _is_new_image(operations: Operations) -> Mask:
    return np.asarray((operations == INSERT) | (operations == UPDATE))


def earlier_images(buffer: RowBuffer) -> Ids:
    """For each image, the one before it with the same key, or NONE."""
    earlier = np.empty(buffer.count, np.int32)
    for ids, keys in buffer.key_groups():
        twins = earlier_twins(keys)
        earlier[ids] = np.where(twins == NONE, twins, ids[twins])
    return earlier


def _by_column(masks: Mapping[str, Mask], sources_of: Callable[[Mask], Ids]) -> dict[str, Ids]:
    distinct = {id(mask): mask for mask in masks.values()}
    sources = {identity: sources_of(mask) for identity, mask in distinct.items()}
    return {column: sources[id(mask)] for column, mask in masks.items()}


@called_with(FLAGS)
@kernel
def _ids_of(mask: Mask) -> Ids:
    """Return the indexes of the set flags as 32-bit ids, without the 64-bit copy that numpy would make."""
    ids = np.empty(np.count_nonzero(mask), np.int32)
    count = 0
    for row in range(len(mask)):
        if mask[row]:
            ids[count] = row
            count = count + 1
    return ids


@called_with(BYTES, INTS)
@kernel
def _histories(operations: Operations, earlier: Ids) -> tuple[Ids, Ids, Mask, bool]:
    """Return each key's first image, its last image and whether it existed, and whether any key was used twice at once.

    This overwrites `earlier`, whose entries then name the first image of each key.
    """
    is_last = np.ones(len(earlier), np.bool_)
    has_duplicate = False
    for row in range(len(earlier)):
        previous = earlier[row]
        earlier[row] = row
        if previous != NONE:
            earlier[row] = earlier[previous]
            is_last[previous] = False
            has_duplicate |= _arrives(operations, row) and operations[previous] in (INSERT, UPDATE)
    last = _ids_of(is_last)
    first = np.empty_like(last)
    existed = np.empty(len(last), np.bool_)
    for number in range(len(last)):
        first[number] = earlier[last[number]]
        existed[number] = not _arrives(operations, first[number])
    return first, last, existed, has_duplicate


@inlined
def _arrives(operations: Operations, row: int) -> bool:
    """Whether the image puts a row under its key. An update after an old image does, as that may have another key."""
    return bool(
        operations[row] == INSERT or (operations[row] == UPDATE and row > 0 and operations[row - 1] == UPDATE_BEFORE)
    )


@called_with(BYTES, INTS, FLAGS)
@kernel
def _value_sources(operations: Operations, earlier: Ids, unchanged: Mask) -> Ids:
    sources = np.empty(len(earlier), np.int32)
    for row in range(len(earlier)):
        sources[row] = row
        if unchanged[row]:
            old_key = row - 1 if row > 0 and operations[row - 1] == UPDATE_BEFORE else row
            sources[row] = ~old_key if earlier[old_key] == NONE else sources[earlier[old_key]]
    return sources


@called_with(BYTES, INTS, FLAGS, FLAGS)
@kernel
def _upsert_sources(operations: Operations, earlier: Ids, unchanged: Mask, is_stored: Mask) -> Ids:
    sources = np.empty(len(earlier), np.int32)
    for row in range(len(earlier)):
        sources[row] = row
        if unchanged[row]:
            # If the row's new key is already in use, the log is repeating this change of key. The value is then taken
            # from the row under the new key.
            lives = is_stored[row] if earlier[row] == NONE else operations[earlier[row]] in (INSERT, UPDATE)
            donor = row - 1 if row > 0 and operations[row - 1] == UPDATE_BEFORE and not lives else row
            if earlier[donor] == NONE:
                sources[row] = ~donor if is_stored[donor] else row
            elif operations[earlier[donor]] in (INSERT, UPDATE):
                source = sources[earlier[donor]]
                is_unknown = source >= 0 and unchanged[source] and operations[source] == UPDATE
                sources[row] = row if is_unknown else source  # An insert has a value of its own to fall back on.
    return sources


@called_with(BYTES, INTS)
@kernel
def _uncancelled(operations: Operations, earlier: Ids) -> Mask:
    """In a table without a key, cancel each added image against an equal removed one. Mark the images left over."""
    left = np.empty(len(earlier), np.bool_)
    # Equal images that are left over form a stack: `top` is its top after each row, `below` links it.
    top = np.empty(len(earlier), np.int32)
    below = np.empty(len(earlier), np.int32)
    for row in range(len(earlier)):
        other = NONE if earlier[row] == NONE else top[earlier[row]]
        comes = operations[row] == INSERT or operations[row] == UPDATE
        if other != NONE and comes != (operations[other] == INSERT or operations[other] == UPDATE):
            left[row] = False
            left[other] = False
            top[row] = below[other]
        else:
            left[row] = True
            top[row] = row
            below[row] = other
    return left
