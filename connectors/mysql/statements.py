"""Which tables a statement in the binlog concerns. Whatever is not known to be harmless counts as a change."""

import re
from dataclasses import dataclass
from itertools import islice

from connectors.mysql.foreign_keys import Name
from connectors.mysql.tokens import NotUnderstood, Token, Tokens, split, tokenize, words

_OPENING = 4
"""Tokens that tell one kind of statement from another."""

_HARMLESS_VERBS = ("ANALYZE", "OPTIMIZE", "FLUSH", "GRANT", "REVOKE", "INSTALL", "UNINSTALL", "DROP TEMPORARY")
_WRITING_VERBS = ("INSERT", "REPLACE", "UPDATE", "DELETE", "WITH", "SELECT", "DO")
_MAYBE_VIEW_OR_TRIGGER = re.compile(r"(CREATE|ALTER)( OR REPLACE)? (VIEW|TRIGGER|DEFINER|ALGORITHM|SQL)\b")
_OTHER_OBJECTS = re.compile(
    r"SET (PASSWORD|DEFAULT ROLE)\b|(CREATE|ALTER|DROP|RENAME)( OR REPLACE)? (USER|ROLE|DATABASE|SCHEMA|VIEW|TRIGGER"
    r"|PROCEDURE|FUNCTION|AGGREGATE|EVENT|SERVER|TABLESPACE|UNDO|LOGFILE|INSTANCE|RESOURCE"
    r"|SPATIAL REFERENCE|((UNIQUE|FULLTEXT|SPATIAL) )?INDEX)\b"
)
_AS_STATEMENT = "a write was logged as a statement instead of as rows"


@dataclass(frozen=True)
class Effect:
    reason: str = ""
    """Holds nothing from the statement but keywords."""
    truncated: Name | None = None
    altered: Name | None = None
    clauses: tuple[Token, ...] = ()
    """Those that say what happens to `altered`."""
    renamed_columns: frozenset[str] = frozenset()
    """Of `altered`: the old names and the new, in lower case."""
    moves: tuple[tuple[Name, Name], ...] = ()
    """Renamings of tables, in order."""
    changed: tuple[Name, ...] = ()
    relinked: tuple[Name, ...] = ()
    """Tables whose foreign keys may now be others."""
    dropped_database: str = ""
    redirects: bool = False
    """A view or a trigger may lead writes elsewhere from now on."""
    is_write: bool = False
    everything: bool = False


def effect_of(statement: str, database: str, sql_mode: int = 0) -> Effect:
    """`database` is the session's default."""
    try:
        # A write or a routine can be huge, and its opening says all that matters.
        lexed = tokenize(statement, sql_mode)
        opening = list(islice(lexed, 1))
        if opening and opening[0].shape in _WRITING_VERBS:
            return Effect(_AS_STATEMENT, is_write=True, everything=True)
        opening += islice(lexed, _OPENING - 1)
        if {token.shape for token in opening[:3]} & {"TABLE", "TABLES", "INDEX", "DATABASE", "SCHEMA"}:
            opening += lexed
        return _effect(Tokens(opening), database)
    except NotUnderstood:
        return Effect("a statement in the binlog could not be understood", everything=True)


def _effect(tokens: Tokens, database: str) -> Effect:
    if tokens.skip("TRUNCATE TABLE", "TRUNCATE"):
        name = tokens.table(database)
        return Effect("TRUNCATE ran, perhaps only in part or on a temporary table", truncated=name, changed=(name,))
    if tokens.skip("ALTER TABLE"):
        return _alter_table(tokens, database)
    if tokens.skip("DROP INDEX"):
        clauses = (Token("DROP"), Token("INDEX"), tokens.next())
        tokens.expect("ON")
        return Effect("DROP INDEX ran", altered=tokens.table(database), clauses=clauses)
    if tokens.skip("RENAME TABLE", "RENAME TABLES"):
        return Effect("RENAME TABLE ran", moves=tuple(_move(part, database) for part in split(tokens.rest)))
    if tokens.shape.startswith(("CREATE TABLE ", "CREATE TEMPORARY ")):
        return _create_table(tokens, database)
    if tokens.skip("DROP DATABASE", "DROP SCHEMA"):
        tokens.skip("IF EXISTS")
        return Effect("DROP DATABASE ran", dropped_database=tokens.next().text)
    for verb in ("DROP", "REPAIR"):
        if tokens.skip(f"{verb} TABLE", f"{verb} TABLES"):
            tokens.skip("IF EXISTS")
            listed = tuple(part.table(database) for part in split(tokens.rest))
            return Effect(f"{verb} TABLE ran", changed=listed, relinked=listed)
    if _MAYBE_VIEW_OR_TRIGGER.match(tokens.shape):
        return Effect(redirects=True)
    if tokens.skip(*_HARMLESS_VERBS) or _OTHER_OBJECTS.match(tokens.shape):
        return Effect()
    raise NotUnderstood


def _move(tokens: Tokens, database: str) -> tuple[Name, Name]:
    old = tokens.table(database)
    tokens.expect("TO")
    return old, tokens.table(database)


def _create_table(tokens: Tokens, database: str) -> Effect:
    used = words(tokens.rest)
    if "SELECT" in used:
        return Effect(_AS_STATEMENT, everything=True)
    if not tokens.skip("CREATE TABLE"):
        return Effect()
    # With IF NOT EXISTS it is logged even if it does nothing. If it replaces a table, the DROP has told.
    is_new = not tokens.skip("IF NOT EXISTS")
    names = (tokens.table(database),)
    return Effect("CREATE TABLE ran", changed=names if is_new else (), relinked=names if "REFERENCES" in used else ())


def _alter_table(tokens: Tokens, database: str) -> Effect:
    name, clauses = tokens.table(database), tokens.rest
    moves: tuple[tuple[Name, Name], ...] = ()
    exchanged: tuple[Name, ...] = ()
    renamed_columns: set[str] = set()
    relinks = bool(words(clauses) & {"FOREIGN", "REFERENCES"})
    while tokens:
        if tokens.skip("WITH TABLE"):
            exchanged = (tokens.table(database),)
        elif tokens.skip("DROP CONSTRAINT"):
            relinks = True
        elif tokens.skip("RENAME COLUMN", "CHANGE COLUMN", "CHANGE"):
            old = tokens.next().text.lower()
            tokens.skip("TO")
            renamed_columns |= {old} ^ {tokens.next().text.lower()}
        elif tokens.skip("RENAME INDEX", "RENAME KEY"):
            continue
        elif tokens.skip("RENAME TO", "RENAME AS", "RENAME =", "RENAME"):
            moves = ((name, tokens.table(database)),)
        else:
            tokens.next()
    return Effect(
        "ALTER TABLE ran EXCHANGE PARTITION" if exchanged else "ALTER TABLE ran",
        altered=name,
        clauses=clauses,
        renamed_columns=frozenset(renamed_columns),
        moves=moves,
        changed=exchanged,
        relinked=(name, *(new for _, new in moves)) if relinks else (),
    )
