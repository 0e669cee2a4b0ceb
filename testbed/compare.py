"""The two oracles: a replica equals its source, and a change feed replays to its table."""

import re
import struct
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import groupby
from typing import Any

import pyarrow as pa
from pyarrow import types

from testbed.databases import Database

Bag = Counter[tuple[Any, ...]]
ARRAY_TOKEN = re.compile(r'"((?:[^"\\]|\\.)*)"|([{}])|([^{},]+)', re.S)


def postgres_array(text: str) -> Any:
    stack: list[list[Any]] = [[]]
    for match in ARRAY_TOKEN.finditer(text, text.index("{")):
        in_quotes, brace, bare = match.groups()
        if brace == "{":
            stack.append([])
        elif brace == "}":
            finished = stack.pop()
            stack[-1].append(finished)
        elif bare is None:
            stack[-1].append(re.sub(r"\\(.)", r"\1", in_quotes, flags=re.S))
        else:
            stack[-1].append(None if bare == "NULL" else bare)
    return stack[0][0]


def moment(text: str) -> datetime | None:
    """Read a printed date or timestamp; far ones clamp and impossible ones are NULL."""
    if text == "-infinity" or text.endswith(" BC"):
        return datetime.min
    if text == "infinity" or text.index("-") > 4:
        return datetime.max
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def parsed(printed: Any, kind: pa.DataType) -> Any:
    """Turn a value as the source prints it into what a column of Arrow type `kind` must hold."""
    if printed is None:
        return None
    if types.is_list(kind) and isinstance(printed, bytes):  # It is MySQL's VECTOR.
        return [item for (item,) in struct.iter_unpack("<f", printed)]
    if types.is_list(kind) or types.is_large_list(kind):
        items = printed if isinstance(printed, list) else postgres_array(printed)
        return [parsed(item, kind.value_type) for item in items]
    if types.is_boolean(kind):
        return {"t": True, "f": False, "1": True, "0": False}[printed]
    if types.is_integer(kind):
        return int(printed)
    if types.is_floating(kind):
        return pa.scalar(float(printed), kind).as_py()
    if types.is_decimal(kind):
        return Decimal(printed) if Decimal(printed).is_finite() else None
    if types.is_date(kind) or types.is_timestamp(kind):
        value = moment(printed)
        if value is None or types.is_date(kind):
            return value and value.date()
        return value.replace(tzinfo=UTC) if kind.tz else value
    if "binary" in str(kind) and isinstance(printed, str):
        return bytes.fromhex(printed.removeprefix("\\x"))
    return printed


def comparable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(comparable, value))
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, datetime) and value.tzinfo:
        return value.isoformat() if not value.utcoffset() else value.astimezone(UTC).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    return value


def bag(rows: Iterable[Iterable[Any]]) -> Bag:
    return Counter(tuple(map(comparable, row)) for row in rows)


def rows_of(table: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def assert_same_rows(expected: Bag, found: Bag, label: str) -> None:
    missing = list(expected - found)
    surplus = list(found - expected)
    assert not missing + surplus, (
        f"{label}: {len(missing)} rows missing, {len(surplus)} surplus\n"
        f"missing: {str(missing[:2])[:600]}\nsurplus: {str(surplus[:2])[:600]}"
    )


def assert_equals_source(replica: pa.Table, source: Database, name: str) -> None:
    columns, printed = source.read(name)
    assert replica.column_names == columns, f"{name}: columns differ"
    expected = [[parsed(value, kind) for value, kind in zip(row, replica.schema.types, strict=True)] for row in printed]
    assert_same_rows(bag(expected), bag(rows_of(replica)), name)


def assert_feed_replays(feed: pa.Table, table: pa.Table, start: pa.Table | None = None) -> None:
    """Every deleted row and pre-image was in the table, and the last state is the table. It starts empty by default."""
    entries = zip(
        feed["_commit_version"].to_pylist(),
        feed["_change_type"].to_pylist(),
        rows_of(feed.select(table.column_names)),
        strict=True,
    )
    state = bag([] if start is None else rows_of(start))
    for version, group in groupby(sorted(entries, key=lambda entry: entry[0]), key=lambda entry: entry[0]):
        changes = [(change, row) for _, change, row in group]
        counts = Counter(change for change, _ in changes)
        assert counts["update_preimage"] == counts["update_postimage"], f"version {version}: unpaired updates"
        left = bag(row for change, row in changes if change in ("delete", "update_preimage"))
        assert left <= state, f"version {version} takes away a row that was not there: {list(left - state)[:1]}"
        state = state - left + bag(row for change, row in changes if change in ("insert", "update_postimage"))
    assert_same_rows(bag(rows_of(table)), state, "replayed feed")


def assert_only_true_changes(commit: pa.Table, label: str) -> None:
    """The feed of one commit does not take away a row and put back the same one."""
    rows = rows_of(commit.drop_columns(["_change_type", "_commit_version", "_commit_timestamp"]))
    leaves = [change in ("delete", "update_preimage") for change in commit["_change_type"].to_pylist()]
    left, came = (bag(row for row, gone in zip(rows, leaves, strict=True) if gone == side) for side in (True, False))
    assert not left & came, f"{label} shows {(left & came).total()} unchanged rows as changed"
