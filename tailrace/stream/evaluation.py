"""Finding the rows that meet a condition. The answer is the source's own, or there is none."""

from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Final, assert_never

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.stream.conditions import AllOf, Among, AnyOf, Condition, Hashed, Less, Not, Term, Unknown, terms_in
from tailrace.stream.postgres_hash import row_hashes

Mask = NDArray[np.bool_]
_DAY_SECONDS: Final = 86_400
_EPOCH_DAYS: Final = 719_528
"""MySQL's TO_DAYS('1970-01-01')."""


class Undecidable(Exception):
    """The rows do not show whether they meet the condition. The message says why, and holds no value."""


def columns_of(condition: Condition) -> list[str]:
    return sorted({term.column for term in terms_in(condition)})


def meets(rows: pa.Table | pa.RecordBatch, condition: Condition) -> Mask:
    try:
        values = {term: _values(rows, term) for term in terms_in(condition)}
        return _evaluate(condition, values.__getitem__, len(rows))
    except (ValueError, ArithmeticError, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        # Arrow's own message would quote the value.
        raise Undecidable("a partition's bound does not fit the type of its column") from None


def _evaluate(condition: Condition, values_of: Callable[[Term], pa.Array], count: int) -> Mask:
    match condition:
        case Less(term, value):
            values = values_of(term)
            return np.asarray(pc.less(values, _typed([value], values.type)[0]).fill_null(fill_value=True))
        case Among(term, listed):
            values = values_of(term)
            return np.asarray(pc.is_in(values, _typed(list(listed), values.type).cast(values.type)))
        case Hashed(terms, uuids, modulus, remainder):
            hashes = row_hashes([values_of(term) for term in terms], uuids)
            return np.asarray(hashes % np.uint64(modulus) == remainder)
        case Not(inner):
            return ~_evaluate(inner, values_of, count)
        case AllOf(parts) | AnyOf(parts):
            is_all = isinstance(condition, AllOf)
            mask = np.full(count, is_all)
            for part in parts:
                (np.logical_and if is_all else np.logical_or)(mask, _evaluate(part, values_of, count), out=mask)
            return mask
        case Unknown(reason):
            raise Undecidable(reason)
        case _:
            assert_never(condition)


def _typed(texts: list[str | None], kind: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(kind):
        # A bound may have more digits than its column.
        return pa.array([None if text is None else Decimal(text) for text in texts])
    return pa.array(texts, pa.string()).cast(kind)


def _values(rows: pa.Table | pa.RecordBatch, term: Term) -> pa.Array:
    if term.column not in rows.schema.names:
        raise Undecidable(f"it is partitioned by {term.column}, which its copy lacks")
    column = rows[term.column]
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if (term.has_adjusted_nulls and values.null_count) or _may_be_clamped(values):
        raise Undecidable(f"it is partitioned by {term.column}, of which a value may have been adjusted to its type")
    if term.spellings is not None and not _all(pc.is_in(values, pa.array([*term.spellings, None], values.type))):
        raise Undecidable(f"it is partitioned by {term.column}, of which a value is not spelled as in any partition")
    if term.function:
        return _apply(term.function, values)
    return values.cast(pa.int64()) if pa.types.is_integer(values.type) else values


def _may_be_clamped(values: pa.Array) -> bool:
    """Whether a date or a time is at an end of its type's range, where all values beyond that end are put."""
    if pa.types.is_date(values.type):
        ends = pa.array([date.min, date.max], values.type)
    elif pa.types.is_timestamp(values.type):
        ends = pa.array([datetime.min, datetime.max], pa.timestamp("us")).cast(values.type)
    else:
        return False
    return not _all(pc.invert(pc.is_in(values, ends)))


def _apply(function: str, values: pa.Array) -> pa.Array:
    times = values.cast(pa.timestamp("us"))
    if function in ("YEAR", "MONTH"):
        return pc.year(times) if function == "YEAR" else pc.month(times)
    seconds = np.asarray(times.cast(pa.int64()).fill_null(0)) // 10**6
    if function != "UNIX_TIMESTAMP":
        seconds = seconds + _EPOCH_DAYS * _DAY_SECONDS
    return pa.array(seconds // _DAY_SECONDS if function == "TO_DAYS" else seconds, mask=np.asarray(values.is_null()))


def _all(flags: pa.Array) -> bool:
    return bool(pc.all(flags, min_count=0).as_py())
