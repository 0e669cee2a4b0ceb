"""Real Spark with Delta Lake, in a process and a Python environment of its own."""

import contextlib
import os
import pickle
import subprocess
from pathlib import Path

from testbed.servers.java import classpath, java
from testbed.servers.s3 import ACCESS_KEY, REGION, SECRET_KEY

DELTA = "io.delta:delta-spark_4.2_2.13:4.4.1"
S3 = "org.apache.hadoop:hadoop-aws:3.5.0"
SETTINGS = {
    "spark.master": "local[1]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.eventLog.enabled": "true",  # It holds all that the UI shows.
    "spark.eventLog.compress": "false",
    "spark.sql.session.timeZone": "UTC",
    # The tables are tiny, so that planning and compiling take all the time.
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.codegen.wholeStage": "false",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m",
    "spark.hadoop.fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    "spark.hadoop.fs.s3a.access.key": ACCESS_KEY,
    "spark.hadoop.fs.s3a.secret.key": SECRET_KEY,
    "spark.hadoop.fs.s3a.endpoint.region": REGION,
    "spark.hadoop.fs.s3a.path.style.access": "true",
}


class SparkError(Exception):
    pass


class Spark:
    def __init__(self, home, requests, answers):
        self.home = home
        self._requests = requests
        self._answers = answers

    def run(self, code):
        """Run Python in Spark's process, and return the `rows` that it sets."""
        pickle.dump(code, self._requests)
        self._requests.flush()
        answer = pickle.load(self._answers) if self._answers.peek() else f"Spark ended; see {self.home}/spark.log"
        if isinstance(answer, str):
            raise SparkError(answer)
        return answer

    def __call__(self, *statements):
        """Run statements, and return the rows of the last."""
        return [self.run(f"rows = spark.sql({statement!r}).collect()") for statement in statements][-1]

    def stream(self, location, folder, **options):
        """Stream what is new since the last call with this folder into files there, and return all their rows."""
        return self.run(
            f"changes = spark.readStream.format('delta').options(**{options!r}).load({location!r})\n"
            f"sink = changes.writeStream.trigger(availableNow=True).option('checkpointLocation', '{folder}/progress')\n"
            f"sink.start('{folder}/rows', 'parquet').awaitTermination()\n"
            f"rows = spark.read.parquet('{folder}/rows').collect()"
        )


@contextlib.contextmanager
def started_spark(home, s3_endpoint):
    """The process has no session until some code that it is sent makes one, under the name `spark`."""
    # Delta's other dependencies are Spark's too, and would replace its versions of them.
    jars = [jar for jar in classpath(DELTA).split(os.pathsep) if Path(jar).name.startswith(("delta", "unitycatalog"))]
    settings = SETTINGS | {
        "spark.driver.extraClassPath": os.pathsep.join([*jars, classpath(S3)]),
        "spark.hadoop.fs.s3a.endpoint": s3_endpoint,
        "spark.eventLog.dir": str(home),
    }
    (home / "spark-defaults.conf").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    reading, writing = os.pipe()
    command = [os.environ["SPARK_PYTHON"], Path(__file__).with_name("session.py"), str(writing)]
    environment = {**os.environ, "JAVA_HOME": str(java().parent.parent), "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    environment |= {"SPARK_CONF_DIR": str(home), "AWS_EC2_METADATA_DISABLED": "true"}
    options = {"cwd": home, "env": environment, "pass_fds": [writing], "stdin": subprocess.PIPE}
    with (
        (home / "spark.log").open("w") as log,
        os.fdopen(reading, "rb") as answers,
        subprocess.Popen(command, stdout=log, stderr=log, **options) as process,
    ):
        os.close(writing)
        yield Spark(home, process.stdin, answers)


def named(location):
    return f"delta.`{location}`"
