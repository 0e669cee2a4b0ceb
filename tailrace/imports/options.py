"""The options of an import, as they follow its location in brackets."""

import codecs
import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tailrace.errors import SqlError

FORMATS = {
    **{name: name for name in ("csv", "tsv", "json", "parquet", "xlsx")},
    "jsonl": "json",
    "ndjson": "json",
    "tab": "tsv",
    "pq": "parquet",
    "xlsm": "xlsx",
}
"""The formats, by name or file extension."""


@dataclass(frozen=True)
class Options:
    """An option that is None is worked out from the file."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quote: str = '"'
    escape: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    footer_rows: int | None = None
    trim: bool = True
    null: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    text_columns: tuple[str, ...] = ()
    sheet: str | None = None
    force: bool = False
    endpoint: str | None = field(default=None, repr=False)
    region: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    security_token: str | None = field(default=None, repr=False)


NAMES = [option.name.upper() for option in dataclasses.fields(Options)]


def make_options(given: Mapping[str, str]) -> Options:
    """Parse the options from the text of each value. Their keys are among NAMES."""
    values = {}
    for name, text in given.items():
        parse, expected = _PARSERS.get(name, (str, ""))
        try:
            values[name.lower()] = parse(text)
        except (ValueError, LookupError):
            raise SqlError(f"{name} must be {expected}.", f"Correct {name}, or leave it out.") from None
    options = Options(**values)
    if bool(options.access_key) != bool(options.secret_key) or (options.security_token and not options.access_key):
        raise SqlError("ACCESS_KEY and SECRET_KEY go together, and SECURITY_TOKEN needs both.", "Give both or neither.")
    if options.delimiter in (options.quote, options.escape or options.quote):
        raise SqlError("DELIMITER must differ from QUOTE and ESCAPE.", "Give each a character of its own.")
    return options


def _matching(pattern: str, finish: Callable[[str], Any] = str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if not re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE):
            raise ValueError
        return finish(text)

    return parse


def _encoding(text: str) -> str:
    "".encode(text)  # Refuses codecs that are not for text, such as zlib.
    name = codecs.lookup(text).name
    return "gb18030" if name in ("gbk", "gb2312") else name


_FLAG = _matching("true|false", lambda text: text.lower() == "true"), "TRUE or FALSE"
_COUNT = _matching(r"\d{1,6}", int), "a number of rows"
_CREDENTIAL = _matching("[!-~]*"), "printable ASCII with no spaces"
_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "FORMAT": (lambda text: FORMATS[text.lower()], "csv, tsv, json, jsonl, parquet or xlsx"),
    "ENCODING": (_encoding, "the name of an encoding, such as 'utf-8', 'gbk' or 'windows-1252'"),
    "DELIMITER": (
        _matching(r"\\t|[\x01-\t\x0b\x0c\x0e-\x7f]", lambda text: text.replace("\\t", "\t")),
        r"one ASCII character, or '\t'",
    ),
    "QUOTE": (_matching("[!-~]?"), "one ASCII character, or '' for none"),
    "ESCAPE": (_matching("[!-~]"), "one ASCII character"),
    "HEADER": _FLAG,
    "SKIP_ROWS": _COUNT,
    "FOOTER_ROWS": _COUNT,
    "TRIM": _FLAG,
    "DECIMAL": (_matching("[.,]"), "'.' or ','"),
    "DATE_ORDER": (_matching("DMY|MDY", str.upper), "'DMY' or 'MDY'"),
    "TEXT_COLUMNS": (lambda text: tuple(name.strip() for name in text.split(",")), ""),
    "FORCE": _FLAG,
    "REGION": (_matching("[a-z0-9_-]{1,64}"), "a region such as 'eu-west-1'"),
    "ACCESS_KEY": _CREDENTIAL,
    "SECURITY_TOKEN": _CREDENTIAL,
}
