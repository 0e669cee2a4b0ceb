"""A run: the keys of several data files in one sorted, immutable entry of the cache.

Each item is a key's words and then its row's position, which counts through the run's files. The items are sorted by
their first word, and cut into blocks. The last two blocks hold the fences, which are each block's first word, and a
Bloom filter. Only those two stay in memory. So a key that the run has costs one small read, and most others cost none.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.base.fingerprints import Keys
from tailrace.base.kernels import BYTES, FLAGS, INTS, KEYS, LONG, LONGS, called_with, inlined, lean_kernel
from tailrace.index.budget import Budget
from tailrace.index.cache import sealed
from tailrace.index.cache.sealed import Numbers, Place, SealedFile
from tailrace.index.key_map import NONE, Ids, earlier_twins

Items = NDArray[np.uint64]
Bits = NDArray[np.uint8]
BLOCK_ITEMS = 64
WINDOW_BLOCKS = 8192
"""So many blocks are in memory at a time, in a lookup or a merge."""
FILTER_BYTES = Budget(320 * 2**20)
"""That is enough for 268 million rows. A run that gets no filter is read for every key in its range."""
_FILTER_BITS_PER_KEY = 10
_FILTER_BYTES_PER_READ = 2048
"""Reading one block takes about as long as loading this much of a filter."""
_LINE_WORDS: Final = 8
"""All bits of a key lie in one cache line of the filter."""
_PROBES: Final = 7


class Span(NamedTuple):
    """The positions of one data file's rows."""

    file_id: str
    start: int
    rows: int


