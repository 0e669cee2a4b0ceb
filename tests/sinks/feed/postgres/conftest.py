import logging

import pytest

from tailrace_pipeline.publish.copies import worker
from tailrace_sinks.feed import batches
from testbed.copies.compare import writer_url
from tests.sinks.feed.postgres.rig import CopyRig


@pytest.fixture
def target(request, servers):
    with servers(getattr(request, "param", "postgres")).database() as database:
        database.writer_url = writer_url(database)
        yield database


@pytest.fixture
def make_rig(tmp_path, target, caplog):
    """Each call writes the config anew, over the same warehouse unless another home is given."""
    caplog.set_level(logging.INFO, "tailrace_sinks")
    made = []

    def make(home=tmp_path, target=target, **options):
        made.append(CopyRig(home, target, caplog, **options))
        return made[-1]

    yield make
    for rig in made:
        rig.close()


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def small_pieces(monkeypatch):
    """Each piece of a load is one batch of three rows."""
    monkeypatch.setattr(batches, "MAX_BATCH_ROWS", 3)
    monkeypatch.setattr(worker, "TURN_SECONDS", 0)


@pytest.fixture
def impatient(monkeypatch):
    for name in ("RETRY_SECONDS", "REVIEW_SECONDS", "SETTLING_SECONDS"):
        monkeypatch.setattr(worker, name, 0.1)
