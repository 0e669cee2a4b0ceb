"""Whether a server still holds the database, and the history, that a position belongs to.

A promotion starts a new timeline, which forks from the old one where the standby's log ended. Past that point, one
offset means different transactions on the two. So a stream's identity names the whole history that it was last read
from, and the stream can go on wherever all that it holds lies before the point at which the histories part.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Self

from tailrace.errors import DifferentServer, PositionLost, SourceRefused, SourceUnreachable
from tailrace_connectors.postgres.client.failures import StatementFailed
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server import wal
from tailrace_connectors.postgres.server.slot import SlotState

_RECOVERY_TARGETS: Final = ("before ", "after ", "at restore point ", "reached consistency")
"""How the history file explains a timeline that began with a point-in-time recovery."""
_DATABASE: Final = """
SELECT oid, concat(inet_server_addr(), ':', inet_server_port()) FROM pg_database WHERE datname = current_database()
"""


class System(NamedTuple):
    id: str
    timeline: int
    """On a standby, this is the one that is being replayed."""


@dataclass(frozen=True)
class Identity:
    database: str
    """The system identifier and the database's OID."""
    timeline: int
    forks: Mapping[int, int] = field(default_factory=dict)
    """For each earlier timeline of the history, the offset at which it was left."""
    address: str = ""
    """The server's own idea of its address. Release 0.1.0 stored neither this nor the forks."""
    is_standby: bool = False
    restored_at: int = field(default=0, compare=False)
    """The offset of the last fork that a point-in-time recovery made. It is not stored."""

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            database, rest = text.split("@")
            timeline, forks, address, role = rest.split(";") if ";" in rest else (rest, "", "", "")
            pairs = (fork.split("=") for fork in forks.split(",") if fork)
            ends = {int(left): wal.parse_lsn(offset) for left, offset in pairs}
            return cls(database, int(timeline), ends, address, role == "standby")
        except ValueError:
            raise DifferentServer("The tables were read from a server that is not Postgres.") from None

    def __str__(self) -> str:
        forks = ",".join(f"{left}={wal.format_lsn(offset)}" for left, offset in self.forks.items())
        return f"{self.database}@{self.timeline};{forks};{self.address};{'standby' if self.is_standby else 'primary'}"

    def shares_until(self, other: "Identity") -> float:
        """Return the offset at which the two histories part, or infinity if they are the same."""
        ours = {**self.forks, self.timeline: math.inf}
        theirs = {**other.forks, other.timeline: math.inf}
        shared = 0.0
        for timeline in sorted(ours.keys() & theirs.keys()):
            shared = min(ours[timeline], theirs[timeline])
            if ours[timeline] != theirs[timeline]:
                break
        return shared


def identify_system(sender: Session) -> System:
    """Ask a replication connection. The SQL functions for this may be revoked, and do not all work on a standby."""
    system, timeline, *_ = sender.rows("IDENTIFY_SYSTEM")[0]
    return System(system, int(timeline))


def identify(session: Session) -> Identity:
    with Session(session.login, replication=True) as sender:
        system = identify_system(sender)
        history = _history(sender, system.timeline)
    oid, address = session.rows(_DATABASE)[0]
    forks = {int(left): wal.parse_lsn(offset) for left, offset, _ in history}
    restores = [wal.parse_lsn(offset) for _, offset, reason in history if reason.startswith(_RECOVERY_TARGETS)]
    return Identity(f"{system.id}/{oid}", system.timeline, forks, address, session.is_standby, max(restores, default=0))


def was_dropped(session: Session, stream: Identity, found: Identity) -> bool:
    """Whether this is the stream's server, or a successor of it, and it no longer has the database."""
    system, _, oid = stream.database.partition("/")
    is_same_server = found.database.partition("/")[0] == system
    return is_same_server and not session.rows("SELECT 1 FROM pg_database WHERE oid::text = $1", oid)


