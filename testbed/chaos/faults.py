"""Carrying out actions. Each returns when its fault has ended."""

import contextlib
import re
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from testbed.caches import chaos as cache_faults
from testbed.chaos import chores
from testbed.chaos.failpoints import kill_at
from testbed.chaos.fleet import CANNOT_START
from testbed.chaos.link import LostAnswer
from testbed.chaos.plan import SCHEMA_CHANGE, Action
from testbed.chaos.rig import ChaosRig
from testbed.chaos.traps import LOST_ANSWER
from testbed.databases import Database
from testbed.servers.base import eventually

_PATIENCE_SECONDS = 4.0
"""For the product to walk into a trap. Other faults may keep it from doing so."""
_STOP_SECONDS = 40
_COPY_SECONDS = 10.0
_TIMED_OUT = b"HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_CHORES: dict[str, chores.Chore] = {
    "compact": chores.compact,
    "vacuum": chores.vacuum,
    "rotate keys": chores.rotate_keys,
    "resync": chores.resync,
    "purge": chores.drop_and_purge,
}


def perform(rig: ChaosRig, burst: Sequence[Action]) -> list[Action]:
    """Return the actions that took effect. Those of one kind and target take turns."""
    started = time.monotonic()
    rig.restart_clock()  # For a burst without a fault.

    def take_turns(key: tuple[str, str]) -> list[Action]:
        done = []
        for action in (action for action in burst if (action.kind, action.target) == key):
            time.sleep(max(started + action.delay - time.monotonic(), 0))
            rig.note(f"begin {action}")
            took_effect = _perform(rig, action)
            rig.note(f"{'end' if took_effect else 'missed'} {action.kind} {action.target}")
            # A failpoint's fault is the kill, which is timed by its note; its chore may go on long after.
            if took_effect and (action.kind in _FAULTS or action.kind == "lose answer"):
                rig.restart_clock()
            done += [action] if took_effect else []
        return done

    with ThreadPoolExecutor(len(burst)) as threads:
        outcomes = threads.map(take_turns, dict.fromkeys((action.kind, action.target) for action in burst))
        return [action for done in outcomes for action in done]


def _perform(rig: ChaosRig, action: Action) -> bool:
    if action.kind in ("full disk", "lose answer") or action.target in ("catalog", "s3"):
        rig.fleet.excuses.add(CANNOT_START)
    if action.kind == "failpoint":
        return kill_at(rig, action.target, action.source, action.hit, _PATIENCE_SECONDS)
    if action.kind == "lose answer":
        return _lose_answer(rig, action)
    if action.kind in cache_faults.FAULTS:
        return cache_faults.spoil(rig.home / "cache", action.kind, action.seconds)
    if action.kind == SCHEMA_CHANGE:
        chores.change_schema(rig, action.source, action.target)
    elif action.kind in _CHORES:
        _CHORES[action.kind](rig, action.source)
    else:
        _FAULTS[action.kind](rig, action)
    return True


def _kill(rig: ChaosRig, action: Action) -> None:
    rig.fleet.send(action.target, signal.SIGKILL)


def _stop(rig: ChaosRig, action: Action) -> None:
    daemon = rig.fleet.send(action.target, signal.SIGTERM)
    assert rig.fleet.exit_code_of(daemon, _STOP_SECONDS) is not None, f"SIGTERM did not end {daemon.log.name}"


def _pause(rig: ChaosRig, action: Action) -> None:
    daemon = rig.fleet.send(action.target, signal.SIGSTOP)
    time.sleep(action.seconds)
    rig.fleet.send(daemon, signal.SIGCONT)


def _two_owners(rig: ChaosRig, action: Action) -> None:
    with rig.fleet.replaced(action.target):
        time.sleep(1 + action.seconds)


def _frozen_owner(rig: ChaosRig, action: Action) -> None:
    """It wakes in the middle of its work, which another has taken over if the leases let it."""
    with rig.fleet.replaced(action.target) as first:
        rig.fleet.send(first, signal.SIGSTOP)
        if rig.setup.catalog == "postgres":
            rig.fleet.excuses.add(CANNOT_START)
            with rig.world["catalog"].link.cut():
                pass
        time.sleep((8 if action.target == "process" else 2) + min(action.seconds, 2))
        rig.fleet.send(first, signal.SIGCONT)
        time.sleep(1)


