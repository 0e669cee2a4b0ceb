"""POSTs of JSON arrays, in order and at least once.

Messages name only the URL's host and port, and quote nothing that the receiver wrote: any of the rest may be secret.
"""

import contextlib
import hmac
import socket
import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx

from sinks.events import Events
from sinks.sink import SinkRefused, SinkUnreachable
from tailrace.delta.feed_cursor import FeedPosition
from tailrace.errors import ConfigError, TailraceError
from tailrace.sink_config import SIGNATURE_HEADER, WebhookSinkConfig

REFUSALS_TO_BLOCK = 3
"""A receiver that is being deployed may answer 404 or 403 for a moment."""
_LONGEST_RETRY_AFTER_SECONDS = 3600.0
_MOST_RESPONSE_BYTES = 64 * 1024
_UNREACHABLE_REMEDY = "Check that the receiver runs, and the sink's url, timeout and ca_file."
_REMEDIES = {
    401: "Check the sink's secret and headers, and the credentials in its url.",
    403: "Check the sink's secret and headers, and the credentials in its url.",
    404: "Check the sink's url.",
    413: "Lower the sink's batch_bytes, or raise the receiver's limit: a larger event is sent alone.",
}


class WebhookSink:
    def __init__(self, config: WebhookSinkConfig) -> None:
        self._config = config
        self.most_events, self.most_bytes = config.batch_events, config.batch_bytes - len("[")
        try:
            self._url = httpx.URL(config.url)
        except (httpx.InvalidURL, ValueError):
            raise ConfigError("The sink's url is not valid.", "Check its host and port.") from None
        self._receiver = f"The webhook at {self._url.netloc.decode()}"
        self._client: httpx.Client | None = None
        self._refusals = 0

    def problems(self) -> Iterator[TailraceError]:
        """Connects, and shakes hands if the URL is https, but sends no request."""
        host, secure = self._url.raw_host.decode(), self._url.scheme == "https"
        try:
            context = self._tls_context()
            with socket.create_connection((host, self._url.port or (443 if secure else 80)), self._config.timeout) as s:
                if secure:
                    context.wrap_socket(s, server_hostname=host).close()
        except (OSError, UnicodeError) as error:
            yield SinkUnreachable(f"{self._receiver} cannot be reached: {error}.", _UNREACHABLE_REMEDY)
        except ConfigError as error:
            yield error

    def recover(self) -> Mapping[str, FeedPosition]:
        return {}

    def deliver(self, parts: Sequence[Events]) -> None:
        body = b"".join([b"[", *(part.terminated(",") for part in parts)])[:-1] + b"]"
        response = self._post(body)
        if response.is_success:
            self._refusals = 0
            return
        status = response.status_code
        cause = f"{self._receiver} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip() + "."
        if status in (408, 429) or status >= 500:
            raise SinkUnreachable(cause, "Look at the receiver's log and load.", _retry_after(response))
        self._refusals += 1
        remedy = _REMEDIES.get(status, "Look at the receiver's log, and make it accept the batch.")
        if status < 400:
            remedy = "Redirects are not followed: set the sink's url to the final address."
        if self._refusals < REFUSALS_TO_BLOCK:
            raise SinkUnreachable(cause, remedy, _retry_after(response))
        raise SinkRefused(cause, remedy)

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _post(self, body: bytes) -> httpx.Response:
        config = self._config
        self._client = self._client or httpx.Client(
            headers={"Content-Type": "application/json", "User-Agent": "tailrace"},
            verify=self._tls_context(),
            timeout=config.timeout,
            follow_redirects=False,
            trust_env=False,
        )
        headers = config.headers | ({SIGNATURE_HEADER: _signature(config.secret, body)} if config.secret else {})
        try:
            with self._client.stream("POST", self._url, content=body, headers=headers) as response:
                with contextlib.suppress(httpx.HTTPError):  # The status has said all that matters.
                    _drain(response, config.timeout)
                return response
        except httpx.TimeoutException:
            trouble = f"gave no answer within {config.timeout:g} s"
        except (httpx.ConnectError, UnicodeError) as error:
            trouble = f"cannot be reached: {error}"
        except httpx.HTTPError as error:
            trouble = f"broke off or does not speak HTTP ({type(error).__name__})"
        raise SinkUnreachable(f"{self._receiver} {trouble}.", _UNREACHABLE_REMEDY)

    def _tls_context(self) -> ssl.SSLContext:
        ca_file = self._config.ca_file
        try:
            return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
        except OSError as error:
            cause = f"Cannot use {ca_file or 'SSL_CERT_FILE'}: {error.strerror}."
            raise ConfigError(cause, "Set ca_file to a file of PEM certificates.") from None


def _signature(secret: str, body: bytes) -> str:
    timestamp = int(time.time())
    return f"t={timestamp},v1={hmac.digest(secret.encode(), b'%d.%b' % (timestamp, body), 'sha256').hex()}"


def _drain(response: httpx.Response, seconds: float) -> None:
    """Only so that the connection can be used again, which a long or slow body is not worth."""
    deadline = time.monotonic() + seconds
    for _ in response.iter_raw():
        if response.num_bytes_downloaded > _MOST_RESPONSE_BYTES or time.monotonic() > deadline:
            return


def _retry_after(response: httpx.Response) -> float:
    text = response.headers.get("Retry-After", "").strip()
    try:
        if text.isdecimal():
            seconds = float(text)
        else:
            moment = parsedate_to_datetime(text)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), _LONGEST_RETRY_AFTER_SECONDS)
