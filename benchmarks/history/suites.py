"""The benchmarks of this folder, by the names that `--only` takes."""

from benchmarks.history import as_of, catch_up, event_formats, postgres_sink
from benchmarks.scale.suites import Suite

SUITES: dict[str, Suite] = {
    "history-catch-up": catch_up.run,
    "history-as-of": as_of.run,
    "event-formats": event_formats.run,
    "postgres-sink": postgres_sink.run,
}
