"""What this process has done since it started, for Prometheus. Labels hold names and kinds, never a row's value."""

from prometheus_client import Counter, Histogram

ROWS = Counter("tailrace_rows", "Rows that commits have changed", ["source", "table", "operation"])
COMMITS = Counter("tailrace_commits", "Attempts to add an entry to a table's log", ["outcome"])
COMMIT_SECONDS = Histogram("tailrace_commit_duration_seconds", "Time taken by a binlog table's commit", ["source"])
ADJUSTED_VALUES = Counter("tailrace_adjusted_values", "Values that were clamped or made NULL", ["source", "table"])
UPKEEP_RUNS = Counter("tailrace_upkeep_runs", "Upkeep tasks that have run", ["task", "outcome"])
