"""Keyset pagination: each chunk selects the rows after the last key of the one before, along the key's index.

Every comparison is left to the server, since only it knows the collations. A cursor holds the last key's values as the
index has them, and a hash of what decides their order, so that a cursor from before a change of order is not trusted.
The condition "after (x, y)" is spelled `a > x OR a = x AND b > y`, from which the optimizer makes index ranges.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tailrace_connectors.mysql.client.session import Session, quoted
from tailrace_connectors.mysql.schema.column_types import ADDRESSES
from tailrace_connectors.mysql.schema.columns import Column
from tailrace_connectors.mysql.schema.table import Table

_WHOLE_NUMBERS = ("tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit")
_KINDS = {
    **dict.fromkeys((*_WHOLE_NUMBERS, "decimal"), "exact"),
    **dict.fromkeys(("float", "double"), "approximate"),
    **dict.fromkeys(("date", "datetime", "timestamp", "time"), "temporal"),
    **dict.fromkeys(("char", "varchar"), "text"),
    **dict.fromkeys(("binary", "varbinary"), "bytes"),
    **{base: base for base in ADDRESSES},
    "enum": "enum",
}
_MAX_LABELS = 1000
_LABEL = re.compile(r"'(?:[^'\\]|''|\\.)*'", re.DOTALL)
_PRINTED = re.compile(rb"[-+0-9a-f.: ]+")


@dataclass(frozen=True)
class _Part:
    column: Column
    descending: bool

    @property
    def kind(self) -> str:
        return _KINDS[self.column.base]

    @property
    def can_be_paged(self) -> bool:
        if self.column.base not in _KINDS:
            return False
        return self.kind != "enum" or self._labels <= _MAX_LABELS

    @property
    def ordering(self) -> tuple[object, ...]:
        """What decides the order of values, and how a cursor spells them. Renaming and widening keep it."""
        detail = {"enum": self.column.declared, "text": self.column.collation, "temporal": self.column.base}
        return self.kind, detail.get(self.kind), self.descending

    @property
    def selected(self) -> str:
        """The value as the index has it. Other character sets do not survive the way to UTF-8 and back."""
        if self.kind == "text" and self.column.charset != "utf8mb4":
            return f"CAST({quoted(self.column.name)} AS BINARY)"
        return f"{quoted(self.column.name)} + 0" if self.kind == "enum" else self.column.selected

    def at(self, value: bytes) -> str:
        return f"{quoted(self.column.name)} = {self._literal(value)}"

    def beyond(self, value: bytes, *, backwards: bool = False) -> str | None:
        """Return the condition for the values after this one, or before it. Return None if there can be none."""
        descending = self.descending != backwards
        name = quoted(self.column.name)
        if self.kind != "enum":
            return f"{name} {'<' if descending else '>'} {self._literal(value)}"
        # The optimizer makes ranges of an ENUM only from equalities.
        numbers = range(int(value)) if descending else range(int(value) + 1, self._labels + 1)
        return f"{name} IN ({', '.join(map(str, numbers))})" if numbers else None

    @property
    def _labels(self) -> int:
        return len(_LABEL.findall(self.column.declared))

    def _literal(self, value: bytes) -> str:
        if self.kind in ("text", "bytes"):
            return f"_{self.column.charset or 'binary'} X'{value.hex()}'"
        if not _PRINTED.fullmatch(value):
            raise ValueError("a key is not a number or a time")
        text = value.decode()
        if self.kind == "approximate" and "e" not in text:
            return f"{text}e0"  # Otherwise it is a DECIMAL.
        return f"'{text}'" if self.kind in ("temporal", *ADDRESSES) else text


@dataclass(frozen=True)
class Keyset:
    source: str
    """The table and its index, as they follow FROM."""
    parts: tuple[_Part, ...]

    @classmethod
    def of(cls, session: Session, table: Table, key: tuple[str, ...]) -> Self | None:
        """Return None if no index gives the rows in an order that a condition can resume."""
        if not table.has_read_views:
            return None
        scope = session.server_name(table.name)
        columns = {column.name: column for column in table.columns}
        not_ignored = " AND ignored = 'NO'" if session.is_mariadb else ""
        # An index on a prefix does not order whole values.
        directions = {
            (index, column): direction
            for index, column, direction in session.rows(
                "SELECT index_name, column_name, collation FROM information_schema.statistics"
                f" WHERE table_schema = %s AND table_name = %s AND non_unique = 0 AND sub_part IS NULL{not_ignored}",
                *scope,
            )
        }
        for index, names in sorted(table.keys.items(), key=lambda item: item[0] != "PRIMARY"):
            if names == key and all((index, name) in directions for name in key):
                parts = tuple(_Part(columns[name], directions[index, name] == "D") for name in key)
                if all(part.can_be_paged for part in parts):
                    return cls(f"{quoted(*scope)} FORCE INDEX ({quoted(index)})", parts)
        return None

    @property
    def selected(self) -> list[str]:
        """The expressions whose values make a cursor."""
        return [part.selected for part in self.parts]

    def cursor(self, values: Sequence[bytes]) -> str:
        return " ".join([self._ordering, *(value.hex() for value in values)])

    def query(self, selected: Sequence[str], after: str | None, limit: int, until: str | None = None) -> str:
        """Select the rows after a cursor, up to and including the row of the cursor `until`.

        If the index was put in another order since `after` was made, the rows start over.
        """
        ordering, *values = (after or "").split(" ")
        conditions = []
        ordered = self.parts
        if ordering == self._ordering:
            ranges = self._ranges(list(map(bytes.fromhex, values)))
            # A leading ENUM at its last label is constant. The server would not notice that, and would sort.
            conditions.append(" OR ".join(ranges.values()) or "FALSE")
            ordered = self.parts[min(ranges, default=0) :]
        if until:
            last = list(map(bytes.fromhex, until.split(" ")[1:]))
            at_last = " AND ".join(part.at(value) for part, value in zip(self.parts, last, strict=True))
            conditions.append(" OR ".join([*self._ranges(last, backwards=True).values(), at_last]))
        where = f"WHERE ({') AND ('.join(conditions)})" if conditions else ""
        order = ", ".join(quoted(part.column.name) + " DESC" * part.descending for part in ordered)
        return f"SELECT {', '.join(selected)} FROM {self.source} {where} ORDER BY {order} LIMIT {limit}"

    def _ranges(self, values: Sequence[bytes], *, backwards: bool = False) -> dict[int, str]:
        """Return a condition for each key part: that it is the first to differ.

        `(a, b) > (x, y)` gives no index range.
        """
        equal: list[str] = []
        ranges = {}
        for number, (part, value) in enumerate(zip(self.parts, values, strict=True)):
            if beyond := part.beyond(value, backwards=backwards):
                ranges[number] = " AND ".join([*equal, beyond])
            equal.append(part.at(value))
        return ranges

    @property
    def _ordering(self) -> str:
        return hashlib.sha256(json.dumps([part.ordering for part in self.parts]).encode()).hexdigest()[:16]
