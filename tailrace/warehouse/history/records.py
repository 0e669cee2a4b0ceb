"""How a commit of a binlog table and its part of the history become one atomic step.

The history's new files are written first. The binlog table's commit then names them, in a `Record` inside its
`commitInfo`, and that commit decides. Only afterwards are the files added to the history's own log. After a crash in
between, whoever next opens the history for writing adds them. So the history has each change exactly when the table
has, and needs no position of its own. Changes that cancel out get a commit of the table that changes no row.

Both logs have a `txn` action with the table's version at its last record, which shows whether the history lags.
"""

import json
from collections.abc import Mapping
from typing import Any, Final, Self, TypeVar

import msgspec

from tailrace.base import formats
from tailrace.delta.log.actions import Body, DataFile, Metadata
from tailrace.delta.log.log import Commit
from tailrace.delta.log.snapshot import Snapshot
from tailrace.errors import DamagedData
from tailrace.stream.withheld_columns import Heir

RECORDED_APPLICATION: Final = "tailrace-history"
SEQUENCE_APPLICATION: Final = "tailrace-history-sequence"
CLOCK_APPLICATION: Final = "tailrace-history-clock"
"""These two are in the history's log, and have its highest `_sequence` and `_tailrace_clock`."""
EXPIRED_APPLICATION: Final = "tailrace-history-expired"
"""This one has the time up to which the retention has removed changes."""
RECORD_FIELD: Final = "tailraceHistory"
STATE_PROPERTY: Final = "tailrace.history"

_MAX_PERIODS = 1000
Stored = TypeVar("Stored")
Period = tuple[int, int | None]
"""Two times by the source's clock, in microseconds since 1970 and both included. The second is None if it goes on."""


class State(msgspec.Struct, frozen=True):
    """What the history knows of itself. It is stored in clear as a property, under the names of these fields."""

    is_on: bool = False
    section: str = ""
    """The table's name when its section of the config last applied, which goes on applying after a rename."""
    key: tuple[str, ...] | None = None
    """The physical names of the key that all rows have had. It is empty if there was none, or more than one."""
    periods: tuple[Period, ...] = ()
    """The times at which the history is complete. Between them the table did not follow the log, or kept no history."""
    is_level: bool = False
    """Whether it replays to the table. If not, the next snapshot's end makes up the difference."""

    @classmethod
    def of(cls, history: Metadata) -> Self:
        if STATE_PROPERTY not in history.properties:
            return cls()
        return _parsed(history.properties[STATE_PROPERTY], cls, f"The property {STATE_PROPERTY} of {history.name}")

    @property
    def is_complete(self) -> bool:
        return bool(self.periods) and self.periods[-1][1] is None

    def complete_until(self, last: int) -> Self:
        if not self.is_complete:
            return self
        return msgspec.structs.replace(self, periods=(*self.periods[:-1], (self.periods[-1][0], last)))

    def complete_from(self, first: int) -> Self:
        periods = [*self.periods]
        if periods and first <= (periods[-1][1] or 0):
            first = periods.pop()[0]
        # Give up the shortest period, other than the one with which the history begins.
        if len(periods) >= _MAX_PERIODS:
            periods.remove(min(periods[1:], key=lambda period: (period[1] or 0) - period[0]))
        return msgspec.structs.replace(self, periods=(*periods, (first, None)))

    def properties(self) -> dict[str, str]:
        return {STATE_PROPERTY: json.dumps(_document(self), separators=(",", ":"))}


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """One commit's part of the history. It is stored under the names of these fields."""

    history_id: str
    """The id in the history's metadata. A history that was lost and begun anew has another."""
    previous: int
    """The `recorded_version` of the history that this record continues."""
    sequence: int
    clock: int
    is_encrypted: bool
    adds: tuple[Body, ...] = ()
    """The `add` actions of the new files, whose rows are in the order of `_sequence`."""
    is_logged: bool = False
    """Whether the rows are just the changes that make up the commit. Then each `b` comes directly before its row."""
    state: State | None = None
    """Set if it changes."""
    retyped: tuple[str, ...] = ()
    """The columns that a re-read gave another type. The table drops their old values, and the history converts them."""
    purges: bool = False
    """Whether the columns that the commit drops were excluded or hashed, so that the next version's files lack them."""
    heirs: dict[str, Heir] = {}
    """The new columns that take over the values of one that is or was withheld."""

    @classmethod
    def of(cls, commit: Commit) -> Self | None:
        if RECORD_FIELD not in commit.info:
            return None
        return _parsed(json.dumps(commit.info[RECORD_FIELD]), cls, f"The history's record in version {commit.version}")

    @property
    def files(self) -> list[DataFile]:
        return [DataFile.from_body(body) for body in self.adds]

    def info(self) -> dict[str, Any]:
        return {RECORD_FIELD: _document(self)}


def recorded_version(snapshot: Snapshot) -> int:
    """Return the binlog table's version at the last record that this log has, or -1. Either log may be asked."""
    return snapshot.applications.get(RECORDED_APPLICATION, -1)


def _document(stored: msgspec.Struct) -> Mapping[str, Any]:
    return {"format": formats.HISTORY.version, **msgspec.to_builtins(stored)}


def _parsed(text: str, kind: type[Stored], what: str) -> Stored:
    try:
        return msgspec.convert(formats.HISTORY.load(text.encode(), what), kind)
    except msgspec.ValidationError as error:
        raise DamagedData(f"{what} is damaged.") from error
