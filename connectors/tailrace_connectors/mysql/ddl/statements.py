"""Which tables a statement in the binlog concerns. Whatever is not known to be harmless counts as a change."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile

from tailrace_connectors.mysql.schema.foreign_keys import Name
from tailrace_connectors.mysql.schema.tokens import (
    NotUnderstood,
    Token,
    Tokens,
    keyword,
    levels,
    split,
    tokenize,
    words,
)

_OPENING = 5
"""How many tokens it takes to tell one kind of statement from another."""

_HARMLESS_VERBS = ("OPTIMIZE", "FLUSH", "GRANT", "REVOKE", "INSTALL", "UNINSTALL", "DROP TEMPORARY")
_ANALYZE = ("ANALYZE TABLE", "ANALYZE TABLES")
"""Only these forms are harmless, as MariaDB's ANALYZE UPDATE runs the update."""
_REPLACE_INDEX = tuple(f"CREATE OR REPLACE {kind} INDEX" for kind in ("", "UNIQUE", "FULLTEXT", "SPATIAL"))
_WRITING_VERBS = ("INSERT", "REPLACE", "UPDATE", "DELETE", "WITH", "SELECT", "DO")
_MAYBE_VIEW_OR_TRIGGER = re.compile(r"(CREATE|ALTER)( OR REPLACE)? (VIEW|TRIGGER|DEFINER|ALGORITHM|SQL)\b")
_OTHER_OBJECTS = re.compile(
    r"SET (PASSWORD|DEFAULT ROLE)\b|(CREATE|ALTER|DROP|RENAME)( OR REPLACE)? (USER|ROLE|DATABASE|SCHEMA|VIEW|TRIGGER"
    r"|PROCEDURE|FUNCTION|PACKAGE|SEQUENCE|AGGREGATE|EVENT|SERVER|TABLESPACE|UNDO|LOGFILE|INSTANCE|RESOURCE|LIBRARY"
    r"|SPATIAL REFERENCE|((UNIQUE|FULLTEXT|SPATIAL) )?INDEX)\b"
)
_ACTION = re.compile("ON (DELETE|UPDATE) (CASCADE|SET NULL)")
_INDEX_WORDS = frozenset({"INDEX", "KEY", "UNIQUE", "CONSTRAINT", "SERIAL"})
_AS_STATEMENT = "a write was logged as a statement instead of as rows"


@dataclass(frozen=True)
class Effect:
    reason: str = ""
    """The reason to give for a re-read. It quotes nothing from the statement but keywords."""
    truncated: Name | None = None
    altered: Name | None = None
    clauses: tuple[Token, ...] = ()
    """The ALTER TABLE clauses that apply to `altered`."""
    renamed_columns: Mapping[str, str] = field(default_factory=dict)
    """The new name of each column of `altered` that is renamed, by its old name. Both are in lower case."""
    changes_actions: bool = False
    """Whether it may add or drop a foreign key of `altered` that has an action."""
    reindexed: Name | None = None
    """The table that it may give an index, or take one from."""
    moves: tuple[tuple[Name, Name], ...] = ()
    """Renamings of tables, in order."""
    changed: tuple[Name, ...] = ()
    relinked: tuple[Name, ...] = ()
    """The tables whose foreign keys may have changed in a way that is never followed."""
    dropped_database: str = ""
    redirects: bool = False
    """Whether a view or a trigger may send writes to other tables from now on."""
    is_write: bool = False
    everything: bool = False

    @property
    def named(self) -> tuple[Name, ...]:
        """The tables that are altered or renamed, and their new names."""
        return (*filter(None, [self.altered]), *(name for move in self.moves for name in move))


