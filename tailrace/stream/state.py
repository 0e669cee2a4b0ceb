"""All that a capture must remember to go on with a stream. It follows from the messages sent so far."""

from msgspec import Struct, field
from msgspec.structs import replace

from tailrace.stream.lifecycle import (
    Event,
    MissedChanges,
    Pending,
    Phase,
    Restarted,
    Streaming,
    follows_log,
    transition,
)
from tailrace.stream.messages import (
    Blocked,
    CapturedTables,
    ChangeBatch,
    ChunkEnd,
    IdentityChange,
    IncrementalEnd,
    IncrementalStart,
    Message,
    RereadRequired,
    Resume,
    SchemaChange,
    SchemaWidening,
    SmallTables,
    SnapshotEnd,
    SnapshotStart,
    SourceTable,
    StreamStart,
    UnloggedChange,
)
from tailrace.stream.positions import Position
from tailrace.stream.reasons import IS_NEW, RENAMED_ONTO_ANOTHER, Reason
from tailrace.stream.wire import WireRecord


class KnownTable(WireRecord, frozen=True, tag="KnownTable"):
    """A table whose first snapshot has begun. It stays the same object until a message changes something about it."""

    table: SourceTable
    position: Position
    """Transactions that its copy is known to have."""
    phase: Phase = field(default_factory=Streaming)


class StreamState(Struct, tag_field="type", tag="StreamState"):
    identity: str | None = None
    """Identifies the source's database, as the connector last gave it. None before the stream's start."""
    position: Position = field(default_factory=Position)
    tables: dict[str, KnownTable] = field(default_factory=dict)

    def phase_of(self, name: str) -> Phase:
        known = self.tables.get(name)
        return known.phase if known else Pending(IS_NEW)

    def following(self) -> list[SourceTable]:
        return [known.table for known in self.tables.values() if follows_log(known.phase)]

    def restart(self) -> None:
        """Take the state over from an earlier capture."""
        for name in self.tables:
            self._advance(name, Restarted())

    def observe(self, message: Message) -> None:
        match message:
            case ChangeBatch():
                self._take_batch(message)
            case StreamStart():
                self.identity = message.identity
                self.position = message.position
                for name, known in self.tables.items():
                    self.tables[name] = KnownTable(known.table, Position(), transition(known.phase, message))
            case IdentityChange():
                self.identity = message.identity
            case CapturedTables():
                for name in message.dropped:
                    self.tables.pop(name, None)
                for name in self.tables.keys() - set(message.tables):
                    self._advance(name, MissedChanges(Reason("it was gone for a time")))
            case SnapshotStart(table) | IncrementalStart(table) | Resume(table):
                phase = transition(self.phase_of(table.name), message)
                self.tables[table.name] = KnownTable(table, message.position, phase)
                if isinstance(message, Resume):
                    self.position = message.rewind(self.position)
            case SmallTables(tables):
                for whole in tables:
                    self.observe(whole.start)
                    self.observe(whole.end)
            case SnapshotEnd(name):
                self.tables[name] = replace(self.tables[name], position=message.position)
                self._advance(name, message)
            case RereadRequired(name) | Blocked(name) | ChunkEnd(name) | IncrementalEnd(name):
                self._advance(name, message)
            case SchemaChange() if message.earlier.name in self.tables:
                self._alter(message)
            case SchemaWidening(table):
                self.tables[table.name] = replace(self.tables[table.name], table=table)

    def _advance(self, name: str, event: Event) -> None:
        known = self.tables.get(name)
        if known and (phase := transition(known.phase, event)) is not known.phase:
            self.tables[name] = replace(known, phase=phase)

    def _alter(self, change: SchemaChange) -> None:
        old = change.earlier.name
        new = change.table.name
        self._advance(old, change)
        if new != old and new in self.tables:
            self._advance(old, MissedChanges(RENAMED_ONTO_ANOTHER))
            self._advance(new, MissedChanges(RENAMED_ONTO_ANOTHER))
        else:
            known = self.tables.pop(old)
            self.tables[new] = replace(known, table=change.table, position=known.position | change.position)

    def _take_batch(self, batch: ChangeBatch) -> None:
        self.position = batch.position or self.position
        for event in batch.events:
            known = self.tables.get(event.table)
            if isinstance(event, UnloggedChange) and known and not known.position.covers(event.transaction):
                self._advance(event.table, MissedChanges(Reason(event.reason)))
