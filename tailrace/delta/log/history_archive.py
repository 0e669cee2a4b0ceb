"""What DESCRIBE HISTORY shows of the commits that have left the log. It holds no value of any row.

A commit's statistics and predicates do, so the commit itself must go with the files that it names.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tailrace.delta.log.actions import Body
from tailrace.delta.log.log import Commit, Log

_FOLDER = "_tailrace_history"
_NAME = re.compile(r"(\d{20})-(\d{20})\.json")
"""A file is named after its first version and the time of its last."""
_COMMITS_PER_FILE = 1000


class Entry(NamedTuple):
    version: int
    timestamp: int
    added_bytes: int
    info: Body

    @classmethod
    def of(cls, commit: Commit) -> "Entry":
        # A file that is removed and added again only got another deletion vector.
        kept = {body["path"] for body in commit.bodies("remove")}
        size = sum(body["size"] for body in commit.bodies("add") if body["path"] not in kept)
        return cls(commit.version, commit.timestamp, size, commit.info)


def store(log: Log, versions: range, since: float, check_cancelled: Callable[[], None]) -> None:
    """Archive those of these versions that were committed after `since`, a time in seconds."""
    for first in versions[::_COMMITS_PER_FILE]:
        entries = []
        for version in range(first, min(first + _COMMITS_PER_FILE, versions.stop)):
            check_cancelled()
            entries.append(Entry.of(log.commit(version)))
        if entries := [_without_values(entry) for entry in entries if entry.timestamp > since * 1000]:
            # The file is shaped like a commit, so that it can be signed like one.
            content = json.dumps({"commitInfo": {"entries": entries}}, separators=(",", ":"))
            log.put_signed(f"{_FOLDER}/{entries[0].version:020}-{entries[-1].timestamp:020}.json", content.encode())


def delete_until(log: Log, when: float) -> None:
    storage = log.folder.storage
    storage.delete_all([f"{_FOLDER}/{name[0]}" for name in _names(log) if int(name[2]) <= when * 1000])


def entries_before(log: Log, stop: int) -> Iterator[Entry]:
    """Yield archived entries, newest first. Files overlap where a clean-up was cut short."""
    for name in reversed(_names(log)):
        if int(name[1]) < stop:
            try:
                entries = log.read_signed(f"{_FOLDER}/{name[0]}", _parsed)
            except FileNotFoundError:  # It has just expired.
                return
            yield from (entry for entry in reversed(entries) if entry.version < stop)
            stop = int(name[1])


def _names(log: Log) -> list[re.Match[str]]:
    return list(filter(None, map(_NAME.fullmatch, log.folder.storage.list(_FOLDER))))


def _parsed(content: bytes) -> list[Entry]:
    return [Entry(*entry) for entry in json.loads(content)["commitInfo"]["entries"]]


def _without_values(entry: Entry) -> Entry:
    parameters = entry.info.get("operationParameters") or {}
    kept = {name: value for name, value in parameters.items() if "predicate" not in name.lower()}
    # Fields of our own, which DESCRIBE HISTORY does not show, may have the statistics of files.
    shown = {name: value for name, value in entry.info.items() if not name.startswith("tailrace")}
    return entry._replace(info=shown | {"operationParameters": kept})
