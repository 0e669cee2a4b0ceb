"""Saying why a table that schema discovery describes differently must be re-read."""

from tailrace.stream.hidden_columns import hidden_in, revealed
from tailrace.stream.messages import SourceTable
from tailrace.stream.reasons import redefined
from tailrace_connectors.reread_causes import reread_cause
from tailrace_connectors.source import Source


def reason_for(source: Source, known: SourceTable, found: SourceTable) -> str:
    """Ask the connector. If it cannot say, go by what differs between the two descriptions."""
    if revealed(known) == revealed(found):
        shown = [name for name in hidden_in(known) if name not in hidden_in(found)]
        return f"exclude_columns no longer leaves out {', '.join(shown)}" if shown else "its excluded columns changed"
    return redefined(reread_cause(source, found.name) or _differences(revealed(known), revealed(found)))


def _differences(known: SourceTable, found: SourceTable) -> str:
    old = dict(zip(known.schema.names, known.schema.types, strict=True))
    new = dict(zip(found.schema.names, found.schema.types, strict=True))
    parts = {
        "added": [name for name in new if name not in old],
        "dropped": [name for name in old if name not in new],
        "retyped": [name for name in new if name in old and old[name] != new[name]],
        "its key is now": [] if found.key == known.key else found.key or ["gone"],
    }
    return "; ".join(f"{verb} {', '.join(names)}" for verb, names in parts.items() if names)
