import pytest

from tests.tailrace.sql.history.shop import TRUNCATE, Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def order(shop):
    shop.read("t", 0, [(1, "new")])
    shop.write(10, t=[((1, "new"), (1, "unseen")), ((1, "unseen"), (1, "paid")), (None, (2, "new"))])
    shop.write(20, t=[((2, "new"), (3, "new"))])
    shop.write(30, t=[TRUNCATE])
    shop.write(40, t=[(None, (1, "again"))])
    return shop
