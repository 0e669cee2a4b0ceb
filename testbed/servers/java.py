"""A JDK, and jars from Maven Central, fetched once for each machine."""

import fcntl
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from testbed.servers.programs import install

OLDEST_JAVA = 17
OLDEST_MAVEN = (3, 6, 3)
RESOLVE = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"


@functools.cache
def java() -> Path:
    """The `java` of a JDK, which can run a program from its single source file."""
    compiler = shutil.which("javac")
    if compiler and _version(compiler) >= (OLDEST_JAVA,):
        return Path(compiler).resolve().with_name("java")
    return (install("openjdk=21") / "java").resolve()


def classpath(*coordinates: str) -> str:
    """The jars of these `group:artifact:version` coordinates and of all that they need to run."""
    cache = Path.home() / ".cache" / "tailrace-classpaths"
    cache.mkdir(parents=True, exist_ok=True)
    listing = cache / hashlib.sha256(" ".join(coordinates).encode()).hexdigest()[:16]
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not listing.exists() or not all(map(os.path.isfile, listing.read_text().split(os.pathsep))):
            print(f"Fetching {', '.join(coordinates)} from Maven Central", file=sys.stderr)
            listing.write_text(_resolve(coordinates))
        return listing.read_text()


def _resolve(coordinates: tuple[str, ...]) -> str:
    names = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    needs = "".join(f"<dependency>{names.format(*each.split(':'))}</dependency>" for each in coordinates)
    project = f"<modelVersion>4.0.0</modelVersion>{names.format('testbed', 'classpath', '1')}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pom.xml").write_text(f"<project>{project}<dependencies>{needs}</dependencies></project>")
        command = [_maven(), "--batch-mode", "--quiet", RESOLVE, "-DincludeScope=runtime", "-Dmdep.outputFile=jars"]
        done = subprocess.run(command, cwd=folder, env=_environment(), capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"Maven could not fetch {', '.join(coordinates)}:\n{done.stdout}{done.stderr}")
        return Path(folder, "jars").read_text()


def maven_environment() -> dict[str, str]:
    """An environment in which `mvn` is a Maven that is recent enough."""
    return _environment() | {"PATH": os.pathsep.join([str(Path(_maven()).parent), os.environ["PATH"]])}


def _maven() -> str:
    found = shutil.which("mvn")
    if found and _version(found, _environment()) >= OLDEST_MAVEN:
        return found
    return str(install("maven") / "mvn")


def _environment() -> dict[str, str]:
    return {**os.environ, "JAVA_HOME": str(java().parent.parent)}


def _version(program: str, environment: dict[str, str] | None = None) -> tuple[int, ...]:
    done = subprocess.run([program, "-version"], env=environment, capture_output=True, text=True, check=False)
    found = re.search(r"\d+(\.\d+)+|(?<=javac )\d+$", done.stdout + done.stderr, re.MULTILINE)
    return tuple(map(int, found[0].split("."))) if found and not done.returncode else ()
