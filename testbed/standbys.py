"""A Postgres primary with a standby that can take over from it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from testbed.databases import Database
from testbed.servers.base import eventually
from testbed.servers.postgres import Postgres

_COPIES = "SELECT slot_name FROM pg_replication_slots WHERE synced AND NOT temporary AND invalidation_reason IS NULL"
_SLOTS = "SELECT slot_name FROM pg_replication_slots WHERE slot_type = 'logical' AND NOT temporary"


class Cluster(contextlib.ExitStack):
    """To its databases it is one server, namely the present primary. The standby is made when it is first used."""

    kind = "postgres"

    def __init__(self, version: str, *flags: str) -> None:
        super().__init__()
        self._version = version
        self._flags = flags
        self.primary = self.enter_context(Postgres(version, *flags))
        self._standby: Postgres | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.primary, name)

    @property
    def standby(self) -> Postgres:
        if self._standby is None:
            self._standby = self.enter_context(Postgres(self._version, *self._flags, standby_of=self.primary))
        return self._standby

    @contextlib.contextmanager
    def database(self) -> Iterator[Database]:
        with self.primary.database() as made:
            made.server = self  # type: ignore[assignment]
            yield made

    def urls(self, database: str, login: str = "postgres") -> str:
        """The url with both hosts, of which the present primary is the first."""
        return f"postgresql://{login}@127.0.0.1:{self.primary.port},127.0.0.1:{self.standby.port}/{database}"

    def copy_slots(self) -> None:
        """Set the two up as the manual asks, so that the standby gets each failover slot."""
        self.standby.configure(sync_replication_slots="on")
        self.primary.configure(synchronized_standby_slots=self.standby.slot)

    def has_copies(self) -> bool:
        """Whether every slot has a lasting copy. Repeated calls hurry that, while the slots are being read."""
        self.primary.execute("SELECT pg_log_standby_snapshot()")
        slots = set(self.primary.execute(_SLOTS))
        # The reload wakes the worker that copies them.
        return bool(slots) and slots <= set(self.standby.execute("SELECT pg_reload_conf()", _COPIES))

    def catch_up(self) -> None:
        self.standby.catch_up_with(self.primary)

    def detach(self) -> None:
        """Stop the standby's streaming, and let the primary and its readers go on without it."""
        if int(self._version) >= 17:
            self.primary.configure(synchronized_standby_slots="")
        self.standby.configure(primary_conninfo="")
        eventually(lambda: not self.standby.execute("SELECT 1 FROM pg_stat_wal_receiver"))

    def fail_over(self) -> None:
        """Crash the primary and promote the standby. The two then have each other's names."""
        successor = self.standby
        self.primary.crash()
        successor.promote()
        self._standby = self.primary
        self.primary = successor

    def rejoin(self) -> None:
        """Make the former primary a standby."""
        self.standby.rebuild_from(self.primary)