def verify_history(session: Session, stream: Identity, found: Identity, slot: SlotState | None, offset: int) -> None:
    """Raise unless the server has the stream's history up to `offset`.

    PositionLost comes only after the first check, so that nothing is ever re-read from the wrong server.
    """
    _require_successor(stream, found, slot)
    require_shared(stream, found, slot, offset)
    require_log_until(session, offset)


def _require_successor(stream: Identity, found: Identity, slot: SlotState | None) -> None:
    """Raise unless the tables may follow this server, with or without a re-read."""
    if found.database != stream.database:
        raise DifferentServer(
            f"The source is not the database that the tables came from: its system identifier and database OID"
            f" are {found.database}, not {stream.database}."
        )
    if found.timeline < stream.timeline:
        timelines = f"is on timeline {found.timeline}, but the tables have followed a failover to {stream.timeline}"
        if found.is_standby:
            raise SourceUnreachable(f"The standby {timelines}.", "Wait for it to catch up with the new primary.")
        raise DifferentServer(f"The server {timelines}: it is a former primary, or was restored from a backup.")
    if found.is_standby and not stream.is_standby and not (slot and slot.is_usable):
        raise SourceRefused(
            "The server is a standby, but the tables follow the primary, which has their slot.",
            "During a failover, wait for the promotion. To follow a standby from now on, first run"
            " `tailrace teardown SOURCE` with the primary in the url.",
        )


def shared_history(stream: Identity, found: Identity, slot: SlotState | None) -> float:
    """Return the offset up to which the server's log is the one that the stream was read from."""
    shared = stream.shares_until(found)
    confirmed = (slot and slot.confirmed) or 0
    if not stream.address:
        # Release 0.1.0 kept the first timeline for good, also where a copied slot took it through a failover.
        return math.inf if 0 < shared < confirmed else shared
    # Two standbys that were promoted at the same point have equal histories, but we read from the slot of only one.
    last_fork = max(found.forks.values(), default=0)
    if shared == math.inf and found.address != stream.address and 0 < confirmed <= last_fork:
        return last_fork
    return shared


def require_shared(stream: Identity, found: Identity, slot: SlotState | None, offset: int) -> None:
    """Raise unless the server has every transaction before `offset` that we have."""
    if offset <= (shared := shared_history(stream, found, slot)):
        return
    places = f"at {wal.format_lsn(int(shared))}, before the tables' {wal.format_lsn(offset)}"
    # Only a copy of the server's own disk brings the original slot back to the same address.
    is_same_disk = slot and not slot.was_copied and stream.address in ("", found.address)
    if is_same_disk or 0 < shared <= found.restored_at:
        raise DifferentServer(f"The server was restored from a backup, and its log takes another course {places}.")
    raise PositionLost(
        f"The server was promoted without some changes that the tables hold: its timeline forks {places}.",
        "On Postgres 17 and newer, list the standby's slot in the primary's synchronized_standby_slots.",
    )


def require_log_until(session: Session, offset: int) -> None:
    if (end := wal.flushed(session).offset) >= offset:
        return
    places = f"{wal.format_lsn(end)}, before the tables' {wal.format_lsn(offset)}"
    if session.is_standby:
        raise SourceUnreachable(f"The standby has replayed its log only up to {places}.", "Wait for it to catch up.")
    raise DifferentServer(f"The server's log ends at {places}: it may have been restored from a backup.")


def _history(sender: Session, timeline: int) -> list[list[str]]:
    """For each earlier timeline: its number, the offset at which it was left, and why."""
    if timeline == 1:
        return []
    try:
        text = sender.rows(f"TIMELINE_HISTORY {timeline}")[0][1]
    except StatementFailed:
        return []  # The file is gone. No other timeline then counts as shared, so a failover has the tables re-read.
    return [[*line.split(maxsplit=2), ""][:3] for line in text.splitlines() if line[:1].isdigit()]
