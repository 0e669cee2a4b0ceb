"""Events as rows of their table, converted a column at a time."""

import base64
import hashlib
import json
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.errors import UnsupportedTable
from tailrace.stream.messages import DELETE, INSERT, UPDATE, UPDATE_BEFORE
from tailrace_connectors.debezium.encodings import Encoding
from tailrace_connectors.debezium.events import Encodings, Event, EventKind, Row
from tailrace_connectors.debezium.inference import infer
from tailrace_connectors.debezium.raw_json import NULL, is_string, tokens_of, without
from tailrace_connectors.debezium.table_schema import OPEN, START_ANEW, Column, TableSchema
from tailrace_connectors.debezium.values import convert


class UnreadableEvent(Exception):
    """An event cannot be converted. The message says why, and never quotes a value."""


@dataclass(frozen=True)
class Decoded:
    table_schema: TableSchema
    rows: pa.RecordBatch
    operations: NDArray[np.uint8]
    unchanged: dict[str, NDArray[np.bool_]]
    adjusted: Counter[str]


class Decoder:
    def __init__(self, declared: Encodings, placeholder: str, excluded: Sequence[str] = ()) -> None:
        self._excluded = {name.casefold() for name in excluded}
        self._declared = {name.casefold(): encoding for name, encoding in declared.items()}
        self._placeholders = pa.array(_spellings_of(placeholder), pa.string())

    def decode(self, table_schema: TableSchema, events: Sequence[Event]) -> Decoded:
        """Convert inserts, updates, deletes and tombstones, and widen the table's schema to hold them.

        Raises UnreadableEvent or UnsupportedTable.
        """
        unchanged: dict[str, NDArray[np.bool_]] = {}
        adjusted = Counter[str]()
        parts = []
        groups = _groups(table_schema.key, events)
        for numbers in groups:
            members = [events[number] for number in numbers]
            rows: list[Row] = [event.row or event.key or {} for event in members]
            stated = table_schema.encodings if members[0].kind is EventKind.TOMBSTONE else members[0].encodings or {}
            may_omit = np.array([event.kind is EventKind.UPDATE or event.changes_key for event in members])
            part = {}
            self._require_no_renaming(table_schema, members)
            for name in dict.fromkeys(chain.from_iterable(dict.fromkeys(map(tuple, rows)))):
                tokens = _tokens(name, rows)
                if name not in table_schema.key and (omitted := self._omitted(tokens) & may_omit).any():
                    tokens = without(tokens, pa.array(omitted))
                    unchanged.setdefault(name, np.zeros(len(events), np.bool_))[numbers] = omitted
                encoding = self._encoding(name, stated.get(name), is_key=name in table_schema.key)
                part[name], column, count = _column(name, tokens, encoding, table_schema.columns.get(name))
                if count and name in table_schema.key:
                    raise _adjusted_key(name, tokens)
                table_schema = table_schema.with_column(name, column)
                adjusted[name] += count
            if any(name not in part or part[name].null_count for name in table_schema.key):
                raise UnreadableEvent("its row has no value for a column of the key")
            parts.append(part)
        whole = pa.concat_batches([_conformed(part, table_schema.schema) for part in parts])
        whole = whole.take(np.argsort(np.concatenate(groups))) if len(groups) > 1 else whole
        return Decoded(table_schema, whole, _operations(events), unchanged, +adjusted)

    def _require_no_renaming(self, table_schema: TableSchema, events: Sequence[Event]) -> None:
        """Refuse events that may rename an excluded column, which a topic shows only as one column gone and one new."""
        if not self._excluded:
            return
        columns = set(table_schema.columns)
        for names in dict.fromkeys(tuple(event.row) for event in events if event.row):
            gone = sorted(name for name in columns.difference(names) if name.casefold() in self._excluded)
            new = [name for name in names if name not in columns and name.casefold() not in self._excluded]
            if gone and new:
                raise UnsupportedTable(
                    f"its new column {new[0]} may be the hashed or excluded column {gone[0]}, which it lacks",
                    f"Add {new[0]} to the list that has {gone[0]}, and give its type under `columns`."
                    f" If it holds nothing secret, take {gone[0]} out of that list instead.",
                )
            columns.update(names)

    def _omitted(self, tokens: pa.Array) -> NDArray[np.bool_]:
        return np.asarray(pc.is_in(tokens, self._placeholders))

    def _encoding(self, name: str, stated: Encoding | None, *, is_key: bool) -> Encoding | None:
        """Choose the encoding.

        A schema's logical type wins over the config, but a key's times may be kept as they come.
        """
        declared = self._declared.get(name.casefold())
        if stated is None or stated.is_plain:
            return declared or stated
        may_stay_plain = is_key and stated.name.startswith(("date", "timestamp"))
        return declared if declared and declared.is_plain and may_stay_plain else stated


