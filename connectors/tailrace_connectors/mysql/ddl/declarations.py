"""A column as ADD, MODIFY and CHANGE declare it."""

from dataclasses import dataclass, replace

from tailrace_connectors.mysql.ddl.constraints import Reference, parse_reference
from tailrace_connectors.mysql.ddl.dialect import Dialect
from tailrace_connectors.mysql.ddl.literals import value_tokens
from tailrace_connectors.mysql.schema.column_types import (
    CHARACTERS,
    LABELLED,
    TEXT_BYTES,
    ColumnType,
    charset_of,
    modern_name,
    parse_type,
)
from tailrace_connectors.mysql.schema.definition import Field
from tailrace_connectors.mysql.schema.tokens import NotUnderstood, Token, Tokens

CHARSET = ("CHARACTER SET", "CHAR SET", "CHARSET")

_CHARSET_WORDS = {"ASCII": "latin1", "UNICODE": "ucs2", "BYTE": "binary"}
_WITH_A_VALUE = ("COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID", "ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE")
_COMPRESSED = ("COMPRESSED = ZLIB", "COMPRESSED")
_WITHOUT_EFFECT = ("UNIQUE KEY", "UNIQUE", "VISIBLE", "INVISIBLE", "NOT SECONDARY", "NOT ENFORCED", "ENFORCED")


@dataclass
class Declaration:
    name: str
    type: ColumnType
    charset: str = ""
    collation: str = ""
    compares_bytes: bool = False
    nullable: bool | None = None
    default: tuple[Token, ...] = ()
    """What follows DEFAULT. It is a row value."""
    auto_increment: bool = False
    generated: bool = False
    primary: bool = False
    reference: Reference | None = None
    constraint_name: str = ""
    first: bool = False
    after: str | None = None

    def field(self, table_collation: str, dialect: Dialect) -> Field:
        kind = self.type
        nullable = self.nullable
        if kind.base in (*CHARACTERS, *LABELLED):
            kind = replace(kind, collation=self._collation(table_collation, dialect))
        if kind.base in TEXT_BYTES and kind.size:
            kind = replace(kind, base=text_for(kind.size * dialect.max_bytes(kind.charset)), size=0)
        if nullable is None:
            nullable = kind.base != "timestamp" or dialect.query.explicit_timestamp_defaults
        return Field(self.name, kind, nullable, self.auto_increment, self.generated)

    def _collation(self, table_collation: str, dialect: Dialect) -> str:
        usual = dialect.default_collation(self.charset) if self.charset else self.type.collation or table_collation
        if self.compares_bytes and usual != "binary":
            usual = f"{charset_of(usual)}_bin"
        return full_collation(self.collation, charset_of(usual)) or usual


def full_collation(name: str, charset: str) -> str:
    """Return a collation's full name, as MariaDB's newer ones may be named without their character set."""
    if name == "default":
        raise NotUnderstood
    return f"{charset}_{name}" if name.startswith("uca1400") else name


def text_for(size: int) -> str:
    """The smallest TEXT type that holds so many bytes."""
    return next((base for base, most in TEXT_BYTES.items() if size <= most), "longtext")


def parse_declaration(tokens: Tokens, dialect: Dialect) -> Declaration:
    name = tokens.next().text
    is_float = tokens.peek() == "REAL" and dialect.real_is_float
    if dialect.has_foreign_types:
        raise NotUnderstood
    if dialect.is_mariadb and tokens.skip("JSON"):
        column = Declaration(name, ColumnType("longtext", collation="utf8mb4_bin"))
    elif tokens.skip("SERIAL"):
        column = Declaration(name, ColumnType("bigint", unsigned=True), nullable=False, auto_increment=True)
    else:
        kind = parse_type(tokens)
        column = Declaration(name, replace(kind, base="float") if is_float else kind)
    while tokens:
        _parse_attribute(tokens, column)
    return column


def _parse_attribute(tokens: Tokens, column: Declaration) -> None:
    if tokens.skip(*CHARSET):
        column.charset = modern_name(tokens.next().text)
    elif tokens.peek() in _CHARSET_WORDS:
        column.charset = _CHARSET_WORDS[tokens.next().shape]
    elif tokens.skip("COLLATE"):
        column.collation = modern_name(tokens.next().text)
    elif tokens.skip("BINARY"):
        column.compares_bytes = True
    elif tokens.skip("NULL"):
        column.nullable = True
    elif tokens.skip("NOT NULL"):
        column.nullable = False
    elif tokens.skip("AUTO_INCREMENT", "SERIAL DEFAULT VALUE"):
        column.auto_increment = True
        column.nullable = False
    elif tokens.skip("DEFAULT"):
        column.default = value_tokens(tokens)
    elif tokens.skip("ON UPDATE", *_WITH_A_VALUE):
        tokens.skip("=")
        value_tokens(tokens)
    elif tokens.skip("GENERATED ALWAYS AS ()", "AS ()"):
        column.generated = True
        tokens.skip("VIRTUAL", "STORED", "PERSISTENT")
    elif tokens.skip("PRIMARY KEY", "KEY"):
        column.primary = True
    elif tokens.skip("CONSTRAINT"):
        name = "" if tokens.peek() in ("CHECK", "REFERENCES") else tokens.next().text
        if tokens.peek() == "REFERENCES":
            column.constraint_name = name
    elif tokens.skip("REFERENCES"):
        column.reference = parse_reference(tokens)
    elif tokens.skip("FIRST"):
        column.first = True
    elif tokens.skip("AFTER"):
        column.after = tokens.next().text
    elif not tokens.skip("CHECK ()", *_COMPRESSED, *_WITHOUT_EFFECT):
        raise NotUnderstood
