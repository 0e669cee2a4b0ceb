"""Marking the discovered tables with their filters, and keeping a filtered table from being read under a new name.

A new table without a `where` may be a filtered one that has been renamed. So it waits until the log has had the chance
to say so. It is blocked for as long as a section with a `where` matches no table. It is also blocked if a filtered
table needed a re-read at the time, as another may have taken that one's name.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from msgspec.structs import replace

from tailrace.stream.filter_marks import mark_of, unmarked
from tailrace.stream.messages import Blocked, SchemaChange, SourceTable
from tailrace.stream.positions import Position
from tailrace_connectors.exclusion.source import Found
from tailrace_connectors.filtering.filters import Filters
from tailrace_connectors.filtering.replacements import Replaced, Replacements


@dataclass
class Shared:
    """What a filtering source and the readers of its log both keep up to date."""

    replacements: Replacements
    known: dict[str, SourceTable] = field(default_factory=dict)
    """The stream's tables, as of the last discovery and the log since."""
    position: Position = field(default_factory=Position)
    needs_discovery: bool = False
    looked_up: dict[str, Position] = field(default_factory=dict)
    """The tables that may hold values which are newer than the log, so that its old rows cannot be trusted.

    One that foreign-key actions can reach has the source's position after its last lookup.
    """


class FilterDiscovery:
    def __init__(self, filters: Filters, shared: Shared, head: Callable[[], Position]) -> None:
        self._filters = filters
        self._shared = shared
        self._head = head
        self._asked: dict[str, SourceTable] = {}
        self._has_marks = False
        self._seen_at: dict[str, Position] = {}
        """For each new table and each section without one, the source's position when that was first seen."""
        self._awaited: Set[Position] = frozenset()
        self._cleared: Set[str] = frozenset()
        """The new tables that have done their waiting, and are yet to be read."""
        self._outdated: dict[str, SourceTable] = {}
        """The tables that a schema change has left for the next discovery to block or re-read."""
        self.refiltered: set[str] = set()
        """The tables that the last discovery found to differ in their filter alone."""

    @property
    def awaited(self) -> Set[Position]:
        return {Position()} if self._shared.needs_discovery else self._awaited

    def join(self, position: Position) -> None:
        self._shared.position = position
        self._seen_at = {}
        self._awaited = frozenset()

    def asked(self, known: Mapping[str, SourceTable]) -> Mapping[str, SourceTable]:
        """Begin a discovery, and return the known tables as the connector described them."""
        self._shared.needs_discovery = False
        self._shared.known = dict(known)
        self._asked = {name: unmarked(table) for name, table in known.items()}
        self._has_marks = self._asked != self._shared.known
        return self._asked

    def filtered(self, found: Sequence[Found]) -> Sequence[Found]:
        self.refiltered = set()
        if not (self._filters.by_section or self._has_marks):
            return found
        known = self._shared.known
        unmatched = self._filters.unmatched([_name_of(item) for item in found])
        suspects = {
            item.name: sections
            for item in found
            if isinstance(item, SourceTable) and (sections := self._sections_meant_for(item))
        }
        waiting = self._waiting([*suspects, *unmatched])
        held = self._held(found, suspects, waiting)
        answer: list[Found] = []
        for item in found:
            name = _name_of(item)
            if name in suspects and name in waiting:
                continue
            if section := next((it for it in suspects.get(name, ()) if it in unmatched), None):
                answer.append(self._filters.without_table(section, name, is_suspect=True))
            elif name in held:
                answer.append(self._filters.replaced(held[name], name))
            else:
                answer.append(self._marked(item))
        renamed = {item.earlier.name for item in found if isinstance(item, SchemaChange)}
        for section in set(unmatched) - waiting:
            names = self._filters.tables_of(section, list(known)) or [section]
            answer += [self._filters.without_table(section, it, is_suspect=False) for it in names if it not in renamed]
        return answer

    def described(self, whole: SourceTable) -> SourceTable | Blocked:
        """Mark a table that is about to be read."""
        earlier = self._shared.known.get(whole.name)
        table = self._filters.described(whole, earlier)
        if whole.changelog_prefix and earlier and isinstance(table, SourceTable) and mark_of(table) != mark_of(earlier):
            return self._filters.outdated(whole.name)
        return table

    def _marked(self, item: Found) -> Found:
        if isinstance(item, Blocked):
            return item
        if isinstance(item, SchemaChange):
            earlier = self._shared.known[item.earlier.name]
            altered = self._filters.after_schema_change(earlier, item.table, item.columns)
            # Only once, as the change of a paused table is found again and again.
            if isinstance(self._filters.in_force(altered), Blocked) and self._outdated.get(altered.name) != altered:
                self._outdated[altered.name] = altered
                self._shared.needs_discovery = True
            return replace(item, earlier=earlier, table=altered)
        table = self.described(item)
        if item == self._asked.get(item.name) and table != self._shared.known[item.name]:
            self.refiltered.add(item.name)
        return table

    def _sections_meant_for(self, table: SourceTable) -> list[str]:
        """Return the sections whose table this one may be, if it is new and has no `where`."""
        if table.name in self._shared.known or self._filters.section_of(table.name):
            return []
        return [name for name, it in self._filters.by_section.items() if it.may_be_meant_for(table.schema)]

    def _held(self, found: Sequence[Found], suspects: Mapping[str, list[str]], waiting: Set[str]) -> Mapping[str, str]:
        """Return the new tables that came when a filtered table may have been replaced, each with its section."""
        filters = self._filters
        known = self._shared.known
        logged, earlier = self._shared.replacements.state
        present = set(map(_name_of, found))
        present |= {item.earlier.name for item in found if isinstance(item, SchemaChange)}
        # The log does not follow a table that is blocked, so one that is gone may have been renamed.
        marks = {name: mark.section for name, table in known.items() if (mark := mark_of(table))}
        logged = {*logged, *(section for name, section in {**marks, **earlier}.items() if name not in present)}
        differing = {
            filters.section_of(item.name)
            for item in found
            if isinstance(item, SourceTable) and item != self._asked.get(item.name, item)
        }
        held = {
            name: section
            for name, section in earlier.items()
            if name in present and section in filters.by_section and not (name in known or filters.section_of(name))
        }
        if logged or differing:
            for name in filters.unlike(suspects.keys() - self._cleared, known):
                doubted = logged if name in waiting else logged | differing
                if section := next((it for it in suspects[name] if it in doubted), None):
                    held[name] = section
        self._shared.replacements.store(Replaced(set(), held))
        self._cleared = suspects.keys() - waiting
        return held

    def _waiting(self, names: Sequence[str]) -> set[str]:
        """Return those of the tables and sections that the log may yet explain."""
        can_be_renamed = self._has_marks and not any(it.changelog_prefix for it in self._shared.known.values())
        head = self._head() if can_be_renamed and set(names) - self._seen_at.keys() else Position()
        self._seen_at = {name: self._seen_at.get(name, head) for name in names}
        waiting = {name for name, seen_at in self._seen_at.items() if not self._shared.position.includes(seen_at)}
        self._awaited = {self._seen_at[name] for name in waiting}
        return waiting


def _name_of(item: Found) -> str:
    if isinstance(item, Blocked):
        return item.table
    return item.table.name if isinstance(item, SchemaChange) else item.name
