"""One call of a signed-in client, and the work that it gives to the console's workers."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

import pyarrow as pa
from pyarrow import flight

from tailrace.errors import SqlError
from tailrace.sql.engine.context import Context
from tailrace_pipeline.console.app_state import AppState
from tailrace_pipeline.console.flight import handles, statements
from tailrace_pipeline.console.flight.callers import Caller
from tailrace_pipeline.console.flight.handles import Handle, Outcome, Query, Statement
from tailrace_pipeline.console.flight.messages import Message
from tailrace_pipeline.console.jobs import streams
from tailrace_pipeline.console.jobs.scripts import require_short

Result = TypeVar("Result")


class Call:
    def __init__(self, app_state: AppState, context: flight.ServerCallContext) -> None:
        self.caller = Caller(app_state, context)
        self._workers = app_state.workers
        self._key = app_state.warehouse.message_key

    def seal(self, handle: Handle) -> bytes:
        return handles.seal(handle, self._key, self.caller.user)

    def ticket_of(self, message: Message) -> Query | Outcome:
        if isinstance(handle := handles.unseal(message.statement_handle, self._key, self.caller.user), Statement):
            raise handles.unknown()
        return handle

    def statement_of(self, command: Message) -> Statement:
        """Return the statement that a command holds or has prepared, in the database that is current now."""
        if hasattr(command, "query"):
            require_short(command.query)
            return Statement(command.query, self.caller.database)
        prepared = handles.unseal(command.prepared_statement_handle, self._key, self.caller.user)
        if not isinstance(prepared, Statement):
            raise handles.unknown()
        return Statement(prepared.text, self.caller.database, prepared.parameters)

    def result_schema(self, statement: Statement) -> pa.Schema:
        if (schema := self.run(partial(statements.describe, statement))[1]) is None:
            raise SqlError("The columns of this script's result are not known until it runs.", "Run it.")
        return schema

    def run(self, task: Callable[[Context], Result]) -> Result:
        return self._workers.run(self._workers.queries, self.caller.user, task, self.caller.has_hung_up)

    def download(
        self,
        task: Callable[[Context], pa.RecordBatchReader],
        is_cancelled: Callable[[], bool] = lambda: False,
        *,
        is_quick: bool = False,
    ) -> streams.Download:
        """A quick task does not wait behind long queries."""
        limiter = self._workers.pages if is_quick else self._workers.queries
        caller = self.caller
        return streams.download(
            self._workers, limiter, caller.user, task, lambda: is_cancelled() or caller.has_hung_up()
        )

    def upload(
        self,
        task: Callable[[Context, pa.RecordBatchReader], Result],
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
    ) -> Result:
        workers = self._workers
        return streams.upload(
            workers, workers.queries, self.caller.user, task, schema, batches, self.caller.has_hung_up
        )
