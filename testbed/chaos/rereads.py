"""Which re-reads the faults and schema changes under way explain. Any other could mend a loss, and so hide it."""

import fnmatch
from collections import defaultdict
from collections.abc import Iterable

from tailrace.stream.reasons import ALTERED_DURING_SNAPSHOT, IS_NEW
from testbed.chaos.bank import Change

_OF_A_LOSS = "a row that the table lacks"
_OF_A_BROKEN_READING = (
    ALTERED_DURING_SNAPSHOT.text,
    IS_NEW.text,
    "the processor was stopped during its snapshot",
    "the server has lost changes that its chunks may hold",
    "the notes of its unfinished re-read are gone",
)
"""A reading that had a cause starts again under one of these."""
_OF_A_DEFINITION = (
    "its definition changed at the source",
    "its columns or its replica identity changed",
    "the log's rows cannot be matched",
    "was rewritten before the log was read that far",
)
_OF_A_FAILOVER = "promoted without some changes"


class Rereads:
    def __init__(self) -> None:
        self._reasons: defaultdict[str, set[str]] = defaultdict(set)
        """By a pattern of tables, words that a reason may hold."""
        self._changes: defaultdict[str, list[str]] = defaultdict(list)
        self._failed_over: set[str] = set()

    def expect_any(self, *patterns: str) -> None:
        """For tables that are read in any case: whatever else happens to them meanwhile can give the reason."""
        for pattern in patterns:
            self._reasons[pattern].add("")

    def note_change(self, source: str, change: Change) -> None:
        """As docs/reference/source-behaviour.md prices it. A source is named after its kind."""
        table = f"{source}.{change.table}"
        self._changes[table].append(change.kind)
        # Postgres rewrites a table to widen an integer, and does not log the order of a drop and another change.
        moves = [kind for kind in self._changes[table] if kind in ("add-column", "fill-column", "drop-column")]
        is_unclear = "drop-column" in moves and len(moves) > 1
        if source == "postgres" and (change.kind == "widen-column" or is_unclear):
            self._reasons[table].update(_OF_A_DEFINITION, _OF_A_BROKEN_READING)
        elif change.kind == "create":
            self._reasons[table].update(_OF_A_BROKEN_READING)

    def note_failover(self, source: str) -> None:
        self._failed_over.add(source)

    def require_explained(self, table: str, reasons: Iterable[str]) -> None:
        allowed = [words for pattern, its in self._reasons.items() if fnmatch.fnmatch(table, pattern) for words in its]
        # The primary holds the log back for its standby, but neither snapshots nor the catalog.
        source = table.partition(".")[0]
        is_read = any(pattern.startswith(source) for pattern in self._reasons)
        if source in self._failed_over and is_read:
            allowed.append(_OF_A_FAILOVER)
        elif source in self._failed_over and table in self._changes:
            allowed.append("its definition may hold")
        for reason in reasons:
            is_explained = _OF_A_LOSS not in reason and any(words in reason for words in allowed)
            assert is_explained, f"no fault explains the re-read of {table}: {reason}"

    def clear(self) -> None:
        self._reasons.clear()
        self._changes.clear()
        self._failed_over.clear()
