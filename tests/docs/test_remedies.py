"""A user who installed Tailrace has no repository, so no message may send them to one of its files."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
REPOSITORY_PATH = re.compile(r"\b(docs|helm|monitoring|testbed)/\w|\w\.md\b")


def texts_but_docstrings(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str) and n not in docstrings]


def test_no_message_names_a_path_in_the_repository():
    files = [path for top in ("tailrace", "connectors", "sinks", "pipeline") for path in (ROOT / top).rglob("*.py")]
    texts = [text for path in files for text in texts_but_docstrings(path)]
    assert "Try again; if it keeps happening, stop the other writer." in texts
    assert [text for text in texts if REPOSITORY_PATH.search(text)] == []
