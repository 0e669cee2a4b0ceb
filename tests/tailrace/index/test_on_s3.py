"""What is downloaded from a table on S3, with and without a cache."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

from tailrace.config.clouds import S3Config
from tailrace.delta.files import parquet
from tailrace.delta.files.reader import Reader
from tailrace.errors import DamagedData
from tailrace.storage.objects import ObjectStorage
from testbed.relays.s3 import S3Relay
from tests.tailrace.index.rig import Subject, rows_with

FILES = 4
IDS = np.random.default_rng(1).integers(2**62, size=(FILES, 40_000))


@pytest.fixture
def relay(servers):
    with S3Relay(servers("s3").port) as started:
        yield started


@pytest.fixture(params=[True, False], ids=["encrypted", "clear"])
def subject(request, tmp_path, bucket, relay, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 2**19)
    monkeypatch.setattr(ObjectStorage, "remember", lambda *_: None)
    config = S3Config(endpoint=relay.endpoint, access_key=bucket.access_key, secret_key=bucket.secret_key)
    subject = Subject(tmp_path, storage=ObjectStorage.at(f"{bucket.url}/t", config), encrypted=request.param)
    for ids in IDS:
        subject.commit(ids.tolist())
    subject.commit(deleted=IDS[:, 0].tolist())
    subject.restart()
    relay.take()
    return subject


def table_bytes(subject):
    return sum(file.size for file in subject.snapshot.files.values())


def test_a_scan_fetches_only_its_columns_and_several_ranges_at_a_time(subject, relay, monkeypatch):
    reader = Reader(subject.table, subject.snapshot)
    assert pa.concat_tables(reader.scan()) == rows_with(IDS[:, 1:].ravel().tolist())
    traffic = relay.take()
    assert traffic.kinds.keys() == {"GET"}
    assert traffic.downloaded < 1.01 * table_bytes(subject)
    assert sum(request.key.endswith(".parquet") for request in traffic.requests) == 2 * FILES
    relay.delay = 0.1
    assert pa.concat_tables(reader.scan(["id"]))["id"].to_pylist() == IDS[:, 1:].ravel().tolist()
    assert relay.take().downloaded < IDS.nbytes * 1.05 + FILES * 2**16 < table_bytes(subject) / 2
    assert relay.most_at_once > FILES
    relay.delay = 0
    monkeypatch.setattr(parquet, "_FETCH_BYTES", 1)
    next(reader.scan())
    assert relay.take().downloaded < table_bytes(subject) / FILES / 2


def test_a_warm_cache_spares_every_file_and_a_cold_one_downloads_each_once(subject, relay):
    few = IDS[:, 1::5000].ravel().tolist()
    many = IDS[:, 1:].ravel().tolist()
    assert subject.take(few) == rows_with(few)
    assert [request.key.rpartition(".")[2] for request in relay.take().requests if "key.json" not in request.key] == [
        "bin"
    ]
    shutil.rmtree(subject.cache)
    subject.restart()
    relay.take()
    for ids in (few, many, few):
        assert subject.take(ids) == rows_with(ids)
    assert 1 < relay.take().downloaded / table_bytes(subject) < 1.01


@pytest.mark.parametrize("subject", [True], indirect=True)
def test_a_file_of_another_size_than_the_log_says_is_damaged(subject):
    file = next(iter(subject.snapshot.files.values()))
    storage = subject.table.storage
    content = storage.get(file.path)
    for other in (b"", content[:100], content[:-1], b"x" + content):
        storage.put(file.path, other)
        with pytest.raises(DamagedData, match=file.path):
            list(Reader(subject.table, subject.snapshot).live_rows(file))
