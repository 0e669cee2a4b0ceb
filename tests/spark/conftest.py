"""One Spark for all tests. The recipe in the docs builds its jar, exports its first keys and starts its session."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from testbed.product import COMMAND, Product
from testbed.servers.java import maven_environment
from tests.spark.driver import started_spark
from tests.tailrace.sql.managed.conftest import desk, no_settings_from_outside, plain  # noqa: F401

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "guides" / "clients.md"


def recipe(language):
    section = PAGE.read_text().partition("\n## Spark\n")[2].partition("\n## ")[0]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


@pytest.fixture(scope="session")
def spark(tmp_path_factory, servers):
    product = Product(tmp_path_factory.mktemp("spark"))
    product.sql(
        "CREATE DATABASE shop; CREATE TABLE shop.customers AS SELECT 7 AS id;"
        " CREATE TABLE shop.orders AS SELECT id, id % 10 AS customer, 1.25 AS amount FROM range(100) r(id);"
        " DELETE FROM shop.orders WHERE id = 7"
    )
    shutil.copytree(ROOT / "spark", product.home / "spark", ignore=shutil.ignore_patterns("target"))
    environment = maven_environment()
    environment["PATH"] = os.pathsep.join([str(Path(COMMAND).parent), environment["PATH"]])
    subprocess.run(["sh", "-ec", recipe("sh")], cwd=product.home, env=environment, check=True)
    with started_spark(product.home, servers("s3").endpoint) as started:
        started.run(f"import os; os.environ['LOCATION'] = {str(product.location('shop.orders'))!r}")
        started.run(recipe("python"))
        started.recipe_rows = started.run("rows = orders.where('customer = 7').collect() + changes.collect()")
        yield started
