"""The chart against a real API server that enforces restricted pod security."""

import copy

import pytest

from testbed.servers.base import eventually
from tests.deploy.chart import CHART, Release, example, helm
from tests.deploy.cluster import running_cluster

pytestmark = pytest.mark.slow

SCHEDULING = {
    "image": {"digest": "sha256:" + "0" * 64, "pullSecrets": ["registry"]},
    "newMasterKey": {"name": "next-key"},
    "env": [{"name": "TAILRACE_SQL_MEMORY", "value": "1GB"}],
    "serviceAccount": {"annotations": {"example.com/role": "lake"}},
    "pod": {
        "labels": {"team": "data"},
        "podAnnotations": {"example.com/note": "a: b"},
        "nodeSelector": {"pool": "data"},
        "tolerations": [{"key": "data", "operator": "Exists"}],
        "runAsUser": None,
        "fsGroup": 1000680000,
    },
}
AWKWARD_NAMES = {"config": {"sources": {name: {"url": "mysql://db/a"} for name in ("a_b", "a-b", "订单", "X" * 63)}}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        # Stand-ins for the Prometheus Operator's, which take any spec.
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for kind in ("ServiceMonitor", "PrometheusRule"):
            plural = f"{kind.lower()}s"
            definition = {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.monitoring.coreos.com"},
                "spec": {
                    "group": "monitoring.coreos.com",
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
                },
            }
            cluster.create(definition).raise_for_status()
            eventually(lambda plural=plural: cluster.items(f"/apis/monitoring.coreos.com/v1/{plural}") == [])
        yield cluster


def as_pod(name, template):
    """A Deployment that breaks the standard only earns a warning; its pods are what is refused."""
    return {"apiVersion": "v1", "kind": "Pod", **template, "metadata": {**template["metadata"], "name": name}}


def submit(cluster, release, namespace):
    pods = [as_pod(name, release.pod(name)) for name in release.all("Deployment")]
    for item in release.objects + pods:
        answer = cluster.create(item | {"metadata": item["metadata"] | {"namespace": namespace}}, namespace)
        assert (answer.status_code, answer.headers.get("warning")) == (201, None), answer.text


def selected(cluster, namespace, labels):
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    pods = cluster.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)
    return {pod["metadata"]["name"] for pod in pods}


def test_the_roles_are_admitted_and_each_selector_finds_its_pods(cluster):
    release = Release(example("roles"), {"publish": {"replicas": 2}})
    namespace = cluster.restricted_namespace("roles")
    submit(cluster, release, namespace)
    for name, item in [*release.all("Deployment").items(), *release.all("PodDisruptionBudget").items()]:
        assert selected(cluster, namespace, item["spec"]["selector"]["matchLabels"]) == {name}
    services = release.all("Service")
    assert {name: selected(cluster, namespace, item["spec"]["selector"]) for name, item in services.items()} == {
        "console": {"console"},
        "flight": {"console"},
        "metrics": {"capture-shop", "capture-billing", "process", "publish"},
    }
    (monitor,) = release.all("ServiceMonitor").values()
    wanted = monitor["spec"]["selector"]["matchLabels"].items()
    assert [name for name, item in services.items() if wanted <= item["metadata"]["labels"].items()] == ["metrics"]


@pytest.mark.parametrize(
    ("case", "values", "name"),
    [
        ("single", [example("single")], "cdc"),
        ("maintenance", [example("single"), {"maintenance": True}], "cdc"),
        ("scheduling", [example("roles"), SCHEDULING], "1.cdc"),
        ("names", [example("roles"), AWKWARD_NAMES], "a" * 53),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_other_shapes_are_admitted(cluster, case, values, name):
    submit(cluster, Release(*values, name=name), cluster.restricted_namespace(case))


def test_the_server_refuses_a_lax_pod_and_an_unknown_field(cluster):
    namespace = cluster.restricted_namespace("lax")
    release = Release(example("single"))
    submit(cluster, release, namespace)
    lax, misspelt = (as_pod("other", copy.deepcopy(release.pod("single"))) for _ in range(2))
    del lax["spec"]["containers"][0]["securityContext"]["capabilities"]
    misspelt["spec"]["containers"][0]["livenesProbe"] = {}
    assert "violates PodSecurity" in cluster.create(lax, namespace).text
    assert "unknown field" in cluster.create(misspelt, namespace).text


def test_a_release_is_installed_stopped_and_removed_but_its_volume_stays(cluster):
    namespace = cluster.restricted_namespace("lifetime")

    def run(*words, values=()):
        done = helm(*words, "--namespace", namespace, values=values, kubeconfig=cluster.kubeconfig)
        assert done.returncode == 0, done.stderr
        deployments = cluster.items(f"/apis/apps/v1/namespaces/{namespace}/deployments")
        return done.stdout, [item["metadata"]["name"] for item in deployments]

    for layer in ({}, {"maintenance": True}):
        notes, (deployment,) = run("upgrade", "--install", "cdc", CHART, values=[example("single"), layer])
        assert deployment == f"cdc-tailrace-{'maintenance' if layer else 'single'}"
        assert f"deploy/{deployment} " in notes
    assert run("uninstall", "cdc")[1] == []
    (claim,) = cluster.items(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims")
    assert "deletionTimestamp" not in claim["metadata"]
