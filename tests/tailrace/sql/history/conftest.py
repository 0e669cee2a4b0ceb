import pytest

from tests.tailrace.sql.history.shop import Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)
