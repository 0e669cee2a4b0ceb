"""What a sink of events must do. It runs over all in the registry, and the example in docs/internals/extending.md."""

import re
import subprocess
import sys
import typing
from pathlib import Path

import pyarrow as pa
import pytest

from tailrace.base import failpoints
from tailrace.catalog.sink_progress import SinkProgress
from tailrace.config.registry import SINKS, SOURCES
from tailrace.config.sinks import sink_section
from tailrace.config.sources import source_section
from tailrace.config.values import Section, secret_field, stand_in_of
from tailrace.warehouse import table_moves
from tailrace_pipeline.operations.recovery import recover
from tailrace_pipeline.publish import sink_worker
from tailrace_pipeline.publish.publisher import sink_problems
from tailrace_sinks import feed
from tailrace_sinks.feed.sink import SinkUnreachable
from tests.sinks.feed import harnesses
from tests.sinks.feed.harnesses import HARNESSES, EventLogHarness, Harness
from tests.sinks.feed.rig import SCHEMA, VACUUM, row, rows, section, with_history

ROOT = Path(__file__).parents[3]
GUIDE = ROOT / "docs/internals/extending.md"
EXAMPLE = "example"
OF_EVENTS = [*(kind for kind in SINKS if not sink_section(kind).keeps_copies), EXAMPLE]
MAX_EVENTS = 3


class Killed(BaseException):
    pass


