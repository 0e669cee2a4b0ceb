"""The kinds of value that the sections of the config share."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_RELATIVE_FILE_OPTION = re.compile(r"[?&](ssl[-_]?(ca|cert|key|rootcert|crl)|passfile)=(?!/|%2F|(system)?(&|$))", re.I)


def _seconds(text: object) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)", text) if isinstance(text, str) else None
    if not match or not float(match[1]):
        raise ValueError('must be a time above zero with its unit, such as "250ms", "5s" or "1m"')
    return float(match[1]) * _SECONDS[match[2]]


def beside_config(text: object, info: ValidationInfo) -> Path:
    if not isinstance(text, str) or not text or "://" in text:
        raise ValueError("must be a path on this machine")
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / Path(text).expanduser()


def with_files_beside_config(url: str, info: ValidationInfo) -> str:
    address, mark, query = url.partition("?")
    folder = quote(str((info.context or {}).get("folder", ".")))
    return address + _RELATIVE_FILE_OPTION.sub(lambda option: f"{option[0]}{folder}/", mark + query)


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,62}", text):
        raise ValueError("must be a name of 1 to 63 letters, digits, _ or -")
    return text


Duration = Annotated[float, BeforeValidator(_seconds)]
LocalPath = Annotated[Path, BeforeValidator(beside_config)]
Name = Annotated[str, AfterValidator(_name)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def matches_any(name: str, patterns: tuple[str, ...]) -> bool:
    """A pattern is a name, or has the shell's wildcards. Letter case does not matter."""
    folded = name.casefold()
    return any(folded == pattern.casefold() or fnmatchcase(folded, pattern.casefold()) for pattern in patterns)
