"""What the chart renders, and what it refuses."""

import json
import tomllib

import pytest
import yaml

from tailrace.config.file import parse_config
from tests.deploy.chart import CHART, ROOT, Release, example, helm

ROLES = example("roles")
SINGLE = example("single")
FILE_SINK = {"sinks": {"out": {"type": "file", "tables": ["*"], "path": "/var/lib/tailrace/out"}}}
LOGINS = {
    "config": {
        "kafka": {
            "tls": {"ca_file": "kafka-ca.pem"},
            "sasl": {"mechanism": "PLAIN", "username": "${KAFKA_USER}", "password": "${KAFKA_PASSWORD}"},
        },
        "sinks": {"hook": {"type": "webhook", "tables": ["${TABLES}"], "url": "${HOOK}", "headers": {"X": "${TOKEN}"}}},
        "upkeep": {"retention": "30d", "tables": {"shop.*": {"retention": "90d"}}, "log_retention": "${LOG}"},
    },
    "secrets": {
        name: {"name": "other", "key": name}
        for name in ("KAFKA_USER", "KAFKA_PASSWORD", "HOOK", "TOKEN", "TABLES", "LOG")
    },
    "files": {"kafka-ca.pem": {"name": "other", "key": "ca.crt"}},
}


def config(**sections):
    return {"config": sections}


def webhook(**keys):
    return config(sinks={"hook": {"type": "webhook", "tables": ["*"], "url": "https://example.com", **keys}})


@pytest.mark.parametrize("values", [[], [ROLES], [SINGLE]], ids=["defaults", "roles", "single"])
def test_lint(values):
    done = helm("lint", "--strict", CHART, values=values)
    assert done.returncode == 0, done.stdout + done.stderr


REFUSALS = [
    ([], "masterKey.name must name an existing Secret"),
    ([], "no source and no sink"),
    ([], "config.warehouse.path is required"),
    ([ROLES, config(warehouse={"key_file": "/tmp/key"})], "key_file is not used in a pod"),
    ([ROLES, config(warehouse={"catalog": ""})], "S3 needs config.warehouse.catalog"),
    ([SINGLE, {"mode": "roles"}], "Several pods cannot share a local warehouse"),
    ([SINGLE, {"mode": "roles"}], "The roles need Kafka"),
    ([ROLES, config(kafka={"transport": False})], "The roles need Kafka"),
    ([SINGLE, {"persistence": {"enabled": False}}], "A local warehouse would be lost"),
    ([SINGLE, config(warehouse={"path": "/var/lib/tailrace/../w"})], "A local warehouse would be lost"),
    ([SINGLE, {"process": {"replicas": 2}}], "single is one pod"),
    ([ROLES, config(**FILE_SINK)], "The files of sink out would be lost"),
    ([SINGLE, config(sinks={"archive": {"path": "/tmp/out"}})], "The files of sink archive would be lost"),
    ([ROLES, config(**FILE_SINK), {"persistence": {"enabled": True}, "publish": {"replicas": 2}}], "ReadWriteMany"),
    ([ROLES, config(sources={"shop": {"url": "mysql://a:hunter2@db/a"}})], "sources.shop.url holds a password"),
    ([ROLES, config(warehouse={"catalog": "postgresql://db/a?password=hunter2"})], "catalog holds a password"),
    ([ROLES, config(warehouse={"s3": {"secret_key": "hunter2"}})], "secret_key holds a password"),
    ([ROLES, config(kafka={"sasl": {"password": "hunter2"}})], "kafka.sasl.password holds a password"),
    ([ROLES, config(warehouse={"azure": {"sas_token": "hunter2"}})], "warehouse.azure.sas_token holds a password"),
    ([ROLES, config(kafka={"sasl": {"client_secret": "hunter2"}})], "kafka.sasl.client_secret holds a password"),
    ([ROLES, webhook(secret="hunter2")], "hook.secret holds a password"),
    ([ROLES, webhook(token="hunter2")], "hook.token holds a password"),
    ([ROLES, config(sources={"shop": {"signing_key": "hunter2"}})], "shop.signing_key holds a password"),
    ([ROLES, webhook(headers={"Authorization": "Bearer hunter2"})], "Authorization holds a password"),
    ([ROLES, webhook(secret="${SIGNING}")], "${SIGNING}, which is in neither secrets nor env"),
    ([ROLES, {"secrets": {"SPARE": {"name": "a", "key": "b"}}}], "secrets.SPARE would reach no pod"),
    ([ROLES, {"files": {"ca.pem": {"name": "a", "key": "b"}}}], "files.ca.pem would reach no pod"),
    ([ROLES, {"env": [{"name": "TAILRACE_MASTER_KEY", "value": "hunter2"}]}], "env must not set TAILRACE_MASTER_KEY"),
    ([ROLES, {"console": {"enabled": False}}], "console.ingress needs console.enabled"),
    ([ROLES, {"cache": {"persistent": True}, "process": {"replicas": 2}}], "cache.accessMode: ReadWriteMany"),
    # By the schema.
    ([ROLES, {"proces": {"replicas": 2}}], "'proces' not allowed"),
    ([ROLES, {"capture": {"replicas": 2}}], "'replicas' not allowed"),
    ([ROLES, {"process": {"replicas": 0}}], "/process/replicas"),
    ([SINGLE, config(flight={})], "config.flight would take passwords in clear"),
    (
        [SINGLE, config(flight={"allow_plaintext": True}), {"console": {"enabled": False}}],
        "config.flight needs console",
    ),
    ([ROLES, {"mode": "both"}], "/mode"),
    ([ROLES, {"image": {"tag": "latest"}}], "/image/tag"),
    ([ROLES, {"pod": {"terminationGracePeriodSeconds": 10}}], "terminationGracePeriodSeconds"),
    ([ROLES, {"pod": {"runAsUser": 0}}], "runAsUser"),
    ([ROLES, {"secrets": {"SHOP_PASSWORD": {"name": ""}}}], "/secrets/SHOP_PASSWORD"),
    ([ROLES, {"files": {"../ca.pem": {"name": "a", "key": "b"}}}], "../ca.pem"),
    ([ROLES, config(monitoring={"listen": "127.0.0.1:1"})], "'monitoring' not allowed"),
    ([ROLES, config(sources={"a.b": {"url": "mysql://db/a"}})], "a.b"),
    ([ROLES, config(sources={"other": {"tables": ["*"]}})], "/config/sources/other"),
]


