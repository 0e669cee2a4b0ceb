"""Which columns of a table are left out. In doubt a column stays out, or its table is blocked."""

import json
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile

from tailrace.changes import Alteration, Blocked, SourceTable
from tailrace.hidden_columns import Hidden, hidden_in, narrowed, revealed
from tailrace.source_config import DebeziumTableConfig, SourceConfig

logger = logging.getLogger(__name__)

_SHADOW = re.compile(r"_+(?:\d{14}_)?(?:gho|del|new|old)")
"""What gh-ost and pt-online-schema-change put after a table's name, which they begin with underscores."""
_LIKENESS = 2 / 3


class Rules:
    """Tables come in whole, as their connector describes them, and `earlier` ones as they went into the stream."""

    def __init__(self, source: str, config: SourceConfig) -> None:
        self._source, self._config = source, config
        self._lists = {name: it.exclude_columns for name, it in config.table.items() if it.exclude_columns}
        self._guarded: dict[str, tuple[set[str], set[str]]] = {}
        """Of each table with columns left out, all its columns and those, as last seen. It may have been renamed."""
        self._strays: set[str] = set()
        """The columns listed for tables that the source lacks, at least under that name."""
        self._shown: dict[str, Collection[str]] = {}
        self._reported: set[tuple[str, str]] = set()

    def begin_look(self, known: Mapping[str, SourceTable], present: Collection[str]) -> None:
        folded = {name.casefold() for name in present}
        absent = (name for name in self._lists if self._config.selects(name) and name.casefold() not in folded)
        self._strays = _folded(column for name in absent for column in self._lists[name])
        self._remember(known.values())

    def end_look(self, tables: Sequence[SourceTable]) -> None:
        self._shown = {table.name: table.schema.names for table in tables}
        self._remember(tables)

    def applied(self, whole: SourceTable, earlier: SourceTable | None) -> SourceTable | Blocked:
        name, before = whole.name, hidden_in(earlier) if earlier else {}
        listed = self._listed_in(whole)
        awaited = _folded(self._declared(name)) | _folded(whole.schema.names)
        if missing := [column for column in self._list_of(name) if column.casefold() not in awaited]:
            return self._lacking(name, missing[0])
        inherited = {column.casefold() for column, is_inherited in before.items() if is_inherited}
        cleared = _folded([*self._shown.get(name, ()), *(revealed(earlier).schema.names if earlier else ())])
        inherited |= ((self._of_look_alikes(whole) | self._strays) - cleared) | (self._strays & _folded(before))
        kept_out = () if self._shows_all(name) else (it for it in whole.schema.names if it.casefold() in inherited)
        return self._checked(whole, dict.fromkeys(kept_out, True) | listed)

    def tightened(self, earlier: SourceTable) -> SourceTable | Blocked:
        """Without the columns that have been listed since."""
        whole = revealed(earlier)
        return self._checked(whole, {**hidden_in(earlier), **self._listed_in(whole)})

    def carried(self, earlier: SourceTable, whole: SourceTable, columns: Mapping[str, str]) -> SourceTable | Blocked:
        """After a change that says what became of each column, one that was left out stays out under any name."""
        before, was_listed = hidden_in(earlier), self._listed_in(revealed(earlier))
        hidden = {name: before[old] or old in was_listed for name, old in columns.items() if old in before}
        return self._checked(whole, hidden | self._listed_in(whole))

    def for_reading(self, whole: SourceTable, known: Mapping[str, SourceTable]) -> SourceTable | Blocked:
        """Nothing has said what became of each column, so one that stands in an excluded one's place may be that."""
        table = self.applied(whole, known.get(whole.name))
        earlier = known.get(whole.name) or next((known[it] for it in known if _is_shadow(whole.name, it)), None)
        if isinstance(table, Blocked) or not earlier or whole.own_log or self._shows_all(whole.name):
            return table
        old, new = (_in_order(each) for each in (revealed(earlier), whole))
        for column, is_inherited in hidden_in(earlier).items():
            if is_inherited or column.casefold() in _folded(hidden_in(table)):
                suspects = _successors(column.casefold(), old, new)
                if found := next((it for it in table.schema.names if it.casefold() in suspects), None):
                    return self._suspected(whole.name, found, column)
        return table

    def heirs(self, gone: SourceTable, newcomers: Iterable[SourceTable]) -> list[Blocked]:
        """A table with excluded columns is gone, and a new one has its other columns and more that are not left out."""
        if not hidden_in(gone) or not self._config.selects(gone.name):
            return []
        old, blocked = _folded(gone.schema.names), []
        for table in newcomers:
            is_heir = old < _folded(table.schema.names) and len(hidden_in(table)) < len(hidden_in(gone))
            if is_heir and not self._has_own_list(table.name):
                reason = f"{table.name} may be {gone.name} under another name, and lacks its excluded columns."
                remedy = f"Set exclude_columns under {self._section(table.name)}; to [] if it holds nothing secret."
                # The earlier one too, as it would be forgotten once dropped.
                blocked += [Blocked(table.name, reason, remedy), Blocked(gone.name, reason, remedy)]
        return blocked

    def _remember(self, tables: Iterable[SourceTable]) -> None:
        for table in tables:
            if hidden_in(table):
                self._guarded[table.name] = _folded(revealed(table).schema.names), _folded(hidden_in(table))

    def _of_look_alikes(self, whole: SourceTable) -> set[str]:
        """The excluded columns of the tables that this one may be under another name."""
        columns, found = _folded(whole.schema.names), set[str]()
        for name, (theirs, secrets) in self._guarded.items():
            if name != whole.name and len(columns & theirs) >= _LIKENESS * len(columns | theirs):
                found |= secrets
        return found

    def _checked(self, whole: SourceTable, hidden: Hidden) -> SourceTable | Blocked:
        name, section = whole.name, self._section(whole.name)
        partitions = _folded(self._config.options_of(name).partition_by)
        for column, is_inherited in hidden.items():
            show = "Set exclude_columns = []" if is_inherited else f"Take {column} out of exclude_columns"
            if column in whole.key:
                reason = f"The excluded column {column} is part of the key, without which rows cannot be told apart."
                return Blocked(name, reason, f"{show} under {section}, give the table another key, or exclude it.")
            if column.casefold() in partitions:
                reason = f"The excluded column {column} is also in partition_by."
                return Blocked(name, reason, f"{show} under {section}, or partition by another column.")
            if is_inherited and (name, column) not in self._reported:
                self._reported.add((name, column))
                message = (
                    "%s.%s: %s is left out, as it may be an excluded column after a renaming."
                    " Under %s, list it in exclude_columns, or set that to [] to mirror it."
                )
                logger.warning(message, self._source, name, column, section)
        if len(hidden) == len(whole.schema):
            return Blocked(name, "All of its columns are excluded.", "Add the table to the source's `exclude`.")
        return narrowed(whole, hidden)

    def _listed_in(self, whole: SourceTable) -> dict[str, bool]:
        listed = _folded(self._list_of(whole.name))
        return {column: False for column in whole.schema.names if column.casefold() in listed}

    def _list_of(self, table: str) -> Sequence[str]:
        if self._has_own_list(table):
            return self._config.options_of(table).exclude_columns
        return [column for name, columns in self._lists.items() if _is_shadow(table, name) for column in columns]

    def _has_own_list(self, table: str) -> bool:
        return "exclude_columns" in self._config.options_of(table).model_fields_set

    def _shows_all(self, table: str) -> bool:
        return self._has_own_list(table) and not self._list_of(table)

    def _declared(self, table: str) -> Collection[str]:
        """Columns that a topic's later messages may bring."""
        options = self._config.options_of(table)
        return options.columns if isinstance(options, DebeziumTableConfig) else ()

    def _lacking(self, table: str, column: str) -> Blocked:
        if not self._has_own_list(table):
            reason = f"It is a migration's copy of a table whose column {column} is excluded, and has no such column."
            return Blocked(table, reason, "Add it to the source's `exclude`, or wait until the migration is over.")
        remedy = f"Under {self._section(table)}, give the name that it has now, or take it out if it was dropped."
        if isinstance(self._config.options_of(table), DebeziumTableConfig):
            remedy += " If only later messages have it, also give its type under `columns`."
        return Blocked(table, f"exclude_columns lists {column}, but the table has no such column.", remedy)

    def _suspected(self, table: str, column: str, excluded: str) -> Blocked:
        return Blocked(
            table,
            f"The column {column} may be the excluded column {excluded} under another name.",
            f"Add {column} to exclude_columns under {self._section(table)}."
            " If it holds nothing secret, take it out again once the table has been read.",
        )

    def _section(self, table: str) -> str:
        key = table if re.fullmatch(r"[\w-]+", table, re.ASCII) else json.dumps(table, ensure_ascii=False)
        return f"[sources.{self._source}.table.{key}]"


