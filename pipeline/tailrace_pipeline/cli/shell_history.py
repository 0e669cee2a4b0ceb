"""The shell's history: a private file for each warehouse and user, with no password or credential in it."""

import contextlib
import json
import os
from pathlib import Path
from urllib.parse import quote

from tailrace.base import formats
from tailrace.errors import TailraceError
from tailrace.sql.syntax.redaction import redact
from tailrace.storage.local import LocalStorage
from tailrace.warehouse.warehouse import Warehouse

HISTORY_VARIABLE = "TAILRACE_HISTORY"
_KEPT_ENTRIES = 1000
_MAX_ENTRY = 20_000
_PURPOSE = "shell history"


class History:
    """The stored history. It is encrypted, because statements hold row values. No error in it stops the shell."""

    def __init__(self, warehouse: Warehouse, user: str | None) -> None:
        self._warehouse = warehouse
        state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))  # noqa: PTH111
        name = f"history-{warehouse.id}" + (f"-{quote(user, safe='')}" if user else "")
        self._path = None if os.environ.get(HISTORY_VARIABLE) == "off" else state / "tailrace" / name

    def entries(self) -> list[str]:
        lines = []
        entries = []
        with contextlib.suppress(OSError, TailraceError):
            lines = self._path.read_bytes().splitlines(keepends=True) if self._path else []
            if self._path and len(lines) > 2 * _KEPT_ENTRIES:
                LocalStorage(self._path.parent, 0o600).put(self._path.name, b"".join(lines[-_KEPT_ENTRIES:]))
        for line in lines[-_KEPT_ENTRIES:]:
            with contextlib.suppress(ValueError, KeyError, TypeError, TailraceError):
                entries.append(self._decoded(json.loads(line)))
        return entries

    def add(self, script: str) -> str:
        """Store the script without its secrets, and return it in that form."""
        entry = redact(script).strip()
        with contextlib.suppress(OSError, TailraceError):
            if self._path and len(entry) <= _MAX_ENTRY:
                line = json.dumps({"format": formats.SHELL_HISTORY.version, **self._encoded(entry)})
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "w") as file:
                    file.write(line + "\n")
        return entry

    def _encoded(self, entry: str) -> dict[str, str]:
        return {"sealed": self._warehouse.message_key.encrypt_to_text(entry.encode(errors="replace"), _PURPOSE)}

    def _decoded(self, line: dict[str, str]) -> str:
        if "sealed" in line:
            return self._warehouse.message_key.decrypt_text(line["sealed"], _PURPOSE).decode()
        return line["text"]