def run_size(items: int, width: int, files: int) -> int:
    """Return an upper bound on a run's size."""
    blocks = 2 * (items // BLOCK_ITEMS + 2)
    content = items * 8 * (width + 1) + items * _FILTER_BITS_PER_KEY // 8 + 8 * blocks + 100 * files
    return sealed.sealed_size(content, blocks)


def write_run(place: Place, spans: Sequence[Span], width: int, parts: Iterable[Items]) -> "Run":
    """Write the items, which must be sorted across all parts."""
    count = sum(span.rows for span in spans)
    lines = np.zeros((count * _FILTER_BITS_PER_KEY // (64 * _LINE_WORDS) + 1, _LINE_WORDS), np.uint64)
    fences = []
    highest = 0
    with sealed.writing(place, run_size(count, width, len(spans))) as writer:
        for items in filter(len, parts):
            writer.append(items, np.append(np.arange(0, items.nbytes, BLOCK_ITEMS * items.strides[0]), items.nbytes))
            fences.append(items[::BLOCK_ITEMS, 0].copy())
            highest = int(items[-1, 0])
            _add_to_filter(lines, items)
        writer.append(np.concatenate([*fences, np.array([highest], np.uint64)]))
        writer.append(lines)
        writer.note = json.dumps(spans).encode()
    return Run(place, width)


class Run:
    """Every method may raise CacheMiss."""

    def __init__(self, place: Place, width: int) -> None:
        self.place = place
        self._width = width
        self._file = SealedFile(place)
        self.spans = [Span(*span) for span in json.loads(self._file.note)]
        bounds = np.frombuffer(self._file.block(self._file.block_count - 2), np.uint64)
        self.fences = bounds[:-1]
        self._highest = bounds[-1]
        self._filter: Keys | None = None
        self._misses = 0

    def find(self, keys: Keys, alive: Bits, *, are_distinct: bool) -> tuple[Numbers, bool]:
        """Return a live position for each key, or NONE. A key that is asked for twice gets two different positions.

        With `are_distinct`, also return whether one of the keys has several live rows.
        """
        found = np.full(len(keys), NONE, np.int64)
        has_duplicates = False
        asked = self._candidates(keys)
        asked = asked[np.argsort(keys[asked, 0], kind="stable")]
        words = keys[asked, 0]
        # A key that is a fence may have equals at the end of the block before.
        firsts = np.maximum(self.fences.searchsorted(words, "left") - 1, 0)
        stops = self.fences.searchsorted(words, "right")
        cuts = np.flatnonzero(np.diff(firsts, prepend=-1))[::WINDOW_BLOCKS]
        for start, stop in pairwise([*cuts.tolist(), len(asked)]):
            wanted = keys[asked[start:stop]]
            twins = np.full(len(wanted), NONE, np.int32) if are_distinct else earlier_twins(wanted)
            items = self._items(_covered(firsts[start:stop], stops[start:stop]))
            places = np.empty(len(wanted), np.int64)
            has_duplicates |= _search(items, alive, wanted, twins, places, int(are_distinct))
            has_place = places != NONE
            found[asked[start:stop][has_place]] = items[places[has_place], -1]
        self._misses += len(asked) - int(np.count_nonzero(found != NONE))
        return found, has_duplicates

    def between(self, low: int, high: int | None) -> Items:
        """Return the items whose first word is at least `low`, and below `high` if that is given."""
        first = max(int(self.fences.searchsorted(np.uint64(low))) - 1, 0)
        stop = len(self.fences) if high is None else int(self.fences.searchsorted(np.uint64(high)))
        items = self._items(np.arange(first, stop))
        words = items[:, 0]
        end = len(items) if high is None else words.searchsorted(np.uint64(high))
        return items[words.searchsorted(np.uint64(low)) : end]

    def _candidates(self, keys: Keys) -> Numbers:
        """Return the numbers of the keys that the run may have."""
        may_have = (keys[:, 0] >= self.fences[0]) & (keys[:, 0] <= self._highest)
        if self._filter is None and (count := np.count_nonzero(may_have)):
            size = sum(span.rows for span in self.spans) * _FILTER_BITS_PER_KEY // 8
            # Load the filter only once it could have saved as much as that costs. Runs of serial keys seldom miss.
            if (self._misses + count) * _FILTER_BYTES_PER_READ >= size and FILTER_BYTES.claim(self, size):
                content = self._file.block(self._file.block_count - 1)
                self._filter = np.frombuffer(content, np.uint64).reshape(-1, _LINE_WORDS).copy()
        if self._filter is not None:
            _test_filter(self._filter, keys, may_have)
        return np.flatnonzero(may_have)

    def _items(self, blocks: Numbers) -> Items:
        return np.frombuffer(bytearray().join(self._file.blocks(blocks)), np.uint64).reshape(-1, self._width + 1)


def merge_ranges(runs: Sequence[Run]) -> Iterator[tuple[int, int | None]]:
    """Cut all first words into ranges, in each of which the runs together have about a window of blocks."""
    fences = np.sort(np.concatenate([run.fences for run in runs]))
    cuts: list[int] = np.unique(fences[WINDOW_BLOCKS::WINDOW_BLOCKS]).tolist()
    return zip([0, *cuts], [*cuts, None], strict=True)


def _covered(firsts: Numbers, stops: Numbers) -> Numbers:
    """Return each number that lies in one of the ranges, once. Both bounds must be ascending."""
    starts = np.maximum(firsts, np.append(0, stops[:-1]))
    lengths = stops - starts
    numbers: Numbers = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    return numbers


@inlined
def _filter_place(word: np.uint64, lines: int) -> tuple[int, np.uint64]:
    """Return a key's line in the filter, and a word from which its bits in that line are taken."""
    mixed = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    line = ((mixed >> np.uint64(32)) * np.uint64(lines)) >> np.uint64(32)
    return int(np.int64(line)), mixed * np.uint64(0x9E3779B97F4A7C15)


@called_with(KEYS, KEYS)
@lean_kernel
def _add_to_filter(lines: Keys, items: Items) -> None:
    for number in range(len(items)):
        line, bits = _filter_place(items[number, 0], len(lines))
        for _ in range(_PROBES):
            lines[line, np.int64(bits >> np.uint64(61))] |= np.uint64(1) << (bits >> np.uint64(55) & np.uint64(63))
            bits <<= np.uint64(9)


@called_with(KEYS, KEYS, FLAGS)
@lean_kernel
def _test_filter(lines: Keys, keys: Keys, may_have: NDArray[np.bool_]) -> None:
    for number in range(len(keys)):
        if may_have[number]:
            line, bits = _filter_place(keys[number, 0], len(lines))
            present = np.uint64(1)
            for _ in range(_PROBES):
                present &= lines[line, np.int64(bits >> np.uint64(61))] >> (bits >> np.uint64(55) & np.uint64(63))
                bits <<= np.uint64(9)
            may_have[number] = present != 0


@inlined
def _next_match(items: Items, alive: Bits, at: int, first: np.uint64, last: np.uint64) -> int:
    """Return the place of the first live item with this key from `at` on, or NONE."""
    width = items.shape[1] - 1
    while at < len(items) and items[at, 0] == first:
        position = np.int64(items[at, width])
        if items[at, width - 1] == last and alive[position >> 3] >> (position & 7) & 1:
            return at
        at += 1
    return NONE


@called_with(KEYS, BYTES, KEYS, INTS, LONGS, LONG)
@lean_kernel
def _search(items: Items, alive: Bits, wanted: Keys, twins: Ids, places: Numbers, are_distinct: int) -> bool:
    """Find each key's place among the items. The keys must be sorted by their first word."""
    has_duplicates = False
    low = 0
    for number in range(len(wanted)):
        first = wanted[number, 0]
        last = wanted[number, -1]
        high = len(items)
        while low < high:
            middle = (low + high) >> 1
            if items[middle, 0] < first:
                low = middle + 1
            else:
                high = middle
        if twins[number] == NONE:
            place = _next_match(items, alive, low, first, last)
        else:
            taken = places[twins[number]]
            place = NONE if taken == NONE else _next_match(items, alive, taken + 1, first, last)
        places[number] = place
        if are_distinct and place != NONE:
            has_duplicates |= _next_match(items, alive, place + 1, first, last) != NONE
    return has_duplicates
