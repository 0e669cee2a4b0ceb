"""One warehouse under a workload, with its daemons and its checks."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tailrace.config.file import load_config
from tailrace.config.kafka import KafkaCluster
from tailrace.connection import Connection
from tailrace.kafka.cluster import Cluster
from testbed.chaos.analyst import Analyst
from testbed.chaos.audience import Audience, FileAudience, KafkaAudience
from testbed.chaos.auditor import Auditor, rows_at
from testbed.chaos.bank import Bank
from testbed.chaos.configs import Configs
from testbed.chaos.disk import Disk
from testbed.chaos.fleet import Fleet
from testbed.chaos.ledger import Ledger
from testbed.chaos.rereads import Rereads
from testbed.chaos.setup import Setup
from testbed.chaos.traps import Traps
from testbed.chaos.world import World
from testbed.compare import Bag
from testbed.copies.chaos import Copies

_POLL_SECONDS = 0.15
_START_SECONDS = 400
"""The first start on a machine compiles the kernels."""
_COMMAND_SECONDS = 120
_COMMAND_ATTEMPTS = 3


class ChaosRig(contextlib.ExitStack):
    """Its checks raise AssertionError."""

    def __init__(self, home: Path, setup: Setup, world: World, seed: int) -> None:
        super().__init__()
        self.home = home
        self.setup = setup
        self.world = world
        self.rereads = Rereads()
        self.rereads.expect_any("*")
        self._calm_since: float | None = None
        self._marker = 0
        self._unfinished: list[Sequence[str]] = []
        self._is_sound = False
        self._ledgers: list[Ledger] = []
        self._copies: Copies | None = None
        try:
            self._build(seed)
            for _ in ("in the first snapshots", "through the log"):
                self.await_recovery(_START_SECONDS)
        except BaseException:
            self.close()
            raise

    def note(self, text: str) -> None:
        with (self.home / "logs" / "actions.log").open("a") as log:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=log)

    def command(self, *words: str) -> None:
        """One that a fault makes fail is run again after the recovery, and must then succeed."""
        words = (*words, "-c", str(self.configs.daemons))
        if self._run(words):
            self._unfinished.append(words)

    def restart_clock(self) -> None:
        """A fault has just ended."""
        self._calm_since = time.monotonic()

    def await_recovery(self, limit: float) -> float:
        """Check everything once a marker has come through. Return how many seconds after the last fault that was."""
        since = time.monotonic() if self._calm_since is None else max(self._calm_since, self.traps.last_kill_at())
        self._calm_since = None
        self._is_sound = False
        seconds = self._audit(since, limit)
        if self._unfinished:
            self._finish_commands()
            self._audit(time.monotonic(), limit)
        self.rereads.clear()
        self.fleet.excuses.clear()
        self._is_sound = True
        return seconds

    def _audit(self, since: float, limit: float) -> float:
        self._marker += 1
        with contextlib.ExitStack() as pauses:
            expected: dict[str, Bag] = {}
            for source, bank in self.banks.items():
                pauses.enter_context(bank.paused())
                bank.mark(self._marker)
                expected |= {f"{source}.{name}": rows for name, rows in rows_at(bank.database).items()}
            while behind := self._what_is_behind(expected):
                assert not self.fleet.failures, "\n".join(self.fleet.failures)
                if time.monotonic() - since > limit:
                    self.fleet.dump_stacks()
                    raise AssertionError(f"no recovery within {limit:g} s: {behind}")
                time.sleep(_POLL_SECONDS)
            seconds = time.monotonic() - since
            self.note(f"recovered in {seconds:.1f} s")
            assert seconds <= limit, f"no recovery within {limit:g} s: it took {seconds:.1f} s"
            for table, reasons in self.auditor.conclude().items():
                self.rereads.require_explained(table, reasons)
            self.auditor.require_purged(self.traps.unlisted_folders())
            for ledger in self._ledgers:
                ledger.audit(expected)
        if self._copies:
            self._copies.require_no_repairs(self.home / "logs")
        self.fleet.review()
        self.analyst.review()
        return seconds

    def _what_is_behind(self, expected: Mapping[str, Bag]) -> str | None:
        behind = self.auditor.what_is_behind(expected, self._marker)
        return self._copies.what_is_behind(expected) if self._copies and not behind else behind

    def _build(self, seed: int) -> None:
        home = self.home
        setup = self.setup
        world = self.world
        for folder in ("logs", "traps"):
            (home / folder).mkdir(parents=True)
        self.traps = Traps(home / "traps")
        self.disk = Disk(home / "disk", self.traps, may_mount=setup.may_mount)
        self.callback(lambda: self.disk.close(keep_files=not self._is_sound))
        owners = [name for name in setup.hosts if name in (*setup.sources, "catalog", "target")]
        databases = {name: self.enter_context(world[name].server.database()) for name in owners}
        self.configs = Configs(home, setup, world, {name: database.name for name, database in databases.items()})
        self.banks = {
            name: self.enter_context(contextlib.closing(Bank(databases[name], seed))) for name in setup.sources
        }
        audiences = [self._audience(kind) for kind in setup.sinks if kind != "postgres"]
        self.auditor = self.enter_context(contextlib.closing(Auditor(load_config(self.configs.auditor), audiences)))
        if setup.history:
            connection = Connection(self.auditor.warehouse)
            self._ledgers = [Ledger(connection, name, bank, self.auditor.counts) for name, bank in self.banks.items()]
        self._copies = Copies(databases["target"], self.auditor.counts) if "target" in databases else None
        self.analyst = Analyst(self.auditor.warehouse.config, self.auditor.counts)
        self.callback(self.analyst.close)
        self.fleet = Fleet(setup, self.configs.daemons, home / "logs", self.traps)
        self.callback(self.fleet.close)

    def _audience(self, kind: str) -> Audience:
        if kind == "file":
            return FileAudience(self.disk.path / "events")
        address = self.world["broker"].server.address
        Cluster(KafkaCluster(bootstrap_servers=address)).ensure_topic(self.configs.topic, 1, {})
        return KafkaAudience(address, self.configs.topic)

    def _run(self, words: Sequence[str]) -> str | None:
        """Return its output if it failed."""
        launch = self.fleet.start(words[0], words)
        code = self.fleet.exit_code_of(launch, _COMMAND_SECONDS)
        if code is None:
            self.fleet.dump_stacks()
        is_clean = code in (0, 1) or self.traps.has_killed(launch.pid)
        assert is_clean, f"exit {code} in {launch.log.name}:\n{launch.output()[-1500:]}"
        return launch.output() if code else None

    def _finish_commands(self) -> None:
        while self._unfinished:
            words = self._unfinished.pop()
            outputs = (self._run(words) for _ in range(_COMMAND_ATTEMPTS))
            assert not all(outputs), f"`tailrace {' '.join(words)}` keeps failing with no fault"
