"""A stand-in for an OIDC provider's token endpoint. Its tokens are unsigned, which Kafka's default validator takes."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

CLIENT_SECRET = "s3cret-oidc"


def _encoded(claims):
    return base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        status = self.server.outage or 401
        answer = {"error": "invalid_client", "error_description": login}
        if not self.server.outage and login == f"cdc:{CLIENT_SECRET}" and form["grant_type"] == "client_credentials":
            claims = {"sub": "cdc", "scope": form.get("scope"), "exp": int(time.time()) + self.server.lifetime}
            self.server.expiries.append(claims["exp"])
            status = 200
            answer = {"access_token": f"{_encoded({'alg': 'none'})}.{_encoded(claims)}."}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class TokenEndpoint(ThreadingHTTPServer):
    """Set `outage` to the HTTP status with which it should fail."""

    outage = None
    lifetime = 600

    def __init__(self, authority):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*authority.issue("provider"))
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.expiries = []
        self.settings = (
            f'token_url = "https://127.0.0.1:{self.server_port}/token"\ntoken_ca_file = "{authority.certificate}"\n'
            f'client_id = "cdc"\nclient_secret = "{CLIENT_SECRET}"\nscope = "kafka"\nextensions = {{ pool = "p-1" }}\n'
        )
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
