"""What the config says about the excluded and hashed columns of each table."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from tailrace.config.qualified_names import qualified, split_name
from tailrace.config.sources import DebeziumTableConfig, SourceConfig, TableConfig

_SHADOW = re.compile(r"_+(?:\d{14}_)?(?:gho|del|new|old)")
"""The suffix of a shadow table of gh-ost or pt-online-schema-change, whose name also begins with underscores."""


class Lists:
    def __init__(self, source: str, config: SourceConfig) -> None:
        self.source = source
        self.config = config
        self.by_section = {name: it.withheld_columns for name, it in config.table.items() if it.withheld_columns}
        self.ancestors: Mapping[str, Sequence[str]] = {}
        """The tables from which each one inherits columns."""

    def of(self, table: str) -> Sequence[str]:
        """Return the table's excluded and hashed columns."""
        return [column for options in self._options_for(table) for column in options.withheld_columns]

    def excluded(self, table: str) -> set[str]:
        """Return the folded names of the excluded ones. A column that is in both lists is excluded."""
        return folded(column for options in self._options_for(table) for column in options.exclude_columns)

    def option_of(self, table: str, column: str | None = None) -> str:
        """Name the list that has this column of the table, or any of its columns."""
        is_excluded = column.casefold() in self.excluded(table) if column else self.excluded(table)
        return "hash_columns" if self.of(table) and not is_excluded else "exclude_columns"

    def _options_for(self, table: str) -> list[TableConfig]:
        """A table goes by its own lists (or a shadow table by its original's), plus those of its ancestors."""
        tables = [table, *self.ancestors.get(table, ())]
        if not self.has_own(table):
            tables += [name for name in self.by_section if self.is_shadow(table, name)]
        return list(map(self.config.options_of, tables))

    def has_own(self, table: str) -> bool:
        """Tell whether the table's own section has a list, even an empty one."""
        return not self.config.options_of(table).model_fields_set.isdisjoint(("exclude_columns", "hash_columns"))

    def shows_all(self, table: str) -> bool:
        return self.has_own(table) and not self.of(table)

    def tables_of(self, section: str, tables: Iterable[str]) -> list[str]:
        """Return the tables that a section matches.

        Case is ignored, unless another section has a table's exact name.
        """
        alike = (it for it in tables if section.casefold() in folded(self.config.section_names(it)))
        return [it for it in alike if any(own is self.config.table[section] for own in self.config.sections_of(it))]

    def is_shadow(self, table: str, original: str) -> bool:
        """Whether the table is a migration's copy of `original`, which names a table or a section."""
        if (copied := self.copied_from(table)) and original.casefold() in folded(self.config.section_names(copied)):
            return True
        database, name = self.place_of(table)
        if database and (other := split_name(original)) and other[0].casefold() == database.casefold():
            original = other[1]
        return _is_shadow(name, original)

    def copied_from(self, table: str) -> str | None:
        """Return the name of the table in the same database of which this one is named as a migration's copy."""
        database, name = self.place_of(table)
        if not (match := re.fullmatch(f"_+(.+?){_SHADOW.pattern}", name, re.IGNORECASE)):
            return None
        return qualified(database, match[1]) if database else match[1]

    def place_of(self, table: str) -> tuple[str, str]:
        """Return the table's database and its name there. The first is empty unless the source follows many."""
        return (self.config.section_name(table) != table and split_name(table)) or ("", table)

    def original_of(self, table: str, tables: Iterable[str]) -> str | None:
        """Return the one of `tables` of which this table is a migration's copy, if any."""
        may_be_copy = _SHADOW.search(table.casefold())
        return next((it for it in tables if self.is_shadow(table, it)), None) if may_be_copy else None

    def declared(self, table: str) -> Collection[str]:
        """Return the columns that the config declares, which a topic's later messages may bring."""
        options = self.config.options_of(table)
        return options.columns if isinstance(options, DebeziumTableConfig) else ()

    def heading(self, table: str) -> str:
        names = self.config.section_names(table)
        table = names[-1] if names[-1].casefold() in folded(self.config.table) else names[0]
        key = table if re.fullmatch(r"[\w-]+", table, re.ASCII) else json.dumps(table, ensure_ascii=False)
        return f"[sources.{self.source}.table.{key}]"


def _is_shadow(table: str, original: str) -> bool:
    stem = original.casefold().lstrip("_")
    bare = table.casefold().lstrip("_")
    return table.startswith("_") and bare.startswith(stem) and bool(_SHADOW.fullmatch(bare.removeprefix(stem)))


def folded(names: Iterable[str]) -> set[str]:
    return {name.casefold() for name in names}
