"""There is no workspace here. A Spark Connect server stands in: serverless and shared compute speak the same API."""

import json
import os
import re
import runpy
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest

from ctq_spark.local.jars import find_jars, packages
from ctq_spark.local.java import spark_home
from ctq_spark.local.tuning import FOR_BLOCKS
from ctq_spark.session import DEFAULTS, start_spark
from tests.deploy.environments import CHECKOUT
from tests.deploy.processes import FIRST_NIGHT, LOOPBACK, SECOND_NIGHT, check_update, free_ports, run, server

pytestmark = pytest.mark.slow


@pytest.fixture
def client(tmp_path):
    """Calls a function of this file in a process of its own, since one process cannot hold both kinds of session."""
    [port] = free_ports(1)
    settings = DEFAULTS | {
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.connect.grpc.binding.port": port,
        "spark.driver.host": LOOPBACK,
        "spark.driver.memory": "2g",
        "spark.driver.defaultJavaOptions": " ".join(FOR_BLOCKS),
        "spark.sql.shuffle.partitions": 4,
        "spark.sql.warehouse.dir": tmp_path / "warehouse",
        "spark.ui.enabled": "false",
    }
    command = [spark_home() / "bin/spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += [f"--conf={key}={value}" for key, value in settings.items()]
    jars = os.pathsep.join(map(str, find_jars(packages(s3=False))))
    variables = {"SPARK_HOME": spark_home(), "PYSPARK_PYTHON": sys.executable, "SPARK_DIST_CLASSPATH": jars}

    def call(function, **values):
        code = f"from {__name__} import *; {function.__name__}(**{values!r})"
        return run(sys.executable, "-c", code, SPARK_REMOTE=f"sc://{LOOPBACK}:{port}", PYTHONPATH=CHECKOUT)

    with server("connect", *command, "spark-internal", port=port, **variables):
        yield call


def wheel_task(more, **variables):
    """Call the entry point that databricks.yml names, with its parameters and more, as a wheel task does."""
    bundle = re.sub(r"\$\{var\.(\w+)\}", lambda match: variables[match[1]], (CHECKOUT / "databricks.yml").read_text())
    task = dict(re.findall(r"(package_name|entry_point|parameters): (.*)", bundle))
    [entry] = metadata.distribution(task["package_name"]).entry_points.select(name=task["entry_point"])
    sys.argv[1:] = json.loads(task["parameters"]) + more
    entry.load()()


def notebooks(names, **widgets):
    """Run these notebooks, each of which must display something, and no empty table."""
    dbutils = SimpleNamespace(widgets=SimpleNamespace(text=lambda name, value, _: widgets.setdefault(name, value)))
    dbutils.widgets.get = widgets.__getitem__
    for name in names:
        path, shown = CHECKOUT / "notebooks" / f"{name}.py", []
        assert path.read_text().startswith("# Databricks notebook source\n")
        given = {"spark": start_spark(), "dbutils": dbutils, "display": shown.append, "displayHTML": str.encode}
        runpy.run_path(str(path), given)
        tables = [frame.toPandas() for frame in shown]
        print(*tables, sep="\n")
        assert tables
        assert not any(table.empty for table in tables), name


def test_the_wheel_task_writes_named_tables(client, logs, tmp_path):
    for night in (FIRST_NIGHT, SECOND_NIGHT):
        client(
            wheel_task, more=night, input=str(logs.folder), output="spark_catalog.shop", state=str(tmp_path / "state")
        )
    check_update("warehouse/shop.db", logs.views)
    assert Path("state/report.html").exists()


def test_the_notebooks_run_in_order(client, tmp_path):
    names = ["quick_start", "explore_segments", "compare_models"]
    print(client(notebooks, names=names, output="spark_catalog.trial", state=str(tmp_path / "state")))
