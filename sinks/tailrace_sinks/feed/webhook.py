"""POSTs of JSON arrays, in order and at least once.

Messages name only the URL's host and port, and quote nothing that the receiver wrote: any of the rest may be secret.
"""

import contextlib
import hmac
import socket
import ssl
import time
from collections.abc import Sequence
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NoReturn

import httpx

from tailrace.base import liveness
from tailrace.base.plaintext import is_this_machine
from tailrace.base.timers import Deadline
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.errors import ConfigError, RestartNeeded
from tailrace_sinks.feed.batches import RowBatch
from tailrace_sinks.feed.sink import EventsRefused, Sink, SinkRefused, SinkUnreachable
from tailrace_sinks.feed.webhook_config import SIGNATURE_HEADER, WebhookSinkConfig

REFUSALS_TO_BLOCK = 3
"""A refusal must come this many times, because a receiver that is being deployed may answer 404 or 403 for a moment."""
_TOO_LARGE = 413
_ABOUT_THE_SINK = (401, 404, 405, 407, 410, 415)
"""These statuses concern the whole sink. Any other 4xx may concern only the events that were sent."""
_MAX_RETRY_AFTER_SECONDS = 3600.0
_MAX_RESPONSE_BYTES = 64 * 1024
_UNREACHABLE_REMEDY = "Check that the receiver runs, and the sink's url, timeout and ca_file."
_REMEDIES = {
    401: "Check the sink's secret and headers, and the credentials in its url.",
    403: "Check the sink's secret and headers, and the credentials in its url.",
    404: "Check the sink's url.",
}


class WebhookSink(Sink):
    def __init__(self, config: WebhookSinkConfig) -> None:
        self._config = config
        self._format = config.event_format()
        self._configured_bytes = config.batch_bytes - len("[")
        self.max_events = config.batch_events
        self.max_bytes = self._configured_bytes
        try:
            self._url = httpx.URL(config.url)
        except (httpx.InvalidURL, ValueError):
            raise RestartNeeded("The sink's url is not valid.", "Check its host and port.") from None
        self._receiver = f"The webhook at {self._url.netloc.decode()}"
        self._require_private_secrets()
        self._client: httpx.Client | None = None
        self._refusals = 0
        self._refused_until: dict[str, FeedPosition] = {}
        """By table id, the position up to which events have already been refused `REFUSALS_TO_BLOCK` times."""

    def check_connection(self) -> None:
        """Connects, and shakes hands if the URL is https, but sends no request."""
        host = self._url.raw_host.decode()
        secure = self._url.scheme == "https"
        context = self._tls_context()
        try:
            with socket.create_connection((host, self._url.port or (443 if secure else 80)), self._config.timeout) as s:
                if secure:
                    context.wrap_socket(s, server_hostname=host).close()
        except (OSError, UnicodeError) as error:
            raise SinkUnreachable(f"{self._receiver} cannot be reached: {error}.", _UNREACHABLE_REMEDY) from None

    def size_of(self, batch: RowBatch) -> int:
        return self._format.size_of(batch)

    def deliver(self, batches: Sequence[RowBatch]) -> None:
        body = self._format.as_array(batches)
        response = self._post(body)
        if not response.is_success:
            self._raise_for(response, batches, len(body))
        self._refusals = 0

    def _raise_for(self, response: httpx.Response, batches: Sequence[RowBatch], size: int) -> NoReturn:
        """Decide whether to try again, to send fewer events, or to block the sink.

        A refusal is believed only after `REFUSALS_TO_BLOCK` tries. If it may be about the events, the publisher then
        halves the delivery to find the refused one. Those halves have had their tries, so each gets only one more.
        """
        status = response.status_code
        cause = f"{self._receiver} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip() + "."
        if status in (408, 429) or status >= 500:
            raise SinkUnreachable(cause, "Look at the receiver's log and load.", _retry_after(response))
        if status == _TOO_LARGE:
            # Later requests start smaller, unless it turns out that one event alone is the cause.
            is_lone = sum(map(len, batches)) == 1
            self.max_bytes = self._configured_bytes if is_lone else min(self.max_bytes, size // 2)
            raise EventsRefused(cause, f"Raise the receiver's limit to {size} bytes or more.")
        remedy = _REMEDIES.get(status, "Look at the receiver's log, and make it accept the events.")
        if status < 400:
            remedy = "Redirects are not followed: set the sink's url to the final address."
        is_about_events = status >= 400 and status not in _ABOUT_THE_SINK
        if is_about_events and all(map(self._was_refused, batches)):
            raise EventsRefused(cause, remedy)
        self._refusals += 1
        if self._refusals < REFUSALS_TO_BLOCK:
            raise SinkUnreachable(cause, remedy, _retry_after(response))
        if not is_about_events:
            raise SinkRefused(cause, remedy)
        self._refusals = 0
        self._refused_until |= {batch.table.id: batch.end for batch in batches}
        raise EventsRefused(cause, remedy)

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _was_refused(self, batch: RowBatch) -> bool:
        return batch.start < self._refused_until.get(batch.table.id, FeedPosition(-1))

    def _require_private_secrets(self) -> None:
        """Refuse to send a login in clear. `secret` is safe, as only a signature made with it is sent."""
        url = self._url
        is_exposed = url.scheme == "http" and not is_this_machine(url.host)
        if is_exposed and (url.userinfo or url.query or self._config.headers) and not self._config.allow_plaintext:
            raise ConfigError(
                f"{self._receiver} would get the sink's headers, or the login or query in its url, in clear.",
                "Use an https:// url. If you trust the network, set allow_plaintext = true in the sink's section.",
            )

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
            with (
                # The timeout applies separately to connecting, sending, the answer and its body.
                liveness.waiting(4 * config.timeout),
                self._client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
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
    """Read the body so that the connection can be used again. A long or slow body is not worth that."""
    deadline = Deadline(seconds)
    for _ in response.iter_raw():
        if response.num_bytes_downloaded > _MAX_RESPONSE_BYTES or deadline.has_passed:
            return


def _retry_after(response: httpx.Response) -> float:
    text = response.headers.get("Retry-After", "").strip()
    try:
        if text.isdecimal():
            seconds = float(text)
        else:
            date = parsedate_to_datetime(text)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), _MAX_RETRY_AFTER_SECONDS)
