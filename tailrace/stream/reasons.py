"""Why a table needs a snapshot: a sentence for people, and beside it a cause for code."""

from enum import StrEnum

from tailrace.stream.wire import WireRecord


class Cause(StrEnum):
    """Why a snapshot is taken. Only causes that the code treats differently have a member. The values are stored."""

    NEW = "new"
    """The table's first snapshot, which does not delay a re-read after it."""
    RESYNC = "resync"
    """The only snapshot that ends the pause of a RESTORE, or replaces a table whose folder is lost."""
    PAUSE = "pause"
    """A person paused the table, so its leaving the stream needs no warning."""
    ALTERED = "altered"
    """DDL ended an incremental snapshot. The next may be incremental too, however often that has happened."""
    OTHER = "other"


class Reason(WireRecord, frozen=True, tag="Reason"):
    text: str
    """Shown in `status` and in the table's history. No code may depend on its words."""
    cause: Cause = Cause.OTHER


IS_NEW = Reason("it is new", Cause.NEW)
RESYNC_ASKED = Reason("`resync` asked for it", Cause.RESYNC)
WAS_PAUSED = Reason("it was paused", Cause.PAUSE)
ALTERED_DURING_SNAPSHOT = Reason("its definition changed while it was read", Cause.ALTERED)
RENAMED_ONTO_ANOTHER = Reason("a table was renamed to the name of another")
WAS_BLOCKED = Reason("it was blocked")


def redefined(cause: str | None) -> str:
    """Return the reason for a re-read after DDL. `cause` names the columns, and never a value."""
    return "its definition changed at the source" + (f": {cause}" if cause else "")
