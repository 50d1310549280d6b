import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.deploy.environments import CHECKOUT, environment, install, pip
from tests.deploy.processes import (
    FIRST_NIGHT,
    LOOPBACK,
    PATIENCE,
    SECOND_NIGHT,
    check_update,
    free_ports,
    run,
    server,
    started,
)

SUBMIT = CHECKOUT / "spark-submit.sh"


@pytest.fixture
def submitted(tmp_path):
    """The arguments that the script hands to a spark-submit that only prints them."""
    home = tmp_path / "spark home"
    (home / "bin").mkdir(parents=True)
    (home / "jars").mkdir()
    for jar in ("spark-core_2.13-4.0.1.jar", "hadoop-client-api-3.4.1.jar"):
        (home / "jars" / jar).touch()
    (home / "bin/spark-submit").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    (home / "bin/spark-submit").chmod(0o755)
    return lambda *arguments, **variables: run(SUBMIT, *arguments, SPARK_HOME=home, **variables).splitlines()


def test_the_users_packages_join_delta_and_the_s3_connector(submitted, monkeypatch):
    monkeypatch.delenv("CTQ_JARS", raising=False)
    arguments = submitted("--packages=a:b:1", "--master", "yarn", "--", "run", "s3://my logs", CTQ_INSTALLED=1)
    own, delta, connector = arguments[arguments.index("--packages") + 1].split(",")
    assert (own, connector) == ("a:b:1", "org.apache.hadoop:hadoop-aws:3.4.1")
    assert delta.startswith("io.delta:delta-spark_4.0_2.13:4.")
    assert arguments[-5:] == ["--master", "yarn", str(CHECKOUT / "jobs/ctq_job.py"), "run", "s3://my logs"]


@pytest.mark.parametrize("option", [["--config", "job.toml"], ["--config=job.toml"]])
@pytest.mark.parametrize(("settings", "wanted"), [('output = "s3a://b/lake"', True), ('# output = "s3://b"', False)])
def test_s3_paths_are_found_in_the_settings_too(submitted, monkeypatch, option, settings, wanted):
    monkeypatch.delenv("CTQ_JARS", raising=False)
    Path("job.toml").write_text(settings)
    assert any("hadoop-aws" in argument for argument in submitted("--", "run", *option, CTQ_INSTALLED=1)) == wanted


def test_a_cluster_that_has_everything_is_sent_nothing(submitted):
    assert not {"--packages", "--jars", "--py-files"} & set(submitted("--", "run", CTQ_JARS="", CTQ_INSTALLED=1))


@pytest.mark.parametrize("arguments", [[], ["run"], ["--"], ["--jars"]])
def test_a_call_with_no_command_gets_the_usage(submitted, arguments):
    assert submitted(*arguments, expect=2)[0].startswith("usage:")


@pytest.mark.slow
def test_a_standalone_cluster_runs_the_shipped_code_and_survives_a_lost_executor(wheel, logs):
    libraries = install(environment("user"), wheel.as_uri())
    pip(libraries, "uninstall", "--yes", "ctq-spark")
    # pip leaves the kernels that an earlier test compiled, and their folder would import.
    for remains in libraries.glob("lib/*/site-packages/ctq_spark"):
        shutil.rmtree(remains)
    python = libraries / "bin/python"
    run(python, "-c", "import ctq_spark", expect=1)
    home = next(libraries.glob("lib/*/site-packages/pyspark"))
    variables = {"SPARK_HOME": home, "PYSPARK_PYTHON": python}
    quick = "-XX:TieredStopAtLevel=1"
    [port] = free_ports(1)
    master = f"spark://{LOOPBACK}:{port}"

    with ExitStack() as stack:

        def daemon(name, kind, *arguments, **more):
            command = [home / "bin/spark-class", f"org.apache.spark.deploy.{kind}", "--host", LOOPBACK]
            more |= variables | {"SPARK_DAEMON_JAVA_OPTS": f"{quick} -Dspark.master.rest.enabled=false"}
            return stack.enter_context(server(name, *command, "--webui-port", 0, *arguments, **more))

        daemon("master", "master.Master", "--port", port, port=port)
        workers = [
            daemon(name, "worker.Worker", "--cores", 1, "--memory", "2g", "--work-dir", Path(name).resolve(), master)
            for name in ("first", "second")
        ]
        options = ["--master", master, "--conf", f"spark.driver.host={LOOPBACK}", "--conf", "spark.ui.enabled=false"]
        options += ["--driver-java-options", quick, "--conf", f"spark.executor.extraJavaOptions={quick}"]
        command = [SUBMIT, *options, "--", "run", "--input", logs.folder, "--output", "lake"]
        job = stack.enter_context(started(*command, *FIRST_NIGHT, stdout=subprocess.PIPE, **variables))

        # By then the executors hold the cached sessions that training reads.
        printed = ""
        while "Preparing sessions" not in printed and (line := job.stdout.readline()):
            printed += line
        assert job.poll() is None, printed[-6000:]
        # The worker's launch script can leave a dead shell among its children.
        [executor] = [child for child in workers[0].children() if child.name() == "java"]
        executor.kill()
        printed += job.stdout.read()
        assert job.wait(PATIENCE) == 0, printed[-6000:]
        assert "Lost executor" in printed
        assert len(list(Path().glob("*/app-*/*/ctq_spark.zip"))) == 3
        run(*command, *SECOND_NIGHT, **variables)

    check_update("lake", logs.views)
