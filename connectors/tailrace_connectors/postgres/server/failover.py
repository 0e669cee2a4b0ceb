"""The settings on which it depends whether a slot outlives a failover, or the vacuum of a standby's primary.

None of them decides whether the tables are right, only whether they must be re-read. So these are warnings.
"""

import contextlib
import logging
from collections.abc import Sequence
from typing import Final

from tailrace.base.waits import Wait
from tailrace.errors import TailraceError
from tailrace_connectors.postgres.client.login import Login
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server import named_slot, wal
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.server.services import service_of
from tailrace_connectors.postgres.server.slot import FIRST_WITH_FAILOVER, Slot

_PHYSICAL_SLOTS: Final = "SELECT slot_name FROM pg_replication_slots WHERE slot_type = 'physical' AND active ORDER BY 1"
_BEHIND: Final = """
SELECT listed FROM regexp_split_to_table(current_setting('synchronized_standby_slots'), '[\\s,"]+') listed
LEFT JOIN pg_replication_slots ON slot_name = lower(listed)
WHERE listed <> '' AND (restart_lsn >= $1::pg_lsn) IS NOT TRUE
"""

log = logging.getLogger(__name__)


def warn_of_risks(session: Session, others: Sequence[Login], slot: str) -> None:
    """`others` are the url's other hosts."""
    keeps_slots = session.pgconn.server_version >= FIRST_WITH_FAILOVER
    if session.is_standby:
        _warn_of_settings(session, "The primary's vacuum can then invalidate the slot", [])
    elif keeps_slots:
        _warn_if_running_ahead(session)
    elif others:
        log.warning("Before version 17, Postgres does not copy slots to its standbys. A failover re-reads every table.")
    has_slot = Slot(session, slot).state() is not None
    for login in others:
        with contextlib.suppress(TailraceError), Session(login) as other:
            state = Slot(other, slot).state()
            if state and not state.is_copy:
                log.warning(
                    "Postgres at %s has a slot %s that is no longer read, and that fills its disk. Fix: run there:"
                    " SELECT pg_drop_replication_slot('%s');",
                    *(login.address, slot, slot),
                )
            elif keeps_slots and other.is_standby and not session.is_standby:
                is_set_up = not _warn_of_settings(other, "It then gets no copy of the slot", ["sync_replication_slots"])
                if is_set_up and has_slot and not (state and state.is_lasting and not state.invalidated):
                    log.warning(
                        "The standby at %s has no lasting copy of the slot %s yet, so a failover to it would re-read"
                        " every table. It gets one once Tailrace has read on. If not, see the standby's log.",
                        *(login.address, slot),
                    )


def drop_stale_slots(others: Sequence[Login], names: Names) -> list[str]:
    """Drop our slot on the url's other hosts, such as a former primary, and return what was removed."""
    removed = []
    for login in others:
        with Session(login) as other:
            slot = Slot(other, names.slot)
            if (state := slot.state()) and not state.is_copy:
                named_slot.require_unshared(other, names)
                slot.drop()
                removed.append(f"replication slot {slot.name} at {login.address}")
    return removed


def wait_for_standbys(session: Session, offset: int) -> Wait | None:
    """Describe the wait, if the primary holds its log back from us because a standby has not received it."""
    if not (behind := [name for (name,) in session.rows(_BEHIND, wal.format_lsn(offset))]):
        return None
    reason = f"Postgres holds its log back until it has reached the standby that uses the slot {behind[0]}."
    return Wait(reason, reason, "Start that standby, or take its slot out of the setting synchronized_standby_slots.")


def _warn_if_running_ahead(session: Session) -> None:
    standbys = ",".join(name for (name,) in session.rows(_PHYSICAL_SLOTS))
    if standbys and not _setting(session, "synchronized_standby_slots"):
        log.warning(
            "The Postgres setting synchronized_standby_slots is empty, so Tailrace can get ahead of the standbys, and a"
            " failover would then re-read every table. Fix: list the slots of those that may be promoted. %s",
            service_of(session).how_to_set("synchronized_standby_slots", f"'{standbys}'"),
        )


def _warn_of_settings(standby: Session, effect: str, switches: Sequence[str]) -> bool:
    """Return whether any is wrong."""
    needed = dict.fromkeys([*switches, "hot_standby_feedback"], "on") | {"primary_slot_name": "'A_PHYSICAL_SLOT'"}
    wrong = [name for name in needed if _setting(standby, name) in ("", "off")]
    for name in wrong:
        log.warning(
            "The standby at %s has not set %s. %s, and without a slot every table is re-read. Fix, on the standby: %s",
            *(standby.login.address, name, effect, service_of(standby).how_to_set(name, needed[name])),
        )
    return bool(wrong)


def _setting(session: Session, name: str) -> str:
    return str(session.rows("SELECT current_setting($1)", name)[0][0])
