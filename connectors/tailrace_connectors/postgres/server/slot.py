"""The replication slot that keeps the server's log for one warehouse and source."""

import contextlib
import logging
from typing import Final, NamedTuple

from tailrace.errors import PositionLost, SourceRefused
from tailrace_connectors.polling import polls
from tailrace_connectors.postgres.client.failures import SourceBusy, StatementFailed, quoted
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server import blockers, wal
from tailrace_connectors.source import SlotRetention

RELEASE_SECONDS = 5.0
"""How long the server gets to notice that a slot's last user is gone."""
FIRST_WITH_FAILOVER: Final = 170000
# Older releases lack some of these columns.
_IS_INVALIDATED = "wal_status = 'lost' OR to_jsonb(slot) ->> 'invalidation_reason' IS NOT NULL"
_FAILS_OVER = """to_jsonb(slot) @> '{"failover": true}'"""
_WAS_COPIED = """to_jsonb(slot) @> '{"synced": true}'"""
_IS_COPY = f"pg_is_in_recovery() AND {_WAS_COPIED}"

log = logging.getLogger(__name__)


class SlotState(NamedTuple):
    holder: int | None
    confirmed: int | None
    invalidated: bool
    doomed: bool
    """Whether the next checkpoint will invalidate the slot."""
    is_copy: bool
    """Whether it is a standby's copy of a slot of the primary, which can be neither read nor dropped there."""
    is_lasting: bool
    """A copy is temporary until the primary's slot has caught up with it."""
    fails_over: bool
    was_copied: bool
    """Whether it began as a copy. This stays true after a promotion."""

    @property
    def is_usable(self) -> bool:
        return self.confirmed is not None and not (self.invalidated or self.is_copy)


class Slot:
    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self.name = name

    def state(self) -> SlotState | None:
        found = self._session.rows(
            f"SELECT active_pid, (confirmed_flush_lsn - '0/0')::int8, {_IS_INVALIDATED},"
            f" wal_status = 'unreserved', {_IS_COPY}, NOT temporary,"
            f" {_FAILS_OVER}, {_WAS_COPIED} FROM pg_replication_slots slot WHERE slot_name = $1",
            self.name,
        )
        return SlotState(*found[0]) if found else None

    def retention(self) -> SlotRetention:
        found = self._session.rows(
            f"SELECT ({_IS_INVALIDATED}) IS TRUE, ({wal.end_in_sql(self._session)} - restart_lsn)::int8,"
            " safe_wal_size FROM pg_replication_slots slot WHERE slot_name = $1",
            self.name,
        )
        return SlotRetention(*found[0]) if found else SlotRetention(is_lost=True)

    def create(self) -> int:
        """Return the offset from which the slot has every commit."""
        session = self._session
        log.info("Making the slot %s; Postgres first waits for open write transactions to end", self.name)
        # Without this the server would go on waiting, and hold the slot, after we have gone. Windows refuses it.
        with contextlib.suppress(StatementFailed):
            session.rows("SET client_connection_check_interval = '1s'")
        failover = ", failover => true" if self._may_fail_over else ""
        statement = f"SELECT (lsn - '0/0')::int8 FROM pg_create_logical_replication_slot($1, 'pgoutput'{failover})"
        with blockers.reporting(session, "Making the replication slot"):
            return int(session.rows(statement, self.name, may_take_long=True)[0][0])

    def enable_failover(self) -> None:
        """Have the standbys copy a slot that an earlier release made, or that was made on a standby or before 17."""
        if not (self._may_fail_over and (state := self.state()) and not state.fails_over):
            return
        self.await_release()
        try:
            with Session(self._session.login, replication=True) as sender:
                sender.rows(f"ALTER_REPLICATION_SLOT {quoted(self.name)} (FAILOVER true)")
        except StatementFailed as failure:
            log.warning("The slot %s will not outlive a failover. %s", self.name, failure.cause)

    def advance(self, offset: int) -> None:
        """Move the slot forward. Call it only while nothing streams from the slot."""
        self._session.rows(
            "SELECT pg_replication_slot_advance(slot_name, $2::pg_lsn) FROM pg_replication_slots"
            " WHERE slot_name = $1 AND confirmed_flush_lsn < $2::pg_lsn",
            self.name,
            wal.format_lsn(offset),
            may_take_long=True,
        )

    def drop(self) -> bool:
        self._refuse_copy(self.state())
        if self.await_release() is None:
            return False
        self._session.rows("SELECT pg_drop_replication_slot($1)", self.name)
        return True

    def await_release(self) -> SlotState | None:
        for _ in polls(RELEASE_SECONDS):
            if not (state := self.state()) or not (holder := state.holder):
                return state
        raise SourceBusy(
            f"The replication slot {self.name} is in use by the server process {holder}.",
            "Stop the other Tailrace that uses this warehouse. If there is none, wait a minute or run:"
            f" SELECT pg_terminate_backend({holder});",
        )

    def warn_of_idle_siblings(self) -> None:
        """A warehouse that was deleted, or a source that was renamed, leaves its slot to fill the server's disk."""
        idle = self._session.rows(
            f"SELECT slot_name, pg_size_pretty({wal.end_in_sql(self._session)} - restart_lsn)"
            " FROM pg_replication_slots slot"
            " WHERE starts_with(slot_name, 'tailrace_') AND slot_name <> $1 AND database = current_database()"
            f" AND NOT active AND NOT ({_IS_COPY}) AND restart_lsn IS NOT NULL",
            self.name,
        )
        for name, held in idle:
            log.warning(
                "The slot %s of another warehouse or source is idle and holds %s of the server's log. If nothing will"
                " use it again, run: SELECT pg_drop_replication_slot('%s'); DROP PUBLICATION IF EXISTS %s;",
                *(name, held, name, name),
            )

    def verify_after_ejection(self, offset: int) -> None:
        """Verify the slot after a disconnect.

        To invalidate a slot, the server first ends its stream without saying why.
        """
        for _ in polls(RELEASE_SECONDS):
            if not ((state := self.state()) and state.doomed):
                break
        self.verify(offset)

    def verify(self, offset: int) -> None:
        """Raise PositionLost unless the slot still has every commit from `offset` on."""
        state = self.state()
        self._refuse_copy(state)
        if state is None or state.confirmed is None:
            raise PositionLost(
                f"The replication slot {self.name} is gone.",
                "Do not drop Tailrace's slot. It outlives a failover only on a standby with sync_replication_slots.",
            )
        if state.invalidated:
            remedy = "Raise max_slot_wal_keep_size (and idle_replication_slot_timeout) to outlast Tailrace's downtime."
            if self._session.is_standby:
                remedy += " Give the standby hot_standby_feedback and a primary_slot_name."
            raise PositionLost(f"Postgres has invalidated the replication slot {self.name}.", remedy)
        if state.confirmed > offset:
            raise PositionLost(
                f"The replication slot {self.name} has moved on to {wal.format_lsn(state.confirmed)},"
                f" but the tables are at {wal.format_lsn(offset)}.",
                "Let nothing else read the slot, not even a copy of this warehouse.",
            )

    @property
    def _may_fail_over(self) -> bool:
        return self._session.pgconn.server_version >= FIRST_WITH_FAILOVER and not self._session.is_standby

    def _refuse_copy(self, state: SlotState | None) -> None:
        if state and state.is_copy:
            raise SourceRefused(
                f"The server is a standby, and its replication slot {self.name} is a copy of the primary's.",
                "Point the source's url at the primary. To follow the standby instead, first run"
                " `tailrace teardown SOURCE` that way.",
            )
