"""The commits whose change feed can be read only with deletion vectors.

Such a commit has no change files, and removes or adds a file that has a vector, as a TRUNCATE does. Spark reads every
version's feed under the latest protocol. If that lacked deletion vectors, it would show the masked rows as changes. So
the feature must stay declared until VACUUM has deleted those files, and a `txn` action says when that is.
"""

from collections.abc import Sequence

from tailrace.delta.log.actions import Action
from tailrace.delta.log.snapshot import FIRST_RETAINED_APPLICATION, Snapshot

MASKED_FEED_APPLICATION = "tailrace-masked-feed"
"""Its version is the one that must be the first retained, before no feed needs deletion vectors."""


def needed_until(actions: Sequence[Action], version: int) -> int:
    """Return that version as far as this commit goes, or 0. A file that it adds is still in its own version."""
    kinds = {kind for kind, body in actions if body.get("deletionVector") and body.get("dataChange")}
    if not kinds or any(kind == "cdc" for kind, _ in actions):
        return 0
    return version + 1 if "add" in kinds else version


def mark(version: int) -> list[Action]:
    return [("txn", {"appId": MASKED_FEED_APPLICATION, "version": version})] if version else []


def is_retained(snapshot: Snapshot) -> bool:
    marks = snapshot.applications
    return marks.get(MASKED_FEED_APPLICATION, 0) > marks.get(FIRST_RETAINED_APPLICATION, 0)
