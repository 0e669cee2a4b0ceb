"""`tailrace console`: the listening socket, the start and the stop."""

import contextlib
import logging
import signal
import socket
import threading
from pathlib import Path
from types import FrameType

import uvicorn

from tailrace.base.cancellation import CancelScope
from tailrace.base.plaintext import is_this_machine
from tailrace.base.timers import Every
from tailrace.catalog.users import Users
from tailrace.config.console import split_address
from tailrace.config.file import load_config
from tailrace.errors import ConfigError, TailraceError, UsageError
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.console.app import create_app
from tailrace_pipeline.console.app_state import AppState
from tailrace_pipeline.console.auth.authenticator import FIRST_ADMIN
from tailrace_pipeline.console.jobs import temp_store

logger = logging.getLogger(__name__)

_DRAIN_SECONDS = 5
_CONFIG_SECONDS = 5
_SWEEP_SECONDS = 300


def serve(config_path: Path, listen: str | None) -> None:
    """Serve the console until SIGTERM or SIGINT."""
    stop = CancelScope()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    config = load_config(config_path)
    try:
        host, port = split_address(listen or config.console.listen)
    except ValueError as error:
        raise UsageError(f"--listen {error}.") from None
    with _listen(host, port) as listener, Warehouse(config) as warehouse:
        _ = warehouse.message_key  # Load the key now, so that a wrong one stops the start.
        with contextlib.closing(AppState(warehouse)) as app_state, _flight(app_state):
            _announce(app_state, host, listener.getsockname()[1])
            threading.Thread(target=_housekeeping, args=[warehouse, config_path, stop], daemon=True).start()
            _Server(app_state, host, stop).run([listener])


def _flight(app_state: AppState) -> contextlib.AbstractContextManager[None]:
    if (config := app_state.warehouse.config.flight) is None:
        return contextlib.nullcontext()
    # Here, so that only a console with Flight pays for loading gRPC.
    from tailrace_pipeline.console.flight.listener import serving_flight

    return serving_flight(app_state, config)


class _Server(uvicorn.Server):
    def __init__(self, app_state: AppState, host: str, stop: CancelScope) -> None:
        self._app_state = app_state
        self._stop = stop
        config = uvicorn.Config(
            create_app(app_state, host),
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            ws="none",
            forwarded_allow_ips=list(app_state.config.trusted_proxies),
            timeout_keep_alive=75,  # Longer than proxies keep an idle connection.
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._stop.set()

    async def on_tick(self, counter: int) -> bool:
        if self._stop.is_set():
            self._app_state.workers.close()
        return await super().on_tick(counter) or self._stop.is_set()


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = f"Cannot listen on {host}:{port}: {(error.strerror or '').partition(' (')[0]}."
        raise ConfigError(cause, "Choose another address with --listen, or with listen under [console].") from None


def _announce(app_state: AppState, host: str, port: int) -> None:
    url = app_state.config.url
    logger.info("The console is at %s", url or f"http://{f'[{host}]' if ':' in host else host}:{port}")
    if not is_this_machine(host) and not (url or "").startswith("https:"):
        logger.warning("Other machines can reach it, unencrypted. Put it behind TLS, and set url under [console].")
    if not any(user.is_admin and user.has_password for user in Users(app_state.warehouse.catalog).all()):
        logger.warning("There is no admin yet. To make one, run `tailrace sql` and enter:\n  %s", FIRST_ADMIN)


def _housekeeping(warehouse: Warehouse, config_path: Path, stop: CancelScope) -> None:
    """Follow the config's sources, sinks and allowed hosts, and delete expired results."""
    sweep = Every(_SWEEP_SECONDS)
    last_error = ""
    while not stop.wait(_CONFIG_SECONDS):
        try:
            if sweep.is_due:
                sweep.done()
                temp_store.sweep(warehouse)
            fixed = {name: getattr(warehouse.config, name) for name in ("warehouse", "console", "flight")}
            warehouse.config = load_config(config_path).model_copy(update=fixed)
            last_error = ""
        except TailraceError as error:
            if str(error) != last_error:
                logger.warning("%s", last_error := str(error))
