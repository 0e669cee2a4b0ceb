"""Errors that a user can act on. Each kind says whether trying again can help, and what to do."""

import re
from enum import Enum


class Retry(Enum):
    MANUAL = "manual"
    BACKOFF = "backoff"


class TailraceError(Exception):
    """A cause and its remedy. Neither may hold a secret or a row's value: both are logged and stored."""

    retry = Retry.MANUAL
    exit_code = 1
    remedy = "See docs/failures.md."

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        if remedy is not None:
            self.remedy = remedy

    @classmethod
    def kind(cls) -> str:
        """Its name in logs and metrics."""
        return "other" if cls is TailraceError else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    def __str__(self) -> str:
        return f"{self.cause}\nFix: {self.remedy}"


class UsageError(TailraceError):
    exit_code = 2
    remedy = "See `tailrace --help`."


class ConfigError(UsageError):
    remedy = "See docs/configuration.md."


class SqlError(TailraceError):
    remedy = "See docs/sql.md."


class NotFound(TailraceError):
    """A database, table or version that does not exist."""


class AccessDenied(TailraceError):
    remedy = "See docs/permissions.md."


class MasterKeyError(TailraceError):
    remedy = "Restore the key that this warehouse was made with, as its key file or as TAILRACE_MASTER_KEY."


class StorageError(TailraceError):
    retry = Retry.BACKOFF
    remedy = "Check the free space and permissions of the warehouse's folder."


class DamagedData(TailraceError):
    remedy = "Restore the file from a backup."


class UnsupportedTable(TailraceError):
    """A table that cannot be stored or read as it is."""


class CommitConflict(TailraceError):
    retry = Retry.BACKOFF
    remedy = "Try again; if it keeps happening, stop the other writer."


class SourceUnreachable(TailraceError):
    retry = Retry.BACKOFF
    remedy = "Check that the server runs, and the host and port in the source's url."


class SourceRefused(TailraceError):
    """A wrong password, a missing grant, a failed certificate check or an unsuitable server setting."""


class UnreadableLog(TailraceError):
    """A damaged or unknown event that could concern any table."""

    remedy = "Run `tailrace teardown SOURCE` and sync again: that re-reads the tables and goes on after the event."


class PositionLost(TailraceError):
    """The server no longer has its log from where we stopped."""

    remedy = "Keep the server's log for longer than Tailrace may be down."


class DifferentServer(TailraceError):
    remedy = (
        "Check the source's url. If the tables should follow this server from now on,"
        " run `tailrace teardown SOURCE` and sync again: they are then re-read from it."
    )


class KafkaUnreachable(TailraceError):
    retry = Retry.BACKOFF
    remedy = "Check that the brokers run, and bootstrap_servers and the TLS and SASL settings under [kafka]."


class KafkaRefused(TailraceError):
    remedy = "Check the user's ACLs and the topic's settings; docs/kafka.md lists what Tailrace needs."


class KafkaFenced(TailraceError):
    remedy = "Another process has taken over this work. Run only one of them."
