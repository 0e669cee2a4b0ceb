"""Errors that a user can act on. Each kind says whether trying again can help, and what to do."""

from enum import Enum


class Retry(Enum):
    MANUAL = "manual"
    BACKOFF = "backoff"


class TailraceError(Exception):
    """A cause and its remedy. Neither may hold a secret or a row's value: both are logged and stored."""

    kind = "other"
    """Its name in logs and metrics. Alerts match on it, so it stays the same when the class is renamed."""
    retry = Retry.MANUAL
    exit_code = 1
    remedy = "Run `tailrace check`, and then `tailrace status`. They name what is wrong, and how to fix it."

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        if remedy is not None:
            self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\nFix: {self.remedy}"


class UsageError(TailraceError):
    kind = "usage_error"
    exit_code = 2
    remedy = "See `tailrace --help`."


class ConfigError(UsageError):
    kind = "config_error"
    remedy = "Correct the config, and run `tailrace check`."


class RestartNeeded(ConfigError):
    """A setting that a running process cannot take in anew, so the work ends and another process may take it over."""

    kind = "config_error"


class SqlError(TailraceError):
    kind = "sql_error"
    remedy = "Correct the statement. SHOW TABLES lists the tables, and DESCRIBE TABLE lists the columns of one."


class NotFound(TailraceError):
    """A database, table or version that does not exist."""

    kind = "not_found"
    remedy = "Check the name. SHOW TABLES lists the tables, and DESCRIBE HISTORY lists the versions of one."


class AccessDenied(TailraceError):
    kind = "access_denied"
    remedy = "Ask an admin to GRANT the right."


class MasterKeyError(TailraceError):
    kind = "master_key_error"
    remedy = "Restore the key that this warehouse was made with, as its key file or as TAILRACE_MASTER_KEY."


class StorageError(TailraceError):
    kind = "storage_error"
    retry = Retry.BACKOFF
    remedy = "Check the free space and permissions of the warehouse's folder."


class DamagedData(TailraceError):
    kind = "damaged_data"
    remedy = "Restore the file from a backup."


class UnsupportedTable(TailraceError):
    """A table that cannot be stored or read as it is."""

    kind = "unsupported_table"


class CommitConflict(TailraceError):
    kind = "commit_conflict"
    retry = Retry.BACKOFF
    remedy = "Try again; if it keeps happening, stop the other writer."


class SourceUnreachable(TailraceError):
    kind = "source_unreachable"
    retry = Retry.BACKOFF
    remedy = "Check that the server runs, and the host and port in the source's url."


class SourceRefused(TailraceError):
    """A wrong password, a missing grant, a failed certificate check or an unsuitable server setting."""

    kind = "source_refused"


class UnreadableLog(TailraceError):
    """A damaged or unknown event that could concern any table."""

    kind = "unreadable_log"
    remedy = "Run `tailrace teardown SOURCE` and sync again: that re-reads the tables and goes on after the event."


class PositionLost(TailraceError):
    """The server no longer has its log from where we stopped."""

    kind = "position_lost"
    remedy = "Keep the server's log for longer than Tailrace may be down."


class DifferentServer(TailraceError):
    kind = "different_server"
    remedy = (
        "Check the source's url. If the tables should follow this server from now on,"
        " run `tailrace teardown SOURCE` and sync again: they are then re-read from it."
    )


class KafkaUnreachable(TailraceError):
    kind = "kafka_unreachable"
    retry = Retry.BACKOFF
    remedy = "Check that the brokers run, and bootstrap_servers and the TLS and SASL settings under [kafka]."


class KafkaRefused(TailraceError):
    kind = "kafka_refused"
    remedy = (
        "Check the topic's settings and the user's ACLs. It needs Read, Write, Create and DescribeConfigs on"
        " Tailrace's topics, Read on its groups, and Write on its transactional ids."
    )


class KafkaFenced(TailraceError):
    kind = "kafka_fenced"
    remedy = "Another process has taken over this work. Run only one of them."
