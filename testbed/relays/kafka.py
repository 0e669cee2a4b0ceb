"""A loopback relay to a Kafka broker, which makes the broker turn away the first batch for a topic.

A broker does that by itself in the moment before it leads a new partition, which no test can wait for.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from typing import Self

_HOST = "127.0.0.1"
_PRODUCE = (0).to_bytes(2)
_REFUSAL_SECONDS = 0.3
"""How long the refusal takes to arrive, so that a producer that does not wait for it has sent its next batch."""


class KafkaRelay:
    def __init__(self, broker_port: int, topic: str) -> None:
        self.has_turned_away = False
        self._broker_port = broker_port
        self._topic = topic.encode()
        self._unknown_topic = self._topic[:-1] + b"-"
        self._listener = socket.create_server((_HOST, 0))
        self._port: int = self._listener.getsockname()[1]
        self.address = f"{_HOST}:{self._port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), socket.create_connection((_HOST, self._broker_port)) as broker:
            threading.Thread(target=_copy, args=[broker, client, self._response], daemon=True).start()
            _copy(client, broker, self._request)

    def _request(self, request: bytes) -> bytes:
        if self.has_turned_away or not request.startswith(_PRODUCE) or self._topic not in request:
            return request
        self.has_turned_away = True
        return request.replace(self._topic, self._unknown_topic, 1)

    def _response(self, response: bytes) -> bytes:
        """Give the topic its name back, and advertise the relay in place of the broker."""
        if self._unknown_topic in response:
            time.sleep(_REFUSAL_SECONDS)
        broker, relay = (_HOST.encode() + port.to_bytes(4) for port in (self._broker_port, self._port))
        return response.replace(self._unknown_topic, self._topic).replace(broker, relay)


def _copy(source: socket.socket, target: socket.socket, rewrite: Callable[[bytes], bytes]) -> None:
    with contextlib.suppress(OSError), source.makefile("rb") as stream:
        while size := stream.read(4):
            target.sendall(size + rewrite(stream.read(int.from_bytes(size))))
        target.shutdown(socket.SHUT_RDWR)
