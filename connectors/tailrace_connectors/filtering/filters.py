"""Which condition applies to each table, and when a table must be blocked because of one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.config.sources import SourceConfig
from tailrace.config.values import matches_any
from tailrace.stream.filter_marks import FilterMark, mark_of, marked, unmarked
from tailrace.stream.messages import Blocked, SourceTable
from tailrace_connectors.exclusion.lists import Lists, folded
from tailrace_connectors.filtering.condition import ConditionFault, RowCondition

CHANGED = "its `where` has changed, or a column that it reads"


class Filter(NamedTuple):
    """A condition, as it applies to one table."""

    condition: RowCondition
    columns: Sequence[str]


class Filters:
    """Each `whole` table is as its connector describes it, and each `earlier` one as it went into the stream."""

    def __init__(self, source: str, config: SourceConfig) -> None:
        self._config = config
        self._lists = Lists(source, config)
        self.by_section = {name: RowCondition(it.where) for name, it in config.table.items() if it.where is not None}
        self._sections = {id(config.table[name]): name for name in self.by_section}
        self.ancestors: Mapping[str, Sequence[str]] = {}
        """The tables from which each one inherits columns."""

    def section_of(self, table: str) -> str | None:
        """Return the section whose `where` applies: the table's own, an ancestor's, or a shadow table's original's."""
        for name in (table, *self.ancestors.get(table, ()), *filter(None, [self._lists.copied_from(table)])):
            for options in reversed(self._config.sections_of(name)):
                if id(options) in self._sections:
                    return self._sections[id(options)]
        return self._lists.original_of(table, self.by_section)

    def unmatched(self, tables: Sequence[str]) -> list[str]:
        """Return the sections whose table the source should have, and lacks."""
        matched = {id(options) for name in tables for options in self._config.sections_of(name)}
        absent = (name for name in self.by_section if id(self._config.table[name]) not in matched)
        return [name for name in absent if not matches_any(name, self._config.exclude)]

    def tables_of(self, section: str, tables: Sequence[str]) -> list[str]:
        return self._lists.tables_of(section, tables)

    def unlike(self, tables: Iterable[str], others: Iterable[str]) -> list[str]:
        """Leave out the tables that one of the `others` shares its section with, as a new tenant's tables do."""
        usual = set(map(self._config.section_name, others))
        return [name for name in tables if self._config.section_name(name) not in usual]

    def described(self, whole: SourceTable, earlier: SourceTable | None) -> SourceTable | Blocked:
        """Mark a table with the condition by which it is to be read."""
        before = mark_of(earlier) if earlier else None
        section = self.section_of(whole.name)
        if section is None:
            if before and not self._is_own(before.section, whole.name):
                return self._lost(whole.name, before.section)
            return whole
        try:
            self.by_section[section].columns_in(whole.schema)
        except ConditionFault as fault:
            return self.blocking(whole.name, fault)
        return marked(whole, FilterMark(section, self.by_section[section].digest))

    def in_force(self, table: SourceTable) -> Filter | Blocked | None:
        """Return the filter for a streaming table's changes. Blocked means that its rows were chosen by another."""
        wanted = self.described(unmarked(table), table)
        if isinstance(wanted, Blocked):
            return wanted
        mark = mark_of(table)
        if _digest(wanted) != _digest(table):
            return self.outdated(table.name)
        if mark is None or (section := self.section_of(table.name)) is None:
            return None
        condition = self.by_section[section]
        return Filter(condition, condition.columns_in(table.schema))

    def after_schema_change(self, earlier: SourceTable, whole: SourceTable, columns: Mapping[str, str]) -> SourceTable:
        """Return the changed table. Its mark names the condition only if that still picks the same rows."""
        before = mark_of(earlier)
        wanted = self.described(whole, earlier)
        if before is None:
            return whole
        if isinstance(wanted, SourceTable) and _digest(wanted) == before.digest:
            rule = self.in_force(wanted)
            assert isinstance(rule, Filter)
            old = earlier.schema
            if all(
                columns.get(name) == name
                and name in old.names
                and (whole.changelog_prefix or _compares_alike(old.field(name).type, whole.schema.field(name).type))
                for name in rule.columns
            ):
                return wanted
        return marked(whole, before._replace(digest=""))

    def blocking(self, table: str, fault: ConditionFault) -> Blocked:
        heading = self._lists.heading(self.section_of(table) or table)
        return Blocked(table, f"Its `where` cannot be applied. {fault}", f"Correct `where` under {heading}.")

    def outdated(self, table: str) -> Blocked:
        return Blocked(
            table,
            "Its rows were chosen by another `where`, and its topic cannot be re-read to correct them.",
            f"Put back the earlier `where` under {self._lists.heading(table)}. To use the new one, add the topic to a"
            " source of another name, which reads it from its start.",
        )

    def without_table(self, section: str, table: str, *, is_suspect: bool) -> Blocked:
        """Block the table of a section that matches none, or a new table that may be that one under another name."""
        return Blocked(
            table,
            f"{self._lists.heading(section)} has `where`, but no selected table of the source has that name."
            + f" That condition may be meant for {table}." * is_suspect,
            "Give that section the table's name in the warehouse, or remove it if the table was dropped."
            f" If the table is not to be mirrored for now, add {section} to the source's `exclude`.",
        )

    def replaced(self, section: str, table: str) -> Blocked:
        return Blocked(
            table,
            f"It appeared when the table of {self._lists.heading(section)} was replaced or changed, so it may be that"
            " table under a new name, and it has no `where`.",
            self._asking_for_where(table),
        )

    def _is_own(self, section: str, table: str) -> bool:
        """Whether the section would still apply to the table if it had a `where`, which was therefore removed."""
        names = (it for name in (table, *self.ancestors.get(table, ())) for it in self._config.section_names(name))
        return self._lists.is_shadow(table, section) or section.casefold() in folded(names)

    def _lost(self, table: str, section: str) -> Blocked:
        return Blocked(
            table,
            f"Its rows were chosen by the `where` of {self._lists.heading(section)}, which no longer applies to it.",
            self._asking_for_where(table),
        )

    def _asking_for_where(self, table: str) -> str:
        return f'Set `where` under {self._lists.heading(table)}; to "true" if all of its rows may be mirrored.'


def _digest(table: SourceTable) -> str | None:
    mark = mark_of(table)
    return mark.digest if mark else None


def _compares_alike(old: pa.DataType, new: pa.DataType) -> bool:
    return bool(old == new or (pa.types.is_integer(old) and pa.types.is_integer(new)))
