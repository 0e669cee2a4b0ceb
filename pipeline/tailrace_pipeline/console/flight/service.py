"""The calls of Flight, as Flight SQL uses them.

A client sends a statement with GetFlightInfo, gets a ticket, and fetches the rows with DoGet. It may do that twice, or
never. So whatever can change something runs in GetFlightInfo, and only a last statement that reads is left to DoGet.
"""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyarrow import flight

from tailrace_pipeline.console.app_state import AppState
from tailrace_pipeline.console.flight import actions, listings, messages, puts, statements
from tailrace_pipeline.console.flight.callers import MIDDLEWARE, Logins, NoHandshakeMessages
from tailrace_pipeline.console.flight.calls import Call
from tailrace_pipeline.console.flight.handles import Outcome, Query
from tailrace_pipeline.console.flight.metadata import metadata_for
from tailrace_pipeline.console.flight.statuses import Unknown, Unsupported, as_statuses
from tailrace_pipeline.console.jobs.streams import Download
from tailrace_pipeline.console.jobs.workers import cancelled

_STATEMENT_COMMANDS = ("CommandStatementQuery", "CommandPreparedStatementQuery")


class Service(flight.FlightServerBase):  # type: ignore[misc]
    """It serves, in threads of its own, from the moment that it is made."""

    def __init__(self, app_state: AppState, host: str, port: int, certificates: list[tuple[bytes, bytes]]) -> None:
        self._app_state = app_state
        self._cancelled = actions.CancelledQueries()
        location = f"grpc+{'tls' if certificates else 'tcp'}://{f'[{host}]' if ':' in host else host}:{port}"
        middleware = {MIDDLEWARE: Logins(app_state, host)}
        super().__init__(location, NoHandshakeMessages(), certificates, middleware=middleware)

    def get_flight_info(
        self, context: flight.ServerCallContext, descriptor: flight.FlightDescriptor
    ) -> flight.FlightInfo:
        with self._call(context) as call:
            command = _command_of(descriptor)
            if messages.name_of(command) not in _STATEMENT_COMMANDS:
                return _info(metadata_for(command, self._app_state.config).schema, descriptor, descriptor.command)
            statement = call.statement_of(command)
            started = call.run(partial(statements.start, statement))
            call.caller.use(started.database)
            if started.rows is None:
                # Without a schema, clients take that of the rows. One from now could be outdated by then.
                schema = None
                handle: Query | Outcome = Query(call.statement_of(command))
            else:
                schema = pa.ipc.open_stream(started.rows).schema
                handle = Outcome(started.rows)
            return _info(schema, descriptor, messages.pack("TicketStatementQuery", statement_handle=call.seal(handle)))

    def get_schema(self, context: flight.ServerCallContext, descriptor: flight.FlightDescriptor) -> flight.SchemaResult:
        try:
            with self._call(context) as call:
                command = _command_of(descriptor)
                if messages.name_of(command) in _STATEMENT_COMMANDS:
                    return flight.SchemaResult(call.result_schema(call.statement_of(command)))
                return flight.SchemaResult(metadata_for(command, self._app_state.config).schema)
        except flight.FlightError as error:  # In this call alone, pyarrow sends its own errors as a traceback.
            raise Unknown(error.args[0]) from None

    def do_get(self, context: flight.ServerCallContext, ticket: flight.Ticket) -> flight.FlightDataStream:
        with self._call(context) as call:
            command = messages.unpack(ticket.ticket)
            if messages.name_of(command) == "TicketStatementQuery":
                return self._result_of(call, call.ticket_of(command))
            metadata = metadata_for(command, self._app_state.config)
            if isinstance(metadata, pa.Table):
                return flight.RecordBatchStream(metadata)
            reads_many_logs = isinstance(metadata, listings.Tables) and metadata.with_columns
            return _stream_of(call.download(metadata.run, is_quick=not reads_many_logs))

    def do_put(
        self, context: flight.ServerCallContext, descriptor: flight.FlightDescriptor, reader: Any, writer: Any
    ) -> None:
        with self._call(context) as call:
            answer = puts.put(call, _command_of(descriptor), reader)
        with contextlib.suppress(OSError):  # The client has gone.
            writer.write(pa.py_buffer(answer))

    def do_action(self, context: flight.ServerCallContext, action: flight.Action) -> list[bytes]:
        if action.type in actions.CLOSINGS:
            return actions.CLOSINGS[action.type]
        with self._call(context) as call:
            return actions.act(call, action.type, action.body.to_pybytes(), self._cancelled)

    def list_actions(self, context: flight.ServerCallContext) -> list[tuple[str, str]]:
        with self._call(context):
            return list(actions.ACTIONS.items())

    def list_flights(self, context: flight.ServerCallContext, *_: object) -> list[flight.FlightInfo]:
        with self._call(context):
            raise _not_flight_sql()

    def do_exchange(self, context: flight.ServerCallContext, *_: object) -> None:
        with self._call(context):
            raise _not_flight_sql()

    @contextlib.contextmanager
    def _call(self, context: flight.ServerCallContext) -> Iterator[Call]:
        with as_statuses():
            yield Call(self._app_state, context)

    def _result_of(self, call: Call, handle: Query | Outcome) -> flight.FlightDataStream:
        if isinstance(handle, Outcome):
            return flight.RecordBatchStream(pa.ipc.open_stream(handle.rows))
        if self._cancelled.has(handle):
            raise cancelled()
        task = partial(statements.read, handle.statement)
        return _stream_of(call.download(task, partial(self._cancelled.has, handle)))


def _command_of(descriptor: flight.FlightDescriptor) -> messages.Message:
    if descriptor.descriptor_type != flight.DescriptorType.CMD:
        raise _not_flight_sql()
    return messages.unpack(descriptor.command)


def _info(schema: pa.Schema | None, descriptor: flight.FlightDescriptor, ticket: bytes) -> flight.FlightInfo:
    """The endpoint has no location, so that the client uses the connection that it has."""
    return flight.FlightInfo(schema, descriptor, [flight.FlightEndpoint(ticket, [])], ordered=True)


def _stream_of(download: Download) -> flight.FlightDataStream:
    def batches() -> Iterator[pa.RecordBatch]:
        with as_statuses():
            yield from download.batches

    return flight.GeneratorStream(download.schema, batches())


def _not_flight_sql() -> Unsupported:
    return Unsupported("This call is not a part of Flight SQL.", "Use a Flight SQL driver, as for ADBC or JDBC.")
