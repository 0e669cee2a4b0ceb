"""The benchmarks of this folder, by the names that `--only` takes."""

from benchmarks.scale.suites import Suite
from benchmarks.shaping import rules, tenants

SUITES: dict[str, Suite] = {
    "rules": rules.run,
    "tenants": tenants.run,
}
