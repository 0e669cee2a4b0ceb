"""Real Spark with Delta Lake, in a process and a Python environment of its own."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from testbed.servers.java import classpath, java

DELTA = "io.delta:delta-spark_2.13:4.0.1"


class SparkError(Exception):
    pass


@contextlib.contextmanager
def started_spark(home):
    """Yields a function that runs statements, and returns the rows of the last."""
    jars = classpath(DELTA).replace(os.pathsep, ",")
    reading, writing = os.pipe()
    command = [os.environ["SPARK_PYTHON"], Path(__file__).with_name("session.py"), jars, str(writing)]
    environment = {**os.environ, "JAVA_HOME": str(java().parent.parent), "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    options = {"cwd": home, "env": environment, "pass_fds": [writing], "text": True, "stdin": subprocess.PIPE}
    with (
        (home / "spark.log").open("w") as log,
        os.fdopen(reading) as answers,
        subprocess.Popen(command, stdout=log, stderr=log, **options) as process,
    ):
        os.close(writing)

        def sql(*statements):
            for statement in statements:
                print(json.dumps(statement), file=process.stdin, flush=True)
                answer = json.loads(answers.readline() or json.dumps({"error": f"Spark ended; see {log.name}"}))
                if "error" in answer:
                    raise SparkError(answer["error"])
            return [tuple(row) for row in answer["rows"]]

        yield sql
