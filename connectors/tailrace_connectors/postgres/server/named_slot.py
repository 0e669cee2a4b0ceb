"""A slot that the config names, which may turn out to be someone else's.

A slot records no owner. So each capture holds a shared advisory lock, whose two keys stand for the slot and for the
warehouse's source. Nothing ever waits for that lock; it only shows in pg_locks who is using the slot.
"""

import zlib
from typing import Final

from tailrace.errors import SourceRefused
from tailrace_connectors.postgres.client.failures import SourceBusy, quoted
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.server.slot import Slot

_KIND: Final = "SELECT plugin, database, database = current_database() FROM pg_replication_slots WHERE slot_name = $1"
_CLAIMS: Final = """
SELECT DISTINCT objid::int8 FROM pg_locks WHERE locktype = 'advisory' AND classid = $1::oid AND objsubid = 2
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_REMEDY: Final = "Give this source's `slot` a name that nothing else uses. Tailrace makes the slot if it is missing."


def claim(session: Session, names: Names) -> None:
    """Show that this source uses its slot, for as long as the session lasts."""
    if names.named_slot:
        session.rows("SELECT pg_advisory_lock_shared($1::int4, $2::int4)", _key(names.slot), _key(names.default))


def require_unshared(session: Session, names: Names) -> None:
    """Raise SourceRefused if the slot is of another kind or database, or something else is using it."""
    if not names.named_slot:
        return
    slot = f"The replication slot {names.slot}"
    for plugin, database, is_here in session.rows(_KIND, names.slot):
        if plugin is None:
            raise SourceRefused(f"{slot} is a physical one.", _REMEDY)
        if not is_here:
            raise SourceRefused(f"{slot} belongs to the database {quoted(database)}.", _REMEDY)
        if plugin != "pgoutput":
            raise SourceRefused(f"{slot} has the plugin {plugin}, and Tailrace needs pgoutput.", _REMEDY)
    claims = {key for (key,) in session.rows(_CLAIMS, _key(names.slot))}
    if claims - {_key(names.default)}:
        raise SourceRefused(f"{slot} is in use by another source or warehouse.", _REMEDY)
    if not claims:
        try:
            Slot(session, names.slot).await_release()
        except SourceBusy as busy:
            raise SourceRefused(busy.cause, _REMEDY) from None


def _key(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1
