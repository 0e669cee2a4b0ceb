"""Removing the slots and the publication that a source has at the server. An administrator's publication stays."""

import contextlib
import logging

from tailrace.errors import SourceRefused
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema.publication import Publication
from tailrace_connectors.postgres.server import named_slot
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.server.slot import Slot

log = logging.getLogger(__name__)


def drop_all(session: Session, names: Names, earlier: Names) -> list[str]:
    """Return what was removed. `earlier` has the names with which the last stream was started."""
    removed = _drop_slots(session, {names.slot, *_earlier_slots(session, names, earlier)})
    return removed + _drop_own_publication(session, names)


def drop_unused(session: Session, names: Names, earlier: Names) -> list[str]:
    """Remove what the source used before its `slot` or `publication` was changed, and return what that was."""
    removed = _drop_slots(session, _earlier_slots(session, names, earlier))
    return removed if names.is_own_publication else removed + _drop_own_publication(session, names)


def _earlier_slots(session: Session, names: Names, earlier: Names) -> set[str]:
    slots = {names.default}
    with contextlib.suppress(SourceRefused):  # The name may have been changed because something else has that slot.
        if earlier.slot != names.slot:
            named_slot.require_unshared(session, earlier)
            slots.add(earlier.slot)
    return slots - {names.slot}


def _drop_slots(session: Session, slots: set[str]) -> list[str]:
    return [f"replication slot {slot}" for slot in sorted(slots) if Slot(session, slot).drop()]


def _drop_own_publication(session: Session, names: Names) -> list[str]:
    own = Publication(session, Names(names.default))
    if names.named_publication == own.name or not own.exists():
        return []
    if not own.may_drop():
        message = "The publication %s is no longer used, and Tailrace may not drop it. Fix: DROP PUBLICATION %s;"
        log.warning(message, own.name, own.name)
        return []
    own.drop()
    return [f"publication {own.name}"]
