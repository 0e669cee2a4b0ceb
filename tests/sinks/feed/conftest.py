import pytest

from tests.sinks.feed.receiver import Receiver
from tests.sinks.feed.rig import SinkRig


@pytest.fixture(autouse=True)
def no_key_from_outside(monkeypatch):
    monkeypatch.delenv("TAILRACE_MASTER_KEY", raising=False)


@pytest.fixture
def make_rig(tmp_path):
    """Each call writes the config anew, over the same warehouse unless another home is given."""
    made = []

    def make(*sections, home=tmp_path):
        made.append(SinkRig(home, *sections))
        return made[-1]

    yield make
    for rig in made:
        rig.close()


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
