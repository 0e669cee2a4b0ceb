"""Turning errors into gRPC statuses."""

import contextlib
from collections.abc import Iterator

from pyarrow import flight

from tailrace.errors import UsageError
from tailrace_pipeline.console.jobs.workers import Cancelled, TimedOut
from tailrace_pipeline.console.web.errors import as_http_error

_MAX_CAUSE_BYTES = 1000
_MAX_REMEDY_BYTES = 400
"""A status travels in headers, several times over, and clients drop those that pass 8 KiB."""


class Unsupported(UsageError):
    """A part of the protocol that Tailrace does not have."""

    kind = "usage_error"


def misplaced(name: str) -> UsageError:
    return UsageError(f"This call does not take {name}.", "Use a Flight SQL driver, as for ADBC or JDBC.")


class _Untraced(Exception):
    """pyarrow has no error of its own for three statuses, and derives them from Python's built-in errors.

    It sends the client their traceback, with this machine's paths, unless formatting that fails. So it is made to fail.
    """

    @property
    def __cause__(self) -> None:  # type: ignore[override]
        raise AttributeError

    def __str__(self) -> str:
        return str(self.args[0])


class Unknown(_Untraced):
    pass


class InvalidArgument(_Untraced, ValueError):
    pass


class NotFound(_Untraced, KeyError):
    pass


class Unimplemented(_Untraced, NotImplementedError):
    pass


_BY_KIND = {Unsupported: Unimplemented, Cancelled: flight.FlightCancelledError, TimedOut: flight.FlightTimedOutError}
_BY_HTTP_STATUS = {
    401: flight.FlightUnauthenticatedError,
    403: flight.FlightUnauthorizedError,
    404: NotFound,
    409: flight.FlightServerError,
    429: flight.FlightUnavailableError,
    500: flight.FlightInternalError,
    503: flight.FlightUnavailableError,
}


@contextlib.contextmanager
def as_statuses() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        known = as_http_error(error)
        status = _BY_KIND.get(type(error)) or _BY_HTTP_STATUS.get(known.status, InvalidArgument)
        message = f"{_cut(known.cause, _MAX_CAUSE_BYTES)}\nFix: {_cut(known.remedy, _MAX_REMEDY_BYTES)}"
        raise status(message.removesuffix(".")) from None  # pyarrow adds a full stop.


def _cut(text: str, size: int) -> str:
    data = text.encode(errors="replace")
    return data[:size].decode(errors="ignore") + ("…" if len(data) > size else "")
