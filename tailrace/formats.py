"""Version numbers of what Tailrace stores, so that a release never misreads the work of a later one."""

import json
from typing import Any

from tailrace.errors import DamagedData, UnsupportedTable

FORMAT_VERSION = 1


def require_known_format(version: object, what: str) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise UnsupportedTable(
            f"{what} has format version {version}, and this release reads version {FORMAT_VERSION}.",
            "Upgrade Tailrace.",
        )


def dump_document(**fields: Any) -> bytes:
    return json.dumps({"format": FORMAT_VERSION, **fields}, indent=2).encode() + b"\n"


def load_document(content: bytes, what: str) -> dict[str, Any]:
    try:
        document = dict(json.loads(content))
    except (ValueError, TypeError, RecursionError) as error:
        raise DamagedData(f"{what} is damaged.") from error
    require_known_format(document.get("format"), what)
    return document
