"""A source's password where it stands beside the url, in `password` or in `password_file`."""

from collections.abc import Callable

from tailrace.config.passwords import read_password
from tailrace.config.sources import DatabaseSourceConfig, SourceConfig
from tailrace.errors import SourceRefused

Password = Callable[[], str]
"""It is called for each connection, so that a rotated secret needs no restart."""


def separate_password(section: SourceConfig) -> Password | None:
    """None if the section has neither key."""
    if not isinstance(section, DatabaseSourceConfig):
        return None
    if path := section.password_file:
        return lambda: read_password(path, SourceRefused)
    given = section.password
    return None if given is None else lambda: given
