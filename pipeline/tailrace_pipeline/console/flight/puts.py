"""DoPut: updates, the parameters of prepared statements, and bulk ingest."""

import contextlib
import time
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
from pyarrow import flight

from tailrace.errors import UsageError
from tailrace.sql.syntax.names import TableName
from tailrace_pipeline.console.flight import messages, statements
from tailrace_pipeline.console.flight.calls import Call
from tailrace_pipeline.console.flight.handles import Statement
from tailrace_pipeline.console.flight.ingest import IfExists, IfMissing, Ingest
from tailrace_pipeline.console.flight.listings import is_our_catalog
from tailrace_pipeline.console.flight.messages import Message
from tailrace_pipeline.console.flight.statuses import Unsupported, misplaced
from tailrace_pipeline.console.jobs.channel import to_ipc
from tailrace_pipeline.console.jobs.workers import cancelled

MAX_PARAMETER_BYTES = 8 * 2**20
"""They travel back in the statement's handle, and the ADBC driver takes messages of 16 MiB."""
_HANG_UP_CHECKS = 20
_HANG_UP_PAUSE_SECONDS = 0.005


def put(call: Call, command: Message, reader: flight.MetadataRecordBatchReader) -> bytes:
    """Return the message that answers the call."""
    match messages.name_of(command):
        case "CommandPreparedStatementQuery":
            bound = _bound(call.statement_of(command), _batches(call, reader))
            return messages.encode("DoPutPreparedStatementResult", prepared_statement_handle=call.seal(bound))
        case "CommandStatementUpdate" | "CommandPreparedStatementUpdate":
            return messages.encode("DoPutUpdateResult", record_count=_update(call, call.statement_of(command), reader))
        case "CommandStatementIngest":
            ingest = _ingest_of(command, call.caller.database)
            count = call.upload(ingest.run, _schema_of(reader), _batches(call, reader))
            return messages.encode("DoPutUpdateResult", record_count=count)
    raise misplaced(messages.name_of(command))


def _bound(statement: Statement, batches: Iterator[pa.RecordBatch]) -> Statement:
    row = b""
    for batch in filter(len, batches):
        if row or len(batch) > 1:
            raise UsageError(
                "A statement whose result is fetched takes one row of parameters.",
                "Run it once for each row. To write many rows, use executemany or a batch update.",
            )
        row = to_ipc(batch)
    if len(row) > MAX_PARAMETER_BYTES:
        raise UsageError(
            f"The parameters take more than {MAX_PARAMETER_BYTES // 2**20} MiB.", "Ingest so much data into a table."
        )
    return Statement(statement.text, statement.database, row)


def _update(call: Call, statement: Statement, reader: flight.MetadataRecordBatchReader) -> int:
    task = partial(statements.update, statement)
    schema = _schema_of(reader)
    updated = call.upload(task, schema, _batches(call, reader)) if schema.names else call.run(task)
    call.caller.use(updated.database)
    return updated.count


def _ingest_of(command: Message, database: str | None) -> Ingest:
    if command.temporary:
        raise Unsupported("There are no temporary tables.", "Ingest into a managed table, and drop it afterwards.")
    if command.options:
        raise Unsupported("Ingest takes no options.", "Create the table with CREATE TABLE, and append to it.")
    if not is_our_catalog(command.catalog):
        raise UsageError("There are no catalogs.", "Give the database as the schema, and no catalog.")
    if not command.table:
        raise UsageError("The ingest names no table.", "Give the table's name, and its database as the schema.")
    modes = command.table_definition_options
    with contextlib.suppress(ValueError):
        if_missing = IfMissing(modes.if_not_exist)
        if_exists = IfExists(modes.if_exists)
        if (if_missing, if_exists) != (IfMissing.FAIL, IfExists.FAIL):
            return Ingest(TableName(command.schema or None, command.table), if_missing, if_exists, database)
    raise UsageError("The ingest has no mode that can succeed.", "Choose create, append, create_append or replace.")


def _schema_of(reader: flight.MetadataRecordBatchReader) -> pa.Schema:
    try:
        return reader.schema
    except OSError:  # Some clients send an update's command and nothing more.
        return pa.schema([])
    except pa.ArrowException:
        raise _damaged() from None


def _batches(call: Call, reader: flight.MetadataRecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Yield what the client sends. It ends without an error only if the client has sent all that it meant to."""
    if not _schema_of(reader).names:
        return
    try:
        for chunk in reader:
            if chunk.data is not None:
                chunk.data.validate(full=True)  # Arrow trusts offsets, so a wrong one could crash the console.
                yield chunk.data
    except (pa.ArrowException, OSError):
        raise _damaged() from None
    # To gRPC's reader, a client that has gone looks like one that has finished. Another thread marks it a moment
    # later. One long pause could pass while the whole process is held up, as at a container's limit on CPU.
    for _ in range(_HANG_UP_CHECKS):
        time.sleep(_HANG_UP_PAUSE_SECONDS)
        if call.caller.has_hung_up():
            raise cancelled()


def _damaged() -> UsageError:
    return UsageError("The rows are not valid Arrow data.", "Check that they fit their schema, with text in UTF-8.")
