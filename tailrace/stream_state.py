"""All that a capture must remember to go on with a stream. It follows from the messages sent so far."""

from dataclasses import dataclass, field, replace

from tailrace.changes import (
    Blocked,
    ChangeBatch,
    Inventory,
    Message,
    Redefinition,
    Resume,
    SnapshotEnd,
    SnapshotStart,
    SourceTable,
    StreamStart,
    Unexplained,
)
from tailrace.positions import Position


@dataclass(frozen=True)
class KnownTable:
    table: SourceTable
    position: Position
    """Transactions that its copy is known to have."""
    reread_reason: str | None = None
    """None while the table follows the log."""


@dataclass
class StreamState:
    identity: str | None = None
    """None before the stream's start."""
    position: Position = field(default_factory=Position)
    tables: dict[str, KnownTable] = field(default_factory=dict)

    def following(self) -> list[SourceTable]:
        return [known.table for known in self.tables.values() if known.reread_reason is None]

    def needs_reread(self, name: str, reason: str) -> None:
        known = self.tables.get(name)
        if known and known.reread_reason is None:
            self.tables[name] = replace(known, reread_reason=reason)

    def observe(self, message: Message) -> None:
        match message:
            case StreamStart():
                self.identity, self.position = message.identity, message.position
                for name in self.tables:
                    self.needs_reread(name, "the log was joined afresh")
            case Inventory():
                for name in self.tables.keys() - set(message.tables):
                    self.needs_reread(name, "it was gone for a time")
            case SnapshotStart(table):
                self.tables[table.name] = KnownTable(table, Position(), message.reason)
            case SnapshotEnd(name):
                self.tables[name] = KnownTable(self.tables[name].table, message.position)
            case Resume(table):
                self.position = message.rewind(self.position)
                self.tables[table.name] = KnownTable(table, message.position)
            case Redefinition(table):
                self.tables[table.name] = replace(self.tables[table.name], table=table)
            case Blocked(name):
                self.needs_reread(name, "it was blocked")
            case ChangeBatch():
                self.position = message.position or self.position
                for event in message.events:
                    known = self.tables.get(event.table)
                    if isinstance(event, Unexplained) and known and not known.position.covers(event.transaction):
                        self.needs_reread(event.table, event.reason)
