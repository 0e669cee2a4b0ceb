"""The rendered pods, as local processes against real servers."""

import os
import secrets
import subprocess

import httpx
import pytest
import yaml

from testbed.clients.flight import connect
from testbed.compare import assert_equals_source
from testbed.orders import Orders
from testbed.product import COMMAND, Product
from testbed.servers.base import free_port
from tests.deploy.chart import CHART, Release
from tests.deploy.processes import Processes, get, mapped

PASSWORD = "p@ss:/?#%41 w"


class Pods(Processes):
    """Does a kubelet's part. `secrets` has the Secrets' values by name and key."""

    def __init__(self, folder, release, secrets):
        super().__init__(folder)
        self._release = release
        self._secrets = secrets
        self.probes = []
        self.addresses = {}
        self.flight = f"127.0.0.1:{free_port()}"
        self._settings = {}

    def start_all(self):
        """At once, so that they race to make the warehouse and the catalog."""
        for workload, deployment in self._release.all("Deployment").items():
            pod = self._release.pod(workload)["spec"]
            for replica in range(deployment["spec"]["replicas"]):
                for container in pod["containers"]:
                    self._start(f"{workload}.{replica}.{container['name']}", pod, container)

    def execute(self, name, *words):
        done = subprocess.run([COMMAND, *words], capture_output=True, text=True, **self._settings[name])
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _start(self, name, pod, container):
        port = container["ports"][0]
        local = f"127.0.0.1:{free_port()}"
        places = {f"0.0.0.0:{port['containerPort']}": local, "0.0.0.0:32010": self.flight}
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            is_claim = "persistentVolumeClaim" in volumes[mount["name"]]
            places[mount["mountPath"]] = self.folder / ("claim" if is_claim else f"{name}/{mount['name']}")
            places[mount["mountPath"]].mkdir(parents=True, exist_ok=True)
        for mount in container["volumeMounts"]:
            for file, text in self._projected(volumes[mount["name"]]):
                (places[mount["mountPath"]] / file).write_text(mapped(text, places))
        environment = {"PATH": os.defpath, "HOME": places["/tmp"], "TMPDIR": places["/tmp"]}
        for variable in container["env"]:
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            environment[variable["name"]] = (
                self._secrets[secret["name"], secret["key"]] if secret else mapped(variable["value"], places)
            )
        self._settings[name] = {"env": environment, "cwd": places[container["workingDir"]]}
        self.start(name, [COMMAND, *(mapped(word, places) for word in container["args"])], **self._settings[name])
        self.addresses[name] = f"http://{local}"
        for probe in (container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")):
            assert probe["port"] == port["name"]
            self.probes.append(self.addresses[name] + probe["path"])

    def _projected(self, volume):
        config_maps = {item["metadata"]["name"]: item["data"] for item in self._release.all("ConfigMap").values()}
        for source in volume.get("projected", {}).get("sources", []):
            if secret := source.get("secret"):
                yield from ((item["path"], self._secrets[secret["name"], item["key"]]) for item in secret["items"])
            else:
                yield from config_maps[source["configMap"]["name"]].items()


def example_at(name, places):
    return Release(yaml.safe_load(mapped((CHART / "examples" / f"{name}.yaml").read_text(), places)))


def login(database, user, host, name):
    """Makes a user with an awkward password, and returns what the example's URL becomes."""
    if database.kind == "mysql":
        database.execute(
            f"CREATE USER {database.name} IDENTIFIED BY '{PASSWORD}'",
            f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {database.name}",
            f"GRANT SELECT ON {database.name}.* TO {database.name}",
        )
    else:
        database.execute(f"CREATE ROLE {database.name} LOGIN SUPERUSER PASSWORD '{PASSWORD}'")
    return {user: f"{database.name}:${{{user.partition('{')[2]}", f"{host}/{name}": database.url.partition("@")[2]}


def ask_console(pods, console, text):
    address = f"{pods.addresses[console]}/api/v1/sql"
    answer = httpx.post(address, json={"sql": text}, auth=("ops", "a long phrase"), trust_env=False, timeout=120)
    return answer.raise_for_status().json()["rows"]


def assert_works(pods, console, sources):
    """The probes pass, changes arrive, and the console's API shows them to an admin."""
    pods.until(lambda: [get(probe) for probe in pods.probes])
    pods.execute(console, "sql", "CREATE USER ops PASSWORD 'a long phrase' ADMIN")
    for database, orders in sources.values():
        orders.write(20)
        database.execute("INSERT INTO orders (id, customer) VALUES (-1, 7)")

    def has_the_last_change(name):
        assert ask_console(pods, console, f"SELECT customer FROM {name}.orders WHERE id = -1") == [[7]]

    for name in sources:
        pods.until(lambda name=name: has_the_last_change(name))
    assert pods.execute(console, "status").count("streaming") > len(sources)


@pytest.mark.long
def test_the_roles(servers, broker, bucket, tmp_path):
    mysql = servers("mysql")
    postgres = servers("postgres")
    with mysql.database() as shop, postgres.database() as billing, postgres.database() as catalog:
        sources = {"shop": (shop, Orders(shop, rows=100)), "billing": (billing, Orders(billing, rows=100))}
        places = {
            **login(shop, "cdc:${SHOP", "shop-db:3306", "shop"),
            **login(billing, "cdc:${BILLING", "billing-db:5432", "billing"),
            **login(catalog, "tailrace:${CATALOG", "catalog-db:5432", "tailrace"),
            "s3://lake": bucket.url,
            "http://s3:9000": bucket.endpoint,
            "kafka:9092": f"{broker.address}\n    topic_prefix: {bucket.name}",
            "type: kafka": f"type: kafka\n      topic: {bucket.name}",
        }
        certificate, key = postgres.authority.issue("flight")
        values = {
            ("tailrace-master-key", "master-key"): secrets.token_hex(32),
            ("flight-tls", "tls.crt"): certificate.read_text(),
            ("flight-tls", "tls.key"): key.read_text(),
            **{(name, "password"): PASSWORD for name in ("shop-db", "billing-db", "catalog-db")},
            ("shop-db", "ca.crt"): mysql.authority.certificate.read_text(),
            ("billing-db", "ca.crt"): postgres.authority.certificate.read_text(),
            ("lake", "access-key"): bucket.access_key,
            ("lake", "secret-key"): bucket.secret_key,
        }
        with Pods(tmp_path, example_at("roles", places), values) as pods:
            pods.start_all()
            assert len(pods.running) == 6
            assert_works(pods, "console.0.console", sources)
            trust = {"adbc.flight.sql.client_option.tls_root_certs": postgres.authority.certificate.read_text()}
            with connect(f"grpc+tls://{pods.flight}", "ops", "a long phrase", **trust) as analyst:
                assert analyst.execute("SELECT customer FROM shop.orders WHERE id = -1").fetchall() == [(7,)]
            pods.stop()
    assert not list(tmp_path.rglob("*.key"))


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_one_pod_on_a_volume(database, tmp_path, monkeypatch):
    orders = Orders(database, rows=100)
    key = secrets.token_hex(32)
    release = example_at("single", login(database, "cdc:${BILLING", "billing-db:5432", "billing"))
    values = {("tailrace-master-key", "master-key"): key, ("billing-db", "password"): PASSWORD}
    with Pods(tmp_path, release, values) as pods:
        pods.start_all()
        assert_works(pods, "single.0.console", {"billing": (database, orders)})
        pods.until(lambda: next((tmp_path / "claim/events/billing").rglob("*.jsonl")))
        pods.stop()
    assert list((tmp_path / "single.0.single/cache").rglob("*.keys"))

    # The volume and the Secret are all that it takes.
    monkeypatch.setenv("TAILRACE_MASTER_KEY", key)
    assert_equals_source(Product(tmp_path / "claim").sql("FROM billing.orders"), database, "orders")
