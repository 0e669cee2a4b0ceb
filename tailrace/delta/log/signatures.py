"""Signing the entries and checkpoints of an encrypted table's log.

The log is stored in clear, so that history and status need no key. Without signatures, whoever can write to the storage
could bring back deleted rows or hide a file by editing an entry. A signature has two parts. The SHA-256 digest of the
file's name and content shows accidental damage, even to a process without the key. The HMAC of that digest, under a key
derived from the table's, shows any deliberate change. As the name is covered, one file cannot be put in place of
another.

The signature lies inside the file, so that both are written in one atomic step, and where other Delta readers ignore
it. To verify, it is cut out again and the rest is hashed. An unsigned file is refused if the table has a key file.

A table that was encrypted later has unsigned files from before that. Its key file says from which version on they must
be signed, in a way that only the key's holder can. That version is noted there just after its commit. Until then only
the table's metadata names it, which an unsigned entry could change.
"""

import contextlib
import hashlib
import hmac
import math
import re
from collections.abc import Callable
from functools import cached_property

from tailrace.base import formats
from tailrace.crypto.keys import TABLE_KEY_PATH, Key, first_signed_version
from tailrace.errors import DamagedData, MasterKeyError, UnsupportedTable
from tailrace.storage.base import Storage

_ENTRY_START = b'{"commitInfo":{'
_FIELD = b'"tailraceSignature":"%s",'
_SIGNATURE = re.compile(_FIELD % rb"(\d{1,9}):([0-9a-f]{16}):([0-9a-f]{32}):([0-9a-f]{32})")
"""The format's version, the id of the table's key, the digest and the HMAC."""
_MAX_SIGNATURE = 256
_VERSION = re.compile(r"\d{20}")
_PARQUET_END = 8
"""The footer's length and the magic number."""


class Signer:
    def __init__(self, table: Storage, load_key: Callable[[], Key] | None) -> None:
        self._table = table
        self._load_key = load_key
        self._has_seen_signature = False
        self._key_signs_from: float = 0
        self._last_unsigned = -1
        self._signed_since: float = math.inf

    def expect_key(self) -> None:
        """Sign from now on, even if the table had no key when this object first looked."""
        self._has_seen_signature = True

    def require_signed_since(self, version: int) -> None:
        """Refuse unsigned files of this version or a later one, among those that were read and those to come."""
        self._signed_since = min(version, self._signed_since)
        if self._last_unsigned >= version:
            raise self._unsigned(f"Version {self._last_unsigned} in {self._table.location}/_delta_log")

    def signed(self, name: str, content: bytes) -> bytes:
        """Add the signature: in an entry as the first field of `commitInfo`, in a checkpoint just before the footer."""
        if not self._is_encrypted():
            return content
        assert self._load_key
        assert content.startswith(_ENTRY_START + b'"') or not _is_entry(name)
        key = self._load_key()
        digest = _digest(name, content)
        at = len(_ENTRY_START) if _is_entry(name) else _footer_start(content)
        signature = f"{formats.LOG_SIGNATURE.version}:{key.id}:{digest[:16].hex()}:{_hmac(key, digest)}"
        return content[:at] + _FIELD % signature.encode() + content[at:]

    def verified(self, name: str, content: bytes) -> bytes:
        """Return the content without its signature, or raise DamagedData."""
        place = f"{self._table.location}/_delta_log/{name}"
        if not (found := _find(name, content)):
            number = _VERSION.search(name)
            version = int(number[0]) if number else 0
            if version >= self._signed_since or (self._is_encrypted() and version >= self._first_signed_by_key()):
                raise self._unsigned(place)
            self._last_unsigned = max(self._last_unsigned, version)
            return content
        self._has_seen_signature = True
        format_version, key_id, stated_digest, stated_hmac = (part.decode() for part in found.groups())
        formats.LOG_SIGNATURE.require_readable(format_version, f"The signature of {place}")
        content = content[: found.start()] + content[found.end() :]
        digest = _digest(name, content)
        key = self._key_at_hand()
        if digest[:16].hex() != stated_digest:
            raise DamagedData(f"{place} is damaged or was replaced: it does not match its signature.")
        if key and key.id != key_id:
            raise DamagedData(f"{place} was not signed with the key in {self._key_place}: one of them was replaced.")
        if key and not hmac.compare_digest(_hmac(key, digest), stated_hmac):
            raise DamagedData(f"{place} was altered: its signature is not the table's.")
        return content

    @property
    def _key_place(self) -> str:
        return f"{self._table.location}/{TABLE_KEY_PATH}"

    def _unsigned(self, place: str) -> DamagedData:
        return DamagedData(f"{place} is damaged or was replaced: it is not signed by {self._key_place}.")

    def _first_signed_by_key(self) -> float:
        if not self._key_signs_from:
            with contextlib.suppress(FileNotFoundError):
                self._key_signs_from = first_signed_version(self._table, self._key_at_hand())
        return self._key_signs_from

    def _is_encrypted(self) -> bool:
        """Tell whether the table is encrypted.

        Its properties cannot say, as they come from the log that is being verified.
        """
        return self._has_seen_signature or self._has_key_file

    @cached_property
    def _has_key_file(self) -> bool:
        """A table's key is made before its first entry."""
        try:
            return bool(self._table.get(TABLE_KEY_PATH))
        except FileNotFoundError:
            return False

    def _key_at_hand(self) -> Key | None:
        """Return None if the key cannot be had. Whatever reads or writes rows asks again, and gets the error."""
        try:
            return self._load_key() if self._load_key else None
        except (MasterKeyError, DamagedData, UnsupportedTable):
            return None


def _is_entry(name: str) -> bool:
    return name.endswith(".json")


def _footer_start(checkpoint: bytes) -> int:
    return max(len(checkpoint) - _PARQUET_END - int.from_bytes(checkpoint[-_PARQUET_END:-4], "little"), 0)


def _find(name: str, content: bytes) -> re.Match[bytes] | None:
    if _is_entry(name):
        return _SIGNATURE.match(content, len(_ENTRY_START))
    end = _footer_start(content)
    found = _SIGNATURE.search(content, max(end - _MAX_SIGNATURE, 0), end)
    return found if found and found.end() == end else None


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(f"{name}\n".encode() + content).digest()


def _hmac(key: Key, digest: bytes) -> str:
    return hmac.digest(key.derive("log signature"), digest, "sha256")[:16].hex()
