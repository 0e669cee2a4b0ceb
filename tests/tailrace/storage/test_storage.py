import os

import pytest

from tailrace.errors import StorageError
from tailrace.storage.local import LocalStorage


@pytest.mark.parametrize("method", ["put", "put_if_absent"])
def test_content_is_synced_before_it_has_its_name_and_the_name_after(tmp_path, monkeypatch, method):
    synced = []
    target = tmp_path / "new/file"
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, target.exists())))
    getattr(LocalStorage(tmp_path), method)("new/file", b"content")
    inodes = [path.stat().st_ino for path in (tmp_path, target, target.parent)]
    assert synced == list(zip(inodes, [False, False, True], strict=True))


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(StorageError, match="No space left"):
        LocalStorage(tmp_path).put_if_absent("file", b"content")
    assert list(tmp_path.iterdir()) == []


def test_a_partition_folder_goes_with_its_last_file_even_under_a_writer(tmp_path, monkeypatch):
    storage = LocalStorage(tmp_path)
    for path in ("own/a=1/b=2/first", "own/a=1/b=3/second"):
        storage.put(path, b"")
    storage.delete("own/a=1/b=2/first")
    assert storage.list("own/a=1") == ["b=3"]
    real_open = os.open

    def open_after_a_delete(*arguments):
        monkeypatch.undo()
        storage.delete("own/a=1/b=3/second")
        assert list((tmp_path / "own").iterdir()) == []
        return real_open(*arguments)

    monkeypatch.setattr(os, "open", open_after_a_delete)
    storage.put("own/a=1/b=3/third", b"3")
    assert [file.path for file in storage.walk()] == ["own/a=1/b=3/third"]
