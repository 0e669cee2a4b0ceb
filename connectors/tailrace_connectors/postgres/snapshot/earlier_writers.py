"""Transactions that wrote to a table before its place in the publication changed, and are still open.

Postgres sends each change by the publication as it was when the change was made. So such a transaction may yet bring
rows that the new row filter keeps out, or the delete of a row that only left the old filter. An incremental snapshot
would apply those over its chunks, and must therefore start after these transactions have ended.
"""

from tailrace.stream.messages import Blocked, SourceTable
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.server import blockers, writers

WAIT_SECONDS = 5.0


def await_earlier_writers(session: Session, table: SourceTable) -> Blocked | None:
    """Wait for the transactions that have written to the table by now. Block it if any outlasts the wait."""
    leaves = [leaf.oid for leaf in Definition.of(table).leaves]
    lasting = writers.still_writing(session, leaves, writers.writers_of(session, leaves), WAIT_SECONDS)
    wait = lasting and blockers.for_writer(session, "After a change of the publication, its snapshot", lasting)
    return Blocked(table.name, wait.reason, wait.remedy) if wait else None
