"""Each function describes a job, and `consume` runs several in one JVM."""

import json
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from testbed import debezium
from testbed.servers.java import classpath, java
from testbed.servers.kafka import JVM_FLAGS

JARS = (*debezium.JARS, *(f"org.apache.flink:flink-{part}:2.1.0" for part in ("json", "table-common", "table-runtime")))
_PROGRAM = Path(__file__).with_name("Consumers.java")

Messages = Sequence[tuple[str | None, str | None]]
"""The key and the value of each."""
Job = Mapping[str, object]


def flink(messages: Messages, row_type: str, settings: Mapping[str, str] = {}) -> Job:
    """Yields each row's kind, such as `+I`, and its columns with some of the format's metadata columns."""
    return {"messages": messages, "row_type": row_type, "settings": settings}


def json_converter(messages: Messages) -> Job:
    """Yields each message's key and value."""
    return {"messages": messages, "unwraps": False, "settings": {}}


def extract_new_record_state(messages: Messages, settings: Mapping[str, str] = {}) -> Job:
    """Yields the key and value of each message that the transform keeps."""
    return {"messages": messages, "unwraps": True, "settings": settings}


def consume(*jobs: Job) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder, "jobs.json")
        results = Path(folder, "results.json")
        given.write_text(json.dumps(jobs))
        command = [str(java()), *JVM_FLAGS, "-cp", classpath(*JARS), str(_PROGRAM), str(given), str(results)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError("A consumer failed:\n" + "\n".join(line[:300] for line in done.stderr.splitlines()))
        return list(json.loads(results.read_bytes()))
