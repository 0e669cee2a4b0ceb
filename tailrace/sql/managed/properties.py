"""The TBLPROPERTIES that a user may set. A Delta property that Tailrace would not honour is refused."""

from collections.abc import Mapping
from dataclasses import replace

from tailrace.base.phrases import did_you_mean
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.features import CHANGE_FEED_PROPERTY, DELETION_VECTORS_PROPERTY, MAPPING_PROPERTY
from tailrace.delta.log.retention_properties import (
    LOG_CLEAN_UP_PROPERTY,
    LOG_RETENTION_PROPERTY,
    RETENTION_PROPERTY,
    seconds_in,
)
from tailrace.delta.maintenance.conversion import Choices
from tailrace.errors import SqlError
from tailrace.sql.managed.columns import with_mapping_on
from tailrace.upkeep import policy

ENCRYPTION_CHOICE = "tailrace.encryption"
"""It is not stored under this name, as the table's own properties say whether it is encrypted."""
_CONFIG_KEYS = {"encryption": ENCRYPTION_CHOICE, "deletion_vectors": DELETION_VECTORS_PROPERTY}
_CHOICES = {
    ENCRYPTION_CHOICE: ("true", "false"),
    DELETION_VECTORS_PROPERTY: ("true", "false"),
    CHANGE_FEED_PROPERTY: ("true",),
    MAPPING_PROPERTY: ("name",),
}
_SWITCHES = policy.COMPACTION_PROPERTY, LOG_CLEAN_UP_PROPERTY
_INTERVALS = RETENTION_PROPERTY, LOG_RETENTION_PROPERTY
_NAMES = (*_CHOICES, *_SWITCHES, *_INTERVALS)


def with_properties(metadata: Metadata, given: Mapping[str, str | None]) -> Metadata:
    """Set the given properties. A value of None removes one."""
    properties = dict(metadata.properties)
    for name, value in map(_checked, given, given.values()):
        if value is None or name == ENCRYPTION_CHOICE:
            properties.pop(name, None)
        else:
            properties[name] = value
    metadata = replace(metadata, properties=properties)
    return with_mapping_on(metadata) if MAPPING_PROPERTY in properties else metadata


def choices_in(given: Mapping[str, str | None]) -> Choices:
    checked = dict(map(_checked, given, given.values()))
    chosen = {name: value == "true" for name, value in checked.items()}
    return Choices(chosen.get(ENCRYPTION_CHOICE), chosen.get(DELETION_VECTORS_PROPERTY))


def is_users_own(name: str) -> bool:
    """Whether a property means nothing to Delta or Tailrace."""
    return not name.lower().startswith(("delta.", "tailrace."))


def _checked(name: str, value: str | None) -> tuple[str, str | None]:
    if name.lower() in _CONFIG_KEYS and (value or "").lower() in ("true", "false"):
        raise SqlError(f"The property {name} would have no effect.", f"Set '{_CONFIG_KEYS[name.lower()]}'.")
    if is_users_own(name):
        return name, value
    known = next((known for known in _NAMES if known.lower() == name.lower()), None)
    if known is None:
        remedy = f"Set {', '.join(_NAMES)}, or a name of your own outside delta. and tailrace."
        raise SqlError(f"The property {name} cannot be set.", did_you_mean(name, _NAMES, 0.85) or remedy)
    if value is None and known not in _CHOICES:
        return known, None
    if known in _INTERVALS:
        is_valid = seconds_in(value or "") > 0
        allowed = "a time above zero, such as 'interval 7 days'"
    else:
        choices = _CHOICES.get(known, ("true", "false"))
        is_valid = (value or "").lower() in choices
        allowed = " or ".join(choices)
    if value is None or not is_valid:
        raise SqlError(f"The property {known} cannot be {value or 'unset'}.", f"Set it to {allowed}.")
    return known, value.lower()
