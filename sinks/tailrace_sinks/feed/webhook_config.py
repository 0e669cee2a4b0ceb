"""The section of a webhook sink. It is apart from the sink so that loading a config does not import httpx."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from tailrace.config.values import Duration, LocalPath, secret_field
from tailrace_sinks.feed.format_config import JsonSinkConfig
from tailrace_sinks.feed.sink import Sink, SinkContext

SIGNATURE_HEADER = "Tailrace-Signature"
_OWN_HEADERS = {"content-length", "transfer-encoding", SIGNATURE_HEADER.lower()}


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    except ValueError:  # Its message would quote a part of the URL.
        pass
    raise ValueError("must be an http:// or https:// URL")


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name) or not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value):
            raise ValueError("must have plain ASCII names and values, with no line break or space at their ends")
        if name.lower() in _OWN_HEADERS:
            raise ValueError(f"cannot set {name}")
    return headers


class WebhookSinkConfig(JsonSinkConfig):
    url: Annotated[str, AfterValidator(_http_url)] = secret_field(stand_in="https://unset.invalid")
    secret: str | None = secret_field(default=None, min_length=1)
    headers: Annotated[dict[str, str], AfterValidator(_headers)] = secret_field(default_factory=dict)
    ca_file: LocalPath | None = None
    allow_plaintext: bool = False
    """Whether a login, a query or headers may go to another machine over http://."""
    timeout: Duration = 15.0
    batch_events: int = Field(1000, ge=1)
    batch_bytes: int = Field(1_000_000, ge=1)

    def open(self, context: SinkContext) -> Sink:
        from tailrace_sinks.feed.webhook import WebhookSink

        # Reuse the earlier sink, which has counted the receiver's refusals. There is no progress to settle.
        return context.previous or WebhookSink(self)

    def check(self, context: SinkContext) -> None:
        from tailrace_sinks.feed.webhook import WebhookSink

        WebhookSink(self).check_connection()
