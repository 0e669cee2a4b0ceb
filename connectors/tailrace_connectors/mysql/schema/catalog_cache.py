"""Keeps what was read from the source's catalog for as long as nothing can have changed it.

Reading the catalog of thousands of tables is too much work to repeat every few seconds, and it has no version to ask
for. Two cheap signs stand in. The server counts each DDL statement and change of grants as it starts, even one that is
not logged. The binlog shows each of them as it ends, however long it ran. A long statement that is not logged gives
neither sign at its end, so nothing is kept beyond a few minutes.
"""

import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tailrace_connectors.mysql.client.session import Session

Value = TypeVar("Value")

MAX_AGE_SECONDS = 600
SETTLING_SECONDS = 2
"""The binlog sends a statement just before the catalog shows it, so what is read this soon afterwards is not kept."""
_VERBS = ("alter", "create", "drop", "rename", "import", "grant", "revoke", "flush")
_COUNTS = "SHOW GLOBAL STATUS WHERE " + " OR ".join(f"variable_name LIKE 'Com_{verb}%'" for verb in _VERBS)


def statement_counts(session: Session) -> list[tuple[Any, ...]]:
    """Return how many statements of each kind that can change the catalog have begun since the server started."""
    return [(name, count) for name, count in session.rows(_COUNTS) if "temporary" not in name]


class CatalogCache(Generic[Value]):
    def __init__(self) -> None:
        self._value: Value | None = None
        self._counts: list[tuple[Any, ...]] = []
        self._expires_at = 0.0
        self._settles_at = 0.0

    def get(self, session: Session, load: Callable[[], Value], serves: Callable[[Value], bool]) -> Value:
        """Return the kept value if it is still current and `serves` accepts it, or else a new one."""
        counts = statement_counts(session)
        now = time.monotonic()
        if self._value is None or counts != self._counts or now >= self._expires_at or not serves(self._value):
            self._value = load()
            self._counts = counts
            self._expires_at = now + MAX_AGE_SECONDS if now >= self._settles_at else now
        return self._value

    def note_statement(self) -> None:
        """Call it for each statement in the binlog that is not a write."""
        self.clear()
        self._settles_at = time.monotonic() + SETTLING_SECONDS

    def clear(self) -> None:
        self._value = None
