"""Opening a connection: the url's options, and TLS once the server has been reached over it."""

import os
from collections.abc import Mapping
from typing import Any, Final

import psycopg
from psycopg.conninfo import make_conninfo

from tailrace.config.passwords import Owner
from tailrace.postgres.login_failures import explained

_DEFAULT_OPTIONS: Final = {
    "connect_timeout": "10",
    "fallback_application_name": "tailrace",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}


def connect(given: Mapping[str, str], owner: Owner, *, used_tls_before: bool) -> psycopg.Connection[Any]:
    """Log in with libpq's options, or raise LoginFailed. The connection autocommits, and takes parameters as `$1`."""
    options = {**_DEFAULT_OPTIONS, **given, "client_encoding": "UTF8"}
    keeps_tls = used_tls_before and not _names_sslmode(options)
    if keeps_tls:
        options["sslmode"] = "require"
    try:
        return psycopg.connect(
            make_conninfo("", **options), autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor
        )
    except psycopg.Error as error:
        raise explained(error, options, owner, keeps_tls=keeps_tls) from None


def _names_sslmode(options: Mapping[str, str]) -> bool:
    if "sslmode" in options or os.environ.get("PGSSLMODE"):
        return True
    # A service file or sslrootcert=system may choose a stricter mode, which `require` must not replace. libpq
    # resolves all options before it rejects the invalid one, so this never connects.
    probe = psycopg.pq.PGconn.connect_start(make_conninfo("", **{**options, "channel_binding": "invalid"}).encode())
    try:
        return any(option.keyword == b"sslmode" and option.val not in (None, b"prefer") for option in probe.info)
    finally:
        probe.finish()
