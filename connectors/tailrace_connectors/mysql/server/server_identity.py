"""Whether a server has the history that the tables were read from, and can go on from their position.

A url can lead to another server at any time. `MySQLSource.verify_stream` therefore asks, in this order:

1. Is it the server on which the stream began, or one that shares GTID origins with it, as after a failover?
2. Has it every transaction that the tables hold? A replica that is still catching up is waited for.
3. If it is the first server, has its binlog been reset, so that the same GTIDs now mean other transactions?
4. Does it still have the log after the position?

A failure of the first three is usually DifferentServer, which waits for a person. A failure of the last is
PositionLost, which has the tables re-read; it comes last so that nothing is ever re-read from the wrong database.
"""

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from pymysql.constants import COMMAND, ER

from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.errors import DifferentServer, PositionLost, SourceUnreachable
from tailrace.stream.positions import Position
from tailrace_connectors.mysql.client.session import Ignoring, Session
from tailrace_connectors.mysql.mariadb import gtids as mariadb_gtids
from tailrace_connectors.mysql.mariadb import server_identity as mariadb
from tailrace_connectors.mysql.server import commit_visibility, positions
from tailrace_connectors.mysql.server.gtids import parse_gtids
from tailrace_connectors.mysql.server.hosting import how_to_keep_binlogs

_DO_NOT_WAIT = 1
_FIRST_EVENT_AT = 4


@stored_as(
    "server_uuid",
    "database",
    "gtids",
    "first_file",
    "first_file_time",
    "address",
    "machine",
    "restored_at",
    "restored_head",
)
@dataclass(frozen=True)
class Identity:
    """Where a stream began. It stays the same through failovers."""

    server_uuid: str
    """On MariaDB, this holds the server_id."""
    database: str
    """Empty for a source that follows many."""
    gtids: bool
    first_file: str = ""
    first_file_time: int | None = None
    """When that binlog file was made. A reset starts the names over, and so gives this one to another file."""
    address: str = ""
    machine: str = ""
    """`address` and `machine` are set only for MariaDB."""
    restored_at: int = 0
    restored_head: str = ""
    """If the stream began because a dump may have been restored: the server's time, and a digest of its GTIDs."""

    @property
    def server(self) -> str:
        return f"the server with {'server_id' if self.machine else 'server_uuid'} {self.server_uuid}"

    @property
    def scope(self) -> str:
        return f"database {self.database}" if self.database else "the `databases`"

    @classmethod
    def of(cls, session: Session) -> Self:
        if session.is_mariadb:
            server_id, machine = mariadb.server_and_machine(session)
            return cls(server_id, session.address.database, gtids=True, address=str(session.address), machine=machine)
        return cls(session.value("SELECT @@server_uuid"), session.address.database, session.has_gtids)

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            return from_stored(cls, json.loads(text))
        except (ValueError, TypeError):
            raise DifferentServer("The tables were read from a server that is not MySQL.") from None

    def to_json(self) -> str:
        return json.dumps(to_stored(self))


def file_time(session: Session, file: str) -> int | None:
    """Return when a binlog file was made, or None if it is gone. Only a dump shows that, so the session is used up."""
    # Replica id 0 displaces no other reader. The answer begins with a made-up ROTATE.
    request = struct.pack("<IHI", _FIRST_EVENT_AT, _DO_NOT_WAIT, 0) + file.encode()
    with session, Ignoring(positions.CANNOT_SEND):
        session.rows("SET @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32'")
        _, description = session.first_payloads(COMMAND.COM_BINLOG_DUMP, request, 2)
        return int.from_bytes(description[1:5], "little")
    return None


def require_kinship(session: Session, stream: Identity, found: Identity, position: Position) -> None:
    """Raise DifferentServer unless this is the stream's database, on its first server or one that shares its GTIDs."""
    is_akin = found.server_uuid == stream.server_uuid
    if not is_akin and stream.gtids and found.gtids and bool(stream.machine) == session.is_mariadb:
        servers = mariadb.servers if session.is_mariadb else _uuids
        ours = servers(position) | {stream.server_uuid}
        # A new replica may have nothing yet but the name of its source.
        theirs = servers(positions.head(session)) | {channel["Source_UUID"] for channel in _channels(session)}
        is_akin = not ours.isdisjoint(theirs)
    if not is_akin or found.database != stream.database:
        raise DifferentServer(
            f"The tables follow {stream.scope} of {stream.server},"
            f" but the url leads to {found.scope} of {found.server}."
            + ("" if stream.gtids or is_akin else " Without GTIDs, a failover cannot be followed.")
        )


