"""What a command asks of whichever process mirrors a source, and the answers. Both go through the catalog."""

import json
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from tailrace.base import formats
from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.catalog.schema.pipelines import SIGNALS
from tailrace.stream.earlier_formats import stored_cause
from tailrace.stream.reasons import Cause, Reason
from tailrace.warehouse.warehouse import Warehouse

_ABANDONED_SECONDS = 7 * 24 * 3600
_PURPOSE = "keys that differ"
DISCOVERY = ""
"""In place of a table's name: the signal asks the capture for a schema discovery, and to read its log up to then."""


@dataclass(frozen=True)
class Signal:
    id: str
    table: str
    reread: Reason | None
    """The reason for a re-read, or None if the table is only to be compared with the source."""
    shard: str | None = None
    """Set if only some shards of a merged table are meant: those of a database, or one as DATABASE.TABLE."""

    @classmethod
    def from_row(cls, row: sa.Row[Any]) -> "Signal":
        text = row.reread_reason
        reread = Reason(text, stored_cause(row.reread_cause, text)) if text else None
        return cls(row.id, row.table_name, reread, row.shard)

    @property
    def is_resync(self) -> bool:
        return self.reread is not None and self.reread.cause is Cause.RESYNC and self.shard is None


@stored_as("rows", "missing", "extra", "different", "examples")
@dataclass
class VerifyResult:
    """How a table compares with its source."""

    rows: int = 0
    missing: int = 0
    extra: int = 0
    different: int = 0
    examples: list[str] = field(default_factory=list)
    """The first few keys of each kind, described. They are row values."""

    @property
    def is_equal(self) -> bool:
        return not (self.missing or self.extra or self.different)


class Signals:
    def __init__(self, warehouse: Warehouse, source: str) -> None:
        self._warehouse = warehouse
        self._catalog = warehouse.catalog
        self._source = source

    def ask(self, tables: Iterable[str], reread: Reason | None, shard: str | None = None) -> list[Signal]:
        signals = [Signal(uuid.uuid4().hex, table, reread, shard) for table in tables]
        now = time.time()
        reason = {"reread_reason": reread.text, "reread_cause": reread.cause} if reread else {}
        with self._catalog.transaction() as connection:
            connection.execute(SIGNALS.delete().where(SIGNALS.c.asked_at < now - _ABANDONED_SECONDS))
            for signal in signals:
                values = {"id": signal.id, "table_name": signal.table, "shard": shard, **reason}
                connection.execute(SIGNALS.insert().values(source=self._source, asked_at=now, **values))
        return signals

    def withdraw(self, signals: Iterable[Signal]) -> None:
        with self._catalog.transaction() as connection:
            for signal in signals:
                connection.execute(SIGNALS.delete().filter_by(id=signal.id))

    def unanswered(self) -> list[Signal]:
        query = SIGNALS.select().filter_by(source=self._source, answer=None)
        query = query.order_by(SIGNALS.c.asked_at, SIGNALS.c.table_name)
        with self._catalog.transaction() as connection:
            return [Signal.from_row(row) for row in connection.execute(query)]

    def table_of(self, signal: str) -> str | None:
        """Return the signal's table, or None if the signal has been withdrawn."""
        with self._catalog.transaction() as connection:
            table: str | None = connection.scalar(sa.select(SIGNALS.c.table_name).filter_by(id=signal))
        return table

    def tables_to_resync(self) -> set[str]:
        return {signal.table for signal in self.unanswered() if signal.is_resync}

    def answer(self, signal: str, verify_result: VerifyResult | None = None, *, encrypted: bool = False) -> None:
        """The first answer stands, as a replay through Kafka may give another."""
        text = json.dumps(verify_result and to_stored(verify_result))
        text = self._warehouse.message_key.encrypt_to_text(text.encode(), _PURPOSE) if encrypted else text
        answer = formats.SIGNAL_ANSWER.dump(verdict=text, sealed=encrypted).decode()
        with self._catalog.transaction() as connection:
            connection.execute(SIGNALS.update().filter_by(id=signal, answer=None).values(answer=answer))

    def verify_result(self, signal: Signal) -> VerifyResult | None:
        """Return the result of a comparison, or None unless it ran to its end."""
        with self._catalog.transaction() as connection:
            answer = connection.scalar(sa.select(SIGNALS.c.answer).filter_by(id=signal.id))
        if answer is None:
            return None
        document = formats.SIGNAL_ANSWER.load(answer.encode(), f"The answer for {signal.table}")
        text = document["verdict"]
        found = json.loads(self._warehouse.message_key.decrypt_text(text, _PURPOSE) if document["sealed"] else text)
        return from_stored(VerifyResult, found) if found else None
