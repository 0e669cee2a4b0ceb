"""Fetches real servers from conda-forge, once for each machine."""

import asyncio
import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path

# Not under the home folder: when run as root, Postgres runs as `nobody`, who cannot look there.
CACHE = Path(os.environ.get("TAILRACE_PROGRAMS") or Path(tempfile.gettempdir()) / f"tailrace-programs-{os.getuid()}")


def install(*packages: str) -> Path:
    """Return the `bin` folder of an environment that has these conda packages."""
    CACHE.mkdir(parents=True, exist_ok=True)
    if CACHE.stat().st_uid != os.getuid():
        raise PermissionError(f"{CACHE} belongs to another user; set TAILRACE_PROGRAMS to a folder of your own")
    prefix = CACHE / "+".join(packages).replace("=", "-")
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            print(f"Fetching {', '.join(packages)} from conda-forge", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_fetch(packages, prefix, CACHE / "cache"))
            (prefix / "complete").touch()
    return prefix / "bin"


async def _fetch(packages: tuple[str, ...], prefix: Path, cache: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


def installed_mariadb() -> Path:
    """The folder of `mariadbd`. conda-forge has no MariaDB server, so it is the system's."""
    found = shutil.which("mariadbd", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))
    if not found:
        raise FileNotFoundError("mariadbd is missing: install MariaDB 10.11, on Debian 12 as mariadb-server-core")
    return Path(found).resolve().parent
