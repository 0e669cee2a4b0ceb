"""A throwaway S3 server on loopback: MinIO, which honours conditional puts."""

import hashlib
import hmac
import json
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import httpx
from obstore.store import S3Store

from testbed.servers.base import eventually, free_port
from testbed.servers.programs import install

ACCESS_KEY = "testbed-access"
SECRET_KEY = "testbed-secret-1234"
REGION = "us-east-1"


@dataclass(frozen=True)
class Bucket:
    name: str
    endpoint: str
    access_key: str = ACCESS_KEY
    secret_key: str = SECRET_KEY

    @property
    def url(self) -> str:
        return f"s3://{self.name}"

    @property
    def settings(self) -> str:
        """Its section of `[warehouse]`, as one line of TOML."""
        keys = f'access_key = "{self.access_key}", secret_key = "{self.secret_key}"'
        return f's3 = {{ endpoint = "{self.endpoint}", {keys} }}'

    @property
    def store(self) -> S3Store:
        """For looking behind the product's back."""
        return S3Store(
            self.name,
            endpoint=self.endpoint,
            region=REGION,
            access_key_id=self.access_key,
            secret_access_key=self.secret_key,
            client_options={"allow_http": True},
        )

    @property
    def environment(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
        }


class S3Server:
    def __init__(self) -> None:
        self._program = install("minio-server") / "minio"
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._home = Path(tempfile.mkdtemp(prefix="tailrace-s3-"))
        try:
            self.start()
        except BaseException:
            shutil.rmtree(self._home)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self._home)

    def start(self) -> None:
        settings = {"ROOT_USER": ACCESS_KEY, "ROOT_PASSWORD": SECRET_KEY, "SCANNER_SPEED": "slowest"}
        settings |= dict.fromkeys(["BROWSER", "UPDATE", "CALLHOME_ENABLE"], "off")
        environment = {f"MINIO_{name}": value for name, value in settings.items()}
        environment |= {"HOME": str(self._home), "PATH": os.defpath}
        command = [str(self._program), "server", "--quiet", f"--address=127.0.0.1:{self.port}", f"{self._home}/data"]
        log = self._home / "server.log"
        with log.open("ab") as stream:
            self.process = subprocess.Popen(
                command, env=environment, stdout=stream, stderr=stream, start_new_session=True
            )
        try:
            eventually(lambda: self._request("GET", "/"), seconds=120)
        except Exception as error:
            self.crash()
            raise RuntimeError(f"MinIO did not start:\n{log.read_text()[-2000:]}") from error
        except BaseException:
            self.crash()
            raise

    def crash(self) -> None:
        self.process.kill()
        self.process.wait()

    def bucket(self, *, is_public: bool = False) -> Bucket:
        """A new, empty one."""
        name = "bucket-" + uuid.uuid4().hex[:8]
        self._request("PUT", f"/{name}")
        if is_public:
            resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
            rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
            self._request(
                "PUT", f"/{name}?policy=", json.dumps({"Version": "2012-10-17", "Statement": [rule]}).encode()
            )
        return Bucket(name, self.endpoint)

    def temporary_keys(self) -> tuple[str, str, str]:
        """An access key, a secret key, and the security token that they need."""
        answer = ElementTree.fromstring(self._request("POST", "/", b"Action=AssumeRole&Version=2011-06-15", "sts"))
        access, secret, token = (
            answer.findtext(f".//{{*}}{name}", "") for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")
        )
        return access, secret, token

    def _request(self, method: str, path: str, form: bytes = b"", service: str = "s3") -> bytes:
        """Signed by hand, for the calls that obstore lacks."""
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        digest = hashlib.sha256(form).hexdigest()
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": digest, "x-amz-date": moment}
        names = ";".join(headers)
        scope = f"{moment[:8]}/{REGION}/{service}/aws4_request"
        request = "\n".join([method, *path.partition("?")[::2], *map(":".join, headers.items()), "", names, digest])
        text = "\n".join(["AWS4-HMAC-SHA256", moment, scope, hashlib.sha256(request.encode()).hexdigest()])
        signature = f"AWS4{SECRET_KEY}".encode()
        for part in (*scope.split("/"), text):
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        )
        if form:
            headers["content-type"] = "application/x-www-form-urlencoded"
        answer = httpx.request(method, self.endpoint + path, headers=headers, content=form, timeout=60, trust_env=False)
        return answer.raise_for_status().content
