"""Whatever the docs point to exists: pages, headings, images, source files and names in the code.

The code is read as text and never imported, so that these tests stay quick.
"""

import os
import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PACKAGES = {
    "tailrace": "tailrace",
    "tailrace_connectors": "connectors/tailrace_connectors",
    "tailrace_sinks": "sinks/tailrace_sinks",
    "tailrace_pipeline": "pipeline/tailrace_pipeline",
    "testbed": "testbed",
    "benchmarks": "benchmarks",
}
TEXT_SUFFIXES = {".py", ".yml", ".yaml", ".toml", ".json", ".tpl", ".txt", ".html", ".sql", ".po", ""}
FENCED_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`([^`]+)`")


def repository_files():
    for folder, subfolders, names in os.walk(ROOT):
        subfolders[:] = [
            name
            for name in subfolders
            if name == ".ci" or not re.fullmatch(r"\..*|__pycache__|build|dist|.*\.egg-info", name)
        ]
        yield from (Path(folder, name) for name in names)


FILES = sorted(repository_files())
PAGES = [file for file in FILES if file.suffix == ".md"]


def from_root(path):
    return path.relative_to(ROOT).as_posix()


@cache
def sources():
    """Return the text of every file that is neither a page, a stored sample, nor this test."""
    return {
        from_root(file): file.read_text(errors="replace")
        for file in FILES
        if file.suffix in TEXT_SUFFIXES
        and file != Path(__file__)
        and not re.match(r"tests/upgrades/[^/]+/", from_root(file))
    }


@cache
def words():
    return {word for text in sources().values() for word in re.findall(r"\w+", text)}


@cache
def definitions():
    """Return, for each capitalised name that Python code defines or imports, the texts of the files that do so."""
    found = {}
    pattern = re.compile(r"^ *(?:class (\w+)|(\w+)(?:: .+)? = |from \S+ import (.+))", re.MULTILINE)
    for path, text in sources().items():
        if path.endswith(".py"):
            for name in re.findall(r"\b_?[A-Z]\w+", " ".join(map("".join, pattern.findall(text)))):
                found.setdefault(name, []).append(text)
    return found


def prose(page):
    return FENCED_BLOCK.sub("", page.read_text())


def links(text):
    targets = re.findall(r"\]\(([^)\s]+)[^)]*\)", CODE_SPAN.sub("code", text))
    return [unquote(target) for target in targets if not re.match(r"\w+:", target)]


def anchors(text):
    """Return the anchors that GitHub gives the headings. A repeated one gets a number."""
    found = []
    for heading in re.findall(r"^#+ (.+)", text, re.MULTILINE):
        without_links = re.sub(r"\]\([^)]*\)", "", heading)
        found.append(re.sub(r"[^\w\- ]", "", without_links.strip().lower()).replace(" ", "-"))
    return {f"{anchor}-{found[:n].count(anchor)}" if anchor in found[:n] else anchor for n, anchor in enumerate(found)}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists():
        return False
    return not anchor or target.suffix != ".md" or anchor in anchors(prose(target))


def has_path(span):
    """A path may leave out its first folders, as `capture/scheduler.py` does, and may end in `::name`."""
    path, _, name = span.partition("::")
    if not name:
        return any(f"/{path.rstrip('/')}/" in f"/{from_root(file)}/" for file in FILES)
    return any(f"/{file}".endswith(f"/{path}") and has_words(text, [name]) for file, text in sources().items())


def has_dotted_name(span):
    package, *names = span.split(".")
    module = PACKAGES[package]
    while names and ((ROOT / module / names[0]).is_dir() or f"{module}/{names[0]}.py" in sources()):
        module = f"{module}/{names.pop(0)}"
    if has_words(sources().get(f"{module}.py") or sources().get(f"{module}/__init__.py", ""), names):
        return True
    # File names and table properties, such as tailrace.toml, look like modules. The code has them as strings.
    return any(f'"{span}' in text for path, text in sources().items() if not path.startswith("tests/"))


def has_words(text, names):
    return all(re.search(rf"\b{re.escape(name)}\b", text) for name in names)


def exists(span, *, is_about_code):
    """Say whether a code span names something that is there. A span that is not a name from the code passes.

    Only the pages about the code are held to bare names, because the others quote those of MySQL, Kafka and Spark.
    """
    span = re.sub(r"\(.*\)$", "", span)
    folders = "|".join([*PACKAGES, "connectors", "sinks", "pipeline", "tests", "helm", "monitoring", "compose", "docs"])
    if re.search(r"(^|[/.])[A-Z]+(/|\.py|$)", span):  # A placeholder or a keyword.
        return True
    if re.fullmatch(rf"({folders})/[\w./-]*(::\w+)?|[\w/]+/\w+\.py(::\w+)?", span):
        return has_path(span)
    if re.fullmatch(rf"({'|'.join(PACKAGES)})(\.\w+)+", span):
        return has_dotted_name(span)
    if re.fullmatch(r"test_\w+", span):
        return span in words()
    if not is_about_code:
        return True
    if re.fullmatch(r"\w+\.py", span):
        return has_path(span)
    if re.fullmatch(r"_?[A-Z][a-z]\w*(\.\w+)*", span):
        name, *members = span.split(".")
        is_defined = any(has_words(text, members) for text in definitions().get(name, []))
        return is_defined or name in {"True", "False", "None", "Makefile", "Dockerfile"}
    return not re.fullmatch(r"\w*_\w+", span) or span in words()


@pytest.mark.parametrize("page", PAGES, ids=from_root)
def test_links_resolve(page):
    assert [link for link in links(prose(page)) if not resolves(link, page)] == []


@pytest.mark.parametrize("page", PAGES, ids=from_root)
def test_names_from_the_code_exist(page):
    is_about_code = page.parent.name == "internals" or page.name == "architecture.md"
    assert [span for span in CODE_SPAN.findall(prose(page)) if not exists(span, is_about_code=is_about_code)] == []


def test_pages_that_other_files_mention_exist():
    mentions = [
        (path, link) for path, text in sources().items() for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", text)
    ]
    searched = {path for path, _ in mentions}
    assert searched >= {
        "tailrace/stream/lifecycle.py",
        "helm/values.yaml",
        "docker-compose.yml",
        "monitoring/alerts.yml",
    }
    assert [(path, link) for path, link in mentions if not resolves(link, ROOT / "README.md")] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {(DOCS / link.partition("#")[0]).resolve() for link in links(prose(index))}
    assert [from_root(page) for page in DOCS.rglob("*.md") if page != index and page.resolve() not in listed] == []


@pytest.mark.parametrize("link", ["missing.md", "#missing", "../README.md#missing", "images/missing.png"])
def test_a_broken_link_is_noticed(link):
    (found,) = links(f"See [the `page`]({link}), but not [a site](https://example.com).")
    assert not resolves(found, DOCS / "architecture.md")


@pytest.mark.parametrize(
    ("present", "missing"),
    [
        ("tailrace/errors.py", "tailrace/mistakes.py"),
        ("tests/upgrades/", "tests/downgrades/"),
        ("tailrace/errors.py::SqlError", "tailrace/errors.py::Mirror"),
        ("tailrace.errors.SqlError", "tailrace.errors.Mirror"),
        ("tailrace.connect(path)", "tailrace.disconnect(path)"),
        ("TailraceError.remedy", "TailraceError.cure"),
        ("TailraceError", "TailraceMistake"),
        ("test_examples_run", "test_examples_walk"),
    ],
)
def test_a_missing_name_is_noticed(present, missing):
    assert exists(present, is_about_code=True)
    assert not exists(missing, is_about_code=True)
