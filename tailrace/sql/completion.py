"""What a half-typed word may become: a keyword, or a name that the user may see."""

import contextlib
import re
from collections.abc import Iterator

from tailrace.errors import TailraceError
from tailrace.sql.engine.context import Context, Relation
from tailrace.sql.engine.metadata.shapes import shapes_of
from tailrace.sql.syntax.names import spelled

_KEYWORDS = """
    ADD ADMIN ALL ALTER AND APPLY AS ASC BETWEEN BIGINT BOOLEAN BY CASCADE CASE CAST COLUMN COLUMNS COMMENT COPY CREATE
    DATABASE DATABASES DATE DECIMAL DELETE DESC DESCRIBE DETAIL DISTINCT DOUBLE DROP DROPPED DRY ELSE END ERASE EXCEPT
    EXISTS EXPLAIN FROM FULL GRANT GRANTS GROUP HAVING HISTORY HOURS IF IN INSERT INT INTO IS JOIN LEFT LIKE LIMIT LIST
    MATCHED MERGE NOT NULL OF ON OPTIMIZE OR ORDER PARTITIONED PASSWORD PURGE PUT READ RENAME REORG REPLACE RESTORE
    RETAIN REVOKE RUN SCHEMAS SELECT SET SHOW STRING SUMMARIZE TABLE TABLES TBLPROPERTIES THEN TIMESTAMP TO
    TRUNCATE TYPE UNDROP UNION UPDATE USE USER USERS USING VACUUM VALUES VERSION VIEW VIEWS VOLUME VOLUMES WHEN WHERE
    WITH WRITE
""".split()  # noqa: SIM905
_BEFORE_A_DATABASE = frozenset({"USE", "DATABASE"})
_BEFORE_A_TABLE = frozenset({"FROM", "JOIN", "INTO", "TABLE", "VIEW", "HISTORY", "DETAIL", "OPTIMIZE", "VACUUM"})
_NAME = re.compile(r'"((?:""|[^"])+)"|`([^`]+)`|(\w+)')


def completions(context: Context, word: str, before: str, after: str = "") -> list[str]:
    """`word` may be qualified. `before` and `after` are the rest of its statement, which says whose columns count."""
    found: set[str] = set()
    with contextlib.suppress(TailraceError):
        for candidate in _candidates(context, word, before, after):
            if candidate.replace('"', "").casefold().startswith(word.replace('"', "").casefold()):
                found.add(candidate)
    return sorted(found)


def _candidates(context: Context, word: str, before: str, after: str) -> Iterator[str]:
    qualifier, dot, _ = word.rpartition(".")
    previous = "".join(before.split()[-1:]).upper()
    tables = context.relations()
    if dot:
        inside = [entry for entry in tables if entry.database.casefold() == qualifier.strip('"').casefold()]
        # Else it is a table's name or alias.
        names = [entry.name for entry in inside] or _columns(context, tables, f"{before} {qualifier} {after}")
        yield from (f"{qualifier}.{spelled(name)}" for name in names)
        return
    if previous in _BEFORE_A_DATABASE:
        yield from map(spelled, context.visible_databases())
        return
    if previous:
        yield from (f"{spelled(database)}." for database in context.visible_databases())
        yield from (spelled(entry.name) for entry in tables if context.database in (None, entry.database))
    if previous not in _BEFORE_A_TABLE:
        yield from (keyword.lower() if word.islower() else keyword for keyword in _KEYWORDS)
        yield from map(spelled, _columns(context, tables, f"{before} {after}"))


def _columns(context: Context, tables: list[Relation], text: str) -> list[str]:
    """Return the columns of the tables that the text names."""
    named = {"".join(parts).replace('""', '"').casefold() for parts in _NAME.findall(text)}
    shapes = shapes_of(context, [entry for entry in tables if entry.name.casefold() in named])
    return [name for shape in shapes if shape for name in shape.schema.names]
