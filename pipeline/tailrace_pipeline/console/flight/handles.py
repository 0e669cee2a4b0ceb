"""Tickets and prepared statements. Clients hold them, sealed, so that none can read, alter or borrow one."""

import os

import msgspec

from tailrace.crypto.keys import Key
from tailrace.errors import DamagedData, UsageError


class Statement(msgspec.Struct, frozen=True, tag=True):
    """A script, with all that it needs to run."""

    text: str
    database: str | None
    parameters: bytes = b""
    """One row, as Arrow IPC."""

    def __repr__(self) -> str:
        return "Statement()"


class Query(msgspec.Struct, frozen=True, tag=True):
    """The ticket for a script's last statement, which only reads. It runs each time that the ticket is fetched."""

    statement: Statement
    id: bytes = msgspec.field(default_factory=lambda: os.urandom(16))


class Outcome(msgspec.Struct, frozen=True, tag=True):
    """The ticket of a script that has already run. It holds the result, so fetching it never runs a write again."""

    rows: bytes
    """As Arrow IPC."""


Handle = Statement | Query | Outcome


def seal(handle: Handle, key: Key, user: str) -> bytes:
    return key.encrypt(msgspec.msgpack.encode(handle), _purpose(user))


def unseal(sealed: bytes, key: Key, user: str) -> Handle:
    try:
        handle: Handle = msgspec.msgpack.decode(key.decrypt(sealed, _purpose(user)), type=Handle)
    except (DamagedData, msgspec.DecodeError):
        raise unknown() from None
    return handle


def unknown() -> UsageError:
    return UsageError("This is no ticket or prepared statement that this user was given.", "Send the SQL again.")


def _purpose(user: str) -> str:
    return f"flight handle of {user}"
