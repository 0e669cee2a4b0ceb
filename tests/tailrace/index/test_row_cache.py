"""The copies of data files, and the folder that holds them."""

import os
import random
import stat
import struct
import time
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import psutil
import pyarrow as pa
import pytest

from tailrace.base.fingerprints import same_rows
from tailrace.config.warehouse import WarehouseConfig
from tailrace.crypto.keys import Key
from tailrace.index.cache import folder, row_copy
from tailrace.index.cache.sealed import Place, SealedFile
from tailrace.storage.local import LocalStorage
from testbed.caches import damage
from tests.tailrace.index.rig import CANARY, WAREHOUSE_ID, Subject, rows_with, shrink_index

VALUES = {
    pa.bool_(): [True, False],
    pa.int8(): [-128, 0, 127],
    pa.int64(): [-(2**63), 2**63 - 1],
    pa.float32(): [-0.0, 0.0, float("nan")],
    pa.float64(): [-0.0, float("inf"), 0.1],
    pa.decimal128(38, 2): [Decimal("-1.50"), Decimal(10) ** 35],
    pa.date32(): [date.min, date.max],
    pa.timestamp("us", "UTC"): [datetime(2026, 1, 1, tzinfo=UTC)],
    pa.string(): ["", "订", CANARY, "x" * 253, "x" * 254, "x" * 255, "y" * 70_000],
    pa.binary(): [b"", b"\0", b"\xff" * 300],
    pa.list_(pa.string()): [[], [None], ["", "a", None, "b" * 400]],
    pa.list_(pa.bool_()): [[True, None, False]],
    pa.list_(pa.list_(pa.int32())): [[[1], None, [], [None, 2]]],
}


def copy_of(rows, tmp_path, name="copy"):
    cache = folder.CacheFolder(WarehouseConfig(path="w", cache_dir=str(tmp_path)), WAREHOUSE_ID)
    place = Place(cache, cache.of_table("0" * 32) / f"{name}{folder.ROWS}", Key.generate())
    row_copy.write_copy(place, rows)
    return SealedFile(place)


def three_files(tmp_path, **settings):
    subject = Subject(tmp_path, **settings)
    for first in (0, 5000, 10_000):
        subject.commit(range(first, first + 5000))
    return subject


def bytes_in(files):
    return sum(file.stat().st_size for file in files)


def age(files, seconds):
    for file in files:
        os.utime(file, (time.time() - seconds,) * 2)


@pytest.fixture
def files_opened_for(monkeypatch):
    opened = []
    opening = LocalStorage.open
    monkeypatch.setattr(LocalStorage, "open", lambda storage, path: opened.append(path) or opening(storage, path))

    def count(subject, *ids, columns=None):
        subject.index()
        opened.clear()
        assert subject.take(ids, columns) == rows_with(ids).select(columns or ["id", "note", "odd"])
        return len(opened)

    return count