def effect_of(statement: str, database: str, sql_mode: int = 0) -> Effect:
    """Work out which tables a statement concerns. `database` is the session's default."""
    opening: list[Token] = []
    try:
        # A write or a routine can be huge, and its opening says all that matters.
        lexed = tokenize(statement, sql_mode)
        opening = list(islice(lexed, 1))
        if opening and opening[0].shape == "SET":
            opening = _after_settings(opening[0], lexed)
        if opening and opening[0].shape in _WRITING_VERBS:
            return Effect(f"{_AS_STATEMENT} ({opening[0].shape})", is_write=True, everything=True)
        opening += islice(lexed, _OPENING - 1)
        if {token.shape for token in opening} & {"TABLE", "TABLES", "INDEX", "DATABASE", "SCHEMA", "SEQUENCE"}:
            opening += lexed
        return _effect(Tokens(opening), database)
    except NotUnderstood:
        return Effect(
            f"a statement {keyword(opening[0].shape if opening else '')} could not be understood", everything=True
        )


def may_change_default(effect: Effect, table: Name, column: str, canonical: Callable[[Name], Name]) -> bool:
    """Whether the table's column of this name may have had another default before the statement."""
    named = (*effect.changed, *(name for move in effect.moves for name in move), (effect.dropped_database, table[1]))
    if effect.everything or canonical(table) in map(canonical, named):
        return True
    if not effect.altered or canonical(effect.altered) != canonical(table):
        return False
    return any(
        "CONVERT" in words(clause.rest)
        or (clause.peek() != "ADD" and column.lower() in (token.text.lower() for token in clause.rest))
        for clause in split(effect.clauses)
    )


def _after_settings(verb: Token, lexed: Iterator[Token]) -> list[Token]:
    """Return the first tokens of the statement proper, which follows MariaDB's SET STATEMENT ... FOR."""
    opening = [verb, *islice(lexed, 1)]
    if opening[-1].shape != "STATEMENT":
        return opening
    settings = {token.text.lower() for token in takewhile(lambda token: token.shape != "FOR", lexed)}
    if "sql_mode" in settings:
        raise NotUnderstood  # It was parsed in one mode, and is logged with the other.
    return list(islice(lexed, 1))


def _effect(tokens: Tokens, database: str) -> Effect:
    if tokens.skip("TRUNCATE TABLE", "TRUNCATE"):
        name = tokens.table(database)
        return Effect("TRUNCATE ran, perhaps only in part or on a temporary table", truncated=name, changed=(name,))
    if tokens.skip("ALTER TABLE", "ALTER ONLINE TABLE"):
        return _alter_table(tokens, database)
    if tokens.skip("ALTER IGNORE TABLE", "ALTER ONLINE IGNORE TABLE", "ALTER IGNORE ONLINE TABLE"):
        effect = _alter_table(tokens, database)
        named = (*filter(None, [effect.altered]), *effect.changed)
        return replace(effect, reason="ALTER IGNORE TABLE ran, which may delete rows", changed=named)
    if tokens.skip("DROP INDEX IF EXISTS", "DROP INDEX", *_REPLACE_INDEX):
        clauses = (Token("DROP"), Token("INDEX"), tokens.next())
        if tokens.skip("USING", "TYPE"):
            tokens.next()
        tokens.expect("ON")
        name = tokens.table(database)
        return Effect("DROP INDEX ran", altered=name, clauses=clauses, reindexed=name)
    if tokens.skip("CREATE INDEX", "CREATE UNIQUE INDEX"):
        while not tokens.skip("ON"):
            tokens.next()
        return Effect("CREATE INDEX ran", reindexed=tokens.table(database))
    if tokens.skip("RENAME TABLE", "RENAME TABLES"):
        tokens.skip("IF EXISTS")
        return Effect("RENAME TABLE ran", moves=tuple(_move(part, database) for part in split(tokens.rest)))
    if tokens.shape.startswith(("CREATE TABLE ", "CREATE TEMPORARY ", "CREATE OR REPLACE TEMPORARY ")):
        return _create_table(tokens, database)
    if tokens.skip("CREATE OR REPLACE TABLE", "CREATE OR REPLACE SEQUENCE"):
        if "SELECT" in words(tokens.rest):
            return Effect(f"{_AS_STATEMENT} (CREATE TABLE ... SELECT)", everything=True)
        replaced = (tokens.table(database),)
        return Effect("CREATE OR REPLACE ran", changed=replaced, relinked=replaced)
    if tokens.skip("DROP DATABASE", "DROP SCHEMA", "CREATE OR REPLACE DATABASE", "CREATE OR REPLACE SCHEMA"):
        tokens.skip("IF EXISTS")
        return Effect("DROP DATABASE ran", dropped_database=tokens.next().text)
    for verb in ("DROP", "REPAIR"):
        if tokens.skip(f"{verb} TABLE", f"{verb} TABLES"):
            tokens.skip("IF EXISTS")
            listed = tuple(part.table(database) for part in split(tokens.rest))
            return Effect(f"{verb} TABLE ran", changed=listed, relinked=listed)
    if _MAYBE_VIEW_OR_TRIGGER.match(tokens.shape):
        return Effect(redirects=True)
    if tokens.skip(*_HARMLESS_VERBS, *_ANALYZE) or _OTHER_OBJECTS.match(tokens.shape):
        return Effect()
    raise NotUnderstood


