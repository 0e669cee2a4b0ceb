"""Whether JSON diffs are complete. They lack what a BEFORE UPDATE trigger does to the same document."""

import re
from collections.abc import Callable, Iterable

from tailrace_connectors.mysql.client.session import Session, quoted, text_of
from tailrace_connectors.mysql.schema.foreign_keys import Name

DROPPED = "a trigger was dropped, whose changes earlier partial JSON updates may lack"
_HIDDEN = "a partial JSON update lacks any change by a trigger, and ruling that out takes the TRIGGER privilege"
_WRITES = "a partial JSON update lacks what a BEFORE UPDATE trigger may have done to the document"

_DROP_TRIGGER = re.compile(rb"\bDROP\b.*\bTRIGGER\b", re.IGNORECASE | re.DOTALL)
_GRANTS_TRIGGER = re.compile(r"GRANT (?:[A-Z ,]*, )?(?:TRIGGER|ALL PRIVILEGES)(?:, [A-Z ,]*)? ON (\*|`.*`)\.\* TO ")


class Triggers:
    """Queries the server only once it meets diffs, so the log must show any trigger that has gone since."""

    def __init__(self, connect: Callable[[], Session]) -> None:
        self._connect = connect
        self._bodies: dict[Name, list[str] | None] = {}
        self._with_applied_diffs: set[Name] = set()
        self._batch_has_statement = False
        self._batch_drops_trigger = False

    def doubt(self, table: Name, column: str) -> str | None:
        """Return why this batch's diffs for the column cannot be applied, or None if they can."""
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
        self._with_applied_diffs.add(table)
        return None

    def note_statement(self, statement: bytes) -> set[Name]:
        """Take in a logged statement, and return the tables whose earlier diffs it puts in doubt."""
        self._bodies.clear()
        self._batch_has_statement = True
        if not _DROP_TRIGGER.search(statement[:1000]):
            return set()
        doubted = self._with_applied_diffs
        self._with_applied_diffs = set()
        self._batch_drops_trigger = True
        return doubted

    def end_batch(self) -> None:
        if self._batch_has_statement:
            self._bodies.clear()  # The log sends a statement before the catalog shows its effect.
        self._batch_has_statement = False
        self._batch_drops_trigger = False


def _before_update(session: Session, table: Name) -> list[str] | None:
    """The bodies of the table's BEFORE UPDATE triggers. None if the server would hide them."""
    if not with_visible_triggers(session, [session.address.database or table[0]]):
        return None
    found = session.rows(
        "SELECT action_statement FROM information_schema.triggers WHERE event_object_schema = %s"
        " AND event_object_table = %s AND action_timing = 'BEFORE' AND event_manipulation = 'UPDATE'",
        *table,
    )
    return [text_of(body) for (body,) in found]


def with_visible_triggers(session: Session, databases: Iterable[str]) -> set[str]:
    """Return the databases with the TRIGGER privilege. Elsewhere the catalog shows none, and no harmless test tells."""
    grants = [line for (line,) in session.rows("SHOW GRANTS")]
    if any(line.startswith("REVOKE") for line in grants):
        return set()
    scopes = {found[1] for found in map(_GRANTS_TRIGGER.match, grants) if found}
    return {it for it in databases if not scopes.isdisjoint(("*", quoted(it), quoted(it).replace("_", r"\_")))}