def _column(
    name: str, tokens: pa.Array, encoding: Encoding | None, so_far: Column | None
) -> tuple[pa.Array, Column, int]:
    try:
        if encoding:
            values, adjusted = convert(tokens, encoding)
            return values, Column(values.type, encoding), adjusted
        if tokens.null_count == len(tokens):
            return tokens, OPEN, 0
        values = infer(tokens, None if so_far is None or so_far.is_open else so_far.kind)
        return values, Column(values.type, None), 0
    except (ValueError, OverflowError, RecursionError):
        raise UnreadableEvent(f"its column {name} does not hold a valid {encoding or 'JSON value'}") from None


def _adjusted_key(name: str, tokens: pa.Array) -> UnsupportedTable:
    """Return the error for a key value that had to be adjusted, as its upsert could replace another key's row."""
    plain = "string" if is_string(tokens).true_count else "bigint"
    return UnsupportedTable(
        f"its key column {name} has a value that does not fit its type, so that two rows could become one",
        f'To keep such keys as they come, give {name} the type "{plain}" under `columns`, and {START_ANEW}.'
        " Or go on without the row, by adding its messages to `skip`.",
    )


def _tokens(name: str, rows: Sequence[Row]) -> pa.Array:
    try:
        return tokens_of([row.get(name, NULL) for row in rows])
    except ValueError:
        raise UnreadableEvent(f"its column {name} is not in UTF-8") from None


def _groups(key: tuple[str, ...], events: Sequence[Event]) -> list[list[int]]:
    """Group the events' indexes by schema. Tombstones come last, as they have none of their own."""
    groups: dict[tuple[bool, int], list[int]] = {}
    names = set(key)
    for number, event in enumerate(events):
        if event.kind is EventKind.UNREADABLE:
            raise UnreadableEvent(event.problem)
        if not event.key:
            raise UnsupportedTable(
                "it has no key, and without one a repeated event cannot be told from a new row",
                "Give the table a primary key or list it in the connector's message.key.columns, and have Debezium"
                " take its snapshot into a new topic. Or exclude the table.",
            )
        if event.key.keys() != names:
            raise UnsupportedTable(
                f"its key has other columns than the table's ({', '.join(key)})",
                f"Have Debezium take a snapshot into a new topic, and {START_ANEW}.",
            )
        groups.setdefault((event.kind is EventKind.TOMBSTONE, id(event.encodings)), []).append(number)
    return [groups[label] for label in sorted(groups, key=lambda label: label[0])]


def _conformed(part: dict[str, pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    size = len(next(iter(part.values())))
    given = {name: values for name, values in part.items() if values.null_count < size}
    columns = [given[it.name].cast(it.type) if it.name in given else pa.nulls(size, it.type) for it in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _operations(events: Sequence[Event]) -> NDArray[np.uint8]:
    operations = np.array([UPDATE if event.row else DELETE for event in events], np.uint8)
    operations[[event.kind is EventKind.INSERT and not event.changes_key for event in events]] = INSERT
    for number, (first, second) in enumerate(pairwise(events)):
        if first.changes_key and first.pairs_with(second):
            operations[number] = UPDATE_BEFORE
    return operations


def _spellings_of(placeholder: str) -> list[str]:
    """Return the JSON that stands for an unchanged TOAST value, in each type of column for which Debezium has one."""
    raw = bytes.fromhex(placeholder[4:]) if placeholder.startswith("hex:") else placeholder.encode()
    text = raw.decode(errors="replace")
    name_based = hashlib.md5(raw, usedforsecurity=False).digest()
    scalars = [text, base64.b64encode(raw).decode(), base64.urlsafe_b64encode(raw).decode(), raw.hex()]
    arrays = [[item] for item in (*scalars, str(uuid.UUID(bytes=name_based, version=3)))]
    numbers = np.frombuffer(raw, np.int8).tolist()

    def compact(value: object) -> str:
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

    return list(map(compact, [*scalars, *arrays, numbers, {text: text}, compact({text: text})]))
