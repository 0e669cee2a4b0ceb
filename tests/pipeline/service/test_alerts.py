import re
import subprocess
from pathlib import Path

import pytest
import yaml

from testbed.servers.prometheus import promtool

ROOT = Path(__file__).parents[3]
RULES = [
    rule for group in yaml.safe_load((ROOT / "monitoring/alerts.yml").read_text())["groups"] for rule in group["rules"]
]


@pytest.mark.slow
def test_the_rules_pass_their_unit_tests():
    done = subprocess.run([promtool(), "test", "rules", ROOT / "monitoring/alerts_test.yml"], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_each_alert_is_tested_both_firing_and_quiet():
    tests = yaml.safe_load((ROOT / "monitoring/alerts_test.yml").read_text())["tests"]
    cases = {(case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]}
    assert cases == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_each_alert_links_to_its_section_of_the_runbook():
    sections = dict(
        re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", (ROOT / "docs/guides/runbook.md").read_text(), re.M | re.S)
    )
    assert sorted(sections) == sorted(rule["alert"] for rule in RULES)
    for rule in RULES:
        assert rule["annotations"]["runbook"] == f"docs/guides/runbook.md#{rule['alert'].lower()}"
        assert re.findall(r"\*\*(.*?):\*\*", sections[rule["alert"]]) == ["Seen", "At risk", "Do"]
