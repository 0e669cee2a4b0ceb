"""A folder in an object store: S3, Google Cloud Storage or Azure Blob Storage."""

import contextlib
import logging
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import pyarrow as pa
from obstore.exceptions import AlreadyExistsError, BaseError

from tailrace.base import liveness
from tailrace.base.retries import retrying
from tailrace.base.timers import Every
from tailrace.config.clouds import CloudConfig
from tailrace.errors import ConfigError, StorageError
from tailrace.storage.base import KeysRefused, StoredFile
from tailrace.storage.clouds import CLOUDS, REQUEST_TIMEOUT, Cloud, Store, connect
from tailrace.storage.object_errors import NO_BUCKET, ServerBusy, answer_in, explained
from tailrace.storage.ranged_file import RangedFile
from tailrace.storage.recent_files import RecentFiles

TAIL_BYTES = 2**20
"""So much of a file's end is read on opening it, to get a Parquet footer or all of a small file."""
_JOINED_GAP_BYTES = 4096
"""Ranges that lie this close together are fetched in one request."""
_DELETED_AT_ONCE = 10_000
"""One call for a huge table would take so long that its thread looks stalled."""
_PART_BYTES = 16 * 2**20
_PUT_ATTEMPTS = 4
_WRITER = "writer"
BUSY_SECONDS = 120.0
"""For so long a request is sent again while the server is busy, before its caller hears of it."""
_BUSY_WARNINGS = Every(60)

