"""Tokens for OAUTHBEARER. librdkafka fetches its own, so these serve aiokafka, and explain librdkafka's failures."""

import asyncio
import ssl

import httpx
from aiokafka.abc import AbstractTokenProvider

from tailrace.config.kafka import SaslConfig
from tailrace.errors import ConfigError, KafkaRefused, KafkaUnreachable

_ANSWER_SECONDS = 10


def fetch_token(sasl: SaslConfig, section: str) -> str:
    """Ask with the client credentials grant. No error quotes the answer, which may repeat the secret."""
    endpoint = f"The token endpoint at {httpx.URL(sasl.token_url).host}"
    try:
        trust = ssl.create_default_context(cafile=sasl.token_ca_file)
    except OSError as error:
        remedy = f"Correct token_ca_file under [{section}.sasl]."
        raise ConfigError(f"Cannot use {sasl.token_ca_file}: {error.strerror}.", remedy) from None
    form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
    login = (sasl.client_id, sasl.client_secret)
    check_address = f"Check that the provider runs, and token_url and token_ca_file under [{section}.sasl]."
    try:
        answer = httpx.post(sasl.token_url, data=form, auth=login, verify=trust, timeout=_ANSWER_SECONDS)
    except httpx.HTTPError as error:
        raise KafkaUnreachable(f"{endpoint} cannot be reached: {error}", check_address) from None
    if answer.is_server_error or answer.status_code == httpx.codes.TOO_MANY_REQUESTS:
        raise KafkaUnreachable(f"{endpoint} answered with HTTP {answer.status_code}.", check_address)
    try:
        return str(answer.json()["access_token"])
    except (ValueError, KeyError, TypeError):
        raise KafkaRefused(
            f"{endpoint} gave no token (HTTP {answer.status_code}).",
            f"Check token_url, client_id, client_secret and scope under [{section}.sasl].",
        ) from None


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """aiokafka asks for a token at each login, and logs in again when a broker hangs up on an expired one."""

    def __init__(self, sasl: SaslConfig, section: str) -> None:
        self._sasl = sasl
        self._section = section

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(fetch_token, self._sasl, self._section)
        except KafkaUnreachable as error:
            raise ConnectionError(error.cause) from None  # aiokafka tries again after an OSError.

    def extensions(self) -> dict[str, str]:
        return self._sasl.extensions
