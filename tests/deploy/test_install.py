from pathlib import Path

import pytest

from ctq_spark.demo import LINES
from ctq_spark.synthetic import write_logs
from tests.deploy.environments import OLDEST, environment, install
from tests.deploy.processes import FIRST_NIGHT, SECOND_NIGHT, check_output, check_update, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_quietly(origin, request, tmp_path_factory):
    url = request.getfixturevalue("wheel").as_uri() if origin == "wheel" else None
    installed = install(environment("user"), url or f"git+file://localhost{request.getfixturevalue('source')}")
    printed = run(installed / "bin/ctq", "demo")
    assert not any(chatter in printed for chatter in ("WARN", "Warning", "ivy", "log4j")), printed
    assert [path.name for path in Path.cwd().iterdir()] == ["demo"]
    check_output("demo", write_logs(tmp_path_factory.mktemp("logs"), LINES))


def test_the_oldest_spark_and_libraries_run_the_job(wheel, logs):
    oldest = install(environment("oldest", OLDEST), wheel.as_uri(), *OLDEST)
    run(oldest / "bin/ctq", "run", "--input", logs.folder, "--output", "lake", "--set", "models=all")
    assert sorted(path.name for path in Path.cwd().iterdir()) == ["lake", "logs"]
    check_output("lake", logs.views)
    for night in (FIRST_NIGHT, SECOND_NIGHT):
        run(oldest / "bin/ctq", "run", "--input", logs.folder, "--output", "nights", *night)
    check_update("nights", logs.views)
