"""Saying why a table that schema discovery describes differently must be re-read."""

from tailrace.stream.differences import differences
from tailrace.stream.hidden_columns import hashed_in, hidden_in, revealed
from tailrace.stream.messages import SourceTable
from tailrace.stream.reasons import redefined
from tailrace_connectors.exclusion.source import ExplainsRereads
from tailrace_connectors.source import Source


def reason_for(source: Source, known: SourceTable, found: SourceTable) -> str:
    """Ask the connector. If it cannot say, go by what differs between the two descriptions."""
    if revealed(known) == revealed(found):
        shown = [name for name in hidden_in(known) if name not in hidden_in(found)]
        if shown and hashed_in(known) >= set(shown):
            return f"hash_columns no longer has {', '.join(shown)}"
        return f"exclude_columns no longer leaves out {', '.join(shown)}" if shown else "its excluded columns changed"
    cause = source.reread_cause(found.name) if isinstance(source, ExplainsRereads) else None
    return redefined(cause or differences(revealed(known), revealed(found)))
