"""Which columns of a table are hidden, that is left out or hashed. In doubt one stays hidden, or its table is blocked.

The config lists columns by name, but names change, and a secret must not enter the stream under a new one. So each
table's definition records its hidden columns, and there are three cases:

1. A listed column is hidden. A list that names a column which the table lacks blocks the table.
2. After a schema change that says what became of each column, a hidden one stays hidden under its new name.
3. Before a snapshot nothing says so. A column that could be a hidden one after a renaming, going by the names and the
   order of the columns, blocks the table until the config settles it.

`guard` covers the case of a whole table that turns up under another name.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

from msgspec.structs import replace

from tailrace.base.log_fields import TableName
from tailrace.config.sources import DatabaseSourceConfig, DebeziumSourceConfig, SourceConfig
from tailrace.crypto.value_hashes import Hasher
from tailrace.stream.hidden_columns import Hidden, clear_columns, hashed_in, hidden_in, narrowed, revealed
from tailrace.stream.messages import Blocked, SchemaChange, SourceTable
from tailrace_connectors.exclusion.exemptions import Exemptions
from tailrace_connectors.exclusion.guard import ExclusionGuard
from tailrace_connectors.exclusion.hashing import Hashing
from tailrace_connectors.exclusion.lists import Lists, folded

logger = logging.getLogger(__name__)

_STAYS_OUT = (
    "%s: %s is left out, as it may be an excluded column after a renaming."
    " Under %s, list it in exclude_columns, or set that to [] to mirror it."
)
_STAYS_HASHED = (
    "%s: %s is hashed, as it may be a hashed column after a renaming."
    " Under %s, list it in hash_columns, or set that to [] to mirror its values."
)


class Rules:
    """Each `whole` table is as its connector describes it, and each `earlier` one as it went into the stream."""

    def __init__(self, source: str, config: SourceConfig, exemptions: Exemptions, hasher: Hasher) -> None:
        self.hashing = Hashing(hasher)
        self.lists = Lists(source, config)
        self.guard = ExclusionGuard(self.lists, exemptions)
        self._reported: set[tuple[str, str]] = set()

    def applied(self, whole: SourceTable, earlier: SourceTable | None) -> SourceTable | Blocked:
        """Hide the listed columns, and those that `earlier` hid because of a renaming."""
        name = whole.name
        awaited = folded(self.lists.declared(name)) | folded(whole.schema.names)
        if missing := [column for column in self.lists.of(name) if column.casefold() not in awaited]:
            return self._lacking(name, missing[0])
        before = hidden_in(earlier) if earlier and not self.lists.shows_all(name) else {}
        inherited = folded(column for column, is_inherited in before.items() if is_inherited)
        kept_out = {column: True for column in whole.schema.names if column.casefold() in inherited}
        listed = self._listed_in(whole)
        was_hashed = folded(hashed_in(earlier) if earlier else ())
        left_out = [column for column in kept_out if column not in listed and column.casefold() not in was_hashed]
        table = self._checked(whole, kept_out | listed, left_out)
        if isinstance(table, Blocked) or not whole.changelog_prefix:
            return table
        unhashed = [it for it in whole.key if it.casefold() in was_hashed and it not in hashed_in(table)]
        return self._needs_hashed_key(name, unhashed[0]) if unhashed else table

    def with_newly_listed(self, earlier: SourceTable) -> SourceTable | Blocked:
        """Also hide the columns that have been listed since `earlier` went into the stream."""
        whole = revealed(earlier)
        return self._checked(whole, {**hidden_in(earlier), **self._listed_in(whole)}, _excluded_in(earlier))

    def after_schema_change(
        self, earlier: SourceTable, whole: SourceTable, columns: Mapping[str, str]
    ) -> SourceTable | Blocked:
        """After a change that says what became of each column, one that was left out stays out under any name."""
        before = hidden_in(earlier)
        was_listed = self._listed_in(revealed(earlier))
        hidden = {name: before[old] or old in was_listed for name, old in columns.items() if old in before}
        excluded = _excluded_in(earlier)
        left_out = [name for name, old in columns.items() if old in excluded]
        return self.guarded(self._checked(whole, hidden | self._listed_in(whole), left_out), earlier)

    def for_snapshot(self, whole: SourceTable, known: Mapping[str, SourceTable]) -> SourceTable | Blocked:
        """Hide the columns of a table that is about to be read. Block it if a hidden column may have been renamed."""
        earlier = known.get(whole.name)
        table = self.guarded(self.applied(whole, earlier), earlier)
        if isinstance(table, Blocked):
            return table
        return (
            self.suspected_rename(table, earlier or known.get(self.lists.original_of(whole.name, known) or "")) or table
        )

    def suspected_rename(self, table: SourceTable, earlier: SourceTable | None) -> Blocked | None:
        """Block a table that may show a hidden column. Without `earlier`, it goes by its siblings."""
        if table.changelog_prefix or self.lists.shows_all(table.name):
            return None
        for model in [earlier] if earlier else self.guard.siblings.of(table):
            for column, is_inherited in hidden_in(model).items():
                if is_inherited or column.casefold() in folded(hidden_in(table)):
                    suspects = {
                        column.casefold(),
                        *_possible_renames(column.casefold(), _in_order(model), _in_order(table)),
                    }
                    if found := next((it for it in clear_columns(table) if it.casefold() in suspects), None):
                        return self._suspected(table.name, found, column, is_hashed=column in hashed_in(model))
        return None

    def guarded(self, table: SourceTable | Blocked, earlier: SourceTable | None) -> SourceTable | Blocked:
        """Block the table if another table's list may be meant for it."""
        return table if isinstance(table, Blocked) else self.guard.objection(table, earlier) or table

    def _checked(self, whole: SourceTable, hidden: Hidden, left_out: Collection[str]) -> SourceTable | Blocked:
        """Remove the excluded columns, unless the key or the partitioning needs one, or none would be left.

        `left_out` are excluded whatever the lists say. The hidden columns that are not excluded are hashed.
        """
        name = whole.name
        excluded = (self.lists.excluded(name) | folded(left_out)) if hidden else set()
        hashed = [column for column in hidden if column.casefold() not in excluded]
        section = self.lists.heading(name)
        partitions = folded(self.lists.config.options_of(name).partition_by)
        for column, is_inherited in hidden.items():
            show = "Set exclude_columns = []" if is_inherited else f"Take {column} out of exclude_columns"
            if column in whole.key and column not in hashed:
                reason = f"The excluded column {column} is part of the key, without which rows cannot be told apart."
                return Blocked(name, reason, f"{show} under {section}, give the table another key, or exclude it.")
            if column.casefold() in partitions and column not in hashed:
                reason = f"The excluded column {column} is also in partition_by."
                return Blocked(name, reason, f"{show} under {section}, or partition by another column.")
            if is_inherited and (name, column) not in self._reported:
                self._reported.add((name, column))
                message = _STAYS_HASHED if column in hashed else _STAYS_OUT
                logger.warning(message, TableName(self.lists.source, name), column, section)
        if len(hidden) - len(hashed) == len(whole.schema):
            return Blocked(name, "All of its columns are excluded.", "Add the table to the source's `exclude`.")
        return narrowed(whole, hidden, hashed)

    def _listed_in(self, whole: SourceTable) -> dict[str, bool]:
        listed = folded(self.lists.of(whole.name))
        return {column: False for column in whole.schema.names if column.casefold() in listed}

    def _lacking(self, table: str, column: str) -> Blocked:
        if not self.lists.has_own(table) and table not in self.lists.ancestors:
            reason = f"It is a migration's copy of a table whose column {column} is hidden, and has no such column."
            return Blocked(table, reason, "Add it to the source's `exclude`, or wait until the migration is over.")
        remedy = f"Under {self.lists.heading(table)}, give the name that it has now, or take it out if it was dropped."
        if isinstance(self.lists.config, DebeziumSourceConfig):
            remedy += " If only later messages have it, also give its type under `columns`."
        elif isinstance(self.lists.config, DatabaseSourceConfig) and self.lists.config.publication:
            remedy += " Also take it out if the publication's column list already leaves it out."
        option = self.lists.option_of(table, column)
        return Blocked(table, f"{option} lists {column}, but the table has no such column.", remedy)

    def _needs_hashed_key(self, table: str, column: str) -> Blocked:
        return Blocked(
            table,
            f"Its key column {column} holds hashes, and a topic cannot be re-read to find their values.",
            f"Put {column} back in hash_columns under {self.lists.heading(table)}.",
        )

    def _suspected(self, table: str, column: str, hidden: str, *, is_hashed: bool) -> Blocked:
        kind, option = ("hashed", "hash_columns") if is_hashed else ("excluded", "exclude_columns")
        if column.casefold() == hidden.casefold():
            return Blocked(
                table,
                f"The column {column} is {kind} in other tables of its kind, where it got that name by a renaming.",
                f"Add {column} to {option} under {self.lists.heading(table)}, or set that to [] to mirror it.",
            )
        return Blocked(
            table,
            f"The column {column} may be the {kind} column {hidden} under another name.",
            f"Add {column} to {option} under {self.lists.heading(table)}."
            " If it holds nothing secret, take it out again once the table has been read.",
        )


