"""Writes in Postgres's own forms."""

from testbed.generator.mode import Mode
from testbed.generator.schema import Table
from testbed.generator.writes import Write, Writes


class PostgresWrites(Writes):
    rejection_aborts = True

    def begin_round(self) -> None:
        self.session.control(f"SET TimeZone = '{self.dice.choice(['UTC', 'Asia/Kolkata'])}'")

    def end_round(self, tables: list[Table]) -> None:
        """Leaves nothing open: a snapshot would wait for it."""

    def kinds(self) -> list[Write]:
        return [*super().kinds(), self._rarely_truncate]

    def one_row(self, table: Table) -> str:
        name = self.dialect.quoted(table.name)
        return f"WHERE (tableoid, ctid) = (SELECT tableoid, ctid FROM {name} ORDER BY {self.shuffled(table)} LIMIT 1)"

    def upsert(self, table: Table) -> bool:
        if not (table.key and table.loose):
            return self.session.write(f"INSERT {self.into(table, 4, fresh=False)} ON CONFLICT DO NOTHING")
        column = self.dialect.quoted(self.dice.choice(table.loose).name)
        action = f"({self.dialect.listed(table.key)}) DO UPDATE SET {column} = excluded.{column}"
        return self.session.write(f"INSERT {self.into(table, 3, fresh=False)} ON CONFLICT {action}")

    def truncate(self, table: Table) -> bool:
        if self.dialect.mode is Mode.CHEAP:
            # Beside an added column, the new file of a truncated table looks like a rewrite.
            return self.delete(table)
        return self.session.write(f"TRUNCATE {self.dialect.quoted(table.name)} CASCADE")

    def _rarely_truncate(self, table: Table) -> bool:
        """Here it can be part of a transaction, and be rolled back."""
        return self.truncate(table) if self.dialect.chance(0.3) else self.update(table)
