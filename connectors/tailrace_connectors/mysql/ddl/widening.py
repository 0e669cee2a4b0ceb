"""Which changes of a column's type leave every value as it was, both in MySQL and in the table."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice

from tailrace.base.conversions import keeps_values
from tailrace_connectors.mysql.ddl.dialect import Dialect
from tailrace_connectors.mysql.schema.column_types import (
    CHARACTERS,
    INTEGER_BITS,
    LABELLED,
    TEXT_BYTES,
    ColumnType,
    digest_of,
)
from tailrace_connectors.mysql.schema.key_equality import ignores_only_case

_MAX_LABELS_TRIED = 5_000_000
"""It bounds the search for the earlier labels among the new ones to about a second."""
_UTF8_BYTES = {("utf8mb3", "utf8mb4"): 1, ("latin1", "utf8mb3"): 3, ("latin1", "utf8mb4"): 3}
"""For each conversion that loses nothing, the most bytes that one byte becomes."""


def widens(old: ColumnType, new: ColumnType, dialect: Dialect) -> bool:
    if new.arrow_type is None or not keeps_values(old.arrow_type, new.arrow_type):
        return False
    if old.base in LABELLED:
        return _keeps_labels(old, new, dialect)
    if old == new:
        return True
    if old.base in CHARACTERS:
        return new.base in CHARACTERS and _holds_text(old, new, dialect)
    if dialect.is_strict and old.base in INTEGER_BITS and new.base in INTEGER_BITS:
        return True  # The statement would have failed if a value did not fit.
    if new.unsigned and not old.unsigned and not (dialect.is_strict and new.base == "decimal"):
        return False
    if old.base in INTEGER_BITS:
        return _holds_integers(old, new)
    match old.base, new.base:
        case "decimal", "decimal":
            prints_alike = old.scale == new.scale and not (old.zero_filled or new.zero_filled)
            return prints_alike and new.size >= old.size if old.size > 38 else True
        case ("float", "float") | ("float" | "double", "double"):
            return not new.size  # With a number of digits, the new type rounds.
        case "vector", "vector":
            return new.size >= old.size and not dialect.is_mariadb  # MariaDB pads the values.
        case ("bit", "bit") | ("date" | "datetime", "datetime"):
            return new.size >= old.size
        case "timestamp", "timestamp":
            return new.size >= old.size and dialect.has_steady_clock  # Values are copied by way of local time.
    return False


def computes_alike(old: ColumnType, new: ColumnType) -> bool:
    """Whether a widening leaves the columns that are generated from this one as they were."""
    if old.base in INTEGER_BITS and new.base in INTEGER_BITS:
        return old.unsigned == new.unsigned
    return old == (replace(new, size=old.size) if old.base == "varchar" else new)


def _holds_integers(old: ColumnType, new: ColumnType) -> bool:
    if new.base in INTEGER_BITS:
        return INTEGER_BITS[new.base] >= INTEGER_BITS[old.base] + (old.unsigned and not new.unsigned)
    return new.base == "decimal" or (new.base == "double" and not new.size)


def _holds_text(old: ColumnType, new: ColumnType, dialect: Dialect) -> bool:
    growth = 1 if old.charset == new.charset else _UTF8_BYTES.get((old.charset, new.charset))
    if growth is None:
        return False
    # CHAR drops spaces at the end, and BINARY adds zeros.
    if "char" in (old.base, new.base) and (old.charset == "binary" or old.base != "char" or dialect.pads_char):
        return False
    characters = TEXT_BYTES.get(old.base, old.size)
    if new.base not in TEXT_BYTES:
        return new.size >= characters
    size = TEXT_BYTES.get(old.base, characters * dialect.max_bytes(old.charset))
    return new.base == "longtext" or TEXT_BYTES[new.base] >= size * growth  # No packet is over 1 GiB.


def _keeps_labels(old: ColumnType, new: ColumnType, dialect: Dialect) -> bool:
    """Whether the new labels have all the earlier ones, in their order. Only a digest of those is known."""
    if old.base != new.base or old.charset == "binary" or not 0 < old.size <= len(new.labels):
        return False
    if old.charset != new.charset and (old.charset, new.charset) not in _UTF8_BYTES:
        return False
    tried = islice(_choices(new.labels, old.size), _MAX_LABELS_TRIED // (old.size + 50))
    if not (kept := next((labels for labels in tried if digest_of(labels) == old.digest), None)):
        return False
    if kept != new.labels[: old.size]:
        # Values are copied by label, and get the first that the collation takes to be equal. A strict mode refuses
        # such twins. Without it, they can be ruled out only among plain labels.
        is_plain = all(map(str.isascii, new.labels)) and ignores_only_case(new.collation)
        if not (dialect.is_strict or is_plain) or (new.base == "set" and "" in new.labels):
            return False
        kept = new.labels
    # A `?` may stand for another character. Values may be copied by label, which merges those that compare equal.
    return not any("?" in label for label in kept) and len(set(map(_folded, kept))) == len(kept)


def _choices(labels: tuple[str, ...], count: int) -> Iterator[tuple[str, ...]]:
    """Yield each way to pick so many labels. The likeliest, which leave out one unbroken run, come first."""
    extra = len(labels) - count
    yield from (labels[:place] + labels[place + extra :] for place in range(count, -1, -1))
    yield from combinations(labels, count)


def _folded(label: str) -> str:
    return "".join(each for each in unicodedata.normalize("NFKD", label.casefold()) if not unicodedata.combining(each))
