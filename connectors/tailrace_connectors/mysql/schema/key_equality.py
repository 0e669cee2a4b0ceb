"""Whether the values in our copies show which rows the server matches when it runs a foreign key's action."""

import re
from collections.abc import Iterable

from tailrace.stream.messages import Equality
from tailrace_connectors.mysql.schema.column_types import INTEGER_BITS, ColumnType

_FOLDS_ASCII_PLAINLY = re.compile(r"[^_]+_(general|unicode|unicode_520|swedish|0900_ai|0900_as)_c[is]")


def ignores_only_case(collation: str) -> bool:
    """Whether it tells printable ASCII apart except for case. Some languages' collations equate different letters."""
    return bool(_FOLDS_ASCII_PLAINLY.fullmatch(collation))


def equality_of(pairs: Iterable[tuple[ColumnType | None, ColumnType | None]]) -> Equality | None:
    """Return how the loosest of these pairs of a child's column and its parent's compares.

    None if the values do not show which rows the server takes to match, or what it writes to them.
    """
    found = {_equality(*pair) for pair in pairs}
    loosest: tuple[Equality | None, ...] = (None, "folded", "padded", "exact")
    return next(equality for equality in loosest if equality in found)


def _equality(own: ColumnType | None, referenced: ColumnType | None) -> Equality | None:
    # Between CHAR and VARCHAR, or two lengths of BINARY, an action pads what it writes.
    if not (own and referenced and own.base == referenced.base):
        return None
    if own.base == "decimal" or (own.base, own.collation) == ("char", "binary"):
        return "exact" if own == referenced else None
    if own.base not in ("char", "varchar"):
        return "exact" if own.base in (*INTEGER_BITS, "uuid") else None
    if own.collation == "binary":
        return "exact"
    if own.collation.endswith("_bin"):
        return "padded"
    return "folded" if ignores_only_case(own.collation) else None
