"""A throwaway Apache Kafka broker on loopback. `python -m testbed.servers.kafka PORT` runs one until it is stopped."""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from testbed.servers.base import free_port
from testbed.servers.java import classpath, java

JARS = ("org.apache.kafka:kafka_2.13:4.1.0", "org.slf4j:slf4j-simple:1.7.36")
# The quick compiler alone, and the simplest collector: the broker shares few cores with what is being tested.
JVM_FLAGS = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
STARTED = "Kafka Server started"
START_SECONDS = 180
SINGLE_BROKER = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    # After a crash, the controller admits the broker again only when its old session has run out.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "4000",
}


class Kafka:
    """`address` is plain text. `listeners` adds a port for each security protocol it names, such as SASL_SSL.

    `advertised` gives a listener another address to tell its clients. With `joins`, it is one more broker of that one's
    cluster, and needs a `node.id` of its own in `settings`.
    """

    def __init__(
        self,
        port: int | None = None,
        settings: Mapping[str, str] | None = None,
        listeners: Sequence[str] = (),
        format_flags: Sequence[str] = (),
        advertised: Mapping[str, str] | None = None,
        joins: "Kafka | None" = None,
    ) -> None:
        self._java = [str(java()), *JVM_FLAGS, "-cp", classpath(*JARS)]
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.addresses = {"PLAINTEXT": self.address} | {name: f"127.0.0.1:{free_port()}" for name in listeners}
        self.home = Path(tempfile.mkdtemp(prefix="tailrace-kafka-"))
        self._properties = self.home / "server.properties"
        self.controller: str = joins.controller if joins else f"127.0.0.1:{free_port()}"
        own = {"advertised.listeners": _listed({**self.addresses, **(advertised or {})})}
        if joins:
            own |= {"process.roles": "broker", "listeners": _listed(self.addresses)}
        try:
            self._format({**own, **(settings or {})}, format_flags)
            self.start()
        except BaseException:
            shutil.rmtree(self.home)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self.home)

    def start(self) -> None:
        log = self.home / "server.log"
        with log.open("wb") as stream:
            command = [*self._java, "kafka.Kafka", str(self._properties)]
            self.process = subprocess.Popen(command, stdout=stream, stderr=stream, start_new_session=True)
        deadline = time.monotonic() + START_SECONDS
        try:
            while STARTED not in log.read_text():
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Kafka did not start:\n{log.read_text()[-3000:]}")
                time.sleep(0.1)
        except BaseException:
            self.crash()
            raise

    def crash(self) -> None:
        self.process.kill()
        self.process.wait()

    def _format(self, settings: Mapping[str, str], flags: Sequence[str]) -> None:
        properties = {
            **SINGLE_BROKER,
            "controller.quorum.voters": f"1@{self.controller}",
            "listeners": _listed({**self.addresses, "CONTROLLER": self.controller}),
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT," + ",".join(f"{n}:{n}" for n in self.addresses),
            "log.dirs": str(self.home / "data"),
            **settings,
        }
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        tool = ["kafka.tools.StorageTool", "format", "-t", "tailrace-test-cluster0", "-c", str(self._properties)]
        done = subprocess.run([*self._java, *tool, *flags], capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"Kafka's storage was not formatted:\n{done.stdout}{done.stderr[-3000:]}")


def _listed(addresses: Mapping[str, str]) -> str:
    return ",".join(f"{name}://{address}" for name, address in addresses.items())


def main(port: int) -> None:
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    with Kafka(port) as broker:
        print(f"Kafka listens on {broker.address}", flush=True)
        while broker.process.poll() is None:
            time.sleep(0.5)
        sys.exit(f"Kafka stopped:\n{(broker.home / 'server.log').read_text()[-3000:]}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
