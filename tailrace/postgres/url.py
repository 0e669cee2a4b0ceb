"""The url of a source or a sink as libpq's options, or which of its parts is wrong."""

import difflib
import os
import re
from typing import Final
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tailrace.config.passwords import Owner, plain_password_hint
from tailrace.errors import ConfigError

# A source is only read, so a role whose transactions are read-only by default must not make a primary unfit.
_TARGETS: Final = {"read-write": "primary", "read-only": "standby"} | {
    name: name for name in ("any", "primary", "standby", "prefer-standby")
}
_PARTS = re.compile(
    r"\w+://(?:(?P<user>[^:@/]*)(?::(?P<password>[^@/]*))?@)?(?P<host>[^/?]*)(?:/(?P<database>[^?]*))?(?:\?(?P<query>.*))?",
    re.DOTALL,
)


def parse_url(url: str, owner: Owner = "source") -> dict[str, str]:
    """Return libpq's options. Its own error messages are dropped, because they quote the url."""
    parts = match.groupdict("") if (match := _PARTS.fullmatch(url)) else {}
    if "@" in parts.get("host", "") + parts.get("database", ""):
        raise ConfigError(f"The user, password or database in the {owner}'s url holds a bare @ or /.", _form(owner))
    try:
        options = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        raise _malformed(parts, owner) from None
    if not options:
        raise ConfigError(f"The {owner}'s url names no host and no database.", _form(owner))
    if not all(re.fullmatch(r"\d{0,5}", port, re.ASCII) and int(port or 0) < 2**16 for port in _ports(options)):
        raise ConfigError(f"The port in the {owner}'s url is not a number up to 65535.", _form(owner))
    return options


def hosts_of(url: str) -> list[dict[str, str]]:
    """Return, for each of the url's hosts, the options that lead to it alone."""
    options = parse_url(url)
    lists = {name: options[name].split(",") for name in ("host", "hostaddr", "port") if options.get(name)}
    count = max(len(lists.get("host", [""])), len(lists.get("hostaddr", [""])))
    if len(lists.get("port", ())) == 1:
        lists["port"] *= count
    if any(len(values) != count for values in lists.values()):
        raise ConfigError("The source's url has different numbers of hosts and ports.", _form("source"))
    return [{name: values[n] for name, values in lists.items()} for n in range(count)]


def target_of(url: str) -> str | None:
    """Return the kind of server that target_session_attrs asks for, if it is set."""
    written = parse_url(url).get("target_session_attrs") or os.environ.get("PGTARGETSESSIONATTRS")
    if written and written not in _TARGETS:
        raise ConfigError(
            f"The source's url has the unknown target_session_attrs `{written}`.", f"Use one of {', '.join(_TARGETS)}."
        )
    return _TARGETS[written] if written else None


def _form(owner: Owner) -> str:
    return (
        "Write it as postgresql://USER@HOST:PORT/DATABASE?sslmode=MODE, and percent-encode any of @ / % within a part."
        f" {plain_password_hint(owner)}"
    )


def _ports(options: dict[str, str]) -> list[str]:
    return options.get("port", "").split(",")


def _malformed(parts: dict[str, str], owner: Owner) -> ConfigError:
    for part, text in parts.items():
        if re.search(r"%(?![0-9A-Fa-f]{2})|%00", text) or "\ufffd" in unquote(text):
            return ConfigError(
                f"The {part} in the {owner}'s url holds a % that does not encode a character.", _form(owner)
            )
        if " " in text:
            return ConfigError(
                f"The {part} in the {owner}'s url holds a space.", f"Write it as %20. {plain_password_hint(owner)}"
            )
    known = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
    query = parts.get("query", "")
    # With an @ in it, the query may be the rest of a password. So may whatever follows a `password` option.
    for pair in query.partition("password=")[0].split("&") if "@" not in query else ():
        name, *values = pair.split("=")
        if values and name not in known and pair != "ssl=true":
            near = difflib.get_close_matches(name, known, n=1)
            remedy = f"Did you mean {near[0]}?" if near else "Remove it. The url takes only libpq's options."
            return ConfigError(f"The {owner}'s url has the unknown option `{name}`.", remedy)
    if query:
        return ConfigError(f"The options in the {owner}'s url are not libpq's NAME=VALUE, joined by &.", _form(owner))
    return ConfigError(
        f"The host in the {owner}'s url is neither a name nor an IPv6 address in brackets.", _form(owner)
    )
