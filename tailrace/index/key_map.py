"""A hash table over a growing list of keys, in which equal keys form a chain from the latest back to the first."""

from collections.abc import Iterable
from typing import Final

import numpy as np
from numpy.typing import NDArray

from tailrace.base.fingerprints import Keys
from tailrace.base.intrinsics import prefetch
from tailrace.base.kernels import FLAGS, INTS, KEYS, LONG, called_with, inlined, lean_kernel
from tailrace.errors import UnsupportedTable

Ids = NDArray[np.int32]
"""Positions in the list of keys."""
NONE: Final = -1
MAX_KEYS = 2**30
_HIGHEST_LOAD = 0.7
_STEP: Final = 17
"""The distance to the next slot to try. It skips a run of sixteen serial keys, and is odd, to reach every slot."""
_AHEAD: Final = 12


class KeyMap:
    """Maps keys to ids, where an id is a key's position in the order of appending.

    It uses open addressing over three NumPy arrays, as a Python dict would take many times the memory. `_keys` has each
    id's key, of one or two machine words. `_slots` is the hash table, and holds only the latest id of each key.
    `_earlier` links each id to the one before it with the same key.

    Nothing is ever deleted from a slot. A lookup walks a key's chain until it meets an id that the caller says is
    alive, and `keep_only` builds the table again without the dead files. The kernels prefetch the slots of the keys
    some way ahead, because in a large table nearly every lookup is a cache miss.
    """

    def __init__(self, width: int) -> None:
        self.count = 0
        self._keys: Keys = np.empty((0, width), np.uint64)
        self._earlier: Ids = np.empty(0, np.int32)
        self._slots: Ids = np.empty(0, np.int32)
        self.reserve(1)

    def append(self, keys: Keys) -> Ids:
        """Give the keys the next ids, and return for each the id of the same key before it, or NONE."""
        start = self.count
        stop = self.count + len(keys)
        self.reserve(stop)
        self._keys[start:stop] = keys
        _link(self._slots, self._keys, self._earlier, start, stop)
        self.count = stop
        return self._earlier[start:stop].copy()

    def find(self, keys: Keys, alive: NDArray[np.bool_], *, are_distinct: bool = False) -> Ids:
        """Return each key's latest live id, or NONE. A key that is asked for twice gets two different ids."""
        twins = np.full(len(keys), NONE, np.int32) if are_distinct else earlier_twins(keys)
        found = np.empty(len(keys), np.int32)
        _find(self._slots, self._keys, self._earlier, alive, keys, twins, found)
        return found

    def latest(self, keys: Keys) -> Ids:
        """The latest id of each key, or NONE."""
        return self.find(keys, np.ones(self.count, np.bool_), are_distinct=True)

    def keep_only(self, spans: Iterable[range]) -> None:
        """Drop all ids outside these ascending spans, and number the rest from 0 again."""
        self.count = 0
        for span in spans:
            self._keys[self.count : self.count + len(span)] = self._keys[span.start : span.stop]
            self.count += len(span)
        self._keys.resize((self.count, self._keys.shape[1]), refcheck=False)
        self._earlier.resize(self.count, refcheck=False)
        self._slots = np.empty(0, np.int32)
        self.reserve(self.count + 1)

    def reserve(self, count: int) -> None:
        if count > MAX_KEYS:
            raise UnsupportedTable(
                f"At most {MAX_KEYS:,} keys of a table can be held in memory.",
                "Raise index_cache_size, and give cache_dir a disk with room for the table's key index.",
            )
        if count > len(self._keys):
            # In place, so that growing never needs room for two copies.
            capacity = max(count, len(self._keys) * 9 // 8)
            self._keys.resize((capacity, self._keys.shape[1]), refcheck=False)
            self._earlier.resize(capacity, refcheck=False)
        if count > len(self._slots) * _HIGHEST_LOAD:
            del self._slots
            self._slots = np.full(1 << int(count / _HIGHEST_LOAD).bit_length(), NONE, np.int32)
            _link(self._slots, self._keys, self._earlier, 0, self.count)


def earlier_twins(keys: Keys) -> Ids:
    """For each key, the place of the same key before it, or NONE."""
    slots = np.full(1 << int(len(keys) / _HIGHEST_LOAD + 1).bit_length(), NONE, np.int32)
    earlier = np.empty(len(keys), np.int32)
    _link(slots, keys, earlier, 0, len(keys))
    return earlier


@inlined
def _first_slot(first: np.uint64, mask: int) -> int:
    # Sixteen consecutive integers get consecutive slots, which saves most cache misses for serial keys.
    block = first >> np.uint64(4)
    mixed = (block ^ (block >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return int(np.int64((mixed >> np.uint64(32)) + (first & np.uint64(15))) & mask)


@lean_kernel
def _look_ahead(slots: Ids, keys: Keys, wanted: Keys, number: int, stop: int) -> None:
    """A lookup would wait for memory twice: for its slot, and for the key that the slot names."""
    if number + 2 * _AHEAD < stop:
        mask = len(slots) - 1
        far = _first_slot(wanted[number + 2 * _AHEAD, 0], mask)
        near = _first_slot(wanted[number + _AHEAD, 0], mask)
        for step in (0, _STEP):
            prefetch(slots, far + step)
            prefetch(keys, slots[(near + step) & mask])


@inlined
def _slot_of(slots: Ids, keys: Keys, first: np.uint64, last: np.uint64) -> int:
    """The slot of the key with these words, or the free one where it would go."""
    mask = len(slots) - 1
    last_word = keys.shape[1] - 1
    slot = _first_slot(first, mask)
    while slots[slot] != NONE and (keys[slots[slot], 0] != first or keys[slots[slot], last_word] != last):
        slot = (slot + _STEP) & mask
    return int(slot)


@called_with(INTS, KEYS, INTS, LONG, LONG)
@lean_kernel
def _link(slots: Ids, keys: Keys, earlier: Ids, start: int, stop: int) -> None:
    for id_ in range(start, stop):
        _look_ahead(slots, keys, keys, id_, stop)
        slot = _slot_of(slots, keys, keys[id_, 0], keys[id_, -1])
        earlier[id_] = slots[slot]
        slots[slot] = id_


@called_with(INTS, KEYS, INTS, FLAGS, KEYS, INTS, INTS)
@lean_kernel
def _find(slots: Ids, keys: Keys, earlier: Ids, alive: NDArray[np.bool_], wanted: Keys, twins: Ids, found: Ids) -> None:
    for number in range(len(wanted)):
        _look_ahead(slots, keys, wanted, number, len(wanted))
        if twins[number] == NONE:
            id_ = slots[_slot_of(slots, keys, wanted[number, 0], wanted[number, -1])]
        else:
            taken = found[twins[number]]
            id_ = taken if taken == NONE else earlier[taken]
        while id_ != NONE and not alive[id_]:
            id_ = earlier[id_]
        found[number] = id_
