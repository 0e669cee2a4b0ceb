"""What a statement in the binlog may do to tables. Whatever is not known to be harmless counts as a change.

A statement is matched by its shape: its words in upper case, `?` for a quoted name, `'` for a string and `()` for
anything in parentheses. SQL parsers reject much of MySQL's DDL, and do not run version comments as the server does.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

from connectors.mysql.foreign_keys import Name

_ANSI_QUOTES, _NO_BACKSLASH_ESCAPES = 1 << 2, 1 << 20

_OPENING = 8
"""Tokens: enough for DROP INDEX i ON db.t."""

_HARMLESS_VERBS = {"ANALYZE", "OPTIMIZE", "FLUSH", "GRANT", "REVOKE", "INSTALL", "UNINSTALL"}
_OTHER_OBJECTS = re.compile(
    r"SET (PASSWORD|DEFAULT ROLE)\b|(CREATE|ALTER|DROP|RENAME)( OR REPLACE)? (USER|ROLE|DATABASE|SCHEMA|VIEW|TRIGGER"
    r"|PROCEDURE|FUNCTION|AGGREGATE|EVENT|DEFINER|ALGORITHM|SQL|SERVER|TABLESPACE|UNDO|LOGFILE|INSTANCE|RESOURCE"
    r"|SPATIAL REFERENCE|((UNIQUE|FULLTEXT|SPATIAL) )?INDEX)\b"
)
_DROPS_INDEX = r"DROP (INDEX|KEY) (?!PRIMARY\b)\S+"
_HARMLESS_CLAUSE = re.compile(
    "|".join(
        (
            r"ADD (INDEX|KEY|FULLTEXT|SPATIAL|(CONSTRAINT (\S+ )?)?(UNIQUE|CHECK))( .*)?",
            _DROPS_INDEX,
            r"DROP CHECK \S+",
            r"RENAME (INDEX|KEY) \S+ TO \S+",
            r"ALTER (INDEX|CHECK|CONSTRAINT) .*",
            r"ALTER (COLUMN )?\S+ (SET DEFAULT .*|DROP DEFAULT|SET (IN)?VISIBLE)",
            r"((COMMENT|AUTO_INCREMENT|ALGORITHM|LOCK|STATS_\w+|ROW_FORMAT|KEY_BLOCK_SIZE) (= )?\S+ ?)+",
            r"(ENABLE|DISABLE) KEYS|FORCE",
        )
    )
)


@dataclass(frozen=True)
class Effect:
    reason: str = ""
    """Holds nothing from the statement but keywords."""
    truncated: Name | None = None
    changed: tuple[Name, ...] = ()
    relinked: tuple[Name, ...] = ()
    """Tables whose foreign keys may now be others, or go by another name."""
    lost_index: tuple[Name, ...] = ()
    dropped_database: str = ""
    everything: bool = False


_UNKNOWN = Effect("a write was logged as a statement instead of as rows", everything=True)


class _Token(NamedTuple):
    shape: str
    text: str


def effect_of(statement: str, database: str, sql_mode: int = 0) -> Effect:
    """`database` is the session's default. A write can reach any table, through triggers, views and functions."""
    try:
        return _Statement(_tokens(statement, sql_mode), database).effect()
    except IndexError:
        return Effect("a statement in the binlog could not be understood", everything=True)


