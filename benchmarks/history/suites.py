"""The benchmarks of this folder, by the names that `--only` takes."""

from benchmarks.history import event_formats
from benchmarks.scale.suites import Suite

SUITES: dict[str, Suite] = {
    "event-formats": event_formats.run,
}