@pytest.mark.parametrize("seed", range(20))
def test_any_rows_come_back_bit_for_bit(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(row_copy, "_ROWS_BYTES", 8 * row_copy._BLOCK_BYTES)
    pick = random.Random(seed)
    fetched = []
    expected = []
    kinds = pick.sample(list(VALUES), pick.randint(1, len(VALUES)))
    for count in (pick.randint(1, 200), 1):
        columns = [pa.array(pick.choices([None, *VALUES[kind]], k=count + 3), kind) for kind in kinds]
        rows = pa.table(columns, names=list(map(str, kinds)))
        rows = pa.concat_tables([rows[3 : 3 + count // 2], rows[3 + count // 2 :]])
        numbers = np.sort(pick.choices(range(count), k=pick.randint(1, count)))
        fetched.append(row_copy.fetch(copy_of(rows, tmp_path, count), numbers))
        expected.append(rows.take(numbers))
    found = row_copy.unpacked(fetched, rows.schema)
    found.validate(full=True)
    assert found.schema == rows.schema
    assert same_rows(found, pa.concat_tables(expected)).all()


def test_a_few_rows_come_from_the_copies_and_many_from_a_local_file(tmp_path, files_opened_for):
    subject = three_files(tmp_path)
    subject.restart()
    assert files_opened_for(subject, 14_999, 9999, 3, 5001, 0) == 0
    assert files_opened_for(subject, 9000, 6000, columns=["note"]) == 0
    assert files_opened_for(subject, 14_000, *range(5000, 9000), 2) == 1


@pytest.mark.parametrize(("changed", "copies"), [(10, 2), (5000, 0)])
def test_a_commit_of_many_changes_on_a_local_disk_makes_no_copies(changed, copies, tmp_path):
    subject = three_files(tmp_path)
    for file in subject.entries(folder.ROWS):
        file.unlink()
    index = subject.index()
    ids = subject.find([7])
    index.expect_old_rows(changed, are_logged=False)
    assert index.take(ids) == rows_with([7])
    subject.commit([-1])
    assert len(subject.entries(folder.ROWS)) == copies


@pytest.mark.parametrize("spoil", damage.DAMAGES)
def test_a_spoilt_copy_is_made_again_from_its_file(spoil, tmp_path, files_opened_for):
    subject = three_files(tmp_path)
    ids = range(0, 15_000, 20)  # A row of nearly every block.
    assert files_opened_for(subject, *ids) == 0
    first, second, _ = subject.entries(folder.ROWS)
    spoil(first, second, random.Random(1))
    assert files_opened_for(subject, *ids) == (2 if spoil is damage.swap_files else 1)
    assert files_opened_for(subject, *ids) == 0


def test_it_stays_within_its_size_and_only_idle_copies_make_room(tmp_path, files_opened_for, caplog):
    subject = three_files(tmp_path, row_cache_size="450kB")
    assert [files_opened_for(subject, id_) for id_ in (0, 5000, 10_000, 10_000)] == [0, 0, 1, 1]
    assert ["row_cache_size" in record.message for record in caplog.records] == [True]
    age(subject.entries(), 7200)
    subject.restart()
    assert [files_opened_for(subject, id_) for id_ in (0, 10_000, 10_000, 0, 5000)] == [0, 1, 0, 0, 1]
    assert bytes_in(subject.entries(folder.ROWS)) <= 450_000


@pytest.mark.parametrize("size", [0, 200_000])
def test_a_lowered_size_takes_effect(size, tmp_path, files_opened_for, caplog):
    subject = three_files(tmp_path)
    config = WarehouseConfig(path="w", cache_dir=str(subject.cache), row_cache_size=size)
    subject.restart(folder.CacheFolder(config, WAREHOUSE_ID))
    subject.commit([-1])
    assert files_opened_for(subject, 0, 5000, 10_000) == (2 if size else 3)
    assert bytes_in(subject.entries(folder.ROWS)) <= size
    assert bool(caplog.records) == bool(size)


def test_half_of_the_disk_stays_free(tmp_path, monkeypatch):
    def usage(_):
        return type("Usage", (), {"free": 700_000 - bytes_in(damage.files_in(tmp_path / "cache"))})

    monkeypatch.setattr(folder.shutil, "disk_usage", usage)
    assert 200_000 < bytes_in(three_files(tmp_path).entries()) <= 350_000


@pytest.mark.parametrize("encrypted", [True, False])
def test_nothing_is_in_clear_or_open_to_others_or_held_open(encrypted, tmp_path, monkeypatch):
    shrink_index(monkeypatch)
    descriptors = psutil.Process().num_fds()
    subject = Subject(tmp_path, encrypted=encrypted)
    first = 0x1122334455667700
    for ids in (range(first, first + 200), range(first + 200, first + 202)):
        subject.commit(ids)
        subject.take(ids[:1])
    assert {file.suffix for file in subject.entries()} == {folder.ROWS, folder.KEYS, folder.RUN}
    clear = [CANARY.encode(), struct.pack("<q", first)[1:], struct.pack(">q", first)[:-1], str(first).encode()[:-3]]
    for name, content in damage.contents(subject.cache).items():
        assert not any(text in content or text in bytes(name) for text in clear)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [subject.cache, *subject.cache.rglob("*")]} == {0o600, 0o700}
    assert psutil.Process().num_fds() <= descriptors


def test_entries_go_with_their_files_and_a_crash_leaves_none_for_long(tmp_path):
    subject = three_files(tmp_path)
    damage.leave_draft(subject.entries()[0], None, None)
    (subject.table.observer.path / "unknown").touch()
    subject.compact()
    assert sorted(file.suffix for file in subject.entries()) == [folder.KEYS, folder.ROWS]


def test_the_cache_of_a_warehouse_goes_after_a_month_without_use_and_other_files_never(tmp_path):
    kept = [tmp_path / "cache" / name / "secret" for name in ("b" * 32, "notes")]
    abandoned = tmp_path / "cache" / ("c" * 32) / "secret"
    for file in (*kept, abandoned):
        file.parent.mkdir(parents=True)
        file.touch()
    age([kept[1], abandoned], 31 * 86400)
    Subject(tmp_path).commit([1])
    assert [file.exists() for file in (*kept, abandoned)] == [True, True, False]


def test_copying_many_small_values_takes_few_bytes_for_each(tmp_path):
    rows = pa.table({str(number): np.ones(20_000, np.bool_) for number in range(100)})
    copy_of(rows[:1], tmp_path)
    tracemalloc.start()
    try:
        copy_of(rows, tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 10 * 100 * 20_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("home", "expected"), [("/x", "/x/tailrace"), ("", "/h/.cache/tailrace"), ("x", "/h/.cache/tailrace")]
)
def test_the_default_folder_follows_xdg(home, expected, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", home)
    monkeypatch.setenv("HOME", "/h")
    assert str(WarehouseConfig(path="w").cache_dir) == expected
