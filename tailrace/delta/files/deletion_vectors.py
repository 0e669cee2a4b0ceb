"""Bitmaps of the deleted rows of data files, in Delta's file format."""

import array
import base64
import functools
import struct
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyroaring import BitMap64

from tailrace.delta.files import vector_files
from tailrace.delta.log import file_paths
from tailrace.delta.log.actions import DeletionVector
from tailrace.delta.log.retention import missing_file
from tailrace.errors import DamagedData
from tailrace.storage.base import Storage
from tailrace.storage.read_ahead import read_ahead

_MAGIC = struct.pack("<I", 1681511377)
# Z85 is base85 with another alphabet; the standard library has it only from Python 3.13.
_Z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_BASE85 = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
_UUID_CHARACTERS = 20
_MAX_ROWS = 2**40
"""A data file's row numbers must stay positive as signed integers."""


def write(storage: Storage, bitmaps: Mapping[str, BitMap64]) -> dict[str, DeletionVector]:
    """Store the bitmaps of several data files in one file."""
    for bitmap in bitmaps.values():
        bitmap.run_optimize()
    serialized = [_MAGIC + bitmap.serialize() for bitmap in bitmaps.values()]
    name, content, offsets = vector_files.encode(serialized)
    stored_at = f"deletion_vector_{name}.bin"
    storage.put(stored_at, content)
    storage.remember(stored_at, content)
    encoded_name = base64.b85encode(name.bytes).translate(bytes.maketrans(_BASE85, _Z85)).decode()
    return {
        path: DeletionVector("u", encoded_name, offset, len(data), len(bitmap))
        for (path, bitmap), data, offset in zip(bitmaps.items(), serialized, offsets, strict=True)
    }


def read(storage: Storage, vector: DeletionVector | None) -> BitMap64:
    return BitMap64() if vector is None else _read(storage, vector, storage.open)


def read_all(storage: Storage, vectors: Iterable[DeletionVector]) -> dict[DeletionVector, BitMap64]:
    """Read many vectors, with one request for each stored file."""
    by_file = defaultdict[str, list[DeletionVector]](list)
    for vector in vectors:
        by_file[vector.path_or_inline].append(vector)

    def read_together(own: list[DeletionVector]) -> Iterator[dict[DeletionVector, BitMap64]]:
        content = functools.cache(storage.get)
        yield {vector: _read(storage, vector, lambda path: pa.BufferReader(content(path))) for vector in own}

    return dict(item for found in read_ahead(storage, map(read_together, by_file.values())) for item in found.items())


def _read(storage: Storage, vector: DeletionVector, open_file: Callable[[str], pa.NativeFile]) -> BitMap64:
    place = "an inline deletion vector"
    try:
        if vector.storage_type == "i":
            data = _decode_z85(vector.path_or_inline)[: vector.size]
        else:
            place = path_of(vector)
            file_paths.require_reachable(storage, place)
            with open_file(place) as file:
                data = vector_files.read(file, place, vector.offset or 1, vector.size)
        if not data.startswith(_MAGIC) or data == _MAGIC:
            raise ValueError("it is not a bitmap")
        bitmap = BitMap64.deserialize(data.removeprefix(_MAGIC))
        if len(bitmap) != vector.cardinality or (bitmap and bitmap.max() >= _MAX_ROWS):
            raise ValueError("it is not the bitmap that the log describes")
    except FileNotFoundError as error:
        raise missing_file(storage, place) from error
    except ValueError as error:
        raise DamagedData(f"Cannot read {place} of the table at {storage.location}: {error}.") from error
    return bitmap


def to_bitmap(rows: NDArray[np.int64]) -> BitMap64:
    return BitMap64(array.array("Q", rows.astype(np.uint64).tobytes()))


def to_rows(bitmap: BitMap64) -> NDArray[np.int64]:
    return np.frombuffer(bitmap.to_array(), np.int64)


def path_of(vector: DeletionVector) -> str:
    if vector.storage_type == "p":
        return file_paths.decoded(vector.path_or_inline)
    folder = vector.path_or_inline[:-_UUID_CHARACTERS]
    encoded_name = vector.path_or_inline[-_UUID_CHARACTERS:]
    return f"{folder}/deletion_vector_{uuid.UUID(bytes=_decode_z85(encoded_name))}.bin".removeprefix("/")


def _decode_z85(text: str) -> bytes:
    return base64.b85decode(text.encode().translate(bytes.maketrans(_Z85, _BASE85)))
