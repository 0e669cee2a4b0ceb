"""What differs between two definitions of a table, in words for the reason of a re-read."""

from collections.abc import Mapping

from tailrace.stream.messages import SourceTable


def differences(earlier: SourceTable, table: SourceTable, kept: Mapping[str, str] | None = None) -> str:
    """Name the columns that differ. `kept` has the earlier name of each one that stays; by default they go by name."""
    old = dict(zip(earlier.schema.names, earlier.schema.types, strict=True))
    new = dict(zip(table.schema.names, table.schema.types, strict=True))
    kept = {name: name for name in new if name in old} if kept is None else kept
    parts = {
        "added": [name for name in new if name not in kept],
        "dropped": [name for name in old if name not in kept.values()],
        "renamed": [f"{before} to {name}" for name, before in kept.items() if before != name],
        "retyped": [name for name, before in kept.items() if old[before] != new[name]],
        "changed the key to": [] if tuple(map(kept.get, table.key)) == earlier.key else table.key or ["none"],
    }
    return "; ".join(f"{verb} {', '.join(names)}" for verb, names in parts.items() if names)
