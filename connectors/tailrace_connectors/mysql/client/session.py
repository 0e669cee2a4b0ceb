"""One logged-in connection, whose every failure is a TailraceError."""

import codecs
import contextlib
import re
import socket
import ssl
from collections.abc import Iterator
from typing import Any, Self

import pymysql
from pymysql.constants import ER

from tailrace.base import liveness
from tailrace.errors import SourceRefused, SourceUnreachable, TailraceError
from tailrace_connectors.mysql.client.table_names import server_name, stream_name
from tailrace_connectors.mysql.client.url import Address
from tailrace_connectors.source import TlsHistory

OLDEST_VERSIONS = {"MySQL": (8, 0, 17), "MariaDB": (10, 11)}
CONNECT_SECONDS = 10
ANSWER_SECONDS = 120
YEAR_SECONDS = 365 * 86_400

_TLS_NOT_OFFERED = 2026
_TLS_DEMANDED = 3159
_IDLE_TOO_LONG = 4031
_KILLED = 1927
_ACCOUNT_LOCKED = (3118, 4151)
_PASSWORD_EXPIRED = (1820, 1862)
_CLIENT_ERRORS = range(2000, 3000)
_HUNG_UP = (2006, 2013)
_TRANSIENT = (
    ER.CON_COUNT_ERROR,
    ER.SERVER_SHUTDOWN,
    ER.TOO_MANY_USER_CONNECTIONS,
    ER.USER_LIMIT_REACHED,
    ER.QUERY_INTERRUPTED,
    ER.NET_READ_ERROR,
    ER.NET_READ_INTERRUPTED,
    ER.NET_ERROR_ON_WRITE,
    ER.NET_WRITE_INTERRUPTED,
    _IDLE_TOO_LONG,
    _KILLED,
)
# No setting that affects a value's text or a timeout may be left to the server's defaults.
_SETTINGS = f"""
    SET sql_mode = '', time_zone = '+00:00', lock_wait_timeout = 30,
    sql_select_limit = 18446744073709551615, sql_big_selects = ON, sql_quote_show_create = ON,
    net_write_timeout = {YEAR_SECONDS}, wait_timeout = {YEAR_SECONDS}, completion_type = 'NO_CHAIN',
"""
_MYSQL_SETTINGS = """
    transaction_isolation = 'REPEATABLE-READ', max_execution_time = 0
    /*!80030 , show_gipk_in_create_table_and_information_schema = ON */
"""
_MARIADB_SETTINGS = """
    tx_isolation = 'REPEATABLE-READ', max_statement_time = 0, idle_transaction_timeout = 0,
    idle_readonly_transaction_timeout = 0, query_cache_type = OFF, max_recursive_iterations = 256
"""


# The driver takes only a codec's name, and decodes strictly. MariaDB's catalog shows binary defaults and labels as
# their raw bytes, which must become U+FFFD rather than stop the whole source.
_LENIENT_UTF8 = "tailrace_lenient_utf8"
_CODEC = codecs.CodecInfo(
    codecs.getencoder("utf-8"), lambda data, errors="": (str(data, "utf-8", "replace"), len(data))
)
codecs.register(lambda name: _CODEC if name == _LENIENT_UTF8 else None)


class StatementFailed(SourceRefused):
    """The server answered a command with an error, and the connection lives on."""

    kind = "statement_failed"
    remedy = "Run `tailrace check`, which names each setting and grant that is missing."

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"MySQL answered with error {code}: {message}")
        self.code = code
        self.message = message


class Ignoring:
    """Like `contextlib.suppress`, for a statement that fails with one of these error codes."""

    def __init__(self, *codes: int) -> None:
        self._codes = codes

    def __enter__(self) -> None: ...

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        return isinstance(error, StatementFailed) and error.code in self._codes


