"""Finding the one table that a write changes, when the write was logged as a statement."""

from collections.abc import Callable
from itertools import pairwise

from tailrace_connectors.mysql.schema.foreign_keys import Name
from tailrace_connectors.mysql.schema.tokens import GROUP, NAME, NotUnderstood, Token, Tokens, levels, tokenize

_MAX_CHARACTERS = 2**20
"""Reading a longer statement would hold up the log."""
_MODIFIERS = ("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO")
_BEFORE_PARENTHESES = frozenset(
    """
    ALL AND ANY AS BETWEEN BY CASE DISTINCT ELSE EXISTS FROM HAVING IN JOIN LIKE NOT ON OR PARTITION ROW SELECT THEN
    UNION USING VALUE VALUES WHEN WHERE CHAR DECIMAL
    ABS AVG CAST CEIL CHAR_LENGTH COALESCE CONCAT CONCAT_WS CONVERT COUNT CRC32 CURDATE CURRENT_TIMESTAMP DATE DATE_ADD
    DATE_FORMAT DATE_SUB FLOOR FROM_UNIXTIME GREATEST HEX IF IFNULL JSON_ARRAY JSON_EXTRACT JSON_OBJECT JSON_REMOVE
    JSON_SET LAST_INSERT_ID LEAST LEFT LENGTH LOWER LPAD MAX MD5 MIN MOD NAME_CONST NOW NULLIF RAND REPEAT REPLACE RIGHT
    ROUND SHA2 SUBSTR SUBSTRING SUM SYSDATE TRIM UNHEX UNIX_TIMESTAMP UPPER UTC_TIMESTAMP UUID
    CURRENT_USER USER VERSION
    """.split()  # noqa: SIM905
)
"""Keywords and built-in functions. Any other word there may be a stored function."""


def sole_target(statement: str, database: str, sql_mode: int, is_view: Callable[[str], bool]) -> Name | None:
    """Return the target, or None if it is joined, or if a stored function, a view or another database may be used."""
    if len(statement) > _MAX_CHARACTERS:
        return None
    try:
        tokens = Tokens(tokenize(statement, sql_mode))
        if tokens.skip("SET STATEMENT"):
            while tokens.next().shape != "FOR":
                pass
        verb = tokens.next().shape
        while tokens.skip(*_MODIFIERS):
            pass
        if verb == "DELETE":
            tokens.expect("FROM")
        target = tokens.table(database)
        following = tokens.peek()
    except NotUnderstood:
        return None
    has_one_target = {"INSERT": True, "REPLACE": True, "UPDATE": following == "SET"}
    has_one_target["DELETE"] = following in ("", "WHERE", "ORDER", "LIMIT")
    if not has_one_target.get(verb):
        return None
    for level in levels(tokens.rest):
        if any(_is_word(token) and is_view(token.text) for token in level) or _may_call(level):
            return None
        if {"FROM", "TABLE"} & {token.shape for token in level} and (
            database != target[0] or any(token.shape == "." for inner in levels(level) for token in inner)
        ):
            return None
    return target


def _may_call(level: tuple[Token, ...]) -> bool:
    for index, (token, following) in enumerate(pairwise(level)):
        is_qualified = index > 0 and level[index - 1].shape == "."
        if following.shape == GROUP and _is_word(token) and (is_qualified or token.shape not in _BEFORE_PARENTHESES):
            return True
    return False


def _is_word(token: Token) -> bool:
    return token.shape == NAME or token.shape[0].isalnum() or token.shape[0] in "_$"
