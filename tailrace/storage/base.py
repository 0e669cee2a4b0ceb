"""The protocol that every storage backend follows. Whatever a write call stored is durable when it returns."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from tailrace.errors import StorageError


class KeysRefused(StorageError):
    """The server does not let these keys do that."""

    kind = "keys_refused"


class StoredFile(NamedTuple):
    path: str
    size: int
    modified_at: float

    @property
    def is_draft(self) -> bool:
        """Whether it is the temporary file of a put that is under way, or that a crash cut short."""
        return self.path.endswith(".tmp") and self.path.rpartition("/")[2].startswith(".")


class Storage(Protocol):
    """A folder, with `/` in paths. Reading what is not there raises FileNotFoundError; other faults, StorageError."""

    is_remote: bool
    """Whether each request takes a round trip and is billed, so that it should not be made just in case."""

    @property
    def location(self) -> str: ...

    def child(self, folder: str) -> "Storage": ...

    def get(self, path: str) -> bytes: ...

    def get_ranges(self, path: str, ranges: Sequence[tuple[int, int]]) -> Sequence[pa.Buffer]:
        """Read from each start to its end, several at a time. If the file is too short, so are some of the answers."""

    def open(self, path: str) -> pa.NativeFile:
        """Open a file for reading ranges of it."""

    def remember(self, path: str, content: bytes | pa.Buffer) -> None:
        """Note the content of a file that will never change. `open` and `recall` may then answer from memory."""

    def recall(self, path: str) -> bytes | None:
        """Return a file that is remembered, without asking whether it is still stored."""

    def forget_all(self) -> None:
        """Forget all remembered files, of any folder. An erasure changes files that otherwise never change."""

    def modified_at(self, path: str) -> float: ...

    def list(self, folder: str) -> list[str]:
        """Return the sorted names directly in a folder; none if it does not exist."""

    def existing(self, names: Sequence[str]) -> Sequence[str]:
        """Return which of these files exist, at a cost that does not grow with the folder.

        They must sort close together.
        """

    def walk(self, folder: str = "") -> Sequence[StoredFile]:
        """Yield every file at any depth of a folder, sorted, with a path that `get` takes.

        Drafts (`.*.tmp`) are included.
        """

    def put(self, path: str, content: bytes | pa.Buffer) -> None: ...

    def put_if_absent(self, path: str, content: bytes) -> bool:
        """Of any number of racing callers exactly one gets True, and no reader sees a part of its content."""

    def require_put_if_absent(self, probe: str) -> None:
        """Refuse a server whose `put_if_absent` is not atomic. It may leave an empty file at `probe`."""

    def delete(self, path: str) -> None:
        """Delete a file. One that is not there is no error."""

    def delete_all(self, paths: Sequence[str]) -> None:
        """Delete the files in as few requests as possible."""

    def delete_folder(self, folder: str = "") -> None:
        """Delete a folder with all that it holds, in no certain order. It can be run again after an interruption."""

    def make_private(self, folder: str) -> None:
        """Close a folder, if it exists, to the machine's other users."""
