"""Where a server's binlog begins and ends, by GTID or by file and offset."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pymysql.constants import ER

from tailrace.errors import DifferentServer, PositionLost
from tailrace.stream.positions import Position
from tailrace_connectors.mysql.client.session import Ignoring, Session
from tailrace_connectors.mysql.mariadb.gtids import logged
from tailrace_connectors.mysql.server.gtids import parse_gtids
from tailrace_connectors.mysql.server.hosting import how_to_keep_binlogs

OFFSETS = "binlog"
"""The origin of all transactions when there are no GTIDs."""
_OFFSET_BITS = 40
CANNOT_SEND = 1236
MODE_REMEDY = "The tables must be re-read once; leave gtid_mode as it is from then on."
Number = TypeVar("Number", int, NDArray[np.int64])


def offset_number(file: str, offset: int) -> int:
    return int(file.rpartition(".")[2]) << _OFFSET_BITS | offset


def file_and_offset(number: Number) -> tuple[Number, Number]:
    return number >> _OFFSET_BITS, number & (1 << _OFFSET_BITS) - 1


def status(session: Session) -> tuple[Any, ...]:
    """Return the current file, its size, binlog_do_db and binlog_ignore_db."""
    found = None
    if not session.is_mariadb:
        with Ignoring(ER.PARSE_ERROR):  # Servers before 8.2 lack this statement.
            found = session.rows("SHOW BINARY LOG STATUS")
    if found is None:
        found = session.rows("SHOW MASTER STATUS")
    if not found:
        raise PositionLost("The server's binlog is turned off.", "Run `tailrace check` for the settings it needs.")
    return found[0][:4]


def head(session: Session) -> Position:
    if session.is_mariadb:
        return logged(session)
    if session.has_gtids:
        return parse_gtids(session.value("SELECT @@GLOBAL.gtid_executed"))
    return Position.before(OFFSETS, offset_number(*status(session)[:2]))


def locate(session: Session, position: Position) -> tuple[str, int]:
    """Return the file and offset at which the log goes on after `position`."""
    number = position.next_offset(OFFSETS)
    files = [(file, size) for file, size, *_ in session.rows("SHOW BINARY LOGS")]
    if number < offset_number(files[0][0], 0):
        raise PositionLost("The server has purged binlog files that were not read yet.", how_to_keep_binlogs(session))
    for file, size in files:
        offset = number - offset_number(file, 0)
        if 0 <= offset <= size:
            if offset >= 2**32:
                raise PositionLost(
                    f"MySQL cannot send {file} from beyond 4 GiB.",
                    "Turn on the server's enforce_gtid_consistency and gtid_mode.",
                )
            return file, offset
    raise went_backwards()


def mode_changed(*, gtids: bool) -> PositionLost:
    cause = f"GTIDs were turned {'on' if gtids else 'off'}, so the saved position cannot be found."
    return PositionLost(cause, MODE_REMEDY)


def went_backwards() -> DifferentServer:
    return DifferentServer(
        "The tables hold transactions that the server lacks:"
        " it was restored, its binlog was reset, or it took over before it had them."
    )
