"""A warehouse's folder under `cache_dir`, and keeping it within its size.

It holds a folder for each table, with one file for each entry. Processes share it without locks: an entry gets its name
only when it is whole, and a reader must expect any entry to vanish.
"""

import contextlib
import logging
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tailrace.base.timers import Deadline, Every
from tailrace.config.warehouse import WarehouseConfig

logger = logging.getLogger(__name__)

ROWS = ".rows"
KEYS = ".keys"
RUN = ".run"
DRAFT = ".tmp"
_ID = re.compile(r"[0-9a-f]{32}")
_SECRET_NAME = "secret"
_SECRET_BYTES = 32
_DISK_BLOCK = 4096
_IDLE_SECONDS = 3600
"""Only an entry that was unused for so long makes room. Otherwise a table larger than the cache would evict itself."""
_ABANDONED_SECONDS = 30 * 86400
_PAUSE_SECONDS = 60
"""After a failed write, or a search for idle entries, so long passes before the next."""


class CacheMiss(Exception):
    """An entry is absent or damaged, or cannot be written. The table's own files must answer."""


class _Entry(NamedTuple):
    used_at: float
    size: int
    path: str
    name: str


class _Quota:
    """The room of one kind of entry. Other processes write too, so the count is taken anew now and then."""

    def __init__(self, setting: str, limit: int) -> None:
        self.setting = setting
        self.limit = limit
        self.used = 0
        self.written_since_count = 0


