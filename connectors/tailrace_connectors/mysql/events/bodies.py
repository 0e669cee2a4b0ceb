"""The bodies of the binlog's events that are rare enough to be read in Python.

python-mysql-replication names the event types and parses the control events. Three events are parsed by our own code,
because its version 1.0 cannot read them:

- A statement. It decodes the text as UTF-8 whatever the client's character set, and raises at any status variable that
  it does not know, such as those of MariaDB's two-phase ALTER.
- A tagged GTID of MySQL 8.4, for which it has no class.
- A file's format description, in `decoder`. It raises unless the server's version is all digits up to a hyphen.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Final, Self
from uuid import UUID

from pymysql.protocol import MysqlPacket
from pymysqlreplication import event as library
from pymysqlreplication.constants import BINLOG
from pymysqlreplication.constants import STATUS_VAR_KEY as STATUS
from pymysqlreplication.packet import BinLogPacketWrapper

from tailrace_connectors.mysql.schema.tokens import MARIADB

# The types that the library's `BINLOG` lacks.
_TRANSACTION_CONTEXT = 36
_VIEW_CHANGE = 37
TRANSACTION_PAYLOAD: Final = 40
HEARTBEAT_V2: Final = 41
TAGGED_GTID: Final = 42

HEARTBEATS: Final = (BINLOG.HEARTBEAT_LOG_EVENT, HEARTBEAT_V2)
MARIADB_WITHOUT_EFFECT: Final = (
    BINLOG.MARIADB_ANNOTATE_ROWS_EVENT,
    BINLOG.MARIADB_BINLOG_CHECKPOINT_EVENT,
    BINLOG.MARIADB_START_ENCRYPTION_EVENT,  # The server decrypts what it sends.
)
_WITHOUT_EFFECT = (
    *(BINLOG.STOP_EVENT, BINLOG.IGNORABLE_LOG_EVENT, BINLOG.ROWS_QUERY_LOG_EVENT, BINLOG.PREVIOUS_GTIDS_LOG_EVENT),
    *(_TRANSACTION_CONTEXT, _VIEW_CHANGE),
    # These only prepare a statement, whose own event follows.
    *(BINLOG.INTVAR_EVENT, BINLOG.RAND_EVENT, BINLOG.USER_VAR_EVENT),
    *(BINLOG.BEGIN_LOAD_QUERY_EVENT, BINLOG.APPEND_BLOCK_EVENT, BINLOG.DELETE_FILE_EVENT),
)
WITHOUT_EFFECT: Final = sum(1 << kind for kind in _WITHOUT_EFFECT)
"""A mask with one bit for each type that changes no table."""

# The common header.
TYPE_AT: Final = 4
SERVER_AT: Final = 5
LENGTH_AT: Final = 9
END_OFFSET_AT: Final = 13
FLAGS_AT: Final = 17
HEADER: Final = 19

USES_TEMPORARY_TABLE: Final = 0x4
IGNORABLE: Final = 0x80
"""The server's promise that a reader which does not know the event may pass over it."""

_VARIABLE_SIZES = {0: 4, 1: 8, 3: 4, 4: 6, 7: 2, 8: 2, 9: 8, 10: 4, 13: 3, 16: 1, 17: 8, 18: 2, 128: 3, 129: 8}
"""The size of each status variable of a statement whose size is fixed, by its code."""
_UNLISTED_DATABASES = 254
_MICROSECONDS = (13, 128)
"""The codes under which MySQL and MariaDB give the fraction of a statement's time."""
# MariaDB's status variables that the library lacks, and their flags.
_ALTER_PHASE = 130
_DEFAULT_COLLATIONS = 131
_STARTS_OR_ROLLS_BACK = 0x2 | 0x8
_OPTION_EXPLICIT_TIMESTAMP_DEFAULTS = 1 << 24

_CONTROL_EVENTS = (
    *(library.RotateEvent, library.GtidEvent, library.XAPrepareEvent),
    *(library.MariadbGtidEvent, library.MariadbGtidListEvent),
)
# The library asks its connection for these two facts, which only rows need.
_NO_CONNECTION = SimpleNamespace(charset="utf8mb4", _get_dbms=lambda: "mysql")
_NO_OPTIONS = dict.fromkeys(
    (
        *("table_map", "only_tables", "ignored_tables", "only_schemas", "ignored_schemas", "freeze_schema"),
        *("ignore_decode_errors", "verify_checksum", "optional_meta_data", "enable_logging"),
    )
)


def control_event(event: memoryview, checksum_size: int) -> Any:
    """Have the library parse one of `_CONTROL_EVENTS`, whose length and checksum the event parser has verified."""
    data = bytearray(event[: len(event) - checksum_size])
    if data[TYPE_AT] == BINLOG.MARIADB_GTID_GTID_LIST_EVENT and len(data) >= HEADER + 4:
        data[HEADER + 3] &= 0x0F  # The count's top four bits are flags, which the library would count too.
    packet = MysqlPacket(b"\0" + data, "utf8")
    try:
        return BinLogPacketWrapper(
            packet,
            ctl_connection=_NO_CONNECTION,
            mysql_version=(0, 0, 0),  # Leaves out the fields that only later versions have.
            use_checksum=bool(checksum_size),
            allowed_events=_CONTROL_EVENTS,
            **_NO_OPTIONS,
        ).event
    except AssertionError:  # This is how PyMySQL reports a read past a packet's end.
        raise ValueError("a field runs past the end of its event") from None


