"""The system's Chromium, driven through Playwright."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

_INSTALL = "apt-get install -qq --no-install-recommends chromium"


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=_program(), args=["--no-proxy-server"])
        with contextlib.closing(browser):
            yield browser


def _program() -> str:
    """conda-forge has no Chromium. Debian's is installed where that needs no password."""
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # apt refuses to run twice, and half an installation does not start.
        if not shutil.which("chromium") and os.getuid() == 0 and shutil.which("apt-get"):
            for command in ("apt-get update -qq", _INSTALL):
                subprocess.run(command.split(), env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, check=True)
    if not (found := shutil.which("chromium")):
        raise FileNotFoundError(f"chromium is missing. On Debian: sudo {_INSTALL}")
    return found