class CacheFolder:
    """Safe to share between threads. It touches the disk only when it is used."""

    def __init__(self, config: WarehouseConfig, warehouse_id: str) -> None:
        self._path = config.cache_dir / warehouse_id
        self._rows = _Quota("row_cache_size", config.row_cache_size)
        self._index = _Quota("index_cache_size", config.index_cache_size)
        self._lock = threading.RLock()
        self._secret = b""
        self._counts = Every(86400)
        self._next_eviction = Deadline(0)
        self._next_write = Deadline(0)
        self._warned = set[str]()

    def secret(self) -> bytes:
        """Return the key of the hashes of rows' keys, which a later process needs in order to use the same index."""
        with self._lock:
            self._secret = self._secret or self._stored_secret() or os.urandom(_SECRET_BYTES)
            return self._secret

    def of_table(self, table_id: str) -> Path:
        return self._path / table_id

    def has_room(self, suffix: str, size: int) -> bool:
        with self._lock:
            return self._has_room(self._quota(suffix), size)

    @contextlib.contextmanager
    def writing(self, path: Path, size: int) -> Iterator[BinaryIO]:
        """Write an entry of at most `size` bytes. There is no fsync, as a reader can tell a torn entry."""
        quota = self._quota(path.name)
        with self._lock:
            if not self._has_room(quota, size):
                raise CacheMiss
            quota.used += _on_disk(size)
            quota.written_since_count += _on_disk(size)
        draft = path.with_name(path.name + DRAFT)
        written = 0
        try:
            path.parent.mkdir(0o700, exist_ok=True)
            with open(draft, "wb", opener=_open_private) as file:
                yield file
                length = file.tell()
            draft.replace(path)
            written = length
        except FileNotFoundError:  # Someone has just cleared the cache.
            raise CacheMiss from None
        except OSError as error:
            self._give_up_writing(error)
            raise CacheMiss from None
        finally:
            if not written:
                _unlink(draft)
            with self._lock:
                quota.used -= _on_disk(size) - _on_disk(written)

    def remove(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            size = path.stat().st_size
            path.unlink()
            with self._lock:
                self._quota(path.name).used -= _on_disk(size)

    def report_damage(self, path: Path) -> None:
        self._warn("had a damaged file, which is made again from its table", "If this recurs, check the disk")
        self.remove(path)

    def table_ids(self) -> list[str]:
        return [name for name in names_in(self._path) if _ID.fullmatch(name)]

    def touch(self, table_id: str) -> None:
        """Note that the table's entries are in step with its latest version."""
        with contextlib.suppress(OSError):
            os.utime(self.of_table(table_id))

    def touched_at(self, table_id: str) -> float:
        try:
            return self.of_table(table_id).stat().st_mtime
        except OSError:
            return time.time()

    def remove_table(self, table_id: str) -> None:
        folder = self.of_table(table_id)
        for name in names_in(folder):
            self.remove(folder / name)
        shutil.rmtree(folder, ignore_errors=True)

    def _quota(self, name: str) -> _Quota:
        return self._rows if ROWS in name else self._index

    def _has_room(self, quota: _Quota, size: int) -> bool:
        if not self._next_write.has_passed or not (quota.limit or self._counts.is_due):
            return False
        size = _on_disk(size)
        try:
            if self._counts.is_due or quota.written_since_count > quota.limit / 16 or not self._path.is_dir():
                self._count(needs={})
            if quota.limit and size > self._room_of(quota) and self._next_eviction.has_passed:
                self._next_eviction = Deadline(_PAUSE_SECONDS)
                self._count(needs={quota: size + quota.limit // 16})
            if size <= self._room_of(quota):
                return True
        except OSError as error:
            self._give_up_writing(error)
            return False
        if quota.limit:
            self._warn(f"has reached {quota.setting}, or half of its disk's free space", "Raise that, or free space")
        return False

    def _room_of(self, quota: _Quota) -> int:
        # Half of the disk's room stays for large transactions, and for the tables if they share the disk.
        on_disk = (shutil.disk_usage(self._path).free - self._rows.used - self._index.used) // 2
        return min(quota.limit - quota.used, on_disk)

    def _count(self, needs: dict[_Quota, int]) -> None:
        """Add up the entries. Evict any beyond a limit, and idle ones until there is the room that is needed."""
        self._prepare()
        entries = sorted(self._entries())
        for quota in (self._rows, self._index):
            quota.used = sum(entry.size for entry in entries if self._quota(entry.name) is quota)
            quota.written_since_count = 0
        for entry in entries:
            quota = self._quota(entry.name)
            is_in_the_way = quota in needs and self._room_of(quota) < needs[quota]
            if quota.used > quota.limit or (is_in_the_way and entry.used_at < time.time() - _IDLE_SECONDS):
                _unlink(entry.path)
                quota.used -= entry.size
        self._counts.done()

    def _prepare(self) -> None:
        """Make the folder and mark it as in use. Delete the folders of warehouses that nobody has used for long."""
        root = self._path.parent
        root.mkdir(0o700, parents=True, exist_ok=True)
        self._path.mkdir(0o700, exist_ok=True)
        if self._stored_secret():
            os.utime(self._path / _SECRET_NAME)
        else:
            with open(self._path / _SECRET_NAME, "wb", opener=_open_private) as file:
                file.write(self.secret())
        for name in filter(_ID.fullmatch, names_in(root)):
            with contextlib.suppress(OSError):
                if (root / name / _SECRET_NAME).stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(root / name)

    def _stored_secret(self) -> bytes | None:
        with contextlib.suppress(OSError):
            if len(stored := (self._path / _SECRET_NAME).read_bytes()) == _SECRET_BYTES:
                return stored
        return None

    def _entries(self) -> Iterator[_Entry]:
        for table_id in self.table_ids():
            with contextlib.suppress(OSError), os.scandir(self.of_table(table_id)) as found:
                for entry in found:
                    with contextlib.suppress(OSError):
                        status = entry.stat()
                        yield _Entry(status.st_mtime, _on_disk(status.st_size), entry.path, entry.name)

    def _give_up_writing(self, error: OSError) -> None:
        self._next_write = Deadline(_PAUSE_SECONDS)
        self._warn(f"cannot be written: {error.strerror}", "Set cache_dir to a folder that this user may write to")

    def _warn(self, trouble: str, remedy: str) -> None:
        if trouble not in self._warned:
            self._warned.add(trouble)
            message = "The cache in %s %s. Nothing is lost, but commits may take more time and memory. %s."
            logger.warning(message, self._path.parent, trouble, remedy)


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 - it runs after each commit, over many files
    except OSError:
        return []


def _on_disk(size: int) -> int:
    return -(-size // _DISK_BLOCK) * _DISK_BLOCK


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _unlink(path: str | Path) -> None:
    with contextlib.suppress(OSError):
        Path(path).unlink()
