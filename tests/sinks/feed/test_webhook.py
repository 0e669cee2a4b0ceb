import hashlib
import hmac
import json
import random
import time
from base64 import b64encode
from email.utils import formatdate

import pytest

from tailrace.warehouse import table_moves
from tailrace_pipeline.publish import sink_loop, sink_tables
from tailrace_pipeline.publish.publisher import sink_problems
from tailrace_pipeline.status.sinks import sink_rows
from testbed.servers.base import eventually
from testbed.servers.certificates import Authority
from tests.sinks.feed.receiver import BODY_CANARY, Receiver
from tests.sinks.feed.rig import assert_replays, row, rows, section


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
    assert next(sink_rows(rig.warehouse, "out"))["state"] == "streaming"


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_honoured(loaded, receiver, form):
    rig = loaded()
    moment = int(time.time()) + 3
    receiver.answers.append((429, {"Retry-After": "2" if form == "seconds" else formatdate(moment, usegmt=True)}))
    rig.publish()
    refused, accepted = receiver.requests
    assert accepted.at >= (refused.at + 2 if form == "seconds" else moment)


def test_sync_gives_up_on_a_receiver_that_keeps_failing(loaded, receiver, monkeypatch):
    monkeypatch.setattr(sink_loop, "CATCH_UP_TIMEOUT", 1)
    rig = loaded()
    receiver.usual_answer = 503
    (error,) = rig.catch_up()
    assert "503 Service Unavailable" in error.cause
    (recorded,) = sink_rows(rig.warehouse, "out")
    assert (recorded["state"], recorded["reason"]) == ("retrying", error.cause)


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
    monkeypatch.setattr(sink_tables, "BLOCKED_SECONDS", 0.2)
    rig = loaded()
    receiver.usual_answer = 422
    rig.start_publishing()
    eventually(lambda: rig.sink_status()["state"] == "blocked")
    (error,) = rig.catch_up()
    assert "422" in error.cause
    receiver.usual_answer = 200
    eventually(lambda: rig.sink_status()["state"] == "streaming")
    assert_replays(receiver.accepted(), rig.table)


@pytest.mark.parametrize("status", [413, 422])
def test_a_refused_event_blocks_only_its_table_until_it_is_taken(loaded, receiver, monkeypatch, status):
    monkeypatch.setattr(sink_tables, "BLOCKED_SECONDS", 0.1)
    monkeypatch.setattr(sink_loop, "_FIRST_PAUSE_SECONDS", 0.01)
    rig = loaded()
    rig.table.commit(insert=[row(3), row(4, note="unwelcome"), row(5)])
    other = rig.create("other")
    other.commit(insert=rows(range(5)))
    receiver.usual_answer = lambda body: status if b"unwelcome" in body else 200

    def states():
        return [(found.get("table"), found["state"]) for found in sink_rows(rig.warehouse, "out")]

    (error,) = rig.catch_up()
    assert (str(status) in error.cause, len(receiver.accepted())) == (True, 4 + 5)
    rig.start_publishing()
    other.commit(delete=[1])
    eventually(lambda: len(receiver.accepted()) == 10 and states() == [(None, "streaming"), ("orders", "blocked")])
    seen = len(receiver.requests)
    eventually(lambda: len(receiver.requests) > seen + 2)
    assert states() == [(None, "streaming"), ("orders", "blocked")]
    receiver.usual_answer = 200
    eventually(lambda: rig.sink_status()["lag_versions"] == 0 and states() == [(None, "streaming")])
    assert_replays(receiver.accepted(), rig.table, other)


def test_a_table_waits_for_the_refused_events_of_an_earlier_one_of_its_name(loaded, receiver):
    rig = loaded()
    rig.publish()
    rig.table.commit(insert=rows([3], note="unwelcome"))
    table_moves.drop(rig.warehouse, rig.table.entry)
    rig.create().commit(insert=rows([4]))
    receiver.usual_answer = lambda body: 413 if b"unwelcome" in body else 200
    assert (len(rig.catch_up()), len(receiver.accepted())) == (1, 3)
    receiver.usual_answer = 200
    rig.publish()
    assert [event["after"]["id"] for event in receiver.accepted()] == [0, 1, 2, 3, 4]


def test_batches_shrink_to_what_the_receiver_takes(loaded, receiver):
    rig = loaded(batch_events=100)
    rig.table.commit(insert=rows(range(10, 600)))
    receiver.usual_answer = lambda body: 413 if len(body) > 15_000 else 200
    rig.publish()
    assert_replays(receiver.accepted(), rig.table)
    assert [request.status for request in receiver.requests].count(413) <= 3


def test_secrets_go_to_another_host_in_clear_only_on_request(loaded, make_rig, receiver):
    url = receiver.url.replace("127.0.0.1", "127.1")  # It leads to loopback, but is not spelled like this machine.
    secrets = [{"url": url.replace("//", "//me:canary@")}, {"url": url + "?canary"}, {"headers.X-Key": "canary"}]
    loaded()
    for options in secrets:
        rig = make_rig(section("webhook", **{"url": url, **options}))
        ((_, problem),) = sink_problems(rig.warehouse.config)
        (error,) = rig.catch_up()
        assert problem.cause == error.cause == rig.sink_status()["reason"]
        assert ("allow_plaintext" in error.remedy, "canary" in str(error), receiver.requests) == (True, False, [])
    make_rig(section("webhook", url=url + "?canary", allow_plaintext=True)).publish()
    make_rig(section("webhook", "signed", url=url, secret="canary")).publish()
    assert len(receiver.requests) == 2


def test_certificates_are_checked(make_rig, tmp_path, monkeypatch):
    monkeypatch.setattr(sink_loop, "CATCH_UP_TIMEOUT", 0)
    authority = Authority(tmp_path / "certificates")
    with Receiver(authority.issue("receiver")) as receiver:
        rig = make_rig(section("webhook", url=receiver.url))
        rig.create().commit(insert=rows([1]))
        ((_, problem),) = sink_problems(rig.warehouse.config)
        (error,) = rig.catch_up()
        assert "CERTIFICATE_VERIFY_FAILED" in problem.cause
        assert "CERTIFICATE_VERIFY_FAILED" in error.cause
        trusting = make_rig(section("webhook", url=receiver.url, ca_file="certificates/ca.pem"))
        assert (list(sink_problems(trusting.warehouse.config)), receiver.requests) == ([], [])
        trusting.publish()
        assert len(receiver.accepted()) == 1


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
