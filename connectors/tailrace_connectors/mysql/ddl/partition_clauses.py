"""What the partitioning clause of an ALTER TABLE does to the table's partitions, and so to its rows."""

import contextlib
import re
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import Final

from msgspec.structs import replace

from tailrace.stream.conditions import Condition, Not, all_of, why_unknown
from tailrace.stream.hidden_columns import PARTITIONED_BY_EXCLUDED
from tailrace.stream.messages import SchemaChange, SourceTable, StalePart
from tailrace_connectors.mysql.ddl.dialect import Dialect
from tailrace_connectors.mysql.schema.partitions import Partition, Scheme
from tailrace_connectors.mysql.schema.tokens import GROUP, NotUnderstood, Token, Tokens, split, words

_WITHOUT_EFFECT: Final = ("COALESCE", "REBUILD", "OPTIMIZE", "ANALYZE", "CHECK")
_MOVE_ROWS: Final = ("DROP", "TRUNCATE", "EXCHANGE", "CONVERT")
_NEED_BOUNDS: Final = (*_MOVE_ROWS, "REORGANIZE", "REBUILD")
"""These are followed rightly only if every row lies within the bounds of its partition."""


class UnknownRows(Exception):
    """Rows came or went, and no condition can tell which. The message quotes nothing but keywords."""


def split_off(clauses: tuple[Token, ...]) -> tuple[tuple[Token, ...], tuple[Token, ...]]:
    """Return the other clauses, and the partitioning clause, which comes last and not always after a comma."""
    shapes = [token.shape for token in clauses]
    if shapes[-2:] == ["REMOVE", "PARTITIONING"]:
        return clauses[:-2], clauses[-2:]
    if "PARTITION" not in shapes:
        return clauses, ()
    at = shapes.index("PARTITION")
    if shapes[at + 1 : at + 2] != ["BY"]:
        at = shapes.index("CONVERT") if shapes[at - 1] == "TO" and "CONVERT" in shapes else at - 1
    return clauses[:at], clauses[at:]


def repartitioned(change: SchemaChange, clause: tuple[Token, ...], dialect: Dialect) -> SchemaChange:
    """Add the partitions to a change of columns. Raises UnknownRows or NotUnderstood if the table needs a re-read."""
    earlier = change.earlier
    columns = earlier.partitioning.columns if earlier.partitioning else ()
    tokens = Tokens(clause)
    verb = tokens.peek()
    known = Scheme.of(earlier)
    places_anew = verb in ("PARTITION", "REMOVE")
    renames_key = any(change.columns.get(name) != name for name in columns)
    if known and known.unvalidated and not places_anew and (renames_key or verb in _NEED_BOUNDS):
        raise UnknownRows("changed the partitions, of which one may have misplaced rows after WITHOUT VALIDATION")
    if places_anew or renames_key:
        if earlier.stale:
            raise UnknownRows("partitioned the table anew before an exchanged partition was read")
        scheme = _new_scheme(tokens, change.table, _zone(dialect)) if verb == "PARTITION" else None
        table = replace(change.table, partitioning=scheme.stored() if scheme else None)
        return replace(change, table=table)
    change = replace(change, table=replace(change.table, partitioning=earlier.partitioning, stale=earlier.stale))
    if not clause or verb in _WITHOUT_EFFECT:
        return change
    if verb not in (*_MOVE_ROWS, "ADD", "REORGANIZE"):
        raise UnknownRows(f"ran {verb} PARTITION") if verb in ("REPAIR", "DISCARD", "IMPORT") else NotUnderstood
    if known:
        return _Maintenance(known, change, _zone(dialect)).follow(tokens)
    if verb in _MOVE_ROWS or (verb == "REORGANIZE" and "IN" in words(clause)):
        cause = PARTITIONED_BY_EXCLUDED if earlier.partitioning else "its partitions' bounds are not known"
        raise UnknownRows(f"ran {verb} PARTITION, and {cause}")
    return change


