"""Fetches real servers from conda-forge, once for each machine."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Not under the home folder: when run as root, Postgres runs as `nobody`, who cannot look there.
CACHE = Path(os.environ.get("TAILRACE_PROGRAMS") or Path(tempfile.gettempdir()) / f"tailrace-programs-{os.getuid()}")


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    """One process at a time may add to the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    if CACHE.stat().st_uid != os.getuid():
        raise PermissionError(f"{CACHE} belongs to another user; set TAILRACE_PROGRAMS to a folder of your own")
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def install(*packages: str) -> Path:
    """Return the `bin` folder of an environment that has these conda packages."""
    prefix = CACHE / "+".join(packages).replace("=", "-")
    with _locked():
        if not (prefix / "complete").exists():
            print(f"Fetching {', '.join(packages)} from conda-forge", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_fetch(packages, prefix, CACHE / "cache"))
            (prefix / "complete").touch()
    return prefix / "bin"


def install_from_npm(package: str) -> tuple[Path, Path]:
    """Return Node.js, and a `node_modules` folder that has this package. No script of any package is run."""
    programs = install("nodejs=22")
    prefix = CACHE / package.replace("@", "-")
    with _locked():
        if not (prefix / "complete").exists():
            print(f"Fetching {package} from npm", file=sys.stderr)
            flags = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund", f"--prefix={prefix}"]
            environment = os.environ | {"PATH": os.pathsep.join([str(programs), os.defpath])}
            subprocess.run([programs / "npm", "install", *flags, package], env=environment, check=True)
            (prefix / "complete").touch()
    return programs / "node", prefix / "node_modules"


async def _fetch(packages: tuple[str, ...], prefix: Path, cache: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


def system_program(*names: str, package: str) -> Path:
    """The first of these programs that the system has, for what conda-forge lacks.

    If the first of all is missing, root gets Debian's package, which must be one that starts no service.
    """
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    with _locked():  # apt refuses to run twice, and half an installation does not start.
        if not shutil.which(names[0], path=path) and os.geteuid() == 0 and shutil.which("apt-get"):
            print(f"Installing {package} with apt-get", file=sys.stderr)
            apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=120"]
            environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            for words in (["update"], ["install", "--no-install-recommends", package]):
                subprocess.run([*apt, *words], env=environment, stdin=subprocess.DEVNULL, check=False)
    for name in names:
        if found := shutil.which(name, path=path):
            return Path(found)
    raise FileNotFoundError(f"{names[0]} is missing. On Debian 12: sudo apt-get install {package}")
