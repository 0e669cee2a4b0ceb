"""Azurite, which is Azure's own emulator of Blob Storage."""

import base64
import hmac
import os
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from email.utils import formatdate
from pathlib import Path
from typing import Self

import httpx

from testbed.servers.base import eventually, free_port
from testbed.servers.programs import install_from_npm

ACCOUNT = "testbed"
ACCESS_KEY = base64.b64encode(b"testbed-secret-1234").decode()


@dataclass(frozen=True)
class Container:
    url: str
    settings: str
    """Its section of `[warehouse]`, as one line of TOML."""


class Azurite:
    def __init__(self) -> None:
        node, modules = install_from_npm("azurite@3.35.0")
        port = free_port()
        self.endpoint = f"http://127.0.0.1:{port}/{ACCOUNT}"
        self._home = tempfile.TemporaryDirectory(prefix="tailrace-azurite-")
        flags = ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence", "--disableTelemetry"]
        command = [str(node), f"{modules}/azurite/dist/src/blob/main.js", *flags, "--silent", "--skipApiVersionCheck"]
        environment = {"PATH": os.defpath, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCESS_KEY}"}
        log = Path(self._home.name, "server.log")
        with log.open("wb") as stream:
            self.process = subprocess.Popen(command, cwd=self._home.name, env=environment, stdout=stream, stderr=stream)
        try:
            eventually(self.bucket, seconds=120)
        except BaseException as error:
            error.add_note(log.read_text()[-2000:])
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self._home.cleanup()

    def bucket(self) -> Container:
        """A new, empty container. The request is signed by hand, as obstore cannot make one."""
        name = "container-" + uuid.uuid4().hex[:8]
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        resource = f"/{ACCOUNT}/{ACCOUNT}/{name}\nrestype:container"
        text = "\n".join(["PUT", *[""] * 11, *map(":".join, headers.items()), resource])
        signature = base64.b64encode(hmac.digest(base64.b64decode(ACCESS_KEY), text.encode(), "sha256")).decode()
        headers["authorization"] = f"SharedKey {ACCOUNT}:{signature}"
        httpx.put(f"{self.endpoint}/{name}?restype=container", headers=headers, trust_env=False).raise_for_status()
        settings = f'azure = {{ endpoint = "{self.endpoint}", account = "{ACCOUNT}", access_key = "{ACCESS_KEY}" }}'
        return Container(f"az://{name}", settings)
