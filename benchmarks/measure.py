"""Wall time, CPU time and peak memory of one command."""

import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# A child starts with its parent's peak memory on record, so the parent must be a small process.
_LAUNCHER = """
import json, resource, subprocess, sys, time
started = time.monotonic()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([time.monotonic() - started, usage.ru_utime + usage.ru_stime, peak]))
"""


@dataclass(frozen=True)
class Cost:
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Result:
    label: str
    items: int
    costs: Sequence[Cost]

    @property
    def rate(self) -> float:
        return self.items / statistics.median(cost.wall_seconds for cost in self.costs)

    @property
    def peak_bytes(self) -> int:
        return max(cost.peak_bytes for cost in self.costs)

    def row(self) -> str:
        walls = sorted(cost.wall_seconds for cost in self.costs)
        wall = f"{statistics.median(walls):.1f}" + (f" ({walls[0]:.1f}–{walls[-1]:.1f})" if len(walls) > 1 else "")
        cpu = statistics.median(cost.cpu_seconds for cost in self.costs)
        rate = f"{self.rate:,.0f}" if self.items else ""
        return f"| {self.label} | {rate} | {wall} | {cpu:.1f} | {self.peak_bytes / 2**20:.0f} |"


HEADER = "| Run | Per second | Wall s | CPU s | Peak MiB |\n|---|--:|--:|--:|--:|"


def measure(folder: Path, *command: str) -> Cost:
    done = subprocess.run([sys.executable, "-S", "-c", _LAUNCHER, *command], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-3000:]}")
    return Cost(*json.loads(done.stdout))


def resident_bytes(process_id: int, peak: bool = False) -> int:
    """Of a running process, on Linux."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process_id}/status").read_text().splitlines())
    return int(status["VmHWM" if peak else "VmRSS"].split()[0]) * 1024