def _crash(rig: ChaosRig, action: Action) -> None:
    host = rig.world[action.target]
    with host.uptime:
        host.server.crash()
        host.server.start()


def _fail_over(rig: ChaosRig, action: Action) -> None:
    """Crash the primary under traffic, and promote the standby. In a lossy failover, that lacks the latest commits."""
    host = rig.world[action.target]
    cluster = host.server
    with host.uptime:
        cluster.copy_slots()
        with contextlib.suppress(AssertionError):  # Other faults may keep the product from reading its slot.
            eventually(cluster.has_copies, _COPY_SECONDS)
        cluster.catch_up()  # The workload could not go on without its schema changes.
        if action.kind == "lossy failover":
            cluster.detach()
            time.sleep(1 + action.seconds)
        if action.kind == "lossy failover" or not cluster.has_copies():
            rig.note("the failover may cost a re-read")
            rig.rereads.expect_any(f"{action.target}.*")
        rig.rereads.note_failover(action.target)
        cluster.fail_over()
        host.link.target_port = cluster.port
        cluster.rejoin()
        cluster.copy_slots()


def _cut(rig: ChaosRig, action: Action) -> None:
    with rig.world[action.target].link.cut():
        time.sleep(action.seconds)


def _stall(rig: ChaosRig, action: Action) -> None:
    with rig.world[action.target].link.stalled():
        time.sleep(action.seconds)


def _slow_down(rig: ChaosRig, action: Action) -> None:
    """Answer 503 to all requests, or only to writes, for longer than the S3 library retries by itself."""
    with rig.world.s3_relay.failing(only="" if action.hit % 2 else "^PUT"):
        time.sleep(3 + action.seconds)


def _fill_disk(rig: ChaosRig, action: Action) -> None:
    with rig.disk.full():
        time.sleep(0.5 + action.seconds)


def _lose_log(rig: ChaosRig, action: Action) -> None:
    """Purge the binlog or drop the slot, with changes that the product has not read."""
    host = rig.world[action.target]
    database = rig.banks[action.target].database
    rig.rereads.expect_any(f"{action.target}.*")
    with host.uptime, host.link.cut():
        time.sleep(0.5)
        eventually(database.release if database.kind == "postgres" else lambda: _purge_binlog(database))


def _purge_binlog(database: Database) -> None:
    *_, latest = database.execute("FLUSH BINARY LOGS", "SHOW BINARY LOGS")
    left = database.execute(f"PURGE BINARY LOGS TO '{latest[0]}'", "SHOW BINARY LOGS")
    assert len(left) == 1, "a reader still holds an old binlog"


def _lose_answer(rig: ChaosRig, action: Action) -> bool:
    """A write that succeeds, and is reported to have failed."""
    if action.target == "storage" and rig.setup.storage == "local":
        rig.traps.arm(LOST_ANSWER, action.hit)
        _wait_while(lambda: rig.traps.is_armed(LOST_ANSWER))
        return rig.traps.disarm(LOST_ANSWER)
    if action.target in ("catalog", "target"):
        link = rig.world[action.target].link
        loss = LostAnswer(re.compile(rb"COMMIT\0"))
    else:
        request = rb"^PUT \S+_delta_log/\d+\.json" if action.hit > 1 else rb"^PUT "
        link = rig.world["s3"].link
        loss = LostAnswer(re.compile(request), _TIMED_OUT if action.hit % 2 else b"")
    link.to_lose = loss
    _wait_while(lambda: link.to_lose is not None)
    missed = link.to_lose
    link.to_lose = None
    return missed is None


def _wait_while(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while condition() and time.monotonic() < deadline:
        time.sleep(0.02)


_FAULTS: dict[str, Callable[[ChaosRig, Action], None]] = {
    "kill": _kill,
    "stop": _stop,
    "pause": _pause,
    "two owners": _two_owners,
    "frozen owner": _frozen_owner,
    "crash": _crash,
    "failover": _fail_over,
    "lossy failover": _fail_over,
    "cut": _cut,
    "stall": _stall,
    "slow down": _slow_down,
    "full disk": _fill_disk,
    "lose log": _lose_log,
}
