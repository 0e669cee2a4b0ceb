import threading

import pytest

from pipeline.service import Service
from tailrace.config import load_config
from tailrace.warehouse import Warehouse


@pytest.fixture
def sync():
    """`tailrace sync` in this process, which saves its start-up time."""

    def run(product):
        with Warehouse(load_config(product.config)) as warehouse:
            errors = Service(warehouse, threading.Event(), lambda *_: None).sync()
        assert [str(error) for error in errors] == []

    return run
