"""One Kafka message as a change event, with its row's values not yet converted."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, Final

import msgspec
from confluent_kafka import Message

from tailrace.stream.source_commits import UNKNOWN_TIME
from tailrace_connectors.debezium.encodings import Encoding, encodings_of
from tailrace_connectors.debezium.raw_json import NULL

Row = dict[str, msgspec.Raw]
Encodings = Mapping[str, Encoding]
Emitted = tuple[int, int]
"""When the connector emitted an event, in nanoseconds, and where it is in the database's log. 0 is unknown."""

_MALFORMED: Final = ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError
_UNKNOWN: Final = 0, 0
_YEAR_10000: Final = 253_402_300_800 * 10**6
_KEY_CHANGE_HEADERS: Final = frozenset({"__debezium.newkey", "__debezium.oldkey"})
_MYSQL_CONNECTORS: Final = "mysql", "mariadb"


class EventKind(Enum):
    INSERT = auto()
    UPDATE = auto()
    DELETE = auto()
    TOMBSTONE = auto()
    TRUNCATE = auto()
    UNREADABLE = auto()


_KINDS: Final = {
    "c": EventKind.INSERT,
    "r": EventKind.INSERT,
    "u": EventKind.UPDATE,
    "d": EventKind.DELETE,
    "t": EventKind.TRUNCATE,
}


class Event(msgspec.Struct, gc=False):
    partition: int
    offset: int
    size: int
    kind: EventKind
    emitted: Emitted = _UNKNOWN
    key: Row | None = None
    row: Row | None = None
    """The row after an insert or update."""
    encodings: Encodings | None = None
    changes_key: bool = False
    """Whether it is the delete or the insert into which Debezium splits an update of a Postgres key."""
    source: "Source | None" = None
    is_snapshot: bool = False
    problem: str = ""
    rank: Emitted = _UNKNOWN
    """The event's sort key. It is like `emitted`, but never decreases within a partition."""

    def pairs_with(self, following: "Event") -> bool:
        """Whether the two are the halves of one key change."""
        in_order = self.kind is EventKind.DELETE and following.kind is EventKind.INSERT
        return in_order and self.changes_key and following.changes_key and self.emitted[1] == following.emitted[1]

    def precedes(self, other: Emitted) -> bool:
        return self.emitted != _UNKNOWN and self.emitted < other

    def is_overtaken_by(self, truncate: Emitted) -> bool:
        """Whether the event precedes a truncate by both clock and log position, as a clock alone may be set back."""
        return self.precedes(truncate) and self.emitted[1] <= truncate[1]


class Source(msgspec.Struct, gc=False):
    connector: str | None = None
    lsn: int | str | None = None
    file: str | None = None
    pos: int | str | None = None
    # Connectors differ in these, and an odd one must not make an event unreadable.
    ts_ms: Any = None
    ts_us: Any = None
    gtid: Any = None
    transaction_id: Any = msgspec.field(default=None, name="txId")
    commit_lsn: Any = None

    def time(self) -> int:
        """Return the change's time in the database in microseconds, or UNKNOWN_TIME."""
        micros = self.ts_us or (self.ts_ms * 1000 if isinstance(self.ts_ms, int) else None)
        return micros if isinstance(micros, int) and 0 < micros < _YEAR_10000 else UNKNOWN_TIME

    def transaction(self) -> str:
        """Return the nearest that the connector gives to a name of the transaction, which may be empty."""
        place = f"{self.file}:{self.pos}" if self.file else self.lsn
        return str(self.gtid or self.transaction_id or self.commit_lsn or place or "")

    def place(self) -> int:
        if isinstance(self.lsn, int):
            return self.lsn
        number = (self.file or "").rpartition(".")[2]
        return (int(number) << 40) + self.pos if number.isdecimal() and isinstance(self.pos, int) else 0


class _Envelope(msgspec.Struct, gc=False):
    """Debezium's change envelope. In a message with a schema, it is nested in the `payload` of an outer one."""

    schema: msgspec.Raw = NULL
    payload: "_Envelope | msgspec.UnsetType | None" = msgspec.UNSET
    op: str | None = None
    after: Row | None = None
    source: Source | None = None
    ts_ms: int | None = None
    ts_ns: int | None = None


_read_envelope: Final = msgspec.json.Decoder(_Envelope).decode
_read_row: Final = msgspec.json.Decoder(Row | None).decode
_NO_SOURCE: Final = Source()


class Parser:
    """Parses the messages of one topic, nearly all of which have the same schema as the one before."""

    def __init__(self) -> None:
        self._schema = NULL
        self._encodings: Encodings | None = None

    def parse(self, message: Message) -> Event:
        value = message.value()
        event = Event(message.partition() or 0, message.offset() or 0, len(value or b""), EventKind.TOMBSTONE)
        try:
            event.problem = "its key is not a JSON object"
            event.key = _key(message.key())
            event.problem = "it is not a change event in JSON"
            if value is not None:
                self._fill(event, _read_envelope(value), message)
        except _MALFORMED:  # These errors may quote a value.
            event.kind = EventKind.UNREADABLE
        return event

    def _fill(self, event: Event, outer: _Envelope, message: Message) -> None:
        envelope = outer if outer.payload is msgspec.UNSET else outer.payload
        if envelope is None:
            return
        source = envelope.source or _NO_SOURCE
        kind = _KINDS[envelope.op or ""]
        if kind is EventKind.INSERT or kind is EventKind.UPDATE:
            if not envelope.after:
                raise ValueError("no row")
            event.row = envelope.after
        if outer.schema != self._schema:
            self._encodings = _row_encodings(msgspec.json.decode(outer.schema), source.connector)
            self._schema = outer.schema
        event.kind = kind
        event.source = envelope.source
        event.is_snapshot = envelope.op == "r"
        event.encodings = self._encodings
        event.emitted = envelope.ts_ns or (envelope.ts_ms or message.timestamp()[1]) * 10**6, source.place()
        if source.lsn and envelope.op in ("c", "d"):
            event.changes_key = not _KEY_CHANGE_HEADERS.isdisjoint(dict(message.headers() or ()))


def _key(content: bytes | None) -> Row | None:
    key: Row | None = None if content is None else _read_row(content)
    if key and len(key) == 2 and "schema" in key and "payload" in key and bytes(key["schema"])[:1] in b"{n":
        key = _read_row(key["payload"])
    return key


def _row_encodings(schema: Any, connector: str | None) -> Encodings | None:
    if schema is None:
        return None
    rows = {field["field"]: field for field in schema["fields"]}
    return encodings_of(rows["after"], is_mysql=connector in _MYSQL_CONNECTORS)