def schema_change_between(earlier: SourceTable, table: SourceTable, whole: SchemaChange | None = None) -> SchemaChange:
    """Return what is left of the change `whole` without the hidden columns. With no `whole`, columns go by name."""
    old = set(earlier.schema.names)
    new = set(table.schema.names)
    columns = whole.columns if whole else {name: name for name in table.schema.names}
    kept = {name: before for name, before in columns.items() if name in new and before in old}
    if whole is None:
        return SchemaChange(earlier, table, kept)
    defaults = whole.defaults
    if defaults is not None:
        shown = [name for name in defaults.schema.names if name in new]
        defaults = defaults.select(shown) if shown else None
    keeps_columns = whole.keeps_columns and old == new and hashed_in(earlier) == hashed_in(table)
    return replace(whole, earlier=earlier, table=table, columns=kept, defaults=defaults, keeps_columns=keeps_columns)


def _excluded_in(table: SourceTable) -> set[str]:
    return hidden_in(table).keys() - hashed_in(table)


def _possible_renames(column: str, old: Sequence[str], new: Sequence[str]) -> set[str]:
    """Return the columns of `new` that may be `column` of `old`, given that a renamed column keeps its place."""
    if column not in new:
        return set(new) - set(old)
    place = new.index(column)
    ahead = set(old[: old.index(column)])
    start = max((number + 1 for number, name in enumerate(new[:place]) if name in ahead), default=0)
    newcomers = list(takewhile(lambda name: name not in old, new[start:place]))
    return {*(newcomers or new[start:place][:1]), *ahead.intersection(new[place:])}


def _in_order(table: SourceTable) -> list[str]:
    return [name.casefold() for name in revealed(table).schema.names]
