"""Parameters. The script is split into tokens first, and each placeholder then becomes one token that is a constant.

So a value cannot end a string, name a column or add a statement, and it works wherever a constant does: in a filter
that skips files, after LIMIT or AS OF, and in the statements that DuckDB never sees.
"""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from tailrace.errors import SqlError
from tailrace.sql.syntax.tokens import MAX_DIGITS, Token, TokenKind, split_statements

Parameters = Sequence[Any] | Mapping[str, Any]
MAX_NESTING = 32
MAX_CHARACTERS = 64 * 2**20
_HOW = "Give a list for ? or $1, or a mapping for $name."
_MAX_NUMBER_DIGITS = 6


@dataclass(frozen=True)
class _Placeholder:
    statement: int
    tokens: slice
    key: int | str
    """A place in a list, counted from 1, or a name."""


def parameters_in(script: str) -> list[int | str]:
    """Return what the script needs: the numbers from 1 for a list, or the names for a mapping, in order."""
    return _keys(_placeholders(split_statements(script)))


def bind(statements: Sequence[Sequence[Token]], parameters: Parameters | None) -> list[list[Token]]:
    """Put the values in. The `?` of a script are counted through all of its statements."""
    placeholders = _placeholders(statements)
    values = _values(_keys(placeholders), () if parameters is None else parameters)
    constants = {key: _constant(value, key) for key, value in values.items()}
    if sum(len(constants[each.key].text) for each in placeholders) > MAX_CHARACTERS:
        raise SqlError(
            f"The parameters take more than {MAX_CHARACTERS:,} characters.", "Write so much data to a table first."
        )
    bound = [list(tokens) for tokens in statements]
    for each in reversed(placeholders):
        typed = bound[each.statement][each.tokens]
        place = {"script": typed[0].script, "start": typed[0].start, "stop": typed[-1].stop}
        bound[each.statement][each.tokens] = [replace(constants[each.key], **place)]  # type: ignore[arg-type]
    return bound


def _placeholders(statements: Sequence[Sequence[Token]]) -> list[_Placeholder]:
    found = []
    unnumbered = 0
    for statement, tokens in enumerate(statements):
        for start, length, key in _placeholders_of(tokens):
            unnumbered += key is None
            found.append(_Placeholder(statement, slice(start, start + length), unnumbered if key is None else key))
    if 0 < unnumbered < len(found) or len({type(each.key) for each in found}) > 1:
        raise SqlError("The script mixes kinds of parameter.", "Use only one of ?, $1 and $name.")
    return found


def _placeholders_of(tokens: Sequence[Token]) -> Iterator[tuple[int, int, int | str | None]]:
    for start, token in enumerate(tokens):
        if token.kind is not TokenKind.SYMBOL or token.value not in ("?", "$"):
            continue
        label = next((it for it in tokens[start + 1 : start + 2] if it.start == token.stop), None)
        if label and label.kind is TokenKind.NUMBER:
            if not (label.value.isdecimal() and len(label.value) <= _MAX_NUMBER_DIGITS and int(label.value)):
                raise SqlError(f"{token.value}{label.value} is not a parameter.", "Count parameters from 1.")
            yield start, 2, int(label.value)
        elif token.value == "?":
            yield start, 1, None
        elif label and label.kind in (TokenKind.WORD, TokenKind.QUOTED_NAME):
            yield start, 2, label.value


def _keys(placeholders: Sequence[_Placeholder]) -> list[int | str]:
    numbers = [each.key for each in placeholders if isinstance(each.key, int)]
    return [*range(1, max(numbers) + 1)] if numbers else [*dict.fromkeys(each.key for each in placeholders)]


def _values(keys: Sequence[int | str], parameters: Parameters) -> dict[int | str, Any]:
    if isinstance(parameters, Mapping):
        if missing := [key for key in keys if key not in parameters]:
            raise SqlError(f"There is no value for the parameter ${missing[0]}.", _HOW)
        return {key: parameters[key] for key in keys if isinstance(key, str)}
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence):
        raise SqlError(f"The parameters are of type {type(parameters).__name__}.", _HOW)
    if keys and isinstance(keys[0], str):
        raise SqlError(f"There is no value for the parameter ${keys[0]}.", _HOW)
    if len(parameters) != len(keys):
        raise SqlError(f"The script takes {len(keys)} parameters, but got {len(parameters)}.", _HOW)
    return dict(zip(keys, parameters, strict=True))


