"""TABLE_MAP: how a table's columns lie in the row images that follow it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from pymysqlreplication.constants import FIELD_TYPE as TYPE

from tailrace_connectors.mysql.events.bodies import BodyCursor
from tailrace_connectors.mysql.schema.foreign_keys import Name

_COMPRESSED = {140: TYPE.BLOB, 141: TYPE.VARCHAR}
"""MariaDB's types, and those that they are laid out like."""
VECTOR = 242
"""MySQL's type, which the library lacks. MariaDB logs a vector as VARBINARY."""
INTEGER_BYTES = {TYPE.TINY: 1, TYPE.SHORT: 2, TYPE.INT24: 3, TYPE.LONG: 4, TYPE.LONGLONG: 8}

_METADATA_BYTES = {
    **dict.fromkeys((*INTEGER_BYTES, TYPE.YEAR, TYPE.DATE), 0),
    **dict.fromkeys((TYPE.FLOAT, TYPE.DOUBLE, TYPE.BLOB, TYPE.GEOMETRY, TYPE.JSON, VECTOR), 1),
    **dict.fromkeys((TYPE.TIMESTAMP2, TYPE.DATETIME2, TYPE.TIME2), 1),
    **dict.fromkeys((TYPE.VARCHAR, TYPE.STRING, TYPE.BIT, TYPE.NEWDECIMAL), 2),
}
_WITH_SIGN = (*INTEGER_BYTES, TYPE.YEAR, TYPE.FLOAT, TYPE.DOUBLE, TYPE.NEWDECIMAL)
_WITH_CHARSET = (TYPE.VARCHAR, TYPE.STRING, TYPE.BLOB, VECTOR)

# The codes of the optional metadata fields.
_SIGNS, _DEFAULT_CHARSET, _CHARSETS, _NAMES, _SET_LABELS, _ENUM_LABELS = range(1, 7)
_LABEL_DEFAULT_CHARSET = 10
_LABEL_CHARSETS = 11


@dataclass
class LoggedColumn:
    type: int
    size: int = 0
    """Bytes of a value or of its length; or the bits of a BIT, or the digits of a decimal or of a time's fraction."""
    scale: int = 0
    name: str = ""
    unsigned: bool = False
    compressed: bool = False
    collation: int = 0
    labels: list[bytes] = field(default_factory=list)


@dataclass(frozen=True)
class TableMap:
    name: Name
    width: int
    columns: list[LoggedColumn]
    """Empty if a type is unknown, or if the names are missing as binlog_row_metadata was not FULL."""
    is_mariadb: bool

    @classmethod
    def parse(cls, description: bytes, *, is_mariadb: bool) -> Self:
        """`description` is the event's body after the table's id and flags."""
        body = BodyCursor(description)
        database, table = take_name(body)
        logged = body.counted()
        metadata = BodyCursor(body.counted())
        types = [_COMPRESSED.get(kind, kind) for kind in logged]
        body.take((len(types) + 7) // 8)  # Which columns may be NULL.
        optional = {}
        while body:
            code = body.number(1)
            optional[code] = body.counted()
        if _NAMES not in optional or not _METADATA_BYTES.keys() >= set(types):
            return cls((database, table), len(types), [], is_mariadb)
        columns = [_column(kind, metadata.take(_METADATA_BYTES[kind])) for kind in types]
        for column, kind in zip(columns, logged, strict=True):
            column.compressed = kind in _COMPRESSED
        _add_details(columns, optional, (*_WITH_CHARSET, TYPE.GEOMETRY) if is_mariadb else _WITH_CHARSET)
        return cls((database, table), len(types), columns, is_mariadb)


def take_name(body: BodyCursor) -> Name:
    """Read the name with which a description begins."""
    database, table = (body.take(body.number(1) + 1)[:-1].decode() for _ in range(2))
    return database, table


def spelling(name: Name) -> bytes:
    """The bytes with which a description of this table begins."""
    return b"".join(bytes([len(part.encode())]) + part.encode() + b"\0" for part in name)


def _column(kind: int, metadata: bytes) -> LoggedColumn:
    if kind == TYPE.STRING:
        # The first byte is the real type, CHAR, ENUM or SET, with two more bits of the length folded in.
        return LoggedColumn(metadata[0] | 0x30, (~metadata[0] & 0x30) << 4 | metadata[1])
    if kind == TYPE.BIT:
        return LoggedColumn(kind, metadata[1] * 8 + metadata[0])
    if kind == TYPE.NEWDECIMAL:
        return LoggedColumn(kind, metadata[0], metadata[1])
    return LoggedColumn(kind, INTEGER_BYTES.get(kind, int.from_bytes(metadata, "little")))


def _add_details(columns: list[LoggedColumn], optional: dict[int, bytes], with_charset: tuple[int, ...]) -> None:
    def having(*types: int) -> list[LoggedColumn]:
        return [column for column in columns if column.type in types]

    names = BodyCursor(optional[_NAMES])
    for column in columns:
        column.name = names.counted().decode()
    for index, column in enumerate(having(*_WITH_SIGN)):
        column.unsigned = bool(optional.get(_SIGNS, b"")[index // 8] << index % 8 & 0x80)
    for group, default, listed in (
        (having(*with_charset), _DEFAULT_CHARSET, _CHARSETS),
        (having(TYPE.ENUM, TYPE.SET), _LABEL_DEFAULT_CHARSET, _LABEL_CHARSETS),
    ):
        collations = _collations(len(group), optional.get(default), optional.get(listed, b""))
        for column, collation in zip(group, collations, strict=True):
            column.collation = collation
    for kind, code in ((TYPE.SET, _SET_LABELS), (TYPE.ENUM, _ENUM_LABELS)):
        labels = BodyCursor(optional.get(code, b""))
        for column in having(kind):
            column.labels = [labels.counted() for _ in range(labels.packed())]


def _collations(count: int, default_and_exceptions: bytes | None, listed: bytes) -> list[int]:
    if not default_and_exceptions:
        return list(_numbers(listed))
    default, *pairs = _numbers(default_and_exceptions)
    exceptions = dict(zip(pairs[::2], pairs[1::2], strict=True))
    return [exceptions.get(index, default) for index in range(count)]


def _numbers(data: bytes) -> Iterator[int]:
    cursor = BodyCursor(data)
    while cursor:
        yield cursor.packed()
