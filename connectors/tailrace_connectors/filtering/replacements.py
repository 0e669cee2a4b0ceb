"""Remembering the new tables that may be a filtered one, whose name another table has taken.

Once the table of that name has been re-read, nothing at the source shows this any more. So it is kept in the storage.
"""

import contextlib
from collections.abc import Mapping, Set
from functools import cached_property
from typing import NamedTuple

from tailrace.base import formats
from tailrace.catalog.table_manifest import OWN_FOLDER
from tailrace.storage.base import Storage


class Replaced(NamedTuple):
    sections: Set[str]
    """Those whose table the log shows may have been replaced, since the last schema discovery."""
    held: Mapping[str, str]
    """The new tables that are blocked, each with the section whose table it may be."""


class Replacements:
    def __init__(self, storage: Storage | None, source: str, *, records: bool) -> None:
        """`records` is set only for the capture. `storage` is None without a warehouse."""
        self._storage = storage
        self._path = f"{OWN_FOLDER}/replacements/{source}.json"
        self._records = records

    @cached_property
    def state(self) -> Replaced:
        with contextlib.suppress(FileNotFoundError):
            if self._storage:
                stored = formats.REPLACEMENTS.load(self._storage.get(self._path), self._path)
                return Replaced(set(stored["sections"]), stored["held"])
        return Replaced(set(), {})

    def note(self, section: str) -> None:
        self.store(Replaced({*self.state.sections, section}, self.state.held))

    def store(self, state: Replaced) -> None:
        if state != self.state and self._records and self._storage:
            self._storage.put(self._path, formats.REPLACEMENTS.dump(sections=sorted(state.sections), held=state.held))
        self.state = state