class _Statement:
    def __init__(self, tokens: Iterator[_Token], database: str) -> None:
        self._database, self._at = database, 0
        self._words: set[str] = set()
        outermost = self._outermost(tokens)
        self._tokens = list(islice(outermost, _OPENING))
        # A write or a routine can be huge, and its opening says all that matters.
        if {token.shape for token in self._tokens[:3]} & {"TABLE", "TABLES"}:
            self._tokens += outermost

    def effect(self) -> Effect:
        if self._skip("TRUNCATE"):
            self._skip("TABLE")
            name = self._name()
            return Effect("TRUNCATE ran, perhaps only in part or on a temporary table", name, (name,))
        if self._skip("ALTER", "TABLE"):
            return self._alter_table()
        if self._skip("CREATE", "TABLE"):
            return self._create_table()
        if self._skip("CREATE", "TEMPORARY"):
            return _UNKNOWN if "SELECT" in self._words else Effect()
        if self._skip("DROP", "INDEX"):
            is_primary = self._next().text.upper() == "PRIMARY"
            self._skip("ON")
            names = (self._name(),)
            return Effect("its key may have been dropped", changed=names if is_primary else (), lost_index=names)
        if self._skip("DROP", "DATABASE") or self._skip("DROP", "SCHEMA"):
            self._skip("IF", "EXISTS")
            return Effect("DROP DATABASE ran", dropped_database=self._next().text)
        for verb in ("DROP", "RENAME", "REPAIR"):
            if self._skip(verb, "TABLE") or self._skip(verb, "TABLES"):
                self._skip("IF", "EXISTS")
                listed = [self._name()]
                while self._skip(",") or self._skip("TO"):
                    listed.append(self._name())
                return Effect(f"{verb} TABLE ran", changed=tuple(listed), relinked=tuple(listed))
        if self._tokens[0].shape in _HARMLESS_VERBS or self._skip("DROP", "TEMPORARY"):
            return Effect()
        return Effect() if _OTHER_OBJECTS.match(self._shape()) else _UNKNOWN

    def _create_table(self) -> Effect:
        if "SELECT" in self._words:
            return _UNKNOWN
        # With IF NOT EXISTS it is logged even if it does nothing. If it replaces a table, the DROP has told.
        is_new = not self._skip("IF", "NOT", "EXISTS")
        names = (self._name(),)
        return Effect("CREATE TABLE ran", None, names if is_new else (), names if "REFERENCES" in self._words else ())

    def _alter_table(self) -> Effect:
        names = [self._name()]
        clauses = self._shape().split(" , ")
        if all(map(_HARMLESS_CLAUSE.fullmatch, clauses)) and not self._words & {"PARTITION", "PARTITIONING"}:
            drops_index = any(re.fullmatch(_DROPS_INDEX, clause) for clause in clauses)
            return Effect("its key may have been dropped", lost_index=tuple(names) if drops_index else ())
        while self._at < len(self._tokens):
            if self._skip("WITH", "TABLE"):
                names.append(self._name())
            elif self._next().shape == "RENAME" and not any(map(self._skip, ("COLUMN", "INDEX", "KEY"))):
                any(map(self._skip, ("TO", "AS", "=")))
                names.append(self._name())
        relinks = self._words & {"FOREIGN", "REFERENCES", "CONSTRAINT", "RENAME", "CHANGE"}
        return Effect("ALTER TABLE ran", changed=tuple(names), relinked=tuple(names) if relinks else ())

    def _outermost(self, tokens: Iterator[_Token]) -> Iterator[_Token]:
        depth = 0
        for token in tokens:
            self._words.add(token.shape)
            if token.shape in ("(", ")"):
                depth += 1 if token.shape == "(" else -1
                if depth == 0:
                    yield _Token("()", "")
            elif depth == 0 and token.shape != ";":
                yield token

    def _shape(self) -> str:
        return " ".join(token.shape for token in self._tokens[self._at :])

    def _next(self) -> _Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _skip(self, *shapes: str) -> bool:
        found = tuple(token.shape for token in self._tokens[self._at : self._at + len(shapes)]) == shapes
        self._at += len(shapes) * found
        return found

    def _name(self) -> Name:
        first = self._database if self._tokens[self._at].shape == "." else self._next().text
        return (first, self._next().text) if self._skip(".") else (self._database, first)


def _tokens(statement: str, sql_mode: int) -> Iterator[_Token]:
    for match in _lexer(sql_mode & (_ANSI_QUOTES | _NO_BACKSLASH_ESCAPES)).finditer(statement):
        text = match.group()
        if match.lastgroup == "name":
            name = text[1:-1].replace(text[0] * 2, text[0])
            yield _Token("PRIMARY" if name.upper() == "PRIMARY" else "?", name)
        elif match.lastgroup == "string":
            yield _Token("'", "")
        elif match.lastgroup == "word":
            yield _Token(text.upper() if text.isascii() else "?", text)


@cache
def _lexer(sql_mode: int) -> re.Pattern[str]:
    def enclosed(quote: str, escapes: bool) -> str:
        plain = rf"[^{quote}\\]++|\\." if escapes else f"[^{quote}]++"
        return f"{quote}(?:{plain}|{quote}{quote})*+{quote}"

    name_quotes, string_quotes = ('`"', "'") if sql_mode & _ANSI_QUOTES else ("`", "'\"")
    names = "|".join(enclosed(quote, escapes=False) for quote in name_quotes)
    strings = "|".join(enclosed(quote, escapes=not sql_mode & _NO_BACKSLASH_ESCAPES) for quote in string_quotes)
    # Only the marks of a version comment are dropped: the server blanks the `!` of those that it did not run.
    comments = r"/\*!(?:\d{6}(?=\s)|\d{5})?|\*/|/\*.*?\*/|(?:#|--(?=[\0- ]|\Z))[^\n]*"
    words = r"[\w$\x80-\U0010ffff]+|[^\0- ]"
    return re.compile(f"{comments}|(?P<name>{names})|(?P<string>{strings})|(?P<word>{words})", re.DOTALL)
