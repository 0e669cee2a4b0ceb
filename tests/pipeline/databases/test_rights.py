"""What a user who has rights on one of a source's many databases may see and do in the console."""

from types import SimpleNamespace

import pytest

from tailrace.catalog.pauses import PauseKind
from tailrace.config.file import load_config
from tailrace.errors import AccessDenied, NotFound
from tailrace.sql.engine.context import Context
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.console.dashboard.overview import overview
from tailrace_pipeline.console.pages.pipelines import _permitted_name
from tests.pipeline.databases.rig import product_of


@pytest.mark.long
def test_a_tenant_sees_and_steers_only_its_own_tables(tenants, tmp_path, sync):
    a, b = map(tenants.label, "ab")
    product = product_of(tenants, tmp_path)
    sync(product)
    product.sql("CREATE USER ann PASSWORD 'correct horse battery'; CREATE DATABASE shop")
    product.sql(f"GRANT WRITE ON DATABASE {a} TO ann; GRANT ADMIN ON DATABASE shop TO ann")
    with Warehouse(load_config(product.config)) as warehouse:
        context = Context(warehouse, "ann")
        (source,), _ = overview(context, SimpleNamespace(chart=lambda *_: None))
        assert [(table.place, table.may_steer) for table in source.tables] == [((a, "t"), True)]
        assert not source.may_pause
        request = SimpleNamespace(context=context, warehouse=warehouse)
        assert _permitted_name(request, PauseKind.TABLE, f"shop.{a}.t") == f"shop.{a}.t"
        for kind, name in [("table", f"shop.{b}.t"), ("table", f"{b}.t"), ("source", "shop")]:
            with pytest.raises((AccessDenied, NotFound)):
                _permitted_name(request, PauseKind(kind), name)
