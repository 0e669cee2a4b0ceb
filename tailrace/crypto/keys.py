"""The master key wraps one key for each table, and every file gets its own key from that."""

import base64
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from tailrace.base import formats
from tailrace.errors import DamagedData, MasterKeyError
from tailrace.storage.base import Storage
from tailrace.storage.local import LocalStorage

MASTER_KEY_VARIABLE = "TAILRACE_MASTER_KEY"
TABLE_KEY_PATH = "_tailrace/key.json"
_KEY_BYTES = 32
_NONCE_BYTES = 12
_MASTER_KEY_PREFIX = "tailrace-key-1:"
_TABLE_KEY = "table key"


class Key:
    """256 secret bits, used only through the keys derived from them for each purpose."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @classmethod
    def generate(cls) -> Self:
        return cls(os.urandom(_KEY_BYTES))

    @property
    def id(self) -> str:
        """Names the key without revealing it."""
        return self.derive("id")[:8].hex()

    def late_mark(self, first_signed: int | None) -> str:
        """Proves that the table's log may be unsigned before that version, which is None while it is not yet known."""
        version = "" if first_signed is None else str(first_signed)
        return f"{version}:{self.derive(f'late key {version}')[:16].hex()}"

    def derive(self, purpose: str) -> bytes:
        return HKDFExpand(hashes.SHA256(), _KEY_BYTES, purpose.encode()).derive(self._secret)

    def encrypt(self, content: bytes | memoryview, purpose: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + AESGCM(self.derive(purpose)).encrypt(nonce, memoryview(content).cast("B"), None)

    def decrypt(self, encrypted: bytes | memoryview, purpose: str) -> bytes:
        view = memoryview(encrypted).cast("B")
        try:
            return AESGCM(self.derive(purpose)).decrypt(view[:_NONCE_BYTES], view[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError) as error:
            raise DamagedData(f"Cannot decrypt the {purpose}: it was damaged or altered.") from error

    def encrypt_to_text(self, content: bytes, purpose: str) -> str:
        """Encrypt, as text for a JSON document."""
        return base64.b64encode(self.encrypt(content, purpose)).decode()

    def decrypt_text(self, text: str, purpose: str) -> bytes:
        try:
            encrypted = base64.b64decode(text)
        except ValueError:
            encrypted = b""
        return self.decrypt(encrypted, purpose)

    def wrap(self, key: "Key", purpose: str) -> str:
        return self.encrypt_to_text(key._secret, purpose)

    def unwrap(self, wrapped: str, purpose: str) -> "Key":
        return Key(self.decrypt_text(wrapped, purpose))

    def line(self) -> bytes:
        """Return the key as a line of a key file."""
        return f"{_MASTER_KEY_PREFIX}{self.revealed()}\n".encode()

    def revealed(self) -> str:
        return base64.b64encode(self._secret).decode()


class MasterKey(Key):
    """A warehouse's master key as it was last read. During a rotation it can also unwrap with the `retiring` key."""

    def __init__(self, key: Key, retiring: Key | None, latest: Callable[[], "MasterKey"]) -> None:
        super().__init__(key._secret)
        self.retiring = retiring
        self.latest = latest


def find_master_key(key_file: Path) -> Key | None:
    """Return the key from the environment, or else from the key file."""
    if text := os.environ.get(MASTER_KEY_VARIABLE):
        return parse_master_key(text, MASTER_KEY_VARIABLE)
    return read_key_file(key_file)


def read_key_file(key_file: Path) -> Key | None:
    try:
        return parse_master_key(key_file.read_text(errors="replace"), f"The key file {key_file}")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise MasterKeyError(
            f"Cannot read the key file {key_file}: {error.strerror}.", "Let this user read it."
        ) from error


def create_master_key(key_file: Path, key: Key | None = None) -> Key:
    """Never replaces a key: of two racing processes, both go on with the winner's."""
    LocalStorage(key_file.parent, file_mode=0o600).put_if_absent(key_file.name, (key or Key.generate()).line())
    return parse_master_key(key_file.read_text(), f"The key file {key_file}")


def parse_master_key(text: str, place: str) -> Key:
    encoded = text.strip().removeprefix(_MASTER_KEY_PREFIX)
    try:
        secret = bytes.fromhex(encoded) if len(encoded) == 2 * _KEY_BYTES else base64.b64decode(encoded, validate=True)
    except ValueError:
        secret = b""
    if len(secret) != _KEY_BYTES:
        raise MasterKeyError(
            f"{place} does not hold a master key.",
            "Give it the line from the warehouse's key file, or for a new warehouse `openssl rand -base64 32`.",
        )
    return Key(secret)


def create_table_key(table: Storage, master: Key, *, is_late: bool = False) -> Key:
    """A late key is one for a table that was made without, and whose log therefore begins with unsigned entries."""
    new = Key.generate()
    table.put_if_absent(TABLE_KEY_PATH, _document(new, master, new.late_mark(None) if is_late else None))
    key = load_table_key(table, master)
    _follow_rotations(table, key, master)
    return key


def save_table_key(table: Storage, key: Key, master: Key, mark: str | None) -> None:
    """`mark` is the stored `late_mark`."""
    table.put(TABLE_KEY_PATH, _document(key, master, mark))


def late_mark(table: Storage) -> str | None:
    """Return the key file's `Key.late_mark`, unchecked."""
    return formats.TABLE_KEY.load(table.get(TABLE_KEY_PATH), _place(table)).get("late")


def first_signed_version(table: Storage, key: Key | None) -> float:
    """Return the version from which the key file requires signatures. Only with the key is its claim checked."""
    if not (found := re.fullmatch(r"([0-9]{0,19}):[0-9a-f]+", str(late_mark(table)))):
        return 0
    version = int(found[1]) if found[1] else None
    if key and found[0] != key.late_mark(version):
        return 0
    return math.inf if version is None else version


def note_first_signed_version(table: Storage, key: Key, master: Key, version: int) -> None:
    if first_signed_version(table, key) == math.inf:
        save_table_key(table, key, master, key.late_mark(version))
        _follow_rotations(table, key, master)


def load_table_key(table: Storage, master: Key) -> Key:
    try:
        wrapped = wrappings(table)
    except FileNotFoundError as error:
        raise DamagedData(f"{_place(table)} is missing.") from error
    try:
        if key := unwrapped(wrapped, master):
            return key
    except DamagedData as error:
        raise DamagedData(f"{_place(table)} is damaged or was altered.") from error
    if isinstance(master, MasterKey) and (latest := master.latest()).id != master.id:
        return load_table_key(table, latest)
    raise MasterKeyError(f"{_place(table)} belongs to master key {' or '.join(wrapped)}, not to {master.id}.")


def wrappings(table: Storage) -> dict[str, str]:
    """Return the table's wrapped keys, each under the id of the master key that wraps it."""
    wrapped = formats.TABLE_KEY.load(table.get(TABLE_KEY_PATH), _place(table)).get("wrapped")
    if not (isinstance(wrapped, dict) and wrapped and all(isinstance(text, str) for text in wrapped.values())):
        raise DamagedData(f"{_place(table)} is damaged.")
    return wrapped


def unwrapped(wrapped: dict[str, str], master: Key) -> Key | None:
    for key in (master, master.retiring if isinstance(master, MasterKey) else None):
        if key and key.id in wrapped:
            return key.unwrap(wrapped[key.id], _TABLE_KEY)
    return None


def _follow_rotations(table: Storage, key: Key, master: Key) -> None:
    """A rotation that begins after this check finds the key; one that began before may have passed the folder."""
    while isinstance(master, MasterKey) and (latest := master.latest()).id != master.id:
        save_table_key(table, key, master := latest, late_mark(table))


def _document(key: Key, master: Key, mark: str | None) -> bytes:
    late = {"late": mark} if mark else {}
    return formats.TABLE_KEY.dump(wrapped={master.id: master.wrap(key, _TABLE_KEY)}, **late)


def _place(table: Storage) -> str:
    return f"The table key {table.location}/{TABLE_KEY_PATH}"
