"""A source's url: where the server is, who logs in, and how far its certificate is checked."""

import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from tailrace.config.passwords import plain_password_hint, two_passwords
from tailrace.config.values import matches_any
from tailrace.errors import ConfigError
from tailrace_connectors.passwords import Password

MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
OPTIONS = ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key")
_SYSTEM_DATABASES = ("mysql", "sys", "information_schema", "performance_schema", "mysql_innodb_cluster_metadata")
_FORM = (
    "Write it as mysql://USER@HOST:3306/DATABASE, and percent-encode any of @ : / ? # % [ ] within a part."
    f" {plain_password_hint('source')}"
)


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    user: str
    password: Callable[[], bytes] = field(repr=False)
    database: str
    ssl_mode: str
    tls: ssl.SSLContext | None
    tls_optional: bool
    has_client_certificate: bool
    names_ssl_mode: bool
    databases: tuple[str, ...] = ()
    """The patterns of a source that follows many databases. `database` is then empty."""

    def follows(self, database: str) -> bool:
        """Whether the patterns take in this database."""
        return database.lower() not in _SYSTEM_DATABASES and matches_any(database, self.databases)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_hosts(url: str, separate: Password | None = None, databases: tuple[str, ...] = ()) -> list[Address]:
    """Return an address for each of the url's hosts, between which there are commas."""
    parts = re.fullmatch(r"([^/]*//(?:[^/?#]*@)?)([^/?#@]*)([^@]*)", url, re.DOTALL)
    urls = [parts[1] + host + parts[3] for host in parts[2].split(",")] if parts else [url]
    return [parse_url(each, separate, databases) for each in urls]


def parse_url(url: str, separate: Password | None = None, databases: tuple[str, ...] = ()) -> Address:
    # A badly escaped password ends up in other parts, so none is quoted until the url is known to be well-formed.
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ConfigError("The source's url has a bracket that does not enclose an IPv6 host.", _FORM) from None
    if "@" in parts.path + parts.query + parts.fragment:
        cause = "The password in the source's url holds a bare / ? or #, or a later part holds a bare @."
        raise ConfigError(cause, _FORM)
    if "#" in url:
        raise ConfigError("The database or an option in the source's url holds a bare #.", _FORM)
    try:
        port = parts.port
    except ValueError:
        raise ConfigError("The port in the source's url is not a number up to 65535.", _FORM) from None
    if separate and parts.password:
        raise two_passwords("source")
    user = unquote(parts.username or "")
    host = parts.hostname or ""
    database = unquote(parts.path[1:])
    for part, value in (("user", user), ("host", host), ("database", database or databases)):
        if not value:
            raise ConfigError(f"The source's url names no {part}.", _FORM)
    if database and databases:
        remedy = "Take the database out of the url, or remove `databases`."
        raise ConfigError("The source has `databases`, but its url names a database too.", remedy)
    options = _options(parts.query)
    mode = _mode(options)
    tls_optional = mode == "PREFERRED" and options.keys() <= {"ssl-mode"}
    tls = _tls(mode, options)
    return Address(
        host,
        port or 3306,
        user,
        lambda: separate().encode(errors="surrogateescape") if separate else unquote_to_bytes(parts.password or ""),
        database,
        mode,
        tls,
        tls_optional,
        has_client_certificate="ssl-cert" in options,
        names_ssl_mode="ssl-mode" in options,
        databases=databases,
    )


def _options(query: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        written, _, value = pair.partition("=")
        name = unquote(written).lower().replace("_", "-")
        if name not in OPTIONS:
            raise ConfigError(f"The source's url has the unknown option `{written}`.", f"Use {', '.join(OPTIONS)}.")
        if name in options or not value:
            raise ConfigError(f"The source's url must give `{name}` exactly one value.", f"Write {name}=VALUE once.")
        options[name] = unquote(value)
    return options


def _mode(options: dict[str, str]) -> str:
    written = options.get("ssl-mode", "VERIFY_CA" if "ssl-ca" in options else "PREFERRED")
    mode = written.upper().replace("-", "_")
    if mode not in MODES:
        raise ConfigError(f"The source's url has the unknown ssl-mode `{written}`.", f"Use one of {', '.join(MODES)}.")
    if mode == "DISABLED" and len(options) > 1:
        raise ConfigError("The source's url names TLS files but has ssl-mode=DISABLED.", "Remove one or the other.")
    if mode == "VERIFY_CA" and "ssl-ca" not in options:
        raise ConfigError("ssl-mode=VERIFY_CA needs an authority to trust.", "Add ssl-ca=/path/to/ca.pem to the url.")
    if "ssl-key" in options and "ssl-cert" not in options:
        raise ConfigError("The source's url has ssl-key without ssl-cert.", "Add ssl-cert=/path/to/cert.pem to it.")
    return mode


def _tls(mode: str, options: dict[str, str]) -> ssl.SSLContext | None:
    if mode == "DISABLED":
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "VERIFY_IDENTITY"
    try:
        if "ssl-ca" in options:
            context.load_verify_locations(options["ssl-ca"])
        elif mode == "VERIFY_IDENTITY":
            context.load_default_certs()
        else:
            context.verify_mode = ssl.CERT_NONE
        if "ssl-cert" in options:
            # Without a passphrase, OpenSSL would prompt for that of an encrypted key.
            context.load_cert_chain(options["ssl-cert"], options.get("ssl-key"), password="")
    except (OSError, ValueError) as error:
        files = ", ".join(f"{name}={value}" for name, value in options.items() if name != "ssl-mode")
        remedy = "Give the paths of readable PEM files; the key must match the certificate and have no passphrase."
        raise ConfigError(f"Cannot load {files}: {error}", remedy) from None
    return context
