"""A real kube-apiserver and etcd on loopback. With no nodes, it validates and admits, and runs nothing."""

import contextlib
import json
import secrets
import ssl

import httpx

from testbed.servers.base import free_port
from testbed.servers.certificates import Authority
from testbed.servers.programs import install
from tests.deploy.processes import Processes


class Cluster:
    def __init__(self, api, kubeconfig):
        self.api = api
        self.kubeconfig = kubeconfig

    def create(self, item, namespace=None, **options):
        """Returns the response. A field that Kubernetes does not know is an error."""
        version = item["apiVersion"]
        kind = item["kind"].lower()
        path = f"/apis/{version}" if "/" in version else f"/api/{version}"
        path += f"/namespaces/{namespace}" if namespace else ""
        path += f"/{kind}es" if kind.endswith("s") else f"/{kind}s"
        return self.api.post(path, json=item, params={"fieldValidation": "Strict", **options})

    def restricted_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        item = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        self.create(item).raise_for_status()
        return name

    def items(self, path, **options):
        return self.api.get(path, params=options).raise_for_status().json()["items"]


@contextlib.contextmanager
def running_cluster(home):
    programs = install("kubernetes-server=1.34", "etcd")
    authority = Authority(home)
    token = secrets.token_hex()
    certificate, key = authority.issue("server")
    store = f"http://127.0.0.1:{free_port()}"
    peer = f"http://127.0.0.1:{free_port()}"
    port = free_port()
    address = f"https://127.0.0.1:{port}"
    (home / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    etcd = {
        "data-dir": home / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    apiserver = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": home,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": home / "tokens.csv",
        "service-account-issuer": address,
        "service-account-key-file": certificate,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.96.0.0/24",
    }
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "clusters": [
            {"name": "test", "cluster": {"server": address, "certificate-authority": str(authority.certificate)}}
        ],
        "users": [{"name": "admin", "user": {"token": token}}],
    }
    (home / "kubeconfig").write_text(json.dumps(kubeconfig))
    trust = ssl.create_default_context(cafile=authority.certificate)
    login = {"Authorization": f"Bearer {token}"}
    with (
        Processes(home) as servers,
        httpx.Client(base_url=address, verify=trust, headers=login, trust_env=False, timeout=120) as api,
    ):
        for name, flags in {"etcd": etcd, "kube-apiserver": apiserver}.items():
            servers.start(name, [programs / name, *(f"--{flag}={value}" for flag, value in flags.items())], env={})
        servers.until(lambda: api.get("/readyz").raise_for_status())
        yield Cluster(api, home / "kubeconfig")
