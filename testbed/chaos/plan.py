"""The actions of a run, which depend on nothing but its seed and its setup."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from testbed.caches import chaos as cache_faults
from testbed.chaos import chores
from testbed.chaos.bank import CHANGES
from testbed.chaos.failpoints import CHORES, failpoints_of
from testbed.chaos.setup import Setup

SCHEMA_CHANGE = "schema change"
"""Part of the workload, and not counted as an action."""
_BURST_SIZES = (1, 3, 5, 6, 7, 8, 9, 10)
_RARE = ("delta-checkpoint", "log-start", "log-clean-up")
_SECONDS_APART = 0.35
_CHANGE_WEIGHTS = (5, 4, 4, 2, 1, 3, 1)


@dataclass(frozen=True)
class Action:
    kind: str
    target: str
    source: str
    delay: float = 0
    """From the start of its burst."""
    seconds: float = 1
    hit: int = 1

    def __str__(self) -> str:
        return f"at {self.delay:.2f} s: {self.kind} {self.target} ({self.source}, {self.seconds:.2f} s, hit {self.hit})"


def bursts(seed: int, setup: Setup) -> Iterator[list[Action]]:
    """Without end. The actions of a burst overlap."""
    draw = random.Random(seed)
    cards = _cards(draw, setup)
    while True:
        size = draw.choice(_BURST_SIZES)
        change = SCHEMA_CHANGE, draw.choices(CHANGES, _CHANGE_WEIGHTS)[0]
        burst = [_action(draw, setup, *card, size) for card in (change, *(next(cards) for _ in range(size)))]
        yield sorted(burst, key=lambda action: action.delay)


def _action(draw: random.Random, setup: Setup, kind: str, target: str, burst_size: int) -> Action:
    source = draw.choice(setup.sources)
    hit = draw.randint(1, 4)
    if kind == "failpoint" and (CHORES[target] is not chores.let_flow or target in _RARE):
        hit = 1
    # Now and then for longer than the session of a processor.
    seconds = draw.uniform(7, 9) if draw.random() < 0.04 else draw.uniform(0.2, 2)
    return Action(kind, target, source, draw.uniform(0, _SECONDS_APART * burst_size), seconds, hit)


def _cards(draw: random.Random, setup: Setup) -> Iterator[tuple[str, str]]:
    """From a deck of under 200, so that a run of that length has every fault, also the slow and rare ones."""
    deck = [("failpoint", name) for name in failpoints_of(setup)]
    deck += [("failpoint", name) for name in failpoints_of(setup) if CHORES[name] is chores.let_flow]
    for kind, copies in {"kill": 6, "stop": 1, "pause": 4, "two owners": 2, "frozen owner": 2}.items():
        for role in setup.roles:
            # A processor's sources are handed over only when its session has run out.
            deck += [(kind, role)] * {"all": 2 * copies, "process": (copies + 1) // 2}.get(role, copies)
    for host in setup.hosts:
        deck += [("crash", host)] * (1 if host == "broker" else 2) + [("cut", host), ("stall", host)] * 3
    deck += [("lose log", source) for source in setup.sources] * 2
    if "postgres" in setup.sources:
        deck += [("failover", "postgres")] * 2 + [("lossy failover", "postgres")]
    deck += [("lose answer", "storage"), ("full disk", "")] * 5
    deck += [("slow down", "s3")] * (3 if "s3" in setup.hosts else 0)
    deck += [("lose answer", "catalog")] * (3 if setup.catalog == "postgres" else 0)
    deck += [("lose answer", "target")] * (3 if "target" in setup.hosts else 0)
    deck += [(kind, "") for kind in cache_faults.FAULTS] * 2
    deck += [("compact", ""), ("vacuum", "")] * 5 + [("rotate keys", "")] * 3 + [("resync", ""), ("purge", "")]
    while True:
        yield from draw.sample(deck, len(deck))
