"""`init`: a commented config for one source."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tailrace.config.registry import source_kind_of
from tailrace.config.source_urls import scheme_problem
from tailrace.errors import UsageError
from tailrace_connectors.postgres.server.names import suggested_publication

_TEMPLATE = """\
# Paths are relative to this file. ${{NAME}} reads the environment. Commented values are defaults or examples.

[warehouse]
path = "warehouse"            # or s3://bucket/prefix, which needs a catalog
# catalog = "postgresql://user:password@host/database"   # by default SQLite, inside a local warehouse
# encryption = true           # for new tables; false lets any Delta reader open them
# key_file = "tailrace.key"   # made with the warehouse. Back it up: without it the tables are lost

[sources.{name}]  # its tables land in the database `{name}`
url = {url}
# password = "${{PASSWORD}}"    # if the url has none; or password_file, which is read again at each connection
{publication}# tables = ["*"]
# exclude = []
# commit_interval = "5s"
# deletion_vectors = true     # false: copy-on-write, for older Delta readers
# on_drop = "drop"            # "keep" makes a table that the source drops a managed one

# [sources.{name}.table.orders]
# partition_by = ["region"]
# exclude_columns = ["card_number"]
# hash_columns = ["email"]
# encryption = false          # opens this table alone to other Delta readers
"""
_PUBLICATION = """\
# Recommended: follow a publication that an administrator makes. The role then only reads, and need not own the tables.
# publication = "{name}"
"""


def write_starter_config(path: Path, url: str) -> None:
    """Write the config so that only its owner can read it, because the URL may hold a password."""
    if problem := scheme_problem(url):
        raise UsageError(f"That URL {problem}.", "Run `tailrace init` again with such a URL.")
    try:
        parts = urlsplit(url)
        database = unquote(parts.path.lstrip("/"))
    except ValueError:
        database = ""
    # An unescaped / in a password would put the rest of the password into the source's name.
    if not database or "@" in parts.path + parts.fragment:
        raise UsageError(
            "That URL names no database, or its password holds a character that must be percent-encoded.",
            "Write mysql://user:password@host:3306/database or postgresql://user:password@host:5432/database,"
            " and percent-encode any of @ : / ? # % in the password.",
        )
    name = re.sub(r"[^A-Za-z0-9_]+", "_", database).strip("_")[:63] or "source"
    is_postgres = source_kind_of(parts.scheme) == "postgres"
    publication = _PUBLICATION.format(name=suggested_publication(name)) if is_postgres else ""
    text = _TEMPLATE.format(name=name, url=json.dumps(url, ensure_ascii=False), publication=publication)
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError(f"{path} already exists.", "Add the source to it, or name another file with -c.") from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.", "Name another file with -c.") from None
