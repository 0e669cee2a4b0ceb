"""Which stored columns hold values that no statement may show, as they have been hashed or excluded since."""

from collections.abc import Mapping

from tailrace.base.retries import retrying
from tailrace.catalog.catalog import TableEntry
from tailrace.crypto.value_hashes import Hasher
from tailrace.delta.table import DeltaTable
from tailrace.errors import NotFound, SqlError
from tailrace.stream.withheld_columns import withheld_in

Treatments = Mapping[str, Hasher | None]
"""By physical name, what hashes a stored column's values. It is None for a column that leaves no hashes."""


def treatments_in(table: DeltaTable, entry: TableEntry) -> dict[str, Hasher | None]:
    """Go by the masks of all versions, and by the table's own record, as files may outlast their versions."""
    latest = table.log.snapshot()
    if unapplied := table.shown(latest, latest).metadata.masks:
        raise SqlError(
            f"The config hashes or excludes {min(unapplied)}, but {entry.full_name} has yet to follow it.",
            "Run `tailrace sync`, and then this statement again.",
        )
    assert table.masking
    found = {
        former.physical_name: table.hasher if column.is_hashed else None
        for column in withheld_in(latest.metadata)
        for former in column.formers
        if not (former.is_hashed and column.is_hashed)
    }
    # A clean-up of the log may take the oldest versions away meanwhile.
    versions = retrying(NotFound, first_pause=0.01, attempts=5)(
        lambda: table.column_changes.between(table.log.snapshot(table.log.versions().start), latest)
    )
    for number, metadata in enumerate(versions):
        masks = table.masking.shown(metadata, latest.metadata, versions[number:].copy).masks
        found |= {metadata.physical_names[name]: mask.hasher for name, mask in masks.items()}
    return found
