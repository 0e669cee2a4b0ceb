"""What a commit says about itself, in the words that Spark uses. It is stored in clear, so it holds no row value."""

import getpass
import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

from tailrace.crypto.keys import Key
from tailrace.delta.log.actions import Action, Body, Metadata
from tailrace.delta.log.features import IN_COMMIT_TIMESTAMPS_PROPERTY

COMMENT = "COMMENT"
"""The operation that changes only a comment, which a mirror can go on after."""
OPTIMIZE = "OPTIMIZE"
VACUUM = "VACUUM"
REORG = "REORG"
ERASE = "ERASE"
CHANGE_PROTOCOL = "CHANGE PROTOCOL"
BACKFILLED_COLUMNS = "backfilledColumns"
"""The parameter that lists, by physical name, the new columns whose default a commit wrote into all rows."""
ENGINE = "Tailrace/"
_ENCRYPTED_PREFIX = "tailrace-sealed:"
_PURPOSE = "parameter of a commit"


@dataclass(frozen=True)
class Operation:
    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, int] = field(default_factory=dict)
    description: str | None = None
    user: str | None = None
    """By default, the account that runs this process."""
    read_version: int | None = None
    """The version that it read. By default, the one before its own."""
    tags: Mapping[str, str] = field(default_factory=dict)

    def action(self, timestamp: int, metadata: Metadata, read_version: int | None, *, is_blind_append: bool) -> Action:
        """Return the `commitInfo` action. `metadata` is the table's once this is committed."""
        has_passed_others = self.read_version not in (None, read_version)
        body: Body = {
            "inCommitTimestamp": timestamp if metadata.is_set(IN_COMMIT_TIMESTAMPS_PROPERTY) else None,
            "timestamp": timestamp,
            "userName": self.user or account_name(),
            "operation": self.name,
            "operationParameters": {name: _as_text(value) for name, value in self.parameters.items()},
            "readVersion": self.read_version if has_passed_others else read_version,
            "isolationLevel": "WriteSerializable" if has_passed_others else "Serializable",
            "isBlindAppend": is_blind_append,
            "operationMetrics": {name: str(value) for name, value in self.metrics.items()},
            "userMetadata": self.description,
            "tags": dict(self.tags) or None,
            "engineInfo": _engine(),
            "txnId": str(uuid.uuid4()),
        }
        return "commitInfo", {name: value for name, value in body.items() if value is not None}


def encrypt_parameter(parameter: Any, key: Key | None) -> str:
    """Encrypt a parameter that may quote values, as a predicate does. `key` is None for an unencrypted table."""
    return (
        _ENCRYPTED_PREFIX + key.encrypt_to_text(_as_text(parameter).encode(), _PURPOSE) if key else _as_text(parameter)
    )


def is_encrypted_parameter(parameter: Any) -> bool:
    return isinstance(parameter, str) and parameter.startswith(_ENCRYPTED_PREFIX)


def decrypt_parameter(parameter: str, key: Key) -> str:
    return key.decrypt_text(parameter.removeprefix(_ENCRYPTED_PREFIX), _PURPOSE).decode()


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


@cache
def _engine() -> str:
    return ENGINE + version("tailrace")


def account_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run under an id that has no name.
        return "tailrace"