class _Maintenance:
    """One statement that adds, removes, empties or replaces partitions of a table whose scheme is known."""

    def __init__(self, scheme: Scheme, change: SchemaChange, zone: tzinfo | None) -> None:
        self._scheme = scheme
        self._change = change
        self._zone = zone
        self._partitions = list(scheme.partitions)
        self._stale = change.earlier.stale
        self._unread = set(self._stale.partitions if self._stale else ())
        self._removed: Condition | None = None
        self._verb = ""
        self._is_unvalidated = bool(self._stale and self._stale.is_unvalidated)

    def follow(self, tokens: Tokens) -> SchemaChange:
        self._is_unvalidated |= "WITHOUT VALIDATION" in tokens.shape
        self._verb = tokens.next().shape
        if tokens.skip("TABLE"):
            tokens.table("")
            tokens.expect("TO")
            (added,) = _definitions(tokens.rest, self._scheme, self._zone)
            self._partitions.append(added)
            self._unread.add(added.name)
            return self._result()
        tokens.expect("PARTITION")
        is_lenient = tokens.skip("IF EXISTS", "IF NOT EXISTS")
        tokens.skip("NO_WRITE_TO_BINLOG", "LOCAL")
        if self._verb == "ADD":
            added_all = _definitions(tokens.next().inner, self._scheme, self._zone)
            # MariaDB's IF NOT EXISTS adds none if any of them exists.
            self._partitions += added_all if {each.name for each in added_all}.isdisjoint(self._scheme.names) else []
            return self._result()
        names = self._names(tokens, is_lenient=is_lenient)
        if self._verb == "EXCHANGE":
            self._unread.update(names)
        elif self._verb == "REORGANIZE":
            tokens.expect("INTO")
            self._reorganize(names, _definitions(tokens.next().inner, self._scheme, self._zone))
        else:
            self._removed = self._scheme.rows_of(names) if names else None
            self._unread -= set(names)
            if self._verb != "TRUNCATE":
                self._partitions = [each for each in self._partitions if each.name not in names]
        return self._result()

    def _names(self, tokens: Tokens, *, is_lenient: bool) -> list[str]:
        if tokens.skip("ALL"):
            return self._scheme.names
        names = [tokens.next().text.lower()]
        while tokens.skip(","):
            names.append(tokens.next().text.lower())
        known = [name for name in self._scheme.names if name in names]
        if len(known) < len(set(names)) and not is_lenient:
            raise UnknownRows(f"ran {self._verb} PARTITION on a subpartition")
        return known

    def _reorganize(self, names: Sequence[str], into: Sequence[Partition]) -> None:
        old = [each for each in self._partitions if each.name in names]
        at = self._partitions.index(old[0])
        others = [each for each in self._partitions if each.name not in names]
        self._partitions = [*others[:at], *into, *others[at:]]
        new_names = [each.name for each in into]
        if self._unread.intersection(names):
            self._unread = self._unread.difference(names).union(new_names)
        # New ranges must cover the old ones, but the rows that no new list holds are deleted.
        kept = {row for each in into for row in each.bounds or ()}
        if self._scheme.is_list and any(each.bounds is None or not kept >= set(each.bounds) for each in old):
            after = replace(self._scheme, partitions=tuple(self._partitions))
            self._removed = all_of([self._scheme.rows_of(names), Not(after.rows_of(new_names))])

    def _result(self) -> SchemaChange:
        scheme = replace(self._scheme, partitions=tuple(self._partitions))
        unread = tuple(sorted(self._unread))
        reason = "a partition was exchanged"
        stale = StalePart(scheme.rows_of(unread), unread, reason, self._is_unvalidated) if unread else None
        for rows in filter(None, [self._removed, stale.rows if stale else None]):
            if cause := why_unknown(rows):
                raise UnknownRows(f"ran {self._verb} PARTITION, and {cause}")
        table = replace(self._change.table, partitioning=scheme.stored(), stale=stale)
        return replace(self._change, table=table, removed=self._removed, keeps_columns=True)


def _new_scheme(tokens: Tokens, table: SourceTable, zone: tzinfo | None) -> Scheme | None:
    with contextlib.suppress(NotUnderstood):
        tokens.expect("PARTITION BY")
        method = tokens.next().shape + " COLUMNS" * tokens.skip("COLUMNS")
        scheme = Scheme.parse(method, tokens.next().inner, table)
        if tokens and tokens.rest[-1].shape == GROUP:
            return replace(scheme, partitions=tuple(_definitions(tokens.rest[-1].inner, scheme, zone)))
    return None


def _definitions(listed: Sequence[Token], scheme: Scheme, zone: tzinfo | None) -> list[Partition]:
    partitions = []
    for tokens in split(listed):
        tokens.skip("PARTITION")
        name = tokens.next().text
        tokens.expect("VALUES LESS THAN", "VALUES IN")
        values = tokens.next()
        partitions.append(scheme.partition(name, values.inner or [values], zone))
    return partitions


def _zone(dialect: Dialect) -> tzinfo | None:
    """Return the session's time zone, if its offset is fixed. Otherwise the catalog must supply such a bound later."""
    zone = dialect.system_zone if dialect.query.time_zone == "SYSTEM" else dialect.query.time_zone
    if re.fullmatch(r"[+-]\d\d:\d\d", zone):
        return datetime.strptime(zone, "%z").tzinfo
    return UTC if zone == "UTC" else None
