"""Writes in MySQL's own forms, and under the settings that change how they are logged."""

from testbed.generator.dialect import Dialect
from testbed.generator.schema import Table
from testbed.generator.writes import Write, Writes

_HARMLESS_SETTINGS = ("binlog_transaction_compression = ON", "time_zone = '+05:30'")
_NON_TRANSACTIONAL = """
    SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND engine <> 'InnoDB'"""
_PARTIAL_JSON = "binlog_row_value_options = PARTIAL_JSON"
_DISGUISES = (
    "binlog_row_image = MINIMAL",
    "binlog_row_image = MINIMAL",
    "binlog_row_image = NOBLOB",
    _PARTIAL_JSON,
    _PARTIAL_JSON,
    "binlog_rows_query_log_events = ON",
)


class MySQLWrites(Writes):
    rejection_aborts = False

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._xid = f"'{self.dice.getrandbits(48):x}'"
        self._prepared = False

    def begin_round(self) -> None:
        if self._prepared:
            self._resolve()
        # Without strict mode, DDL cuts values to fit rather than fail.
        strict = self.dice.choice(["STRICT_TRANS_TABLES,", ""])
        self.session.control(f"SET sql_mode = '{strict}ALLOW_INVALID_DATES', time_zone = '+00:00'")

    def end_round(self, tables: list[Table]) -> None:
        # A table without a key or transactions is read under a lock, which a prepared transaction rightly blocks.
        avoided = {reference.parent for table in tables for reference in table.references}
        avoided |= {name for (name,) in self.session.rows(_NON_TRANSACTIONAL)}
        keyed = [table for table in tables if table.key and table.name not in avoided]
        if keyed and self.dialect.mode.may_reread and self.dialect.chance(0.12):
            self._prepare(keyed)

    def step(self, tables: list[Table]) -> None:
        disguised = self.dialect.mode.may_reread
        known = _HARMLESS_SETTINGS + (_DISGUISES if disguised else ())
        settings = self.dice.sample(known, self.dice.choice([0, 0, 1, 2]))
        # Rare, because the re-read that follows covers up the rest of the round.
        if disguised and self.dialect.chance(0.015):
            settings.append("binlog_format = STATEMENT")
        if settings:
            self.session.control(f"SET {', '.join(settings)}")
        if _PARTIAL_JSON in settings:
            self._edit_json(self.dice.choice(tables))
        if disguised and self.dialect.chance(0.08):
            self._prepare(tables)
            self._resolve()
        else:
            super().step(tables)
        if settings:
            defaults = {"time_zone": "'+00:00'"}
            names = (setting.split()[0] for setting in settings)
            self.session.control(f"SET {', '.join(f'{name} = ' + defaults.get(name, 'DEFAULT') for name in names)}")

    def kinds(self) -> list[Write]:
        return [*super().kinds(), self._edit_json, self._edit_json]

    def one_row(self, table: Table) -> str:
        return f"ORDER BY {self.shuffled(table)} LIMIT 1"

    def upsert(self, table: Table) -> bool:
        into = self.into(table, self.dice.randint(2, 8), fresh=False)
        if not table.loose or self.dialect.chance(0.5):
            return self.session.write(f"{self.dice.choice(['REPLACE', 'INSERT IGNORE'])} {into}")
        column = self.dice.choice(table.loose)
        assignment = f"{self.dialect.quoted(column.name)} = {self.value(column)}"
        return self.session.write(f"INSERT {into} ON DUPLICATE KEY UPDATE {assignment}")

    def truncate(self, table: Table) -> bool:
        return self.session.write(f"TRUNCATE {self.dialect.quoted(table.name)}")

    def _edit_json(self, table: Table) -> bool:
        if not (documents := [column.name for column in table.loose if column.declared == "json"]):
            return self.update(table)
        name = self.dice.choice(documents)
        edits = ("JSON_SET({}, '$.a', 'é')", "JSON_REMOVE({}, '$.b[0]')", "JSON_REPLACE({}, '$.b[0]', 7, '$.a', 0.5)")
        edit = self.dice.choice(edits).format(self.dialect.quoted(name))
        # MySQL 8.4 can fail to roll back an edit in place of a large document, and then logs nothing of it.
        return self.assign(table, {name: f"CAST({edit} AS JSON)" if self.may_roll_back else edit}, "")

    def _prepare(self, tables: list[Table]) -> None:
        self.session.control(f"XA START {self._xid}")
        self.transaction_body(tables)
        self.session.control(f"XA END {self._xid}")
        self._prepared = self.session.control(f"XA PREPARE {self._xid}")

    def _resolve(self) -> None:
        self.session.control(f"XA {self.dice.choice(['COMMIT', 'COMMIT', 'ROLLBACK'])} {self._xid}")
        self._prepared = False
