"""Results and uploads that wait for their user: encrypted, and in the warehouse, where every console finds them."""

import json
import re
import time
import uuid
from typing import Any

from tailrace.base import formats
from tailrace.erasure.copies import CONSOLE_FOLDER
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.console.web.errors import HttpError

KEPT_SECONDS = 3600
_ID = re.compile(r"([0-9]{1,12})-[0-9a-f]{32}")


class TempStore:
    """Stores numbered or named parts, which can be decrypted only for the user who wrote them."""

    def __init__(self, warehouse: Warehouse, user: str | None, store_id: str) -> None:
        if has_expired(store_id):
            raise _gone()
        self._key = warehouse.message_key
        self._storage = warehouse.storage.child(f"{CONSOLE_FOLDER}/{store_id}")
        self._purpose = f"console file {store_id} of {user}"

    def put(self, part: int | str, content: bytes | memoryview) -> None:
        self._storage.put(str(part), self._key.encrypt(content, f"part {part} of {self._purpose}"))

    def get(self, part: int | str) -> bytes:
        try:
            return self._key.decrypt(self._storage.get(str(part)), f"part {part} of {self._purpose}")
        except FileNotFoundError:
            raise _gone() from None


def new_id(writing_seconds: float) -> str:
    """Return a new id for a store. The id begins with the time at which the store expires."""
    return f"{int(time.time() + writing_seconds + KEPT_SECONDS)}-{uuid.uuid4().hex}"


def has_expired(store_id: str) -> bool:
    match = _ID.fullmatch(store_id)
    return match is None or int(match[1]) < time.time()


def discard(warehouse: Warehouse, store_id: str) -> None:
    if _ID.fullmatch(store_id):
        warehouse.storage.delete_folder(f"{CONSOLE_FOLDER}/{store_id}")


def sweep(warehouse: Warehouse) -> None:
    for store_id in warehouse.storage.list(CONSOLE_FOLDER):
        if has_expired(store_id):
            discard(warehouse, store_id)


def encrypt_document(warehouse: Warehouse, fields: dict[str, Any], purpose: str) -> str:
    """Return the fields as encrypted text, for the catalog or a cookie."""
    return formats.CONSOLE_DOCUMENT.dump(
        sealed=warehouse.message_key.encrypt_to_text(json.dumps(fields).encode(), purpose)
    ).decode()


def decrypt_document(warehouse: Warehouse, document: str, purpose: str) -> dict[str, Any]:
    text = formats.CONSOLE_DOCUMENT.load(document.encode(), f"The {purpose}")["sealed"]
    return dict(json.loads(warehouse.message_key.decrypt_text(text, purpose)))


def _gone() -> HttpError:
    return HttpError("That result or upload is no longer kept.", "Run the script or upload the file again.", 404)
