"""Foreign-key actions that meet a filter.

The connector builds an action from the parent's logged row, so it reaches the children of a parent that is filtered
out. But the apply side carries it out on the copy, which cannot show two things: the rows that start to match because
their foreign key changes, and the further actions of rows that it lacks. Nor can an action be carried out on rows that
were looked up after it ran. The tables concerned are re-read.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from tailrace.stream.messages import Cascade, ForeignKeyLink
from tailrace.stream.positions import Position
from tailrace_connectors.filtering.filters import Filter

_MOVED = "a foreign-key action changed a column that a `where` reads"
_UNSEEN = "a foreign-key action reached it through a table whose `where` leaves rows out"
_AHEAD = "a foreign-key action ran before its `where` looked up values that the log left out (binlog_row_image)"


def followed_part(
    event: Cascade, filters: Mapping[str, Filter], outdated: Collection[str], looked_up: Mapping[str, Position]
) -> tuple[Cascade | None, dict[str, str]]:
    """Return what the copy can follow of the action, and the tables to re-read, each with the reason.

    The rows of the `outdated` tables were chosen by an earlier condition. `looked_up` has the source's position after
    each table's last lookup.
    """
    lost = {link.child: _UNSEEN for link in event.onward if link.parent in filters or link.parent in outdated}
    for link in _updating(event):
        if link.child in filters and not set(link.columns).isdisjoint(filters[link.child].columns):
            lost[link.child] = _MOVED
    for link in event.link, *event.onward:
        if link.child in looked_up and looked_up[link.child].covers_each(event.origin, event.transactions).any():
            lost[link.child] = _AHEAD
    while more := {it.child: lost[it.parent] for it in event.onward if it.parent in lost and it.child not in lost}:
        lost |= more
    if event.table in lost:
        return None, lost
    return replace(event, onward=tuple(link for link in event.onward if link.child not in lost)), lost


def _updating(event: Cascade) -> set[ForeignKeyLink]:
    """Return the links whose action may change their child's foreign key, rather than delete its rows."""
    updating = {event.link} if event.new is not None else set()
    updating |= {it for it in (event.link, *event.onward) if it.on_delete == "SET NULL" and event.new is None}
    while True:
        changed = {(link.child, column) for link in updating for column in link.columns}
        more = {link for link in event.onward if any((link.parent, column) in changed for column in link.referenced)}
        if more <= updating:
            return updating
        updating |= more
