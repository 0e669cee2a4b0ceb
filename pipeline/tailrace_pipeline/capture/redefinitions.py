"""Saying why a table that schema discovery describes differently must be re-read."""

from tailrace.stream.differences import differences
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
    return redefined(reread_cause(source, found.name) or differences(revealed(known), revealed(found)))
