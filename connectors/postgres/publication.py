"""The publication that says which tables the slot's log carries."""

from collections.abc import Collection, Sequence

from connectors.postgres.catalog import Catalog, Relation
from connectors.postgres.failures import UNDEFINED_TABLE, SourceBusy, StatementFailed, quoted
from connectors.postgres.session import Session
from connectors.postgres.tables import Unfit, replica_key
from tailrace.errors import PositionLost

LOCK_WAIT_SECONDS = 5
"""The other tables wait meanwhile. Longer than autovacuum takes to give way."""


class Publication:
    """Holds partitions one by one, never their parent: that would take in future ones with no replica identity."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self.name = session, name

    def exists(self) -> bool:
        return bool(self._session.rows("SELECT 1 FROM pg_publication WHERE pubname = $1", self.name))

    def create(self) -> None:
        self._session.rows(f"CREATE PUBLICATION {self.name} WITH ({self._options()})")

    def drop(self) -> bool:
        existed = self.exists()
        self._session.rows(f"DROP PUBLICATION IF EXISTS {self.name}", patient=True)
        return existed

    def verify(self) -> None:
        if not self.exists():
            raise PositionLost(f"The publication {self.name} is gone.", "Do not drop Tailrace's publication.")

    def restore_options(self) -> None:
        intact = self._session.rows(
            "SELECT 1 FROM pg_publication p WHERE pubname = $1 AND pubinsert AND pubupdate AND pubdelete"
            " AND pubtruncate AND NOT pubviaroot AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'",
            self.name,
        )
        if not intact:
            self.verify()
            self._session.rows(f"ALTER PUBLICATION {self.name} SET ({self._options()})")

    def keep_only(self, oids: Collection[int]) -> None:
        """Also takes out tables that someone gave a row filter or a column list."""
        surplus = self._session.rows(
            "SELECT prrelid::regclass::text FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid"
            " WHERE pubname = $1 AND (prrelid <> ALL($2::oid[]) OR prqual IS NOT NULL OR prattrs IS NOT NULL)",
            self.name,
            list(oids),
        )
        for (table,) in surplus:
            try:
                self._session.rows(f"ALTER PUBLICATION {self.name} DROP TABLE ONLY {table}", patient=True)
            except StatementFailed as failure:
                if failure.sqlstate in UNDEFINED_TABLE:
                    raise SourceBusy(f"{table} was dropped or renamed while it left the publication.") from None
                raise

    def add(self, root: Relation) -> None:
        """Publish the table's missing parts, or raise Unfit."""
        if not (missing := _unpublished(root)):
            return
        tables = ", ".join(f"ONLY {leaf.sql_name}" for leaf in missing)
        try:
            with self._session.transaction():
                lock_briefly(self._session, root, f"ALTER PUBLICATION {self.name} ADD TABLE {tables}")
                # Only now are the tables locked against losing their replica identity or their names.
                locked = Catalog(self._session, self.name).read([root.oid]).get(root.oid)
                if locked is None or {leaf.oid for leaf in _unpublished(locked)} & {leaf.oid for leaf in missing}:
                    raise Unfit(f"{root.sql_name} was replaced while it was being published.", "Sync again.")
                replica_key(locked)
        except StatementFailed as failure:
            self.verify()
            raise Unfit(
                f"{root.sql_name} cannot join the publication {quoted(self.name)}. {failure.cause}", failure.remedy
            ) from None

    def _options(self) -> str:
        generated = ", publish_generated_columns = stored" if self._session.pgconn.server_version >= 180000 else ""
        return f"publish = 'insert, update, delete, truncate', publish_via_partition_root = false{generated}"


def lock_briefly(session: Session, root: Relation, statement: str) -> None:
    """Run a statement that locks the table, inside a transaction."""
    try:
        session.rows(f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'; {statement}", patient=True)
    except SourceBusy:
        raise Unfit(
            f"Another session has kept {root.sql_name} locked for {LOCK_WAIT_SECONDS} s, as DDL or VACUUM does.",
            "Sync again when that has ended. The daemon tries every minute.",
        ) from None


def _unpublished(root: Relation) -> Sequence[Relation]:
    return [leaf for leaf in root.leaves if leaf.membership is None]
