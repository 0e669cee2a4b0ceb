"""The benchmarks of this folder, by the names that `--only` takes."""

from benchmarks.scale.suites import Suite
from benchmarks.shaping import tenants

SUITES: dict[str, Suite] = {
    "tenants": tenants.run,
}