@pytest.mark.parametrize(("values", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_refusals(values, words):
    done = helm("template", "cdc", CHART, values=values)
    assert done.returncode == 1
    assert words in done.stderr
    assert "hunter2" not in done.stderr


def test_values_stay_values_in_the_config():
    texts = ['"]\n[sinks.x]\ntype = "file', "back\\slash\\", "{{ .Values }}", "\x7f\x01\t\r\u2028 '''", "订单 🚚 <&> #"]
    options = {
        "url": "mysql://db/a",
        "tables": texts,
        "snapshot_chunk_rows": 20_000_000,
        "deletion_vectors": False,
        "table": {text: {"exclude_columns": []} for text in texts},
    }
    found = tomllib.loads(Release(SINGLE, config(sources={"订单": options})).config("single"))
    assert json.dumps(found["sources"]["订单"], sort_keys=True) == json.dumps(options, sort_keys=True)
    assert list(found["sinks"]) == ["archive"]


def test_each_pod_has_only_its_own_secrets_and_can_read_its_config(monkeypatch, tmp_path):
    release = Release(ROLES, LOGINS)
    found = {}
    for name in release.all("Deployment"):
        pod = release.pod(name)["spec"]
        (container,) = pod["containers"]
        variables = {item["name"] for item in container["env"] if "valueFrom" in item}
        sources = pod["volumes"][0]["projected"]["sources"]
        found[name] = variables | {source["secret"]["items"][0]["path"] for source in sources if "secret" in source}
        with monkeypatch.context() as patch:
            for variable in variables:
                patch.setenv(variable, "https://a.b")
            patch.setenv("CATALOG_PASSWORD", "p@ss/word")
            patch.setenv("LOG", "60d")
            sections = parse_config(release.config(name), tmp_path / "tailrace.toml")
        is_capture = name.startswith("capture-")
        assert set(sections.sources) == ({name.removeprefix("capture-")} if is_capture else {"shop", "billing"})
        # A vacuum can be run in any pod.
        assert set(sections.sinks) == {"audit", "hook"}
        assert (sections.upkeep.retention, list(sections.upkeep.tables)) == (30 * 86400, ["shop.*"])
        assert sections.console.url == ("https://tailrace.example.com" if name == "console" else None)
        assert (sections.flight and sections.flight.listen) == ("0.0.0.0:32010" if name == "console" else None)
    warehouse = {"TAILRACE_MASTER_KEY", "CATALOG_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY", "TABLES", "LOG"}
    kafka = warehouse | {"KAFKA_USER", "KAFKA_PASSWORD", "kafka-ca.pem"}
    assert found == {
        "capture-shop": kafka | {"SHOP_PASSWORD", "shop-ca.pem"},
        "capture-billing": kafka | {"BILLING_PASSWORD", "billing-ca.pem"},
        "process": kafka,
        "publish": kafka | {"HOOK", "TOKEN"},
        "console": warehouse | {"flight.pem", "flight-key.pem"},
    }


def test_flight_sql_has_a_service_of_its_own_only_if_it_is_configured():
    assert "flight" not in Release(SINGLE).all("Service")
    outside = {"console": {"flightService": {"type": "LoadBalancer"}}}
    release = Release(SINGLE, config(flight={"allow_plaintext": True}), outside)
    service = release.all("Service")["flight"]["spec"]
    ports = [port for container in release.pod("single")["spec"]["containers"] for port in container["ports"]]
    assert {"name": service["ports"][0]["targetPort"], "containerPort": 32010} in ports
    assert (service["type"], release.all("Service")["console"]["spec"].get("type")) == ("LoadBalancer", None)


def test_the_secret_of_a_new_type_of_sink_reaches_only_the_publisher():
    sink = {"type": "new", "tables": ["*"], "api_token": "${TOKEN}", "key_column": "${COLUMN}"}
    secrets = {name: {"name": "other", "key": name} for name in ("TOKEN", "COLUMN")}
    release = Release(ROLES, config(sinks={"new": sink}), {"secrets": secrets})
    for name in release.all("Deployment"):
        variables = {item["name"] for item in release.pod(name)["spec"]["containers"][0]["env"]}
        assert variables & secrets.keys() == ({"TOKEN", "COLUMN"} if name == "publish" else {"COLUMN"})


def test_a_change_to_one_source_restarts_no_other_capture():
    before = Release(ROLES)
    after = Release(ROLES, config(sources={"shop": {"exclude": ["tmp_*"]}}))
    restarted = {name for name in before.all("Deployment") if before.pod(name) != after.pod(name)}
    assert restarted == {"capture-shop", "process", "publish", "console"}
    assert {item["spec"]["strategy"]["type"] for item in after.all("Deployment").values()} == {"Recreate"}


def test_the_pods_that_write_tables_have_a_cache_which_may_outlive_them():
    def caches(release):
        volumes = {name: release.pod(name)["spec"]["volumes"] for name in release.all("Deployment")}
        return {name: volume for name, own in volumes.items() for volume in own if volume["name"] == "cache"}

    assert caches(Release(ROLES)) == {"process": {"name": "cache", "emptyDir": {"sizeLimit": "40Gi"}}}
    release = Release(SINGLE, {"cache": {"persistent": True, "size": "50Gi"}})
    claim = release.all("PersistentVolumeClaim")["cache"]
    assert caches(release)["single"]["persistentVolumeClaim"] == {"claimName": claim["metadata"]["name"]}
    assert claim["spec"]["resources"] == {"requests": {"storage": "50Gi"}}


def test_only_roles_with_a_spare_pod_have_a_budget():
    budgets = Release(ROLES).all("PodDisruptionBudget")
    assert {name: item["spec"]["maxUnavailable"] for name, item in budgets.items()} == {"process": 1}


def test_maintenance_leaves_one_pod_with_every_secret():
    release = Release(ROLES, {"maintenance": True})
    assert list(release.all("Deployment")) == ["maintenance"]
    assert set(ROLES["secrets"]) < {item["name"] for item in release.pod("maintenance")["spec"]["containers"][0]["env"]}


def test_the_packaged_chart_has_the_projects_version_alerts_and_dashboard(tmp_path):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert helm("package", CHART, "--destination", tmp_path).returncode == 0
    release = Release(ROLES, chart=tmp_path / f"tailrace-{version}.tgz")
    assert release.pod("process")["spec"]["containers"][0]["image"] == f"tailrace:{version}"
    (rule,) = release.all("PrometheusRule").values()
    assert rule["spec"] == yaml.safe_load((ROOT / "monitoring/alerts.yml").read_text())
    dashboard = release.all("ConfigMap")["dashboard"]["data"]["tailrace.json"]
    assert dashboard == (ROOT / "monitoring/dashboard.json").read_text()
