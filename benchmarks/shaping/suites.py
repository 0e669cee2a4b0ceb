"""The benchmarks of this folder, by the names that `--only` takes."""

from functools import partial

from benchmarks.scale.suites import Suite
from benchmarks.shaping import rules, tenants

SUITES: dict[str, Suite] = {
    "rules": rules.run,
    "tenants-mysql": partial(tenants.run, "mysql"),
    "tenants-postgres": partial(tenants.run, "postgres"),
}
