"""Orders to the product's processes, left as files in a folder that they share with the harness."""

import contextlib
import os
import uuid
from collections import Counter
from pathlib import Path

LOST_ANSWER, FULL_DISK = "lost-answer", "full-disk"
"""The traps that are not failpoints."""


class Traps:
    def __init__(self, folder: Path) -> None:
        self._folder, self._hits = folder, Counter[str]()

    def arm(self, name: str, hit: int = 1) -> None:
        """It springs once, in the first process to get there so many times."""
        draft = self._folder / uuid.uuid4().hex
        draft.write_text(f"{hit} {draft.name}")
        draft.replace(self._folder / name)

    def is_armed(self, name: str) -> bool:
        return (self._folder / name).exists()

    def disarm(self, name: str) -> bool:
        """Return whether it had sprung."""
        with contextlib.suppress(FileNotFoundError):
            (self._folder / name).unlink()
            return False
        return True

    def springs(self, name: str) -> bool:
        """Count a hit of this process."""
        try:
            hit, arming = (self._folder / name).read_text().split()
        except FileNotFoundError:
            return False
        self._hits[arming] += 1
        return self._hits[arming] >= int(hit) and not self.disarm(name)

    def leave_note(self) -> None:
        """Before this process kills itself."""
        (self._folder / f"{os.getpid()}.sprung").touch()

    def has_killed(self, pid: int) -> bool:
        return (self._folder / f"{pid}.sprung").exists()
