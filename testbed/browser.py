"""The system's Chromium, driven through Playwright."""

import contextlib
from collections.abc import Iterator

from playwright.sync_api import Browser, sync_playwright

from testbed.servers.programs import system_program


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    # The headless shell is the same engine without the browser's own windows, and needs a fifth of the CPU.
    program = system_program("chromium-headless-shell", "chromium", package="chromium-headless-shell")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
        with contextlib.closing(browser):
            yield browser
