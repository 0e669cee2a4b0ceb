"""The dates and times that a default stands for. NotUnderstood is raised wherever that is not certain."""

import re
from datetime import UTC, date, datetime, timedelta

from tailrace_connectors.mysql.ddl.dialect import Dialect
from tailrace_connectors.mysql.ddl.literals import Literal, Now, Number, Temporal, Text
from tailrace_connectors.mysql.schema.column_types import ColumnType
from tailrace_connectors.mysql.schema.tokens import NotUnderstood

_FRACTION = r"(?:\.(\d{0,6}))?"
_SPELLED_OUT = re.compile(rf"(\d{{4}})[-/](\d\d?)[-/](\d\d?)(?:[ T](\d\d?):(\d\d?)(?::(\d\d?){_FRACTION})?)?", re.ASCII)
_COMPACT = re.compile(rf"([1-9]\d{{3}})(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d){_FRACTION})?", re.ASCII)
_TIME = re.compile(rf"(-?)(\d{{1,3}}):([0-5]\d)(?::([0-5]\d){_FRACTION})?", re.ASCII)
_EPOCH = datetime(1970, 1, 1)
_LAST_TIMESTAMP = _EPOCH + timedelta(seconds=2**31 - 1)
_MAX_TIME_SECONDS = 839 * 3600 - 1


def moment_of(literal: Literal, kind: ColumnType, dialect: Dialect, *, is_expression: bool) -> date | None:
    """Return None for a date with a zero in it, as the value policy has it."""
    if isinstance(literal, Now):
        return _now(literal, kind, dialect, is_expression=is_expression)
    if literal == Number("0"):
        return None
    text = _text_of(literal)
    if not (match := _SPELLED_OUT.fullmatch(text) or _COMPACT.fullmatch(text)):
        raise NotUnderstood
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    micros = _micros(match[7], kind, dialect)
    if not (year and month and day):
        if micros:
            raise NotUnderstood
        return None
    try:
        local = datetime(year, month, day, hour, minute, second) + timedelta(microseconds=micros)
    except (ValueError, OverflowError):
        raise NotUnderstood from None
    if kind.base == "date":
        if match[7]:
            raise NotUnderstood
        return local.date()
    if kind.base == "datetime":
        return local
    # The server leaves a time as it is if it cannot convert it.
    if not _EPOCH < (moment := _converted(local, dialect.query.time_zone, "+00:00", dialect)) < _LAST_TIMESTAMP:
        raise NotUnderstood
    if is_expression and not _EPOCH + timedelta(days=1) < local < _LAST_TIMESTAMP - timedelta(days=1):
        raise NotUnderstood
    return moment.replace(tzinfo=UTC)


def time_of(literal: Literal, kind: ColumnType, dialect: Dialect) -> str:
    text = _text_of(literal)
    if not (match := _TIME.fullmatch("0:00" if text == "0" else text)):
        raise NotUnderstood
    hours, minutes, seconds = (int(part or 0) for part in match.groups()[1:4])
    seconds, micros = divmod((hours * 3600 + minutes * 60 + seconds) * 10**6 + _micros(match[5], kind, dialect), 10**6)
    if seconds >= _MAX_TIME_SECONDS or (match[1] and not seconds):
        raise NotUnderstood
    fraction = f".{micros:06}"[: 1 + kind.size] if kind.size else ""
    return f"{match[1]}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"


def _now(now: Now, kind: ColumnType, dialect: Dialect, *, is_expression: bool) -> datetime:
    """Return the time at which the statement began. Its event has the microseconds if the statement used them."""
    query = dialect.query
    if kind.base == "date" or now.digits != kind.size or not query.started_at or (kind.size and query.micros is None):
        raise NotUnderstood
    unit = 10 ** (6 - kind.size)
    moment = _EPOCH + timedelta(seconds=query.started_at, microseconds=(query.micros or 0) // unit * unit)
    if kind.base == "datetime":
        return _converted(moment, "+00:00", query.time_zone, dialect)
    if is_expression and not dialect.has_steady_clock:
        raise NotUnderstood  # The value goes by way of local time.
    return moment.replace(tzinfo=UTC)


def _text_of(literal: Literal) -> str:
    if not isinstance(literal, Text | Temporal | Number):
        raise NotUnderstood
    return literal.text


def _micros(fraction: str | None, kind: ColumnType, dialect: Dialect) -> int:
    """Round or cut a fraction to the column's digits. The result can be a whole second."""
    unit: int = 10 ** (6 - kind.size)
    micros = int((fraction or "").ljust(6, "0"))
    return (micros + unit // 2 * dialect.rounds_fractions) // unit * unit


def _converted(moment: datetime, old_zone: str, new_zone: str, dialect: Dialect) -> datetime:
    zones = ", ".join(f"_utf8mb4 X'{zone.encode().hex()}'" for zone in (old_zone, new_zone))
    if not (old_zone and new_zone):
        raise NotUnderstood
    text = dialect.ask(f"CAST(CONVERT_TZ('{moment.isoformat(' ', 'seconds')}', {zones}) AS CHAR)")
    return datetime.fromisoformat(text).replace(microsecond=moment.microsecond)
