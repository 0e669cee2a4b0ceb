"""A throwaway Prometheus on loopback, and promtool."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from testbed.servers.base import eventually, free_port
from testbed.servers.programs import install


class Prometheus:
    def __init__(self, home: Path, targets: Mapping[str, str], rules: Path) -> None:
        """`targets` has each job's address."""
        self._address = f"127.0.0.1:{free_port()}"
        self._started_at = time.time()
        jobs = [{"job_name": job, "static_configs": [{"targets": [address]}]} for job, address in targets.items()]
        intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = home / "prometheus.yml"
        config.write_text(json.dumps({"global": intervals, "scrape_configs": jobs, "rule_files": [str(rules)]}))
        flags = [f"--config.file={config}", f"--storage.tsdb.path={home}/tsdb", f"--web.listen-address={self._address}"]
        with (home / "prometheus.log").open("ab") as log:
            command = [str(install("prometheus=2.34") / "prometheus"), *flags]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def values(self, query: str) -> list[float]:
        """All that the query has given since the start."""
        found = self.ask("query_range", query=query, start=self._started_at, end=time.time(), step=1)["result"]
        return [float(value) for series in found for _, value in series["values"]]

    def ask(self, endpoint: str, **parameters: object) -> Any:
        url = f"http://{self._address}"
        opener = build_opener(ProxyHandler({}))
        eventually(lambda: opener.open(f"{url}/-/ready", timeout=30).close())
        with opener.open(f"{url}/api/v1/{endpoint}?{urlencode(parameters)}", timeout=60) as answer:
            return json.load(answer)["data"]


def promtool() -> Path:
    """conda-forge has none. Debian's package is only unpacked, as installing it would start a server."""
    if found := shutil.which("promtool"):
        return Path(found)
    kept = install("prometheus=2.34") / "promtool"
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=kept.parent) as folder:
            _unpack_promtool(Path(folder)).rename(kept)
    return kept


def _unpack_promtool(folder: Path) -> Path:
    def succeeds(*command: str) -> bool:
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0

    def fetch() -> Path | None:
        for package in ("prometheus", "promtool"):  # From Debian 13 on, it has a package of its own.
            if succeeds("apt-get", "download", package):
                succeeds("dpkg-deb", "--extract", str(next(folder.glob(f"{package}_*.deb"))), ".")
            if (program := folder / "usr/bin/promtool").exists():
                return program
        return None

    if shutil.which("apt-get"):
        program = fetch() or (os.getuid() == 0 and succeeds("apt-get", "update") and fetch())
        if program:
            return program
    raise FileNotFoundError("promtool is missing: put it on the PATH. Debian has it in prometheus or promtool.")
