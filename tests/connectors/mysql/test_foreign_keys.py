"""Foreign keys come and go without a re-read, and each action is judged by the keys of its own time."""

import dataclasses

import pytest

from tailrace.stream.messages import Blocked, Cascade
from tailrace_connectors.mysql.schema.definition import Definition
from tailrace_connectors.mysql.schema.table import Table
from testbed.proof import Proof
from tests.connectors.mysql.rig import BOTH, unexplained
from tests.connectors.mysql.test_defaults import is_mariadb

FAMILY = (
    "CREATE TABLE parent (id INT PRIMARY KEY, code INT UNIQUE)",
    "CREATE TABLE child (id INT PRIMARY KEY, up INT, other INT)",
    "CREATE TABLE toy (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES child (id) ON DELETE CASCADE)",
    "INSERT INTO parent VALUES (1, 1), (2, 2), (3, 3), (4, 4), (5, 5)",
    "INSERT INTO child SELECT id, id, id FROM parent",
    "INSERT INTO toy SELECT id, id FROM parent",
)
ADD = "ALTER TABLE child ADD CONSTRAINT k FOREIGN KEY (up) REFERENCES parent (id) ON DELETE {}"
DROP = "ALTER TABLE child DROP FOREIGN KEY k"
late_or_live = pytest.mark.parametrize("is_late", [True, False], ids=["late", "live"])


def run(rig, *statements, is_late):
    """A late reader opens the log when the catalog already shows all of the statements."""
    if not is_late:
        return [event for statement in statements for event in rig.run(statement)]
    rig.database.execute(*statements)
    rig.reopen()
    return rig.drain()


@pytest.mark.parametrize("database", BOTH, indirect=True)
def test_declarations_lead_to_the_catalogs_keys(database, follow):
    rig = follow(*FAMILY, "CREATE TABLE loose (id INT PRIMARY KEY) ENGINE = MyISAM")
    checks = (
        "ALTER TABLE parent ADD CONSTRAINT positive CHECK (id > 0)",
        "ALTER TABLE parent DROP CONSTRAINT positive",
    )
    for statement in (
        "ALTER TABLE child ADD FOREIGN KEY (up) REFERENCES parent (id)",
        *checks,
        "ALTER TABLE child ADD CONSTRAINT FOREIGN KEY (OTHER) REFERENCES parent (Code) ON UPDATE SET NULL",
        f"ALTER TABLE child ADD z INT, ADD CONSTRAINT `A b` FOREIGN KEY (z) REFERENCES {database.name}.child (id)"
        " ON UPDATE NO ACTION ON DELETE CASCADE, ADD FOREIGN KEY by_index (id) REFERENCES parent (id)",
        "ALTER TABLE child ADD (y INT, FOREIGN KEY (y) REFERENCES parent (id) ON DELETE SET NULL)",
        "ALTER TABLE child ADD inline INT REFERENCES parent (id) ON DELETE CASCADE",
        "ALTER TABLE child DROP FOREIGN KEY child_ibfk_1",
        "ALTER TABLE child RENAME COLUMN other TO another, RENAME COLUMN id TO number",
        "ALTER TABLE parent CHANGE code label INT",
        # On MariaDB, a constraint may be the index that the key to `label` needs, so it would cost a re-read.
        *(() if is_mariadb(database) else checks),
        "RENAME TABLE parent TO mother, child TO son",
        "ALTER TABLE son DROP CONSTRAINT son_ibfk_2",
        "ALTER TABLE son DROP FOREIGN KEY son_ibfk_3, ADD FOREIGN KEY (up) REFERENCES mother (id) ON DELETE CASCADE",
        "ALTER TABLE son DROP FOREIGN KEY `a B`, DROP z",
        "ALTER TABLE loose ADD FOREIGN KEY (id) REFERENCES mother (id) ON DELETE CASCADE",
        "ALTER TABLE loose ENGINE = InnoDB",
        "ALTER TABLE loose ADD FOREIGN KEY (id) REFERENCES mother (id) ON DELETE CASCADE",
    ):
        database.execute(statement)
        rig.assert_followed(statement)


@late_or_live
def test_actions_follow_the_keys_of_their_time(follow, is_late):
    def delete(number):
        return f"DELETE FROM parent WHERE id = {number}"

    orphan = "UPDATE child SET up = NULL WHERE id IN (1, 3)"
    statements = (delete(1), orphan, ADD.format("CASCADE"), delete(2), DROP, delete(3), ADD.format("SET NULL"))
    events = run(follow(*FAMILY), *statements, delete(4), DROP, delete(5), is_late=is_late)
    actions = [(it.old["id"].to_pylist(), it.link.on_delete) for it in events if isinstance(it, Cascade)]
    assert (actions, unexplained(events)) == ([([2], "CASCADE"), ([4], "SET NULL")], set())


@late_or_live
def test_keys_of_a_table_that_is_not_mirrored(follow, is_late):
    rig = follow(*FAMILY, ADD.format("CASCADE"), selects=lambda name: name != "child")
    harmless = "ALTER TABLE child ADD FOREIGN KEY (other) REFERENCES child (id), ADD note TEXT"
    assert not run(rig, harmless, is_late=is_late)
    assert unexplained(run(rig, DROP, is_late=is_late)) == ({"toy"} if is_late else set())
    assert not unexplained(rig.run("DELETE FROM parent WHERE id = 1"))


def test_a_copy_that_is_ahead_hides_no_action_from_its_children(database, follow):
    rig = follow(*FAMILY, ADD.format("CASCADE"))
    database.execute("DELETE FROM parent WHERE id = 1", DROP)
    rig.copies |= rig.read([rig.copies["child"].table])
    rig.reopen()
    assert unexplained(rig.drain()) == {"toy"}


def test_a_new_parent_that_the_user_cannot_see_blocks_its_child(database, follow, user):
    database.execute(*FAMILY)
    rig = follow(url=user("REPLICATION SLAVE, REPLICATION CLIENT ON *.*", "SELECT ON DB.child"))
    rig.apply(rig.run(ADD.format("CASCADE")))
    (found,) = rig.source.discover({"child": rig.copies["child"].table})
    assert isinstance(found, Blocked)
    assert "parent" in found.remedy


def test_a_definition_without_keys_is_re_read_once_at_most(database, tmp_path, monkeypatch):
    """Release 0.1.0 recorded none."""

    def released(table, known):
        found = described(table, known)
        definition = dataclasses.replace(Definition.of(found), foreign_keys=None, ignores_foreign_keys=False)
        return definition.table(found.name, found.key)

    described = Table.described
    proof = Proof(tmp_path, database)
    database.execute(*FAMILY, ADD.format("CASCADE"))
    with monkeypatch.context() as earlier:
        earlier.setattr(Table, "described", released)
        proof.check()
    database.execute(
        "DELETE FROM parent WHERE id = 1", "ALTER TABLE child ADD n INT, ADD FOREIGN KEY (n) REFERENCES parent (id)"
    )
    proof.check(may_reread=False)
    database.execute("DELETE FROM parent WHERE id = 2", DROP)
    assert proof.check()
    database.execute(ADD.format("SET NULL"), "DELETE FROM parent WHERE id = 3", DROP)
    proof.check(may_reread=False)
