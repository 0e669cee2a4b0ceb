"""What every storage promises."""

import os
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from tailrace.config.clouds import Clouds
from tailrace.warehouse.manifest import open_storage

ODD = "p=a%2Fb é#?*[x]+&/f:1"


@pytest.fixture(params=["local", "s3", "a whole bucket", pytest.param("azure", marks=pytest.mark.long), "gcs"])
def storage(request, tmp_path, servers):
    if request.param == "local":
        return open_storage(tmp_path / "w", Clouds())
    is_whole = request.param == "a whole bucket"
    bucket = servers("s3" if is_whole else request.param).bucket()
    return open_storage(bucket.url + ("" if is_whole else "/w"), Clouds(**tomllib.loads(bucket.settings)))


@pytest.mark.parametrize("content", [b"", b"text", pa.py_buffer(b"buffer")], ids=["empty", "bytes", "buffer"])
def test_a_put_replaces(storage, content):
    storage.put(ODD, b"earlier")
    storage.put(ODD, content)
    with storage.open(ODD) as file:
        assert storage.get(ODD) == file.read() == bytes(content)
    assert storage.modified_at(ODD) == pytest.approx(time.time(), abs=600)


def test_ranges_of_a_large_file(storage):
    content = os.urandom(17 * 2**20)
    storage.put("large", content)
    with storage.open("large") as file:
        assert file.size() == len(content)
        for start, count in [(5, 9), (2**20, 2**21), (0, 1), (16 * 2**20 - 3, 9), (len(content) - 2, 9)]:
            assert file.read_at(count, start) == content[start : start + count]
        file.seek(0)
        assert file.read() == content
    ranges = [(2**20, 2**21), (5, 9), (9, 20), (len(content) - 2, len(content) + 7)]
    assert list(map(bytes, storage.get_ranges("large", ranges))) == [content[start:end] for start, end in ranges]
    assert list(map(bytes, storage.get_ranges("large", [(2**30, 2**30 + 1)]))) == [b""]


def test_what_is_not_there(storage):
    for read in (storage.get, storage.open, storage.modified_at):
        with pytest.raises(FileNotFoundError):
            read("no/file")
    assert storage.list("") == storage.list("no") == storage.walk() == storage.walk("no") == []
    storage.delete("no/file")
    storage.delete_folder("no")


def test_deleting_many_passes_over_what_is_not_there(storage):
    for path in "acd":
        storage.put(path, b"")
    storage.delete_all(list("abc"))
    assert storage.list("") == ["d"]


def test_which_of_some_names_exist(storage):
    for number in (1, 4, 5, 9):
        storage.put(f"log/{number:04}.json", b"")
    log = storage.child("log")
    assert list(log.existing([f"{number:04}.json" for number in range(4, 8)])) == ["0004.json", "0005.json"]
    assert [list(log.existing([name])) for name in ("0001.json", "0002.json")] == [["0001.json"], []]


def test_folders(storage):
    for path in ("t/b", "t/a/x", f"t/{ODD}", "t2/c", "top"):
        storage.put(path, path.encode())
    table = storage.child("t")
    assert (table.location, table.get("a/x")) == (f"{storage.location}/t", b"t/a/x")
    assert storage.list("") == ["t", "t2", "top"]
    assert storage.list("t") == storage.list("t/") == table.list("") == ["a", "b", ODD.partition("/")[0]]
    assert storage.list("top") == []
    assert [(file.path, file.size) for file in table.walk()] == [("a/x", 5), ("b", 3), (ODD, len(ODD) + 3)]
    (file,) = storage.walk("t/a")
    assert (file.path, file.modified_at) == ("t/a/x", pytest.approx(storage.modified_at("t/a/x"), abs=1))
    table.delete("b")
    storage.delete_folder("t/a")
    assert [file.path for file in table.walk()] == [ODD]
    table.delete_folder()
    assert storage.list("") == ["t2", "top"]


@pytest.mark.parametrize("are_alike", [False, True])
def test_exactly_one_racing_writer_wins(storage, are_alike):
    contents = [bytes([0 if are_alike else number]) * 9999 for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        for race in range(6):
            outcomes = list(pool.map(storage.put_if_absent, [f"log/{race}"] * 8, contents))
            assert outcomes.count(True) == 1
            assert storage.get(f"log/{race}") == contents[outcomes.index(True)]
    assert len(storage.list("log")) == 6
