"""DoAction: preparing statements, cancelling queries, and the options of a session."""

import threading
from collections import OrderedDict
from enum import IntEnum
from functools import partial

import pyarrow as pa
from pyarrow import flight

from tailrace.errors import UsageError
from tailrace_pipeline.console.flight import messages, statements
from tailrace_pipeline.console.flight.calls import Call
from tailrace_pipeline.console.flight.handles import Query
from tailrace_pipeline.console.flight.listings import is_our_catalog
from tailrace_pipeline.console.flight.messages import Message
from tailrace_pipeline.console.flight.statuses import Unsupported, misplaced

ACTIONS = {
    "CreatePreparedStatement": "Prepare a statement.",
    "ClosePreparedStatement": "Close a prepared statement.",
    "CancelFlightInfo": "Cancel a query.",
    "CancelQuery": "Cancel a query, as older clients do.",
    "SetSessionOptions": "Set the current database, with the option schema or catalog.",
    "GetSessionOptions": "Return the current database.",
    "CloseSession": "End the session.",
}
CLOSINGS = {"ClosePreparedStatement": [], "CloseSession": [messages.encode("CloseSessionResult", status=1)]}
"""With their answers. They do nothing and need no login, so a client whose login has ended can tidy up."""
_TRANSACTION_ACTIONS = ("BeginTransaction", "EndTransaction", "BeginSavepoint", "EndSavepoint")
_REMEMBERED_CANCELS = 10_000
_UNKNOWN_COLUMNS = pa.schema({"unknown": pa.null()})
"""The JDBC driver takes a statement without columns for an update, and would not fetch its rows."""


class _Cancel(IntEnum):
    UNDER_WAY = 2
    IMPOSSIBLE = 3


class _OptionError(IntEnum):
    NAME = 1
    VALUE = 2


class CancelledQueries:
    """The ids of the latest queries that were cancelled, which may have been before their fetch began."""

    def __init__(self) -> None:
        self._ids: OrderedDict[bytes, None] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, query: Query) -> None:
        with self._lock:
            self._ids[query.id] = None
            if len(self._ids) > _REMEMBERED_CANCELS:
                self._ids.popitem(last=False)

    def has(self, query: Query) -> bool:
        return query.id in self._ids


def act(call: Call, kind: str, body: bytes, cancelled: CancelledQueries) -> list[bytes]:
    """Return the messages that answer the action."""
    match kind:
        case "CreatePreparedStatement":
            return [_prepare(call, _unpacked(body, "ActionCreatePreparedStatementRequest"))]
        case "CancelFlightInfo":
            status = _cancel(call, messages.decode("CancelFlightInfoRequest", body).info, cancelled)
            return [messages.encode("CancelFlightInfoResult", status=status)]
        case "CancelQuery":
            status = _cancel(call, _unpacked(body, "ActionCancelQueryRequest").info, cancelled)
            return [messages.pack("ActionCancelQueryResult", result=status)]
        case "SetSessionOptions":
            return [_set_options(call, messages.decode("SessionOptions", body))]
        case "GetSessionOptions":
            values = {"catalog": "", "schema": call.caller.database or ""}
            options = [{"key": key, "value": {"string_value": value}} for key, value in values.items()]
            return [messages.encode("SessionOptions", session_options=options)]
    if kind in _TRANSACTION_ACTIONS:
        raise messages.no_transactions()
    raise Unsupported(f"There is no action {kind[:100]}.", f"Use {', '.join(ACTIONS)}.")


def _unpacked(body: bytes, name: str) -> Message:
    if messages.name_of(message := messages.unpack(body)) != name:
        raise misplaced(messages.name_of(message))
    return message


def _prepare(call: Call, request: Message) -> bytes:
    statement = call.statement_of(request)
    parameters, result = call.run(partial(statements.describe, statement))
    return messages.pack(
        "ActionCreatePreparedStatementResult",
        prepared_statement_handle=call.seal(statement),
        dataset_schema=(_UNKNOWN_COLUMNS if result is None else result).serialize().to_pybytes(),
        parameter_schema=parameters.serialize().to_pybytes(),
    )


def _cancel(call: Call, info: bytes, cancelled: CancelledQueries) -> _Cancel:
    try:
        (endpoint,) = flight.FlightInfo.deserialize(info).endpoints
    except (pa.ArrowException, ValueError):
        raise UsageError("The request names no query.", "Send the FlightInfo that the query returned.") from None
    ticket = messages.unpack(endpoint.ticket.ticket)
    if messages.name_of(ticket) == "TicketStatementQuery" and isinstance(handle := call.ticket_of(ticket), Query):
        cancelled.add(handle)
        return _Cancel.UNDER_WAY
    return _Cancel.IMPOSSIBLE


def _set_options(call: Call, request: Message) -> bytes:
    """`catalog` sets the database too, because it is the only option that the JDBC driver sends."""
    errors = {}
    database = call.caller.database
    for option in request.session_options:
        name = option.value.string_value
        if option.key not in ("schema", "catalog"):
            errors[option.key] = _OptionError.NAME
        elif option.value.ByteSize() and not option.value.HasField("string_value"):
            errors[option.key] = _OptionError.VALUE
        elif not (option.key == "catalog" and is_our_catalog(name)):
            database = call.run(partial(statements.use, name)) if name else None
    call.caller.use(database)
    listed = [{"key": key, "value": {"value": error}} for key, error in errors.items()]
    return messages.encode("SetSessionOptionsResult", errors=listed)
