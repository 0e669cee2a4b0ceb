"""The `outbox` of a Kafka sink's section."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from tailrace.config.values import Section

ROUTE = "{aggregatetype}"
"""In the sink's `topic`, it stands for the value of that column."""
DEFAULT_TOPIC = f"outbox.event.{ROUTE}"
LEGAL_TOPIC = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}")


def _topic(name: str) -> str:
    if not LEGAL_TOPIC.fullmatch(name):
        raise ValueError("must be made of up to 249 letters, digits, . _ and -")
    return name


def _headers(columns: dict[str, str]) -> dict[str, str]:
    if "id" in columns:
        raise ValueError("must not have the header id, whose column the key outbox.id names")
    return columns


class OutboxOptions(Section):
    """The first four are named after the columns of Debezium's outbox table, and say what this table calls them."""

    id: str = "id"
    aggregatetype: str = "aggregatetype"
    aggregateid: str = "aggregateid"
    payload: str = "payload"
    headers: Annotated[dict[str, str], AfterValidator(_headers)] = Field(default_factory=dict)
    """Further headers, each with its column."""
    fallback_topic: Annotated[str, AfterValidator(_topic)] | None = None


def _switch(given: object) -> object:
    if not isinstance(given, bool | dict):
        raise ValueError('must be true, false or a table of settings, such as { payload = "body" }')
    return {} if given is True else None if given is False else given


Outbox = Annotated[OutboxOptions | None, BeforeValidator(_switch)]