def text_of(value: str | bytes) -> str:
    """Decode a value of information_schema, parts of which some releases declare as binary."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def quoted(*names: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)


class Session:
    def __init__(self, address: Address, tls_history: TlsHistory | None = None) -> None:
        self.address = address
        tls_history = tls_history or TlsHistory()
        may_fall_back = address.tls_optional and (address.names_ssl_mode or not tls_history.was_used)
        try:
            self._connection = _log_in(address, address.tls, may_fall_back=may_fall_back)
        except TailraceError:
            raise
        except Exception as error:  # The driver raises anything at all when the other end is not MySQL.
            raise _login_failure(address, error) from None
        # The driver has one timeout for the handshake and for queries, and no public way to change it.
        self._connection._read_timeout = ANSWER_SECONDS  # type: ignore[attr-defined]
        self._connection.encoding = _LENIENT_UTF8
        version = self._connection.get_server_info()
        self.is_mariadb = "MariaDB" in version
        version = version.removeprefix("5.5.5-")  # MariaDB puts that in front, for old replicas.
        self.version = tuple(map(int, re.findall(r"\d+", version)[:3]))
        try:
            if isinstance(self._connection._sock, ssl.SSLSocket):  # type: ignore[attr-defined]
                tls_history.note_use()
            _require_supported("MariaDB" if self.is_mariadb else "MySQL", self.version, version)
            self.rows(_SETTINGS + (_MARIADB_SETTINGS if self.is_mariadb else _MYSQL_SETTINGS))
            self.has_gtids = self.is_mariadb or self.value("SELECT @@GLOBAL.gtid_mode") == "ON"
            """Whether positions are GTID sets rather than binlog offsets, as of the login."""
        except TailraceError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        return self._connection.open

    def rows(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._translated(), self._connection.cursor() as cursor:
            cursor.execute(statement, parameters or None)
            return list(cursor.fetchall())

    def records(self, statement: str) -> list[dict[str, Any]]:
        with self._translated(), self._connection.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def value(self, statement: str) -> Any:
        return self.rows(statement)[0][0]

    def literal(self, value: str | list[str]) -> str:
        """Quote text, or a list of texts for IN. The result suits only a statement that takes no parameters."""
        return str(self._connection.escape(value))

    def server_name(self, name: str) -> tuple[str, str]:
        return server_name(self.address.database, name)

    def stream_name(self, table: tuple[str, str]) -> str:
        return stream_name(self.address.database, table)

    def quoted_table(self, name: str) -> str:
        return quoted(*self.server_name(name))

    def now(self) -> float:
        """Return the Unix time by the server's clock."""
        return float(self.value("SELECT UNIX_TIMESTAMP(NOW(6))"))

    def now_in_microseconds(self) -> int:
        return round(self.now() * 1e6)

    def account(self) -> str:
        """The logged-in account, as GRANT wants it."""
        user, _, host = self.value("SELECT CURRENT_USER()").rpartition("@")
        return "@".join("'" + part.replace("'", "''") + "'" for part in (user, host))

    def send(self, command: int, body: bytes) -> socket.socket:
        """Send a command past the driver. The caller reads the whole answer from the socket, or closes the session."""
        with self._translated():
            self._connection._execute_command(command, body)  # type: ignore[attr-defined]
        stream: socket.socket = self._connection._sock  # type: ignore[attr-defined]
        return stream

    def first_payloads(self, command: int, body: bytes, count: int) -> list[bytes]:
        """Return the start of a command's answer. The session must be closed afterwards."""
        self.send(command, body)
        with self._translated():
            return [self._connection._read_packet().get_all_data() for _ in range(count)]  # type: ignore[no-untyped-call]

    def failure(self, code: int, message: str) -> TailraceError:
        """Translate what the server or the driver reported, and close the session if it is of no more use."""
        if code == 0 or code in _CLIENT_ERRORS or code in _TRANSIENT:
            return self.lost(message or "it is closed")
        if code in _PASSWORD_EXPIRED:  # MariaDB lets such a login in.
            return SourceRefused(f"The password of {self.address.user} has expired.", _login_remedy(code))
        if code == ER.SPECIFIC_ACCESS_DENIED_ERROR:  # The server suggests SUPER beside the privilege that is enough.
            message = re.sub(r"SUPER(, | or )|(, | or )SUPER", "", message)
        return StatementFailed(code, message)

    def lost(self, why: str) -> SourceUnreachable:
        self.close()
        return SourceUnreachable(f"Lost the connection to MySQL at {self.address}: {why}")

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            with liveness.waiting(ANSWER_SECONDS):
                yield
        except pymysql.MySQLError as error:
            raise self.failure(*_code_and_message(error)) from None


