"""The nightly job as an Airflow 3 DAG. Copy this file to the DAGs folder; Airflow needs neither Spark nor ctq-spark.

Two Airflow variables set it up:

- `ctq_config`: the path of the job's settings, such as a copy of conf/job.toml.
- `ctq_command`: how to call `ctq` (the default), such as `/opt/ctq-spark/spark-submit.sh --master yarn --`.
"""

import datetime as dt
import shlex

from airflow.providers.standard.hooks.subprocess import SubprocessHook
from airflow.sdk import DAG, BaseOperator, Context, CronTriggerTimetable, Param, Variable, chain
from airflow.sdk.exceptions import AirflowFailException

# A user's mistake, and a refused run: another try would end the same way.
FINAL_EXIT_CODES = (2, 3)


def last_day(context: Context) -> str:
    """The day that was asked for, or else the last whole day (UTC) before the run's own time."""
    run = context["dag_run"]
    moment = run.logical_date or run.run_after
    return context["params"]["date"] or str(moment.astimezone(dt.UTC).date() - dt.timedelta(days=1))


class Stage(BaseOperator):
    """The `ctq` command that the task is named after."""

    _process: SubprocessHook | None = None

    def execute(self, context: Context) -> None:
        command = [*shlex.split(Variable.get("ctq_command", "ctq")), self.task_id]
        command += ["--config", Variable.get("ctq_config"), "--date", last_day(context)]
        if context["params"]["force"]:
            command.append("--force")
        self._process = SubprocessHook()
        code = self._process.run_command(command).exit_code
        if code:
            failure = AirflowFailException if code in FINAL_EXIT_CODES else RuntimeError
            raise failure(f"ctq {self.task_id} ended with exit code {code}. Its message is in the log above.")

    def on_kill(self) -> None:
        if self._process:
            self._process.send_sigterm()


with DAG(
    "ctq",
    description="Audience segments and page recommendations from last night's logs",
    schedule=CronTriggerTimetable("0 3 * * *", timezone="UTC"),
    start_date=dt.datetime(2024, 1, 1, tzinfo=dt.UTC),
    catchup=False,
    max_active_runs=1,
    # Longer than the five minutes for which a dead run's lease lasts.
    default_args={"retries": 3, "retry_delay": dt.timedelta(minutes=6)},
    params={
        "date": Param(None, type=["null", "string"], format="date", description="The last day to train on"),
        "force": Param(False, type="boolean", description="Publish even if a check refuses"),
    },
) as dag:
    chain(*(Stage(task_id=stage) for stage in ("ingest", "train", "recommend", "report")))
