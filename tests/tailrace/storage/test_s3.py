"""What can go wrong only with S3."""

import json
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tailrace.config.clouds import S3Config
from tailrace.crypto.keys import Key
from tailrace.delta.files import parquet
from tailrace.errors import ConfigError, StorageError
from tailrace.storage import clouds, objects, recent_files
from tailrace.storage.objects import ObjectStorage
from tailrace_pipeline.operations.preflight import problems_of
from testbed.relays.s3 import Failure, S3Relay
from testbed.servers.base import eventually, free_port
from tests.tailrace.deployments import Deployment, empty_catalog
from tests.tailrace.proxy import ANSWER_CANARY, Proxy

PASSES = (True, None)


def storage_of(bucket, **settings):
    given = {"endpoint": bucket.endpoint, "access_key": bucket.access_key, "secret_key": bucket.secret_key}
    return ObjectStorage.at(f"{bucket.url}/w", S3Config(**given | settings))


@pytest.fixture
def proxy(servers):
    with Proxy(servers("s3")) as started:
        yield started


@pytest.fixture
def storage(bucket, proxy):
    return storage_of(bucket, endpoint=proxy.endpoint)


@pytest.fixture
def catalog(servers):
    return empty_catalog(servers)


@pytest.mark.parametrize(
    "fault", [(True, 0), (True, 503), (True, 400), (False, 0), (False, 409), (False, 503)], ids=str
)
def test_a_put_whose_answer_is_lost_knows_whether_it_won(storage, proxy, fault):
    proxy.faults.append(fault)
    assert storage.put_if_absent("commit", b"same")
    proxy.faults.append(fault)
    assert not storage.put_if_absent("commit", b"same")
    assert storage.get("commit") == b"same"


@pytest.fixture
def relay(servers):
    with S3Relay(servers("s3").port) as started:
        yield started


@pytest.mark.sample("Failure.BUSY", "Failure.RESET")
@pytest.mark.parametrize("failure", Failure)
def test_every_request_outlasts_a_burst_of_failures(bucket, relay, failure, monkeypatch):
    monkeypatch.setitem(clouds._RETRIES, "max_retries", 0)
    storage = storage_of(bucket, endpoint=relay.endpoint)
    for name in ("taken", "gone", "folder/file"):
        storage.put_if_absent(name, b"theirs")
    calls = [
        (lambda: storage.get("taken"), b"theirs"),
        (lambda: storage.open("taken").read(), b"theirs"),
        (lambda: storage.existing(["taken"]), ["taken"]),
        (lambda: storage.existing(["taken", "takeo"]), ["taken"]),
        (lambda: storage.list("folder"), ["file"]),
        (lambda: len(storage.walk("folder")), 1),
        (lambda: storage.put("put", b"ours"), None),
        (lambda: storage.put_if_absent("free", b"ours"), True),
        (lambda: storage.put_if_absent("taken", b"theirs"), False),
        (lambda: storage.delete("gone"), None),
    ]
    seen = []
    with ThreadPoolExecutor(len(calls)) as threads:
        with relay.failing(failure):
            outcomes = [threads.submit(call) for call, _ in calls]
            eventually(lambda: seen.extend(relay.take().requests) or len(seen) > 4 * len(calls))
            assert not any(outcome.done() for outcome in outcomes)
        assert [outcome.result() for outcome in outcomes] == [expected for _, expected in calls]
    assert storage.list("") == ["folder", "free", "put", "taken"]


def test_a_burst_that_does_not_end_is_reported(bucket, relay, monkeypatch):
    monkeypatch.setitem(clouds._RETRIES, "max_retries", 0)
    monkeypatch.setattr(objects, "BUSY_SECONDS", 0.1)
    with relay.failing(), pytest.raises(StorageError, match="answered 503 SlowDown"):
        storage_of(bucket, endpoint=relay.endpoint).put_if_absent("commit", b"")


def test_remembered_files_take_no_request_until_they_are_deleted_or_pushed_out(bucket, relay, monkeypatch):
    monkeypatch.setattr(recent_files, "_MAX_BYTES", 2)
    storage = storage_of(bucket, endpoint=relay.endpoint)
    for name in "abc":
        storage.put(f"t/{name}", name.encode())
        storage.remember(f"t/{name}", name.encode())
    relay.take()
    assert [storage.child("t").open(name).read() for name in "abc"] == [b"a", b"b", b"c"]
    assert [request.key for request in relay.take().requests] == ["w/t/a"]
    storage.delete_folder("t")
    with pytest.raises(FileNotFoundError):
        storage.open("t/c")


def test_a_put_that_cannot_tell_raises(storage, proxy):
    proxy.faults += [(True, 400), (False, 400)]
    with pytest.raises(StorageError, match="answered 400") as caught:
        storage.put_if_absent("commit", b"content")
    assert ANSWER_CANARY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("status", [200, 501], ids=["ignores", "lacks"])
