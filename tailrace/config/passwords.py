"""A password that stands beside a url, in `password` or in `password_file`."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from tailrace.errors import ConfigError, TailraceError

Owner = Literal["source", "sink"]
"""The kind of section that holds the url, as errors name it."""

MAX_FILE_CHARACTERS = 64 * 1024


def plain_password_hint(owner: Owner) -> str:
    return f"The {owner}'s `password` takes a password as it is, with no percent-encoding."


def two_passwords(owner: Owner) -> ConfigError:
    return ConfigError(
        f"The {owner}'s url holds a password, and the {owner} also has `password` or `password_file`.",
        "Take the password out of the url.",
    )


def read_password(path: Path, refusal: Callable[[str, str], TailraceError]) -> str:
    # These are refusals rather than config errors, since a daemon must keep trying while the file is replaced.
    remedy = "Save the password alone in that file, as one line of UTF-8 that Tailrace's user may read."
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise refusal(f"Cannot read the password_file {path}: {error.strerror}.", remedy) from None
    except UnicodeError:
        raise refusal(f"The password_file {path} is not in UTF-8.", remedy) from None
    password = text.rstrip("\n")
    if not password:
        raise refusal(f"The password_file {path} is empty.", remedy)
    if "\n" in password or "\0" in password or len(text) > MAX_FILE_CHARACTERS:
        raise refusal(f"The password_file {path} holds more than one short line of text.", remedy)
    return password
