import pytest

import ctq_spark
from ctq_spark.synthetic import write_logs

LINES, PAGES = 30_000, 600


@pytest.fixture(scope="session")
def job(spark, tmp_path_factory):
    """The settings of one finished default run on a week of generated logs. Tests that write take a copy."""
    folder = tmp_path_factory.mktemp("job")
    expected_views = write_logs(folder / "logs", LINES, seed=5, days=7, pages=PAGES)
    (folder / "expected-views").write_text(str(expected_views))
    config = ctq_spark.Config(input=[folder / "logs"], output=folder / "lake")
    ctq_spark.run(spark, config)
    return config


@pytest.fixture(scope="session")
def recommender(job):
    return ctq_spark.Recommender.load(job.output)
