"""The key index against a dict, whatever happens to its cache."""

import copy
import errno
import random
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tailrace.base import fingerprints
from tailrace.base.fingerprints import keys_of
from tailrace.delta.files.reader import Reader
from tailrace.index.budget import Budget
from tailrace.index.cache import folder, run, sealed
from tailrace.index.key_map import NONE
from testbed.caches import damage
from tests.tailrace.index.rig import Subject, rows_with, shrink_index

KEYS = [("id",), ("note",), ("odd", "id"), ()]
IDS = [-(2**63), -1, 2**63 - 1, *range(150), *(number << 40 for number in range(1, 20))]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    shrink_index(monkeypatch)


@pytest.fixture
def files_read(monkeypatch):
    paths = []
    read = Reader._read
    monkeypatch.setattr(Reader, "_read", lambda self, file, *rest: paths.append(file.path) or read(self, file, *rest))
    return paths


def assert_finds_all(subject, asked, snapshot=None):
    """Each key gets a row of its own that has that key, for as long as the table has one."""
    places = subject.places(snapshot)
    index = subject.index(snapshot)
    found = index.find(keys_of(rows_with(asked), subject.key))
    present = found[found != NONE]
    expected = [id_ for id_, row in zip(asked, found, strict=True) if row != NONE]
    assert Counter(expected) == Counter(asked) & Counter(places.values())
    assert len(set(present)) == len(present)
    at = [(file.path, number) for file, numbers in index.places(present) for number in numbers]
    assert [places[place] for place in at] == [expected[number] for number in np.argsort(present)]
    others = {(file.path, number) for file, numbers in index.places(index.all_except(present)) for number in numbers}
    assert others == places.keys() - set(at)
    assert not expected or index.take(present) == rows_with(expected)
    if subject.key:
        distinct = list(dict.fromkeys(asked))
        found = index.find(keys_of(rows_with(distinct), subject.key), are_distinct=True)
        assert (found != NONE).tolist() == [id_ in places.values() for id_ in distinct]
        assert not index.has_duplicates


def change(subject, draw):
    live = list(subject.places().values())
    deleted = draw.sample(live, min(len(live), draw.choice([0, 3, 20])))
    if subject.key:
        free = sorted(set(IDS) - set(live) | set(deleted))
        inserted = draw.sample(free, min(len(free), draw.choice([1, 8, 25])))
    else:
        inserted = draw.choices(IDS[: draw.choice([2, 40])], k=draw.choice([1, 8, 25]))
    subject.commit(inserted, deleted)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sample(0, 1)
def test_it_agrees_with_a_dict_whatever_happens_to_the_cache(seed, tmp_path, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(run, "FILTER_BYTES", Budget(0 if seed % 3 == 2 else 2**20))
    subject = Subject(tmp_path, KEYS[seed % 4], partitions=["odd"] * (seed % 5 == 1), encrypted=seed % 7 != 3)
    neighbour = Subject(tmp_path, subject.key, number=1)
    neighbour.commit(range(60))
    neighbour.index()
    versions = []
    saved = [{}]
    most_runs = 0
    for _ in range(30):
        change(subject, draw)
        versions.append(subject.snapshot)
        if draw.random() < 0.2:
            subject.compact(lambda files: files[draw.randrange(len(files)) :])
        subject.index()
        most_runs = max(most_runs, len(subject.entries(folder.RUN)))
        saved.append(damage.contents(subject.cache))
        roll = draw.random()
        if roll < 0.3:
            damage.damage(subject.cache, draw)
        elif roll < 0.4:
            damage.put_back(subject.cache, draw.choice(saved))
        elif roll < 0.5:  # Runs of two times, which cover some files twice, as after a crash in a merge.
            damage.put_back(subject.cache, draw.choice(saved) | saved[-1])
        elif roll < 0.6:
            damage.make_foreign(subject.cache, draw)
        if draw.random() < 0.4:
            subject.restart()
        assert_finds_all(subject, draw.choices(IDS, k=150), draw.choice(versions) if draw.random() < 0.2 else None)
    assert most_runs > 1


def test_no_flipped_bit_hides_a_key(tmp_path):
    subject = Subject(tmp_path)
    subject.commit(range(25))
    expected = subject.find(range(30)).tolist()
    ((file, content),) = ((file, file.read_bytes()) for file in subject.entries(folder.RUN))
    for at in range(0, len(content), 5):
        for other in subject.entries(folder.RUN):
            other.unlink()
        file.write_bytes(content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])
        subject.restart()
        assert subject.find(range(30)).tolist() == expected
        assert not file.exists()


@pytest.mark.parametrize("key", KEYS[:2])
@pytest.mark.parametrize("rows", [4, 100])
def test_writing_compacting_and_restarting_read_no_file_for_the_index(key, rows, tmp_path, files_read):
    subject = Subject(tmp_path, key)
    for first in range(0, 4 * rows, rows):
        subject.commit(range(first, first + rows), deleted=[first - 1] * (first > 0))
    assert not files_read
    subject.compact()
    files_read.clear()
    subject.restart()
    assert subject.take([4 * rows - 1, 0]) == rows_with([4 * rows - 1, 0])
    assert not files_read


