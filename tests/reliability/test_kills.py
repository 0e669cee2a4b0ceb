"""Kills at every failpoint, and short chaos runs. They are in one file to share their servers."""

import time

import pytest

from testbed.chaos.__main__ import main
from testbed.chaos.chores import change_schema, drop_and_purge
from testbed.chaos.failpoints import CHORES, failpoints_of, kill_at
from testbed.chaos.faults import perform
from testbed.chaos.launcher import CAME_UP
from testbed.chaos.plan import Action
from testbed.chaos.rig import ChaosRig
from testbed.chaos.setup import Setup
from testbed.chaos.world import World

pytestmark = pytest.mark.slow

TIMEOUT = 300
"""Only so that a hang ends."""
ONE_PROCESS = Setup("one-process", "local", "sqlite", may_mount=False)
THROUGH_KAFKA = Setup("kafka", "s3", "postgres", sources=("postgres",), may_mount=False)
# The processor replays from another place than one process does, and S3 has no rename.
ONLY_KAFKA = [name for name in failpoints_of(THROUGH_KAFKA) if name not in failpoints_of(ONE_PROCESS)]
AGAIN_THROUGH_KAFKA = ["log-entry", "snapshot-chunk", "source-acknowledgement", "purge-log"]
# Each kill costs a restart and a full comparison.
SAMPLE = ("data-file", "table-commit", "kafka-sink-records", "postgres-sink-commit", "snapshot-chunk", "vacuum-file")


@pytest.fixture(scope="module")
def world():
    with World() as servers:
        yield servers


@pytest.fixture(scope="class")
def rig(request, world, tmp_path_factory):
    with ChaosRig(tmp_path_factory.mktemp("rig"), request.cls.deployment, world, seed=1) as running:
        yield running


def kill_and_check(rig, name):
    source = rig.setup.sources[list(CHORES).index(name) % len(rig.setup.sources)]
    assert kill_at(rig, name, source, hit=1, timeout=TIMEOUT), f"no process got to {name}"
    rig.await_recovery(TIMEOUT)


class TestOneProcess:
    deployment = ONE_PROCESS

    @pytest.mark.parametrize("name", failpoints_of(ONE_PROCESS))
    @pytest.mark.sample(*SAMPLE)
    def test_survives_a_kill(self, rig, name):
        kill_and_check(rig, name)

    def test_the_launcher_notes_what_the_checks_go_by(self, rig):
        assert CAME_UP in next((rig.home / "logs").glob("0001-*.log")).read_text()
        earlier = rig.traps.unlisted_folders()
        drop_and_purge(rig, "mysql")
        assert len(rig.traps.unlisted_folders() - earlier) == 1

    @pytest.mark.long
    def test_column_changes_cost_only_the_documented_rereads(self, rig):
        for kind in ("add-column", "rename-column", "widen-column", "drop-column", "fill-column"):
            for source in rig.setup.sources:
                change_schema(rig, source, kind)
            rig.await_recovery(TIMEOUT)

    @pytest.mark.parametrize("kind", ["damaged cache", "stale cache", "foreign cache"])
    @pytest.mark.sample("stale cache")
    def test_survives_a_spoilt_cache(self, rig, kind):
        spoiling = Action(kind, "", "postgres")
        assert spoiling in perform(rig, [spoiling, Action("kill", "all", "postgres", delay=2)])
        rig.await_recovery(TIMEOUT)

    def test_survives_failing_writes(self, rig):
        perform(rig, [Action("lose answer", "storage", "mysql"), Action("full disk", "", "mysql", delay=0.5)])
        rig.await_recovery(TIMEOUT)


class TestThroughKafka:
    deployment = THROUGH_KAFKA

    @pytest.mark.parametrize("name", [*ONLY_KAFKA, *AGAIN_THROUGH_KAFKA])
    @pytest.mark.sample("kafka-records", "before-kafka-offset")
    def test_survives_a_kill(self, rig, name):
        kill_and_check(rig, name)


@pytest.mark.parametrize(
    ("sabotage", "failpoint", "complaint"),
    [
        ("no-replay-check", "table-commit", "against its source|re-read|was not there|part of a transaction"),
        ("early-acknowledgement", "data-file", "against its source|re-read"),
        ("early-visibility", "table-commit", "at two positions"),
    ],
    ids=["replay", "acknowledgement", "visibility"],
)
@pytest.mark.sample("replay")
def test_a_missing_safeguard_is_caught(world, tmp_path, sabotage, failpoint, complaint):
    def keep_killing():
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            kill_at(rig, failpoint, "postgres", hit=2, timeout=TIMEOUT)
            rig.await_recovery(TIMEOUT)

    setup = Setup(sources=("postgres",), sinks=("file",), sabotage=sabotage, may_mount=False)
    with pytest.raises(AssertionError, match=complaint), ChaosRig(tmp_path, setup, world, seed=1) as rig:
        keep_killing()


@pytest.mark.long
def test_a_short_run(world, capsys):
    exit_code = main(["--seed", "3", "--actions", "12", "--recovery-limit", str(TIMEOUT), "--no-mount"], world)
    printed = capsys.readouterr().out
    assert exit_code == 0, printed
    assert printed.splitlines()[-1].startswith("chaos: no difference; ")
