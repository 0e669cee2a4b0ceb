"""The file of one entry in the cache: blocks that are encrypted and authenticated one by one.

A file is a random salt, the blocks, a directory, and the directory's length. The directory has the blocks' bounds and
a note of the entry's own. The file's key comes from the table's secret, the entry's name and the salt, and a block's
nonce is its number. So no part can be changed, moved, left out or taken from another file without failing to decrypt.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from tailrace.base import liveness
from tailrace.crypto.keys import Key
from tailrace.index.cache.folder import CacheFolder, CacheMiss

Numbers = NDArray[np.int64]
_SALT_BYTES = 16
_NONCE_BYTES = 12
_TAG_BYTES = 16
_LENGTH_BYTES = 8
_BOUND_BYTES = 4
_MAX_FILE_BYTES = 2**31 - 1
_DIRECTORY_NONCE = b"\xff" * _NONCE_BYTES
_BLOCKS_PER_WRITE = 1024
_TOUCH_SECONDS = 600
"""An entry's time of change says when it was last used, to within this."""


@dataclass(frozen=True)
class Place:
    """Where an entry lies, and what opens it."""

    folder: CacheFolder
    path: Path
    key: Key

    def cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(self.key.derive(f"cache {self.path.name} {salt.hex()}"))

    def remove(self) -> None:
        self.folder.remove(self.path)


class SealedWriter:
    def __init__(self, place: Place, file: BinaryIO) -> None:
        salt = os.urandom(_SALT_BYTES)
        self._file = file
        self._cipher = place.cipher(salt)
        self._bounds = [np.array([file.write(salt)])]
        self._count = 0
        self.note = b""

    def append(self, values: NDArray[Any], cuts: Numbers | None = None) -> None:
        """Add the bytes of a contiguous array, as one block or as those between `cuts`, which begin with 0."""
        cuts = np.array([0, values.nbytes]) if cuts is None else cuts
        view = values.reshape(-1).view(np.uint8).data
        encrypt = self._cipher.encrypt
        for first in range(0, len(cuts) - 1, _BLOCKS_PER_WRITE):
            liveness.tick()
            blocks = enumerate(pairwise(cuts[first : first + _BLOCKS_PER_WRITE + 1].tolist()), self._count + first)
            self._file.write(b"".join([encrypt(n.to_bytes(_NONCE_BYTES), view[a:b], None) for n, (a, b) in blocks]))
        if len(cuts) > 1:
            self._bounds.append(self._bounds[-1][-1] + np.cumsum(np.diff(cuts) + _TAG_BYTES))
            self._count += len(cuts) - 1

    def finish(self) -> None:
        bounds = np.concatenate(self._bounds).astype(np.uint32)
        directory = len(self.note).to_bytes(_LENGTH_BYTES) + self.note + bounds.tobytes()
        length = self._file.write(self._cipher.encrypt(_DIRECTORY_NONCE, directory, None))
        self._file.write(length.to_bytes(_LENGTH_BYTES))


def sealed_size(content_bytes: int, blocks: int) -> int:
    """Return an upper bound on the size of a file. `content_bytes` includes the note, unless that is tiny."""
    return content_bytes + (_TAG_BYTES + _BOUND_BYTES) * blocks + 256


@contextlib.contextmanager
def writing(place: Place, size: int) -> Iterator[SealedWriter]:
    if size > _MAX_FILE_BYTES:
        raise CacheMiss
    with place.folder.writing(place.path, size) as file:
        writer = SealedWriter(place, file)
        yield writer
        writer.finish()


class SealedFile:
    """It is open only during a read, so that thousands of entries take no file descriptors. Any failure is a miss."""

    def __init__(self, place: Place) -> None:
        self.place = place
        with self._opened() as (file, size):
            end = size - _LENGTH_BYTES
            length = int.from_bytes(os.pread(file, _LENGTH_BYTES, max(end, 0)))
            if length > end - _SALT_BYTES:
                raise InvalidTag
            self._cipher = place.cipher(os.pread(file, _SALT_BYTES, 0))
            directory = self._cipher.decrypt(_DIRECTORY_NONCE, os.pread(file, length, end - length), None)
        note_end = _LENGTH_BYTES + int.from_bytes(directory[:_LENGTH_BYTES])
        self.note = directory[_LENGTH_BYTES:note_end]
        self._bounds = np.frombuffer(directory, np.uint32, offset=note_end)

    @property
    def block_count(self) -> int:
        return len(self._bounds) - 1

    def block(self, number: int) -> bytes:
        return self.blocks(np.array([number]))[0]

    def blocks(self, numbers: Numbers) -> list[bytes]:
        """Read blocks by their numbers, which must be ascending."""
        liveness.tick()
        if not len(numbers):
            return []
        starts = self._bounds[numbers].astype(np.int64)
        sizes = self._bounds[numbers + 1] - starts
        span = int(starts[-1] + sizes[-1] - starts[0])
        decrypt = self._cipher.decrypt
        with self._opened() as (file, _):
            if span > sizes.sum() * 5 // 4:
                blocks = zip(numbers.tolist(), starts.tolist(), sizes.tolist(), strict=True)
                return [decrypt(n.to_bytes(_NONCE_BYTES), os.pread(file, size, at), None) for n, at, size in blocks]
            view = memoryview(os.pread(file, span, int(starts[0])))
            blocks = zip(numbers.tolist(), (starts - starts[0]).tolist(), sizes.tolist(), strict=True)
            return [decrypt(n.to_bytes(_NONCE_BYTES), view[at : at + size], None) for n, at, size in blocks]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[int, int]]:
        """Yield the file's descriptor and size."""
        try:
            file = os.open(self.place.path, os.O_RDONLY)
        except OSError:
            raise CacheMiss from None
        try:
            status = os.fstat(file)
            yield file, status.st_size
            if status.st_mtime < time.time() - _TOUCH_SECONDS:
                with contextlib.suppress(OSError):
                    os.utime(file)
        except (OSError, InvalidTag):
            self.place.folder.report_damage(self.place.path)
            raise CacheMiss from None
        finally:
            os.close(file)
