"""Who sends a call, and which database they are in."""

import base64
import contextlib
import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from pyarrow import flight

from tailrace.base.plaintext import is_this_machine
from tailrace.base.timers import Deadline
from tailrace.errors import TailraceError
from tailrace_pipeline.console.app_state import AppState
from tailrace_pipeline.console.flight.statuses import as_statuses
from tailrace_pipeline.console.web.errors import HttpError

Headers = Mapping[str, Sequence[str]]
MIDDLEWARE = "logins"
_UNCHECKED = "basic."
"""Starts a bearer token that is only the client's name and password, as it sent them."""
_COOKIE = "tailrace_database"
_DATABASE_MARK = "~"
_RECHECK_SECONDS = 2


class NotSignedIn(HttpError):
    kind = "refusal"

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy, 401)


class Caller:
    """Use it only in the call's own thread, and only until the call ends, when gRPC frees the `context`."""

    def __init__(self, app_state: AppState, context: flight.ServerCallContext) -> None:
        self._app_state = app_state
        self._context = context
        headers: Headers = context.get_middleware(MIDDLEWARE).headers
        self._secret, _, carried = _secret_in(headers).partition(_DATABASE_MARK)
        self._address = _address_of(context.peer(), headers, app_state.config.trusted_proxies)
        self.user = _user_of(app_state, self._secret, self._address)
        self._recheck = Deadline(_RECHECK_SECONDS)
        cookie = re.search(rf"\b{_COOKIE}=(\w+)", ";".join(headers.get("cookie", ())))
        if chosen := cookie[1] if cookie else carried:
            self.database = _from_carried(chosen)
        else:
            self.database = unquote(next(iter(headers.get("database", ())), "")) or None

    def use(self, database: str | None) -> None:
        """Have the client send this database with its later calls. JDBC keeps a cookie, and ADBC a new token."""
        if database != self.database:
            self.database = database
            carried = "x" + (database or "").encode().hex()
            self._context.add_header("set-cookie", f"{_COOKIE}={carried}")
            self._context.add_header("authorization", f"Bearer {self._secret}{_DATABASE_MARK}{carried}")

    def has_hung_up(self) -> bool:
        """Whether the client has cancelled the call or gone. It raises once the login has ended."""
        if self._recheck.has_passed:
            self._recheck.restart()
            _user_of(self._app_state, self._secret, self._address)
        return bool(self._context.is_cancelled())


class Logins(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    """Answers the handshake, in which a client trades its password for a token, and hands other calls their headers.

    pyarrow does not say where a handshake comes from, so its failures count against the address that we listen on. If
    other machines can connect, that must not let one of them lock out the rest. So when the limit is reached, the
    password is left for the client's next call to check, which is limited by the client's own address.
    """

    def __init__(self, app_state: AppState, host: str) -> None:
        self._app_state = app_state
        self._host = host

    def start_call(self, info: flight.CallInfo, headers: Headers) -> flight.ServerMiddleware:
        with as_statuses():
            return _Call(headers, self._token_for(headers) if info.method == flight.FlightMethod.HANDSHAKE else None)

    def _token_for(self, headers: Headers) -> str:
        secret = _secret_in(headers)
        if not secret.startswith(_UNCHECKED):
            _user_of(self._app_state, secret.partition(_DATABASE_MARK)[0], self._host)
            return secret
        try:
            user, password_hash = self._app_state.authenticator.authenticate(*_name_and_password(secret), self._host)
        except HttpError as error:
            if error.status == 429 and (not is_this_machine(self._host) or "x-forwarded-for" in headers):
                return secret
            raise
        return self._app_state.logins.begin(user, password_hash, self._app_state.config.login_lifetime)


class NoHandshakeMessages(flight.ServerAuthHandler):  # type: ignore[misc]
    """Drivers sign in with headers, which `Logins` reads. But pyarrow refuses a handshake unless it has a handler."""

    def authenticate(self, outgoing: Any, incoming: Any) -> None:
        pass

    def is_valid(self, token: bytes) -> bytes:
        return b""


class _Call(flight.ServerMiddleware):  # type: ignore[misc]
    def __init__(self, headers: Headers, token: str | None) -> None:
        self.headers = headers
        self._token = token

    def sending_headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._token}"} if self._token else {}


def _secret_in(headers: Headers) -> str:
    scheme, _, credentials = next(iter(headers.get("authorization", ())), "").partition(" ")
    if scheme.lower() not in ("basic", "bearer"):
        raise NotSignedIn("The call does not say who sends it.", "Connect with a name and password, or an API token.")
    return (_UNCHECKED if scheme.lower() == "basic" else "") + credentials.strip()


def _user_of(app_state: AppState, secret: str, address: str) -> str:
    if secret.startswith(_UNCHECKED):
        return app_state.authenticator.authenticate(*_name_and_password(secret), address)[0]
    if user := app_state.logins.user_of(secret) or app_state.tokens.user_of(secret):
        return user
    raise NotSignedIn(
        "The login has ended, or the API token is wrong, has expired or was revoked.",
        "Connect again with your password, or with a new token from the console.",
    )


def _name_and_password(secret: str) -> tuple[str, str]:
    with contextlib.suppress(ValueError):  # Some drivers leave out the padding.
        name, password = base64.b64decode(secret.removeprefix(_UNCHECKED) + "==").decode().split(":", 1)
        return name, password
    raise NotSignedIn("The name and password cannot be read.", "Send them as HTTP Basic does, in UTF-8.")


def _from_carried(text: str) -> str | None:
    try:
        return bytes.fromhex(text.removeprefix("x")).decode() or None
    except ValueError:
        raise TailraceError("The current database that the call names cannot be read.", "Connect again.") from None


def _address_of(peer: str, headers: Headers, trusted_proxies: Sequence[str]) -> str:
    """Return the nearest address that is not a trusted proxy's. gRPC spells a peer as in `ipv6:%5B::1%5D:5000`."""
    address = unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")
    forwarded = [each.strip() for line in headers.get("x-forwarded-for", ()) for each in line.split(",")]
    with contextlib.suppress(ValueError):
        while forwarded and any(ipaddress.ip_address(address) in ipaddress.ip_network(it) for it in trusted_proxies):
            address = forwarded.pop()
    return address
