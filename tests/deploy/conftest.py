import os
import shutil
import subprocess
import sys

import pytest

from ctq_spark.synthetic import write_logs
from tests.deploy.environments import CHECKOUT
from tests.deploy.processes import Logs


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    """No process of a test sees the checkout, or this machine's own Spark, Airflow or AWS settings."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AIRFLOW", "PYSPARK_", "SPARK_", "PYTHONPATH", "CTQ_KEY")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path / "logs", write_logs(tmp_path / "logs", 12_000, days=4, gzip=True))


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """The files that git would ship, as they are now, in a repository of their own."""
    folder = tmp_path_factory.mktemp("source")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", "Snapshot"]):
        subprocess.run([*git, *command], check=True)
    return folder


@pytest.fixture(scope="session")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, source], check=True, capture_output=True)
    return next(folder.glob("*.whl"))
