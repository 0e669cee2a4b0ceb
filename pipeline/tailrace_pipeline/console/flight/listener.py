"""Starting and stopping the Flight service."""

import contextlib
import logging
import ssl
import threading
from collections.abc import Iterator

import pyarrow as pa

from tailrace.base.plaintext import is_this_machine
from tailrace.config.console import split_address
from tailrace.config.flight import FlightConfig, ServerTlsConfig
from tailrace.errors import ConfigError
from tailrace_pipeline.console.app_state import AppState
from tailrace_pipeline.console.flight.service import Service

logger = logging.getLogger(__name__)

_DRAIN_SECONDS = 3


@contextlib.contextmanager
def serving_flight(app_state: AppState, config: FlightConfig) -> Iterator[None]:
    host, port = split_address(config.listen)
    certificates = [_certificate_and_key(config.tls)] if config.tls else []
    try:
        service = Service(app_state, host, port, certificates)
    except pa.ArrowException:
        raise ConfigError(
            f"Cannot listen on {config.listen}: the port is taken, or the address is not this machine's.",
            "Choose another address with listen under [flight].",
        ) from None
    address = f"{config.listen.rpartition(':')[0]}:{service.port}"
    logger.info("Flight SQL is at %s://%s", "grpc+tls" if config.tls else "grpc", address)
    if not (config.tls or is_this_machine(host)):
        logger.warning("Other machines can reach Flight SQL, unencrypted. Set tls under [flight].")
    try:
        yield
    finally:
        app_state.workers.close()
        # The shutdown waits for every call, also for one whose client has stopped reading.
        stopping = threading.Thread(target=service.shutdown, daemon=True)
        stopping.start()
        stopping.join(_DRAIN_SECONDS)


def _certificate_and_key(tls: ServerTlsConfig) -> tuple[bytes, bytes]:
    """Check them here, because gRPC would not say what is wrong."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate_file, tls.key_file, password="")
        return tls.certificate_file.read_bytes(), tls.key_file.read_bytes()
    except OSError as error:
        reason = "they are not a certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(
            f"Cannot use {tls.certificate_file} and {tls.key_file}: {reason}.",
            "Set tls under [flight] to a certificate and its key, in PEM files that need no password.",
        ) from None
