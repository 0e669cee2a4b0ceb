"""A loopback relay that makes a database server distant. It delays bytes, and does not limit their rate."""

import contextlib
import queue
import socket
import threading
import time
from typing import Self

_READ_BYTES = 2**20
_MAX_QUEUED_READS = 64


class TcpRelay:
    def __init__(self, target_port: int, round_trip: float = 0.0) -> None:
        """`round_trip` is the seconds that the way there and back takes."""
        self.round_trips = 0
        """How often a client has spoken after its server did, over all connections."""
        self.most_at_once = 0
        """The most connections that were open at the same time."""
        self._target_port = target_port
        self._delay = round_trip / 2
        self._lock = threading.Lock()
        self._answered: dict[socket.socket, bool] = {}
        """For each client, whether its server was the last to speak."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def relayed(self, url: str) -> str:
        """Return the url with the relay in place of the server."""
        return url.replace(f":{self._target_port}/", f":{self.port}/")

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._target_port)) as server:
            with self._lock:
                self._answered[client] = True
                self.most_at_once = max(self.most_at_once, len(self._answered))
            answers = threading.Thread(target=self._copy, args=[server, client, client], daemon=True)
            answers.start()
            self._copy(client, server, client)
            answers.join()
            with self._lock:
                del self._answered[client]

    def _copy(self, source: socket.socket, target: socket.socket, client: socket.socket) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        under_way = queue.Queue[tuple[float, bytes]](_MAX_QUEUED_READS)
        delivery = threading.Thread(target=_deliver, args=[under_way, target], daemon=True)
        delivery.start()
        with contextlib.suppress(OSError):
            while data := source.recv(_READ_BYTES):
                with self._lock:
                    self.round_trips += source is client and self._answered[client]
                    self._answered[client] = source is not client
                under_way.put((time.monotonic() + self._delay, data))
                if source is not client:  # Waking for each of a server's small writes would take a core of its own.
                    time.sleep(self._delay / 2)
        under_way.put((0, b""))
        delivery.join()


def _deliver(under_way: "queue.Queue[tuple[float, bytes]]", target: socket.socket) -> None:
    for due, data in iter(under_way.get, (0, b"")):
        time.sleep(max(due - time.monotonic(), 0))
        with contextlib.suppress(OSError):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
