import datetime as dt
import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.deploy.environments import AIRFLOW, CHECKOUT, environment
from tests.deploy.processes import LOOPBACK, check_output, free_ports, read, run, server, wait_for

pytestmark = pytest.mark.slow

STAGES = ["ingest", "train", "recommend", "report"]
# Stands in for ctq: notes its stage and date, and on the first try of `train` fails as the date's day says.
RECORDER = """#!/bin/sh
sleep 1
echo "$1 $5" >> "$3"
case "$1 $5 $(grep -c "$1 $5" "$3")" in "train 2024-06-0"[234]" 1") exit "${5##*0}" ;; esac
"""


@pytest.fixture
def airflow(tmp_path, monkeypatch):
    """The `airflow` command of an installation that holds our DAG."""
    programs, home = environment("airflow", AIRFLOW) / "bin", tmp_path / "airflow"
    (home / "dags").mkdir(parents=True)
    shutil.copy(CHECKOUT / "jobs/ctq_dag.py", home / "dags")
    # A cluster policy, as an administrator would write one, shortens the wait between tries.
    (home / "config").mkdir()
    (home / "config/airflow_local_settings.py").write_text(
        "from datetime import timedelta\ndef task_policy(task): task.retry_delay = timedelta(seconds=1)\n"
    )
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    monkeypatch.setenv("AIRFLOW_HOME", str(home))
    monkeypatch.setenv("AIRFLOW__CORE__LOAD_EXAMPLES", "false")
    run(programs / "airflow", "db", "migrate")
    run(programs / "airflow", "dags", "reserialize")
    return programs / "airflow"


def query(sql):
    with closing(sqlite3.connect("airflow/airflow.db", timeout=60)) as database:
        return database.execute(sql).fetchall()


def test_the_dag_runs_the_job_on_local_spark(airflow, logs, tmp_path):
    Path("job.toml").write_text(f"input = {json.dumps(str(logs.folder))}\noutput = {json.dumps(f'{tmp_path}/lake')}")
    command = f"{sys.executable} -m ctq_spark"
    variables = {"AIRFLOW_VAR_CTQ_COMMAND": command, "AIRFLOW_VAR_CTQ_CONFIG": tmp_path / "job.toml"}
    run(airflow, "dags", "test", "ctq", "2024-03-05T03:00:00+00:00", **variables)
    assert dict(query("SELECT task_id, state FROM task_instance")) == dict.fromkeys(STAGES, "success")
    check_output("lake", logs.views)
    assert read("lake/runs")["date"].tolist() == [dt.date(2024, 3, 4)]
    assert Path("lake/report.html").exists()


def test_the_scheduler_gives_each_run_its_date_and_retries_only_what_may_pass(airflow, tmp_path, monkeypatch):
    recorder, calls = tmp_path / "recorder", tmp_path / "calls"
    recorder.write_text(RECORDER)
    recorder.chmod(0o755)
    [port] = free_ports(1)
    settings = {
        "_VAR_CTQ_COMMAND": recorder,
        "_VAR_CTQ_CONFIG": calls,
        "__CORE__EXECUTION_API_SERVER_URL": f"http://{LOOPBACK}:{port}/execution/",
        "__API__BASE_URL": f"http://{LOOPBACK}:{port}",
        "__CORE__PARALLELISM": 2,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AIRFLOW{name}", str(value))

    run(airflow, "dags", "unpause", "ctq")
    run(airflow, "dags", "trigger", "ctq", "--run-id", "plain")
    run(airflow, "dags", "trigger", "ctq", "--conf", json.dumps({"date": "2024-06-02"}))
    days = ["--from-date", "2024-06-04", "--to-date", "2024-06-05T12:00", "--max-active-runs", 1]
    run(airflow, "backfill", "create", "--dag-id", "ctq", *days)
    with (
        server("api", airflow, "api-server", "--host", LOOPBACK, "--port", port, "--workers", 1, port=port),
        server("scheduler", airflow, "scheduler", "--skip-serve-logs"),
    ):
        wait_for(lambda: len(query("SELECT 1 FROM dag_run WHERE state IN ('success', 'failed')")) >= 5)

    def day_before(condition):
        [(moment,)] = query(f"SELECT min(run_after) FROM dag_run WHERE {condition}")
        return dt.date.fromisoformat(moment[:10]) - dt.timedelta(days=1)

    assert sorted(calls.read_text().splitlines()) == sorted(
        [f"{stage} {day_before(kind)}" for kind in ("run_type = 'scheduled'", "run_id = 'plain'") for stage in STAGES]
        + [f"{stage} 2024-06-0{day}" for day in (2, 3) for stage in ("ingest", "train")]
        + [f"{stage} 2024-06-04" for stage in [*STAGES, "train"]]
    )
    times = query("SELECT start_date, end_date FROM dag_run WHERE run_type != 'backfill' ORDER BY start_date")
    moments = [moment for pair in times for moment in pair]
    assert moments == sorted(moments)
