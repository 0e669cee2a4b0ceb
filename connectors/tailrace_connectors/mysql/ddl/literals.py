"""What follows DEFAULT in a declaration, where it is a constant or the statement's own time."""

import re
from dataclasses import dataclass

from tailrace_connectors.mysql.schema.tokens import GROUP, STRING, NotUnderstood, Token, Tokens

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(E[-+]?\d{1,3})?", re.ASCII)
_NUMBER_PART = re.compile(r"[-+.]|\d\w*|E\d*", re.ASCII)
_NOW = ("CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP")
_EMPTY_DOCUMENTS = {"JSON_OBJECT": "{}", "JSON_ARRAY": "[]"}
_PREFIXES = ("X", "B", "N", "DATE", "TIME", "TIMESTAMP")
_MAX_NUMBER_LENGTH = 100


@dataclass(frozen=True)
class Number:
    text: str

    @property
    def is_double(self) -> bool:
        return "E" in self.text


@dataclass(frozen=True)
class Text:
    text: str
    charset: str = ""
    """The character set that an introducer such as `_latin1` gives to the bytes that the client sent."""


@dataclass(frozen=True)
class Bytes:
    value: bytes
    charset: str = ""
    is_quoted_hex: bool = False
    """MariaDB takes X'41' for text even where a number is wanted, but not 0x41."""


@dataclass(frozen=True)
class Temporal:
    text: str


@dataclass(frozen=True)
class Now:
    digits: int


Literal = Number | Text | Bytes | Temporal | Now | None
"""None is NULL."""


def value_tokens(tokens: Tokens) -> tuple[Token, ...]:
    """Take a value such as -1.5e-3, _utf8mb4'a' 'b' or NOW(3), whether or not it is a literal."""
    taken = [tokens.next()]
    while (
        tokens.peek() in (STRING, GROUP)
        or _NUMBER_PART.fullmatch(tokens.peek())
        or (len(taken) == 1 and taken[0].shape.startswith("_") and tokens.peek() in _PREFIXES)
    ):
        taken.append(tokens.next())
    return tuple(taken)


def literal_of(value: tuple[Token, ...]) -> Literal:
    """Raises NotUnderstood for any other expression."""
    while len(value) == 1 and value[0].shape == GROUP:
        value = value[0].inner
    shapes = [token.shape for token in value]
    match shapes:
        case ["NULL"]:
            return None
        case ["TRUE" | "FALSE" as word]:
            return Number("1" if word == "TRUE" else "0")
        case [name] if name in _NOW and name != "NOW":
            return Now(0)
        case [name, "()"] if name in _NOW and re.fullmatch("[0-6]?", digits := Tokens(value[1].inner).shape):
            return Now(int(digits or 0))
        case [name, "()"] if name in _EMPTY_DOCUMENTS and not value[1].inner:
            return Text(_EMPTY_DOCUMENTS[name])
        case ["DATE" | "TIME" | "TIMESTAMP", "'"]:
            return Temporal(value[1].text)
        case [first, _, *_] if first == "N" or first.startswith("_"):
            return _string(value[1:], "utf8mb3" if first == "N" else first[1:].lower())
    return number_in("".join(shapes)) or _string(value, "")


def number_in(text: str) -> Number | None:
    is_number = len(text) <= _MAX_NUMBER_LENGTH and _NUMBER.fullmatch(text.upper())
    return Number(text.upper()) if is_number else None


def _string(value: tuple[Token, ...], charset: str) -> Text | Bytes:
    if value and all(token.shape == STRING for token in value):
        return Text("".join(token.text for token in value), charset)
    match [token.shape for token in value]:
        case ["X" | "B" as base, "'"]:
            spelled = f"0{base}{value[1].text.upper()}"
        case [spelled]:
            pass
        case _:
            raise NotUnderstood
    if not re.fullmatch("0X[0-9A-F]*|0B[01]*", spelled):
        raise NotUnderstood
    digits = spelled[2:]
    bits = 4 if spelled[1] == "X" else 1
    stored = int(digits or "0", 2**bits).to_bytes((len(digits) * bits + 7) // 8)
    return Bytes(stored, charset, is_quoted_hex=value[0].shape == "X")
