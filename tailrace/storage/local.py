"""A folder on a local file system. A file is written as a hidden draft, fsynced, and only then given its name."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import pyarrow as pa

from tailrace.base import liveness
from tailrace.base.file_modes import make_private
from tailrace.errors import StorageError
from tailrace.storage.base import StoredFile

_MAX_DELETE_SECONDS = 3600
_CREATE_RETRIES = 10


class LocalStorage:
    is_remote = False

    def __init__(self, root: Path, file_mode: int = 0o666) -> None:
        self._root = root.absolute()
        self._file_mode = file_mode

    @property
    def location(self) -> str:
        return str(self._root)

    def child(self, folder: str) -> "LocalStorage":
        return LocalStorage(self._root / folder, self._file_mode)

    def get(self, path: str) -> bytes:
        with self._reading(path) as file:
            return file.read_bytes()

    def get_ranges(self, path: str, ranges: Sequence[tuple[int, int]]) -> Sequence[pa.Buffer]:
        with self._reading(path) as place, place.open("rb") as file:
            return [pa.py_buffer(os.pread(file.fileno(), end - start, start)) for start, end in ranges]

    def open(self, path: str) -> pa.NativeFile:
        with self._reading(path) as file:
            return pa.OSFile(str(file))

    def remember(self, path: str, content: bytes | pa.Buffer) -> None:
        """Do nothing, as the operating system keeps recent files in memory."""

    def recall(self, path: str) -> bytes | None:
        return None

    def forget_all(self) -> None:
        """Do nothing, as nothing is remembered."""

    def modified_at(self, path: str) -> float:
        with self._reading(path) as file:
            return file.stat().st_mtime

    def list(self, folder: str) -> list[str]:
        with self._reading(folder) as path, contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return sorted(os.listdir(path))  # noqa: PTH208 - a log has thousands of entries
        return []

    def existing(self, names: Sequence[str]) -> Sequence[str]:
        found = []
        with self._reading("") as folder:
            for name in names:
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    os.stat(f"{folder}/{name}")  # noqa: PTH116 - several times as quick
                    found.append(name)
        return found

    def walk(self, folder: str = "") -> Sequence[StoredFile]:
        found: list[StoredFile] = []
        # Whatever is deleted meanwhile is left out.
        with contextlib.suppress(FileNotFoundError), self._reading(folder) as place, os.scandir(place) as entries:
            for entry in entries:
                liveness.tick()
                path = f"{folder}/{entry.name}".removeprefix("/").replace("//", "/")
                if entry.is_dir(follow_symlinks=False):
                    found += self.walk(path)
                    continue
                with contextlib.suppress(FileNotFoundError):
                    found.append(StoredFile(path, entry.stat().st_size, entry.stat().st_mtime))
        return sorted(found)

    def put(self, path: str, content: bytes | pa.Buffer) -> None:
        with self._staged(path, content) as (draft, target):
            draft.replace(target)

    def put_if_absent(self, path: str, content: bytes) -> bool:
        with self._staged(path, content) as (draft, target):
            try:
                target.hardlink_to(draft)
            except FileExistsError:
                return False
        return True

    def require_put_if_absent(self, probe: str) -> None:
        """Do nothing, as a file system without hard links fails at the first put."""

    def delete(self, path: str) -> None:
        liveness.tick()
        try:
            (self._root / path).unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(f"Cannot delete {self._root / path}: {error.strerror}.") from error
        # The name of a partition's folder holds a value, which must not outlast the rows.
        with contextlib.suppress(OSError):
            for folder in takewhile(lambda it: "=" in it.name, Path(path).parents):
                (self._root / folder).rmdir()

    def delete_all(self, paths: Sequence[str]) -> None:
        for path in paths:
            self.delete(path)

    def delete_folder(self, folder: str = "") -> None:
        target = self._root / folder
        try:
            while target.exists():
                # Another process may be deleting it too. A huge folder takes long, in one call that cannot report
                # progress.
                with contextlib.suppress(FileNotFoundError), liveness.waiting(_MAX_DELETE_SECONDS):
                    shutil.rmtree(target)
                    _sync_folder(target.parent)
        except OSError as error:
            raise StorageError(f"Cannot delete {target}: {error.strerror or error}.") from error

    def make_private(self, folder: str) -> None:
        make_private(self._root / folder)

    def move(self, path: str, new_path: str) -> None:
        """Rename a file. At any moment it has exactly one of the two names."""
        source = self._root / path
        target = self._root / new_path
        try:
            _make_folder(target.parent)
            source.replace(target)
            _sync_folder(target.parent)
            _sync_folder(source.parent)
        except OSError as error:
            raise StorageError(f"Cannot write {target}: {error.strerror}.") from error

    @contextlib.contextmanager
    def _reading(self, path: str) -> Iterator[Path]:
        liveness.tick()
        try:
            yield self._root / path
        except FileNotFoundError:
            raise
        except OSError as error:
            raise StorageError(f"Cannot read {self._root / path}: {error.strerror or error}.") from error

    @contextlib.contextmanager
    def _staged(self, path: str, content: bytes | pa.Buffer) -> Iterator[tuple[Path, Path]]:
        """Write a hidden draft for the caller to give its name, then make that name durable."""
        liveness.tick()
        target = self._root / path
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            descriptor = _create(draft, self._file_mode)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                yield draft, target
            finally:
                draft.unlink(missing_ok=True)
            _sync_folder(target.parent)
        except OSError as error:
            raise StorageError(f"Cannot write {target}: {error.strerror}.") from error


def why_not_writable(folder: Path) -> str | None:
    """Return why this user could not write to the folder or make it, or None if they could. Changes nothing."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110 - never raises
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return None
    return f"{nearest} is not a folder that this user may write to."


def _create(file: Path, mode: int) -> int:
    """Make the file and its folder, and return its descriptor. Until then, a delete may remove the empty folder."""

    def attempt() -> int:
        _make_folder(file.parent)
        return os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)

    for _ in range(_CREATE_RETRIES):
        with contextlib.suppress(FileNotFoundError, FileExistsError):
            return attempt()
    return attempt()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
