"""Real `ctq` processes that are killed, crowded and starved of disk."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import ctq_spark
from ctq_spark import Recommender, pipeline
from ctq_spark.synthetic import write_logs
from tests.job.conftest import PAGES
from tests.job.helpers import changed, copied, rows, sessions, versions, views

pytestmark = pytest.mark.slow

# The first table that each stage commits to.
STAGES = ["page_views", "sessions", "ingests", "clusters", "runs", "recommendations", "published"]


@pytest.fixture(scope="module")
def night(spark, job, tmp_path_factory):
    """The input of a second night, and the output of an ingest of it that nothing disturbed."""
    folder = tmp_path_factory.mktemp("faults")
    write_logs(folder / "more", 34_000, seed=5, days=8, pages=PAGES)
    config = changed(job, input=[*job.input.paths, max((folder / "more").iterdir())])
    reference = copied(config, folder)
    pipeline.ingest(spark, reference)
    return config, reference.output


def start(config, *settings):
    command = [sys.executable, "-m", "ctq_spark", "run", "--input", *config.input.paths, "--output", config.output]
    return subprocess.Popen(
        [*command, *(f"--set={setting}" for setting in settings)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def assert_whole(output):
    """Each published table holds all of one run, and the published run serves."""
    lists = rows(output, "recommendations", "run_id", "visitor")
    [run_id] = {run_id for run_id, _ in lists}
    assert len(lists) == 20 * len(rows(output, "visitors", "visitor", run_id=run_id))
    assert len(set(rows(output, "next_pages", "run_id"))) == 1
    assert len(Recommender.load(output).recommend(visitor=lists[0][1])) == 20


def assert_right(output, reference):
    assert_whole(output)
    assert (views(output), sessions(output)) == (views(reference), sessions(reference))
    run = Recommender.load(output).run
    assert (run.date.day, set(rows(output, "recommendations", "run_id"))) == (8, {(run.run_id,)})
    assert set(rows(output, "models", "run_id")) == set(rows(output, "runs", "run_id"))


@contextmanager
def killed_at(table, config, *settings):
    """A run whose driver is killed as its first commit to this table lands. Its other processes outlive it."""
    before = versions(Path(config.output))[table]
    with start(config, *settings) as driver:
        while versions(Path(config.output))[table] == before:
            assert driver.poll() is None, driver.stdout.read()
            time.sleep(0.01)
        os.kill(driver.pid, signal.SIGKILL)
    try:
        assert driver.returncode == -signal.SIGKILL
        assert_whole(config.output)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(driver.pid, signal.SIGKILL)


@pytest.mark.parametrize("table", STAGES)
def test_a_driver_killed_at_any_stage(spark, night, tmp_path, table):
    config = copied(night[0], tmp_path)
    with killed_at(table, config):
        ctq_spark.run(spark, config)
    assert_right(config.output, night[1])


def test_a_driver_killed_with_some_of_an_updates_visitors_stored(spark, night, tmp_path):
    config = changed(night[0], output=tmp_path / "lake", train={"update": True})
    ctq_spark.run(spark, changed(config, input=config.input.paths[:-1]))
    with killed_at("visitors", config, "train.update=true"):
        run = ctq_spark.run(spark, config)
    assert run.counts["days_updated"] == 1
    assert len(rows(config.output, "visitors", "visitor", run_id=run.run_id)) == run.counts["visitors"]
    assert_whole(config.output)


def test_of_two_runs_at_once_one_wins(night, tmp_path):
    config = copied(night[0], tmp_path)
    drivers = [start(config), start(config)]
    printed = "".join(driver.communicate()[0] for driver in drivers)
    assert sorted(driver.returncode for driver in drivers) == [0, 4], printed
    assert "Another run" in printed
    assert_right(config.output, night[1])


def test_a_full_disk(spark, night, tmp_path):
    size = sum(4096 + file.stat().st_size for file in Path(night[0].output).rglob("*"))
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={4 * size}", "tmpfs", tmp_path], check=False).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        config = copied(night[0], tmp_path)
        (tmp_path / "ballast").write_bytes(bytes(shutil.disk_usage(tmp_path).free - size // 3))
        driver = start(config)
        printed = driver.communicate()[0]
        assert (driver.returncode, "The disk is full" in printed) == (1, True), printed
        assert_whole(config.output)
        (tmp_path / "ballast").unlink()
        ctq_spark.run(spark, config)
        assert_right(config.output, night[1])
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