def require_same_address(connect: Callable[[], Session], stream: Identity, found: Identity) -> None:
    """Raise unless MariaDB has the stream's address or is the very same server. Its GTIDs prove no relation."""
    if found.address != stream.address and not (
        (found.server_uuid, found.machine) == (stream.server_uuid, stream.machine)
        and file_time(connect(), stream.first_file) == stream.first_file_time
    ):
        raise DifferentServer(
            f"The tables follow MariaDB at {stream.address}, and nothing shows that {found.address} has the same"
            " history. A failover of MariaDB is followed only if the url's host and port stay the same,"
            " or the url lists both hosts."
        )


def was_reset(session: Session, connect: Callable[[], Session], stream: Identity) -> bool:
    """Tell whether the stream's first server has reset its binlog.

    Once the stream's first file is purged, only a smaller file number shows that.
    """
    files = [file for file, *_ in session.rows("SHOW BINARY LOGS")]
    if stream.first_file in files:
        return file_time(connect(), stream.first_file) not in (stream.first_file_time, None)
    return positions.offset_number(files[0], 0) <= positions.offset_number(stream.first_file, 0)


def reset_failure(session: Session, stream: Identity, position: Position) -> DifferentServer | PositionLost:
    """Return the error for a reset. A server that was cloned from its successor has given out no GTID twice, so it may
    go on.
    """
    if stream.gtids and not session.is_mariadb:
        own = Position(tuple(span for span in position.spans if span.origin.startswith(stream.server_uuid)))
        if purged(session).includes(own):
            return PositionLost("The server's binlog was started afresh.", "Nothing, if the server was rebuilt.")
    what = "This is another server, or its binlog was reset" if session.is_mariadb else "The server's binlog was reset"
    return DifferentServer(f"{what}, so its transactions are not those that the tables hold.")


def require_transactions(session: Session, position: Position) -> None:
    """Raise unless the server has all of `position`: SourceUnreachable if replication may yet bring the rest."""
    if commit_visibility.high_watermark(session).includes(position):
        return
    # In this order, since a channel can apply the rest and stop in between.
    channels = _channels(session)
    present = commit_visibility.high_watermark(session)
    if present.includes(position):
        return
    if any(_may_bring(channel, present, position) for channel in channels):
        raise SourceUnreachable(
            f"MySQL at {session.address} is a replica that has not yet applied all that the tables hold.",
            "Wait for it to catch up; see SHOW REPLICA STATUS there.",
        )
    raise positions.went_backwards()


def require_log_after(session: Session, position: Position) -> None:
    if not position.includes(purged(session)):
        raise PositionLost("The server has purged transactions that were not read yet.", how_to_keep_binlogs(session))


def is_replicating(session: Session) -> bool:
    return any(it["Replica_SQL_Running"] == "Yes" and it["Replica_IO_Running"] != "No" for it in _channels(session))


def _may_bring(channel: dict[str, Any], present: Position, position: Position) -> bool:
    fetched = channel.get("Fetched") or parse_gtids(channel["Retrieved_Gtid_Set"])
    has_fetched = (present | fetched).includes(position)
    return channel["Replica_SQL_Running"] == "Yes" and (has_fetched or channel["Replica_IO_Running"] != "No")


def _channels(session: Session) -> list[dict[str, Any]]:
    if session.is_mariadb:
        return mariadb.channels(session) or []
    with Ignoring(ER.PARSE_ERROR):
        return session.records("SHOW REPLICA STATUS")
    return [  # Servers before 8.0.22 use the older words.
        {name.replace("Slave", "Replica").replace("Master", "Source"): value for name, value in channel.items()}
        for channel in session.records("SHOW SLAVE STATUS")
    ]


def purged(session: Session) -> Position:
    if session.is_mariadb:
        return mariadb_gtids.purged(session)
    return parse_gtids(session.value("SELECT @@GLOBAL.gtid_purged"))


def _uuids(position: Position) -> set[str]:
    return {span.origin.partition(":")[0] for span in position.spans}
