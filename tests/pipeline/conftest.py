import pytest

from testbed import in_process


@pytest.fixture
def sync():
    return in_process.sync
