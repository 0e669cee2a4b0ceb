"""The words of a statement. SQL parsers reject much of MySQL's DDL, and do not run version comments as it does."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Final, NamedTuple

from tailrace_connectors.mysql.schema.foreign_keys import Name

ANSI_QUOTES: Final = 1 << 2
NO_BACKSLASH_ESCAPES: Final = 1 << 20
MARIADB: Final = 1 << 63
"""A bit that no server's sql_mode uses. We set it to mark statements in MariaDB's syntax."""
_BRACKETS_QUOTE = MARIADB | 1 << 10

STRING: Final = "'"
GROUP: Final = "()"
NAME: Final = "?"

_ESCAPED = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}


class NotUnderstood(Exception):
    pass


class Token(NamedTuple):
    shape: str
    """A word in upper case, a sign, STRING, GROUP for anything in parentheses, or NAME for what must be a name."""
    text: str = ""
    inner: tuple["Token", ...] = ()


class Tokens:
    """Reads tokens in order. Raises NotUnderstood rather than go past the end."""

    def __init__(self, tokens: Iterable[Token]) -> None:
        self._tokens = tuple(tokens)
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._tokens)

    @property
    def rest(self) -> tuple[Token, ...]:
        return self._tokens[self._at :]

    @property
    def shape(self) -> str:
        return " ".join(token.shape for token in self.rest)

    def peek(self) -> str:
        return self._tokens[self._at].shape if self else ""

    def next(self) -> Token:
        if not self:
            raise NotUnderstood
        self._at += 1
        return self._tokens[self._at - 1]

    def skip(self, *choices: str) -> bool:
        """Pass over the first of these phrases that comes next."""
        for shapes in map(str.split, choices):
            if [token.shape for token in self._tokens[self._at : self._at + len(shapes)]] == shapes:
                self._at += len(shapes)
                return True
        return False

    def expect(self, *choices: str) -> None:
        if not self.skip(*choices):
            raise NotUnderstood

    def end(self) -> None:
        if self:
            raise NotUnderstood

    def table(self, database: str) -> Name:
        first = database if self.peek() == "." else self.next().text
        return (first, self.next().text) if self.skip(".") else (database, first)


def tokenize(statement: str, sql_mode: int = 0) -> Iterator[Token]:
    groups: list[list[Token]] = []
    for token in _flat(statement, sql_mode):
        if token.shape == "(":
            groups.append([])
            continue
        if token.shape == ")" and groups:
            token = Token(GROUP, inner=tuple(groups.pop()))
        if groups:
            groups[-1].append(token)
        elif token.shape != ";":
            yield token
    if groups:
        raise NotUnderstood


def levels(tokens: tuple[Token, ...]) -> Iterator[tuple[Token, ...]]:
    """Yield the tokens themselves, and the contents of each group at any depth."""
    pending = [tokens]
    while pending:
        yield (level := pending.pop())
        pending += (token.inner for token in level if token.inner)


def words(tokens: tuple[Token, ...]) -> set[str]:
    return {token.shape for level in levels(tokens) for token in level}


def keyword(shape: str) -> str:
    """Describe how a statement or clause begins, for a message. Only a bare word is quoted, never a literal."""
    return f"that begins with {shape}" if re.fullmatch("[A-Z_]{1,40}", shape) else "that begins with no keyword"


def split(tokens: Iterable[Token]) -> list[Tokens]:
    """Split the tokens at the commas."""
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.shape == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    return [Tokens(part) for part in parts if part]


def _flat(statement: str, sql_mode: int) -> Iterator[Token]:
    if sql_mode & _BRACKETS_QUOTE == _BRACKETS_QUOTE and "[" in statement:
        raise NotUnderstood
    for match in _lexer(sql_mode & (ANSI_QUOTES | NO_BACKSLASH_ESCAPES | MARIADB)).finditer(statement):
        text = match.group()
        if match.lastgroup == "name":
            yield Token(NAME, text[1:-1].replace(text[0] * 2, text[0]))
        elif match.lastgroup == "string":
            yield Token(STRING, _unescaped(text, sql_mode))
        elif match.lastgroup == "word":
            yield Token(text.upper() if text.isascii() else NAME, text)


def _unescaped(literal: str, sql_mode: int) -> str:
    quote = literal[0]
    text = literal[1:-1]
    if sql_mode & NO_BACKSLASH_ESCAPES:
        return text.replace(quote * 2, quote)
    return re.sub(rf"(?s)\\.|{quote}{quote}", lambda match: _ESCAPED.get(match[0][1], match[0][1]), text)


@cache
def _lexer(sql_mode: int) -> re.Pattern[str]:
    def enclosed(quote: str, *, escapes: bool) -> str:
        plain = rf"[^{quote}\\]++|\\." if escapes else f"[^{quote}]++"
        return f"{quote}(?:{plain}|{quote}{quote})*+{quote}"

    name_quotes, string_quotes = ('`"', "'") if sql_mode & ANSI_QUOTES else ("`", "'\"")
    names = "|".join(enclosed(quote, escapes=False) for quote in name_quotes)
    strings = "|".join(enclosed(quote, escapes=not sql_mode & NO_BACKSLASH_ESCAPES) for quote in string_quotes)
    # Only the marks of a version comment are dropped: the server blanks the `!` of those that it did not run.
    opening = r"/\*M?!(?:\d{5,6})?" if sql_mode & MARIADB else r"/\*!(?:\d{6}(?=\s)|\d{5})?"
    comments = opening + r"|\*/|/\*.*?\*/|(?:#|--(?=[\0- ]|\Z))[^\n]*"
    plain = r"[\w$\x80-\U0010ffff]+|[^\0- ]"
    return re.compile(f"{comments}|(?P<name>{names})|(?P<string>{strings})|(?P<word>{plain})", re.DOTALL)
