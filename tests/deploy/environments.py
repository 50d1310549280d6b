"""Python environments of the tests' own, kept in the cache folder so that only the first run builds them."""

import hashlib
import subprocess
import sys
from pathlib import Path

from ctq_spark.local.java import cache_folder

CHECKOUT = Path(__file__).parents[2]

# Databricks runtime 17.3 has these.
OLDEST = ("pyspark==4.0.1", "delta-spark==4.0.0", "pyarrow==19.0.1", "numpy==2.1.3", "pandas==2.2.3")
AIRFLOW = ("apache-airflow==3.4.1",)


def pip(environment, *arguments):
    command = [environment / "bin/python", "-m", "pip", "--quiet", *arguments]
    subprocess.run(command, check=True, cwd=environment)


def environment(name, requirements=()):
    digest = hashlib.sha256(repr((sys.version, requirements)).encode()).hexdigest()[:8]
    folder = cache_folder() / "test-environments" / f"{name}-{digest}"
    if not (folder / "complete").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        if requirements:
            pip(folder, "install", *requirements)
        (folder / "complete").touch()
    return folder


def install(environment, source, *pins):
    """Install ctq-spark from a wheel or URL in place of any earlier copy, with the dependencies that it declares."""
    pip(environment, "uninstall", "--yes", "ctq-spark")
    pip(environment, "install", f"ctq-spark[spark] @ {source}", *pins)
    return environment
