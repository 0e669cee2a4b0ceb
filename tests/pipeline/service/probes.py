"""A daemon's monitoring port, as Prometheus and Kubernetes use it."""

from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from testbed.servers.base import eventually, free_port


class Port:
    def __init__(self):
        self.address = f"127.0.0.1:{free_port()}"

    def get(self, path):
        try:
            answer = build_opener(ProxyHandler({})).open(f"http://{self.address}{path}", timeout=30)
        except HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.read().decode()

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def values(self, name, **labels):
        return [s.value for s in self.samples() if s.name == f"tailrace_{name}" and labels.items() <= s.labels.items()]

    def value(self, name, **labels):
        (value,) = self.values(name, **labels)
        return value

    def await_readiness(self, status, line):
        def check():
            found, body = self.get("/readyz")
            assert (found, line in body.splitlines()) == (status, True), body

        eventually(check, 180)


def until(condition):
    def check():
        assert condition()

    eventually(check, 180)