def test_a_server_without_conditional_puts_is_refused(tmp_path, bucket, proxy, catalog, status, monkeypatch):
    monkeypatch.setitem(clouds._RETRIES, "max_retries", 0)
    deployment = Deployment(tmp_path, replace(bucket, endpoint=proxy.endpoint), catalog)
    proxy.put_status = status
    with pytest.raises(ConfigError, match="If-None-Match"):
        deployment.open()
    assert ["If-None-Match" in str(problem) for _, problem in problems_of(deployment.settings)] == [True]
    assert deployment.files() == {}


def test_a_delete_outlives_the_reset_that_follows_a_refused_put(bucket):
    """About one delete in three meets the reset."""
    storage = storage_of(bucket)
    for _ in range(50):
        storage.require_put_if_absent("probe")
        storage.delete("probe")
    assert storage.walk() == []


def test_check_changes_nothing_and_names_each_problem(tmp_path, bucket, catalog):
    deployment = Deployment(tmp_path, bucket, catalog)
    assert list(problems_of(deployment.settings)) == []
    assert deployment.files() == {}
    assert catalog.tables() == []
    deployment.reconfigure(bucket.secret_key, "hunter2")
    deployment.reconfigure(catalog.name, "absent")
    text = "\n".join(str(problem) for _, problem in problems_of(deployment.settings))
    assert "SignatureDoesNotMatch" in text
    assert '"absent" does not exist' in text
    assert "hunter2" not in text


def test_keys_that_may_only_read_can_query(tmp_path, bucket, proxy, catalog):
    deployment = Deployment(tmp_path, replace(bucket, endpoint=proxy.endpoint), catalog)
    deployment.sql("CREATE DATABASE a; CREATE TABLE a.t AS SELECT 1 AS n")
    proxy.put_status = 403
    assert deployment.rows("SELECT * FROM a.t") == [(1,)]
    with pytest.raises(StorageError, match="answered 403"):
        deployment.sql("INSERT INTO a.t VALUES (2)")


def test_faults_are_never_taken_for_a_missing_file(bucket, monkeypatch):
    monkeypatch.setitem(clouds._RETRIES, "max_retries", 0)
    broken = {
        "no such bucket": storage_of(replace(bucket, name="absent")),
        "SignatureDoesNotMatch": storage_of(bucket, secret_key="hunter2"),
        "InvalidTokenId": storage_of(bucket, security_token="hunter2"),
        "no answer": storage_of(bucket, endpoint=f"http://127.0.0.1:{free_port()}"),
    }
    for words, storage in broken.items():
        for call in (storage.get, storage.open, storage.list, storage.walk, lambda path, s=storage: s.put(path, b"")):
            with pytest.raises(StorageError, match=words) as caught:
                call("file")
            assert "hunter2" not in str(caught.value)


def test_the_config_wins_over_the_environment(bucket, servers, monkeypatch):
    access, secret, token = servers("s3").temporary_keys()
    temporary = replace(bucket, access_key=access, secret_key=secret)
    for name, value in (temporary.environment | {"AWS_SESSION_TOKEN": token}).items():
        monkeypatch.setenv(name, value)
    ObjectStorage.at(f"{bucket.url}/w", S3Config()).put("file", b"content")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{free_port()}")
    assert storage_of(bucket).get("file") == storage_of(temporary, security_token=token).get("file") == b"content"


@pytest.mark.parametrize("key", [None, Key.generate()], ids=["clear", "encrypted"])
def test_an_outage_in_the_middle_of_a_file_is_not_damage(storage, proxy, key):
    numbers = np.random.default_rng(1).integers(0, 2**62, 300_000)
    content = parquet.encode(pa.table({"n": numbers}), "file", key, with_statistics=True)
    storage.put("file", content)
    for size in (0, content.size):
        proxy.faults += [PASSES, (False, 400)]
        with pytest.raises(StorageError), parquet.opened(storage, "file", key, size) as source:
            list(source.row_groups([0], [0]))


def test_changes_by_url_needs_no_config(tmp_path, bucket, catalog, monkeypatch):
    deployment = Deployment(tmp_path, bucket, catalog)
    deployment.sql("CREATE DATABASE a; CREATE TABLE a.t AS SELECT 7 AS n")
    url = deployment.sql("DESCRIBE DETAIL a.t")["location"][0].as_py()
    assert deployment.changes(url)["n"].to_pylist() == [7]
    deployment.config.unlink()
    for name, value in (bucket.environment | {"TAILRACE_MASTER_KEY": (tmp_path / "tailrace.key").read_text()}).items():
        monkeypatch.setenv(name, value)
    assert json.loads(deployment.run("changes", url, "--from", "0", "--format", "jsonl"))["n"] == 7