def _constant(value: Any, key: int | str) -> Token:
    """The token's kind and value are for Tailrace's own parsers, and its text is for DuckDB."""
    try:
        value = _plain(value)
        # In brackets, a string is not taken for a file's name, nor NULL for a part of IS NULL. IN takes a bare list.
        text = _sql(value, 0) if isinstance(value, list | tuple) else f"({_sql(value, 0)})"
        text.encode()
    except UnicodeEncodeError:
        raise SqlError(f"The parameter ${key} is not valid Unicode.", "Pass such a value as bytes.") from None
    except _Unusable as error:
        raise SqlError(f"The parameter ${key} {error}.", "Pass it as text, and CAST it in the script.") from None
    match value:
        case None | bool():
            return Token(TokenKind.SYMBOL, _sql(value, 0), text, " ")
        case str() | date():
            return Token(TokenKind.STRING, value if isinstance(value, str) else value.isoformat(), text, " ")
        case int() | float() | Decimal():
            return Token(TokenKind.NUMBER, str(value), text, " ")
    return Token(TokenKind.SYMBOL, "?", text, " ")


class _Unusable(Exception):
    """What is wrong with a value, which it does not show."""


_PLAIN = (str, bytes, int, float, Decimal, date, time, timedelta, uuid.UUID, list, tuple, dict, type(None))


def _plain(value: Any) -> Any:
    """Arrow knows the scalars of NumPy and the like."""
    if type(value).__name__ in ("NAType", "NaTType"):  # What pandas has for NULL. NaT passes for a datetime.
        return None
    if isinstance(value, _PLAIN):
        return value
    try:
        scalar = value if isinstance(value, pa.Scalar) else pa.scalar(value)
        if pa.types.is_timestamp(scalar.type):
            scalar = scalar.cast(pa.timestamp("us", scalar.type.tz and "UTC"), safe=False)
        plain = scalar.as_py()
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        plain = value
    if not isinstance(plain, _PLAIN):
        raise _Unusable(f"is a {type(value).__name__}, for which SQL has no value")
    return plain


def _sql(value: Any, depth: int) -> str:
    if depth > MAX_NESTING:
        raise _Unusable(f"is nested more than {MAX_NESTING} levels deep")
    match value := _plain(value):
        case None:
            return "NULL"
        case bool():
            return "TRUE" if value else "FALSE"
        case str():
            # DuckDB would take a NUL for the end of the script.
            return f"decode({_sql(value.encode(), depth)})" if "\0" in value else _quoted(value)
        case bytes():
            return f"from_hex('{value.hex()}')"
        case int() | float() | Decimal():
            return _number(value)
        case timedelta():
            return _cast(f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds", "INTERVAL")
        case datetime() | time():
            kind = "TIME" if isinstance(value, time) else "TIMESTAMP"
            return _cast(value.isoformat(), kind if value.utcoffset() is None else f"{kind}TZ")
        case date() | uuid.UUID():
            return _cast(str(value), "DATE" if isinstance(value, date) else "UUID")
        case list() | tuple():
            return f"[{', '.join(_sql(item, depth + 1) for item in value)}]"
    if not value or not all(isinstance(name, str) and "\0" not in name for name in value):
        raise _Unusable("is a mapping that is empty or has a key that is not a name")
    return "{" + ", ".join(f"{_quoted(name)}: {_sql(item, depth + 1)}" for name, item in value.items()) + "}"


def _number(value: float | Decimal) -> str:
    """A number has a cast, or ORDER BY would take it for the place of a column."""
    if isinstance(value, float):
        return _cast(repr(float(value)), "DOUBLE")
    _, digits, exponent = Decimal(value).as_tuple()
    if not isinstance(exponent, int):
        raise _Unusable("is a decimal that is not finite")
    scale = max(-exponent, 0)
    precision = max(len(digits) + max(exponent, 0), scale)
    if precision > MAX_DIGITS:
        raise _Unusable(f"has more than {MAX_DIGITS} digits")
    if isinstance(value, Decimal):
        return _cast(f"{value:f}", f"DECIMAL({precision}, {scale})")
    bits = value.bit_length()
    return f"CAST({int(value)} AS {'INTEGER' if bits < 32 else 'BIGINT' if bits < 64 else 'HUGEINT'})"


def _cast(text: str, kind: str) -> str:
    return f"CAST({_quoted(text)} AS {kind})"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