logger = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _patient(request: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Ride out a burst of 503s, resets or timeouts. The request must be safe to send twice."""

    @wraps(request)
    def send(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return request(*arguments, **options)
        except ServerBusy:
            retry = retrying(
                ServerBusy, first_pause=0.5, max_pause=4, jitter=True, seconds=BUSY_SECONDS, on_retry=_warn
            )
        return retry(request, *arguments, **options)

    return send


def _warn(error: BaseException) -> None:
    if isinstance(error, ServerBusy) and _BUSY_WARNINGS.is_due:
        _BUSY_WARNINGS.done()
        logger.warning("%s Trying again for up to %g s.", error.cause, BUSY_SECONDS)


class _NotStored(StorageError):
    """A put failed, and left no object."""

    kind = "storage_error"


class ObjectStorage:
    is_remote = True

    def __init__(self, cloud: Cloud, store: Store, bucket: str, prefix: str, recent: RecentFiles) -> None:
        self._recent = recent
        self._cloud = cloud
        self._store = store
        self._bucket = bucket
        self._prefix = prefix.strip("/")

    @classmethod
    def at(cls, url: str, config: CloudConfig) -> "ObjectStorage":
        bucket, _, prefix = url.partition("://")[2].partition("/")
        return cls(CLOUDS[type(config)], connect(bucket, config), bucket, prefix, RecentFiles())

    @property
    def location(self) -> str:
        return self._url("")

    def child(self, folder: str) -> "ObjectStorage":
        return ObjectStorage(self._cloud, self._store, self._bucket, self._key(folder), self._recent)

    @_patient
    def get(self, path: str) -> bytes:
        with self._reporting("read", path) as key:
            return bytes(self._store.get(key).bytes())

    @_patient
    def get_ranges(self, path: str, ranges: Sequence[tuple[int, int]]) -> Sequence[pa.Buffer]:
        if content := self.recall(path):
            return [pa.py_buffer(content)[start:end] for start, end in ranges]
        starts = [start for start, _ in ranges]
        ends = [end for _, end in ranges]
        with self._reporting("read", path) as key:
            try:
                found = self._store.get_ranges(key, starts=starts, ends=ends, coalesce=_JOINED_GAP_BYTES)
            except BaseError as error:
                # A range begins beyond the file's end, or the file is empty.
                if not (answer_in(error)[0] == "416" or "CONTENT_RANGE" in str(error)):
                    raise
                return [pa.py_buffer(b"")] * len(ranges)
        return list(map(pa.py_buffer, found))

    def remember(self, path: str, content: bytes | pa.Buffer) -> None:
        self._recent.add(self._key(path), content)

    def recall(self, path: str) -> bytes | None:
        return self._recent.get(self._key(path))

    def forget_all(self) -> None:
        self._recent.clear()

    @_patient
    def open(self, path: str) -> pa.NativeFile:
        if content := self.recall(path):
            return pa.BufferReader(content)
        with self._reporting("read", path) as key:
            end: Any = {"suffix": TAIL_BYTES}
            if not self._cloud.reads_from_end:
                end = {"offset": max(0, self._store.head(key)["size"] - TAIL_BYTES)}
            try:
                answer = self._store.get(key, options={"range": end})
            except BaseError as error:
                # An empty file has no range: S3 answers 416, and MinIO with a range that cannot be parsed.
                if not (answer_in(error)[0] == "416" or "CONTENT_RANGE" in str(error)) or self._store.head(key)["size"]:
                    raise
                return pa.BufferReader(b"")
            size = answer.meta["size"]
            version = answer.meta["e_tag"]
            tail = pa.py_buffer(answer.bytes())
        if len(tail) == size:
            return pa.BufferReader(tail)
        return pa.PythonFile(RangedFile(partial(self._get_range, path, version), size, tail), mode="r")

    @_patient
    def modified_at(self, path: str) -> float:
        with self._reporting("read", path) as key:
            return self._store.head(key)["last_modified"].timestamp()

    @_patient
    def list(self, folder: str) -> list[str]:
        with self._reporting("list", folder) as key:
            found = self._store.list_with_delimiter(key or None)
        paths = {*found["common_prefixes"], *(file["path"] for file in found["objects"])} - {key}
        return sorted(path.rpartition("/")[2] for path in paths)

    def existing(self, names: Sequence[str]) -> Sequence[str]:
        if len(names) == 1:
            with contextlib.suppress(FileNotFoundError):
                self.modified_at(names[0])
                return names
            return []
        return self._listed_among(names)

    @_patient
    def _listed_among(self, names: Sequence[str]) -> Sequence[str]:
        keys = {self._key(name): name for name in names}
        found: list[str] = []
        with self._reporting("list", "") as folder:
            # A listing starts after its offset, and a key sorts just after itself without its last letter.
            for page in self._store.list(folder or None, offset=min(keys)[:-1], chunk_size=len(keys)):
                found += [keys[file["path"]] for file in page if file["path"] in keys]
                if page and page[-1]["path"] >= max(keys):
                    break
        return found

    @_patient
    def walk(self, folder: str = "") -> Sequence[StoredFile]:
        found = []
        with self._reporting("list", folder) as key:
            for page in self._store.list(key or None, chunk_size=1000):
                liveness.tick()
                for file in page:
                    if file["path"] != key:  # Some tools mark a folder with an empty object.
                        path = file["path"][len(self._prefix) :].lstrip("/")
                        found.append(StoredFile(path, file["size"], file["last_modified"].timestamp()))
        return sorted(found)

    @_patient
    def put(self, path: str, content: bytes | pa.Buffer) -> None:
        view = memoryview(content).cast("B")
        with self._reporting("write", path) as key:
            self._store.put(key, view, use_multipart=len(view) > _PART_BYTES, chunk_size=_PART_BYTES, max_concurrency=4)

    def put_if_absent(self, path: str, content: bytes) -> bool:
        """A put that failed may have been stored, and one that met a conflict may have met its own first try.

        So each call marks its object with an id of its own, and after any failure reads the object to see whose it is.
        """
        writer = uuid.uuid4().hex

        @_patient
        def attempt() -> bool:
            try:
                with self._reporting("write", path) as key:
                    self._store.put(key, content, mode="create", attributes={_WRITER: writer})
                return True
            except KeysRefused:
                raise
            except StorageError as error:
                with contextlib.suppress(FileNotFoundError), self._reporting("read", path) as key:
                    stored = self._store.get(key)
                    # A rival may have put the same content, so that decides only where a server drops metadata.
                    mark = stored.attributes.get(_WRITER)
                    return mark == writer if mark else stored.bytes() == content
                if isinstance(error, ServerBusy):
                    raise
                raise _NotStored(error.cause, error.remedy) from None

        return retrying(_NotStored, first_pause=0.2, attempts=_PUT_ATTEMPTS)(attempt)

    def delete(self, path: str) -> None:
        self.delete_all([path])

    @_patient
    def delete_all(self, paths: Sequence[str]) -> None:
        if keys := [self._key(path) for path in paths]:
            self._recent.forget(keys)
            with self._reporting("delete", paths[0]):
                try:
                    self._store.delete(keys)
                except FileNotFoundError as error:  # Only S3 takes the deletion of what is not there for a success.
                    if answer_in(error)[1] in NO_BUCKET:
                        raise
                    for key in keys if len(keys) > 1 else ():
                        with contextlib.suppress(FileNotFoundError):
                            self._store.delete(key)

    def delete_folder(self, folder: str = "") -> None:
        for _ in range(2):  # The second attempt takes what was put during the first.
            paths = [file.path for file in self.walk(folder)]
            for start in range(0, len(paths), _DELETED_AT_ONCE):
                self.delete_all(paths[start : start + _DELETED_AT_ONCE])

    def make_private(self, folder: str) -> None:
        """Do nothing, as the bucket's policy decides who may read it."""

    @_patient
    def require_put_if_absent(self, probe: str) -> None:
        """Test the server with a probe file. The file stays, so that the next test takes one request."""
        with self._reporting("write", probe) as key:
            for _ in range(3):  # The first may make the file, and `check` may delete it once.
                try:
                    self._store.put(key, b"", mode="create")
                except AlreadyExistsError:
                    return
                except BaseError as error:
                    if answer_in(error)[0] != "501":
                        raise
        self.delete(probe)
        raise ConfigError(
            f"The server of {self.location} does not honour If-None-Match, so writers could overwrite each other.",
            "Upgrade it, or use one that has conditional puts, such as Amazon S3 or MinIO.",
        )

    @_patient
    def _get_range(self, path: str, version: str | None, start: int, end: int) -> pa.Buffer:
        with self._reporting("read", path) as key:
            return pa.py_buffer(self._store.get(key, options={"range": (start, end), "if_match": version}).bytes())

    def _key(self, path: str) -> str:
        # The log of another engine's table may name a file by its URL.
        if whole := re.fullmatch(rf"{self._cloud.scheme}a?://{re.escape(self._bucket)}/(.*)", path):
            return whole[1]
        return f"{self._prefix}/{path}".strip("/")

    def _url(self, path: str) -> str:
        return f"{self._cloud.scheme}://{self._bucket}/{self._key(path)}".rstrip("/")

    @contextlib.contextmanager
    def _reporting(self, verb: str, path: str) -> Iterator[str]:
        try:
            with liveness.waiting(REQUEST_TIMEOUT.total_seconds()):
                yield self._key(path)
        except (BaseError, OSError, ValueError) as error:
            if verb == "read" and isinstance(error, FileNotFoundError) and answer_in(error)[1] not in NO_BUCKET:
                raise FileNotFoundError(2, "No such file", self._url(path)) from None
            raise explained(error, f"Cannot {verb} {self._url(path)}", self._cloud) from None
