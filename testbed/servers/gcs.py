"""A stand-in for Google Cloud Storage, whose emulators lack the conditional puts of the XML API that obstore uses.

That API is S3's with a few differences, so this puts those differences in front of MinIO: a bearer token for a login,
`x-goog-` headers, a generation of 0 as the condition of a put, and a 404 for deleting what is not there.
"""

import http.client
import json
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

from testbed.servers.azure import Container
from testbed.servers.s3 import S3Server

_DROPPED_HEADERS = ("authorization", "transfer-encoding", "connection")


class GcsStandIn(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        self.behind = S3Server()
        super().__init__(("127.0.0.1", 0), _Handler)
        self._home = tempfile.TemporaryDirectory(prefix="tailrace-gcs-")
        self._account = Path(self._home.name, "account.json")
        blank = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        self._account.write_text(json.dumps({**blank, "disable_oauth": True}))
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
        self.behind.__exit__()
        self._home.cleanup()

    def bucket(self) -> Container:
        """A new, empty one."""
        endpoint = f"http://127.0.0.1:{self.server_port}"
        settings = f'gcs = {{ endpoint = "{endpoint}", service_account_file = "{self._account}" }}'
        return Container(f"gs://{self.behind.bucket(is_public=True).name}", settings)


class _Handler(BaseHTTPRequestHandler):
    server: GcsStandIn
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower().replace("x-goog-meta-", "x-amz-meta-"): value for name, value in self.headers.items()}
        if headers.pop("x-goog-if-generation-match", None) == "0":
            headers["if-none-match"] = "*"
        is_deleting_nothing = self.command == "DELETE" and self._ask("HEAD", {}, b"")[0] == 404
        status, answer_headers, content = self._ask("GET" if is_deleting_nothing else self.command, headers, body)
        self.send_response_only(status)
        for name, value in answer_headers:
            if name.lower() not in _DROPPED_HEADERS and (name.lower() != "content-length" or self.command == "HEAD"):
                self.send_header(name.lower().replace("x-amz-meta-", "x-goog-meta-"), value)
        if self.command != "HEAD":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _ask(self, method: str, headers: dict[str, str], body: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self.server.behind.port)
        try:
            kept = {name: value for name, value in headers.items() if name not in _DROPPED_HEADERS}
            path, mark, query = self.path.partition("?")
            connection.request(method, quote(unquote(path)) + mark + query, body, kept)
            answer = connection.getresponse()
            return answer.status, answer.getheaders(), answer.read()
        finally:
            connection.close()

    def log_message(self, *_: object) -> None:
        pass