def alteration_between(earlier: SourceTable, table: SourceTable, whole: Alteration | None = None) -> Alteration:
    """What is left of `whole`. Without it, the columns go by name."""
    old, new = set(earlier.schema.names), set(table.schema.names)
    columns = whole.columns if whole else {name: name for name in table.schema.names}
    kept = {name: before for name, before in columns.items() if name in new and before in old}
    return Alteration(earlier, table, kept, whole.position) if whole else Alteration(earlier, table, kept)


def _is_shadow(table: str, original: str) -> bool:
    table, stem = table.casefold(), original.casefold().lstrip("_")
    bare = table.lstrip("_")
    return bare != table and bare.startswith(stem) and bool(_SHADOW.fullmatch(bare.removeprefix(stem)))


def _successors(column: str, old: Sequence[str], new: Sequence[str]) -> set[str]:
    """The columns of `new` that may be this one of `old`, given that a renamed column keeps its place."""
    if column not in new:
        return set(new) - set(old)
    place, ahead = new.index(column), set(old[: old.index(column)])
    start = max((number + 1 for number, name in enumerate(new[:place]) if name in ahead), default=0)
    newcomers = list(takewhile(lambda name: name not in old, new[start:place]))
    return {*(newcomers or new[start:place][:1]), *ahead.intersection(new[place:])}


def _in_order(table: SourceTable) -> list[str]:
    return [name.casefold() for name in table.schema.names]


def _folded(names: Iterable[str]) -> set[str]:
    return {name.casefold() for name in names}
