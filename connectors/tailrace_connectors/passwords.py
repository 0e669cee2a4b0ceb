"""A source's password where it stands beside the url, in `password` or in `password_file`."""

from collections.abc import Callable
from pathlib import Path

from tailrace.config.sources import DatabaseSourceConfig, SourceConfig
from tailrace.errors import ConfigError, SourceRefused

Password = Callable[[], str]
"""It is called for each connection, so that a rotated secret needs no restart."""

MAX_FILE_CHARACTERS = 64 * 1024
PLAIN_PASSWORD_HINT = "The source's `password` takes a password as it is, with no percent-encoding."


def separate_password(section: SourceConfig) -> Password | None:
    """None if the section has neither key."""
    if not isinstance(section, DatabaseSourceConfig):
        return None
    if path := section.password_file:
        return lambda: _read(path)
    given = section.password
    return None if given is None else lambda: given


def two_passwords() -> ConfigError:
    return ConfigError(
        "The source's url holds a password, and the source also has `password` or `password_file`.",
        "Take the password out of the url.",
    )


def _read(path: Path) -> str:
    # These are refusals rather than config errors, since a daemon must keep trying while the file is replaced.
    remedy = "Save the password alone in that file, as one line of UTF-8 that Tailrace's user may read."
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise SourceRefused(f"Cannot read the password_file {path}: {error.strerror}.", remedy) from None
    except UnicodeError:
        raise SourceRefused(f"The password_file {path} is not in UTF-8.", remedy) from None
    password = text.rstrip("\n")
    if not password:
        raise SourceRefused(f"The password_file {path} is empty.", remedy)
    if "\n" in password or "\0" in password or len(text) > MAX_FILE_CHARACTERS:
        raise SourceRefused(f"The password_file {path} holds more than one short line of text.", remedy)
    return password
