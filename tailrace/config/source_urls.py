"""The scheme of a source's url, and what to write instead of a url in the form of JDBC or SQLAlchemy."""

import re

from tailrace.config.registry import SOURCES, source_kind_of

_FOREIGN_SCHEME = re.compile(r"(?P<jdbc>jdbc:)?(?P<scheme>\w+)(?P<driver>[+:][\w:-]+)?://", re.IGNORECASE)
# Anything else may hold part of a badly escaped password, and is not repeated.
_PLAIN_ADDRESS = re.compile(
    r"(?:(?P<user>[\w.-]+)(?::[^@/?#]*)?@)?(?P<place>[\w.:,\[\]-]+/[\w.-]+)(?:\?(?P<query>[^@]*))?"
)


def scheme_problem(url: str) -> str | None:
    """Return what is wrong with the url's scheme, as the rest of a sentence about the url. It quotes no password."""
    if "://" in url and source_kind_of(url.partition("://")[0]):
        return None
    start = _FOREIGN_SCHEME.match(url)
    if not (start and (start["jdbc"] or start["driver"]) and source_kind_of(scheme := start["scheme"].lower())):
        *others, last = (f"{scheme}://" for kind in SOURCES.values() for scheme in kind.schemes)
        return f"must start with {', '.join(others)} or {last}"
    form = "JDBC" if start["jdbc"] else "SQLAlchemy"
    # The other forms have other names for these options, so they are not carried over.
    tls = ". Add its TLS options again, as `sslmode` for Postgres or `ssl-mode` for MySQL"
    return (
        f"is in the form of {form}. Write it as {scheme}://{_without_secrets(url[start.end() :])},"
        " and give the password in the source's `password` or `password_file`"
    ) + (tls if re.search(r"[?&]\w*ssl", url, re.IGNORECASE) else "")


def _without_secrets(address: str) -> str:
    if not (parts := _PLAIN_ADDRESS.fullmatch(address)):
        return "USER@HOST:PORT/DATABASE"
    option = re.search(r"(?:^|&)user=([\w.-]+)(?:&|$)", parts["query"] or "")
    return f"{parts['user'] or (option[1] if option else 'USER')}@{parts['place']}"
