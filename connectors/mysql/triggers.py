"""Whether JSON diffs tell all. The server leaves out of them what a BEFORE UPDATE trigger does to the same document."""

import re
from collections.abc import Callable

from connectors.mysql.foreign_keys import Name
from connectors.mysql.session import Session, quoted

DROPPED = "a trigger was dropped, whose changes earlier partial JSON updates may lack"
_HIDDEN = "a partial JSON update lacks any change by a trigger, and ruling that out takes the TRIGGER privilege"
_WRITES = "a partial JSON update lacks what a BEFORE UPDATE trigger may have done to the document"

_DROP_TRIGGER = re.compile(rb"\bDROP\b.*\bTRIGGER\b", re.IGNORECASE | re.DOTALL)
_GRANT = re.compile(r"(GRANT|REVOKE) ([A-Z ,]+) ON (.+?) (?:TO|FROM) ")


class Triggers:
    """Looks at the server only once it meets diffs, so the log must show any trigger that has gone since."""

    def __init__(self, connect: Callable[[], Session]) -> None:
        self._connect = connect
        self._bodies: dict[Name, list[str] | None] = {}
        self._trusted: set[Name] = set()
        self._batch_has_statement = self._batch_drops_trigger = False

    def doubt(self, table: Name, column: str) -> str | None:
        """Why this batch's diffs for the column cannot be applied."""
        if self._batch_drops_trigger:
            return DROPPED
        if table not in self._bodies:
            with self._connect() as session:
                self._bodies[table] = _before_update(session, table)
        if (bodies := self._bodies[table]) is None:
            return _HIDDEN
        has_one_spelling = column.isascii() and column.isidentifier()
        if any(column.lower() in body.lower() or not has_one_spelling for body in bodies):
            return _WRITES
        self._trusted.add(table)
        return None

    def note_statement(self, statement: bytes) -> set[Name]:
        """Returns the tables whose earlier diffs it puts in doubt."""
        self._bodies.clear()
        self._batch_has_statement = True
        if not _DROP_TRIGGER.search(statement[:1000]):
            return set()
        doubted, self._trusted, self._batch_drops_trigger = self._trusted, set(), True
        return doubted

    def end_batch(self) -> None:
        if self._batch_has_statement:
            self._bodies.clear()  # The log sends a statement before the catalog shows its effect.
        self._batch_has_statement = self._batch_drops_trigger = False


def _before_update(session: Session, table: Name) -> list[str] | None:
    """The bodies of the table's BEFORE UPDATE triggers. None if the server would hide them."""
    if not _sees_triggers(session, table):
        return None
    found = session.rows(
        "SELECT action_statement FROM information_schema.triggers WHERE event_object_schema = %s"
        " AND event_object_table = %s AND action_timing = 'BEFORE' AND event_manipulation = 'UPDATE'",
        *table,
    )
    return [body.decode(errors="replace") if isinstance(body, bytes) else body for (body,) in found]


def _sees_triggers(session: Session, table: Name) -> bool:
    """Read from the grants, since nothing harmless needs this privilege."""
    database = quoted(table[0])
    scopes = ("*.*", f"{database}.*", database.replace("_", r"\_") + ".*", quoted(*table))
    lines = (_GRANT.match(line) for (line,) in session.rows("SHOW GRANTS"))
    concerning = [line for line in lines if line and {"TRIGGER", "ALL PRIVILEGES"} & set(line[2].split(", "))]
    return {line[1] for line in concerning if line[3] in scopes} == {"GRANT"}