def _move(tokens: Tokens, database: str) -> tuple[Name, Name]:
    old = _table_and_wait(tokens, database)
    tokens.expect("TO")
    return old, tokens.table(database)


def _table_and_wait(tokens: Tokens, database: str) -> Name:
    """Read a table's name, and the limit on the lock wait that MariaDB allows after it."""
    name = tokens.table(database)
    if not tokens.skip("NOWAIT") and tokens.skip("WAIT"):
        tokens.next()
    return name


def _create_table(tokens: Tokens, database: str) -> Effect:
    used = words(tokens.rest)
    if "SELECT" in used:
        return Effect(f"{_AS_STATEMENT} (CREATE TABLE ... SELECT)", everything=True)
    if not tokens.skip("CREATE TABLE"):
        return Effect()
    # With IF NOT EXISTS it is logged even if it does nothing. A table that it replaces had its own DROP.
    is_new = not tokens.skip("IF NOT EXISTS")
    names = (tokens.table(database),)
    return Effect("CREATE TABLE ran", changed=names if is_new else (), relinked=names if "REFERENCES" in used else ())


def _alter_table(tokens: Tokens, database: str) -> Effect:
    tokens.skip("IF EXISTS")
    name = _table_and_wait(tokens, database)
    clauses = tokens.rest
    moves: tuple[tuple[Name, Name], ...] = ()
    exchanged: tuple[Name, ...] = ()
    renamed_columns: dict[str, str] = {}
    used = words(clauses)
    changes_actions = "REFERENCES" in used and any(
        _ACTION.search(" ".join(token.shape for token in level)) for level in levels(clauses)
    )
    while tokens:
        if tokens.skip("WITH TABLE", "CONVERT TABLE", "TO TABLE"):
            exchanged = (tokens.table(database),)
        elif tokens.skip("DROP CONSTRAINT", "DROP FOREIGN KEY"):
            changes_actions = True
        elif tokens.skip("RENAME COLUMN", "CHANGE COLUMN", "CHANGE"):
            tokens.skip("IF EXISTS")
            old = tokens.next().text.lower()
            tokens.skip("TO")
            if (new := tokens.next().text.lower()) != old:
                renamed_columns[old] = new
        elif tokens.skip("RENAME INDEX", "RENAME KEY"):
            continue
        elif tokens.skip("RENAME TO", "RENAME AS", "RENAME =", "RENAME"):
            moves = ((name, tokens.table(database)),)
        else:
            tokens.next()
    return Effect(
        "ALTER TABLE ran EXCHANGE PARTITION, or CONVERT" if exchanged else "ALTER TABLE ran",
        altered=name,
        clauses=clauses,
        renamed_columns=renamed_columns,
        changes_actions=changes_actions,
        reindexed=None if _INDEX_WORDS.isdisjoint(used) else name,
        moves=moves,
        changed=exchanged,
        relinked=(name, *(new for _, new in moves)) if "VERSIONING" in used else (),
    )
