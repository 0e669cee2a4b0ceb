"""Which versions of each table a sink publishes: those that were committed under a name that its patterns match."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.cdf.cursor import FeedPosition, starting_position
from tailrace.delta.log.actions import Metadata
from tailrace.errors import NotFound, Retry, TailraceError
from tailrace.warehouse.warehouse import Warehouse
from tailrace_sinks.feed.batches import as_named_in


class FormerNameRange(NamedTuple):
    """The unpublished versions that a table committed under a name which it has since lost, by a rename or a drop."""

    name: str
    """With its database."""
    end: int
    """The version after the last of them."""
    ended_at: int
    """The time of the last of them."""


@dataclass(frozen=True)
class Assignment:
    entry: TableEntry
    end: float = math.inf
    """The first version that the sink does not publish."""
    former_name: FormerNameRange | None = None


class Subscription:
    def __init__(self, warehouse: Warehouse, sink: str) -> None:
        self._warehouse = warehouse
        self._config = warehouse.config.sinks[sink]
        self._by_table: dict[TableEntry, Assignment | None] = {}

    def assignments(self, positions: Mapping[str, FeedPosition | None]) -> list[Assignment]:
        return list(filter(None, self.by_table(positions).values()))

    def by_table(self, positions: Mapping[str, FeedPosition | None]) -> Mapping[TableEntry, Assignment | None]:
        """Return the assignment of every table, including dropped ones, or None if the sink does not publish it.

        A table's Delta log is read only when its catalog entry has changed.
        """
        catalog = self._warehouse.catalog
        earlier = self._by_table
        # List the live tables first, so that a table which is dropped between the two queries is not missed.
        entries = {entry.id: entry for entry in (*catalog.tables(), *catalog.tables(dropped=True))}
        self._by_table = {
            entry: earlier[entry] if entry in earlier else self._assignment(entry, positions.get(id_))
            for id_, entry in entries.items()
        }
        return self._by_table

    def _assignment(self, entry: TableEntry, position: FeedPosition | None) -> Assignment | None:
        matches = self._config.selects(entry.full_name)
        is_dropped = entry.dropped_at is not None
        if self._config.keeps_copies:
            return Assignment(entry) if matches and not is_dropped else None
        if not (entry.may_be_renamed or (matches if is_dropped else position and not matches)):
            return Assignment(entry) if matches else None
        try:
            return self._from_log(entry, position, matches=matches)
        except TailraceError as error:
            if is_dropped and isinstance(error, NotFound):  # Its folder was deleted.
                return None
            if not matches and error.retry is Retry.BACKOFF:
                raise
            return Assignment(entry) if matches else None  # The error is reported when the table is read.

    def _from_log(self, entry: TableEntry, position: FeedPosition | None, *, matches: bool) -> Assignment | None:
        """Work out the assignment of a table that may have had another name, from its Delta log.

        `matches` says whether the sink takes the present name. The commits from the sink's position on are scanned for
        renames, and the first rename ends the `former_name`. If the present name does not match, the assignment ends at
        the first rename to a name that the sink does not take.
        """
        log = self._warehouse.open_table(entry).log
        versions = log.versions()
        follows = matches and entry.dropped_at is None
        first = max((position or starting_position(log, "earliest")).version, versions.start)
        if first >= versions.stop:
            return Assignment(entry) if follows else None
        name = as_named_in(log.snapshot(first).metadata, entry).full_name
        if follows and name == entry.full_name:
            return Assignment(entry)
        if not (matches or self._config.selects(name)):
            return None
        end = versions.stop
        former_name = FormerNameRange(name, first, 0)
        for commit in map(log.commit, range(first, versions.stop)):
            names = [as_named_in(Metadata.from_body(body), entry).full_name for body in commit.bodies("metaData")]
            if former_name.end == commit.version and names in ([], [name]):
                former_name = FormerNameRange(name, commit.version + 1, commit.timestamp)
            elif matches:
                break
            elif names and not self._config.selects(names[0]):
                end = commit.version
                break
        return Assignment(entry, math.inf if follows else end, former_name)