class BodyCursor:
    """Reads fields in order. Raises ValueError rather than go past the end."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = data
        self.at = 0

    def __bool__(self) -> bool:
        return self.at < len(self._data)

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self.at:
            raise ValueError("a field runs past the end of its event")
        self.at += size
        return bytes(self._data[self.at - size : self.at])

    def rest(self) -> bytes:
        return self.take(len(self._data) - self.at)

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def packed(self) -> int:
        first = self.number(1)
        return first if first < 0xFB else self.number({0xFC: 2, 0xFD: 3, 0xFE: 8}.get(first, -1))

    def counted(self) -> bytes:
        return self.take(self.packed())

    def terminated(self) -> bytes:
        return b"".join(iter(lambda: self.take(1), b"\0"))

    def serialized(self) -> int:
        """Read an integer as tagged GTIDs encode it: the first byte's trailing ones count the bytes after it."""
        first = self.number(1)
        more = (first ^ (first + 1)).bit_length() - 1
        return self.number(8) if more == 8 else (self.number(more) << 8 | first) >> (more + 1)


@dataclass(frozen=True)
class QueryEvent:
    database: str
    statement: bytes
    sql_mode: int
    collation: int | None
    """The client's collation, which gives the character set of `statement`."""
    failed: bool
    time_zone: str = ""
    databases: tuple[str, ...] = ()
    """The databases of all tables that it used, even through triggers or views. Empty if the server does not say."""
    explicit_timestamp_defaults: bool = False
    utf8mb4_collation: int = 0
    is_tentative: bool = False
    """MariaDB's two-phase ALTER is logged when it starts, and again when it commits or rolls back."""
    connection_collation: int | None = None
    """It gives the character set to which the statement's literals are converted."""
    started_at: int = 0
    micros: int | None = None
    """The seconds since 1970 at which the statement began, and their fraction if the statement used it."""

    @classmethod
    def parse(cls, body: BodyCursor, started_at: int, *, is_mariadb: bool) -> Self:
        body.take(8)  # The thread and the duration.
        database_length = body.number(1)
        error_code = body.number(2)
        variables = BodyCursor(body.take(body.number(2)))
        database = body.take(database_length + 1)[:-1].decode()
        values: dict[int, bytes] = {}
        databases: tuple[str, ...] = ()
        # MySQL writes status variables in a fixed order, in which those that matter precede any unknown one.
        while variables:
            code = variables.number(1)
            if code in _VARIABLE_SIZES:
                values[code] = variables.take(_VARIABLE_SIZES[code])
            elif code in (STATUS.Q_TIME_ZONE_CODE, STATUS.Q_CATALOG_NZ_CODE):
                values[code] = variables.take(variables.number(1))
            elif code == STATUS.Q_INVOKER:
                for _ in ("user", "host"):
                    variables.take(variables.number(1))
            elif code == STATUS.Q_UPDATED_DB_NAMES:
                count = variables.number(1)
                databases = tuple(variables.terminated().decode() for _ in range(count % _UNLISTED_DATABASES))
            elif code == _DEFAULT_COLLATIONS:
                variables.take(4 * variables.number(1))
            elif code == _ALTER_PHASE:
                values[code] = variables.rest()[:1]
            elif is_mariadb:
                raise ValueError(f"a statement has the unknown status variable {code}")
            else:
                break

        def number(code: int) -> int:
            return int.from_bytes(values.get(code, b""), "little")

        explicit = number(STATUS.Q_FLAGS2_CODE) & _OPTION_EXPLICIT_TIMESTAMP_DEFAULTS if is_mariadb else 0
        return cls(
            database,
            body.rest(),
            sql_mode=number(STATUS.Q_SQL_MODE_CODE) | MARIADB * is_mariadb,
            collation=number(STATUS.Q_CHARSET_CODE) & 0xFFFF or None,
            failed=error_code != 0,
            time_zone=values.get(STATUS.Q_TIME_ZONE_CODE, b"").decode(),
            databases=databases,
            explicit_timestamp_defaults=bool(explicit or number(STATUS.Q_EXPLICIT_DEFAULTS_FOR_TIMESTAMP)),
            utf8mb4_collation=number(STATUS.Q_DEFAULT_COLLATION_FOR_UTF8MB4),
            is_tentative=bool(number(_ALTER_PHASE) & _STARTS_OR_ROLLS_BACK),
            connection_collation=number(STATUS.Q_CHARSET_CODE) >> 16 & 0xFFFF or None,
            started_at=started_at,
            micros=next((number(code) for code in _MICROSECONDS if code in values), None),
        )


def parse_tagged_gtid(body: BodyCursor) -> tuple[str, int, int, int]:
    """Return the origin, the number, and the two times that `event_parser.begin` takes."""
    for _ in ("version", "size", "last field that must be understood"):
        body.serialized()

    def field(expected: int) -> BodyCursor:
        if body.serialized() != expected:
            raise ValueError("a tagged GTID lacks a field")
        return body

    field(0).serialized()  # Flags.
    field(1)
    uuid = UUID(bytes=bytes(body.serialized() for _ in range(16)))
    number = field(2).serialized() >> 1  # The lowest bit is the sign.
    tag = body.take(field(3).serialized()).decode()
    for logical_clock in (4, 5):
        field(logical_clock).serialized()
    micros = field(6).serialized()
    original_micros = body.serialized() if body.serialized() == 7 else 0  # It is left out if it is the same.
    return f"{uuid}:{tag}" if tag else str(uuid), number, micros, original_micros
