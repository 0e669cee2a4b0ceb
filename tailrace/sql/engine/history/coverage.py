"""Which tables and times a history can answer for. Any other question is refused, as its answer could be wrong."""

from collections.abc import Container, Sequence
from datetime import UTC, datetime, timedelta

from tailrace.catalog.catalog import Catalog, TableEntry, TableKind
from tailrace.catalog.source_progress import SourceProgress
from tailrace.errors import NotFound
from tailrace.stream.lifecycle import State
from tailrace.warehouse.history.earlier_values import earlier_values
from tailrace.warehouse.history.reading import History
from tailrace.warehouse.history.records import CLOCK_APPLICATION, Period

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class OutsideHistory(NotFound):
    """A time at which the history does not know what the source held."""

    kind = "not_found"


def no_history(entry: TableEntry) -> NotFound:
    if entry.kind != TableKind.BINLOG:
        return NotFound(
            f"{entry.full_name} is a managed table, which has no source and so no history of a source's changes.",
            "Use TIMESTAMP AS OF or table_changes, which go by the table's own commits.",
        )
    return NotFound(
        f"The table {entry.full_name} keeps no history.",
        "Set `history = true` in the config's section of its source or of the table. The history begins at the next"
        " sync. TIMESTAMP AS OF and table_changes work without it, by Tailrace's own commits.",
    )


def periods_of_stopped(history: History, entry: TableEntry, catalog: Catalog) -> list[Period]:
    """Return the periods of a table that is not in its source's consistent point. They end where it stopped."""
    status = SourceProgress(catalog, entry.source_name).statuses().get(entry.stream_name)
    has_stopped = status and status.state is not State.STREAMING and entry.kind == TableKind.BINLOG
    stopped_at = status.complete_at if status and has_stopped else None
    end = max(history.snapshot.applications.get(CLOCK_APPLICATION, 0), int((stopped_at or 0) * 1e6))
    return [(first, max(first, end) if last is None else last) for first, last in history.periods]


def require_covered(name: str, periods: Sequence[Period], at: datetime) -> None:
    time = (at - _EPOCH) // _MICROSECOND
    ends = [last for first, last in periods if first <= time]
    if ends and (ends[-1] is None or time <= ends[-1]):
        return
    if not periods:
        raise OutsideHistory(
            f"The history of {name} has not begun, as the table's snapshot is not finished.",
            "Ask again once `tailrace status` shows the table as streaming.",
        )
    refusal = f"The history of {name} does not cover {_shown(time)}."
    earliest = f"The earliest time that it covers is {_shown(periods[0][0])}."
    if not ends:
        raise OutsideHistory(
            f"{refusal} {earliest}",
            "Ask for that time or a later one. A history begins when it is turned on, and keeps changes for its"
            " `history_retention`.",
        )
    end = _shown(ends[-1] or 0)
    if len(ends) == len(periods):
        raise OutsideHistory(
            f"{refusal} It ends at {end}, when the table stopped following its source or keeping history. {earliest}",
            "Ask for a time up to that end. `tailrace status` says whether the table follows its source.",
        )
    raise OutsideHistory(
        f"{refusal} It has a gap after {end} and before {_shown(periods[len(ends)][0])}, in which the table was re-read"
        f" or kept no history. {earliest}",
        "Ask for a time outside the gap. DESCRIBE HISTORY gives the reason of each re-read.",
    )


def require_fitting(history: History, columns: Container[str], at: datetime) -> None:
    """Refuse a column that held values at that time which its present type cannot show."""
    metadata = history.snapshot.metadata
    for name, successor, times in earlier_values(metadata):
        if successor in columns and (at - _EPOCH) // _MICROSECOND in times:
            raise OutsideHistory(
                f"From {_shown(times.start)} until {_shown(times.stop)}, the column {successor} of {metadata.name} had"
                " values that do not fit its present type.",
                "Ask for another time, or leave that column out. FOR SYSTEM_TIME ALL and table_history have its old"
                f" values in the column {name}.",
            )


def _shown(time: int) -> str:
    """With every digit, so that it can be pasted into a query."""
    return f"{(_EPOCH + time * _MICROSECOND).replace(tzinfo=None)} UTC"