def _log_in(
    address: Address, tls: ssl.SSLContext | None, *, may_fall_back: bool
) -> "pymysql.Connection[pymysql.cursors.Cursor]":
    # The driver's own fallback to plain text loads the system's certificates for each connection, to no purpose.
    try:
        return pymysql.connect(
            host=address.host,
            port=address.port,
            user=address.user,
            password=address.password(),
            ssl=tls,
            ssl_disabled=tls is None,
            charset="utf8mb4",
            autocommit=True,
            connect_timeout=CONNECT_SECONDS,
            read_timeout=CONNECT_SECONDS,
            write_timeout=ANSWER_SECONDS,
            program_name="tailrace",
        )
    except pymysql.OperationalError as error:
        if not (tls and may_fall_back and error.args[0] == _TLS_NOT_OFFERED):
            raise
    return _log_in(address, None, may_fall_back=False)


def _require_supported(product: str, numbers: tuple[int, ...], version: str) -> None:
    if numbers < OLDEST_VERSIONS[product]:
        needed = f"{product} {'.'.join(map(str, OLDEST_VERSIONS[product]))} or newer"
        raise SourceRefused(f"The server is {product} {version}, but must be {needed}.", "Upgrade the server.")


def _code_and_message(error: Exception) -> tuple[int, str]:
    match error.args:
        case (int(code), str(message)) if isinstance(error, pymysql.MySQLError):
            return code, message
    return 0, "its answer is not in MySQL's protocol"


def _login_failure(address: Address, error: Exception) -> TailraceError:
    code, message = _code_and_message(error)
    cause = getattr(error, "original_exception", error.__context__)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return SourceRefused(
            f"The certificate of MySQL at {address} fails the check of ssl-mode={address.ssl_mode}:"
            f" {cause.verify_message}",
            "Set ssl-ca in the url to the authority that signed it, and use a host name that it was issued for.",
        )
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return SourceRefused(
            f"TLS with MySQL at {address} failed: {cause.reason}",
            "Check that the server allows TLS 1.2 or newer, and trusts the url's ssl-cert.",
        )
    hung_up = code in _HUNG_UP or isinstance(cause, ssl.SSLError | ConnectionResetError | BrokenPipeError)
    if address.has_client_certificate and hung_up:
        # TLS 1.3 refuses a certificate after the handshake, and the hang-up can overtake the alert that says so.
        remedy = "Check that the server runs, and trusts the url's ssl-cert."
        return SourceUnreachable(f"MySQL at {address} hung up during the login.", remedy)
    if isinstance(error, RuntimeError) and "pynacl" in str(error):
        cause = f"The account {address.user} logs in with ed25519, for which the driver needs PyNaCl."
        return SourceRefused(cause, "Run `pip install PyNaCl`, or give the account a mysql_native_password.")
    if code == _TLS_NOT_OFFERED and address.tls_optional:
        return SourceRefused(
            f"MySQL at {address} was reached over TLS before, but does not offer it now. No password was sent.",
            "Check that the address still leads to your server, and restore its certificate."
            " To connect without TLS, add ssl-mode=PREFERRED or ssl-mode=DISABLED to the url.",
        )
    if code == _TLS_NOT_OFFERED:
        remedy = "Give the server a certificate, or set ssl-mode=DISABLED in the url."
        return SourceRefused(f"The url asks for TLS, but MySQL at {address} does not offer it.", remedy)
    if code == 0 or code in _CLIENT_ERRORS or code in _TRANSIENT:
        return SourceUnreachable(f"Cannot reach MySQL at {address}: {cause if isinstance(cause, OSError) else message}")
    return SourceRefused(f"MySQL at {address} refused the login of {address.user}: {message}", _login_remedy(code))


def _login_remedy(code: int) -> str:
    if code == _TLS_DEMANDED:
        return "Set ssl-mode=REQUIRED or stricter in the url."
    if code in _ACCOUNT_LOCKED:
        return "Unlock the account with ALTER USER ... ACCOUNT UNLOCK."
    if code in _PASSWORD_EXPIRED:
        return "Set a new password with ALTER USER ... IDENTIFIED BY, and give it to the source."
    return (
        "Check the user and the password (percent-encoded, if it is in the url), that the account may log in from"
        " this host, and that the url has the TLS options which the account requires."
    )
