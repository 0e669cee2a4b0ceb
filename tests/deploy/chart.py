"""The real helm, which is never left to find a cluster by itself."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from testbed.servers.programs import install

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm"


def example(name):
    return yaml.safe_load((CHART / "examples" / f"{name}.yaml").read_text())


def helm(*words, values=(), kubeconfig=None):
    """Later values are laid over earlier ones."""
    with tempfile.TemporaryDirectory() as home:
        command = [install("kubernetes-helm=4") / "helm", *words, "--kubeconfig", kubeconfig or os.devnull]
        for number, layer in enumerate(values):
            file = Path(home, f"{number}.yaml")
            file.write_text(yaml.safe_dump(json.loads(json.dumps(layer))))
            command += ["--values", file]
        return subprocess.run(command, env={"HOME": home}, capture_output=True, text=True, timeout=300)


class Release:
    def __init__(self, *values, name="cdc", chart=CHART):
        done = helm("template", name, chart, "--namespace", "data", values=values)
        assert done.returncode == 0, done.stderr
        self.objects = [document for document in yaml.safe_load_all(done.stdout) if document]
        self._prefix = f"{name}-tailrace-"

    def all(self, kind):
        """By name, without the release's."""
        found = (item for item in self.objects if item["kind"] == kind)
        return {item["metadata"]["name"].removeprefix(self._prefix): item for item in found}

    def pod(self, workload):
        return self.all("Deployment")[workload]["spec"]["template"]

    def config(self, workload):
        return self.all("ConfigMap")[workload]["data"]["tailrace.toml"]
