"""The publication that says which tables the slot's log carries."""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import Final

from tailrace.errors import PositionLost, SourceRefused
from tailrace_connectors.postgres.client.failures import UNDEFINED_TABLE, SourceBusy, StatementFailed
from tailrace_connectors.postgres.client.session import INVALID_BYTE, Session
from tailrace_connectors.postgres.schema.catalog import SourceCatalog
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.tables import (
    TableNotCapturable,
    define,
    is_safe_to_publish,
    parts_to_list,
    replica_key,
    table_list,
)
from tailrace_connectors.postgres.server.names import Names

LOCK_WAIT_SECONDS = 5
"""How long to wait for a table's lock while the other tables wait too. Autovacuum gives way sooner than this."""
_STORED: Final = "publish_generated_columns = stored"
_ADDED_AT_ONCE: Final = 100
"""Each takes a lock until the commit, and the server has room for only some thousands."""
_OPERATIONS: Final = ("insert", "update", "delete", "truncate")
_PUBLISH: Final = f"publish = '{', '.join(_OPERATIONS)}'"


class Publication:
    """The source's publication. Only our own is ever changed.

    Ours lists partitions one by one, as their parent would take in future ones with no replica identity.
    """

    def __init__(self, session: Session, names: Names) -> None:
        self._session = session
        self._names = names
        self.name = names.sql_publication

    def exists(self) -> bool:
        return self._meets("true")

    def may_create(self) -> bool:
        return bool(self._session.rows("SELECT has_database_privilege(current_database(), 'CREATE')")[0][0])

    def may_drop(self) -> bool:
        return self._meets("pg_has_role(pubowner, 'USAGE') AND NOT pg_is_in_recovery()")

    def prepare(self) -> None:
        """Check an administrator's publication, or create ours.

        One of ours that exists is kept, since only an administrator may be able to refill it.
        """
        self.check_administrators()
        if self._names.is_own_publication and not self.exists():
            self._session.rows(f"CREATE PUBLICATION {self.name} WITH ({self._options()})")

    def administrators_statement(self, name: str, roots: Iterable[Relation]) -> str:
        """Return the SQL for an administrator.

        FOR ALL TABLES would break updates of tables with no replica identity.
        """
        tables = table_list(part for root in roots if is_safe_to_publish(root) for part in parts_to_list(root))
        options = f" WITH ({_STORED})" if self._session.pgconn.server_version >= 180000 else ""
        return f"CREATE PUBLICATION {name}{f' FOR TABLE {tables}' if tables else ''}{options};"

    def drop(self) -> None:
        assert self._names.is_own_publication
        self._session.rows(f"DROP PUBLICATION IF EXISTS {self.name}", may_take_long=True)

    def verify(self) -> None:
        self.check_administrators()
        if not self.exists():
            raise PositionLost(f"The publication {self.name} is gone.", "Do not drop Tailrace's publication.")

    def restore_options(self) -> None:
        assert self._names.is_own_publication
        if not self._meets(
            "pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot"
            " AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'"
        ):
            self.verify()
            self._session.rows(f"ALTER PUBLICATION {self.name} SET ({self._options()})")

    def check_administrators(self) -> None:
        """Raises SourceRefused if the publication is an administrator's, and is missing or leaves out an operation."""
        if self._names.is_own_publication:
            return
        query = "SELECT pubinsert, pubupdate, pubdelete, pubtruncate FROM pg_publication WHERE pubname = $1"
        if not (found := self._session.rows(query, self._names.publication)):
            raise SourceRefused(
                f"The database has no publication {self.name}.",
                "Correct the source's `publication`, or run `tailrace check` for the statement that creates it.",
            )
        if lacking := [name for name, is_sent in zip(_OPERATIONS, found[0], strict=True) if not is_sent]:
            raise SourceRefused(
                f"The publication {self.name} leaves out {' and '.join(lacking)}, so a copy would miss changes.",
                f"Name another publication, or have an administrator run: ALTER PUBLICATION {self.name}"
                f" SET ({_PUBLISH});",
            )

    def keep_only(self, oids: Collection[int]) -> None:
        """Remove all other tables from the publication."""
        assert self._names.is_own_publication
        surplus = self._session.rows_with_names(
            "SELECT prrelid::regclass::text FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid"
            " WHERE pubname = $1 AND prrelid NOT IN (SELECT unnest($2::oid[]))",
            self.name,
            list(oids),
        )
        for (table,) in surplus:
            if self._session.is_sql_ascii and INVALID_BYTE in table:
                continue  # No statement can name it. The reader passes over its rows.
            try:
                self._session.rows(f"ALTER PUBLICATION {self.name} DROP TABLE ONLY {table}", may_take_long=True)
            except StatementFailed as failure:
                if failure.sqlstate in UNDEFINED_TABLE:
                    raise SourceBusy(f"{table} was dropped or renamed while it left the publication.") from None
                raise

    def add_all(self, roots: Sequence[Relation]) -> dict[int, TableNotCapturable]:
        """Publish the missing parts of tables that have passed `define`. Return the failures by the table's OID."""
        roots = [root for root in roots if _unpublished(root)]
        problems = {}
        for start in range(0, len(roots), _ADDED_AT_ONCE):
            batch = roots[start : start + _ADDED_AT_ONCE]
            with contextlib.suppress(TableNotCapturable, SourceBusy, StatementFailed), self._session.transaction():
                self._session.rows("SET LOCAL lock_timeout = '200ms'")
                self._session.rows(self._adding(batch), may_take_long=True)
                self._check_added(batch)
                continue
            for root in batch:  # One at a time, to find the table that is in the way.
                try:
                    self.add(root)
                except TableNotCapturable as problem:
                    problems[root.oid] = problem
        return problems

    def add(self, root: Relation) -> None:
        """Publish the table's missing parts, or raise TableNotCapturable."""
        if not _unpublished(root):
            return
        define(root)  # It refuses what only an administrator may publish.
        if not self._names.is_own_publication:
            self.check_administrators()
            raise TableNotCapturable(f"The publication {self.name} was gone for a moment.", "Sync again.")
        try:
            with self._session.transaction():
                lock_briefly(self._session, root, self._adding([root]))
                self._check_added([root])
        except StatementFailed as failure:
            self.verify()
            raise TableNotCapturable(
                f"{root.sql_name} cannot join the publication {self.name}. {failure.cause}", failure.remedy
            ) from None

    def _adding(self, roots: Sequence[Relation]) -> str:
        assert self._names.is_own_publication
        missing = [leaf for root in roots for leaf in _unpublished(root)]
        return f"ALTER PUBLICATION {self.name} ADD TABLE {table_list(missing)}"

    def _check_added(self, roots: Sequence[Relation]) -> None:
        """Look again, as only now are the tables locked against losing their replica identity or their names."""
        now = SourceCatalog(self._session, self._names).read([root.oid for root in roots])
        for root in roots:
            locked = now.get(root.oid)
            if not locked or {leaf.oid for leaf in _unpublished(locked)} & {leaf.oid for leaf in _unpublished(root)}:
                raise TableNotCapturable(f"{root.sql_name} was replaced while it was being published.", "Sync again.")
            replica_key(locked)

    def _meets(self, condition: str) -> bool:
        query = f"SELECT 1 FROM pg_publication p WHERE pubname = $1 AND {condition}"
        return bool(self._session.rows(query, self._names.publication))

    def _options(self) -> str:
        generated = f", {_STORED}" if self._session.pgconn.server_version >= 180000 else ""
        return f"{_PUBLISH}, publish_via_partition_root = false{generated}"


def lock_briefly(session: Session, root: Relation, statement: str) -> None:
    """Run a statement that locks the table, inside a transaction."""
    try:
        session.rows(f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'; {statement}", may_take_long=True)
    except SourceBusy:
        raise TableNotCapturable(
            f"Another session has kept {root.sql_name} locked for {LOCK_WAIT_SECONDS} s, as DDL or VACUUM does.",
            "Sync again when that has ended. The daemon tries every minute.",
        ) from None


def _unpublished(root: Relation) -> Sequence[Relation]:
    return [leaf for leaf in root.leaves if leaf.membership is None]
