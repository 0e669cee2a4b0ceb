import hashlib
import hmac
import json
import random
import time
from base64 import b64encode
from email.utils import formatdate

import pytest

from pipeline import publication
from pipeline.publisher import sink_problems
from testbed.certificates import Authority
from testbed.servers import free_port
from tests.publish.receiver import BODY_CANARY, Receiver
from tests.publish.rig import assert_replays, eventually, row, rows, section


@pytest.fixture
def loaded(make_rig, receiver):
    """Makes a rig whose table has three rows to publish."""

    def make(**options):
        rig = make_rig(section("webhook", **{"url": receiver.url, **options}))
        rig.table = rig.create()
        rig.table.commit(insert=rows(range(3)))
        return rig

    return make


def test_batches_are_bounded_by_count_and_bytes(loaded, receiver):
    rig = loaded(batch_events=7, batch_bytes=3000)
    rig.table.commit(insert=rows(range(10, 40)))
    rig.table.commit(insert=[*rows(range(40, 60), note="é" * 200), row(60, note="x" * 5000), row(61)])
    rig.publish()
    assert_replays(receiver.accepted(), rig.table)
    sizes = [(len(json.loads(request.body)), len(request.body)) for request in receiver.requests]
    assert max(count for count, _ in sizes) == 7
    assert [count for count, size in sizes if size > 3000] == [1]


def test_the_signature_and_headers(loaded, receiver):
    rig = loaded(secret="sésame", url=receiver.url.replace("//", "//user:pass@") + "?a=b", **{"headers.X-Team": "data"})
    rig.publish()
    (request,) = receiver.requests
    fields = dict(field.split("=") for field in request.headers["Tailrace-Signature"].split(","))
    signed = fields["t"].encode() + b"." + request.body
    assert fields["v1"] == hmac.new("sésame".encode(), signed, hashlib.sha256).hexdigest()
    assert int(fields["t"]) == pytest.approx(request.at, abs=60)
    assert (request.path, request.headers["X-Team"]) == ("/hook?a=b", "data")
    assert request.headers["Content-Type"] == "application/json"
    assert request.headers["Authorization"] == "Basic " + b64encode(b"user:pass").decode()


@pytest.mark.parametrize("answer", [408, 429, (503, {"Retry-After": "soon"}), 404, "hang up", "garbage", "stall"])
def test_a_passing_failure_gets_the_same_batch_again(loaded, receiver, answer):
    rig = loaded(timeout="1s", batch_events=2)
    receiver.answers.append(answer)
    rig.publish()
    assert receiver.requests[0].body == receiver.requests[1].body
    assert_replays(receiver.accepted(), rig.table)
    assert rig.sink_status()["state"] == "streaming"


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_honoured(loaded, receiver, form):
    rig, moment = loaded(), int(time.time()) + 3
    receiver.answers.append((429, {"Retry-After": "2" if form == "seconds" else formatdate(moment, usegmt=True)}))
    rig.publish()
    refused, accepted = receiver.requests
    assert accepted.at >= (refused.at + 2 if form == "seconds" else moment)


def test_sync_gives_up_on_a_receiver_that_keeps_failing(loaded, receiver, monkeypatch):
    monkeypatch.setattr(publication, "PATIENCE_SECONDS", 1)
    rig, receiver.usual_answer = loaded(), 503
    (error,) = rig.catch_up()
    assert "503 Service Unavailable" in error.cause
    assert (rig.sink_status()["state"], rig.sink_status()["reason"]) == ("retrying", error.cause)


def test_a_redirect_is_not_followed(loaded, receiver):
    with Receiver() as elsewhere:
        receiver.usual_answer = 307, {"Location": elsewhere.url}
        (error,) = loaded().catch_up()
    assert "Redirects are not followed" in error.remedy
    assert not elsewhere.requests


def test_a_lasting_refusal_blocks_and_says_why_without_secrets(loaded, receiver):
    url = receiver.url.replace("//", "//canary-user:canary-password@") + "/canary-path?token=canary-query"
    rig = loaded(url=url, secret="canary-secret", **{"headers.X-Key": "canary-header"})
    receiver.answers.extend(["garbage", 500])
    receiver.usual_answer = 401, {"X-Detail": BODY_CANARY}
    done = rig.attempt("sync", "--debug")
    (status,) = rig.status()
    assert (done.returncode, status["state"], status["lag_versions"]) == (1, "blocked", 2)
    assert status["reason"] == f"The webhook at 127.0.0.1:{receiver.server_port} answered 401 Unauthorized."
    assert status["reason"].encode() in done.stderr
    assert b"canary" not in done.stderr + (rig.home / "warehouse/_tailrace/catalog.sqlite").read_bytes()

    receiver.usual_answer = 200
    rig.publish()
    assert_replays(receiver.accepted(), rig.table)


def test_a_blocked_sink_fails_a_sync_beside_it_and_goes_on_when_repaired(loaded, receiver, monkeypatch):
    monkeypatch.setattr(publication, "BLOCKED_SECONDS", 0.2)
    rig, receiver.usual_answer = loaded(), 422
    rig.start_publishing()
    eventually(lambda: rig.sink_status()["state"] == "blocked")
    (error,) = rig.catch_up()
    assert "422" in error.cause
    receiver.usual_answer = 200
    eventually(lambda: rig.sink_status()["state"] == "streaming")
    assert_replays(receiver.accepted(), rig.table)


def test_certificates_are_checked(make_rig, tmp_path, monkeypatch):
    monkeypatch.setattr(publication, "PATIENCE_SECONDS", 0)
    authority = Authority(tmp_path / "certificates")
    with Receiver(authority.issue("receiver")) as receiver:
        rig = make_rig(section("webhook", url=receiver.url))
        rig.create().commit(insert=rows([1]))
        ((_, problem),), (error,) = sink_problems(rig.warehouse.config), rig.catch_up()
        assert "CERTIFICATE_VERIFY_FAILED" in problem.cause
        assert "CERTIFICATE_VERIFY_FAILED" in error.cause
        trusting = make_rig(section("webhook", url=receiver.url, ca_file="certificates/ca.pem"))
        assert (list(sink_problems(trusting.warehouse.config)), receiver.requests) == ([], [])
        trusting.publish()
        assert len(receiver.accepted()) == 1


def test_check_finds_a_receiver_that_is_down(make_rig):
    rig = make_rig(section("webhook", url=f"http://127.0.0.1:{free_port()}/?token=canary"))
    ((subject, problem),) = sink_problems(rig.warehouse.config)
    assert (subject, "refused" in problem.cause, "canary" in str(problem)) == ("sink out", True, False)


def test_a_killed_publisher_repeats_only_the_batch_that_was_in_flight(loaded, receiver):
    rig = loaded(batch_events=10)
    for seed in range(5):
        rig.table.change_at_random(random.Random(seed))
    receiver.answers.extend([200, 200, "stall"])
    with rig.background("run", "--role", "publish"):
        eventually(lambda: len(receiver.requests) == 3)
    rig.publish()
    in_flight = json.loads(receiver.requests[2].body)
    assert json.loads(receiver.requests[3].body)[0] == in_flight[0]
    assert_replays(receiver.accepted(), rig.table)
