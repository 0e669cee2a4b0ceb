"""The `[console]` section."""

import ipaddress
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from tailrace.config.values import Duration, Section

_BYTES = {"KB": 10**3, "MB": 10**6, "GB": 10**9, "KIB": 2**10, "MIB": 2**20, "GIB": 2**30}
_HOST = r"[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]"


def split_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(rf"({_HOST}):([0-9]{{1,5}})", text)
    if not match or int(match[2]) >= 2**16:
        raise ValueError('must be HOST:PORT, such as "127.0.0.1:8080"')
    return match[1].strip("[]"), int(match[2])


def _address(text: str) -> str:
    split_address(text)
    return text


def _origin(url: str) -> str:
    """As a browser spells it."""
    match = re.fullmatch(rf"(https?)://({_HOST})(:[0-9]{{1,5}})?/?", url.lower())
    if not match:
        raise ValueError('must be an address with no path, such as "https://tailrace.example.com"')
    default_port = ":443" if match[1] == "https" else ":80"
    return f"{match[1]}://{match[2]}{'' if match[3] in (None, default_port) else match[3]}"


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text, strict=False))
    except ValueError:
        raise ValueError('must be an IP address or a network, such as "10.0.0.0/8"') from None


def _bytes(text: object) -> int:
    match = re.fullmatch(r"([1-9][0-9]*) ?([KMG]I?B)", text.upper()) if isinstance(text, str) else None
    if not match:
        raise ValueError('must be a size with its unit, such as "256MiB" or "2GB"')
    return int(match[1]) * _BYTES[match[2]]


Address = Annotated[str, AfterValidator(_address)]
Size = Annotated[int, BeforeValidator(_bytes)]


class ConsoleConfig(Section):
    listen: Address = "127.0.0.1:8080"
    url: Annotated[str, AfterValidator(_origin)] | None = None
    """Where browsers reach it, if that is through a proxy."""
    trusted_proxies: tuple[Annotated[str, AfterValidator(_network)], ...] = ("127.0.0.1", "::1")
    """Those whose X-Forwarded-For is believed."""
    login_lifetime: Duration = 12 * 3600
    max_queries: int = Field(default=4, ge=1, le=64)
    query_timeout: Duration = 5 * 60
    query_memory: Size = 2**30
    max_result_rows: int = Field(default=100_000, ge=1)
    max_result_size: Size = 64 * 2**20
    max_upload_size: Size = 256 * 2**20
