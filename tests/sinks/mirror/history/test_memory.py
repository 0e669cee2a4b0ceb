"""A history takes little memory for each row of a large transaction or table."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from tailrace.delta.log.actions import DataFile
from tailrace.warehouse.history import replay
from tailrace_sinks.mirror.merge.row_buffer import BufferedImages, RowBuffer

PARTS = 40
PART_ROWS = 5000
ROWS = PARTS * PART_ROWS


@pytest.fixture
def bytes_per_row():
    """It gives what Python and numpy hold now, and the most that they have held."""
    tracemalloc.start()
    yield lambda: [size / ROWS for size in tracemalloc.get_traced_memory()]
    tracemalloc.stop()


@pytest.fixture
def buffer():
    buffer = RowBuffer(pa.schema({"id": pa.int64()}), ("id",))
    buffer.append(images(0))
    buffer.spill()  # This loads what spilling needs.
    yield buffer
    buffer.close()


def images(part):
    numbers = np.arange(part * PART_ROWS, (part + 1) * PART_ROWS)
    return BufferedImages(pa.record_batch({"id": numbers}), np.zeros(PART_ROWS, np.uint8), {}, 2 * numbers)


def test_the_order_of_spilled_changes_is_spilled_with_them(buffer, bytes_per_row):
    for part in range(1, PARTS):
        buffer.append(images(part))
    buffer.spill()
    held, _ = bytes_per_row()
    assert held < 6
    assert np.array_equal(buffer.sequence(), 2 * np.arange(ROWS))


def test_comparing_a_history_with_its_table_sorts_only_some_rows_at_a_time(monkeypatch, bytes_per_row):
    monkeypatch.setattr(replay, "_BATCH_ROWS", ROWS // 5)
    tally = replay.Tally(is_keyed=False)
    for adds in (False, True):
        for part in range(PARTS):
            keys = np.random.default_rng(part).integers(2**64, size=(PART_ROWS, 2), dtype=np.uint64)
            if adds and part == 3:
                keys[7] = 0
            tally.begin_file(DataFile(f"{adds} {part}", {}, 0))
            tally.add(np.arange(PART_ROWS), keys, np.full(PART_ROWS, adds))
    for adds in (False, True):
        assert [(file.path, rows.tolist()) for file, rows in tally.left(adding=adds)] == [(f"{adds} 3", [7])]
    _, most = bytes_per_row()
    assert most < 70
