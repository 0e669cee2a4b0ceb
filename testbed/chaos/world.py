"""The servers of a run, each started on first use and reached by the product through a link."""

import contextlib
import threading
from dataclasses import dataclass, field
from typing import Any

from testbed.chaos.link import Link
from testbed.relays.s3 import S3Relay
from testbed.servers.base import free_port
from testbed.servers.kafka import Kafka
from testbed.servers.mysql import MySQL
from testbed.servers.postgres import Postgres
from testbed.servers.s3 import S3Server
from testbed.standbys import Cluster


@dataclass(frozen=True)
class Host:
    server: Any
    link: Link
    uptime: threading.Lock = field(default_factory=threading.Lock)
    """Held while the server is down, and by whoever needs it to stay up."""


class World(contextlib.ExitStack):
    s3_relay: S3Relay
    """It stands between the link and the S3 server, once that has started."""

    def __init__(self) -> None:
        super().__init__()
        self._hosts: dict[str, Host] = {}

    def __getitem__(self, name: str) -> Host:
        """One of mysql, postgres, catalog, target, s3 and broker. The target is the Postgres sink's server."""
        if name not in self._hosts:
            link = self.enter_context(contextlib.closing(Link()))
            self._hosts[name] = Host(self._start(name, link), link)
        return self._hosts[name]

    def _start(self, name: str, link: Link) -> Any:
        server: Any
        if name == "broker":
            server = self.enter_context(_broker_behind(link))
            link.target_port = int(server.addresses["LINKED"].rpartition(":")[2])
            return server
        if name == "mysql":
            server = self.enter_context(MySQL("8.4", "--performance-schema=OFF"))
        elif name == "postgres":
            server = self.enter_context(Cluster("18"))
        else:
            server = self.enter_context(S3Server() if name == "s3" else Postgres("16"))
        link.target_port = server.port
        if name == "s3":
            self.s3_relay = self.enter_context(S3Relay(server.port))
            link.target_port = self.s3_relay.port
        return server


def _broker_behind(link: Link) -> Kafka:
    """Clients go on with the address that the broker gives them, so one listener must give the link's."""
    port = free_port()
    settings = {
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port},LINKED://127.0.0.1:{link.port}",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,LINKED:PLAINTEXT",
    }
    return Kafka(port, settings, listeners=["LINKED"])
