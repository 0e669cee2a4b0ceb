"""The sink as its users meet it: behind real sources, and in `check`, `status` and `teardown`."""

import socket

import pytest

from tailrace.base import metrics
from tailrace.config.file import load_config
from tailrace.errors import ConfigError
from tailrace_pipeline.publish.publisher import sink_problems
from testbed.copies.compare import PASSWORD, assert_copy_equals, copied_tables
from testbed.product import Product
from tests.sinks.feed.rig import rows, section


def problem_of(rig):
    ((subject, problem),) = sink_problems(rig.warehouse.config)
    assert subject == "sink out"
    assert "canary" not in f"{problem} {rig.warehouse.config!r}"
    return str(problem)


@pytest.mark.sample("postgres")
def test_it_copies_a_mirror_through_migrations(tmp_path, database, target):
    is_mysql = database.kind == "mysql"
    database.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, code VARCHAR(9) NOT NULL)",
        "INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c')",
        "CREATE TABLE journal (note VARCHAR(9))",
        "INSERT INTO journal VALUES ('a'), ('a'), (NULL)",
        *([] if is_mysql else ["ALTER TABLE journal REPLICA IDENTITY FULL"]),
    )
    product = Product(tmp_path, database, extra=section("postgres", url=target.writer_url))
    for statements in (
        ["SELECT 1"],
        [
            "UPDATE t SET id = 4 WHERE id = 1",
            "ALTER TABLE t RENAME COLUMN v TO w",
            "ALTER TABLE t ADD COLUMN day DATE DEFAULT '2024-02-29'",
            "ALTER TABLE t MODIFY w BIGINT" if is_mysql else "ALTER TABLE t ALTER w TYPE BIGINT",
            "DELETE FROM journal WHERE note IS NULL",
            "ALTER TABLE journal RENAME TO log",
        ],
        [
            "UPDATE t SET code = 'b' WHERE id = 3",
            "UPDATE t SET code = 'c' WHERE id = 2",
            f"ALTER TABLE t DROP {'PRIMARY KEY' if is_mysql else 'CONSTRAINT t_pkey'}, ADD PRIMARY KEY (code)",
            "UPDATE t SET id = 2",
            "TRUNCATE TABLE log",
        ],
    ):
        database.execute(*statements)
        product.run("sync")
        assert copied_tables(target) == [f"shop.{name}" for name in database.tables()]
        for name in database.tables():
            assert_copy_equals(product.table(name), target, "shop", name)
    assert [row["lag_versions"] for row in product.status() if row["sink"]] == [0]


@pytest.mark.long
def test_a_source_must_not_mirror_the_copies(tmp_path, target):
    target.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    sink = section("postgres", url=target.writer_url)
    product = Product(tmp_path, target, extra=sink)
    assert "is also the source shop" in product.refusal("check")
    assert 'add "_tailrace_out__*", "shop__*" to `exclude`' in " ".join(product.refusal("sync").split())
    assert copied_tables(target) == ["public.t"]
    product = Product(tmp_path, target, source_options='exclude = ["_tailrace_out__*", "shop__*"]', extra=sink)
    for command in ("check", "sync", "sync"):
        product.run(command)
    assert copied_tables(target) == ["public.t", "shop.t"]
    assert product.sql("SHOW TABLES IN shop")["name"].to_pylist() == ["t"]


def test_check_names_what_is_wrong_and_changes_nothing(make_rig, target):
    role = f"writer_{target.name}"
    assert list(sink_problems(make_rig().warehouse.config)) == []
    assert target.execute("SELECT nspname FROM pg_namespace WHERE starts_with(nspname, '_')") == []
    assert "refused the password" in problem_of(make_rig(url=target.writer_url.replace(PASSWORD, "canary")))
    assert "the sink also has `password`" in problem_of(make_rig(password="canary"))
    assert "in the sink's url holds a %" in problem_of(make_rig(url="postgresql://u:canary%zz@127.0.0.1/db"))
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"postgresql://u:canary@127.0.0.1:{not_listening.getsockname()[1]}/db"
        assert "cannot be reached" in problem_of(make_rig(url=url))
    target.execute(f"REVOKE CREATE ON DATABASE {target.name} FROM {role}")
    assert "may not make tables in the schema _tailrace_out" in problem_of(make_rig())
    target.execute(f"ALTER ROLE {role} SET default_transaction_read_only = on")
    assert "can only read" in problem_of(make_rig())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "latest"}, "a copy needs all the rows"),
        ({"url": "mysql://u:canary@127.0.0.1/db"}, "must start with postgresql://"),
        ({"password": "canary", "password_file": "file"}, "has both password and password_file"),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, options, message):
    product = Product(tmp_path, extra=section("postgres", **{"url": "postgresql://127.0.0.1/db"} | options))
    with pytest.raises(ConfigError, match=message) as caught:
        load_config(product.config)
    assert "canary" not in str(caught.value)


def test_a_role_that_has_only_its_schemas_and_a_password_file_is_enough(make_rig, target, tmp_path):
    role = f"writer_{target.name}"
    target.execute(
        f"REVOKE CREATE ON DATABASE {target.name} FROM {role}",
        f"CREATE SCHEMA shop; CREATE SCHEMA _tailrace_out; GRANT USAGE, CREATE ON SCHEMA shop, _tailrace_out TO {role}",
    )
    (tmp_path / "secret").write_text(PASSWORD + "\n")
    rig = make_rig(url=target.writer_url.replace(f":{PASSWORD}", ""), password_file="secret")
    table = rig.create(key=())
    table.commit(insert=rows([1, 2]))
    counted = metrics.SINK_EVENTS.labels("out")._value.get()
    rig.copy()
    table.commit(delete=[1])
    rig.sql("CREATE DATABASE lab; CREATE TABLE lab.t (id INT)")
    assert "Grant the sink's role CREATE" in rig.blocked()["t"]
    rig.assert_copied(but=["lab.t"])
    assert metrics.SINK_EVENTS.labels("out")._value.get() == counted + 3


def test_a_server_that_was_reached_over_tls_is_not_reached_without(make_rig, rig, target):
    rig.publish()
    target.server.configure(ssl="off")
    try:
        (error,) = rig.catch_up()
        assert "add sslmode=disable to the sink's url" in str(error)
        make_rig(url=target.writer_url + "?sslmode=disable").publish()
    finally:
        target.server.configure(ssl="on")


@pytest.mark.long
def test_teardown_leaves_the_copies_as_plain_tables(rig):
    rig.create().commit(insert=rows([1]))
    rig.copy()
    assert b"Removed the sink's records" in rig.run("teardown", "out")
    assert b"nothing to remove" in rig.run("teardown", "out")
    assert rig.target.execute("SELECT to_regnamespace('_tailrace_out')") == [(None,)]
    rig.assert_copied()
    assert "did not make" in rig.blocked()["orders"]
