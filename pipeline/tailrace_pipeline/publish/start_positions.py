"""Where a sink begins to read each table. docs/guides/sinks.md gives the rules of `start`."""

import contextlib

from tailrace.base.thread_pools import for_each
from tailrace.catalog.catalog import TableEntry
from tailrace.config.sinks import Start
from tailrace.delta.cdf.cursor import FeedPosition, starting_position
from tailrace.delta.log.log import Log
from tailrace.delta.log.retention import first_retained_version
from tailrace.errors import TailraceError
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.publish.subscription import Subscription


def enrolment_positions(warehouse: Warehouse, sink: str) -> dict[str, FeedPosition | None]:
    """Return the first position of each table that matches at the sink's first run, or None if it is unreadable."""
    start = warehouse.config.sinks[sink].start
    entries = [assignment.entry for assignment in Subscription(warehouse, sink).assignments({})]
    positions: dict[str, FeedPosition | None] = dict.fromkeys(entry.id for entry in entries)

    def find(entry: TableEntry) -> None:
        with contextlib.suppress(TailraceError):  # It is reported when the table is first read.
            log = warehouse.open_table(entry).log
            if entry.dropped_at:
                # A dropped table is not published. If UNDROP brings it back, the destination will need its rows.
                positions[entry.id] = FeedPosition(log.versions().stop, in_snapshot=start in ("earliest", "snapshot"))
            else:
                positions[entry.id] = reading_position(log, None, start)

    for_each(find, entries)
    return positions


def reading_position(log: Log, saved: FeedPosition | None, start: Start) -> FeedPosition:
    """Return where to read from: the saved position, or else the one that `start` asks for.

    A planned snapshot that has not begun moves to the latest version, if its own version can no longer be read.
    """
    if saved is None:
        return FeedPosition(start) if isinstance(start, int) else starting_position(log, start)
    if awaits_snapshot(saved) and not (
        saved.version in log.versions() and saved.version >= first_retained_version(log.snapshot())
    ):
        return starting_position(log, "snapshot")
    return saved


def awaits_snapshot(position: FeedPosition) -> bool:
    return position.in_snapshot and not position.passed
