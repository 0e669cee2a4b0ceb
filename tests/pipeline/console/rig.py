"""A running console with an admin, a writer and a reader, and their browsers."""

import contextlib
import os
import re
from pathlib import Path

import httpx
from playwright.sync_api import expect

from testbed.servers.base import eventually, free_port

PASSWORD = "a long test phrase"
MARKUP = """<img src=x onerror="document.title='ran'">'"&amp;{{ 7 * 7 }}"""
USERS = f"""
CREATE USER admin PASSWORD '{PASSWORD}' ADMIN;
CREATE USER writer PASSWORD '{PASSWORD}';
CREATE USER reader PASSWORD '{PASSWORD}';
"""
expect.set_options(timeout=60_000)


def literal(text):
    return "'" + text.replace("'", "''") + "'"


class Console:
    def __init__(self, product, process, url):
        self.product = product
        self.process = process
        self.url = url
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=120)

    def api(self, sql, user="admin", **fields):
        return self.http.post("/api/v1/sql", json={"sql": sql, **fields}, auth=(user, PASSWORD))

    @contextlib.contextmanager
    def client(self, user):
        """Signed in, with no browser. Its `submit` sends a form."""
        with httpx.Client(base_url=self.url, trust_env=False, timeout=120) as client:
            assert client.post("/login", data={"name": user, "password": PASSWORD}).status_code == 303
            client.form_token = re.search(r'name="form_token" value="(\w+)"', client.get("/tokens").text)[1]
            client.submit = lambda path, **fields: client.post(path, data={"form_token": client.form_token, **fields})
            yield client


@contextlib.contextmanager
def running_console(product):
    address = f"127.0.0.1:{free_port()}"
    with product.background("console", "--listen", address) as process:
        console = Console(product, process, f"http://{address}")
        with contextlib.closing(console.http):
            eventually(lambda: console.http.get("/readyz").raise_for_status())
            yield console
    assert "Unexpected" not in product.log.read_text()
    assert PASSWORD not in product.log.read_text()


class Tab:
    """A page that accepts every confirmation, and notes script errors and requests to other sites."""

    def __init__(self, context, url):
        self.page = context.new_page()
        self.complaints = []
        self.confirmations = []
        self.page.set_default_timeout(60_000)
        self.page.on("dialog", lambda dialog: (self.confirmations.append(dialog.message), dialog.accept()))
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
        self.page.on("console", lambda it: "Content Security Policy" in it.text and self.complaints.append(it.text))
        self.page.on("request", lambda it: it.url.startswith(url) or self.complaints.append(it.url))

    def __getattr__(self, name):
        return getattr(self.page, name)

    def sign_in(self, user, password=PASSWORD):
        self.page.locator("[name=name]").fill(user)
        self.page.locator("[name=password]").fill(password)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")

    def follow(self, name, within=None):
        with self.page.expect_navigation():
            (within or self.page).get_by_role("link", name=name, exact=True).first.click()

    def press(self, name, within=None):
        with self.page.expect_navigation():
            (within or self.page).get_by_role("button", name=name, exact=True).click()

    def enter(self, values):
        for label, value in values.items():
            name = re.compile(rf"^\s*{re.escape(label)}(\s|$)")
            field = self.page.get_by_label(name).and_(self.page.locator("input, select, textarea")).first
            field.select_option(value) if field.evaluate("it => it.tagName") == "SELECT" else field.fill(value)

    def run(self, script):
        self.enter({"SQL": script})
        with self.page.expect_navigation():
            self.page.keyboard.press("Control+Enter")
        expect(self.page.locator("#result[data-refresh]")).to_have_count(0)

    def row(self, name, within="main"):
        return self.page.locator(f"{within} tr").filter(has=self.page.get_by_text(name, exact=True)).first

    def cells(self, within=".grid"):
        script = "rows => rows.map(row => [...row.querySelectorAll('td')].map(cell => cell.textContent.trim()))"
        return self.page.locator(f"{within} tbody tr").evaluate_all(script)

    def shows(self, text, within="main"):
        expect(self.page.locator(within)).to_contain_text(text)

    def look(self, name):
        """Check that every control has a name and that the page fits. SCREENSHOTS names a folder for pictures."""
        nameless = """[...document.querySelectorAll('input:not([type=hidden]), select, textarea, button, a')]
            .filter(it => !(it.ariaHidden || it.ariaLabel || it.labels?.length || it.textContent.trim()))
            .map(it => it.outerHTML)"""
        assert self.page.evaluate(nameless) == []
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)