def test_hashes_of_another_secret_are_not_used(tmp_path, monkeypatch):
    subject = Subject(tmp_path, ["note"])
    for ids in (range(50), range(50, 53)):
        subject.commit(ids)
        subject.index()
    monkeypatch.setattr(fingerprints, "_secrets", {"hashes": b"x" * 32})
    subject.restart()
    assert_finds_all(subject, list(range(60)))


def test_a_new_process_takes_its_secret_from_the_cache(tmp_path, monkeypatch, files_read):
    monkeypatch.setattr(fingerprints, "_secrets", {})
    subject = Subject(tmp_path, ["note"])
    subject.commit(range(50))
    monkeypatch.setattr(fingerprints, "_secrets", {})
    subject.restart()
    assert (subject.find(range(50)) != NONE).all()
    assert not files_read


def test_a_table_that_is_made_anew_in_the_same_place_gets_nothing_of_the_old(tmp_path):
    subject = Subject(tmp_path)
    subject.commit(range(50))
    subject.index()
    shutil.rmtree(tmp_path / "table-0")
    subject = Subject(tmp_path)
    subject.commit(range(40, 60))
    assert_finds_all(subject, list(range(70)))


@pytest.mark.parametrize("places", ["one run", "two runs", "a run and memory"])
def test_two_rows_with_one_key_are_noticed_when_it_is_looked_up(places, tmp_path):
    subject = Subject(tmp_path)
    subject.commit([*range(40), *[7] * (places == "one run")])
    subject.index()
    subject.commit({"one run": [99], "two runs": [7, *range(100, 140)], "a run and memory": [7]}[places])
    index = subject.index()
    index.find(keys_of(rows_with([8]), ["id"]), are_distinct=True)
    assert not index.has_duplicates
    index.find(keys_of(rows_with([7]), ["id"]), are_distinct=True)
    assert index.has_duplicates


def test_runs_stay_few_and_go_with_their_files(tmp_path):
    subject = Subject(tmp_path)
    for first in range(0, 420, 21):
        subject.commit(range(first, first + 21))
        subject.index()
    assert 1 < len(subject.entries(folder.RUN)) <= 8
    assert subject.index()._store.rows_in_memory <= 20
    subject.commit(deleted=range(420))
    assert not subject.entries()


def test_a_cache_that_loses_every_run_is_done_without(tmp_path, monkeypatch):
    subject = Subject(tmp_path)
    subject.commit(range(100))
    start = run.Run.__init__
    monkeypatch.setattr(run.Run, "__init__", lambda self, place, width: (start(self, place, width), place.remove())[0])
    assert_finds_all(subject, list(range(120)))


@pytest.mark.parametrize("trouble", ["no folder", "no room", "full disk"])
def test_a_cache_that_cannot_be_written_costs_one_warning(trouble, tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "file").touch()
    settings = {"no folder": {"cache_dir": tmp_path / "file/cache"}, "no room": {"index_cache_size": 1}}
    if trouble == "full disk":
        monkeypatch.setattr(sealed.SealedWriter, "finish", fail)
    subject = Subject(tmp_path, **settings.get(trouble, {}))
    draw = random.Random(0)
    for _ in range(6):
        change(subject, draw)
        assert_finds_all(subject, IDS)
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert not [file for file in subject.entries() if file.suffix != folder.ROWS]


def test_a_damaged_run_that_cannot_be_removed_is_passed_over(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    subject = Subject(tmp_path)
    subject.commit(range(100))
    subject.index()
    (file,) = subject.entries(folder.RUN)
    file.write_bytes(bytes(16).join([file.read_bytes()[:20], file.read_bytes()[36:]]))
    subject.restart()
    monkeypatch.setattr(folder, "_open_private", refuse)
    monkeypatch.setattr(type(file), "unlink", refuse)
    assert_finds_all(subject, list(range(120)))


@pytest.mark.slow
def test_writers_and_readers_of_one_folder_disturb_no_answer(tmp_path):
    """The readers act as other processes on the first table, and delete what their version has no use for."""
    writers = [Subject(tmp_path, number=number) for number in range(2)]
    writers[1].restart(writers[0].folder)

    def write(subject):
        draw = random.Random(0)
        for _ in range(15):
            change(subject, draw)
            assert_finds_all(subject, IDS)

    def read(subject):
        for _ in range(15):
            subject.restart()
            subject.table.observer.committed(subject.snapshot)
            assert_finds_all(subject, IDS)

    readers = [copy.copy(writers[0]) for _ in range(2)]
    with ThreadPoolExecutor(4) as threads:
        for work in [*(threads.submit(write, it) for it in writers), *(threads.submit(read, it) for it in readers)]:
            work.result()