def harness_of_the_example(monkeypatch, folder):
    """Do as the page says, with the code that it shows."""
    blocks = re.findall(r"^```python\n# (\S+)\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL)
    code = {Path(path).name: text for path, text in reversed(blocks)}
    for module in ("sqlite.py", "sqlite_config.py"):
        (folder / module).write_text(code[module])
    monkeypatch.setattr(feed, "__path__", [str(folder), *feed.__path__])
    (class_name,) = re.findall(r'"sqlite": "(.+)",', code["registry.py"])
    monkeypatch.setitem(SINKS, EXAMPLE, class_name)
    names = dict(vars(harnesses), HARNESSES={})
    exec(code["harnesses.py"], names)
    return names["HARNESSES"]["sqlite"]


@pytest.fixture(params=[pytest.param(kind, marks=HARNESSES.get(kind, Harness).marks) for kind in OF_EVENTS])
def kind(request):
    return request.param


@pytest.fixture
def harness(kind, request, tmp_path, monkeypatch):
    if kind == EXAMPLE:
        return harness_of_the_example(monkeypatch, tmp_path)(request, tmp_path)
    if kind not in HARNESSES:
        pytest.fail(
            f"The sink {kind} is registered, but has no harness. Add one to HARNESSES in tests/sinks/feed/harnesses.py,"
            " as docs/internals/extending.md shows."
        )
    return HARNESSES[kind](request, tmp_path)


@pytest.fixture
def sink(kind, harness):
    return section(kind, **harness.settings())


class Deliveries:
    """Keeps deliveries small, counts their events, and can make one fail after it has succeeded."""

    def __init__(self):
        self.events = 0
        self.late_failures = []

    def watch(self, sink):
        def deliver(batches):
            assert 0 < sum(map(len, batches)) <= MAX_EVENTS
            type(sink).deliver(sink, batches)
            self.events += sum(map(len, batches))
            if self.late_failures:
                raise self.late_failures.pop()

        sink.max_events = MAX_EVENTS
        sink.deliver = deliver
        return sink


@pytest.fixture(autouse=True)
def deliveries(monkeypatch):
    open_sink = sink_worker.open_sink
    watcher = Deliveries()
    monkeypatch.setattr(sink_worker, "open_sink", lambda *arguments: watcher.watch(open_sink(*arguments)))
    return watcher


def assert_holds(harness, *tables):
    for table in tables:
        assert sorted(harness.rows(table.entry), key=lambda it: it["id"]) == [
            row for _, row in sorted(table.rows.items())
        ]


def publish_until(rig, monkeypatch, point, count):
    seen = []

    def observe(name):
        seen.append(name)
        if seen.count(point) == count:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(failpoints, "observer", observe)
        with pytest.raises(Killed):
            rig.publish()


def test_it_follows_rows_new_columns_and_drops(make_rig, harness, sink, deliveries):
    rig = make_rig(sink)
    orders = rig.create()
    other = rig.create("other")
    other.commit(insert=rows([1]))
    orders.commit(insert=rows([1, 2, 3, 4]))
    orders.commit(insert=[row(5, region=None)], update=rows([2], note='"é"\n'), delete=[1, 4])
    wider = SCHEMA.append(pa.field("size", pa.int32()))
    orders.commit(schema=wider, update=[old | {"size": old["id"]} for old in orders.rows.values()])
    assert list(sink_problems(rig.warehouse.config)) == []
    assert (harness.rows(orders.entry), deliveries.events) == ([], 0)
    rig.publish()
    assert_holds(harness, orders, other)
    table_moves.drop(rig.warehouse, other.entry)
    rig.publish()
    assert_holds(harness, orders)
    assert deliveries.events == 12
    if isinstance(harness, EventLogHarness):
        assert len(harness.events()) == 12


def test_check_finds_an_unusable_destination_and_quotes_no_secret(make_rig, kind, harness):
    rig = make_rig(section(kind, **harness.unusable_settings()))
    ((subject, problem),) = sink_problems(rig.warehouse.config)
    assert subject == "sink out"
    assert "canary" not in f"{problem} {rig.warehouse.config!r}"


def test_a_delivery_whose_answer_is_lost_arrives(make_rig, harness, sink, deliveries):
    rig = make_rig(sink)
    table = rig.create()
    table.commit(insert=rows(range(7)))
    deliveries.late_failures.append(SinkUnreachable("It timed out."))
    rig.publish()
    assert_holds(harness, table)
    assert deliveries.events == (7 if harness.is_exactly_once else 7 + MAX_EVENTS)


def test_progress_survives_the_loss_of_either_copy(make_rig, harness, sink, deliveries):
    rig = make_rig(sink)
    table = rig.create()
    table.commit(insert=rows([1]))
    rig.publish()
    SinkProgress(rig.warehouse.catalog, "out").save_positions({table.entry.id: (0, 0)})
    table.commit(insert=rows([2]))
    rig.publish()
    if harness.is_exactly_once:
        harness.lose_progress(rig.warehouse)
    table.commit(insert=rows([3]))
    rig.publish()
    assert_holds(harness, table)
    assert deliveries.events == (3 if harness.is_exactly_once else 4)


def test_a_snapshot_outlasts_a_crash_a_vacuum_and_the_loss_of_the_catalog(make_rig, monkeypatch, harness, sink):
    table = with_history(rig := make_rig())
    rig.sql(VACUUM)

    rig = make_rig(sink)
    assert rig.sink_status()["lag_versions"] > 0
    publish_until(rig, monkeypatch, "sink-delivery", 2)
    assert rig.sink_status()["lag_versions"] == 1
    table.commit(insert=rows([20]), update=rows([7], note="later"), delete=[0, 11])
    rig.sql(VACUUM)
    publish_until(rig, monkeypatch, "sink-progress", 1)

    rig.close()
    for file in (rig.home / "warehouse/_tailrace").glob("catalog.sqlite*"):
        file.unlink()
    recover(rig.warehouse.config)
    rig = make_rig(sink)
    rig.publish()
    assert_holds(harness, table)
    if isinstance(harness, EventLogHarness):
        assert "".join(event["op"] for event in harness.events()) == "c" * 11 + "dduc"
    assert rig.sink_status()["lag_versions"] == 0


@pytest.mark.parametrize("name", [*SINKS, EXAMPLE])
def test_loading_a_config_imports_no_driver(name, monkeypatch, tmp_path):
    """Every process loads the config, including those that never open the sink."""
    harness_of_the_example(monkeypatch, tmp_path)
    script = """
import pkgutil, sys, tailrace.config.file, tailrace_sinks.feed
tailrace_sinks.feed.__path__.append(sys.argv[2])
before = {name.partition(".")[0] for name in sys.modules}
pkgutil.resolve_name(sys.argv[1])
after = {name.partition(".")[0] for name in sys.modules}
print(*sorted((after - before - sys.stdlib_module_names) | after & {"confluent_kafka", "httpx", "pyarrow"}))
"""
    command = [sys.executable, "-c", script, SINKS[name], tmp_path]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    drivers = [module for module in imported if not module.startswith("_")]
    assert not drivers, "Give the config class a module of its own, and import these inside its methods."


def settings_of(section, prefix=""):
    """Yield each setting's dotted name, and whether it is a `secret_field`."""

    def sections_in(annotation):
        if isinstance(annotation, type) and issubclass(annotation, Section):
            yield annotation
        for argument in typing.get_args(annotation):
            yield from sections_in(argument)

    for name, field in section.model_fields.items():
        yield prefix + name, stand_in_of(field) is not None
        for inner in sections_in(field.annotation):
            yield from settings_of(inner, f"{prefix}{name}.")


def misread_by_the_chart(section):
    """The chart knows a secret only by its name. Return the settings whose names mislead it."""
    template = (ROOT / "helm/templates/_config.tpl").read_text()
    (pattern,) = re.findall(r'define "tailrace.secretName" -}}\n(.+)\n', template)
    special = ("url", "headers", "sasl.username", "sasl.password", "sasl.client_id", "sasl.client_secret")
    return [
        name
        for name, is_secret in settings_of(section)
        if is_secret != (name in special or ("." not in name and bool(re.search(pattern, name))))
    ]


@pytest.mark.parametrize("name", [*(f"sinks.{it}" for it in SINKS), *(f"sources.{it}" for it in SOURCES)])
def test_the_helm_chart_knows_every_secret(name):
    group, _, type_name = name.partition(".")
    if group == "sinks":
        section = sink_section(type_name)
    else:
        section = source_section(type_name if SOURCES[type_name].config else None)
    assert not misread_by_the_chart(section), (
        "Put each secret_field directly in the section, and end its name with the word secret, password, token, key or"
        " credentials. Give no other setting such a name. See docs/internals/extending.md."
    )


def test_a_setting_that_would_mislead_the_chart_is_noticed():
    class Login(Section):
        token: str = secret_field()

    class Careless(Section):
        signing_key: str = secret_field()
        pin: str = secret_field()
        sort_key: str
        url: str
        login: Login | None

    assert misread_by_the_chart(Careless) == ["pin", "sort_key", "url", "login.token"]
