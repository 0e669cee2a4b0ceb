"""Blocks the tables through which a listed column could get past its list.

1. A listed name may not turn up in a table that has no list of its own. A table that had such a column when the list
   took effect keeps it, for as long as the list matches. So does the table of that name in a new database.
2. While a list matches no table, no new table is read.
"""

from collections.abc import Collection, Mapping

from tailrace.config.sources import DebeziumSourceConfig
from tailrace.config.values import matches_any
from tailrace.stream.hidden_columns import clear_columns
from tailrace.stream.messages import Blocked, SourceTable
from tailrace_connectors.exclusion.exemptions import Exemptions
from tailrace_connectors.exclusion.lists import Lists, folded
from tailrace_connectors.exclusion.siblings import Siblings


class ExclusionGuard:
    """Column names are folded to one letter case here."""

    def __init__(self, lists: Lists, exemptions: Exemptions) -> None:
        self._lists = lists
        self._exemptions = exemptions
        self._sections = {column: name for name, listed in lists.by_section.items() for column in folded(listed)}
        self._unmatched: list[str] = []
        """The sections whose table the source should have, and lacks."""
        self._missing: dict[tuple[str, str], str] = {}
        """By database and name, the section of each listed column that is not where its list says.

        The database is empty for one that may be in any.
        """
        self.siblings = Siblings(lists.config)

    def observe(self, known: Mapping[str, SourceTable], present: Mapping[str, SourceTable | None]) -> None:
        """`present` has the source's tables with all their columns, or None where those are not known."""
        self._unmatched = []
        self._missing = {}
        for section in self._lists.by_section:
            self._match(section, [present[name] for name in self._lists.tables_of(section, present)])
        self.siblings = Siblings(self._lists.config, known.values() if self._sections else ())
        self._exemptions.update(self._sections, known, present)

    def unmatched(self, known: Collection[str]) -> list[Blocked]:
        """Block a table for each list that matches none, so that one which the source has dropped is not forgotten."""
        return [
            Blocked(name, f"{self._mismatch(section)}.", self._remedy(section))
            for section in self._unmatched
            for name in self._lists.tables_of(section, known) or [section]
        ]

    def objection(self, table: SourceTable, earlier: SourceTable | None) -> Blocked | None:
        """Return why a table may not be mirrored, if so.

        Both tables lack their hidden columns. `earlier` is None for a table that was never read.
        """
        shown = folded(clear_columns(table)) if self._sections else set()
        for section in self._unmatched:
            if earlier is None or shown & folded(self._lists.by_section[section]):
                reason = f"{self._mismatch(section)}. That list may be meant for {table.name}."
                return Blocked(table.name, reason, self._remedy(section))
        listed = sorted(shown & self._sections.keys())
        if not listed or self._has_list(table.name):
            return None
        database, _ = self._lists.place_of(table.name)
        kept = folded(
            column for it in ([earlier] if earlier else self.siblings.of(table)) for column in clear_columns(it)
        )
        for column in listed:
            is_kept = column in kept or (not earlier and self._exemptions.covers(table.name, column))
            missed_by = self._missing.get((database, column)) or self._missing.get(("", column))
            if missed_by or not is_kept:
                return self._needs_list(table.name, column, missed_by or self._sections[column])
        return None

    def _match(self, section: str, tables: list[SourceTable | None]) -> None:
        listed = folded(self._lists.by_section[section])
        declared = folded(self._lists.declared(section))
        if not tables:
            self._missing |= {("", column): section for column in listed}
            is_expected = listed <= declared or matches_any(section, self._lists.config.exclude)
            self._unmatched += [] if is_expected else [section]
        for table in filter(None, tables):
            database, _ = self._lists.place_of(table.name)
            self._missing |= {(database, column): section for column in listed - declared - folded(table.schema.names)}

    def _has_list(self, table: str) -> bool:
        """Whether the table has a list. An inherited one does not count, as it says nothing of other lists' columns."""
        return self._lists.has_own(table) or self._lists.original_of(table, self._lists.by_section) is not None

    def _needs_list(self, table: str, column: str, section: str) -> Blocked:
        option = self._lists.option_of(section, column)
        verb = "hashes" if option == "hash_columns" else "excludes"
        return Blocked(
            table,
            f"It has a column {column}, which {self._lists.heading(section)} {verb}, and no {option} of its own.",
            f"Set {option} under {self._lists.heading(table)}; to [] if it holds nothing secret.",
        )

    def _mismatch(self, section: str) -> str:
        option = self._lists.option_of(section)
        return f"{self._lists.heading(section)} has {option}, but no selected table of the source has that name"

    def _remedy(self, section: str) -> str:
        remedy = "Give that section the table's name in the warehouse, or remove it if the table was dropped."
        if isinstance(self._lists.config, DebeziumSourceConfig):
            return f"{remedy} If its topic has no rows yet, give the types of the listed columns under `columns`."
        return f"{remedy} If the table is not to be mirrored for now, add {section} to the source's `exclude`."
