"""Clients of Flight SQL: ADBC in this process, and JDBC in a JVM."""

import os
import subprocess
from pathlib import Path

from adbc_driver_flightsql import dbapi

from testbed.servers.java import classpath, java

JDBC_DRIVER = "org.apache.arrow:flight-sql-jdbc-driver:18.3.0"


def connect(uri: str, user: str, password: str, **options: str) -> dbapi.Connection:
    return dbapi.connect(uri, db_kwargs={"username": user, "password": password, **options}, autocommit=True)


def run_with_jdbc(source: Path, *arguments: str, **variables: str) -> str:
    """Run a Java program from its source file, and return what it prints."""
    options = ["--add-opens=java.base/java.nio=ALL-UNNAMED", "-XX:TieredStopAtLevel=1", "-Duser.timezone=UTC"]
    command = [str(java()), *options, "-cp", classpath(JDBC_DRIVER), str(source), *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=500)
    if done.returncode:
        raise RuntimeError(f"{source.name} failed:\n{done.stdout[-3000:]}\n{done.stderr[-6000:]}")
    return done.stdout
