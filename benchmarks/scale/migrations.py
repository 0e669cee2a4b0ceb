"""Replay the migrations of Wagtail, django-allauth and django-oauth-toolkit under a daemon, and list the re-reads."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.sources import TITLES, quick_server
from benchmarks.targets import Figure
from testbed.databases import Database
from testbed.product import Product
from testbed.servers.base import eventually

PACKAGES = (
    *("Django==5.2.20", "wagtail==8.1.1", "django-allauth==65.23.4", "django-oauth-toolkit==3.4.2"),
    *("psycopg[binary]", "PyMySQL"),
)
_UPGRADES = 8
_ENVIRONMENT = Path(__file__).parents[2] / "build" / "django"
_REREAD = re.compile(r"shop\.(\S+) will be re-read: ([^\n]*)(?=.*? shop\.\1: read: )", re.DOTALL)
"""A table that is dropped or renamed while it waits for its re-read does not get one."""


def run(size: float) -> Iterator[Figure]:
    """`size` is the share of the full number of upgrades. All migrations are applied, however few those are."""
    python = _django_python()
    for kind, title in TITLES.items():
        with quick_server(kind) as server, server.database() as database, tempfile.TemporaryDirectory() as folder:
            product = Product(Path(folder), database)
            migrations = _replay(python, database, product, max(1, round(_UPGRADES * size)))
            product.assert_mirrors(database)
            rereads = _REREAD.findall(product.log.read_text())
            print(
                f"\n{title}: {migrations} migrations, {len(database.tables())} tables\n\n| Re-read | Cause |\n|---|---|"
            )
            print(*(f"| {name} | {cause} |" for name, cause in rereads), sep="\n", flush=True)
            yield Figure(f"{title}, re-reads in {migrations} Django migrations", len(rereads))


def _django_python() -> Path:
    python = _ENVIRONMENT / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", _ENVIRONMENT], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *PACKAGES], check=True)
    return python


def _replay(python: Path, database: Database, product: Product, upgrades: int) -> int:
    """Return how many migrations ran under the daemon. It catches up after each upgrade, and not within one."""
    command = [str(python), "-P", str(Path(__file__).with_name("django_project.py")), database.url, str(upgrades)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as project:
        assert project.stdin
        assert project.stdout
        installed = applied = _next_count(project)
        with product.background("run"):
            eventually(lambda: set(product.states().values()) == {"streaming"}, 300)
            for _ in range(upgrades):
                print(file=project.stdin)
                applied = _next_count(project)
                product.run("sync")
        print(file=project.stdin)
    return applied - installed


def _next_count(project: "subprocess.Popen[str]") -> int:
    """Wait for the end of a round. Some migrations print lines of their own."""
    for line in project.stdout or ():
        if line.strip().isdigit():
            return int(line)
    raise RuntimeError("The Django project has failed.")
