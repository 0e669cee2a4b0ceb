"""Where a server's binlog begins and ends, by GTID or by file and offset."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

from pymysql.constants import ER

from connectors.mysql.gtids import parse_gtids
from connectors.mysql.session import Session, StatementFailed
from tailrace.errors import DifferentServer, PositionLost
from tailrace.positions import Position

OFFSETS = "binlog"
"""The origin of all transactions when there are no GTIDs."""
_OFFSET_BITS = 40
MODE_REMEDY = "The tables must be re-read once; leave gtid_mode as it is from then on."
RETENTION_REMEDY = (
    "Keep binlogs for longer than Tailrace may be down, for instance: SET PERSIST binlog_expire_logs_seconds = 604800;"
)


@dataclass(frozen=True)
class Identity:
    """What must stay the same for a position to keep its meaning."""

    server_uuid: str
    database: str
    gtids: bool

    @classmethod
    def of(cls, session: Session) -> Self:
        ((server_uuid, gtid_mode),) = session.rows("SELECT @@server_uuid, @@GLOBAL.gtid_mode")
        return cls(server_uuid, session.address.database, gtid_mode == "ON")

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            return cls(**json.loads(text))
        except (ValueError, TypeError):
            raise DifferentServer("The tables were read from a server that is not MySQL.") from None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def verify(self, session: Session) -> None:
        found = self.of(session)
        if (found.server_uuid, found.database) != (self.server_uuid, self.database):
            raise DifferentServer(
                f"The tables follow database {self.database} of the server with server_uuid {self.server_uuid},"
                f" but the url leads to database {found.database} of {found.server_uuid}."
            )
        if found.gtids != self.gtids:
            raise PositionLost(
                f"GTIDs were turned {'on' if found.gtids else 'off'}, so the saved position cannot be found.",
                MODE_REMEDY,
            )


def offset_number(file: str, offset: int) -> int:
    return int(file.rpartition(".")[2]) << _OFFSET_BITS | offset


def file_and_offset(number: int) -> tuple[int, int]:
    return divmod(number, 1 << _OFFSET_BITS)


def status(session: Session) -> tuple[Any, ...]:
    """The current file, its size, binlog_do_db and binlog_ignore_db."""
    try:
        found = session.rows("SHOW BINARY LOG STATUS")
    except StatementFailed as error:
        if error.code != ER.PARSE_ERROR:
            raise
        found = session.rows("SHOW MASTER STATUS")  # Before 8.2.
    if not found:
        raise PositionLost("The server's binlog is turned off.", "Run `tailrace check` for the settings it needs.")
    return found[0][:4]


def head(session: Session, gtids: bool) -> Position:
    if gtids:
        return parse_gtids(session.value("SELECT @@GLOBAL.gtid_executed"))
    return Position.before(OFFSETS, offset_number(*status(session)[:2]))


def gtid_ceiling(session: Session) -> Position:
    """Covers all that InnoDB shows. A transaction shows while its GTID is still owned, hence the order."""
    return _committing(session) | head(session, gtids=True)


def _committing(session: Session) -> Position:
    return parse_gtids(session.value("SELECT @@GLOBAL.gtid_owned"))


def verify_gtids(session: Session, position: Position) -> None:
    if not gtid_ceiling(session).includes(position):
        raise _went_backwards()
    if not position.includes(parse_gtids(session.value("SELECT @@GLOBAL.gtid_purged"))):
        raise PositionLost("The server has purged transactions that were not read yet.", RETENTION_REMEDY)


def locate(session: Session, position: Position) -> tuple[str, int]:
    """The file and offset at which the log goes on after `position`."""
    number = position.next_offset(OFFSETS)
    files = [(file, size) for file, size, *_ in session.rows("SHOW BINARY LOGS")]
    if number < offset_number(files[0][0], 0):
        raise PositionLost("The server has purged binlog files that were not read yet.", RETENTION_REMEDY)
    for file, size in files:
        offset = number - offset_number(file, 0)
        if 0 <= offset <= size:
            if offset >= 2**32:
                raise PositionLost(f"MySQL cannot send {file} from beyond 4 GiB.", "Turn GTIDs on; see docs/mysql.md.")
            return file, offset
    raise _went_backwards()


def _went_backwards() -> DifferentServer:
    return DifferentServer("The tables hold transactions that the server lacks: it was restored or its binlog reset.")
