"""The Dockerfile and docker-compose.yml, as far as they run without an engine."""

import json
import re
import subprocess
from pathlib import PurePosixPath

import pytest
import yaml

from testbed.clients.flight import connect
from testbed.servers.programs import install
from tests.deploy.chart import ROOT
from tests.deploy.image import Image, stages
from tests.deploy.processes import get
from tests.deploy.stack import DAEMONS, Stack, bound_files, compose_services

COMPILED_NOW = "was compiled now"
# What the traffic lacks of the kinds of table and column that have kernels of their own.
RARE_MYSQL = (
    "CREATE TABLE shop.rare (name VARCHAR(9) CHARACTER SET cp1251 PRIMARY KEY, doc JSON, day DATE)",
    "CREATE TABLE shop.keyless (n INT)",
    "INSERT INTO shop.rare VALUES ('да', '[1]', '2026-01-02'), ('нет', NULL, NULL)",
)
RARE_MYSQL_WRITES = (
    "SET binlog_transaction_compression = ON",
    "INSERT INTO shop.keyless VALUES (1), (1), (2)",
    "DELETE FROM shop.keyless WHERE n = 2",
    "SET binlog_row_image = MINIMAL",
    "UPDATE shop.rare SET day = '2026-03-04'",
)
RARE_POSTGRES = (
    "SET ROLE billing",
    "CREATE TABLE rare (id int PRIMARY KEY, blob bytea, numbers int[], flags bool[], day date)",
    "INSERT INTO rare VALUES (1, 'abc', '{1,2}', '{t,f}', '2026-01-02')",
)
RARE_POSTGRES_WRITES = (
    "INSERT INTO rare VALUES (2, 'de', '{3}', '{t}', '2026-03-04')",
    "DELETE FROM rare WHERE id = 1",
)


@pytest.fixture(scope="module")
def services():
    return compose_services()


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    image = Image(tmp_path_factory.mktemp("image"))
    yield image
    image.remove()


def test_images_are_pinned_ports_are_local_and_files_exist(services):
    images = [service["image"] for service in services.values() if "image" in service]
    for name in images + [stage[0][1].split()[0] for stage in stages()]:
        assert re.fullmatch(r"(\w+/)?\w+:(v?\d+\.\d+|RELEASE\.)[\w.-]*", name)
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all(path.is_file() for service in services.values() for path in bound_files(service).values())


def test_grafana_finds_the_dashboard_and_prometheus(services):
    files = bound_files(services["grafana"])
    provisioned = {
        PurePosixPath(target).parent.name: path for target, path in files.items() if "provisioning" in target
    }
    (provider,) = yaml.safe_load(provisioned["dashboards"].read_text())["providers"]
    (source,) = yaml.safe_load(provisioned["datasources"].read_text())["datasources"]
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert (files[home], str(PurePosixPath(home).parent)) == (
        ROOT / "monitoring/dashboard.json",
        provider["options"]["path"],
    )
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    variables = json.loads(files[home].read_text())["templating"]["list"]
    assert [variable["query"] for variable in variables if variable["type"] == "datasource"] == [source["type"]]


@pytest.mark.slow
@pytest.mark.long
def test_every_kernel_is_in_the_image(image):
    assert not image.user.startswith(("0", "root"))
    declared = {
        (path.with_suffix(""), name)
        for path in image.packages.glob("[tcsp]*/**/*.py")
        for name in re.findall(r"^@(?:lean_)?kernel\ndef (\w+)", path.read_text(), re.M)
    }
    indexes = ((path, *re.split(r"[.-]", path.name)[:2]) for path in image.packages.rglob("*.nbi"))
    compiled = {(path.parents[1] / module, name) for path, module, name in indexes}
    assert declared
    assert declared - compiled == set(), "declare their types with `called_with`"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "compiles"), [({}, False), ({"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ","}, True)]
)
@pytest.mark.long
def test_a_kernel_that_the_image_lacks_still_works_and_says_so(image, change, compiles):
    program = (
        "import numpy; from tailrace_sinks.mirror.merge.net_changes import _ids_of; print(_ids_of(numpy.ones(2, bool)))"
    )
    command = [*image.unprivileged, "python", "-c", program]
    done = subprocess.run(command, env=image.environment | change, cwd="/", capture_output=True, text=True)
    assert (done.stdout, COMPILED_NOW in done.stderr) == ("[0 1]\n", compiles), done.stderr


@pytest.mark.slow
@pytest.mark.long
def test_the_stack_runs_and_compiles_nothing(image, tmp_path):
    with Stack(tmp_path, image) as stack:
        stack.start_servers()
        shop, billing = (
            server.database_class(server, name) for server, name in [(stack.mysql, "shop"), (stack.postgres, "billing")]
        )
        shop.execute(*RARE_MYSQL)
        billing.execute(*RARE_POSTGRES)
        for name in [*DAEMONS, "traffic"]:
            stack.start_own(name)
        stack.start_prometheus(install("prometheus=2.34") / "prometheus")

        for name in DAEMONS:
            stack.until(lambda name=name: get(f"http://{stack.addresses[name]}/readyz"))
            stack.execute(name, *stack.services[name]["healthcheck"]["test"][1:])

        def prometheus(path, **query):
            return get(f"http://{stack.addresses['prometheus']}/api/v1/{path}", params=query).json()["data"]

        def holds(query):
            assert prometheus("query", query=query)["result"]

        stack.until(lambda: holds('sum(up{job="tailrace"}) == 3'))
        stack.until(lambda: holds('sum(tailrace_table_state{state="streaming"}) >= 5'))
        alerts = yaml.safe_load((ROOT / "monitoring/alerts.yml").read_text())["groups"]
        assert {group["name"] for group in prometheus("rules")["groups"]} == {group["name"] for group in alerts}

        shop.execute(*RARE_MYSQL_WRITES)
        billing.execute(*RARE_POSTGRES_WRITES)
        stack.until(lambda: billing.execute("SELECT 1 FROM invoices WHERE is_paid")[0])
        stack.stop("traffic", "prometheus")
        # It waits for the daemons, also for the sink.
        for command in ("sync", "verify", "check"):
            assert COMPILED_NOW not in stack.execute("capture", "tailrace", command).stderr
        counts = "SELECT (SELECT count(*) FROM shop.orders), (SELECT count(*) FROM billing.invoices WHERE is_paid)"
        found = stack.execute("console", "tailrace", "sql", "--format", "csv", counts).stdout.split()[-1]
        (orders,) = shop.execute("SELECT count(*) FROM orders")[0]
        (paid,) = billing.execute("SELECT count(*) FROM invoices WHERE is_paid")[0]
        assert found == f"{orders},{paid}"
        stack.execute("console", "tailrace", "sql", "CREATE USER ops PASSWORD 'a long phrase' ADMIN")
        with connect(f"grpc://{stack.addresses['flight']}", "ops", "a long phrase") as analyst:
            assert analyst.execute(counts).fetchall() == [(int(orders), paid)]

        stack.stop(*DAEMONS)
        for name in DAEMONS:
            assert COMPILED_NOW not in stack.log(name), stack.log(name)
