"""The services of docker-compose.yml as local processes. conda-forge's programs stand in for the servers' images."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from testbed.servers.base import free_port
from testbed.servers.kafka import Kafka
from testbed.servers.mysql import MySQL
from testbed.servers.postgres import Postgres
from testbed.servers.programs import install
from tests.deploy.chart import ROOT
from tests.deploy.processes import Processes, get, mapped

DAEMONS = {"capture": 9464, "process": 9464, "publish": 9464, "console": 8080}


def compose_services():
    """As Compose understands the file. `config` asks no engine."""
    with tempfile.TemporaryDirectory() as home:
        command = [install("docker-compose=5") / "docker-compose", "config", "--format", "json"]
        done = subprocess.run(command, cwd=ROOT, env={"HOME": home}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def bound_files(service):
    return {mount["target"]: Path(mount["source"]) for mount in service.get("volumes", []) if mount["type"] == "bind"}


class BareMySQL(MySQL):
    """With no setting but the given ones."""

    def launch(self, **options):
        network = [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self.home}/sock", "--mysqlx=OFF"]
        return subprocess.Popen(self._command(*network, *self.flags), **options)


class Stack(Processes):
    def __init__(self, folder, image):
        super().__init__(folder)
        self.services = compose_services()
        self._image = image
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in [*DAEMONS, "s3", "prometheus", "flight"]}
        self._places = {f"{name}:{port}": self.addresses[name] for name, port in (DAEMONS | {"s3": 9000}).items()}

    def start_servers(self):
        self._start_s3(self.services["s3"])
        self._start_mysql(self.services["mysql"])
        self._start_postgres(self.services["postgres"])
        self._start_kafka(self.services["kafka"])
        self.until(lambda: get(f"http://{self.addresses['s3']}/minio/health/cluster"))

    def start_own(self, name):
        """A service of the project's image."""
        service = self.services[name]
        command, options = self._in_container(
            name, (service["entrypoint"] or self._image.entrypoint) + (service["command"] or [])
        )
        self.start(name, command, **options)

    def execute(self, name, *words):
        command, options = self._in_container(name, words)
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def start_prometheus(self, program):
        files = bound_files(self.services["prometheus"])
        for target, source in files.items():
            (self.folder / Path(target).name).write_text(mapped(source.read_text(), self._places))
        flags = ["--config.file=prometheus.yml", f"--web.listen-address={self.addresses['prometheus']}"]
        self.start("prometheus", [program, *flags], cwd=self.folder)

    def _in_container(self, name, words):
        service = self.services[name]
        home = self.folder / name
        places = self._places | {self._image.workdir: home / "etc"}
        # For a daemon's own port; the port of the other kind is in the shared config, and nothing binds it.
        places |= {f"{host}:{DAEMONS.get(name)}": self.addresses.get(name) for host in ("0.0.0.0", "127.0.0.1")}
        places["0.0.0.0:32010"] = self.addresses["flight"]
        places.setdefault("0.0.0.0:9464", "127.0.0.1:9464")
        if not home.exists():
            for folder in ("etc", "tmp"):
                (home / folder).mkdir(parents=True)
            for target, source in bound_files(service).items():
                Path(mapped(target, places)).write_text(mapped(source.read_text(), places))
            (home / "etc").chmod(0o555)
            self.callback((home / "etc").chmod, 0o755)
        environment = {
            key: home / "tmp" if value == "/tmp" else value for key, value in self._image.environment.items()
        }
        environment |= {key: mapped(value, places) for key, value in service["environment"].items()}
        command = [*self._image.unprivileged, *(mapped(word, places) for word in words)]
        return command, {"env": environment, "cwd": home / "etc"}

    def _start_s3(self, service):
        places = {"/data": self.folder / "s3", "0.0.0.0:9000": self.addresses["s3"]}
        environment = {"PATH": f"{install('minio-server')}{os.pathsep}{os.defpath}", "HOME": self.folder}
        command = [mapped(word, places) for word in service["entrypoint"]]
        self.start("s3", command, env=environment | service["environment"])

    def _start_mysql(self, service):
        self.mysql = self.enter_context(BareMySQL("8.4", *service["command"], gtids=False))
        (script,) = bound_files(service).values()
        self.mysql.execute(*filter(str.strip, script.read_text().split(";")))
        self._places["mysql:3306"] = f"127.0.0.1:{self.mysql.port}"

    def _start_postgres(self, service):
        self.postgres = self.enter_context(Postgres("16", "--wal-level=replica", *service["command"]))
        (script,) = bound_files(service).values()
        psql = [self.postgres.bin / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", self.postgres.url("postgres")]
        subprocess.run([*psql, f"--file={script}"], check=True)
        self._places["postgres:5432"] = f"127.0.0.1:{self.postgres.port}"

    def _start_kafka(self, service):
        port = free_port()
        places = dict.fromkeys(["0.0.0.0:9092", "kafka:9092"], f"127.0.0.1:{port}")
        places |= {"127.0.0.1:9093": f"127.0.0.1:{free_port()}", "/var/lib/kafka/data": self.folder / "kafka"}
        settings = {
            key.removeprefix("KAFKA_").lower().replace("_", "."): mapped(value, places)
            for key, value in service["environment"].items()
            if key.startswith("KAFKA_")
        }
        self.kafka = self.enter_context(Kafka(port, settings))
        self._places["kafka:9092"] = self.kafka.address
