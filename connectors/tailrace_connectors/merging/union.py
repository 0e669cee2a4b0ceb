"""The columns of a merged table: those of all its shards, each in a type that holds the values of all."""

from collections.abc import Sequence

import pyarrow as pa

from tailrace.base.conversions import keeps_values
from tailrace.stream.shards import Shape

_MAX_DIGITS = 38
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}


def holding_both(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """Return a type to which every value of either converts exactly, if there is one."""
    candidates = [one, other]
    if (first := _digits(one)) and (second := _digits(other)):
        whole, scale = map(max, first, second)
        candidates += [pa.decimal128(whole + scale, scale)] if whole + scale <= _MAX_DIGITS else []
    candidates.append(pa.float64())
    return next((kind for kind in candidates if keeps_values(one, kind) and keeps_values(other, kind)), None)


def _digits(kind: pa.DataType) -> tuple[int, int] | None:
    if pa.types.is_decimal(kind):
        return kind.precision - kind.scale, kind.scale
    return (_INTEGER_DIGITS[kind.bit_width], 0) if pa.types.is_integer(kind) else None


class Union:
    """Takes in shapes one by one. The first decides the key. Names match in any letter case, as they do in Delta."""

    def __init__(self, label_columns: Sequence[str]) -> None:
        self._labels = label_columns
        self.columns: dict[str, pa.Field] = {}
        self.key: tuple[str, ...] | None = None
        """These two go by names in folded case."""

    def add(self, shape: Shape) -> str | None:
        """Take the shape in, or return a sentence that says why it does not fit."""
        key = tuple(name.casefold() for name in shape.key)
        if self.key is not None and set(key) != set(self.key):
            return f"It has {_described(key)}, and the other shards have {_described(self.key)}."
        widened = {}
        for column in shape.schema:
            name = column.name.casefold()
            if name in self._labels:
                return f"It has a column {column.name}, which the merged table needs to name each row's shard."
            if name in widened:
                return f"The name of its column {column.name} differs from another only in letter case."
            others = self.columns.get(name, column)
            if (kind := holding_both(others.type, column.type)) is None:
                types = f"{column.type}, and {others.type} in the other shards"
                return f"Its column {column.name} is {types}. No type holds the values of both."
            widened[name] = others.with_type(kind)
        self.columns |= widened
        self.key = key if self.key is None else self.key
        return None


def _described(key: Sequence[str]) -> str:
    return f"the key ({', '.join(key)})" if key else "no key"
